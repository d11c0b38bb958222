"""Each expression is evaluated by arrowfeed and by Polars from the same text, and must give the same values."""

import datetime
import math
import pickle
from decimal import Decimal

import arrowfeed as af
import polars as pl
import pyarrow as pa
import pytest

NAN, INF = math.nan, math.inf


def table(**columns):
    """Shorter columns repeat, so that their values meet in many combinations."""
    arrays = {name: values if isinstance(values, pa.Array) else pa.array(values) for name, values in columns.items()}
    rows = 3 * max(map(len, arrays.values()))
    return pa.table({name: array.take([row % len(array) for row in range(rows)]) for name, array in arrays.items()})


NUMBERS = table(
    i=[7, -7, 0, None, 1, -1, 12, 100, -6, 25, 3],
    j=[2, -2, 0, None, 3, 1, -5],
    e=[0, 1, 2, None, 5],
    big=[2**63 - 1, -(2**63), 2**53 + 1, -(2**53) - 1, None],
    small=pa.array([1, -3, None, 5], pa.int8()),
    unsigned=pa.array([0, 2**64 - 1, 7, None], pa.uint64()),
    x=[
        0.5,
        1.5,
        2.5,
        -0.5,
        -2.5,
        0.125,
        2.675,
        -1.005,
        0.0,
        -0.0,
        None,
        NAN,
        INF,
        -INF,
        1e308,
        7.0,
        0.49999999999999994,
    ],
    y=[2.0, -0.75, 0.0, None, 3.5, -8.0],
    f=pa.array([0.5, 2.5, -1.25, 2.675, 0.1, None, NAN, 16777216.0, 0.35], pa.float32()),
    money=[Decimal(text) for text in ("2.665", "-2.675", "0.500", "1.005", "-1.500", "12345678901234567.125")] + [None],
    p=[True, False, None],
    q=[True, True, False, False, None],
    digits=["1", "-20", "x", "", None, "1.5", "+3", "99999999999999999999"],
)

ON_NUMBERS = [
    *(f"{a} {op} {b}" for op in ("+", "-", "*", "/", "//", "%") for a, b in [("i", "j"), ("i", "y"), ("7", "j")]),
    *(f"{a} {op} {b}" for op in ("==", "!=", "<", "<=", ">", ">=") for a, b in [("i", "j"), ("x", "y"), ("0", "x")]),
    *(
        "i // 2",
        "i // -2",
        "i // 0",
        "i % 0",
        "y // 0.5",
        "y % -2",
        "y % 0.1",
        "y // 0.1",
        "x % y",
        "big // 3",
        "big // -7",
        "big % 10",
        "x // 2",
    ),
    *("unsigned // 2", "unsigned % 2", "small // small", "f // 2", "i // 2 // 2 % 3", "(y / y).is_nan()", "y / y > 1"),
    *("i ** 2", "i ** 3", "i ** 5", "i ** 0", "i ** e", "2 ** e", "y ** 2", "y ** 0.5", "y ** -1", "y ** j"),
    *("2.0 ** j", "i.pow('e')", "i ** y", "-i", "-x", "abs(i)", "x.abs()", "i.sign()", "x.sign()"),
    *("p & q", "p | q", "p ^ q", "~p", "p.not_()", "True & p", "p ^ True"),
    *(f"{a}.{method}()" for a in ("i", "big", "x", "f") for method in ("floor", "ceil", "round")),
    *("x.round(1)", "x.round(2)", "f.round(1)", "f.round(2)", "i.round(2)", "x.round(0, 'half_away_from_zero')"),
    *(f"{a}.{method}()" for a in "ix" for method in ("sqrt", "exp", "log", "log10", "sin", "cos", "tanh")),
    *("money.round()", "money.round(2)", "money.round(2, 'half_away_from_zero')", "money.floor()", "money.clip(0, 2)"),
    *("x.log(2)", "i.log(10)", "f.sqrt()", "y.sqrt().fill_nan(0).round(1)"),
    *(f"{a}.{method}()" for a in "ixf" for method in ("is_nan", "is_not_nan", "is_finite", "is_infinite")),
    *("x.is_null()", "x.is_not_null()", "x.fill_nan(0)", "x.fill_nan(None)", "x.fill_nan(y)", "f.fill_nan(1.5)"),
    *("i.fill_null(0)", "i.fill_null(j)", "i.fill_null(0.5)", "x.fill_null(0)", "p.fill_null(False)"),
    *("digits.fill_null('i')", "unsigned.fill_null(0)"),
    *("i.clip(-1, 7)", "x.clip(0, 2)", "x.clip(upper_bound=1.5)", "x.clip(0)", "i.clip('j')", "big.clip(0)"),
    *(f"i.is_between(0, 7, {closed!r})" for closed in ("both", "left", "right", "none")),
    *("i.is_between('j', 12)", "x.is_between(-1, y)"),
    *("i.is_in([7, 0])", "i.is_in([])", "~i.is_in([1])", "i.is_in(range(9))", "digits.is_in({'x', ''})"),
    *(
        "y.floor().cast(int)",
        "i.cast(float)",
        "i.cast(str)",
        "p.cast(int)",
        "i.cast(bool)",
        "x.cast(int, strict=False)",
    ),
    *("digits.cast(int, strict=False)", "digits.cast(float, strict=False)", "digits.str.to_integer(strict=False)"),
    *("when(p).then(1)", "when(p).then('i').otherwise('j')", "when(p, q).then(i).otherwise(None)"),
    "when(i > 5).then(lit('high')).when(i > 0).then(lit('low')).otherwise('digits')",
    *("when(j=2).then(0.5).otherwise(i)", "when('p').then(i).when(q).then(j) + 1", "i + lit(1, float)"),
    *("coalesce('i', 'j', 0)", "coalesce([x, y])", "struct('i', y.alias('b'), c=i + 1)", "struct(i, j).struct['j']"),
    *("concat_str('digits', i)", "concat_str(['i', 'p', 'y'], separator=', ', ignore_nulls=True)"),
    *("concat_str(digits, lit('é'), j, separator='%')", "digits + '-' + digits", "'é' + digits + digits"),
]

