"""`show`, `repr` and the notebook's table."""

import html.parser
import io
import re
import sys
import unicodedata

import arrowfeed as af
import numpy as np
import pytest
from support import numbers, write


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def width(line):
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)


@pytest.fixture
def shown(capsys):
    def show(dataset, *arguments):
        assert dataset.show(*arguments) is None
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize(("arguments", "count"), [((), 10), ((3,), 3), ((0,), 0), ((99,), 30)])
def test_show_prints_the_first_rows(arguments, count, shown):
    text = shown(numbers(30).map(name="concat('row', id)"), *arguments)
    assert re.findall(r"row\d+", text) == [f"row{n}" for n in range(count)]
    assert all(word in text for word in ("id", "int64", "name"))


@pytest.mark.parametrize("columns", [40, 100])
def test_a_table_fits_the_terminal(columns, shown, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    rows = af.from_dict({f"column_{n}": ["long " * 500, "漢字" * 100, "two\nlines"] for n in range(30)})
    for text in (shown(rows), repr(rows)):
        assert "long" in text
        assert max(map(width, text.splitlines())) <= columns
        assert len(text.splitlines()) < 20


def test_repr_shows_the_rows_of_a_file(tmp_path):
    rows = af.open(write(tmp_path / "a.parquet", {"pet": ["cat", None], "legs": [[4, 44], []]}))
    for text in (repr(rows), " ".join(Page(rows._repr_html_()).texts)):
        assert all(word in text for word in ("pet", "legs", "cat", "null", "44"))


def test_text_cannot_drive_the_terminal_or_the_notebook(shown):
    rows = af.from_dict({"<i>\x1b[2J": ["<script>a</script>", "\x1b[31m&amp;\r\x9b\u202e"]})
    page = Page(rows._repr_html_())
    assert "table" in page.tags
    assert not page.tags & {"script", "i"}
    assert "<script>a</script>" in "".join(page.texts)
    assert "&amp;" in "".join(page.texts)
    for text in (shown(rows), repr(rows), rows._repr_html_()):
        assert not set(text) & set("\x1b\r\x9b\u202e")


def test_repr_runs_no_function(shown):
    calls = []

    def note(row):
        calls.append(row)
        return {"label": "made"}

    mapped = numbers(5).map(note, schema={"label": str})
    flat = numbers(5).flat_map(lambda row: [note(row)], schema={"label": str})
    for rows in (mapped, mapped.cache(), mapped.sort("label"), mapped.filter("label != ''"), mapped.batch(2), flat):
        assert "label" in repr(rows)
        assert "label" in rows._repr_html_()
    assert calls == []
    assert shown(mapped).count("made") == 5


def test_repr_outlives_a_failure_that_show_reports():
    rows = af.from_dict({"text": ["x"]}).cast(text="int32")
    assert "int32" in repr(rows)
    with pytest.raises(af.DataError):
        rows.show()


def test_batches_tensors_and_bytes(shown):
    rows = af.from_dict({"image": np.zeros((3, 64, 64), np.uint8), "raw": [bytes(100_000)] * 3}).batch(2)
    for text in (shown(rows), repr(rows), rows._repr_html_()):
        assert "image" in text
        assert len(text) < 5000


def test_a_console_that_lacks_a_character(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    af.from_dict({"text": ["café"]}).show()
    assert b"caf?" in console.buffer.getvalue()
