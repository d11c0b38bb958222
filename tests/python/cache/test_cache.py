"""What hits and what misses, and the cache among processes and within its budget."""

import contextlib
import os
import signal

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from support import HANG, bytes_under, entries, ids, linux_only, run, started, wait_for_file, write

# Appends a byte to the file $CALLS for each row that it computes. While $STALL is set, it never finishes.
BUILDER = """
import os, sys, time
import arrowfeed as af, pyarrow as pa

def compute(row):
    with open(os.getenv("CALLS"), "a") as calls:
        calls.write(".")
    time.sleep(600 if os.path.exists(os.getenv("CALLS") + ".stall") else 0.005)
    return {"value": row["id"] * 4}

cached = af.open(sys.argv[1]).map(compute, schema=pa.schema([("value", pa.int64())]), key="v1").cache()
assert cached["value"].to_pylist() == list(range(0, 400, 4))
"""


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "a.arrow", {"id": range(100)})


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return tmp_path / "calls"


def test_a_key_does_not_stand_in_for_the_inputs_of_flat_map(tmp_path):
    rows = af.open(write(tmp_path / "a.arrow", {"a": [1], "b": [2]}))

    def only(row):
        return [{"id": value} for value in row.values()]

    flat = [rows.flat_map(only, inputs=[name], schema={"id": "int64"}).cache(key="same") for name in "ab"]
    assert list(map(ids, flat)) == [[1], [2]]


def test_eviction_spares_what_the_user_keeps_in_the_same_folder(source, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "100kB")
    own = [cache / folder / "2024" / "notes.txt" for folder in ("entries", "blocks")]
    for file in own:
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(200_000))
    assert len(af.open(source).map(id="-id").cache().to_arrow()) == 100
    assert all(file.exists() for file in own)


def test_a_changed_expression_or_option_misses(source):
    rows = af.open(source)
    assert [ids(rows.map(id=f"id + {step}").cache())[0] for step in (1, 2)] == [1, 2]
    assert [len(ids(rows.filter(af.col("id") < end).cache())) for end in (3, 4)] == [3, 4]
    assert [ids(rows.gather([row]).cache()) for row in (5, 6)] == [[5], [6]]
    assert [ids(af.from_dict({"id": [row]}).cache()) for row in (7, 8)] == [[7], [8]]


def test_a_source_changed_to_the_same_size_misses(source):
    assert ids(af.open(source).filter("id < 3").cache()) == [0, 1, 2]
    before = source.stat()
    write(source, {"id": range(99, -1, -1)})
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns + 1_000_000))
    assert source.stat().st_size == before.st_size
    assert ids(af.open(source).filter("id < 3").cache()) == [2, 1, 0]


def test_a_new_process_shifted_lines_and_another_hash_seed_hit(source, calls, cache):
    run(BUILDER, source, PYTHONHASHSEED="1")
    run("# A comment that moves every line.\n\n" + BUILDER, source, PYTHONHASHSEED="2")
    assert calls.stat().st_size == 100
    assert len(entries(cache)) == 1


def test_sixteen_processes_build_once(source, calls, cache):
    with contextlib.ExitStack() as stack:
        for process in [stack.enter_context(started(BUILDER, source)) for _ in range(16)]:
            _, errors = process.communicate(timeout=HANG)
            assert process.returncode == 0, errors
    assert calls.stat().st_size == 100
    assert len(entries(cache)) == 1


def test_a_killed_builder_blocks_nobody(source, calls, cache):
    calls.with_suffix(".stall").touch()
    with started(BUILDER, source) as builder:
        wait_for_file(calls, builder)
    assert entries(cache) == []
    calls.with_suffix(".stall").unlink()
    run(BUILDER, source)
    assert len(entries(cache)) == 1
    assert list(cache.glob("entries/*.draft")) == []


