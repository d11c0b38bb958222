"""Expressions and casts that could give a wrong answer in silence."""

import datetime
import functools
import pickle
from decimal import Decimal

import arrowfeed as af
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import ids, numbers, write


@pytest.mark.parametrize("make", [np.array, list, tuple, pd.Series, pa.array])
def test_a_map_refuses_a_value_for_each_row(make):
    with pytest.raises(af.InvalidError, match=r"from_dict.*af\.lit"):
        numbers(2).map(w=make([0.5, 0.7]))


def test_a_map_takes_constants():
    mapped = numbers(1).map(w=af.lit(np.array([0.5, 0.7])), n=np.int8(1), raw=b"ab")
    assert mapped[0] == {"id": 0, "w": [0.5, 0.7], "n": 1, "raw": b"ab"}


@pytest.mark.parametrize("make", [list, iter, pa.array])
def test_is_in_refuses_none(make):
    with pytest.raises(af.InvalidError, match="is_null"):
        af.col("id").is_in(make([1, None]))
    assert ids(numbers(3).filter(af.col("id").is_in(make([1, 2])))) == [1, 2]


def test_length_counts_items_and_bytes():
    rows = af.from_dict({"items": [[10, 20, 30], [], None], "raw": ["é".encode(), b"\xff", None]})
    assert rows.map(n="length(items)")["n"].to_pylist() == [3, 0, None]
    assert rows.map(n="length(raw)")["n"].to_pylist() == [2, 1, None]


@pytest.mark.parametrize("value", [["a"], {"x": "a"}], ids=str)
def test_a_list_or_struct_is_not_text(value):
    with pytest.raises(af.InvalidError):
        af.from_dict({"v": [value]}).map(loud="upper(v)")


@pytest.mark.parametrize("kind", [datetime.date, datetime.datetime])
def test_a_date_is_not_compared_with_a_number(kind):
    rows = af.from_dict({"d": [kind(2024, 1, 1), kind(2024, 1, 3)]})
    with pytest.raises(af.InvalidError, match="quotes"):
        rows.filter("d > 2024-01-02")
    assert len(rows.filter("d > '2024-01-02'")) == 1


@pytest.mark.parametrize("condition", ["f = 0.1", "0.1 >= f", af.col("f") == 0.1], ids=str)
def test_a_literal_takes_the_precision_of_float32(condition):
    assert ids(af.from_dict({"id": [0, 1], "f": np.float32([0.1, 0.2])}).filter(condition)) == [0]


@pytest.mark.parametrize("negated", ["-x", -af.col("x")], ids=str)
def test_negation_overflows(negated):
    with pytest.raises(af.Error, match=r"(?i)overflow"):
        af.from_dict({"x": np.int8([1, -128])}).map(y=negated).to_arrow()


def test_a_missing_column_in_sql_lists_the_columns():
    with pytest.raises(af.ColumnError, match="amount") as raised:
        af.from_dict({"x": [1], "amount": [2]}).filter("X > 1")
    assert "datafusion" not in str(raised.value).lower()


@pytest.mark.parametrize("condition", ["id > (select 1)", "id in (select 1)", "exists (select 1)"])
def test_subqueries_are_refused(condition):
    with pytest.raises(af.InvalidError, match="subquery"):
        numbers(3).filter(condition)


@pytest.mark.parametrize(
    ("values", "to"),
    [([5.0, 5.7], "int64"), ([[1.0], [1.7]], pa.list_(pa.int32())), ([1.0, 70000.0], "float16")],
    ids=str,
)
def test_the_cast_verb_loses_no_value(values, to, tmp_path):
    cast = af.open(write(tmp_path / "a.arrow", {"amount": values})).cast(amount=to)
    assert cast[0] == {"amount": values[0]}
    with pytest.raises(af.DataError) as raised:
        cast.to_arrow()
    assert (raised.value.row, raised.value.column) == (1, "amount")


@pytest.mark.parametrize("cast", ["cast(x as bigint)", af.col("x").cast("int64", lossy=True)], ids=str)
def test_a_cast_in_sql_or_a_lossy_one_truncates(cast):
    assert af.from_dict({"x": [5.7, -5.7]}).map(x=cast)["x"].to_pylist() == [5, -5]


def test_a_cast_does_not_see_removed_categories():
    kept = af.from_dict({"c": pa.array(["1", "x", "30"]).dictionary_encode()}).filter("c != 'x'")
    assert kept.cast(c="int64")["c"].to_pylist() == [1, 30]
    assert kept.map(c="cast(c as bigint)")["c"].to_pylist() == [1, 30]


