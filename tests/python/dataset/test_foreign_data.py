"""Data as other libraries make it: Polars, NumPy, pandas, Hugging Face, DuckDB and Spark."""

import datetime

import arrowfeed as af
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ids, read, shuffle_order, write


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["a", "b"])], ids=["categorical", "enum"])
def test_polars_categoricals_load_as_strings(dtype):
    values = ["b", None, "a"]
    frame = pl.DataFrame({"c": pl.Series(values, dtype=dtype)}).with_columns(s=pl.struct("c"))
    batches = af.from_arrow(frame).batch(3)
    assert list(batches.loader()) == [batches[0]] == [{"c": values, "s": {"c": values}}]


@pytest.mark.parametrize("make", [np.ma.asarray, list], ids=["array", "rows"])
@pytest.mark.parametrize("shape", [(4, 2), (2, 2, 2)], ids=str)
def test_a_mask_gives_nulls(make, shape):
    masked = np.ma.masked_equal(np.arange(8).reshape(shape[::-1]), 5).T
    assert [row["x"] for row in af.from_dict({"x": make(masked)})] == masked.tolist()


def test_a_null_struct_names_its_column():
    batches = af.from_dict({"other": [{"y": 1}, {"y": 2}], "point": [{"at": {"x": 1}}, None]}).batch(2)
    for load in (lambda: list(batches.loader()), lambda: batches[0]):
        with pytest.raises(af.DataError, match=r'"point".*"at\.x"') as raised:
            load()
        assert raised.value.column == "point"


def test_a_saved_hugging_face_dataset_is_read_without_its_caches(tmp_path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"id": range(6)}).save_to_disk(str(tmp_path), num_shards=2)
    datasets.load_from_disk(str(tmp_path)).map(lambda row: {"id": -1})
    assert list(tmp_path.glob("cache-*.arrow"))
    assert ids(af.open(tmp_path)) == list(range(6))


def test_a_saved_dict_of_datasets_names_its_splits(tmp_path):
    datasets = pytest.importorskip("datasets")
    split = datasets.Dataset.from_dict({"id": [1]})
    datasets.DatasetDict(train=split, validation=split).save_to_disk(str(tmp_path))
    with pytest.raises(af.InvalidError, match=r"train.*validation"):
        af.open(tmp_path)
    assert ids(af.open(tmp_path / "train")) == [1]


def test_a_folder_of_text_warns_of_skipped_files(tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    (tmp_path / "b.md").write_text("b\n")
    with pytest.warns(Warning, match=r"skipped 1 file.*b\.md"):
        assert af.open(tmp_path)["text"].to_pylist() == ["a"]


def test_a_parquet_interval_is_refused_when_read(tmp_path, access):
    duckdb = pytest.importorskip("duckdb")
    duckdb.sql("select 1 as id, interval 14 month as span").write_parquet(str(tmp_path / "a.parquet"))
    rows = af.open(tmp_path / "a.parquet")
    assert ids(rows.drop("span")) == [1]
    with pytest.raises(af.DataError, match="INTERVAL") as raised:
        rows.to_arrow()
    assert raised.value.column == "span"


@pytest.mark.parametrize(
    ("notes", "times"),
    [
        ({"org.apache.spark.version": "3.5.0"}, pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))),
        ({}, pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))),
    ],
    ids=["spark", "other"],
)
def test_int96_timestamps(notes, times, tmp_path):
    table, path = pa.table({"t": times}), tmp_path / "a.parquet"
    with pq.ParquetWriter(path, table.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(notes)
    assert af.open(path)["t"].combine_chunks().equals(times)


@pytest.mark.parametrize("joined", ["arrow", "parquet", "concat"])
def test_categorical_shards_outgrow_their_keys(joined, tmp_path):
    names = [f"name {row}" for row in range(300)]
    shards = [pa.table(pd.DataFrame({"c": pd.Categorical(names[at : at + 100])})) for at in (0, 100, 200)]
    assert shards[0]["c"].type.index_type == pa.int8()
    if joined == "concat":
        rows = af.concat(map(af.from_arrow, shards))
    else:
        rows = af.open([write(tmp_path / f"{index}.{joined}", shard) for index, shard in enumerate(shards)])
    assert rows.schema.field("c").type.index_type == pa.int32()
    assert rows.cache()["c"].to_pylist() == names
    assert rows.shuffle(1)["c"].to_pylist() == [names[row] for row in shuffle_order(300, 1)]
    rows.write_arrow(tmp_path / "all.arrow")
    rows.write_parquet(tmp_path / "all.parquet")
    for name in ("all.arrow", "all.parquet"):
        assert read(tmp_path / name)["c"].to_pylist() == names


def test_the_signed_statistics_of_old_writers_rule_out_no_text(tmp_path):
    path, words = tmp_path / "old.parquet", ["apple", "zebra", "émile"]
    pq.write_table(pa.table({"w": words}), path)
    apple, zebra, emile = (bytes([len(word.encode())]) + word.encode() for word in words)
    # In Thrift's compact form: the null count with fields 5 to 8, and fields 1 and 2 with the null count and 7 and 8.
    new, old = b"\x36\0\x28%b\x18%b\x11\x11" % (emile, apple), b"\x18%b\x18%b\x16\0\x41\x11" % (zebra, emile)
    assert new in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(new, old))
    assert af.open(path).filter("w = 'apple'")["w"].to_pylist() == ["apple"]
    assert len(af.sql("select w from t where w = 'émile'", t=af.open(path))) == 1


def test_masked_values_from_a_function_are_null():
    def hide(row):
        values = np.ma.masked_equal([row["id"], -1], -1)
        return {"some": values, "none": values[1:].mean()}

    rows = af.from_dict({"id": [4]}).map(hide, schema={"some": pa.list_(pa.int64()), "none": "float64"})
    assert rows.to_arrow().to_pylist() == [{"id": 4, "some": [4, None], "none": None}]
