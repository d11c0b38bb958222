"""What arrives on the GPU, how it gets there, and who owns it."""

import datetime
import gc
import itertools
import pickle
import time

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from consumer import Consumer
from support import MEAN, STD, assert_as_on_the_cpu, assert_same, downloaded, image, numbered, pictures

NUMBERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"]


def documents(rows=23):
    return af.from_dict({"input_ids": [list(range(row, row + row % 7)) for row in range(rows)]})


def test_every_kind_of_column_arrives_as_on_the_cpu(driver):
    rows = range(11)
    columns = {name: np.arange(11).astype(name) for name in NUMBERS} | {
        "flag": [row % 3 == 0 for row in rows],
        "text": [f"row {row}" for row in rows],
        "day": [datetime.date(2020, 1, 1 + row) for row in rows],
        "tensor": np.arange(11 * 6.0).reshape(11, 2, 3),
        "ragged": [list(range(row % 4)) for row in rows],
        "empty": pa.array([[] for _ in rows], pa.list_(pa.int32())),
        "coded": pa.array([row % 2 for row in rows]).dictionary_encode(),
        "parts": [{"n": row, "name": str(row), "ids": [row] * row} for row in rows],
    }
    assert_as_on_the_cpu(driver, lambda moved: moved(af.from_dict(columns).shuffle(1).batch(4)))


@pytest.mark.parametrize(
    "batched",
    [
        lambda rows: rows.batch(4, pad={"input_ids": 9}, pad_side="left", pad_multiple=4),
        lambda rows: rows.batch(4, flatten=True),
        lambda rows: rows.pack(8).batch(2),
        lambda rows: rows.batch_by_tokens("input_ids", 16),
        lambda rows: rows.batch(4).limit(3),
    ],
)
def test_batches_of_tokens(driver, batched):
    assert_as_on_the_cpu(driver, lambda moved: moved(batched(documents().shuffle(2))))


def test_images_of_unequal_sizes_are_a_list_of_aligned_arrays(driver):
    resized = pictures().map(image=image().resize(af.col("label") + 5).normalize(MEAN, STD))
    assert_as_on_the_cpu(driver, lambda moved: moved(resized.batch(4)))


@pytest.mark.parametrize("remainder", ["drop", "pad", "uneven"])
@pytest.mark.parametrize("threads", [1, 3])
def test_ranks(driver, remainder, threads):
    options = {"rank": 2, "world_size": 3, "remainder": remainder, "threads": threads}
    assert_as_on_the_cpu(driver, lambda moved: moved(numbered(26).shuffle().batch(4)), **options)


def test_verbs_on_columns_and_limits_may_follow(driver):
    rows = af.from_dict({"a": range(9), "b": range(9), "parts": [{"n": row, "s": "x"} for row in range(9)]})
    assert_as_on_the_cpu(
        driver, lambda moved: moved(rows.batch(2)).drop("b").rename(a="c").unnest("parts").map(d="c").skip(1).limit(3)
    )


def test_a_state_counts_what_was_delivered_and_loads_on_the_host(driver):
    batches = numbered(40).shuffle(3).batch(4)
    loader = batches.to_device("cuda", ahead=4).loader()
    first = downloaded(driver, itertools.islice(loader, 3))
    on_host = batches.loader()
    on_host.load_state_dict(loader.state_dict())
    assert_same(first + list(on_host), list(batches))
    assert_same(downloaded(driver, [loader.batch_at(7)]), [batches[7]])


def test_a_pickled_loader_goes_on(driver):
    pytest.importorskip("cloudpickle")
    batches = numbered(40).shuffle(3).batch(4)
    loader = batches.to_device("cuda", preload=True).loader()
    next(iter(loader))
    assert_same(downloaded(driver, pickle.loads(pickle.dumps(loader))), list(batches)[1:])


def test_a_bad_row_is_named_or_replaced(driver):
    files = [row["file"] for row in pictures().map(file=image().encode_png())]
    files[5] = b"no image"
    rows = af.from_dict({"file": files}).map(file=af.image.decode("file").resize((8, 8)).normalize(MEAN, STD))
    batches = iter(rows.batch(4).to_device("cuda").loader())
    next(batches)
    with pytest.raises(af.DataError, match='row 5, column "file"'):
        next(batches)
    assert len(list(batches)) == 1
    with pytest.warns(match="replaced"):
        assert_as_on_the_cpu(driver, lambda moved: moved(rows.batch(4)), on_error="replace")


def test_a_null_is_an_error_and_no_float():
    with pytest.raises(af.DataError, match='row 1, column "n": a null has no place'):
        list(af.from_dict({"n": [1, None]}).batch(2).to_device("cuda").loader())


