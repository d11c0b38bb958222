"""CSV as other programs write it: with escapes, and with a single column."""

import csv
import random

import arrowfeed as af
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from support import assert_lists
from text_support import csv_text, load, refusal

PIECES = [*',;\t"\n\\ ', '""', "\r\n", '\\"', "word", "é"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def random_texts(seed, count=100):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randrange(6))) for _ in range(count)]


ESCAPING = {
    "minimal": ({"doublequote": False}, {}),
    "all": ({"doublequote": False, "quoting": csv.QUOTE_ALL}, {}),
    "doubled-quotes": ({}, {}),
    "no-quoting": ({"quoting": csv.QUOTE_NONE}, {"quote": ""}),
    "no-quote-character": ({"quoting": csv.QUOTE_NONE, "quotechar": None}, {"quote": ""}),
}


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("style", ESCAPING)
def test_escapes_of_the_csv_module(style, separator, path):
    dialect, options = ESCAPING[style]
    rows = list(zip(random_texts(0), range(100), random_texts(1), strict=True))
    content = csv_text([("a", "id", "b"), *rows], delimiter=separator, escapechar="\\", **dialect)
    assert_lists([tuple(row.values()) for row in load(path, content, escape="\\", **options).to_pylist()], rows)


@pytest.mark.parametrize("style", ["all", "no-quote-character"])
def test_escaped_line_ends_across_pieces(style, path):
    dialect, options = ESCAPING[style]
    texts = [f'{row},"x\\\r\n' * 20 + "." * 1000 + "\n" for row in range(2000)]
    content = csv_text([("id", "text"), *enumerate(texts)], escapechar="\\", **dialect)
    assert_lists(load(path, content, escape="\\", **options)["text"].to_pylist(), texts)


def test_escapes_of_duckdb(path):
    texts = [f"x{text}" for text in random_texts(2)]
    with duckdb.connect() as database:
        database.from_arrow(pa.table({"id": range(100), "text": texts})).write_csv(str(path), escapechar="\\")
    # Cells without quotes keep their backslashes single, so a pair of them cannot be told from Python's escape.
    known = [row for row, text in enumerate(texts) if "\\\\" not in text]
    assert af.open(path, escape="\\").gather(known)["text"].to_pylist() == [texts[row] for row in known]


# As Spark 4 writes them by default.
SPARK = {
    'He said "no", twice': r'"He said \"no\", twice"',
    '"': r'"\""',
    "C:\\temp\\": "C:\\temp\\",
    "a\\b, c\\": r'"a\\b, c\\"',
    'a\\"b': r'"a\\\"b"',
    "two\nlines": '"two\nlines"',
    "": '""',
}


@pytest.mark.parametrize("separator", ",\t")
def test_escapes_of_spark(separator, path):
    content = f"text{separator}id\n" + "".join(f"{cell}{separator}1\n" for cell in SPARK.values())
    assert "escape=" in refusal(path, content, line=2)
    assert load(path, content, escape="\\")["text"].to_pylist() == list(SPARK)


def test_an_escaped_separator_names_the_option(path):
    assert "escape=" in refusal(path, "a,b\nx,y\nx\\,y,z\n", line=3)


@pytest.mark.parametrize("line", ["f();", "| a | b |", "\treturn x", "a, b"])
@pytest.mark.parametrize("separator", ",;\t")
def test_lines_within_cells_do_not_choose_the_separator(separator, line, path):
    rows = [(row, "start\n" + f"{line}\n" * 9 + "end", 1) for row in range(100)]
    table = load(path, csv_text([("id", "code", "label"), *rows], delimiter=separator))
    assert_lists([tuple(row.values()) for row in table.to_pylist()], rows)


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_a_cut_line_does_not_end_the_quoting_of_tsv(path):
    content = csv_text([("id", "text"), (1, 'say "hi"')], delimiter="\t") + '2\t"cut off'
    refusal(path, content, line=3)
    assert load(path, content, on_error="skip")["text"].to_pylist() == ['say "hi"']


def with_duckdb(table, path):
    with duckdb.connect() as database:
        database.from_arrow(table).write_csv(str(path))


WRITERS = {
    "polars": lambda table, path: pl.from_arrow(table).write_csv(path),
    "duckdb": with_duckdb,
    "pyarrow": pa.csv.write_csv,
    "pandas": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "csv": lambda table, path: path.write_text(csv_text([["a"], *zip(table["a"].to_pylist())]), newline=""),
    "arrowfeed": lambda table, path: af.from_arrow(table).write_csv(path),
}
# The others write a null as "", which is a text of no letters.
WRITE_EMPTY_LINES = ("polars", "duckdb", "pyarrow")


