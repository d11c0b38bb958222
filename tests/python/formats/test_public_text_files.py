"""Real CSV and JSON files give the values that Python's csv and json modules give."""

import gzip
import json
import re

import arrowfeed as af
import pyarrow as pa
import pytest
from support import assert_lists, public_files
from text_support import csv_rows, save, without_nulls

pytestmark = pytest.mark.filterwarnings("ignore:arrowfeed")

OPTIONS = {
    # It has no header, and nothing in two columns of sentences can show that.
    "tables/wiki-split/test.tsv": {"header": False},
    "tables/fivethirtyeight/avengers/avengers.csv": {"encoding": "windows-1252"},
    "tables/fivethirtyeight/star-wars-survey/StarWars.csv": {"encoding": "windows-1252"},
    # Damaged by several conversions: some of its bytes are UTF-8 and some are not.
    "tables/fivethirtyeight/biopics/biopics.csv": {"encoding": "windows-1252"},
}
# Python's cp1252 refuses five bytes, which Windows reads as the control characters of the same number.
WINDOWS_1252 = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 160)}
MISSING = ("", "#N/A")


def decoded(path):
    content = path.read_bytes()
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1").translate(WINDOWS_1252)


def typed(cells):
    """A column as integers or floats if every cell is plainly one, else as it is."""
    present = [cell for cell in cells if cell not in MISSING]
    for pattern, convert, kind in (
        (r"-?(0|[1-9]\d*)", int, pa.int64()),
        (r"-?(0|[1-9]\d*)(\.\d+)?", float, pa.float64()),
    ):
        if present and all(re.fullmatch(pattern, cell) for cell in present):
            return kind, [None if cell in MISSING else convert(cell) for cell in cells]
    return pa.string(), cells


@pytest.mark.parametrize("name", public_files("tables/**/*.[ct]sv", "text/**/*.csv"))
def test_csv(name, data):
    options = OPTIONS.get(name, {})
    rows = csv_rows(decoded(data / name), delimiter="\t" if name.endswith(".tsv") else ",")
    header = rows.pop(0) if options.get("header", True) else [""] * len(rows[0])
    names = [cell.strip() or f"column_{index + 1}" for index, cell in enumerate(header)]
    table = af.open(data / name, **options).to_arrow()
    texts = af.open(data / name, types=dict.fromkeys(names, pa.string()), **options).to_arrow()
    assert table.column_names == names
    for column, cells in zip(names, zip(*rows, strict=True), strict=True):
        assert_lists(texts[column].to_pylist(), cells, column)
        kind, expected = typed(cells)
        assert table[column].type == kind, column
        assert_lists(table[column].to_pylist(), expected, column)


@pytest.mark.parametrize("name", public_files("tables/csv-spectrum/json/*.json"))
def test_csv_spectrum(name, data, tmp_path):
    path = data / name
    expected = json.loads(path.read_bytes())
    if path.stem == "location_coordinates":  # This expected file is an object, with the wrong telephone number.
        expected = [expected | {"Contact Phone Number": "2095257564"}]
    source = path.parent.parent / "csvs" / f"{path.stem}.csv"
    if path.stem.endswith("_crlf"):  # These files hold LF in spite of their names, but the expected rows have CRLF.
        source = save(tmp_path / source.name, re.sub(rb"\r?\n", b"\r\n", source.read_bytes()))
    assert list(af.open(source, types=dict.fromkeys(expected[0], pa.string()))) == expected


@pytest.mark.parametrize("name", [name for name, options in OPTIONS.items() if "encoding" in options])
def test_an_encoding_is_not_guessed(name, data):
    with pytest.raises(af.DataError, match="encoding="):
        af.open(data / name)


@pytest.mark.parametrize("name", public_files("text/**/*.json*", "tables/**/*.json"))
def test_json(name, data):
    content = (data / name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    rows = [json.loads(line) for line in content.splitlines()] if ".jsonl" in name else json.loads(content)
    rows = [row if isinstance(row, dict) else {"value": row} for row in (rows if isinstance(rows, list) else [rows])]
    assert_lists(without_nulls(list(af.open(data / name))), without_nulls(rows))


def test_the_articles_of_squad_files(data):
    paths = sorted((data / "text/xquad").glob("*.json"))
    articles = [article for path in paths for article in json.loads(path.read_bytes())["data"]]
    assert_lists(list(af.open(data / "text/xquad", field="data")), articles)
