"""Bad arguments and failing functions give one error that says where."""

import pickle
import traceback

import arrowfeed as af
import pyarrow as pa
import pytest
from support import numbers, write

VALUE = pa.schema([("value", pa.int64())])


@pytest.mark.parametrize("name", ["absent.parquet", "absent/", "absent-*.arrow"])
def test_a_missing_source(name, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as raised:
        af.open(f"{tmp_path}/{name}")
    assert isinstance(raised.value, af.Error)


def test_an_empty_folder(tmp_path):
    with pytest.raises(af.Error, match=tmp_path.name):
        af.open(tmp_path)


WRONG_COLUMN = {
    "select": lambda rows: rows.select("ID"),
    "drop": lambda rows: rows.drop("ID"),
    "rename": lambda rows: rows.rename({"ID": "other"}),
    "cast": lambda rows: rows.cast({"ID": pa.int8()}),
    "filter": lambda rows: rows.filter(af.col("ID") > 1),
    "filter-sql": lambda rows: rows.filter("ID > 1"),
    "map": lambda rows: rows.map(other=af.col("ID") + 1),
    "map-sql": lambda rows: rows.map(other="ID + 1"),
    "inputs": lambda rows: rows.map(lambda row: {"value": 1}, inputs=["ID"], schema=VALUE),
    "pad": lambda rows: rows.batch(2, pad={"ID": 0}),
    "index": lambda rows: rows["ID"],
}


@pytest.mark.parametrize("verb", WRONG_COLUMN)
def test_a_wrong_column_fails_at_the_call_that_names_it(verb):
    with pytest.raises(KeyError, match="ID") as raised:
        WRONG_COLUMN[verb](numbers(3))
    assert isinstance(raised.value, af.Error)


WRONG_ARGUMENT = {
    "not-boolean": lambda rows: rows.filter("id + 1"),
    "syntax": lambda rows: rows.filter("id >"),
    "trailing-sql": lambda rows: rows.filter("id > 1 id"),
    "function": lambda rows: rows.map(other="no_such_function(id)"),
    "operand-type": lambda rows: rows.map(other=af.col("tokens") * 2),
    "cast": lambda rows: rows.cast({"id": pa.struct([("a", pa.int8())])}),
    "name-clash": lambda rows: rows.rename({"id": "tokens"}),
    "batch-size": lambda rows: rows.batch(0),
    "negative": lambda rows: rows.limit(-1),
    "window": lambda rows: rows.shuffle(window="wide"),
    "framework": lambda rows: rows.batch(1).loader("abacus"),
    "threads": lambda rows: rows.batch(1).loader(threads=0),
    "prefetch": lambda rows: rows.batch(1).loader(prefetch="lots"),
    "concat": lambda rows: af.concat([]),
    "uneven-columns": lambda rows: af.from_dict({"a": [1], "b": [1, 2]}),
}


@pytest.mark.parametrize("case", WRONG_ARGUMENT)
def test_a_wrong_argument_fails_at_the_call(case):
    rows = af.from_dict({"id": [0, 1], "tokens": [[1], []]})
    with pytest.raises(af.Error):
        WRONG_ARGUMENT[case](rows)


@pytest.mark.parametrize("index", [3, -4, [0, 3]], ids=str)
def test_an_index_out_of_range(index):
    with pytest.raises(IndexError) as raised:
        numbers(3)[index]
    assert isinstance(raised.value, af.Error)


def test_a_gather_out_of_range():
    with pytest.raises(IndexError):
        numbers(3).gather([3]).to_arrow()


@pytest.fixture
def two_files(tmp_path):
    """The id 130, and the text "x", are in row 30 of b.parquet."""
    for name, start in (("a", 0), ("b", 100)):
        rows = range(start, start + 100)
        write(tmp_path / f"{name}.parquet", {"id": rows, "text": ["x" if row == 130 else "1" for row in rows]}, rows=16)
    return af.open(tmp_path)


READS = {
    "to_arrow": lambda rows: rows.to_arrow(),
    "iteration": list,
    "loader": lambda rows: list(rows.filter("id > 7").shuffle(0).batch(16).loader()),
    "filter": lambda rows: len(rows.filter("value > 0")),
    "cache": lambda rows: rows.cache().to_arrow(),
}


@pytest.mark.parametrize("exception", [RuntimeError, StopIteration])
@pytest.mark.parametrize("read", READS)
def test_an_exception_in_a_function_keeps_its_traceback_and_row(read, exception, two_files):
    def fragile(row):
        if row["id"] == 130:
            raise exception("no good")
        return {"value": 1}

    with pytest.raises(af.Error, match=r"b\.parquet") as raised:
        READS[read](two_files.map(fragile, schema=VALUE))
    error = raised.value
    assert str(error.file).endswith("b.parquet")
    assert error.row == 30
    assert type(error.__cause__) is exception
    assert traceback.extract_tb(error.__cause__.__traceback__)[-1].name == "fragile"


def test_an_exception_in_a_filter_names_its_row(two_files):
    with pytest.raises(af.Error) as raised:
        len(two_files.filter(lambda row: int(row["text"]) > 0))
    assert raised.value.row == 30
    assert isinstance(raised.value.__cause__, ValueError)


def test_an_exception_in_a_batched_function_surfaces(two_files):
    with pytest.raises(af.Error) as raised:
        two_files.map(lambda batch: next(iter([])), batched=True, schema=VALUE).to_arrow()
    assert isinstance(raised.value.__cause__, StopIteration)


def test_a_failed_cast_names_file_row_and_column(two_files):
    with pytest.raises(af.Error) as raised:
        two_files.cast({"text": pa.int32()}).shuffle(0).to_arrow()
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert str(error.file).endswith("b.parquet")
        assert (error.row, error.column) == (30, "text")


@pytest.mark.parametrize("result", [{"value": "text"}, {"value": 5.7}, {"value": 2**70}, 5], ids=str)
def test_a_result_that_does_not_fit_the_schema_names_its_row(result, two_files):
    with pytest.raises(af.Error) as raised:
        two_files.map(lambda row: result if row["id"] == 130 else {"value": 1}, schema=VALUE).to_arrow()
    assert raised.value.row == 30


def test_a_batched_function_must_keep_the_length():
    with pytest.raises(af.Error, match="rows"):
        numbers(5).map(lambda batch: {"value": [1] * (len(batch) + 1)}, batched=True, schema=VALUE).to_arrow()