@linux_only
def test_ctrl_c_is_heard_while_waiting_for_another_builder(source, calls, tmp_path):
    announce = f"""
import pathlib, signal, threading
import arrowfeed, pyarrow
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, pathlib.Path({str(tmp_path / "waiting")!r}).touch).start()
"""
    calls.with_suffix(".stall").touch()
    with started(BUILDER, source) as builder:
        wait_for_file(calls, builder)
        with started(announce + BUILDER, source) as waiter:
            wait_for_file(tmp_path / "waiting", waiter)
            waiter.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in waiter.communicate(timeout=15)[1]


def test_a_failed_build_leaves_no_entry(source, cache):
    failing = af.open(source).map(
        lambda row: {"value": 1 // (row["id"] - 90)}, schema=pa.schema([("value", pa.int64())])
    )
    with pytest.raises(af.Error):
        failing.cache().to_arrow()
    assert [path for path in cache.glob("entries/*") if path.is_dir()] == []


@pytest.mark.parametrize("left", [0, 0.5])
def test_a_cut_entry_is_rebuilt_or_reported(left, source, calls, cache):
    run(BUILDER, source)
    largest = max(cache.glob("entries/*/*"), key=lambda path: path.stat().st_size)
    largest.chmod(0o600)
    os.truncate(largest, int(largest.stat().st_size * left))
    with started(BUILDER, source) as process:
        errors = process.communicate(timeout=HANG)[1]
    assert process.returncode == 0 or (process.returncode == 1 and largest.parent.name in errors), errors


@pytest.fixture
def megabyte(tmp_path):
    return write(tmp_path / "megabyte.arrow", {"id": np.arange(125_000)})


def test_eviction_keeps_the_budget_and_breaks_no_reader(megabyte, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "3500kB")
    first = af.open(megabyte).map(id="-id").cache()
    reader = iter(first.batch(1000).loader(prefetch="1B"))
    next(reader)
    script = """
        import sys
        import arrowfeed as af

        for step in range(1, 7):
            assert af.open(sys.argv[1]).map(id=f"id + {step}").cache()[0] == {"id": step}
    """
    run(script, megabyte)
    assert 2_000_000 < bytes_under(cache) <= 3_500_000
    np.testing.assert_array_equal(np.concatenate([batch["id"] for batch in reader]), -np.arange(1000, 125_000))
    assert first[124_999] == {"id": -124_999}


def test_a_cache_over_the_limit_names_the_setting(megabyte, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "100kB")
    with pytest.raises(OSError, match="ARROWFEED_CACHE_LIMIT") as raised:
        af.open(megabyte).map(id="id + 1").cache().to_arrow()
    assert isinstance(raised.value, af.Error)
    assert bytes_under(cache) <= 100_000


@linux_only
def test_a_full_disk_is_a_clear_error(megabyte, cache):
    """A limit on the size of files makes writes fail as on a full disk."""
    script = """
        import resource, sys
        import arrowfeed as af

        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            af.open(sys.argv[1]).map(id="id + 1").cache().to_arrow()
        except OSError as error:
            assert isinstance(error, af.Error)
            print(error)
    """
    assert str(cache) in run(script, megabyte).stdout
    assert bytes_under(cache) < 10_000


def test_a_malformed_limit_names_the_setting(source, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "plenty")
    with pytest.raises(af.Error, match="ARROWFEED_CACHE_LIMIT"):
        af.open(source).cache().to_arrow()


def test_list_literals_that_print_alike_miss(source):
    for items in (["a, b"], ["a", "b"]):
        assert af.open(source).map(value=af.lit(items)).cache()[0]["value"] == items
        assert af.open(source).map(value=repr(items)).cache()[0]["value"] == items


def test_a_map_that_is_not_cached_may_follow_a_variable(source):
    step = 1
    mapped = af.open(source).map(lambda row: {"value": row["id"] + step})
    step = 2
    assert mapped[0]["value"] == 2


def test_a_function_may_keep_counters_and_memos(source):
    calls, memo, table = 0, {}, None

    def load():
        nonlocal table
        table = table or list(range(100))

    def compute(row):
        nonlocal calls
        calls += 1
        load()
        return {"value": memo.setdefault(row["id"], table[row["id"]])}

    for cached in [af.open(source).map(compute).cache() for _ in range(2)]:
        assert cached["value"].to_pylist() == list(range(100))
