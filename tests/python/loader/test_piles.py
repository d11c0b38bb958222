"""Piles in the cache: the room that they take, what they leave behind, and what may go wrong while they are dealt."""

import gc
import itertools
import os
import re
import subprocess
import time

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shuffle_support import STRATEGIES, assert_taken, epoch_order, noise, set_limits
from shuffle_support import no_warnings as no_warnings
from support import HANG, bytes_under, entries, linux_only, numbers, run, started, write_ipc

ROWS, BATCH = 4000, 50


@pytest.fixture(scope="module")
def table():
    """17 MB."""
    return pa.table({"id": np.arange(ROWS), "body": noise(np.random.default_rng(0), ROWS, 4250)})


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    return write_ipc(tmp_path_factory.mktemp("piles") / "a.arrow", table, rows=300)


@pytest.fixture
def piled(monkeypatch):
    """Gives the shuffled batches of some rows, having checked that a loader gets them by `strategy`."""

    def batched(rows, strategy="piles", size=BATCH):
        pattern, limits = STRATEGIES[strategy]
        set_limits(monkeypatch, limits)
        shuffled = rows.shuffle(0).batch(size)
        assert re.search(pattern, shuffled.explain()), shuffled.explain()
        return shuffled

    return batched


def order(epoch=0):
    return epoch_order(numbers(ROWS).shuffle(0), epoch)


def placeholders(cache):
    return list(cache.glob("entries/tmp-*.draft/spill"))


def sizes(cache):
    """The size of each file and the bytes that it has on the disk. Files may come and go meanwhile."""
    found = []
    for folder, _, names in os.walk(cache):
        for name in names:
            try:
                status = os.stat(os.path.join(folder, name))
            except FileNotFoundError:
                continue
            found.append((status.st_size, 512 * status.st_blocks))
    return np.array(found, "int64").reshape(-1, 2).sum(axis=0).tolist()


def open_files(cache):
    """The sizes of the files in the cache that this process has open, of which piles have no name."""
    found = {}
    for number in os.listdir("/proc/self/fd"):
        try:
            link = f"/proc/self/fd/{number}"
            if (target := os.readlink(link)).startswith(f"{cache}/"):
                found[target] = os.stat(link).st_size
        except FileNotFoundError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + HANG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@linux_only
def test_piles_keep_to_the_limit_of_the_cache(piled, path, table, cache):
    loader, reserved, written = piled(af.open(path), "sweeps").loader("arrow", prefetch="1MB"), [], []
    for epoch in range(2):
        batches = []
        for batch in loader:
            batches.append(batch)
            reserved.append(sizes(cache)[0])
            written += [size for name, size in open_files(cache).items() if name.endswith("(deleted)")]
        assert_taken(batches, table, order(epoch))
    assert 1_000_000 < max(reserved) <= 7_000_000
    assert 1_000_000 < max(written) <= max(reserved)


