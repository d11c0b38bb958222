"""The splits and configurations of a folder or a repository, compared with those that datasets finds."""

import gzip
import pickle
import random
import struct
import warnings
from pathlib import Path

import arrowfeed as af
import pytest
from folder_support import lay_out, names_in
from hub_support import REPOSITORY, Hub, point_at

datasets = pytest.importorskip("datasets")

WORDS = [["train", "training"], ["validation", "valid", "val", "dev"], ["test", "testing", "eval", "evaluation"]]
SHAPES = [
    "data/{word}-0000{nth}-of-00002.parquet",
    "data/{word}_sft-0000{nth}-of-00002-5f3a.parquet",
    "{word}/{nth}.csv",
    "corpus/en/{word}2017/part-{nth}.jsonl",
    "my_{word}_set/deep/{nth}.parquet",
    "{word}/test_{nth}.csv",
    "{word}{nth}.jsonl",
    "en/c4-{word}.0000{nth}-of-00002.jsonl",
    "set {nth} {word}.csv",
    "contest/{nth}/restraint_{word}.csv",
]
NOTES = {"README.md": "# A corpus\n", "LICENSE": "Free", "eval.py": "pass", ".cache/train.csv": "name\nhidden\n"}


def generated(seed):
    chance = random.Random(seed)
    words = [chance.choice(own) for own in chance.sample(WORDS, chance.choice([2, 3]))]
    shape = SHAPES[seed % len(SHAPES)]
    return ",".join(shape.format(word=word, nth=nth) for word in words for nth in range(2))


def relative(files, folder):
    return [Path(file).relative_to(folder).as_posix() for file in files]


def assert_splits(source, expected, **options):
    for split, files in expected.items():
        assert names_in(af.open(source, split=split, **options)) == files
    if len(expected) == 1:
        assert [names_in(af.open(source, **options))] == list(expected.values())
        return
    with pytest.raises(af.InvalidError, match="split=") as raised:
        af.open(source, **options)
    assert all(f'"{split}"' in str(raised.value) for split in expected)


@pytest.fixture
def publish(no_credentials, monkeypatch):
    """Puts a folder on a mock of the Hub, and gives its URL."""

    def push(folder):
        files = filter(Path.is_file, folder.rglob("*"))
        hub.push("main", {file.relative_to(folder).as_posix(): file.read_bytes() for file in files})
        return REPOSITORY

    with Hub() as hub:
        hub.page_size = 100
        point_at(hub, no_credentials, monkeypatch)
        yield push


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "folder"


def by_datasets(folder):
    patterns = datasets.data_files.get_data_patterns(str(folder))
    found = datasets.data_files.DataFilesDict.from_patterns(patterns, str(folder), [".csv", ".jsonl", ".parquet"])
    return {str(split): sorted(set(relative(files, folder))) for split, files in found.items()}


@pytest.mark.parametrize("seed", range(2 * len(SHAPES)))
def test_names_give_the_splits_of_datasets(seed, folder):
    expected = by_datasets(lay_out(folder, generated(seed), NOTES if seed % 10 < 6 else {}))
    assert len(expected) > 1
    assert_splits(folder, expected)


@pytest.mark.parametrize("seed", [0, 3, 6])
def test_the_hub_has_the_splits_of_a_folder(seed, folder, publish):
    lay_out(folder, generated(seed), {"README.md": "# A corpus\n"})
    assert_splits(publish(folder), by_datasets(folder))


CARD = """---
license: mit
configs:
- config_name: pairs
  data_files:
  - split: train
    path: pairs/train-*
  - split: holdout
    path: [pairs/z.csv, "pairs/more/**"]
- config_name: 2024.en
  data_dir: en
- config_name: one
  data_files: "*.csv"
  {default}
- config_name: nested
  data_dir: pairs
  data_files:
  - split: test
    path: "**/[ab].csv"
dataset_info: []
---
# A corpus
"""
DECLARED = "pairs/train-0.csv, pairs/train-1.csv, pairs/z.csv, pairs/more/a.csv, pairs/more/x/b.csv, pairs/old.csv,"
DECLARED += "en/train.csv, en/dev.csv, test.csv, other.csv"


