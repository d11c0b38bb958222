"""Columns over 2 GiB, very many files, and memory that does not grow with the rows."""

import shutil

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import bytes_under, linux_only, run, write

VALUE, ROWS = 256 * 1024, 8320

PRIVATE_BYTES = """
    def private_bytes():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("RssAnon"))
"""


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """An Arrow file whose `raw` holds 2.03 GiB. Each value starts and ends with its row's `id`."""
    path = tmp_path_factory.mktemp("huge") / "huge.arrow"
    words = np.zeros((128, VALUE // 8), np.int64)
    offsets = pa.py_buffer(np.arange(129, dtype=np.int32) * VALUE)
    raw = pa.Array.from_buffers(pa.binary(), 128, [None, offsets, pa.py_buffer(words)])
    with pa.ipc.new_file(str(path), pa.schema([("id", pa.int64()), ("raw", pa.binary())])) as writer:
        for start in range(0, ROWS, 128):
            words[:, 0] = words[:, -1] = rows = np.arange(start, start + 128)
            writer.write_batch(pa.record_batch({"id": rows, "raw": raw}))
    yield path
    path.unlink()


def checked_ids(table):
    table.validate()
    rows = table["id"].to_pylist()
    assert pc.binary_length(table["raw"]).unique().to_pylist() == [VALUE]
    for start, stop in ((0, 8), (VALUE - 8, VALUE)):
        marks = pc.binary_slice(table["raw"], start, stop).to_pylist()
        assert [int.from_bytes(mark, "little") for mark in marks] == rows
    return rows


def test_a_column_over_2_gib_is_scanned(huge):
    assert checked_ids(af.open(huge).to_arrow()) == list(range(ROWS))


def test_one_gather_over_2_gib(huge):
    rows = list(range(ROWS))[::-1]
    table = af.open(huge)[rows]
    assert table["raw"].type == pa.binary()
    assert checked_ids(table) == rows


def test_one_batch_over_2_gib_has_wide_offsets(huge):
    [batch] = af.open(huge).shuffle(0).batch(ROWS).loader("arrow")
    assert batch["raw"].type == pa.large_binary()
    assert sorted(checked_ids(batch)) == list(range(ROWS))


def test_a_function_gets_batches_sized_by_bytes(huge):
    sizes = []

    def measure(batch):
        sizes.append(batch["raw"].nbytes)
        return {"size": pc.binary_length(batch["raw"])}

    mapped = af.open(huge).map(measure, batched=True, schema=pa.schema([("size", pa.int32())]))
    assert mapped["size"].to_pylist() == [VALUE] * ROWS
    assert max(sizes) <= 256 * 2**20


@linux_only
def test_cost_follows_the_rows_asked_for(huge):
    script = """
    import sys
    import arrowfeed as af

    dataset = af.open(sys.argv[1])
    assert [len(value) for value in dataset.shuffle(0)[[5, 8000]]["raw"].to_pylist()] == [256 * 1024] * 2
    assert sum(len(batch) for batch in dataset.shuffle(0).limit(2000).batch(16).loader("arrow", threads=2)) == 2000
    print(private_bytes())
    """
    assert int(run(PRIVATE_BYTES + script, huge).stdout) < 256e6


@linux_only
@pytest.mark.parametrize(("suffix", "count"), [("arrow", 20_000), ("parquet", 2000), ("txt", 2000)])
def test_more_files_than_descriptors(suffix, count, tmp_path):
    folder = tmp_path / "parts"
    folder.mkdir()
    sample = b"00000000\n" if suffix == "txt" else None
    if suffix == "arrow":  # Patching one file is much faster than writing each.
        sample = write(tmp_path / "sample.arrow", {"text": ["00000000"]}).read_bytes()
    for index in range(count):
        path, text = folder / f"{index:05}.{suffix}", f"{index:08}"
        if sample:
            path.write_bytes(sample.replace(b"00000000", text.encode()))
        else:
            write(path, {"text": [text]})
    script = """
        import resource, sys
        import arrowfeed as af

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        dataset, count = af.open(sys.argv[1]), int(sys.argv[2])
        assert len(dataset) == count
        assert int(dataset[count - 1]["text"]) == count - 1
        rows = [int(text) for batch in dataset.shuffle(0).batch(500).loader() for text in batch["text"]]
        assert sorted(rows) == list(range(count))
        with open("/proc/self/maps") as maps:
            print(sum(sys.argv[1] in line for line in maps))
    """
    # Linux allows 65,530 mappings, so the number that stay alive must not follow the number of files.
    assert int(run(script, folder, count).stdout) < 20_000
    shutil.rmtree(folder)


@linux_only
def test_private_memory_is_flat_as_rows_grow(tmp_path):
    script = """
    import itertools, sys
    import arrowfeed as af

    batches = iter(af.open(sys.argv[1]).shuffle(0).batch(1024).loader(threads=2, prefetch="1MB"))
    assert sum(len(batch["id"]) for batch in itertools.islice(batches, 50)) == 50 * 1024
    print(private_bytes())
    """
    used = []
    for rows in (1_000_000, 10_000_000):
        path = write(tmp_path / "a.arrow", {"id": np.arange(rows, dtype=np.int32)}, rows=65_536)
        used.append(int(run(PRIVATE_BYTES + script, path).stdout))
        path.unlink()
    assert used[1] - used[0] < 9_000_000, "less than a byte for each further row"
    assert used[1] < 256e6


@linux_only
def test_a_selection_costs_about_four_bytes_for_each_kept_row(tmp_path, cache):
    script = """
    import sys
    import arrowfeed as af

    dataset = af.open(sys.argv[1])
    assert dataset.limit(500_000).filter("id % 2 = 1")[-1] == dict(id=499_999)  # Imports and threads start here.
    before = private_bytes()
    odd = dataset.filter("id % 2 = 1")
    assert len(odd) == 5_000_000
    assert odd[4_999_999] == dict(id=9_999_999)
    print(private_bytes() - before)
    """
    path = write(tmp_path / "a.arrow", {"id": np.arange(10_000_000, dtype=np.int32)}, rows=65_536)
    grown = int(run(PRIVATE_BYTES + script, path, ARROWFEED_THREADS="2").stdout)
    path.unlink()
    assert bytes_under(cache) < 4.2 * 5_250_000
    assert grown < 4.2 * 5_000_000
