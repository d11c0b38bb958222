"""Datasets go to and from pyarrow, pandas, Polars, DuckDB and Hugging Face, without a copy where Arrow allows."""

import datetime
import decimal
import os
import pickle

import arrowfeed as af
import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import ids, write

TABLE = pa.table(
    {
        "id": [2**60 + 1, None, -3],
        "Score.raw": [0.5, None, -2.0],
        "text": ["é" * 20, None, ""],
        "raw": [b"\0\xff", None, b""],
        "flag": [True, None, False],
        "day": [datetime.date(2024, 2, 29), None, datetime.date(1900, 1, 1)],
        "time": [datetime.datetime(2024, 1, 1, 1, 2, 3, 4), None, datetime.datetime(1969, 1, 1)],
        "price": [decimal.Decimal("1.25"), None, decimal.Decimal("-0.01")],
        "tokens": pa.array([[1, None], None, []], pa.list_(pa.int32())),
        "point": [{"x": 1, "tags": ["a"]}, None, {"x": None, "tags": []}],
    }
)
NUMBERS = pa.table({"id": np.arange(1000), "x": np.arange(1000) / 2})


def address(column):
    """Where the first value of an Arrow column of 8-byte numbers lies."""
    first = column.chunk(0) if isinstance(column, pa.ChunkedArray) else column
    return first.buffers()[1].address + 8 * first.offset


THEIRS = {
    "table": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
    "batches": lambda table: table.to_batches(),
    "reader": lambda table: table.to_reader(),
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars-lazy": lambda table: pl.from_arrow(table).lazy(),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "hugging-face": datasets.Dataset,
}


@pytest.mark.parametrize("library", THEIRS)
def test_their_rows_come_in(library):
    rows = af.from_arrow(THEIRS[library](TABLE))
    assert list(rows) == list(pickle.loads(pickle.dumps(rows))) == TABLE.to_pylist()
    assert list(rows.gather([2, 0])) == TABLE.take([2, 0]).to_pylist()


# DuckDB computes its results in memory of its own.
@pytest.mark.parametrize("library", [name for name in THEIRS if name != "duckdb"])
def test_coming_in_copies_nothing(library):
    assert address(af.from_arrow(THEIRS[library](NUMBERS))["id"]) == address(NUMBERS["id"])


OURS = {
    "to_arrow": lambda rows: rows.to_arrow(),
    "pyarrow": pa.table,
    "to_polars": lambda rows: rows.to_polars().to_arrow(),
    "polars": lambda rows: pl.DataFrame(rows).to_arrow(),
    "to_huggingface": lambda rows: rows.to_huggingface().data.table,
    "duckdb": lambda rows: pa.table(duckdb.sql("select * from rows_", connection=registered(rows))),
}


def registered(rows):
    connection = duckdb.connect()
    connection.register("rows_", rows)
    return connection


@pytest.mark.parametrize("library", OURS)
def test_our_rows_go_out(library, tmp_path):
    rows = af.open(write(tmp_path / "a.parquet", TABLE))
    assert OURS[library](rows.gather([2, 1, 0])).to_pylist() == TABLE.to_pylist()[::-1]
    empty = OURS[library](rows.limit(0))
    assert (empty.num_rows, empty.column_names) == (0, TABLE.column_names)


@pytest.mark.parametrize("library", [name for name in OURS if name != "duckdb"])
def test_going_out_copies_nothing(library):
    rows = af.from_arrow(NUMBERS).select("id").skip(8)
    assert address(OURS[library](rows)["id"]) == address(NUMBERS["id"]) + 8 * 8


def test_strings_lists_and_structs_are_shared_too():
    table = TABLE.select(["text", "tokens", "point"])
    for ours, theirs in zip(af.from_arrow(table).to_arrow().columns, table.columns, strict=True):
        assert ours.chunk(0).buffers()[-1].address == theirs.chunk(0).buffers()[-1].address


def test_an_export_of_a_mapped_file_outlives_an_edit(tmp_path):
    path = write(tmp_path / "a.arrow", NUMBERS)
    rows = af.open(path)
    table, frame = rows.to_arrow(), rows.to_polars()
    with open(path, "r+b") as file:
        file.write(bytes(os.path.getsize(path)))
    assert table["x"].to_pylist() == frame["x"].to_list() == NUMBERS["x"].to_pylist()