TEXTS = table(
    s=[
        *("", None, "a", "banana", "  two words\t\n", "Naïve café", "ΟΔΟΣ ß İ", "中文 中文", "👩‍👩‍👧x", "e\u0301e"),
        *("\u3000wide\xa0", "a.b.c", "50%_off", "back\\slash", "$1 (x) [y]", "a,b,,c,", "line\nbreak", "\x1fab12"),
    ],
    t=["a", "", None, "中", "."],
    day=["2024-02-29", None, "1969-12-31"],
    moment=["31.01.2024 13:05:09", None, "01.07.1960 00:00:00"],
    zoned=["2024-01-31 23:30 +0100", None],
)

SPECIAL = [".", "%", "_", "\\", "$1 (", "中", "", "an"]
ON_TEXTS = [
    *(f"s.str.{method}()" for method in ("len_chars", "len_bytes", "to_lowercase", "to_uppercase")),
    *(f"s.str.{method}({text!r}, literal=True)" for method in ("contains", "count_matches") for text in SPECIAL),
    *(
        f"s.str.{method}({text!r})"
        for method in ("starts_with", "ends_with", "strip_prefix", "strip_suffix", "split")
        for text in [*SPECIAL, "a", ",", "50%_", "back\\"]
    ),
    *(
        f"s.str.{method}({pattern!r})"
        for method in ("contains", "count_matches")
        for pattern in [r"\d+", "^a", "^a$", "(?i)NAÏ", "a|中", "%", "0_", r"\\", ".*", "^$", "e.b", r"\w+", "a*"]
    ),
    *("s.str.contains(t)", "s.str.contains(t, literal=True)", "s.str.starts_with(t)", "s.str.ends_with(t)"),
    *("s.str.contains_any(['.', 'é', '[y'])", r"s.str.contains_any(['\\', '%'])", "~s.str.contains('.*')"),
    *(
        f"s.str.{method}({arguments})"
        for method in ("replace", "replace_all")
        for arguments in [
            *("'a', 'é'", r"r'\s+', ' '", r"r'(\w)(\w)', '${2}$1'", "'(?<v>[ae])', '<$v$$>'", r"'(a)', r'\1\\2'"),
            *("'^(a).*$', '$1'", "'', '-'", "'a*', '-'", "'.', '$0', literal=True", r"'$1 (', r'\1', literal=True"),
            "'', '-', literal=True",
        ]
    ),
    *(
        f"s.str.extract({arguments})"
        for arguments in [
            *(r"r'(\w+) (\w+)'", r"r'(\w+) (\w+)', 2", r"r'(\w)\w', 0", "'(x)?(a)', 1", "'(x)?(a)', 2", "'(z*)'"),
            *(r"r'\((?P<in>.)\) [(\[](.)', 2", "'(?i)(?:N)((a)(.))', 3", "'[](]([[:alpha:](])'", r"r'(\d+)|(中)', 2"),
        ]
    ),
    *(f"s.str.strip_chars{end}({chars})" for end in ("", "_start", "_end") for chars in ("", "'ab中'", "''")),
    *(f"s.str.slice({offset}, {length})" for offset in (0, 2, 40, -1, -3, -40) for length in (None, 0, 2, 38)),
    *(f"s.str.{method}({n})" for method in ("head", "tail") for n in (0, 2, 40, -2, -40)),
    *(f"s.str.{method}({given})" for method in ("pad_start", "pad_end") for given in ("0", "7", "7, 'é'")),
    *("day.str.to_date()", "moment.str.to_date('%d.%m.%Y %H:%M:%S')", "moment.str.to_datetime('%d.%m.%Y %H:%M:%S')"),
    *("zoned.str.to_datetime('%Y-%m-%d %H:%M %z')", "day.str.to_datetime('%Y-%m-%d')"),
    "s.str.strip_chars().str.to_lowercase().str.split(' ').list.last().str.len_chars()",
]

