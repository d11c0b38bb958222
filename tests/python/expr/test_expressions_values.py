"""Python values reach a column or a literal unchanged, or are refused."""

import datetime
import math

import arrowfeed as af
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

MOMENT = datetime.datetime(2024, 1, 2, 3, 4, 5)
ZONED = MOMENT.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=5)))

MIXTURES = [
    [MOMENT.date(), MOMENT],
    [MOMENT, ZONED],
    [ZONED, MOMENT],
    [MOMENT, 5],
    [datetime.timedelta(1), 5],
    [MOMENT.time(), ZONED.timetz()],
    [MOMENT, pd.Timestamp(1500)],
    [1.5, True],
    [b"a", "b"],
    [["a"], {"a"}],
]
WAYS = {
    "list": lambda values: af.from_dict({"x": values}),
    "nested": lambda values: af.from_dict({"x": [{"a": [value]} for value in values]}),
    "objects": lambda values: af.from_dict({"x": np.array(values, object)}),
    "series": lambda values: af.from_dict({"x": pd.Series(values, dtype=object)}),
    "frame": lambda values: af.from_arrow(pd.DataFrame({"x": values}, dtype=object)),
    "literal": af.lit,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("values", MIXTURES, ids=str)
def test_a_value_is_not_bent_to_the_type_of_another(values, way):
    WAYS[way]([values[0], None])
    with pytest.raises(af.InvalidError):
        WAYS[way](values)


@pytest.mark.parametrize("missing", [pd.NaT, math.nan, None], ids=str)
@pytest.mark.parametrize("value", [MOMENT.date(), ZONED, b"a", [1.5]], ids=str)
def test_what_pandas_calls_missing_is_null(value, missing):
    assert WAYS["frame"]([value, missing])["x"].to_pylist() == [value, None]


def test_a_set_is_no_column():
    with pytest.raises(af.ArgumentTypeError):
        af.from_dict({"x": frozenset("ab")})


@pytest.mark.parametrize("values", [[b"a\0b", b"cde"], ["a\0b", "cde"]], ids=str)
def test_numpy_strings_keep_their_zero_bytes(values):
    assert af.from_dict({"x": np.array(values)})["x"].to_pylist() == values


@pytest.mark.parametrize("first", [2**53 + 1, "a"])
def test_tensors_of_two_dtypes_keep_their_values(first):
    assert list(af.from_dict({"x": [np.array([[2]]), np.array([[1.5]])]})) == [{"x": [[2.0]]}, {"x": [[1.5]]}]
    with pytest.raises(af.InvalidError, match="one dtype"):
        af.from_dict({"x": [np.array([[first]]), np.array([[1.5]])]})


def test_a_later_write_changes_no_row():
    array, series = np.arange(2), pd.Series([0, 1])
    rows = af.from_dict({"view": np.broadcast_to(array, (2,)), "series": series})
    array[0] = series.iloc[0] = 9
    assert rows[0] == {"view": 0, "series": 0}


@pytest.mark.parametrize("form", ["row", "list", "array", "array of lists"])
@pytest.mark.parametrize(
    ("type_", "good", "bad"),
    [
        (pa.float32(), 3.4028235e38, -3.4028236e38),
        (pa.float32(), math.inf, 1e300),
        (pa.float16(), 65519.0, 65520.0),
        (pa.float16(), 2048, 2049),
    ],
    ids=str,
)
def test_a_result_must_fit_a_narrow_float(type_, good, bad, form):
    is_list, batched = "list" in form, "array" in form

    def result_of(number):
        value = [number] if is_list else number
        schema = {"y": pa.list_(type_) if is_list else type_}
        rows = af.from_dict({"x": [0]})
        return rows.map(lambda _: {"y": pa.array([value]) if batched else value}, batched=batched, schema=schema)[0]

    assert np.ravel(result_of(good)["y"])[0] == type_.to_pandas_dtype()(good)
    with pytest.raises(af.FunctionError, match="does not fit"):
        result_of(bad)


def test_a_transform_of_hugging_face_is_not_left_out():
    import datasets

    doubled = datasets.Dataset.from_dict({"x": [1]}).with_transform(lambda batch: {"x": [2 * x for x in batch["x"]]})
    with pytest.raises(af.InvalidError, match=r"with_format\(None\)"):
        af.from_arrow(doubled)
    assert af.from_arrow(doubled.with_format(None))[0] == {"x": 1}