@linux_only
@pytest.mark.parametrize("steps", [5, None], ids=["within an epoch", "after an epoch"])
def test_nothing_remains_of_a_dropped_loader(steps, piled, path, cache):
    loader = piled(af.open(path)).loader("arrow", prefetch="1MB")
    batches = iter(loader)
    assert len(list(itertools.islice(batches, steps))) == (steps or ROWS // BATCH)
    # After an epoch, these are the piles of the next.
    wait_until(lambda: placeholders(cache))
    del loader, batches
    gc.collect()
    wait_until(lambda: not list(cache.glob("entries/*")) and not open_files(cache))


@pytest.mark.parametrize("cleaner", ["the next build", "cache clear"])
def test_a_killed_process_leaves_only_a_placeholder(cleaner, piled, path, cache):
    script = """
        import itertools, sys
        import arrowfeed as af

        batches = iter(af.open(sys.argv[1]).shuffle(0).batch(50).loader("arrow", prefetch="1MB"))
        list(itertools.islice(batches, 5))
        print("dealt", flush=True)
        sys.stdin.read()
    """
    piled(af.open(path))
    with started(script, path, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "dealt\n"
        held = set(placeholders(cache))
        assert len(numbers(5).map(next="id + 1").cache()) == 5
        assert set() < held <= set(placeholders(cache)), "a build leaves the piles of a living process"
    size, on_disk = sizes(cache)
    assert size > 10_000_000
    assert on_disk < 100_000
    if cleaner == "cache clear":
        run("import runpy; runpy.run_module('arrowfeed', run_name='__main__')", "cache", "clear")
    else:
        assert len(af.open(path).select("id").map(next="id + 1").cache()) == ROWS
    assert placeholders(cache) == []


def test_piles_stay_in_memory_if_the_cache_cannot_be_written(path, table, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ARROWFEED_CACHE", str(tmp_path / "file" / "cache"))
    set_limits(monkeypatch, {"PAGE_CACHE": "1MB", "MEMORY_LIMIT": "24MB"})
    batched = af.open(path).shuffle(0).batch(BATCH)
    assert "collected in memory" in batched.explain()
    assert_taken(list(batched.loader("arrow")), table, order())


def test_an_epoch_goes_on_if_the_cache_loses_its_room(piled, path, table, monkeypatch):
    loader = piled(af.open(path)).loader("arrow")
    assert_taken(list(loader), table, order())
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    loader.set_epoch(5)
    assert_taken(list(loader), table, order(5))


def write_parquet(path, table, **options):
    pq.write_table(table, path, row_group_size=100, compression="none", use_dictionary=False, **options)
    return path


def test_a_remote_source_is_fetched_in_long_reads(piled, table, s3, tmp_path, cache):
    batched = piled(s3.open(s3.upload(write_parquet(tmp_path / "a.parquet", table))))
    batches = iter(batched.loader("arrow", prefetch="1MB"))
    seen = list(itertools.islice(batches, 10))
    assert table.nbytes < s3.bytes_read() < 2.5 * table.nbytes
    assert len(s3.reads()) < ROWS / 10
    assert_taken([*seen, *batches], table, order())
    assert sum(bytes_under(cache / "entries" / name) for name in entries(cache)) < table.nbytes / 100


@pytest.fixture(scope="module")
def damaged(table, tmp_path_factory):
    """A file in which the page of the rows 1200 to 1299 fails its checksum."""
    path = write_parquet(tmp_path_factory.mktemp("damaged") / "a.parquet", table, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(table["body"][1250].as_py(), bytes(4250)))
    return path


def test_a_damaged_page_fails_the_first_batch_that_needs_it(piled, damaged, table):
    is_bad = order() // 100 == 12
    good, seen = int(np.argmax(is_bad)) // 2 * 2, []
    assert good > 0
    with pytest.raises(af.DataError, match=r"a\.parquet"):
        seen.extend(piled(af.open(damaged), size=2).loader("arrow"))
    assert_taken(seen, table, order()[:good])


def test_the_rows_of_a_damaged_page_can_be_replaced(piled, damaged, table):
    loader = piled(af.open(damaged)).loader("arrow", on_error="replace")
    with pytest.warns(UserWarning) as caught:
        batches = list(loader)
    assert [own for own in caught if "piles failed" in str(own.message)] == []
    seen, is_bad = pa.Table.from_batches(batches)["id"].to_numpy(), order() // 100 == 12
    assert np.array_equal(seen[~is_bad], order()[~is_bad])
    assert 12 not in seen // 100
    assert_taken(batches, table, seen)
    assert sorted(loader.errors()["row"].to_pylist()) == list(range(1200, 1300))


@pytest.mark.parametrize("change", ["overwritten", "cut"])
def test_a_file_that_changes_within_an_epoch_is_an_error(change, piled, table, tmp_path):
    path = write_ipc(tmp_path / "a.arrow", table, rows=300)
    batches = iter(piled(af.open(path), "sweeps").loader("arrow", prefetch="1MB"))
    seen = list(itertools.islice(batches, 3))
    with path.open("r+b") as file:
        if change == "cut":
            file.truncate(1_000_000)
        else:
            file.seek(8_000_000)
            file.write(bytes(100_000))
    with pytest.raises(af.Error, match=r"a\.arrow.*changed"):
        seen.extend(batches)
    assert_taken(seen, table, order()[: BATCH * len(seen)])


@pytest.mark.parametrize("strategy", ["piles", "sweeps"])
def test_epochs_may_be_broken_off_and_come_in_any_order(strategy, piled, path, table):
    loader = piled(af.open(path), strategy).loader("arrow", prefetch="1MB")
    # After a whole epoch, the next is already being dealt, and is not the one asked for.
    for epoch, steps in [(0, 30), (7, None), (2, 1), (0, None), (1, 40)]:
        loader.set_epoch(epoch)
        batches = list(itertools.islice(loader, steps))
        assert_taken(batches, table, order(epoch)[: steps and steps * BATCH])
    assert_taken([loader.batch_at(3, epoch=9)], table, order(9)[3 * BATCH : 4 * BATCH])


def test_a_child_that_is_forked_after_an_epoch_deals_its_own_piles(piled, path):
    script = """
        import os, signal, sys
        import arrowfeed as af

        def epoch(loader):
            return [row for batch in loader for row in zip(batch["id"].to_pylist(), batch["body"].to_pylist())]

        rows = af.open(sys.argv[1])
        stored = epoch(rows.batch(4000).loader("arrow"))
        numbered = af.from_dict({"id": range(4000)}).shuffle(0).batch(4000).loader()
        first, second = ([stored[row] for batch in numbered for row in batch["id"]] for _ in range(2))
        loader = rows.shuffle(0).batch(50).loader("arrow")
        assert epoch(loader) == first
        if os.fork() == 0:
            signal.alarm(100)
            assert epoch(loader) == second
            del loader
            sys.exit(0)
        assert os.wait()[1] == 0
        assert epoch(loader) == second
    """
    piled(af.open(path))
    assert "arrowfeed" not in run(script, path).stderr
