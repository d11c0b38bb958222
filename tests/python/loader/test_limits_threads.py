"""Work stays within a loader's threads, uses all of them, and ends when it is no longer wanted."""

import sys
import threading

import arrowfeed as af
import pyarrow as pa
import pytest
from support import HANG, numbers, run

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

PASSES = {
    "filter": lambda rows, function: rows.filter(lambda row: function(row)["id"] >= 0, threads=8),
    "cache": lambda rows, function: rows.map(function, schema=rows.schema, threads=8).cache(),
    "flat_map": lambda rows, function: rows.flat_map(lambda row: [function(row)], schema=rows.schema, threads=8),
}


@pytest.mark.parametrize("verb", PASSES)
def test_a_pass_uses_no_more_threads_than_its_loader(verb, monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", "4")
    seen = set()

    def note(row):
        seen.add(threading.get_ident())
        return row

    dataset = PASSES[verb](numbers(20_000), note).batch(1000)
    seen.clear()
    assert len(dataset.loader(threads=1)) == 20
    assert len(seen) == 1


@pytest.mark.parametrize("verb", PASSES)
def test_a_pass_uses_all_threads_of_its_loader(verb, monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", "1")
    seen, all_met = set(), threading.Event()

    def meet(row):
        seen.add(threading.get_ident())
        if len(seen) == 5 or not all_met.wait(HANG / 4):
            all_met.set()
        return row

    assert len(PASSES[verb](numbers(20_000), meet).batch(1000).loader(threads=5)) == 20
    assert len(seen) == 5


def test_batches_larger_than_the_prefetch_are_made_on_all_threads():
    """Late in the epoch, a batch can finish only while three others are in the making."""
    all_met, pause = threading.Barrier(4), threading.Event()

    def large(row):
        if 40 <= row["id"] < 44:
            all_met.wait(HANG / 4)
        pause.wait(0.02 if row["id"] < 40 else 0)
        return {"raw": bytes(100_000)}

    dataset = numbers(60).map(large, schema=pa.schema([("raw", pa.binary())]), threads=4).batch(1)
    assert len(list(dataset.loader("arrow", threads=4, prefetch="1kB"))) == 60


@linux_only
def test_the_threads_of_dropped_loaders_end():
    run(f"""
        import os, time, arrowfeed as af
        rows, count = af.from_dict({{"n": range(100)}}).batch(10), lambda: len(os.listdir("/proc/self/task"))
        list(rows.loader(threads=1))
        before = count()
        loaders = [rows.loader(threads=threads) for threads in range(16, 0, -1)]
        assert all(len(list(loader)) == 10 for loader in loaders) and count() > before + 100
        del loaders
        end = time.monotonic() + {HANG / 2}
        while count() > before + 4:
            assert time.monotonic() < end, count()
            time.sleep(0.01)
    """)


@pytest.mark.parametrize(
    "query",
    [
        "select sum(a.x * b.x % 7) from d a, d b",
        "select count(*) from d a join d b on (a.x * b.x) % 7 = 9",
        "select count(*) from d a join d b on a.key = b.key and (a.x * b.x) % 7 = 9",
    ],
    ids=["cross join", "nested loops without a match", "hash join without a match"],
)
def test_an_interrupted_query_stops_using_the_cores(query):
    """Each would run for hours, so the process becomes idle only if the query was stopped."""
    script = f"""
        import os, signal, time, numpy as np, arrowfeed as af
        d = af.from_dict({{"x": np.arange(2_000_000), "key": np.zeros(2_000_000, "int8")}})
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 2)
        try:
            len(af.sql({query!r}, d=d))
        except KeyboardInterrupt:
            stopped, last = time.process_time(), 0
        while (now := time.process_time()) - last > 0.01 and now - stopped < 5:
            last = now
            time.sleep(0.5)
        os._exit(now - stopped >= 5)
    """
    assert run(script, ARROWFEED_THREADS="2").returncode == 0


def test_a_function_may_run_a_query_on_the_only_thread():
    def total(row):
        inner = numbers(row["id"] + 1).filter("id >= 0").shuffle(0)
        return {"id": af.sql("select sum(id) as total from t", t=inner)[0]["total"]}

    dataset = numbers(4).map(total, schema=numbers(1).schema).batch(4)
    assert next(iter(dataset.loader(threads=1)))["id"].tolist() == [0, 1, 3, 6]