@pytest.mark.parametrize("cells", [[1, None, 3], [None, None, 2.5], [1, None, 3, None], [True, None, False]], ids=str)
@pytest.mark.parametrize("writer", WRITERS)
def test_the_nulls_of_one_column_are_rows(writer, cells, path):
    WRITERS[writer](pa.table({"a": cells}), path)
    assert af.open(path)["a"].to_pylist() == cells


@pytest.mark.parametrize("writer", WRITERS)
def test_one_column_of_text(writer, path):
    cells = ["x", None, "", " ", "two\n\nlines", "a, b", "y"]
    WRITERS[writer](pa.table({"a": cells}), path)
    assert af.open(path)["a"].to_pylist() == (cells if writer in WRITE_EMPTY_LINES else [own or "" for own in cells])


@pytest.mark.parametrize("first", ["x", "two\n\nlines"])
@pytest.mark.parametrize("writer", WRITERS)
def test_an_empty_line_only_at_the_end_could_be_an_editors(writer, first, path):
    WRITERS[writer](pa.table({"a": [first, None]}), path)
    if writer not in WRITE_EMPTY_LINES:
        assert af.open(path)["a"].to_pylist() == [first, ""]
        return
    assert "skip_blank_lines=" in refusal(path, path.read_bytes())
    assert af.open(path, skip_blank_lines=False)["a"].to_pylist() == [first, None]
    assert af.open(path, skip_blank_lines=True)["a"].to_pylist() == [first]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"], ids=repr)
def test_empty_lines_with_each_line_end(end, path):
    content = end.join(["", "a", "1", "", "3", ""])
    assert load(path, content)["a"].to_pylist() == [1, None, 3]
    assert load(path, content, skip_blank_lines=True)["a"].to_pylist() == [1, 3]


def test_empty_lines_across_pieces(path):
    cells = [None if row % 3 else "x" * 3000 for row in range(3001)]
    assert_lists(load(path, "a\r\n" + "".join(f"{cell or ''}\r\n" for cell in cells))["a"].to_pylist(), cells)


ONE_COLUMN = {
    "statements": ["SELECT name FROM users;", "DELETE FROM carts;", "SELECT a, b FROM t;"],
    "lists": ["Action|Comedy", "Drama", "War|Drama|Action", "Horror"],
    "prose": ["It rained; we left.", "Nobody came.", "So it goes."],
    "indented": ["\treturn x", "\tpass", "\tbreak"],
    "table-rows": ["|a|b|", "plain", "|c|"],
    "several-marks": ["a;b|c", "d;e|f", "g;h|i"],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ONE_COLUMN)
def test_one_column_keeps_the_marks_in_its_cells(case, path):
    assert load(path, csv_text(zip(["text", *ONE_COLUMN[case]]))).to_pydict() == {"text": ONE_COLUMN[case]}


TITLED = {
    "numbers": "Report\nname;age\nAnn;31\nBob;4\n",
    "blank-line": "Report\n\nname;city\nAnn;Oslo\nBob;Rome\n",
    "index": "Sales 2024\n;age\nAnn;31\nBob;4\n",
    "trailing-separators": "Sales 2024\nname;age;\nAnn;31;\nBob;4;\n",
}


@pytest.mark.parametrize("separator", ";|\t")
@pytest.mark.parametrize("case", TITLED)
def test_a_title_is_not_the_name_of_one_column(case, separator, path):
    with pytest.warns(UserWarning, match="title"):
        table = load(path, TITLED[case].replace(";", separator))
    assert (table.num_columns, table[0].to_pylist()) == (2, ["Ann", "Bob"])


@pytest.mark.filterwarnings("ignore:.*title")
@pytest.mark.parametrize("table", ["name;2023;2024\nAnn;31;2\nBob;4;5\n", "name;age\nAnn;31\nBob;4\nCy;5\nEnd\n"])
def test_a_titled_table_with_a_fault_does_not_become_one_column(table, path):
    refusal(path, f"Sales by year\n{table}")


@pytest.mark.filterwarnings("ignore:.*title")
@pytest.mark.parametrize("mark", ";|\t")
def test_a_title_or_one_column(mark, path):
    cells = [f"red{mark}green", f"blue{mark}pink"]
    content = csv_text(zip(["tags", *cells]))
    assert "separator=" in refusal(path, content, line=2)
    assert load(path, content, separator=",").to_pydict() == {"tags": cells}
    assert load(path, content, separator=mark).to_pydict() == {"red": ["blue"], "green": ["pink"]}
