"""Small CSV, JSON and text files, and what opening them gives."""

import bz2
import csv
import functools
import gzip
import io
import json
import lzma
import re

import arrowfeed as af
import pyarrow as pa
import pytest

COMPRESSORS = {
    "gz": functools.partial(gzip.compress, compresslevel=1),
    "zst": functools.partial(pa.compress, codec="zstd", asbytes=True),
    "xz": functools.partial(lzma.compress, preset=0),
    "bz2": functools.partial(bz2.compress, compresslevel=1),
}


def save(path, content):
    """Writes bytes, or text as UTF-8 with its line ends as they are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(path, content, **options):
    table = af.open(save(path, content), **options).to_arrow()
    table.validate(full=True)
    return table


def refusal(path, content, *, line=None, column=None, **options):
    """The message of the data error that opening gives. It must name the file, and the line and column if given."""
    with pytest.raises(af.DataError) as raised:
        af.open(save(path, content), **options)
    message = str(raised.value)
    assert path.name in message
    assert raised.value.file.endswith(path.name)
    assert len(message) < 1000 + len(str(path))
    # The folder is named after the test, and so may hold any of the words looked for.
    message = message.replace(str(path), "")
    assert line is None or re.search(rf"\bline {line}\b", message), message
    assert column is None or column in message, message
    return message


def csv_text(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def csv_rows(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def without_nulls(value):
    """A JSON value less its null members: a table cannot tell those from absent ones."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
