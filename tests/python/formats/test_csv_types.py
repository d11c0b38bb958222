"""The types of CSV columns: found from all rows, and never by a guess."""

from datetime import date, datetime, timezone
from decimal import Decimal

import arrowfeed as af
import pyarrow as pa
import pytest
from support import values
from text_support import csv_text, load, refusal, save

INT, FLOAT, DATE, TIME, UTC = pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def table_of(cells, separator=","):
    """The cells as the column `amount`. The column beside it keeps an empty cell from making a blank row."""
    return csv_text([("key", "amount"), *(("k", cell) for cell in cells)], delimiter=separator)


def assert_column(table, kind, expected):
    assert table["amount"].type == kind
    assert values(table["amount"]) == values(pa.array(expected, kind))


TYPED = {
    "bool": (["true", "FALSE", "True", ""], pa.bool_(), [True, False, True, None]),
    "int": (["0", "-5", " 7 ", ""], INT, [0, -5, 7, None]),
    "int-extremes": ([str(-(2**63)), str(2**63 - 1)], INT, [-(2**63), 2**63 - 1]),
    "uint": (["1", str(2**64 - 1)], pa.uint64(), [1, 2**64 - 1]),
    "late-float": (["5"] * 3000 + ["5.7"], FLOAT, [5] * 3000 + [5.7]),
    "late-value": ([""] * 3000 + ["5"], INT, [None] * 3000 + [5]),
    "float": (["0.1", "-0.0", "1e3", "2.5E-3", ".5", "1.234"], FLOAT, [0.1, -0.0, 1000, 0.0025, 0.5, 1.234]),
    "not-finite": (["1.5", "NaN", "inf", "-inf"], FLOAT, [1.5, float("nan"), float("inf"), -float("inf")]),
    "null-words": (["1", "NA", "N/A", "#N/A", "null", "NULL", "None"], INT, [1] + [None] * 6),
    "decimal-comma": (["1,5", "-0,25", "3", "1,234"], FLOAT, [1.5, -0.25, 3, 1.234]),
    "thousands-dots": (["1.234,5", "1.000.000", "2.000"], FLOAT, [1234.5, 1e6, 2000]),
    "thousands-commas": (["1,234.5", "2,000", "7"], FLOAT, [1234.5, 2000, 7]),
    "millions": (["1,234,567", "1,234", "12"], INT, [1_234_567, 1234, 12]),
    "zero-before-a-comma": (["0,125", "1,250"], FLOAT, [0.125, 1.25]),
    "leap-day": (["2024-02-29", "", "NA"], DATE, [date(2024, 2, 29), None, None]),
    "day-first": (["01/02/2024", "13/02/2024"], DATE, [date(2024, 2, 1), date(2024, 2, 13)]),
    "month-first": (["01/02/2024", "2/13/2024"], DATE, [date(2024, 1, 2), date(2024, 2, 13)]),
    "dots-mean-day-first": (["01.02.2024"], DATE, [date(2024, 2, 1)]),
    "same-both-ways": (["01/01/2024", "2/2/2024"], DATE, [date(2024, 1, 1), date(2024, 2, 2)]),
    "dates-among-times": (
        ["2024-01-31", "2024-01-31 08:05"],
        TIME,
        [datetime(2024, 1, 31), datetime(2024, 1, 31, 8, 5)],
    ),
    "zones": (
        ["2024-01-31T12:00:00Z", "2024-01-31 13:00:00+01:00", "2024-01-31T06:30:00-05:30"],
        UTC,
        [datetime(2024, 1, 31, 12, tzinfo=timezone.utc)] * 3,
    ),
}


@pytest.mark.parametrize("case", TYPED)
def test_typed_columns(case, path):
    cells, kind, expected = TYPED[case]
    assert_column(load(path, table_of(cells, ";" if "comma" in case else "\t")), kind, expected)


LISTS = {
    "among-commas": (["1,5"], ","),
    "among-tabs": (["27", "4,27", "2,1"], "\t"),
    "among-bars": (["4,27"], "|"),
    "that-a-float-would-merge": (["2,1", "2,10"], ";"),
}


@pytest.mark.parametrize("case", LISTS)
def test_a_decimal_comma_might_be_a_list(case, path):
    cells, separator = LISTS[case]
    content, floats = table_of(cells, separator), [float(cell.replace(",", ".")) for cell in cells]
    assert "decimal=" in refusal(path, content, column="amount")
    for options in ({"decimal": "."}, {"types": {"amount": pa.string()}}):
        assert_column(load(path, content, **options), pa.string(), cells)
    for options in ({"decimal": ","}, {"types": {"amount": FLOAT}}):
        assert_column(load(path, content, **options), FLOAT, floats)


