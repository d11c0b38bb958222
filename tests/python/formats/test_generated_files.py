"""However a file was written, any way of picking rows gives what a full scan by pyarrow gives."""

import random

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generate import LEAVES, parquet_options, random_slices, random_table, random_type
from support import assert_lists, assert_rows, columns_of, read_ipc, write_ipc

IPC_ONLY = [
    *(pa.null(), pa.float16(), pa.large_binary(), pa.string_view(), pa.binary_view(), pa.decimal256(50, 3)),
    *(pa.time32("s"), pa.duration("ns"), pa.list_(pa.int32(), 4), pa.list_(pa.list_(pa.float32(), 2), 3)),
    *(pa.dictionary(pa.int8(), pa.string()), pa.list_(pa.string()), pa.list_(pa.bool_())),
]


def check_every_read(dataset, scan, rng):
    """`scan` is the whole table, whose `id` is the row number."""
    count, expected = scan.num_rows, columns_of(scan)
    assert len(dataset) == count
    assert_rows(dataset.to_arrow(), expected)

    shuffled = dataset.shuffle(rng.randrange(100))
    table = shuffled.to_arrow()
    table.validate(full=True)
    order = table["id"].to_pylist()
    assert_lists(sorted(order), range(count))
    assert_rows(table, expected, order)

    loader = shuffled.batch(rng.choice([50, 64, 333])).loader("arrow", threads=rng.choice([1, 2, 7]))
    loader.set_epoch(1)
    table = pa.Table.from_batches(list(loader))
    assert_lists(sorted(table["id"].to_pylist()), range(count))
    assert_rows(table, expected, table["id"].to_pylist())

    picks = [count - 1, 0, 0, *rng.choices(range(count), k=20)]
    assert_rows(dataset[picks], expected, picks)
    assert_rows(shuffled[picks], expected, [order[pick] for pick in picks])
    start, stop = sorted(rng.randint(0, count) for _ in range(2))
    assert_rows(dataset[start:stop], expected, range(start, stop))

    # The range lets statistics prune row groups and pages; the remainder leaves gaps inside those that stay.
    kept = [row for row in range(count) if row >= start and row % 3 != 1]
    filtered = dataset.filter(f"id >= {start} and id % 3 != 1")
    assert_rows(filtered.to_arrow(), expected, kept)
    table = filtered.shuffle(1).to_arrow()
    assert_lists(sorted(table["id"].to_pylist()), kept)
    assert_rows(table, expected, table["id"].to_pylist())


@pytest.mark.parametrize("seed", range(30))
def test_parquet(seed, access, tmp_path):
    rng = random.Random(seed)
    kinds = [pa.string(), pa.list_(pa.int32()), *rng.sample(LEAVES, 3), random_type(rng), random_type(rng)]
    table = random_table(rng, rng.choice([1, 65, 300, 300, 600]), kinds)
    paths = []
    for index, part in enumerate(random_slices(rng, table, rng.choice([1, 1, 2, 4]))):
        paths.append(tmp_path / f"{index}.parquet")
        options = parquet_options(rng, table.schema)
        print(paths[-1].name, part.num_rows, options)
        pq.write_table(part, paths[-1], **options)
    print(table.schema)
    check_every_read(af.open(tmp_path), pa.concat_tables(pq.read_table(path) for path in paths), rng)


@pytest.mark.parametrize("seed", range(13))
def test_ipc(seed, access, tmp_path):
    rng = random.Random(seed)
    kinds = [pa.string(), pa.list_(pa.int32()), IPC_ONLY[seed], *rng.sample(LEAVES + IPC_ONLY, 4), random_type(rng)]
    table = random_table(rng, rng.choice([65, 300, 500]), kinds)
    paths = []
    for index, part in enumerate(random_slices(rng, table, rng.choice([1, 2, 4]))):
        chunks = pa.concat_tables(random_slices(rng, part, rng.choice([1, 3, 12])))
        options = {"stream": rng.random() < 0.5, "compression": rng.choice([None, None, None, "lz4", "zstd"])}
        print(index, part.num_rows, options)
        paths.append(write_ipc(tmp_path / f"{index}.arrow", chunks, **options))
    print(table.schema)
    dataset = af.open(tmp_path)
    widened = {pa.dictionary(pa.int8(), pa.string()): pa.dictionary(pa.int32(), pa.string())} if len(paths) > 1 else {}
    assert dataset.schema.types == [widened.get(kind, kind) for kind in table.schema.types]
    check_every_read(dataset, pa.concat_tables(read_ipc(path) for path in paths), rng)


def test_every_type_in_memory():
    rng = random.Random(0)
    table = random_table(rng, 200, LEAVES + IPC_ONLY)
    check_every_read(af.from_arrow(pa.concat_tables(random_slices(rng, table, 7))), table, rng)


@pytest.mark.parametrize("deltas", [False, True], ids=["replaced", "extended"])
def test_a_stream_whose_dictionary_changes(deltas, access, tmp_path):
    words = [["a", "b"], ["a", "b", "c"], ["a", "b", "c", "d"]] if deltas else [["a", "b"], ["c", "a"], ["z"]]
    parts = [
        pa.table({"id": range(index * 12, index * 12 + 12), "word": pa.array((part * 12)[:12]).dictionary_encode()})
        for index, part in enumerate(words)
    ]
    path = write_ipc(tmp_path / "a.arrows", pa.concat_tables(parts), stream=True, emit_dictionary_deltas=deltas)
    check_every_read(af.open(path), read_ipc(path), random.Random(0))


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_tensors_keep_their_type(suffix, access, tmp_path):
    pixels = np.arange(90 * 6, dtype=np.float32).reshape(90, 2, 3)
    table = pa.table({"id": range(90), "pixels": pa.FixedShapeTensorArray.from_numpy_ndarray(pixels)})
    path = tmp_path / f"a.{suffix}"
    if suffix == "arrow":
        write_ipc(path, table, rows=7)
    else:
        pq.write_table(table, path, row_group_size=7)
    check_every_read(af.open(path), table, random.Random(0))
    batch = next(iter(af.open(path).shuffle(0).batch(16).loader()))
    np.testing.assert_array_equal(batch["pixels"], pixels[batch["id"]], strict=True)
