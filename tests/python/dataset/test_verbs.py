"""The Python face of each verb, and the ways to read a dataset."""

import arrowfeed as af
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import ids, numbers, write

TABLE = pa.table({"id": range(6), "Text.en": ["a", "bb", None, "", "é", "ffff"], "x": [0.5, None, 2.0, 3.0, -1.0, 5.0]})


@pytest.fixture
def dataset(tmp_path):
    return af.open(write(tmp_path / "a.arrow", TABLE, rows=4))


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame], ids=["pyarrow", "pandas", "polars"])
def test_from_arrow(make):
    columns = {"id": [3, 1, 2], "text": ["c", "a", "b"]}
    assert af.from_arrow(make(columns)).to_arrow().to_pydict() == columns


def test_from_a_hugging_face_dataset_keeps_its_order(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"id": range(20)}).save_to_disk(tmp_path / "saved")
    source = datasets.load_from_disk(tmp_path / "saved")
    assert ids(af.from_arrow(source)) == list(range(20))
    shuffled = source.shuffle(seed=0)
    assert ids(af.from_arrow(shuffled)) == list(shuffled["id"])


def test_from_dict():
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    batch = next(iter(af.from_dict({"pixels": pixels, "label": np.array([4, 5]), "name": ["a", "b"]}).batch(2)))
    np.testing.assert_array_equal(batch["pixels"], pixels, strict=True)
    assert (batch["label"].tolist(), batch["name"]) == ([4, 5], ["a", "b"])


def test_files_folders_globs_and_lists(tmp_path):
    paths = {name: write(tmp_path / f"{name}.parquet", {"id": [ord(name) - 97]}) for name in "cab"}
    assert ids(af.open(tmp_path)) == ids(af.open(f"{tmp_path}/*.parquet")) == [0, 1, 2]
    assert ids(af.open([paths["c"], str(paths["a"])])) == [2, 0]


@pytest.mark.parametrize("suffix", ["arrow", "arrows", "parquet"])
def test_the_format_is_found_from_content(suffix, tmp_path):
    assert ids(af.open(write(tmp_path / f"a.{suffix}", TABLE).rename(tmp_path / "data.bin"))) == list(range(6))


def test_reading(dataset):
    rows = TABLE.to_pylist()
    assert (len(dataset), dataset.schema) == (6, TABLE.schema)
    assert list(dataset) == rows
    assert (dataset[1], dataset[-1], dataset[np.int64(2)]) == (rows[1], rows[-1], rows[2])
    for part in (slice(1, 5), slice(None, None, -2), slice(4, 99), slice(3, 3)):
        assert dataset[part].to_pylist() == rows[part]
    assert dataset[[5, 0, 5]].to_pylist() == [rows[5], rows[0], rows[5]]
    assert dataset[[]].schema == TABLE.schema
    assert dataset["Text.en"].equals(TABLE["Text.en"])
    assert pa.table(dataset).equals(TABLE)
    pd.testing.assert_frame_equal(dataset.to_pandas(), TABLE.to_pandas())
    assert dataset.to_polars().to_dicts() == rows


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        (lambda: af.col("x") > 1, [2, 3, 5]),
        (lambda: ~(af.col("x") > 1), [0, 4]),
        (lambda: (af.col("id") % 2 == 0) & (af.col("x") < 1) | (af.col("id") == 5), [0, 4, 5]),
        (lambda: af.col("Text.en") == "é", [4]),
        (lambda: 'length("Text.en") = 1 and id > 0', [4]),
        (lambda: "x is null", [1]),
        (lambda: "false", []),
        (lambda: lambda row: row["Text.en"] is None, [2]),
    ],
)
def test_filter(dataset, condition, kept):
    assert ids(dataset.filter(condition())) == kept


def test_maps_add_and_replace_columns(dataset):
    mapped = dataset.select("id").map(half=af.col("id") / 2, id="id + 10")
    assert mapped[1] == {"id": 11, "half": 0.5}
    assert mapped.map(lambda row: {"half": str(row["id"]), "new": [1]})[1] == {"id": 11, "half": "11", "new": [1]}
    assert dataset.schema == TABLE.schema


@pytest.mark.parametrize("wrap", [dict, pa.record_batch])
def test_a_batched_function(dataset, wrap):
    mapped = dataset.map(lambda batch: wrap({"twice": pc.multiply(batch["id"], 2)}), batched=True)
    assert mapped.to_arrow().to_pydict() == TABLE.to_pydict() | {"twice": [0, 2, 4, 6, 8, 10]}


def test_a_function_may_read_another_dataset(monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", "1")
    lookup = af.from_dict({"name": ["a", "b", "c"]})
    assert numbers(3).map(lambda row: lookup[2 - row["id"]])["name"].to_pylist() == ["c", "b", "a"]


def test_column_verbs(dataset):
    assert dataset.select("x", "Text.en").to_arrow().equals(TABLE.select(["x", "Text.en"]))
    assert dataset.drop("Text.en").to_arrow().equals(TABLE.drop_columns("Text.en"))
    assert dataset.rename({"id": "x", "x": "id"}).to_arrow().equals(TABLE.rename_columns(["x", "Text.en", "id"]))
    assert dataset.cast({"id": pa.int8()})["id"].equals(TABLE["id"].cast(pa.int8()))


def test_row_verbs():
    rows = numbers(5)
    assert ids(rows.skip(1).limit(2)) == [1, 2]
    assert ids(rows.limit(99)) == [0, 1, 2, 3, 4]
    assert ids(rows.skip(99)) == ids(rows.limit(0)) == []
    assert ids(rows.gather(np.array([4, 4, 0]))) == [4, 4, 0]
    assert ids(rows.limit(2).repeat(3)) == [0, 1] * 3


def test_concat_matches_columns_by_name(dataset):
    both = af.concat([dataset, dataset.select("x", "id", "Text.en").filter("id > 3")])
    assert list(both) == TABLE.to_pylist() + TABLE.to_pylist()[4:]


def test_explain_names_the_source_and_each_step(dataset):
    plan = dataset.filter("id > 1").map(twice="id * 2").shuffle(7).batch(2).explain().lower()
    for word in ("a.arrow", "filter", "twice", "shuffle", "batch", "mapped"):
        assert word in plan
