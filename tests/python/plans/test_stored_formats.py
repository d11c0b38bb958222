"""What a release stored, every later one opens. fixtures/stored/make.py wrote the files, and they are never replaced.

Loader states are in test_golden.py.
"""

import base64
import io
import json
import lzma
import re
import shutil
import tarfile
from pathlib import Path

import arrowfeed as af
import numpy as np
import pytest
from arrowfeed._operators import registry
from plan_support import STEPS, noted_columns, two_epochs

STORED = Path(__file__).parents[1] / "fixtures/stored"
ARCHIVES = {path.name: json.loads(lzma.decompress(path.read_bytes())) for path in STORED.glob("plans-*.json.xz")}
PLANS = [(archive, name) for archive in sorted(ARCHIVES) for name in ARCHIVES[archive]["plans"]]


def assert_close(actual, expected, rel=1e-3):
    """Floats may round differently on another processor, and so may a pixel here and there."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        for own, wanted in zip(actual, expected, strict=True):
            assert_close(own, wanted, rel)
    else:
        assert actual == (pytest.approx(expected, rel=rel, abs=1e-4) if isinstance(expected, float) else expected)


@pytest.mark.filterwarnings("ignore:arrowfeed. skipped")
@pytest.mark.parametrize(("archive", "name"), PLANS)
def test_plans_give_the_rows_that_they_gave(archive, name, tmp_path):
    stored = ARCHIVES[archive]["plans"][name]
    for file, text in ARCHIVES[archive]["files"].items():
        (tmp_path / file).write_text(text)
    (tmp_path / "plan.json").write_text(stored["plan"].replace("$FOLDER", json.dumps(str(tmp_path))[1:-1]))
    # The bicubic pixels in the first archive are from resizing the height first, which clips a little differently.
    is_reordered = archive == "plans-v1.json.xz" and name in ("image resize", "image random_resized_crop")
    assert_close(two_epochs(af.load_plan(tmp_path / "plan.json")), stored["epochs"], 1e-2 if is_reordered else 1e-3)


GUESSED = json.loads(lzma.decompress((STORED / "guessed-v1.json.xz").read_bytes()))


@pytest.mark.filterwarnings("ignore:arrowfeed")
@pytest.mark.parametrize("name", GUESSED)
def test_a_plan_keeps_the_guesses_that_open_made_for_it(name, tmp_path):
    for file, content in GUESSED[name]["files"].items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(base64.b64decode(content))
    plan = tmp_path / "plan.json"
    plan.write_text(GUESSED[name]["plan"].replace("$FOLDER", json.dumps(str(tmp_path))[1:-1]))
    af.load_plan(plan).save_plan(tmp_path / "again.json")
    assert list(af.load_plan(plan)) == list(af.load_plan(tmp_path / "again.json")) == GUESSED[name]["rows"]


def variants(file, name):
    body = re.search(rf"enum {name} {{(.*?)\n}}", file.read_text(), re.DOTALL)[1]
    return {re.sub(r"\B([A-Z])", r"_\1", own).lower() for own in re.findall(r"^    ([A-Z]\w+)", body, re.MULTILINE)}


def test_the_plans_hold_every_name_of_the_format():
    def tag(value):
        return value if isinstance(value, str) else next(iter(value))

    source = Path(__file__).parents[3] / "src"
    plans = [json.loads(ARCHIVES[archive]["plans"][name]["plan"]) for archive, name in PLANS]
    nodes = [node for plan in plans for node in plan["expressions"]["nodes"]]
    calls = [node["operator"] for node in nodes if "operator" in node]
    verbs = {tag(step["verb"]) for plan in plans for step in plan["steps"]}
    declared = "".join(file.read_text() for file in (source / "plan/verbs").glob("*.rs"))
    assert verbs == {"open", "table", *re.findall(r'const NAME: &str = "(\w+)"', declared)}
    # An operator holds its own keys, so one is a node only where a function of SQL takes it.
    assert variants(source / "expr/saved/mod.rs", "Node") - set(map(tag, nodes)) <= {"random_key"}
    # A chain is saved under the name of its family, and all ways of mixing under one name.
    families = {"audio", "image", "video", "volume"}
    operators = {name for name in registry() if name.partition("_")[0] not in families or name.endswith("_info")}
    stored = operators - {"mixup", "cutmix", "mixup_or_cutmix"} | families | {"mix_images"}
    assert stored == {call["name"] for call in calls}
    names = {name for _, name in PLANS}
    assert {f"{family} {step}" for family in ("image", "audio", "volume") for step in STEPS[family]} <= names


def test_a_whole_pipeline():
    batches = af.load_plan(STORED / "plan-v1.json")
    rows = {row["id"]: row["input_ids"] for row in batches.to_arrow().to_pylist()}
    ids = {key: [token for token in tokens if token] for key, tokens in rows.items()}
    assert ids == {0: [1, 7, 8, 9, 10, 11, 2], 1: [1, 8, 12, 10, 11, 2], 3: [1, 11, 2]}
    assert len(batches) == 2


def test_a_compiled_function():
    batch = af.load_compiled(STORED / "compiled-v1.json")({"text": ["the ferry leaves", "noon"]})
    assert batch["input_ids"].dtype == np.int32
    assert batch["input_ids"].tolist() == [[1, 7, 8, 9, 2], [1, 11, 2, 0, 0]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]


@pytest.fixture(scope="module", params=sorted(path.name for path in STORED.glob("written-*.tar.xz")))
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(STORED / request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder / "written"


@pytest.mark.parametrize("name", ["file.parquet", "file.arrow", "folder-parquet", "folder-arrow", "ray-parquet"])
def test_tensors_and_labels_stay_what_they_were(written, name):
    dataset = af.open(written / name)
    [batch] = dataset.batch(99)
    rows = {column: np.asarray(values).tolist() for column, values in batch.items()}
    assert rows == json.loads((written / "rows.json").read_text())
    assert (batch["pixels"].dtype, batch["label"].dtype) == (np.uint8, np.int64)
    assert dataset.label_names("label") == ["cat", "dog"]


@pytest.mark.parametrize("ending", ["jsonl", "csv", "tfrecord", "tar"])
@pytest.mark.parametrize("place", ["file.", "folder-"])
def test_other_writers(written, place, ending):
    expected = json.loads((written / "rows.json").read_text())
    dataset = af.open(written / f"{place}{ending}")
    columns = {name.partition(".")[0]: name for name in dataset.schema.names}
    for name in ("id", "text", "label"):
        assert dataset[columns[name]].to_pylist() == expected[name]
    pixels = [row[columns["pixels"]] for row in dataset]
    parse = {"csv": json.loads, "tar": lambda own: np.load(io.BytesIO(own))}.get(ending, list)
    pixels = list(map(parse, pixels))
    assert np.reshape(pixels, (-1, 2, 3)).tolist() == expected["pixels"]


@pytest.mark.parametrize(("change", "message"), [({"version": 99}, "upgrade"), ({"files": 3}, "damaged")])
def test_a_manifest_that_cannot_be_checked_is_refused(written, tmp_path, change, message):
    manifest = shutil.copytree(written / "ray-parquet", tmp_path / "copy") / "_manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(af.DataError, match=f"_manifest.json.*{message}"):
        af.open(tmp_path / "copy")


@pytest.mark.parametrize("file", sorted(STORED.glob("noted-*.parquet")), ids=lambda file: file.name)
def test_notes_on_columns_mean_what_they_meant(file):
    stored, fresh = af.open(file), noted_columns()
    for field in stored.schema:
        assert field.equals(fresh.schema.field(field.name), check_metadata=False)
        assert field.metadata == fresh.schema.field(field.name).metadata
    # These need the rate and the kind of features from the note.
    more = {"a": af.audio.from_array("samples").resample(4000), "b": af.audio.from_array("mel").decibels()}
    assert_close(*(rows.map(**more).select(*more).to_arrow().to_pylist() for rows in (stored, fresh)))


def test_the_folder_from_a_cluster_has_a_manifest(written):
    manifest = json.loads((written / "ray-parquet/_manifest.json").read_text())
    assert (manifest["format"], manifest["rows"]) == ("arrowfeed manifest", len(af.open(written / "ray-parquet")))