def test_where_sql_differs_from_python():
    rows = af.from_dict({"n": [7], "items": [[10, 20]], "x": [float("nan")]})
    mapped = rows.map(sql="n / 2", python=af.col("n") / 2, first="items[1]", above="x > 1e308")
    assert mapped.drop("n", "items", "x")[0] == {"sql": 3, "python": 3.5, "first": 10, "above": True}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.round(-1), "at least 0"),
        (lambda x: x.round(1, "up"), "half_to_even"),
        (lambda x: x.log("e"), "a number"),
        (lambda x: x.is_between(0, 1, "open"), "left"),
        (lambda x: x.fill_null(None), "other than None"),
        (lambda x: x.cast("int64", strict="no"), "True or False"),
        (lambda x: x.alias(1), "a string"),
        (lambda x: x.std(2), "at most 1"),
        (lambda x: x.quantile(50), "0 to 1"),
        (lambda x: x.str.contains(1), "a string"),
        (lambda x: x.str.contains_any("ab"), "list of strings"),
        (lambda x: x.str.extract("ab"), "group_index=0"),
        (lambda x: x.str.extract("(?x)(a) # (b)"), "comments"),
        (lambda x: x.str.slice(0, -1), "at least 0"),
        (lambda x: x.str.pad_start(3, "ab"), "one character"),
        (lambda x: x.list.get("0"), "an integer"),
        (lambda x: x.dt.truncate("2h"), "1h"),
        (lambda x: x.dt.offset_by("1 day"), "1mo"),
        (lambda x: x.dt.offset_by("9999999999y"), "too long"),
        (lambda x: af.when(), "at least one"),
        (lambda x: af.coalesce(), "at least one"),
        (lambda x: af.struct(x, x + 1), "alias"),
    ],
)
def test_a_wrong_argument_fails_where_it_is_given(make, message):
    with pytest.raises(af.Error, match=message):
        make(af.col("x"))


@pytest.mark.parametrize(
    "wrong",
    [
        af.col("n") ^ 1,
        af.col("n").sum(),
        af.col("n").list.len(),
        af.col("n").dt.year(),
        af.col("text").sqrt(),
        af.col("text").round(),
        af.col("text").dt.total_days(),
        af.col("items").str.to_uppercase(),
        af.col("meta").struct.field("nope"),
        af.col("nope").floor(),
        af.col("n").clip(0.5),
        af.col("money") ** 5,
        af.col("prices").list.sum(),
    ],
    ids=repr,
)
def test_a_wrong_type_fails_at_the_verb(wrong):
    decimals = {"money": [Decimal("1.1")], "prices": [[Decimal("1.1")]]}
    rows = af.from_dict({"n": [1], "text": ["1"], "items": [[1]], "meta": [{"a": 1}], **decimals})
    with pytest.raises(af.Error):
        rows.map(y=wrong)


@pytest.mark.parametrize(
    ("values", "refused", "message"),
    [
        ([[1, 2], [1]], af.col("x").list.get(1), "null_on_oob"),
        ([[1], []], af.col("x").list.get(-1), "null_on_oob"),
        ([[1], [2**53, 1]], af.col("x").list.sum(), "float64"),
        ([[2**52, 1, 1], [2**62 + 1, -(2**62)]], af.col("x").list.sum(), "float64"),
        ([[-(2**40), 2**40], [2**52 + 1] * 3 + [-(2**52)] * 3], af.col("x").list.sum(), "float64"),
        (pa.array([[1], [2**53 + 1]], pa.list_(pa.uint64())), af.col("x").list.sum(), "float64"),
        (pa.array([2, 3], pa.uint64()), af.col("x") ** 39, "float64"),
        ([2.0, 2.5], af.lit(1).clip("x"), "bound of clip"),
        ([1e30, 1e300], af.lit(np.float32(1)).clip("x"), "bound of clip"),
        ([1e30, 1e300], af.lit(np.float32("nan")).fill_nan(af.col("x")), "value of fill_nan"),
        ([1, 39], 3 ** af.col("x"), "float64"),
        ([1, -1], 3 ** af.col("x"), "negative power"),
        ([1, 2**32], af.col("x") ** 2, "(?i)overflow"),
        ([datetime.date(2024, 1, 1), datetime.date(9999, 12, 31)], af.col("x").dt.truncate("1y"), "range"),
        (["1", "x"], af.col("x").cast("int64"), "'x'"),
        (["2024-01-31", "2024-02-31"], af.col("x").str.to_date(), "2024-02-31"),
    ],
    ids=str,
)
def test_a_row_without_an_exact_answer_is_an_error(values, refused, message):
    mapped = af.from_dict({"x": values}).map(y=refused)
    assert mapped[0]["y"] is not None
    with pytest.raises(af.Error, match=message):
        mapped.to_arrow()


