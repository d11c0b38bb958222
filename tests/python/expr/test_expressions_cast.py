"""A cast keeps each value or fails, alike in an expression and in the verb, unless it is told to be lossy."""

import datetime
import math
import pickle
from decimal import Decimal

import arrowfeed as af
import pyarrow as pa
import pytest

X = af.col("x")
MIDNIGHT, LATER = datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 3, 4, 5, 678_000)
SECOND = datetime.timedelta(seconds=1)
LARGE = 1234567890123456789

# A value that fits, one that does not, the type, and what a lossy cast makes of the two.
SAMPLES = [
    (-0.0, 1.7, pa.int64(), [0, 1]),
    (2.0, -0.5, pa.int8(), [2, 0]),
    (Decimal("3.00"), Decimal(f"{LARGE}.05"), pa.int64(), [3, LARGE]),
    (Decimal("1.20"), Decimal("1.26"), pa.decimal128(5, 1), [Decimal("1.2"), Decimal("1.3")]),
    (0.1, 1.26, pa.decimal128(5, 1), [Decimal("0.1"), Decimal("1.3")]),
    (0.5, 1e300, pa.float32(), [0.5, math.inf]),
    ("0.5", "1e400", pa.float64(), [0.5, math.inf]),
    (MIDNIGHT, LATER, pa.timestamp("s"), [MIDNIGHT, LATER.replace(microsecond=0)]),
    (MIDNIGHT, LATER, pa.date32(), [MIDNIGHT.date(), LATER.date()]),
    (MIDNIGHT.time(), LATER.time(), pa.time32("s"), [MIDNIGHT.time(), datetime.time(3, 4, 5)]),
    (1.0, 2.5, pa.duration("s"), [SECOND, 2 * SECOND]),
    (SECOND, 2.5 * SECOND, pa.duration("s"), [SECOND, 2 * SECOND]),
]
# What puts a value in a row, and what does the same to its type.
LAYOUTS = {
    "plain": (lambda value: value, lambda type_: type_),
    "list": (lambda value: [value, None], pa.list_),
    "struct": (lambda value: {"a": [value]}, lambda type_: pa.struct([("a", pa.list_(type_))])),
    "map": (lambda value: [("k", value)], lambda type_: pa.map_(pa.string(), type_)),
}
CASTS = {"expression": lambda rows, to: rows.map(x=X.cast(to)), "verb": lambda rows, to: rows.cast(x=to)}


@pytest.mark.parametrize("how", CASTS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("good", "bad", "to", "results"), SAMPLES, ids=str)
def test_a_value_that_would_change_is_an_error(good, bad, to, results, layout, how):
    wrap, wrap_type = LAYOUTS[layout]
    column = pa.array([wrap(good), None, wrap(bad)], wrap_type(pa.array([good, bad]).type))
    cast = CASTS[how](af.from_dict({"x": column}), wrap_type(to))
    assert cast[:2]["x"].to_pylist() == [wrap(results[0]), None]
    with pytest.raises(af.DataError, match="lossy=True") as raised:
        cast.to_arrow()
    assert (raised.value.row, raised.value.column) == (2, "x")


@pytest.mark.parametrize("how", CASTS)
def test_the_values_of_a_dictionary_are_checked(how):
    cast = CASTS[how](af.from_dict({"x": pa.array([1.0, 1.7]).dictionary_encode()}), "int64")
    assert cast[0] == {"x": 1}
    with pytest.raises(af.DataError, match="lossy=True"):
        cast.to_arrow()


@pytest.mark.parametrize("option", [{"lossy": True}, {"strict": False}], ids=str)
@pytest.mark.parametrize(("good", "bad", "to", "results"), SAMPLES, ids=str)
def test_a_lossy_cast_drops_digits(good, bad, to, results, option):
    assert af.from_dict({"x": [good, bad]}).map(x=X.cast(to, **option))["x"].to_pylist() == results


def test_a_lossy_cast_keeps_to_the_range():
    rows = af.from_dict({"x": [300.5]})
    assert rows.map(x=X.cast("int8", strict=False))[0] == {"x": None}
    with pytest.raises(af.DataError, match="300"):
        rows.map(x=X.cast("int8", lossy=True)).to_arrow()


def test_a_literal_must_fit_its_type():
    rows = af.from_dict({"x": [0]})
    assert rows.map(x=af.lit(0.1, "float32"))[0]["x"] == pa.scalar(0.1, pa.float32()).as_py()
    assert rows.map(x=af.lit(None, "int8"))[0] == {"x": None}
    with pytest.raises(af.Error, match=r"1\.7"):
        rows.map(x=af.lit(1.7, "int64")).to_arrow()


def test_a_type_without_a_cast_fails_at_the_verb():
    with pytest.raises(af.InvalidError):
        af.from_dict({"x": [{"a": 1}]}).map(x=X.cast("int64"))


def test_the_check_is_saved_and_pickled(tmp_path):
    cast = af.from_dict({"x": [1.0, 1.7]}).map(x=X.cast("int64"))
    cast.save_plan(tmp_path / "plan.json")
    for copy in (af.load_plan(tmp_path / "plan.json"), pickle.loads(pickle.dumps(cast))):
        assert copy[0] == {"x": 1}
        with pytest.raises(af.DataError, match="lossy=True"):
            copy.to_arrow()