def test_pandas_both_ways():
    frame = pd.DataFrame(
        {
            "n": [1, 2],
            "text": ["a", None],
            "kind": pd.Categorical(["y", "x"]),
            "time": pd.to_datetime(["2024-01-01T00:00:00.000000001Z", None]),
        }
    )
    pd.testing.assert_frame_equal(af.from_arrow(frame).to_pandas(), frame)
    assert af.from_arrow(frame[::-1]).schema.names == list(frame.columns)
    assert af.from_arrow(frame.set_index("n"))["n"].to_pylist() == [1, 2]
    assert af.from_arrow(TABLE).to_pandas()["id"].tolist() == TABLE["id"].to_pylist()


def test_changing_a_pandas_frame_changes_no_row():
    frame = pd.DataFrame({"id": np.arange(3)})
    rows = af.from_arrow(frame)
    frame.loc[0, "id"] = 99
    result = rows.to_pandas()
    result.loc[1, "id"] = 99
    assert ids(rows) == [0, 1, 2]


def test_duckdb_finds_a_dataset_by_name_and_scans_it_twice():
    evens = af.from_arrow(NUMBERS).filter("id % 2 = 0").shuffle()
    query = "select count(*), sum(a.x) from evens a join evens b on a.id = b.id + 2"
    assert duckdb.connect().sql(query).fetchall() == [(len(evens) - 1, sum(range(500)))]


@pytest.fixture
def saved(tmp_path):
    features = datasets.Features(
        id=datasets.Value("int64"), label=datasets.ClassLabel(names=["neg", "pos"]), text=datasets.Value("string")
    )
    columns = {"id": range(12), "label": [n % 2 for n in range(12)], "text": list("abcdefghijkl")}
    datasets.Dataset.from_dict(columns, features).save_to_disk(tmp_path / "saved", num_shards=3)
    return tmp_path / "saved"


CHANGES = {
    "whole": lambda source: source,
    "slice": lambda source: source.select(range(3, 9)),
    "shuffle": lambda source: source.shuffle(seed=0),
    "filter": lambda source: source.filter(lambda row: row["id"] % 3 > 0),
    "map": lambda source: source.map(lambda row: {"twice": row["id"] * 2}),
    "columns": lambda source: source.remove_columns("text").rename_column("id", "key"),
    "added": lambda source: source.add_column("more", list(range(12))),
    "twice": lambda source: datasets.concatenate_datasets([source, source]),
    "formatted": lambda source: source.with_format("numpy"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_hugging_face_dataset_keeps_its_changes_and_classes(change, saved):
    source = CHANGES[change](datasets.load_from_disk(saved))
    rows = af.from_arrow(source)
    assert list(rows) == list(pickle.loads(pickle.dumps(rows))) == list(source.with_format(None))
    assert rows.label_names("label") == ["neg", "pos"]


def test_a_saved_folder_keeps_its_rows_and_classes(saved):
    rows, source = af.open(saved), datasets.load_from_disk(saved)
    assert list(rows) == list(source)
    assert rows.rename(label="y").shuffle().label_names("y") == ["neg", "pos"]
    assert rows.to_huggingface().features == source.features


def test_hugging_face_saves_and_loads_ours(tmp_path):
    rows = af.from_dict({"pet": ["dog", "cat", "dog"], "kind": pa.array(["a", "b", "a"]).dictionary_encode()})
    rows.encode_labels("pet").to_huggingface().save_to_disk(tmp_path / "saved")
    loaded = datasets.load_from_disk(tmp_path / "saved")
    assert loaded.features["pet"].names == ["cat", "dog"]
    assert (
        loaded.to_dict()
        == af.open(tmp_path / "saved").to_arrow().to_pydict()
        == {"pet": [1, 0, 1], "kind": list("aba")}
    )


def test_hugging_face_is_not_given_the_classes_of_a_replaced_column(saved):
    assert af.open(saved).map(label="id").to_huggingface().features["label"] == datasets.Value("int64")


def test_hugging_face_takes_tensors_as_lists():
    images = np.arange(24, dtype=np.uint8).reshape(4, 3, 2)
    rows = af.from_dict({"image": images})
    assert rows.skip(1).to_huggingface().to_dict() == {"image": images[1:].tolist()}
    assert rows.limit(0).to_huggingface().to_dict() == {"image": []}


def test_what_hugging_face_cannot_hold_is_named():
    rows = af.from_dict({"pairs": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))})
    with pytest.raises(af.InvalidError, match='"pairs"'):
        rows.to_huggingface()


def test_a_hugging_face_stream_goes_through_from_iter():
    stream = datasets.Dataset.from_dict({"id": [1, 2]}).to_iterable_dataset()
    with pytest.raises(af.InvalidError, match="from_iter"):
        af.from_arrow(stream)
    assert ids(af.from_iter(stream)) == [1, 2]
