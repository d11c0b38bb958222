"""The planner's choice among mapped, decoded once and in place, on data too large to decode in memory."""

import itertools
import os
import re

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_rows, bytes_under, entries, run, write, write_ipc

# In-place reads of large pages warn, which has a test of its own.
pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 24_000
# Piles within this would take so many sweeps that a loader reads in place.
LITTLE_MEMORY = "50kB"


def large_table(seed):
    """About 24 MB of compressible text, with nulls, empty strings and values longer than a Snappy block."""
    rng = np.random.default_rng(seed)
    words = [rng.bytes(int(size)).hex() for size in rng.integers(1, 6, 300)]
    prose = " ".join(words[index] for index in rng.integers(0, 300, 60_000))
    starts, lengths = rng.integers(0, 200_000, ROWS), rng.integers(0, 2000, ROWS)
    lengths[::5000], lengths[1::97] = 150_000, 0
    text = [prose[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    text[2::89] = [None] * len(text[2::89])
    tokens = pa.array([list(range(row, row + row % 5)) for row in range(ROWS)], pa.list_(pa.int32()))
    return pa.table({"id": range(ROWS), "text": text, "tokens": tokens})


@pytest.fixture(scope="module")
def table():
    return large_table(0)


@pytest.fixture(scope="module")
def default_parquet(table, tmp_path_factory):
    return write(tmp_path_factory.mktemp("large") / "default.parquet", table)


def check_batches(dataset, table, count=None, **options):
    """The first `count` batches of a shuffle hold distinct rows, each equal to its row of `table`."""
    batches = list(itertools.islice(dataset.shuffle(0).batch(256).loader("arrow", **options), count))
    rows = pa.Table.from_batches(batches)
    assert len(set(rows["id"].to_pylist())) == rows.num_rows == (count * 256 if count else table.num_rows)
    assert_rows(rows, table.take(rows["id"]))


def test_uncompressed_arrow_is_mapped_and_never_copied(table, tmp_path, cache):
    dataset = af.open(write(tmp_path / "a.arrow", table, rows=1000))
    assert "mapped" in dataset.shuffle(0).explain()
    check_batches(dataset, table)
    assert bytes_under(cache) < 4 * ROWS


def test_parquet_in_order_is_not_copied(default_parquet, table, cache):
    dataset = af.open(default_parquet)
    assert "decoded once" not in dataset.explain()
    assert_rows(dataset.to_arrow(), table)
    assert bytes_under(cache) < 4 * ROWS


def test_small_parquet_is_decoded_in_memory(table, tmp_path, cache):
    small = table.slice(0, 500)
    dataset = af.open(write(tmp_path / "a.parquet", small))
    assert "decoded once" in dataset.shuffle(0).explain()
    check_batches(dataset, small)
    assert entries(cache) == []


@pytest.mark.parametrize("source", ["parquet", "compressed arrow"])
def test_large_data_is_decoded_once_into_the_cache(source, default_parquet, table, tmp_path, cache):
    path = default_parquet
    if source != "parquet":
        path = write_ipc(tmp_path / "a.arrow", table, rows=1000, compression="zstd")
    assert "decoded once" in af.open(path).shuffle(0).explain()
    assert entries(cache) == [], "explain reads no data"
    check_batches(af.open(path), table)
    built = {path: path.stat().st_ino for path in (cache / "entries").glob("*/*")}
    assert bytes_under(cache) > table["text"].nbytes * 0.9
    check_batches(af.open(path), table, 2)
    assert {path: path.stat().st_ino for path in (cache / "entries").glob("*/*")} == built
    assert list(path.parent.iterdir()) == [path], "nothing is stored beside the data"


def test_only_the_selected_columns_are_decoded(default_parquet, table, cache):
    check_batches(af.open(default_parquet).select("id", "tokens"), table.select(["id", "tokens"]))
    assert bytes_under(cache) < table["text"].nbytes / 10


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "write_page_index": True},
        {"use_dictionary": False, "data_page_version": "2.0", "row_group_size": 7000},
    ],
    ids=["default", "page-index", "v2-pages"],
)
def test_snappy_pages_are_read_through_a_small_index(options, table, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "2MB")
    monkeypatch.setenv("ARROWFEED_MEMORY_LIMIT", LITTLE_MEMORY)
    pq.write_table(table, tmp_path / "a.parquet", **options)
    dataset = af.open(tmp_path / "a.parquet")
    assert "in place" in dataset.shuffle(0).explain()
    check_batches(dataset, table, 3, prefetch="1MB")
    assert entries(cache)
    assert bytes_under(cache) <= 2_000_000
    check_batches(af.open(tmp_path / "a.parquet"), table, 3, prefetch="1MB")
    assert os.listdir(tmp_path) == ["a.parquet"]


def test_a_few_rows_do_not_pay_for_an_index(default_parquet, table, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "2MB")
    few = af.open(default_parquet).shuffle(0).limit(3)
    assert "Snappy blocks" not in few.explain()
    rows = few.to_arrow()
    assert rows.num_rows == 3
    assert_rows(rows, table.take(rows["id"]))


def test_other_codecs_are_read_with_look_ahead(table, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    monkeypatch.setenv("ARROWFEED_MEMORY_LIMIT", LITTLE_MEMORY)
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd")
    dataset = af.open(tmp_path / "a.parquet")
    plan = dataset.shuffle(0).explain()
    assert "in place" in plan
    assert "look-ahead" in plan
    assert "decoded once" not in plan
    check_batches(dataset, table)
    assert entries(cache) == []


@pytest.mark.parametrize("limit", ["2MB", "1GB"], ids=["index", "decoded"])
def test_what_was_stored_is_rebuilt_when_the_source_changes(limit, table, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", limit)
    monkeypatch.setenv("ARROWFEED_MEMORY_LIMIT", LITTLE_MEMORY)
    path = write(tmp_path / "a.parquet", table)
    check_batches(af.open(path), table, 2, prefetch="1MB")
    before = set(entries(cache))
    other = large_table(1)
    write(path, other)
    check_batches(af.open(path), other, 2, prefetch="1MB")
    assert set(entries(cache)) - before


@pytest.mark.parametrize(("memory", "waste"), [(LITTLE_MEMORY, "times the bytes"), ("5MB", "times in each epoch")])
def test_a_wasteful_read_warns_once_and_names_a_remedy(memory, waste, table, tmp_path):
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd")
    script = """
        import sys, warnings
        import arrowfeed as af

        warnings.simplefilter("always")
        loader = af.open(sys.argv[1]).shuffle(0).batch(256).loader("arrow", prefetch="1MB")
        for epoch in range(2):
            next(iter(loader))
    """
    messages = run(script, tmp_path / "a.parquet", ARROWFEED_CACHE_LIMIT="0", ARROWFEED_MEMORY_LIMIT=memory).stderr
    assert waste in messages
    assert len(re.findall(r"(?m)^.*(?:ARROWFEED_CACHE_LIMIT|window|write_parquet).*$", messages)) == 1, messages
    assert run(script, tmp_path / "a.parquet").stderr == ""
