"""`concat_arr` against Polars and NumPy, and SQL's cast of a list, which takes the same kernel."""

import itertools
import pickle

import arrowfeed as af
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from support import ids, values, write

NUMBERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32", "float64"]


@pytest.fixture(scope="module")
def table():
    columns = {name: pa.array([1, None, 100, 0, nth], name) for nth, name in enumerate(NUMBERS)}
    pairs = [[1.5, 2], [None, 4], None, [7, 8], [9, float("nan")]]
    return pa.table(
        columns
        | {
            "flag": [True, False, None, True, False],
            "text": ["a", None, "é", "", "a longer piece of text"],
            "day": pa.array([0, 1, None, 19_000, -1], pa.date32()),
            "pair": pa.array(pairs, pa.list_(pa.float32(), 2)),
            "triple": pa.array([[row, None, -row] for row in range(5)], pa.list_(pa.int16(), 3)),
            "ragged": [[1], [], None, [2, 3], [4]],
        }
    )


def computed(rows, expression):
    column = rows.map(out=expression).to_arrow()["out"]
    column.validate(full=True)
    return column


def assert_as_in_polars(table, *names):
    """Polars' own `concat_arr` takes only values of one type, so they first get the one that `concat_list` finds."""
    frame = pl.from_arrow(table)
    items = [pl.col(name).arr.first() if frame[name].dtype == pl.Array else pl.col(name) for name in names]
    common = frame.select(out=pl.concat_list(items))["out"].dtype.inner
    types = [pl.Array(common, frame[name].dtype.size) if frame[name].dtype == pl.Array else common for name in names]
    expected = frame.select(
        out=pl.concat_arr(pl.col(name).cast(kind) for name, kind in zip(names, types, strict=True))
    )["out"]
    actual = computed(af.from_arrow(table), af.concat_arr(*names))
    assert pl.from_arrow(actual).dtype == expected.dtype, names
    assert values(actual) == values(expected.to_arrow()), names


def test_any_two_numbers_get_the_type_that_polars_gives(table):
    for names in itertools.product([*NUMBERS, "flag"], repeat=2):
        assert_as_in_polars(table, *names)


@pytest.mark.parametrize(
    "names",
    ["int8", "pair", "pair pair", "int8 pair float32 triple", "triple int32 pair", "text text", "day day"],
)
def test_arrays_and_other_values_are_as_in_polars(names, table):
    assert_as_in_polars(table, *names.split())
    assert_as_in_polars(table[1:4], *names.split())


def test_expressions_literals_and_nested_calls(table):
    expression = af.concat_arr("int32", af.concat_arr(af.col("float64") * 2, 0.5), af.col("int8").fill_null(7))
    expected = [[1, 2, 0.5, 1], [None, None, 0.5, 7], [100, 200, 0.5, 100]]
    assert computed(af.from_arrow(table[:3]), expression).to_pylist() == expected


@pytest.mark.parametrize("count", [1, 3, 8, 19])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_a_loader_gives_a_matrix(dtype, count, tmp_path):
    matrix = np.random.default_rng(0).integers(0, 250, (150, count)).astype(dtype)
    columns = {f"x{nth}": matrix[:, nth].copy() for nth in range(count)}
    rows = af.open(write(tmp_path / "a.arrow", {"id": range(150)} | columns, 70))
    for dataset in (rows, rows.skip(3), rows.shuffle(0)):
        batches = [batch["x"] for batch in dataset.map(x=af.concat_arr(*columns)).batch(67).loader()]
        assert (batches[0].shape, batches[0].dtype) == ((67, count), dtype)
        np.testing.assert_array_equal(np.concatenate(batches), matrix[ids(dataset)])


def test_int32_beside_float32_loses_nothing():
    rows = af.from_dict({"a": np.array([2**24 + 1], "int32"), "b": np.array([0.5], "float32")})
    [batch] = rows.map(x=af.concat_arr("a", "b")).batch(1).loader()
    assert (batch["x"].dtype, batch["x"].tolist()) == ("float64", [[2**24 + 1, 0.5]])