def test_a_readme_gives_the_configurations_of_datasets(folder, publish):
    lay_out(folder, DECLARED, {"README.md": CARD.format(default="default: true")})
    module = datasets.load.LocalDatasetModuleFactory(str(folder)).get_module().builder_configs_parameters
    assert len(module.builder_configs) == 4
    for source in (folder, publish(folder)):
        for config in module.builder_configs:
            found = config.data_files.resolve(str(folder / (config.data_dir or "")))
            expected = {str(split): relative(files, folder) for split, files in found.items()}
            assert_splits(source, expected, config=config.name)
            if config.name == module.default_config_name:
                assert_splits(source, expected)


def test_configurations_without_a_default_are_listed(folder):
    lay_out(folder, DECLARED, {"README.md": CARD.format(default="")})
    for options in ({}, {"config": "other"}, {"split": "train"}, {"split": "all"}):
        with pytest.raises(af.InvalidError, match=r'config= one of "pairs", "2024.en", "one", "nested"'):
            af.open(folder, **options)
    assert len(af.open(folder / "**")) == 10
    assert len(af.open(folder, config="pairs", split="all")) == 5
    assert len(af.open(folder, config="2024.en", split="all")) == 2
    (folder / "pairs/z.csv").unlink()
    with pytest.raises(af.NotFoundError, match=r"declares pairs/z\.csv"):
        af.open(folder, config="pairs", split="holdout")


@pytest.mark.parametrize("yaml", ["configs:\n- en\n- de", "tags: [unclosed", "configs: []", "configs:"])
def test_a_readme_that_declares_no_files_changes_nothing(yaml, folder):
    assert len(af.open(lay_out(folder, "a.csv, b.csv", {"README.md": f"---\n{yaml}\n---\n"}))) == 2


@pytest.mark.parametrize("yaml", ["configs: [unclosed", "configs:\n- config_name: a\n  data_files: 3"])
def test_damaged_configurations_are_refused(yaml, folder):
    with pytest.raises(af.DataError, match=r"README.*glob"):
        af.open(lay_out(folder, "a.csv", {"README.md": f"---\n{yaml}\n---\n"}))


