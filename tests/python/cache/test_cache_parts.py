"""A large cache is built in parts: processes share them out, and a build that was stopped goes on from them."""

import contextlib
import signal

import arrowfeed as af
import numpy as np
import pytest
from support import HANG, assert_lists, entries, linux_only, started, wait_for_file, write

ROWS = 4000

# Notes each row that it computes in a file named by its process. It begins once $PEERS builders have, and waits at
# row N for as long as a file N.stall exists.
BUILDER = f"""
import os, pathlib, signal, sys, time
import arrowfeed as af

signal.signal(signal.SIGINT, signal.default_int_handler)

def compute(batch):
    folder, rows = pathlib.Path(os.getenv("FOLDER")), batch["id"].to_pylist()
    with open(folder / (str(os.getpid()) + ".calls"), "a") as calls:
        print(*rows, file=calls)
    while len(list(folder.glob("*.calls"))) < int(os.getenv("PEERS", "1")):
        time.sleep(0.02)
    while any(int(path.stem) in rows for path in folder.glob("*.stall")):
        (folder / "stalled").touch()
        time.sleep(0.02)
    return dict(value=[row + len(raw.as_py()) for row, raw in zip(rows, batch["raw"])])

cached = af.open(sys.argv[1]).map(compute, batched=True, schema=dict(value="int64"), key="v1").cache()
assert cached["value"].to_pylist() == list(range(1000, 1000 + {ROWS}))
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    monkeypatch.setenv("ARROWFEED_THREADS", "1")
    return write(tmp_path / "a.arrow", {"id": np.arange(ROWS), "raw": [bytes(1000)] * ROWS}, 100)


def calls(folder, builder):
    return [int(row) for row in (folder / f"{builder.pid}.calls").read_text().split()]


def finish(builder):
    errors = builder.communicate(timeout=HANG)[1]
    assert builder.returncode == 0, errors


def test_processes_split_a_build(source, cache, tmp_path, monkeypatch):
    """No builder gets past its first rows until all three have some, so waiting for another's build would hang."""
    monkeypatch.setenv("PEERS", "3")
    with contextlib.ExitStack() as stack:
        builders = [stack.enter_context(started(BUILDER, source)) for _ in range(3)]
        for builder in builders:
            finish(builder)
    assert_lists(sorted(row for builder in builders for row in calls(tmp_path, builder)), range(ROWS))
    assert len(entries(cache)) == 1


@linux_only
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_build_goes_on_from_its_parts(stop, source, cache, tmp_path):
    stall = tmp_path / f"{ROWS * 7 // 10}.stall"
    stall.touch()
    with started(BUILDER, source) as first:
        wait_for_file(tmp_path / "stalled", first)
        first.send_signal(signal.Signals[stop])
        first.communicate(timeout=HANG)
    assert first.returncode != 0
    stall.unlink()
    with started(BUILDER, source) as second:
        finish(second)
    assert len(calls(tmp_path, second)) <= ROWS // 2
    assert set(calls(tmp_path, first) + calls(tmp_path, second)) == set(range(ROWS))
    assert len([path for path in cache.glob("entries/*") if path.is_dir()]) == len(entries(cache)) == 1


@linux_only
def test_a_waiting_process_takes_over_the_part_of_a_killed_one(source, tmp_path):
    (tmp_path / "0.stall").touch()
    with started(BUILDER, source) as first:
        wait_for_file(tmp_path / "stalled", first)
        with started(BUILDER, source) as second:
            wait_for_file(tmp_path / f"{second.pid}.calls", second)
            first.kill()
            first.wait(HANG)
            (tmp_path / "0.stall").unlink()
            finish(second)
    assert calls(tmp_path, second)[0] != 0
    assert_lists(sorted(calls(tmp_path, second)), range(ROWS))


def test_a_build_that_fails_late_leaves_no_part(source, cache):
    failing = af.open(source).map(lambda row: {"value": 1 // (row["id"] - ROWS + 1)}, schema={"value": "int64"})
    with pytest.raises(af.FunctionError):
        failing.cache().to_arrow()
    assert [path for path in cache.glob("entries/*") if path.is_dir()] == []


@pytest.mark.filterwarnings("ignore:arrowfeed")
def test_rows_skipped_in_several_parts_keep_order_and_lineage(source):
    mapped = af.open(source).map(lambda row: {"value": 1 // (row["id"] % 700)}, schema={"value": "int64"})
    cached, kept = mapped.cache(on_error="skip"), [row for row in range(ROWS) if row % 700]
    assert cached["id"].to_pylist() == cached.batch(64).loader().lineage()["row"].to_pylist() == kept
