"""`describe` equals Polars and the statistics module, and labels keep their names."""

import datetime
import os
import pickle
import statistics

import arrowfeed as af
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from support import numbers, write

STATISTICS = ["count", "null_count", "mean", "std", "min", "25%", "50%", "75%", "max"]


def described(dataset, column):
    table = dataset.describe().to_arrow()
    assert table["statistic"].to_pylist() == STATISTICS
    return table[column].to_pylist()


@pytest.mark.parametrize("rows", [0, 1, 2, 7, 20_001])
def test_numbers_equal_polars(rows, tmp_path):
    rng = np.random.default_rng(rows)
    table = pa.table(
        {
            "int8": pa.array(rng.integers(-128, 128, rows, np.int8), mask=rng.random(rows) < 0.2),
            "uint64": rng.integers(0, 2**64, rows, np.uint64),
            "Float.64": pa.array(rng.lognormal(0, 3, rows), mask=rng.random(rows) < 0.2),
            "nulls": pa.nulls(rows, pa.float64()),
        }
    )
    expected = pl.from_arrow(table).describe(interpolation="linear")
    found = af.open(write(tmp_path / "a.parquet", table, rows=3000)).describe().to_arrow()
    assert found.column_names == expected.columns
    assert found["statistic"].to_pylist() == expected["statistic"].to_list()
    for name in table.column_names:
        assert found[name].type == pa.float64()
        wanted = [None if value is None else pytest.approx(value, rel=1e-9) for value in expected[name]]
        assert found[name].to_pylist() == wanted, name


@pytest.mark.parametrize(
    "values",
    [[True, False, True, True, False], [1e9 + n / 8 for n in range(50)], [2**63 - 1, 2**63 - 2**20, 2**62]],
    ids=["booleans", "far-from-zero", "sum-overflows"],
)
def test_numbers_equal_the_statistics_module(values):
    exact = list(map(float, values))
    quartiles = statistics.quantiles(exact, method="inclusive")
    expected = [len(exact), 1, statistics.mean(exact), statistics.stdev(exact), min(exact), *quartiles, max(exact)]
    assert described(af.from_dict({"x": [*values, None]}), "x") == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("values", "least", "most"),
    [
        (["pear", None, "Zebra", "é"], "Zebra", "é"),
        (pa.array(["b", None, "c", "a"]).dictionary_encode(), "a", "c"),
        ([datetime.date(2024, 1, day) for day in (9, 31, 2)] + [None], "2024-01-02", "2024-01-31"),
        ([[1], [], None, [2, 3]], None, None),
        ([{"a": 1}, {"a": None}, None, {"a": 2}], None, None),
    ],
    ids=["text", "categorical", "dates", "lists", "structs"],
)
def test_other_columns_are_described_as_text(values, least, most):
    assert described(af.from_dict({"x": values}), "x") == ["3", "1", None, None, least, None, None, None, most]


def test_describe_follows_the_verbs_and_pickles():
    summary = numbers(100).filter("id < 11").map(id="id * 2").describe()
    assert summary["id"].to_pylist()[4:] == [0, 5, 10, 15, 20]
    assert list(pickle.loads(pickle.dumps(summary))) == list(summary)


PETS = ["dog", "cat", None, "Zebra", "cat", "émeu", ""]
NAMES = sorted(set(PETS) - {None})


def pets(type_=None):
    return af.from_dict({"id": range(len(PETS)), "pet": pa.array(PETS, type_)})


@pytest.mark.parametrize(
    "type_", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_classes_are_in_sorted_order(type_):
    encoded = pets(type_).encode_labels("pet")
    assert encoded.label_names("pet") == NAMES
    assert encoded["pet"].type == pa.int64()
    assert encoded["pet"].to_pylist() == [None if pet is None else NAMES.index(pet) for pet in PETS]


def test_given_names_keep_their_order_and_an_unknown_one_names_its_row(tmp_path):
    source = af.open(write(tmp_path / "a.parquet", {"pet": ["dog", "cat", "dog", "fish"]}))
    encoded = source.encode_labels("pet", names=["dog", "bird", "cat"])
    assert encoded.label_names("pet") == ["dog", "bird", "cat"]
    assert encoded.limit(3)["pet"].to_pylist() == [0, 2, 0]
    with pytest.raises(af.Error, match="fish") as raised:
        encoded.to_arrow()
    assert (raised.value.row, raised.value.column) == (3, "pet")


def reopened(dataset, path):
    getattr(dataset, f"write_{path.suffix[1:]}")(path)
    return af.open(path)


KEEPS_NAMES = {
    "select": lambda rows, _: rows.select("pet"),
    "filter": lambda rows, _: rows.filter("pet > 1"),
    "rename": lambda rows, _: rows.rename(pet="other").rename(other="pet"),
    "shuffle": lambda rows, _: rows.shuffle().batch(2),
    "cache": lambda rows, _: rows.cache(),
    "sort": lambda rows, _: rows.sort("pet"),
    "split": lambda rows, _: rows.split([0.5, 0.5], stratify="pet")[1],
    "sample": lambda rows, _: rows.sample(2),
    "concat": lambda rows, _: af.concat([rows, rows]),
    "pickle": lambda rows, _: pickle.loads(pickle.dumps(rows)),
    "pyarrow": lambda rows, _: af.from_arrow(rows.to_arrow()),
    "parquet": lambda rows, folder: reopened(rows, folder / "a.parquet"),
    "arrow": lambda rows, folder: reopened(rows, folder / "a.arrow"),
}


@pytest.mark.parametrize("verb", KEEPS_NAMES)
def test_the_names_survive(verb, tmp_path):
    assert KEEPS_NAMES[verb](pets().encode_labels("pet"), tmp_path).label_names("pet") == NAMES


def test_a_replaced_column_loses_its_names():
    with pytest.raises(af.InvalidError, match="encode_labels"):
        pets().encode_labels("pet").map(pet="pet + 1").label_names("pet")


def test_classes_that_are_numbered_differently_are_not_concatenated():
    parts = [af.from_dict({"pet": names}).encode_labels("pet") for names in (["cat", "dog"], ["ant", "cat"])]
    with pytest.raises(af.Error, match="pet"):
        af.concat(parts)


def test_unpickling_takes_no_pass(monkeypatch, tmp_path):
    def fails_on_arrival(row):
        assert "HAS_ARRIVED" not in os.environ
        return {"pet": "ab"[row["id"] % 2]}

    encoded = numbers(4).map(fails_on_arrival).encode_labels("pet")
    monkeypatch.setenv("HAS_ARRIVED", "1")
    monkeypatch.setenv("ARROWFEED_CACHE", str(tmp_path))
    assert pickle.loads(pickle.dumps(encoded)).label_names("pet") == ["a", "b"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda rows: rows.encode_labels("Pet"), af.ColumnError),
        (lambda rows: rows.label_names("Pet"), af.ColumnError),
        (lambda rows: rows.label_names("id"), af.InvalidError),
        (lambda rows: rows.map(x="id * 0.5").encode_labels("x"), af.InvalidError),
        (lambda rows: rows.encode_labels("pet", names=["a", "a"]), af.InvalidError),
        (lambda rows: rows.encode_labels("pet", names={"a", "b"}), af.ArgumentTypeError),
        (lambda rows: rows.encode_labels("pet", names="cat"), af.ArgumentTypeError),
    ],
)
def test_wrong_arguments(call, error):
    with pytest.raises(error):
        call(pets())
