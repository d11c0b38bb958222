"""Epochs, output formats, prefetching, and who owns the buffers."""

import gc
import os
import subprocess
import threading
import time

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from crash_support import can_mount, mounting, with_own_mounts
from support import HANG, command, epoch_ids, linux_only, numbers, write

FLAG = pa.schema([("flag", pa.bool_())])

TABLE = pa.table(
    {
        "id": range(3),
        "score": pa.array([0.5, 1.5, 2.5], pa.float32()),
        "good": [True, False, True],
        "text": ["é", "", "c"],
        "raw": [b"\xff", b"", b"c"],
        "tokens": pa.array([[1, 2], [], [3]], pa.list_(pa.int32())),
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.uint8(), 2)),
    }
)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_arrays(framework):
    [batch] = af.from_arrow(TABLE).batch(3).loader(framework)
    assert list(batch) == TABLE.column_names
    for name, dtype in {"id": "int64", "score": "float32", "good": "bool", "pair": "uint8"}.items():
        assert type(batch[name]).__module__ == framework
        assert str(batch[name].dtype).removeprefix("torch.") == dtype
        assert batch[name].tolist() == TABLE[name].to_pylist()
    assert (batch["text"], batch["raw"]) == (["é", "", "c"], [b"\xff", b"", b"c"])
    assert isinstance(batch["tokens"], af.Ragged)
    assert type(batch["tokens"].values).__module__ == framework
    assert (batch["tokens"].values.tolist(), batch["tokens"].offsets.tolist()) == ([1, 2, 3], [0, 2, 2, 3])


def test_ragged_offsets_start_at_zero_in_every_batch():
    _, batch = af.from_arrow(TABLE).batch(2).loader()
    assert (batch["tokens"].values.tolist(), batch["tokens"].offsets.tolist()) == ([3], [0, 1])


def test_adjacent_rows_reach_arrow_without_a_copy():
    table = pa.table({"id": np.arange(1000)})
    batches = list(af.from_arrow(table).batch(100).loader("arrow"))
    assert pa.Table.from_batches(batches).equals(table)
    assert all(np.shares_memory(batch["id"].to_numpy(), table["id"].chunk(0).to_numpy()) for batch in batches)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_columns_that_a_function_made_of_one_share_no_memory(framework):
    """The batches are large enough for pooled memory, which is handed over without a copy."""
    rows = af.from_dict({"ids": np.arange(16 * 2048).reshape(16, 2048)}).shuffle(0)
    twice = rows.map(lambda batch: {"input_ids": batch["ids"], "labels": batch["ids"]}, batched=True)
    for batch in twice.drop("ids").batch(8).loader(framework):
        batch["labels"][:] = -100
        assert batch["input_ids"].min() >= 0


@pytest.mark.parametrize("clock", ["now()", "current_date", "current_time", "today()"])
def test_the_clock_is_refused_as_each_rank_would_read_its_own(clock):
    for verb in (lambda text: numbers(3).filter(f"{text} is not null"), lambda text: numbers(3).map(at=text)):
        with pytest.raises(af.InvalidError, match="write the date or time itself"):
            verb(clock)