def test_a_branch_is_computed_only_for_its_rows():
    x = af.col("x")
    guarded = af.when(x.list.len() > 1).then(x.list.get(1)).otherwise(-1)
    assert af.from_dict({"x": [[1, 2], []]}).map(y=guarded)["y"].to_pylist() == [2, -1]


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(9, 2)], ids=str)
def test_rounding_and_clipping_keep_the_type(kind):
    x = af.col("x")
    rows = af.from_dict({"x": pa.array([0, 3, 9], pa.int8()).cast(kind)})
    result = rows.map(x=x.abs().fill_nan(0.5).clip(1, 5)).map(x=x.round(1).floor().ceil())["x"]
    assert (result.type, result.to_pylist()) == (kind, [1, 3, 5])


@pytest.mark.parametrize(("unit", "nanoseconds"), [("ns", 1), ("us", 1000), ("ms", 10**6), ("s", 10**9)])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_epoch_rounds_down(unit, nanoseconds, zone):
    ticks = [-(10**9) - 1, -1500, -1000, -1, 0, 1500]
    mapped = af.from_dict({"x": pa.array(ticks, pa.timestamp("ns", zone))}).map(y=af.col("x").dt.epoch(unit))
    assert mapped["y"].to_pylist() == [tick // nanoseconds for tick in ticks]


def test_a_named_zone_gives_utc():
    parsed = af.col("x").str.to_datetime("%Y-%m-%d %H:%M %Z")
    moment = af.from_dict({"x": ["2024-01-01 05:00 EST"]}).map(x=parsed)[0]["x"]
    assert moment == datetime.datetime(2024, 1, 1, 10, tzinfo=datetime.timezone.utc)


def test_a_field_of_a_null_struct_is_null():
    hidden = pa.StructArray.from_arrays([pa.array([1, 2])], ["a"], mask=pa.array([False, True]))
    assert af.from_dict({"m": hidden}).map(a=af.col("m").struct["a"])["a"].to_pylist() == [1, None]


def test_a_shared_part_is_built_once():
    class Counted:
        builds = 0

        def _build(self):
            self.builds += 1
            return "id"

    name = Counted()
    doubled = functools.reduce(lambda x, _: x + x, range(8), af.Expr("id", "column", name))
    assert numbers(3).map(y=doubled)["y"].to_pylist() == [0, 256, 512]
    assert name.builds == 1


def test_an_expression_prints_as_it_was_written():
    assert repr((af.col("t").str.head(2).str.len_chars() // 2).alias("n")) == (
        "(col('t').str.head(2).str.len_chars() // 2).alias('n')"
    )


def test_a_shared_draw_is_still_one_after_pickling():
    draw = af.random.uniform()
    first, second = pickle.loads(pickle.dumps([draw.alias("other"), draw + 0]))
    row = numbers(1).map(a=first, b=second, c=af.random.uniform())[0]
    assert row["a"] == row["b"] != row["c"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("af_floor_divide(n, -2)", -4),
        ("af_round(n / 2.0 - 1, 0, 'half_to_even')", 2.0),
        ("af_str_slice(text, -2, null)", "bc"),
        ("af_list_get(af_str_split(text, 'b'), 0, false)", "a"),
        ("af_dt_weekday(date '2024-01-07')", 7),
    ],
)
def test_sql_calls_the_same_functions(sql, expected):
    rows = af.from_dict({"n": [7], "text": ["abc"]})
    assert rows.map(y=sql)[0]["y"] == af.sql(f"select {sql} as y from t", t=rows)[0]["y"] == expected


@pytest.mark.parametrize(
    ("sql", "message"),
    [("af_str_head(text)", r"\(text, n\)"), ("af_str_head(text, n)", "an integer"), ("af_floor(text)", "numbers")],
)
def test_a_wrong_call_in_sql_says_what_is_expected(sql, message):
    with pytest.raises(af.InvalidError, match=message):
        af.from_dict({"n": [7], "text": ["abc"]}).map(y=sql)


def test_a_saved_plan_holds_functions_and_aggregates(tmp_path):
    words = af.col("text").str.split(" ").list.len()
    totals = af.from_dict({"text": ["a b c", "d"]}).map(n=words // 2).group_by().agg(af.col("n").max(), af.len())
    totals.save_plan(tmp_path / "plan.json")
    assert list(af.load_plan(tmp_path / "plan.json")) == [{"n": 1, "len": 2}]


def test_arithmetic_on_uint64_keeps_its_digits_and_fractions():
    rows = af.from_dict({"u": pa.array([2**64 - 1], pa.uint64()), "i": [2**40], "small": pa.array([2], pa.uint64())})
    mapped = rows.map(product=(af.col("u") * af.col("i")).floor(), half=(af.col("small") + 1) / 2)
    assert mapped.select("product", "half")[0] == {"product": (2**64 - 1) * 2**40, "half": 1.5}