def test_batches_outlive_their_loader(driver):
    batches = numbered(400).batch(4)
    kept = list(batches.to_device("cuda").loader())
    gc.collect()
    assert_same(downloaded(driver, kept), list(batches))


@pytest.mark.parametrize("width", [4, 40_000])
@pytest.mark.parametrize("preload", [False, True])
def test_a_write_changes_no_other_column_and_no_later_epoch(driver, width, preload):
    batches = numbered(24, width).shuffle().map(same="x").batch(4)
    loader, expected = batches.to_device("cuda", preload=preload).loader(), list(batches)
    for _ in range(2):
        loader.set_epoch(0)
        with Consumer(driver) as consumer:
            seen = []
            for batch in loader:
                tensor = consumer.take(batch["x"])
                before = consumer.read(tensor)
                consumer.fill(tensor, 7)
                tensor.release()
                seen.append({"x": before, "same": consumer.read_all(batch["same"])})
        assert_same(seen, expected)


def test_a_large_batch_is_one_copy_and_its_memory_is_used_again(stand_in):
    batches = numbered(60, 600_000).map(first="x[1]").batch(2).to_device("cuda")
    assert sum(1 for _ in batches.loader(prefetch="10MB")) == stand_in.count("cuMemcpyHtoDAsync_v2") == 30
    assert stand_in.count("cuMemAlloc_v2") <= 6
    assert stand_in.count("cuMemHostRegister_v2") <= 10


def test_small_batches_travel_together(driver, stand_in):
    batches = numbered(4000).batch(4)
    assert_same(downloaded(driver, batches.to_device("cuda").loader()), list(batches))
    assert len(batches) / 64 <= stand_in.count("cuMemcpyHtoDAsync_v2") < len(batches)


@pytest.mark.parametrize("options", [{}, {"pin_memory": True}])
@pytest.mark.parametrize("computed", [False, True])
def test_large_batches_are_made_in_pinned_memory(driver, computed, options):
    rows = pictures(640, 128, 128).shuffle()
    batches = (rows.map(image=image().random_flip()) if computed else rows).batch(8)
    loader = (batches if options else batches.to_device("cuda")).loader(threads=2, **options)
    assert_same(list(loader) if options else downloaded(driver, loader), list(batches))
    stats = loader.stats()
    assert stats["pinned_bytes"] >= 640 * 128 * 128 * 3
    assert stats["copied_bytes"] < stats["pinned_bytes"] / 4
    assert "upload" in stats["stages"]


def test_large_batches_whose_sizes_change(driver):
    lengths = [20_000] * 24 + [50_000] * 8 + [3] * 8 + [20_000] * 14
    rows = af.from_dict({"ids": [np.arange(row, row + length) for row, length in enumerate(lengths)]})
    rows = rows.map(same="ids", text="repeat('x', 160000)").gather([row ^ 1 for row in range(len(lengths))])
    assert_as_on_the_cpu(driver, lambda moved: moved(rows.batch(4)))


@pytest.mark.parametrize("ahead", [1, 5])
def test_uploads_run_ahead_of_the_trainer_by_the_stated_number(stand_in, ahead):
    batches = iter(numbered(20, 600_000).batch(2).to_device("cuda", ahead=ahead).loader())
    next(batches)
    deadline = time.monotonic() + 20
    while stand_in.count("cuMemcpyHtoDAsync_v2") < 1 + ahead and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(0.1)
    assert stand_in.count("cuMemcpyHtoDAsync_v2") == 1 + ahead


def test_other_ways_to_read_stay_on_the_host(stand_in):
    batches = pictures().batch(4)
    moved, expected = (own.map(image=image().random_flip()) for own in (batches.to_device("cuda"), batches))
    assert_same(list(moved), list(expected))
    assert_same(moved[1], expected[1])
    assert moved.to_arrow() == expected.to_arrow()
    assert stand_in.count("cuDevicePrimaryCtxRetain") == 0


def test_pinned_batches_are_writable_and_outlive_their_loader(driver):
    batches = documents().map(text="'a'", n="length(input_ids)", same="length(input_ids)").batch(4)
    kept = list(batches.loader(pin_memory=True))
    gc.collect()
    assert_same(kept, list(batches))
    assert all(driver.is_pinned(array) for array in (kept[0]["n"], kept[0]["input_ids"].values))
    assert not driver.is_pinned(batches[0]["n"])
    kept[0]["n"][:] = -1
    assert_same(kept[0]["same"], batches[0]["same"])