@pytest.mark.parametrize(
    ("names", "split", "expected"),
    [
        ("train.csv, test.csv, dev.csv", "test + train", "test.csv train.csv"),
        ("train.csv, test.csv, dev.csv", "all", "dev.csv test.csv train.csv"),
        ("train.csv, test.csv, dev.csv", "val", "dev.csv"),
        ("dev/a.csv, val/a.csv, test/a.csv", "dev", "dev/a.csv"),
        ("train.csv, eval.csv, test.csv", "test", "test.csv"),
        ("train.csv, eval.csv, test.csv", "eval+test", "eval.csv test.csv"),
        ("train.csv, dev.csv, validation.csv", "validation", "validation.csv"),
        ("dev-clean/a.csv, dev-other/a.csv, train/a.csv", "dev-clean", "dev-clean/a.csv"),
        ("train-0.csv, test-0.csv, extra-0.csv, extra-1.csv", "extra", "extra-0.csv extra-1.csv"),
        ("train.csv, test_matched.csv, test_mismatched.csv", "test_matched", "test_matched.csv"),
        ("trainset/a.csv, testset/a.csv", "all", "testset/a.csv trainset/a.csv"),
        ("train/train.csv, train/dev.csv, test/test.csv", "test", "test/test.csv"),
        ("train_a.csv, train_labels.csv, test.csv", "train", "train_a.csv train_labels.csv"),
        ("Train/a.csv, Test/a.csv", "test", "Test/a.csv"),
        ("a.csv, b.csv", "train", "a.csv b.csv"),
        ("test-0.csv, test-1.csv", None, "test-0.csv test-1.csv"),
        ("train.parquet, test.csv", "test", "test.csv"),
        ("train.csv, test.csv.part, test.zip", "train", "train.csv"),
        ("training_data/train.csv, training_data/test.csv", "train", "training_data/train.csv"),
        ("train_test/train/a.csv, train_test/test/a.csv", "train", "train_test/train/a.csv"),
        ("split=train/a.csv, split=test/a.csv", None, "split=test/a.csv split=train/a.csv"),
        ("split=train/a.csv, split=test/a.csv", "train", "split=train/a.csv"),
        ("site=my_dev/a.csv, site=prod/a.csv", None, "site=my_dev/a.csv site=prod/a.csv"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_files_of_a_split(names, split, expected, folder):
    rows = af.open(lay_out(folder, names), split=split)
    assert names_in(rows) == names_in(pickle.loads(pickle.dumps(rows))) == expected.split()


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("", {"split": "train[:10%]"}, r"limit\(n\)"),
        ("", {"split": "dev"}, 'no split "dev".*"train", "test"'),
        ("", {"split": "train+train"}, "twice"),
        ("", {"config": "en"}, "no README"),
        ("test.csv", {"split": "train"}, "a file or a pattern"),
        ("*.csv", {"split": "train"}, "a file or a pattern"),
    ],
)
def test_a_choice_that_cannot_be_met(source, options, words, folder):
    with pytest.raises(af.InvalidError, match=words):
        af.open(lay_out(folder, "train.csv, test.csv") / source, **options)


def test_a_glob_or_a_file_needs_no_choice(folder):
    lay_out(folder, "train.csv, test.csv")
    assert [len(af.open(folder / "*.csv")), len(af.open(folder / "test.csv", split="all"))] == [2, 1]


def test_a_file_of_no_split_is_never_lost_in_silence(folder):
    lay_out(folder, "a.csv, b.csv, test.csv")
    with pytest.raises(af.InvalidError, match=r"test\.csv.*a\.csv.*glob"):
        af.open(folder)
    with pytest.raises(af.InvalidError, match=r"a\.csv like none"):
        af.open(folder, split="all")
    assert len(af.open(folder / "**")) == 3
    with pytest.warns(UserWarning, match=r"2 files of no split.*a\.csv"):
        assert names_in(af.open(folder, split="test")) == ["test.csv"]


@pytest.mark.parametrize(
    ("names", "split", "words"),
    [
        ("training_data/train.csv, training_data/test.csv, training_data/sample.csv", None, "sample.csv like none"),
        ("training_data/rows.csv, training_data/test.csv", None, "rows.csv like none"),
        ("train/train.csv, train/dev.csv, test/test.csv", "train", "dev.csv is named like another split"),
        ("trainData.csv, testData.csv", "train", "those of splits"),
        ("trainset/a.csv, testset/a.csv", None, "those of splits"),
        ("train-0-of-1.csv, train-0-of-2.csv, train-1-of-2.csv, test.csv", "all", "two uploads"),
        ("train_texts.txt, train_labels.txt", "train", "different columns"),
    ],
)
def test_tables_with_two_readings_are_refused(names, split, words, folder):
    with pytest.raises(af.InvalidError, match=words):
        af.open(lay_out(folder, names), split=split)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "tables",
    [
        {"X_test": "a b", "y_test": "c"},
        {"test": "id text", "test_labels": "id toxic"},
        {"test": "id group text", "test_labels": "id group toxic"},
        {"test_cards": "id kind", "test_payments": "id amount"},
    ],
)
def test_tables_of_other_columns_are_not_stacked(tables, ending, folder):
    for name, columns in {**tables, "train": "id text", "train_more": "id text note"}.items():
        rows = af.from_dict({column: [1] for column in columns.split()})
        getattr(rows, f"write_{ending}")(folder / f"{name}.{ending}")
    for split in ("test", "all"):
        with pytest.raises(af.InvalidError, match="different columns"):
            af.open(folder, split=split)
    assert len(af.open(folder, split="train")) == len(af.open(folder / "*test*")) == 2