LISTS = table(
    n=[[3, 1, 2], [], None, [None], [5, None, 5, -1, None], [7], [1, 2, 3, 4, 5, 6, 7]],
    w=[["b", "é", "a"], [], None, ["", None, ""], ["中", "NaN", "中"], [None]],
    x=[[0.5, NAN, -1.0], [NAN], [], None, [None, 2.0]],
    full=[[1, 2], [3, None, 5], None],
    k=[0, -1, 1, None, -2],
    m=[{"a": 1, "B.c": {"d": "é"}}, None, {"a": None, "B.c": None}, {"a": 2, "B.c": {"d": None}}],
)

ON_LISTS = [
    *(
        f"{a}.list.{method}()"
        for a in "nwx"
        for method in ("len", "first", "last", "min", "max", "sort", "reverse", "n_unique", "drop_nulls", "head")
    ),
    *(f"{a}.list.{method}()" for a in "nx" for method in ("sum", "mean", "tail")),
    *(f"n.list.get({index}, null_on_oob=True)" for index in (0, 2, 9, -1, -3, -9, "k")),
    *("full.list.get(1)", "full.list[-2]", "full.list.get(k)"),
    *(f"n.list.slice({offset}, {length})" for offset in (0, 2, 9, -1, -3, -9) for length in (None, 0, 2, 7)),
    *(f"n.list.{method}({count})" for method in ("head", "tail") for count in (0, 2)),
    *(f"n.list.{method}({item})" for method in ("contains", "count_matches") for item in (5, 0, None)),
    "n.list.contains(k)",
    *("w.list.contains('中')", "w.list.contains('')", "k.is_in(n)", "w.list.join('é')", "w.list.join('')"),
    *("w.list.join(',', ignore_nulls=False)", "n.list.unique(maintain_order=True)"),
    *("n.list.sort(descending=True)", "w.list.sort(nulls_last=True)", "n.list.concat('full')", "n.list.concat([8, 9])"),
    *("m.struct.field('a')", "m.struct['B.c']", "m.struct['B.c'].struct['d']"),
]

