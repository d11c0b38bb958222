"""Every kind of source gives on Ray the rows, types and labels that it gives here."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_support import encoded, picture, save

pytestmark = pytest.mark.usefixtures("ray_cluster")

ROWS = 12


def photos(folder):
    for n in range(ROWS):
        save(folder / ["cat", "dog"][n % 2] / f"{n}.png", encoded(picture(5 + n, 7, seed=n)))
    return af.open(folder)


def tensors_of_variable_shape(folder):
    return photos(folder).map(image=af.image.decode("image"))


def csv(folder):
    save(folder / "rows.csv", "".join(["id;code\n", *(f"{n};00{n}\n" for n in range(ROWS))]).encode())
    return af.open(folder / "rows.csv")


def partitions(folder):
    for lang in ("de", "en"):
        (folder / f"lang={lang}").mkdir(parents=True)
        pq.write_table(pa.table({"id": range(ROWS)}), folder / f"lang={lang}" / "0.parquet")
    return af.open(folder).filter("lang = 'en'")


def iterable(folder):
    return af.from_iter({"name": "abc"[n % 3], "grid": np.full((2, 3), n)} for n in range(ROWS)).encode_labels("name")


def dictionaries_that_differ(folder):
    chunks = [pa.array([f"{n}", f"{n + 1}", None]).dictionary_encode() for n in range(ROWS // 3)]
    return af.from_arrow(pa.table({"word": pa.chunked_array(chunks)}))


def hugging_face(folder):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"id": range(ROWS), "label": ["no", "yes"] * (ROWS // 2)})
    rows.class_encode_column("label").save_to_disk(folder)
    return af.from_arrow(datasets.load_from_disk(folder).shuffle(seed=1))


def assert_alike(actual, expected):
    actual, expected = actual.to_arrow(), expected.to_arrow()
    assert actual.schema.equals(expected.schema, check_metadata=True)
    assert actual.to_pylist() == expected.to_pylist()


@pytest.mark.parametrize(
    "source", [photos, tensors_of_variable_shape, csv, partitions, iterable, dictionaries_that_differ, hugging_face]
)
def test_a_source_is_written_and_cached_as_here(tmp_path, source):
    dataset = source(tmp_path / "source").shuffle(1)
    dataset.write_parquet(tmp_path / "here", max_file_size="1GB")
    dataset.write_parquet(tmp_path / "there", engine="ray")
    assert_alike(af.open(tmp_path / "there"), af.open(tmp_path / "here"))
    assert_alike(dataset.cache(engine="ray"), dataset)


@pytest.mark.parametrize("path", ["a b/[c] d", "key=value/lang=en", "{0..1}/*", "slash/"])
def test_a_relative_path_with_odd_marks_is_taken_literally(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    dataset = af.from_dict({"id": range(ROWS)}).filter("id > 3")
    dataset.write_parquet(path, engine="ray")
    assert_alike(af.open(path), dataset)
    assert_alike(dataset.cache(engine="ray", storage=f"cache {path}"), dataset)