@pytest.mark.parametrize(("cells", "separator"), [(["4,27", "3,05"], "\t"), (["4,27", "1,50", "2,10"], ";")], ids=str)
def test_a_decimal_comma_that_is_no_list(cells, separator, path):
    assert_column(load(path, table_of(cells, separator)), FLOAT, [float(cell.replace(",", ".")) for cell in cells])


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/01/31", "31.01.2024", "31.1.2024", "31/01/2024", "1/31/2024", "31-01-2024"),
        *("31 Jan 2024", "31-Jan-2024", "31-JAN-2024", "31 January 2024", "Jan 31, 2024", "January 31, 2024"),
    ],
)
def test_date_spellings(cell, path):
    assert_column(load(path, table_of([cell])), DATE, [date(2024, 1, 31)])


TIMES = {
    "2024-01-31T13:05:09": (13, 5, 9),
    "2024-01-31 13:05:09.25": (13, 5, 9, 250_000),
    "2024-01-31 13:05:09.123456": (13, 5, 9, 123_456),
    "31.01.2024 13:05": (13, 5),
    "1/31/2024 1:05:09 PM": (13, 5, 9),
    "1/31/2024 12:05 AM": (0, 5),
    "1/31/2024 12:05 PM": (12, 5),
    "Jan 31, 2024 9:05": (9, 5),
}


@pytest.mark.parametrize("cell", TIMES)
def test_time_spellings(cell, path):
    assert_column(load(path, table_of([cell])), TIME, [datetime(2024, 1, 31, *TIMES[cell])])


TEXT = {
    "null-words": ["NA", "null", "None", "", "Namibia"],
    "only-null-words": ["NA", "NA"],
    "all-empty": ["", ""],
    "leading-zeros": ["1", "001"],
    "plus": ["+4712345678", "5"],
    "twenty-digits": ["1", "98765432109876543210"],
    "negative-and-huge": ["-1", str(2**64 - 1)],
    "huge-and-float": [str(2**53 + 1), "0.5"],
    "late-word": ["1.50", " 2", "NA"] * 1000 + ["x"],
    "bool-and-number": ["true", "1"],
    "names-like-floats": ["Nan", "Inf"],
    "yes-and-no": ["yes", "no"],
    "hex-and-underscores": ["0x10", "1_000"],
    "versions": ["1.2.3", "1.10"],
    "addresses": ["192.168.100.200", "10.0.0.1"],
    "lists-of-numbers": ["1,2,3", "4,5"],
    "both-decimal-marks": ["1,5", "2.5"],
    "units": ["5%", "$3"],
    "two-digit-years": ["31/01/24", "01/02/24"],
    "no-such-day": ["2024-01-31", "2023-02-29"],
    "no-such-hour": ["2024-01-31 25:00"],
    "both-date-orders": ["13/01/2024", "01/13/2024"],
    "some-zones": ["2024-01-31T12:00:00Z", "2024-01-31T12:00:00"],
    "dates-and-numbers": ["2024-01-31", "5"],
}


@pytest.mark.parametrize("case", TEXT)
def test_columns_that_stay_text(case, path):
    assert_column(load(path, table_of(TEXT[case])), pa.string(), TEXT[case])