def test_no_rows_still_have_the_type(table):
    column = computed(af.from_arrow(table[:0]), af.concat_arr("int8", "pair"))
    assert (len(column), column.type) == (0, pa.list_(pa.float32(), 3))


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ([], af.InvalidError, "at least one"),
        (["int8", "text"], af.InvalidError, "cannot put .* beside .*; cast one"),
        (["int8", "ragged"], af.InvalidError, "arrays of a fixed size"),
        (["int8", "absent"], af.ColumnError, "absent"),
    ],
)
def test_bad_arguments_are_refused_before_any_row_is_read(names, error, message, table):
    with pytest.raises(error, match=message):
        af.from_arrow(table).map(out=af.concat_arr(*names))


def test_an_unsigned_number_that_does_not_fit_is_an_error():
    rows = af.from_dict({"a": np.array([1, 2**63], "uint64"), "b": np.array([-1, -2], "int8")})
    assert computed(rows.limit(1), af.concat_arr("a", "b")).to_pylist() == [[1, -1]]
    with pytest.raises(af.Error, match=str(2**63)):
        computed(rows, af.concat_arr("a", "b"))


@pytest.mark.parametrize(
    "expression",
    [
        lambda: af.concat_arr("int32", "float32"),
        lambda: "af_concat_arr(int32, float32)",
        lambda: "arrow_cast([int32, float32], 'FixedSizeList(2, Float64)')",
    ],
    ids=["expression", "sql", "cast"],
)
def test_saved_plans_and_pickles(expression, table, tmp_path):
    mapped = af.open(write(tmp_path / "a.arrow", table)).map(out=expression())
    mapped.save_plan(tmp_path / "plan.json")
    for rows in (mapped, af.load_plan(tmp_path / "plan.json"), pickle.loads(pickle.dumps(mapped))):
        column = rows.to_arrow()["out"]
        assert column.type == pa.list_(pa.float64(), 2)
        assert column.to_pylist()[1:] == [[None, None], [100, 100], [0, 0], [4, 7]]


def test_a_query_can_call_it(table):
    found = af.sql("SELECT af_concat_arr(int8, pair, 3) AS out FROM t", t=af.from_arrow(table)).to_arrow()["out"]
    assert found.to_pylist()[:4] == [[1, 1.5, 2, 3], [None, None, 4, 3], None, [0, 7, 8, 3]]


CASTS = {
    "small": pa.array([1, None, -3], pa.int8()),
    "large": pa.array([2**24 + 1, 2**40, None], pa.int64()),
    "real": pa.array([0.5, None, -2.75], pa.float32()),
    "huge": pa.array([1e300, float("nan"), 1.0]),
    "digits": ["1", None, "3"],
}


# What DataFusion's own `make_array` and cast give.
@pytest.mark.parametrize(
    ("items", "item_type", "expected"),
    [
        ("small, real", "Float32", [[1, 0.5], [None, None], [-3, -2.75]]),
        ("large, small", "Float32", [[2.0**24, 1], [2.0**40, None], [None, -3]]),
        ("large, small", "Int64", [[2**24 + 1, 1], [2**40, None], [None, -3]]),
        ("large, real", "Float64", [[2**24, 0.5], [2**40, None], [None, -2.75]]),
        ("real, small", "Int32", [[0, 1], [None, None], [-2, -3]]),
        ("small, NULL, 2", "Int16", [[1, None, 2], [None, None, 2], [-3, None, 2]]),
        ("1, 2.5", "Float32", [[1, 2.5]] * 3),
        ("huge", "Float32", [[float("inf")], [float("nan")], [1]]),
        ("digits, digits", "Int8", [[1, 1], [None, None], [3, 3]]),
    ],
)
def test_the_cast_of_a_list(items, item_type, expected):
    size = len(expected[0])
    actual = computed(af.from_arrow(pa.table(CASTS)), f"arrow_cast([{items}], 'FixedSizeList({size}, {item_type})')")
    kind = pa.list_(pa.type_for_alias(item_type.lower()), size)
    assert actual.type == kind
    assert values(actual) == values(pa.array(expected, kind))


@pytest.mark.parametrize(
    ("items", "target", "message"),
    [
        ("small, large", "2, Int32", str(2**40)),
        ("small, small", "2, UInt8", "-3"),
        ("huge, real", "2, Int64", "1e300"),
        ("small, real", "3, Float32", "length"),
    ],
)
def test_the_cast_of_a_list_that_does_not_fit(items, target, message):
    with pytest.raises(af.DataError, match=message):
        computed(af.from_arrow(pa.table(CASTS)), f"arrow_cast([{items}], 'FixedSizeList({target})')")