SAMPLED = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: test, path: data/test-*}
- {config_name: sample, data_files: "data/train-[0]-of-*"}
- {config_name: copy, data_files: copy/*}
---
"""


def test_all_splits_are_those_of_one_configuration(folder):
    names = ["data/train-0-of-2.csv", "data/train-1-of-2.csv", "data/test-0-of-1.csv"]
    lay_out(folder, ",".join([*names, "copy/a.csv"]), {"README.md": SAMPLED})
    assert names_in(af.open(folder, split="all")) == names
    assert names_in(af.open(folder, config="sample")) == names[:1]
    (folder / names[1]).unlink()
    with pytest.raises(af.InvalidError, match="only 1 of these 2"):
        af.open(folder, split="all")


@pytest.mark.parametrize("contents", [{}, {"README.md": SAMPLED}])
def test_a_class_has_one_number_in_all_splits(contents, folder):
    lay_out(folder, "", contents)
    for split, names in {"train": ["neg", "pos"], "test": ["pos", "neg"]}.items():
        rows = af.from_dict({"label": ["pos"]}).encode_labels("label", names=names)
        rows.write_parquet(folder / f"data/{split}-0.parquet")
    with pytest.raises(af.InvalidError, match="encode_labels"):
        af.open(folder, split="test")
    mended = af.open(folder / "data/test-*").encode_labels("label", names=["neg", "pos"])
    assert list(mended) == list(af.open(folder, split="train")) == [{"label": 1}]


def test_a_glob_of_saved_shards_leaves_out_the_results_of_maps(folder):
    datasets.Dataset.from_dict({"name": ["a"]}).save_to_disk(str(folder))
    datasets.load_from_disk(str(folder)).map(lambda row: {"more": 1})
    assert list(af.open(folder / "*.arrow")) == [{"name": "a"}]
    assert list(af.open(folder / "cache-*.arrow")) == [{"name": "a", "more": 1}]


def test_a_saved_dict_gives_each_of_its_splits(folder, publish):
    splits = {name: datasets.Dataset.from_dict({"name": [name]}) for name in ("train", "dev", "val", "extra")}
    datasets.DatasetDict(splits).save_to_disk(str(folder))
    for source in (folder, publish(folder)):
        assert_splits(source, {name: [name] for name in splits})
    with pytest.raises(af.InvalidError, match="several splits"):
        af.open(folder.parent / "fold*")


def test_mnist_has_a_training_and_a_test_set(folder):
    files = {}
    for name, rows in {"train": 3, "t10k": 2}.items():
        files[f"raw/{name}-images-idx3-ubyte.gz"] = gzip.compress(struct.pack(">4I", 0x803, rows, 1, 1) + bytes(rows))
        files[f"raw/{name}-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, rows) + bytes(rows)
    lay_out(folder, "", files)
    assert [len(af.open(folder, split=split)["label"]) for split in ("train", "test")] == [3, 2]


def labelled(source, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rows = af.open(source, **options)
    return rows["label"].to_pylist(), rows.label_names("label")


def test_the_classes_of_all_splits_are_numbered_as_in_datasets(folder, publish, tmp_path):
    lay_out(folder, "train/ant/1.png, train/cat/2.png, test/bee/3.png, test/cat/4.png, test/cat/5.png")
    theirs = datasets.load_dataset("imagefolder", data_dir=str(folder), cache_dir=str(tmp_path / "theirs"))
    lay_out(folder, "banner.png, README.md")
    for source in (folder, publish(folder)):
        for split, rows in theirs.items():
            assert labelled(source, split=split) == (rows.data["label"].to_pylist(), rows.features["label"].names)


IMAGE_CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: a/**}
  - {split: test, path: b/**}
---
"""
TABLES = {
    "train/metadata.csv": "file_name,label\n1.png,owl\n",
    "test/metadata.jsonl": '{"file_name":"2.png","label":"bee"}',
}
SHARED = {"metadata.csv": "file_name,label\ntrain/1.png,owl\ntest/2.png,bee\n"}


@pytest.mark.parametrize(
    ("names", "contents", "split", "labels", "classes"),
    [
        ("car/1.png, plane/2.png, train/3.png", {}, None, [0, 1, 2], "car,plane,train"),
        ("car/1.png, test tube/2.png, train/3.png", {}, None, [0, 1, 2], "car,test tube,train"),
        ("cat/1.png, cat/test.png, dog/train.png", {}, None, [0, 0, 1], "cat,dog"),
        ("test/train/1.png, train/car/2.png, train/train/3.png", {}, "test", [1], "car,train"),
        ("data/train/a/1.png, data/val/b/2.png", {}, "val+train", [1, 0], "a,b"),
        ("a/train/1.png, b/train/2.png, b/test/3.png", {}, "test", [1], "a,b"),
        ("train/x/1.png, train/y/2.png, test/unknown/3.png", {}, "train", [0, 1], "x,y"),
        ("all/a/1.png, all/b/2.png", {}, None, [0, 1], "a,b"),
        ("all/a/1.png, all/b/2.png, runs/", {}, None, [0, 1], "a,b"),
        ("train/a/1.png, train/b/2.png, test/b/3.png", {}, "all", [1, 0, 1], "a,b"),
        ("split=test/b/3.png, split=train/a/1.png", {}, "all", [1, 0], "a,b"),
        ("train/x/1.png, train/y/2.png, test/more_images/3.png", {}, "train", [0, 1], "x,y"),
        ("train/x/images/1.png, train/y/images/2.png, val/images/3.png", {}, "all", [0, 1, None], "x,y"),
        ("my_train/my_train/a/1.png, my_train/my_train/b/2.png, my_test/my_test/b/3.png", {}, "test", [1], "a,b"),
        ("train/images/a/1.png, train/images/b/2.png, val/b/3.png", {}, "train+val", [0, 1, 1], "a,b"),
        ("logo/1.png, valid/2.png, valid/3.png", {}, None, [0, 1, 1], "logo,valid"),
        ("train/b/1.png, test/a/, test/b/2.png, runs/", {}, "train", [1], "a,b"),
        ("a/y/1.png, b/x/2.png", {"README.md": IMAGE_CARD}, "train", [1], "x,y"),
        ("train/1.png, test/2.png", TABLES, "train", [1], "bee,owl"),
        ("train/1.png, test/2.png", SHARED, "train", [1], "bee,owl"),
        ("train/1.png, test/2.png", SHARED, "train+test", [1, 0], "bee,owl"),
    ],
)
def test_the_classes_of_a_media_folder(names, contents, split, labels, classes, folder):
    assert labelled(lay_out(folder, names, contents), split=split) == (labels, classes.split(","))


def test_a_class_that_git_keeps_empty_has_its_number(folder, publish):
    lay_out(folder, "ant/1.png, bee/.gitkeep, cat/2.png")
    for source in (folder, publish(folder)):
        with pytest.warns(UserWarning, match="empty folder.*bee"):
            assert af.open(source)["label"].to_pylist() == [0, 2]
    assert labelled(folder, names=["ant", "cat"]) == ([0, 1], ["ant", "cat"])


def test_the_only_folder_of_a_split_is_no_class_unless_it_is_known(folder):
    lay_out(folder, "train/x/1.png, train/y/2.png, val/z/3.png")
    assert af.open(folder, split="val").schema.names == ["path", "image"]
    assert labelled(folder, split="val", names=["x", "y", "z"])[0] == [2]


@pytest.mark.parametrize("pattern", ["*/*/*.png", "**"])
def test_a_glob_takes_its_labels_from_within_the_splits(pattern, folder):
    lay_out(folder, "extra/bus/0.png, test/train/1.png, train/bus/2.png, train/train/3.png")
    assert labelled(folder / pattern) == ([0, 1, 0, 1], ["bus", "train"])


def test_a_list_of_files_is_no_split_of_a_media_folder(folder):
    lay_out(folder, "clips/1.png, clips/2.png, train.tsv, test.tsv")
    with pytest.raises(af.InvalidError, match="open that list"):
        af.open(folder, split="train", format="folder")


@pytest.mark.parametrize(
    ("names", "split", "words"),
    [
        ("train/1.png, test/2.png, unlabeled/3.png", None, "like none"),
        ("train/a/1.png, test/a/2.png, x/train/a/1.png, x/test/a/2.png", "train", "copies of one split"),
        ("trainA/1.png, testA/2.png", "all", "those of splits"),
        ("train/a/1.png, extra/a/2.png", "all", "like none"),
        ("car/1.png, train/2.png", "train", "seems to be a class"),
    ],
)
def test_media_with_two_readings_are_refused(names, split, words, folder):
    with pytest.raises(af.InvalidError, match=words):
        af.open(lay_out(folder, names), split=split)
