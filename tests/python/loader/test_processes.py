"""Forks, pickles, Ctrl-C, exit, and what a person at a terminal sees."""

import contextlib
import os
import pickle
import re
import signal
import sys

import arrowfeed as af
import numpy as np
import pytest
from support import HANG, entries, ids, run, started, wait_for_file, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals and a pty")


def test_a_forked_child_can_read_but_not_go_on_with_an_iterator(tmp_path):
    script = """
        import os, signal, sys
        import arrowfeed as af

        dataset = af.open(sys.argv[1]).filter("id % 2 = 0").shuffle(0).batch(10)
        expected = [batch["id"].tolist() for batch in dataset.loader()]
        live = iter(dataset.loader())
        next(live)
        if os.fork() == 0:
            signal.alarm(60)
            try:
                list(live)
            except af.Error as error:
                print(error)
            del live
            assert [batch["id"].tolist() for batch in dataset.loader()] == expected
            assert len(af.open(sys.argv[1]).filter("id < 5").cache()) == 5
            sys.exit(0)
        assert os.wait()[1] == 0
        assert [batch["id"].tolist() for batch in live] == expected[1:]
    """
    assert "fork" in run(script, write(tmp_path / "a.parquet", {"id": range(2000)})).stdout


def test_a_pickle_holds_paths_and_plan_not_data(tmp_path):
    path = write(tmp_path / "a.arrow", {"id": np.arange(100_000)})
    dataset = af.open(path).filter(af.col("id") % 2 == 0).map(id="id + 1").shuffle(3).limit(20)
    expected = ids(dataset)
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 5000
    script = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1]))['id'].to_pylist())"
    assert run(script, pickled.hex()).stdout.strip() == str(expected)


def test_a_pickle_survives_a_change_of_directory(tmp_path, monkeypatch):
    write(tmp_path / "a.arrow", {"id": [1, 2]})
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(af.open("a.arrow"))
    monkeypatch.chdir(tmp_path.parent)
    assert ids(pickle.loads(pickled)) == [1, 2]


@pytest.mark.parametrize(
    "wait",
    [
        "next(iter(slow.batch(50_000).loader()))",
        "len(slow.filter('flag'))",
        "slow.to_arrow()",
        "len(slow.cache().filter('flag'))",
        "slow.write_parquet(folder / 'out' / 'a.parquet')",
    ],
    ids=["loader", "filter", "to_arrow", "cache", "writer"],
)
def test_ctrl_c_is_heard_and_stops_the_workers(wait, tmp_path, cache):
    script = f"""
        import pathlib, signal, sys, time
        import arrowfeed as af, pyarrow as pa

        signal.signal(signal.SIGINT, signal.default_int_handler)
        folder, calls = pathlib.Path(sys.argv[1]), []

        def crawl(row):
            calls.append(1)
            (folder / "started").touch()
            time.sleep(0.05)
            return dict(flag=True)

        slow = af.open(folder / "a.arrow").map(crawl, schema=pa.schema([("flag", pa.bool_())]))
        try:
            {wait}
        except KeyboardInterrupt:
            time.sleep(0.5)
            before = len(calls)
            time.sleep(0.3)
            print("later calls:", len(calls) - before, "rows:", len(af.open(folder / "a.arrow").to_arrow()))
    """
    write(tmp_path / "a.arrow", {"id": np.arange(100_000)})
    (tmp_path / "out").mkdir()
    with started(script, tmp_path) as process:
        wait_for_file(tmp_path / "started", process)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=15)
    assert (process.returncode, output.strip()) == (0, "later calls: 0 rows: 100000"), errors
    assert entries(cache) == os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize("step", ["map(twice='id * 2')", "map(lambda row: time.sleep(0.02) or dict(flag=True))"])
def test_a_script_that_ends_with_a_live_iterator_exits_cleanly(step):
    script = f"""
        import time
        import arrowfeed as af, numpy as np

        live = iter(af.from_dict(dict(id=np.arange(1_000_000))).{step}.shuffle(0).batch(8).loader())
        print(len(next(live)["id"]))
    """
    done = run(script)
    assert (done.stdout.strip(), done.stderr) == ("8", "")


LONG_BUILD = """
    import time
    import arrowfeed as af, pyarrow as pa

    def crawl(row):
        time.sleep(0.002)
        return dict(flag=True)

    rows = af.from_dict(dict(id=list(range(800)))).map(crawl, schema=pa.schema([("flag", pa.bool_())]))
    print(len(rows.cache().to_arrow()))
"""


def test_a_long_build_shows_progress_on_a_terminal(monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", "1")
    screen, terminal = os.openpty()
    with started(LONG_BUILD, stderr=terminal) as process:
        os.close(terminal)
        assert process.communicate(timeout=HANG)[0].strip() == "800"
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a closed terminal with EIO.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert re.search(rb"\r.*100%", shown), shown


def test_no_progress_is_shown_in_a_pipe():
    done = run(LONG_BUILD, ARROWFEED_THREADS="1")
    assert (done.stdout, done.stderr) == ("800\n", "")


def test_a_dropped_loader_is_freed_without_the_collector():
    script = """
        import gc
        import arrowfeed as af

        def train():
            rows = af.from_dict({"id": range(99)}).filter("id > 1").map(x=af.col("id") + af.random.uniform(0, 1))
            loader = rows.shuffle(0).batch(4).loader()
            loader.load_state_dict(loader.state_dict())
            next(iter(loader))

        train()
        gc.collect()
        gc.disable()
        train()
        print(gc.collect(), "objects in cycles")
    """
    assert run(script).stdout.strip() == "0 objects in cycles"
