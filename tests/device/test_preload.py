"""Rows that stay on the GPU come in the CPU's order, with the CPU's draws."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from support import MEAN, STD, assert_as_on_the_cpu, assert_same, downloaded, image, numbered, pictures

ORDERS = {
    "none": lambda rows: rows,
    "shuffle": lambda rows: rows.shuffle(1),
    "window": lambda rows: rows.shuffle(1, window=8000),
    "filter": lambda rows: rows.shuffle(1).filter("label <> 2"),
    "limit": lambda rows: rows.shuffle(1).limit(13).shuffle(2),
    "repeat": lambda rows: rows.shuffle(1).repeat(2),
    "gather": lambda rows: rows.gather([3, 3, 3, 9, 0]),
    "sample": lambda rows: rows.sample(17, weights="label", replace=True),
    "split": lambda rows: rows.split([0.7, 0.3], stratify="label")[0].shuffle(3),
    "shard": lambda rows: rows.shuffle(1).shard(index=1, count=3),
}


def augmented(rows):
    steps = image().invert().random_crop(18, padding=2).random_flip().contrast(af.col("gain")).normalize(MEAN, STD)
    return rows.map(gain=af.random.uniform(0.5, 2), name="'n' || label").map(image=steps)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("place", ["before the order", "after the order", "after to_device"])
def test_orders_and_draws(driver, order, place):
    def pipeline(moved):
        rows = ORDERS[order](augmented(pictures(30)) if place == "before the order" else pictures(30))
        batches = moved((augmented(rows) if place == "after the order" else rows).batch(4))
        return batches.map(image=image().random_rotation(20)) if place == "after to_device" else batches

    assert_as_on_the_cpu(driver, pipeline, preload=True, rank=1, world_size=2, remainder="pad")


def test_concatenated_rows_and_mixing(driver):
    rows = af.concat([pictures(7), pictures(9)]).map(image=image().normalize(MEAN, STD)).shuffle()
    mixed = af.image.cutmix("image", "label", num_classes=5)
    assert_as_on_the_cpu(driver, lambda moved: moved(rows.batch(4).map(mixed=mixed)), 1e-7, preload=True)


@pytest.mark.parametrize(
    "batched",
    [
        lambda rows: rows.shuffle().batch(4),
        lambda rows: rows.shuffle().batch(4, pad={"input_ids": 7, "weights": 0.5}),
        lambda rows: rows.shuffle().batch(4, pad={"input_ids": -1}, pad_side="left", pad_to=9, pad_multiple=2),
        lambda rows: rows.shuffle().batch_by_tokens("input_ids", 14),
        lambda rows: rows.select("input_ids").pack(5).shuffle().batch(3),
        lambda rows: rows.select("input_ids").shuffle().pack(8, mode="fit").batch(3),
    ],
)
def test_lists(driver, batched):
    lists = [list(range(row, row + row % 7)) for row in range(23)]
    columns = {
        "input_ids": pa.array(lists, pa.list_(pa.int16())),
        "labels": lists,
        "weights": pa.array(lists).cast(pa.list_(pa.float32())),
        "pairs": pa.array([[[n, -n] for n in own] for own in lists], pa.list_(pa.list_(pa.int32(), 2))),
        "flag": [len(own) > 2 for own in lists],
        "odd": np.arange(69, dtype=np.uint8).reshape(23, 3),
    }
    assert_as_on_the_cpu(driver, lambda moved: moved(batched(af.from_dict(columns))), preload=True)


def test_rows_in_many_parts(driver):
    assert_as_on_the_cpu(driver, lambda moved: moved(numbered(90, 50_000).shuffle().batch(30)), preload=True)


def test_no_rows():
    assert list(pictures().filter("label > 9").shuffle().batch(4).to_device("cuda", preload=True).loader()) == []


def test_only_numbers_and_draws_are_sent_after_the_rows(stand_in):
    rows = pictures(200, 32, 32).shuffle().limit(40).map(image=image().random_flip().normalize(MEAN, STD))
    batches = rows.batch(20).to_device("cuda", preload=True)
    assert "image: gather preloaded uint8, then random_flip, then normalize" in batches.explain()
    loader = batches.loader()
    loader.batch_at(0)
    assert 0 < stand_in.count("uploaded bytes") - 40 * (32 * 32 * 3 + 8) < 20 * 160
    stand_in.set()
    assert len(list(loader)) == 2
    assert stand_in.count("uploaded bytes") < 40 * 160


def test_rows_that_do_not_fit_are_refused_with_the_sizes(stand_in):
    stand_in.set(memory=1_000_000)
    with pytest.raises(af.DeviceError, match=r"preloading 500 rows needs 2.0 MB, but cuda:0 has 1.0 MB free of 1.0 MB"):
        numbered(500, 1000).batch(4).to_device("cuda", preload=True).loader().batch_at(0)
    assert stand_in.count("uploaded bytes") == 0


@pytest.mark.parametrize("group_begins", ["before", "after"])
def test_rows_are_uploaded_once_for_the_ranks_of_a_group(stand_in, monkeypatch, group_begins):
    stand_in.set(memory=3_000_000)
    monkeypatch.setattr("arrowfeed.loader._ranks.of_group", lambda: (1, 2) if group_begins == "before" else None)
    loader = numbered(500, 1000).batch(4).to_device("cuda", preload=True).loader()
    monkeypatch.setattr("arrowfeed.loader._ranks.of_group", lambda: (1, 2))
    assert loader.batch_at(0)["x"].to_numpy()[0, 0] == 4000
    assert stand_in.count("uploaded bytes") < 2_010_000


def test_many_columns_of_many_batches_take_few_launches(driver, stand_in):
    batches = af.from_dict({f"c{column}": np.arange(4000) * column for column in range(40)}).shuffle().batch(20)
    loader = batches.to_device("cuda", preload=True).loader()
    assert_same(downloaded(driver, loader), list(batches))
    assert stand_in.count("cuLaunchKernel") < len(batches)


def test_a_bad_row_is_named():
    with pytest.raises(af.DataError, match=r'row 2, column "n": a null.*preload reads every row'):
        next(iter(af.from_dict({"n": [1, 2, None]}).shuffle().batch(1).to_device("cuda", preload=True).loader()))


TOKENS = af.from_dict({"input_ids": [[1, 2, 3]] * 9})


@pytest.mark.parametrize(
    ("message", "batches"),
    [
        ("gaussian_noise cannot run on the GPU; with preload", pictures().map(image=image().gaussian_noise()).batch(2)),
        ("equalize cannot", pictures().map(image=image().random_flip().equalize()).batch(2)),
        ("resize or crop them to one size", pictures().map(image=image().resize(af.col("label") + 5)).batch(2)),
        ("drawn before concat", af.concat([pictures().map(image=image().random_flip())] * 2).batch(2)),
        ("pack first and then shuffle", TOKENS.shuffle().pack(4).batch(2)),
        ("concat first and then shuffle", af.mix([TOKENS, TOKENS], [1, 1]).batch(2)),
        ("flattened batches cannot", TOKENS.batch(2, flatten=True)),
    ],
)
def test_what_cannot_stay_is_refused_rather_than_frozen(message, batches):
    with pytest.raises(af.InvalidError, match=message):
        batches.to_device("cuda", preload=True)
