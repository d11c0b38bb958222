"""Functions are called one at a time unless they are given threads, and the lock for that never hangs a process."""

import contextlib
import threading
import time

import arrowfeed as af
import pytest
from support import HANG, ids, linux_only, run

SCHEMA = {"id": "int64"}


class Overlap:
    """Notes the largest number of calls that ran at once."""

    def __init__(self):
        self.running, self.most = [], 0

    @contextlib.contextmanager
    def call(self):
        self.running.append(None)
        self.most = max(self.most, len(self.running))
        time.sleep(0.001)
        yield
        self.running.pop()

    def returning(self, result):
        def function(given, /, *_):
            with self.call():
                return result(given)

        return function


def numbers(count):
    return af.from_dict({"id": range(count)})


def loaded(dataset, **options):
    return [id for batch in dataset.batch(2).loader(**options) for id in batch["id"].tolist()]


def test_no_two_calls_overlap_across_verbs_loaders_and_trials():
    overlap = Overlap()
    same = overlap.returning(lambda given: given)
    training = iter(numbers(4000).map(same, schema=SCHEMA).batch(1).loader(threads=4, transform=same))
    for _ in range(2):
        next(training)
        evaluation = (
            numbers(20)
            .filter(overlap.returning(lambda row: row["id"] < 10))
            .flat_map(overlap.returning(lambda row: [row]))
            .map(same, batched=True)
        )
        assert loaded(evaluation, threads=3, transform=same) == list(range(10))
    assert overlap.most == 1


def test_threads_admits_that_many_calls_and_no_more():
    overlap, full = Overlap(), threading.Event()

    def function(row):
        with overlap.call():
            if len(overlap.running) >= 3:
                full.set()
            assert full.wait(HANG)
            return row

    assert loaded(numbers(400).map(function, schema=SCHEMA, threads=3), threads=6) == list(range(400))
    assert overlap.most == 3


def test_a_function_that_reads_a_dataset_is_not_entered_twice():
    overlap, table = Overlap(), numbers(40).map(lambda row: {"id": -row["id"]})

    def look_up(row):
        with overlap.call():
            return table[row["id"]]

    assert loaded(numbers(40).map(look_up), threads=4) == [-id for id in range(40)]
    assert overlap.most == 1


def test_a_failed_call_frees_the_lock():
    with pytest.raises(af.FunctionError):
        numbers(4).map(lambda row: {"id": 1 // 0})
    with pytest.raises(af.FunctionError):
        loaded(numbers(4).map(lambda row: {"id": 1 // 0}, schema=SCHEMA), threads=1)
    assert ids(numbers(4).map(lambda row: row)) == [0, 1, 2, 3]


@pytest.mark.parametrize("pool", ["1", "3"])
def test_functions_read_datasets_with_functions_while_a_loader_fills_the_pool(pool):
    script = """
        import time
        import arrowfeed as af

        def slow(row):
            time.sleep(0.002)
            return row

        def negated(count):
            kept = af.from_dict({"id": range(count)}).filter(lambda row: True)
            return kept.map(lambda row: {"id": -row["id"]}).cache()

        background = iter(af.from_dict({"id": range(100_000)}).map(slow).batch(1).loader())
        for threads in (None, 2):
            next(background)
            inner = negated(20)
            middle = af.from_dict({"id": range(20)}).map(lambda row: inner[row["id"]], schema={"id": "int64"})
            # The trial runs on this thread, and the other calls on workers.
            outer = af.from_dict({"id": range(20)}).map(lambda row: middle[row["id"]], threads=threads)
            loader = outer.batch(2).loader(transform=lambda batch, rng: batch["id"] + negated(2)[1]["id"])
            assert [id for batch in loader for id in batch] == [-id - 1 for id in range(20)]
    """
    run(script, ARROWFEED_THREADS=pool)


# A worker holds the lock until `release` is set. Other calls of `stuck` wait for it.
HELD = """
import os, signal, threading
import arrowfeed as af

entered, release, parent = threading.Event(), threading.Event(), os.getpid()

def hold(row):
    entered.set()
    if os.getpid() == parent:
        release.wait()
    return row

rows = af.from_dict({"id": range(64)})
stuck = rows.map(hold, schema={"id": "int64"})
threading.Thread(target=lambda: list(stuck.batch(1).loader(threads=3)), daemon=True).start()
entered.wait()
"""


@linux_only
def test_a_child_that_is_forked_during_a_call_can_call_functions():
    script = """
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(stuck.map(lambda row: row)[5] != {"id": 5})
assert os.waitpid(child, 0)[1] == 0
release.set()
"""
    run(HELD + script)


@linux_only
def test_ctrl_c_ends_the_wait_of_a_trial_and_of_a_worker():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
calls = []
for schema in (None, {"id": "int64"}):
    try:
        threading.Timer(0.3, os.kill, (parent, signal.SIGINT)).start()
        rows.map(lambda row: calls.append(row) or row, schema=schema)[0]
    except KeyboardInterrupt:
        pass
# The pool's only thread is free again only if its cancelled call has stopped waiting.
assert rows.map(id="id + 1")[0] == {"id": 1}
release.set()
assert rows.map(lambda row: row)[1] == {"id": 1}
assert not calls
"""
    run(HELD + script, ARROWFEED_THREADS="1")


def test_a_process_exits_while_calls_wait():
    run(HELD)