def test_epochs():
    dataset = numbers(50).shuffle(0).batch(8)
    loader = dataset.loader()
    epochs = [epoch_ids(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert [epoch_ids(loader), epoch_ids(loader)] == epochs[1:]
    abandoned = dataset.loader()
    next(iter(abandoned))
    assert epoch_ids(abandoned) == epochs[1]


@pytest.mark.parametrize("prefetch", ["1B", "1GB"])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_order_depends_on_neither_threads_nor_prefetch(threads, prefetch):
    dataset = numbers(3000).filter("id % 7 != 0").shuffle(0).batch(32)
    assert epoch_ids(dataset.loader(threads=threads, prefetch=prefetch)) == epoch_ids(dataset)


def test_prefetch_is_bounded_in_bytes():
    seen = []

    def megabyte(row):
        seen.append(row["id"])
        return {"raw": bytes(1_000_000)}

    dataset = numbers(500).map(megabyte, schema=pa.schema([("raw", pa.binary())])).batch(1)
    batches = iter(dataset.loader("arrow", threads=2, prefetch="4MB"))
    for _ in range(20):
        next(batches)
    time.sleep(0.5)  # Room to run ahead; a slow machine only makes the bound easier to keep.
    assert 20 < len(seen) <= 20 + 4 + 2 * 2


def test_the_gil_is_free_while_waiting():
    """The function can finish only if another Python thread runs while this one waits for the batch."""
    entered, answered = threading.Event(), threading.Event()

    def ask(row):
        entered.set()
        return {"flag": answered.wait(30)}

    other = threading.Thread(target=lambda: entered.wait(30) and answered.set())
    other.start()
    [batch] = numbers(1).map(ask, schema=FLAG).batch(1).loader()
    other.join()
    assert batch["flag"].tolist() == [True]


def threads_used(**options):
    used = set()

    def note(row):
        used.add(threading.get_native_id())
        time.sleep(0.002)
        return {"flag": True}

    list(numbers(200).map(note, schema=FLAG).batch(1).loader(**options))
    return len(used)


def test_the_thread_count_is_obeyed(monkeypatch):
    assert threads_used(threads=1) == 1
    assert 1 < threads_used(threads=3) <= 3
    monkeypatch.setenv("ARROWFEED_THREADS", "1")
    assert threads_used() == 1


def test_threads_are_shared_among_local_ranks(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(os.cpu_count()))
    assert threads_used() == 1


@linux_only
def test_threads_follow_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads_used() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.skipif(not can_mount() or len(os.sched_getaffinity(0)) < 2, reason="needs to mount, and two cores")
@pytest.mark.parametrize("cores", [1, 2])
def test_threads_follow_the_cgroup_quota(cores):
    """The child sees made-up files in place of the cgroups', in both versions' layouts. No real limit changes."""
    script = f"""
        import pathlib, subprocess, threading, time
        import arrowfeed as af

        subprocess.run({mounting("/sys/fs/cgroup")}, check=True)
        files = {{"cgroup.controllers": "cpu", "cpu.max": "{cores}000 1000"}}
        files |= {{"cpu.cfs_quota_us": "{cores}000", "cpu.cfs_period_us": "1000"}}
        for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            folder = pathlib.Path("/sys/fs/cgroup", "cpu" if controllers else "", group[1:])
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (folder / name).write_text(text)
        used = set()
        note = lambda row: used.add(threading.get_native_id()) or time.sleep(0.002) or row
        list(af.from_dict(dict(id=range(200))).map(note, schema=dict(id="int64")).batch(1).loader())
        print(len(used))
    """
    assert int(subprocess.check_output(with_own_mounts(command(script)), timeout=HANG)) == cores


@pytest.mark.parametrize("framework", ["numpy", "torch", "arrow"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_outlive_their_loader(shuffle, framework, tmp_path):
    def load(name, rows):
        dataset = af.open(write(tmp_path / name, {"id": rows}))
        return list((dataset.shuffle(0) if shuffle else dataset).batch(2048).loader(framework))

    batches = load("a.arrow", np.arange(20_000))
    (tmp_path / "a.arrow").unlink()
    gc.collect()
    load("b.arrow", np.full(20_000, -1))  # Would overwrite any buffer that went back to the pool too early.
    np.testing.assert_array_equal(np.sort(np.concatenate([batch["id"] for batch in batches])), np.arange(20_000))


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("source", ["arrow", "parquet", "memory", "cache"])
def test_writing_into_a_batch_changes_nothing_else(source, framework, tmp_path):
    table = pa.table({"id": range(8), "tokens": [[row] for row in range(8)]})
    path = write(tmp_path / ("a.parquet" if source == "parquet" else "a.arrow"), table)
    stored = path.read_bytes()
    dataset = af.from_arrow(table) if source == "memory" else af.open(path)
    dataset = dataset.cache() if source == "cache" else dataset
    loader = dataset.map(twin=af.col("id")).batch(8).loader(framework)
    for _ in range(2):
        [batch] = loader
        assert batch["id"].tolist() == batch["tokens"].values.tolist() == list(range(8))
        assert batch["tokens"].offsets.tolist() == list(range(9))
        batch["id"][:] = batch["tokens"].values[:] = -1
        batch["tokens"].offsets[:] = 0
        assert batch["twin"].tolist() == list(range(8))
    assert path.read_bytes() == stored
    assert table["id"].to_pylist() == list(range(8))


def test_integers_with_nulls_never_become_floats():
    dataset = af.from_dict({"count": [2**60 + 1, None]})
    with pytest.raises(af.Error, match=r"coalesce|fill|filter") as raised:
        list(dataset.batch(2).loader())
    assert raised.value.column == "count"
    assert [row["count"] for row in dataset] == [2**60 + 1, None]
    assert next(iter(dataset.batch(2).loader("arrow")))["count"].to_pylist() == [2**60 + 1, None]
    assert next(iter(dataset.map(count="coalesce(count, 0)").batch(2)))["count"].tolist() == [2**60 + 1, 0]


def test_a_loader_needs_batches():
    with pytest.raises(af.Error, match="batch"):
        numbers(3).loader()