MOMENTS = [
    datetime.datetime(2024, 2, 29, 13, 5, 59, 123456),
    datetime.datetime(2021, 1, 3, 23, 30),
    datetime.datetime(2024, 12, 30),
    datetime.datetime(1969, 12, 31, 23, 59, 58, 999500),
    datetime.datetime(2024, 3, 30, 12),
    datetime.datetime(2024, 3, 31, 22, 30),
    None,
]
TIMES = table(
    t=pa.array(MOMENTS, pa.timestamp("us")),
    fine=pa.array(MOMENTS, pa.timestamp("ns")),
    z=pa.array(MOMENTS, pa.timestamp("us", "Europe/Berlin")),
    d=[moment and moment.date() for moment in MOMENTS],
    other=[datetime.date(2024, 1, 31), datetime.date(1, 1, 1), None],
    span=[datetime.timedelta(days=3, seconds=7300.5), -datetime.timedelta(hours=25, microseconds=1500), None, None],
)

CALENDAR = ("year", "iso_year", "quarter", "month", "week", "day", "ordinal_day", "weekday")
ON_TIMES = [
    *(f"{a}.dt.{part}()" for a in ("t", "z", "d") for part in (*CALENDAR, "date")),
    *(
        f"{a}.dt.{part}()"
        for a in ("t", "fine", "z")
        for part in ("hour", "minute", "second", "millisecond", "microsecond")
    ),
    *(f"{a}.dt.truncate({every!r})" for a in ("t", "z", "d") for every in ("1y", "1q", "1mo", "1w", "1d")),
    *(f"{a}.dt.truncate({every!r})" for a in ("t", "z") for every in ("1h", "1m", "1s", "1ms")),
    *(f"{a}.dt.offset_by({by!r})" for a in ("t", "z", "d") for by in ("1y", "-1mo", "1q2w", "1d")),
    *(f"{a}.dt.offset_by({by!r})" for a in ("t", "z", "d") for by in ("24h", "-1d12h30m", "5ms")),
    *(f"{a}.dt.epoch({unit!r})" for a in ("t", "fine", "z", "d") for unit in ("ns", "us", "ms", "s", "d")),
    *(f"{a}.dt.strftime('%d %b %Y, é %j')" for a in ("t", "z", "d")),
    *("t.dt.to_string('%H:%M:%S%.3f')", "z.dt.strftime('%H:%M %z')", "other.dt.year()", "other.dt.offset_by('1mo')"),
    *(
        f"{a}.dt.total_{unit}()"
        for a in ("span", "(d - other)", "(t - datetime.datetime(2022, 1, 1))")
        for unit in ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds")
    ),
    *("t + span", "t - datetime.timedelta(days=1)", "d > datetime.date(2024, 1, 1)"),
    "t.is_between(datetime.datetime(2021, 1, 1), datetime.datetime(2024, 3, 1))",
]

GROUPS = pa.table(
    {
        "g": ["é", "b", "é", None, "nulls", "b", "é", "one", "nulls", None, "é", "nan", "nan"],
        "i": [3, None, 1, 5, None, 2, 3, 9, None, 6, 10, -1, -4],
        "x": [0.5, 1.0, NAN, 2.0, None, -3.0, 4.0, 7.0, None, INF, None, NAN, None],
        "y": pa.array([0.5, 1.0, 8.0, 2.0, None, -3.0, 4.0, 7.0, None, 1.0, None, 1.0, None], pa.float32()),
        "s": ["中", "", "a", None, None, "z", "a", "q", None, "B", None, "c", "c"],
        "p": [True, None, False, True, None, False, True, True, None, True, None, False, False],
    }
)

AGGREGATES = [
    *(
        f"{a}.{method}()"
        for a in "ixsp"
        for method in ("min", "max", "count", "null_count", "len", "n_unique", "first", "last", "implode")
    ),
    *(f"{a}.{method}()" for a in "iyp" for method in ("sum", "mean", "median", "std", "var")),
    *(f"i.quantile({q}, {how!r})" for q in (0, 0.5, 0.7) for how in ("lower", "higher", "midpoint", "linear")),
    *("i.quantile(0.5)", "y.quantile(0.3)", "i.quantile(1)", "x.sum()", "x.mean()", "i.std(0)", "i.var(ddof=0)"),
    *("p.any()", "p.all()", "len()", "i", "i * 2", "(i > 2).sum()", "(i / 2).sum()", "(i % -2).min()"),
    *("i.max() - i.min()", "i.sum() / len()", "i.sum() // 2", "i.mean().round(1)", "s.str.len_chars().max()"),
    *("when(p).then(i).otherwise(0).sum()", "struct(i.min(), n=len())", "s.implode().list.join('+')"),
]


