"""A line, nesting or expansion past its limit is refused, and leaves nothing in the cache."""

import gc

import arrowfeed as af
import pyarrow as pa
import pytest
from support import bytes_under, entries
from text_support import COMPRESSORS, refusal, save

compress = COMPRESSORS["zst"]
MEBIBYTE = 1 << 20


@pytest.fixture(autouse=True)
def nothing_is_left(cache):
    yield
    gc.collect()
    assert entries(cache) == []
    assert bytes_under(cache) < 10_000


@pytest.mark.parametrize(("name", "start"), [("a.csv.zst", b'a,b\nx,y\nx,"'), ("a.jsonl.zst", b'{}\n{}\n{"a":"')])
def test_a_row(name, start, tmp_path):
    content = compress(start) + compress(b"x" * MEBIBYTE) * 270 + compress(b'"\n')
    assert "256 MiB" in refusal(tmp_path / name, content, line=3)


def test_a_line_of_text(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.write(b"one\ntwo\nthree")
        file.truncate(1025 * MEBIBYTE)
    with pytest.raises(af.DataError, match=r"line 3\b.*1 GiB"):
        af.open(tmp_path / "a.txt")


def test_expansion_stops_long_before_the_end(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "1GB")
    content = COMPRESSORS["zst"]((b"x" * 65_535 + b"\n") * 256) * 100
    assert "2,000 times" in refusal(tmp_path / "a.txt.zst", content)


@pytest.mark.parametrize("options", [{}, {"types": {"a": pa.string()}}, {"columns": ["id"]}], ids=str)
@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_nesting_in_any_column(opening, options, tmp_path):
    content = compress(f'{{"id": 1}}\n{{"a": {opening * (5 * MEBIBYTE // len(opening))}'.encode())
    assert "48 levels" in refusal(tmp_path / "a.jsonl.zst", content, line=2, **options)


@pytest.mark.parametrize(("name", "last"), [("a.txt.gz", b"\xff"), ("a.csv.gz", b'"open'), ("a.jsonl.gz", b"{")])
def test_a_late_fault_in_a_compressed_file(name, last, tmp_path):
    content = (b'"' + b"x" * 5000 + b'"\n') * 1000 + last
    refusal(tmp_path / name, COMPRESSORS["gz"](content), line=1001)


def test_a_cut_file_among_whole_ones(tmp_path):
    content = COMPRESSORS["gz"]((b"x" * 5000 + b"\n") * 1000)
    save(tmp_path / "a.txt.gz", content)
    save(tmp_path / "b.txt.gz", content[:-9])
    with pytest.raises(af.DataError, match=r"b\.txt\.gz.*cut short"):
        af.open(tmp_path)
