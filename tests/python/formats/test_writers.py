"""Writers give ordinary files, whole or not at all."""

import os
import random

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generate import LEAVES, random_table, random_type
from support import assert_rows, ids, linux_only, numbers, read, run, write, write_ipc


@pytest.fixture(params=["arrow", "parquet"])
def target(request, tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / f"result.{request.param}"


def store(dataset, path):
    getattr(dataset, f"write_{path.suffix[1:]}")(path)


def test_pyarrow_reads_epoch_0_back(target):
    rng = random.Random(0)
    table = random_table(rng, 300, LEAVES + [random_type(rng) for _ in range(8)])
    dataset = af.from_arrow(table).filter("id % 5 != 0").shuffle(1)
    store(dataset, target)
    assert_rows(read(target), table, ids(dataset))
    assert_rows(af.open(target).to_arrow(), table, ids(dataset))
    assert os.listdir(target.parent) == [target.name]


def test_no_rows(target):
    store(numbers(5).filter("id > 9"), target)
    assert read(target).to_pydict() == {"id": []}


@pytest.mark.parametrize("existing", [None, b"earlier"])
def test_a_failure_leaves_things_as_they_were(existing, target):
    if existing:
        target.write_bytes(existing)
    schema = pa.schema([("value", pa.int64())])
    with pytest.raises(af.Error):
        store(numbers(30_000).map(lambda row: {"value": 1 // (row["id"] - 29_999)}, schema=schema), target)
    assert [path.read_bytes() for path in target.parent.iterdir()] == ([existing] if existing else [])


@linux_only
def test_a_full_disk_leaves_no_file(target):
    script = f"""
        import resource, sys
        import arrowfeed as af, numpy as np

        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        try:
            af.from_dict(dict(x=np.random.default_rng(0).random(50_000))).write_{target.suffix[1:]}(sys.argv[1])
        except OSError as error:
            print(error)
    """
    assert target.name in run(script, target).stdout
    assert os.listdir(target.parent) == []


def test_writing_onto_the_mapped_source(target):
    """In a child, since the fault looked for is a SIGBUS."""
    script = f"""
        import sys
        import arrowfeed as af

        source = af.open(sys.argv[1])
        held = source.to_arrow()
        source.filter("id < 3").write_{target.suffix[1:]}(sys.argv[1])
        assert held["id"].to_pylist() == list(range(50_000))
        assert af.open(sys.argv[1])["id"].to_pylist() == [0, 1, 2]
        try:
            assert source[49_999] == dict(id=49_999)
        except af.Error as error:
            assert "changed" in str(error), error
    """
    run(script, write(target, {"id": np.arange(50_000)}))
    assert read(target)["id"].to_pylist() == [0, 1, 2]


def test_a_selective_filter_writes_a_compact_file(target, tmp_path):
    text = pa.array([f"{row:0200}" for row in range(20_000)], pa.string_view())
    source = write(tmp_path / "a.arrow", {"id": range(20_000), "text": text}, rows=500)
    store(af.open(source).filter("id % 500 = 0"), target)
    written = read(target)
    assert written["text"].to_pylist() == text.to_pylist()[::500]
    assert written["text"].num_chunks == 1
    assert target.stat().st_size < 40 * 200 * 3


def test_dictionaries_that_differ_between_batches(target, tmp_path):
    words = [[f"{part}-{row % 3}" for row in range(30_000)] for part in range(4)]
    table = pa.concat_tables(pa.table({"word": pa.array(part).dictionary_encode()}) for part in words)
    store(af.open(write_ipc(tmp_path / "a.arrows", table, stream=True)), target)
    assert_rows(read(target), table)


def test_parquet_has_small_pages_and_a_page_index(tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({"raw": [rng.bytes(500) for _ in range(4000)]})
    af.from_arrow(table).write_parquet(tmp_path / "a.parquet")
    chunk = pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0)
    assert chunk.has_offset_index

    # Rows 150 kB to either side of a hole can be read only if pages are small and found through the index.
    content = bytearray((tmp_path / "a.parquet").read_bytes())
    start = content.index(table["raw"][2000].as_py())
    content[start : start + 150_000] = bytes(150_000)
    (tmp_path / "b.parquet").write_bytes(content)
    assert_rows(af.open(tmp_path / "b.parquet")[[1700, 2600]], table, [1700, 2600])


def test_a_target_that_cannot_be_written_is_named(target):
    target.mkdir()
    with pytest.raises(af.Error, match=target.name):
        store(numbers(3), target)
    assert os.listdir(target.parent) == [target.name]