def made(text, library, rows):
    functions = ("lit", "when", "coalesce", "struct", "concat_str", "len")
    names = {name: library.col(name) for name in rows.column_names} | {
        name: getattr(library, name) for name in functions
    }
    return eval(text, {"datetime": datetime, **names})


def same(ours, theirs):
    """Equal and of one Python type. Floats may differ in their last digits."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, float):
        return math.isclose(ours, theirs, rel_tol=2e-7) or (math.isnan(ours) and math.isnan(theirs))
    if isinstance(ours, dict):
        return list(ours) == list(theirs) and same(list(ours.values()), list(theirs.values()))
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours == theirs


def assert_same(ours, theirs):
    differences = [(row, *pair) for row, pair in enumerate(zip(ours, theirs, strict=True)) if not same(*pair)]
    assert not differences, f"(row, arrowfeed, Polars): {differences[:4]}"


def assert_maps_like_polars(text, rows, stored=None):
    theirs = made(text, pl, rows)
    ours = pickle.loads(pickle.dumps(made(text, af, rows)))
    expected = pl.from_arrow(rows).with_columns(result=theirs)["result"].to_list()
    assert_same(af.from_arrow(rows if stored is None else stored).map(result=ours)["result"].to_pylist(), expected)
    assert ours._name == theirs.meta.output_name()


@pytest.mark.parametrize("text", ON_NUMBERS)
def test_numbers(text):
    assert_maps_like_polars(text, NUMBERS)


@pytest.mark.parametrize("text", ON_TEXTS)
def test_texts(text):
    assert_maps_like_polars(text, TEXTS)


@pytest.mark.parametrize("text", ON_LISTS)
def test_lists_and_structs(text):
    assert_maps_like_polars(text, LISTS)


@pytest.mark.parametrize("text", ON_TIMES)
def test_times(text):
    assert_maps_like_polars(text, TIMES)


def one_of_each_method(texts):
    return list({text.partition("(")[0]: text for text in texts}.values())


@pytest.mark.parametrize(
    "layout", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
@pytest.mark.parametrize("text", one_of_each_method(ON_TEXTS))
def test_other_layouts_of_text(text, layout):
    assert_maps_like_polars(text, TEXTS, TEXTS.cast(pa.schema([(name, layout) for name in TEXTS.column_names])))


@pytest.mark.parametrize("text", one_of_each_method(ON_LISTS))
def test_the_large_lists_that_polars_writes(text):
    assert_maps_like_polars(text, LISTS, pl.from_arrow(LISTS).to_arrow())


@pytest.mark.parametrize("text", AGGREGATES)
def test_aggregates(text):
    expected = pl.from_arrow(GROUPS).group_by("g", maintain_order=True).agg(made(text, pl, GROUPS))
    assert_same(list(af.from_arrow(GROUPS).group_by("g").agg(made(text, af, GROUPS))), expected.to_dicts())


@pytest.mark.parametrize("method", ["sum", "mean", "min", "median", "std", "count", "n_unique", "first", "len"])
def test_aggregates_of_no_rows(method):
    ours = af.from_arrow(GROUPS).filter("i > 99").group_by().agg(getattr(af.col("i"), method)())
    assert_same(list(ours), pl.from_arrow(GROUPS).clear().select(getattr(pl.col("i"), method)()).to_dicts())


@pytest.mark.parametrize("text", ["i // 2", "i / 4", "i % -3", "x.round()", "-x", "i.clip(0, 7)"])
def test_a_sort_key_means_what_it_does_in_a_map(text):
    expected = pl.from_arrow(NUMBERS).sort(made(text, pl, NUMBERS), nulls_last=True, maintain_order=True)
    assert_same(af.from_arrow(NUMBERS).sort(made(text, af, NUMBERS))["i"].to_pylist(), expected["i"].to_list())