AMBIGUOUS = {
    "comma": ("1,234", ",", "decimal", {",": 1.234, ".": 1234}),
    "comma-among-tabs": ("1,234", "\t", "decimal", {",": 1.234, ".": 1234}),
    "dot-among-semicolons": ("1.234", ";", "decimal", {",": 1234, ".": 1.234}),
    "slashes": ("01/02/2024", ",", "day_first", {True: date(2024, 2, 1), False: date(2024, 1, 2)}),
    "dashes": ("01-02-2024 08:00", ",", "day_first", {True: datetime(2024, 2, 1, 8), False: datetime(2024, 1, 2, 8)}),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_an_ambiguous_column_names_the_option_that_settles_it(case, path):
    cell, separator, option, readings = AMBIGUOUS[case]
    content = table_of(["", cell], separator)
    message = refusal(path, content, line=3, column="amount")
    assert f"{option}=" in message
    assert cell in message
    for choice, value in readings.items():
        assert load(path, content, **{option: choice})["amount"].to_pylist() == [None, value]
    assert load(path, content, types={"amount": pa.string()})["amount"].to_pylist() == ["", cell]


@pytest.mark.parametrize(
    ("other", "cell", "value"),
    [
        ("1,5", "1,234", 1.234),
        ("1,5", "1.234", 1234),
        ("1.5", "1,234", 1234),
        ("1.5", "1.234", 1.234),
        ("13/01/2024", "01/02/2024", date(2024, 2, 1)),
        ("01/13/2024", "01/02/2024", date(2024, 1, 2)),
    ],
)
def test_another_column_settles_it(other, cell, value, path):
    assert load(path, f"amount;other\n{cell};{other}\n")["amount"].to_pylist() == [value]


def test_columns_that_disagree_settle_nothing(path):
    assert "decimal=" in refusal(path, "a;b;amount\n1,5;1.5;1,234\n", column="amount")
    assert "day_first=" in refusal(path, "a,b,amount\n13/01/2024,01/13/2024,01/02/2024\n", column="amount")


def test_files_with_different_decimal_marks(tmp_path):
    save(tmp_path / "a.csv", "key,amount\nk,1.5\n")
    save(tmp_path / "b.csv", "key;amount\nk;2,5\n")
    assert af.open(tmp_path)["amount"].to_pylist() in ([1.5, 2.5], ["1.5", "2,5"])


def test_null_values_replace_the_usual_ones_in_every_column(path):
    table = load(path, "number,text,other\n1,-,1\n-,NA,NA\n-999,x,2\n", null_values=["-", "-999"])
    assert table.to_pydict() == {"number": [1, None, None], "text": [None, "NA", "x"], "other": ["1", "NA", "2"]}


def test_an_empty_null_value_makes_empty_text_null(path):
    assert_column(load(path, table_of(["x", ""]), null_values=[""]), pa.string(), ["x", None])


FORCED = [
    (["1", "2.50", "NA"], pa.string(), ["1", "2.50", "NA"]),
    (["001", "+2", "", "NA"], INT, [1, 2, None, None]),
    (["5.0", ""], INT, [5, None]),
    (["1", "-128"], pa.int8(), [1, -128]),
    (["1", "2"], FLOAT, [1, 2]),
    (["1,5"], pa.float32(), [1.5]),
    (["", ""], INT, [None, None]),
    (["true", "False"], pa.bool_(), [True, False]),
    (["31.01.2024"], TIME, [datetime(2024, 1, 31)]),
    (["12345678901234567890.12"], pa.decimal128(30, 2), [Decimal("12345678901234567890.12")]),
]


@pytest.mark.parametrize(("cells", "kind", "expected"), FORCED, ids=str)
def test_types_force_a_column(cells, kind, expected, path):
    assert_column(load(path, table_of(cells), types={"amount": kind}), kind, expected)


def test_types_may_be_a_schema(path):
    assert_column(load(path, table_of(["1"]), types=pa.schema([("amount", pa.uint8())])), pa.uint8(), [1])


@pytest.mark.parametrize(
    ("good", "bad", "kind"),
    [
        ("5", "5.7", INT),
        ("5", "five", FLOAT),
        ("5", "300", pa.int8()),
        ("5", "-1", pa.uint64()),
        ("5", str(2**63), INT),
        ("1.23", "1.239", pa.decimal128(5, 2)),
        ("2024-01-31 08:00:00", "2024-01-31 08:00:00.5", pa.timestamp("s")),
        ("13/02/2024", "soon", DATE),
        ("true", "maybe", pa.bool_()),
        ("2024-01-31", "2024-02-30", DATE),
        ("2024-01-31", "2024-01-31 08:00", DATE),
    ],
    ids=str,
)
def test_a_value_that_does_not_fit_its_forced_type(good, bad, kind, path):
    assert bad in refusal(path, table_of([good, good, bad, good]), types={"amount": kind}, line=4, column="amount")


@pytest.mark.parametrize("cells", [["1,5", "2.5"], ["2.5", "1,5"]], ids=str)
def test_a_stated_column_has_one_decimal_mark(cells, path):
    refusal(path, table_of(cells, ";"), types={"amount": FLOAT}, column="amount")


def test_types_of_a_column_that_is_not_there(path):
    with pytest.raises(af.Error, match="amuont"):
        load(path, table_of(["1"]), types={"amuont": INT})
