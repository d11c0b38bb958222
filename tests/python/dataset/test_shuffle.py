"""Exact and windowed shuffles."""

import collections

import arrowfeed as af
import numpy as np
import pytest
from support import assert_lists, epoch_ids, ids, numbers, write


@pytest.mark.parametrize("count", [0, 1, 2, 3, 255, 256, 257, 4097])
def test_a_shuffle_is_a_permutation(count):
    assert_lists(sorted(ids(numbers(count).shuffle(0))), range(count))


def test_each_seed_and_epoch_has_its_own_repeatable_order():
    orders = []
    for seed in (0, 1):
        loader = numbers(100).shuffle(seed).batch(30).loader()
        orders += [tuple(epoch_ids(loader)) for _ in range(2)]
        assert orders[-2] == tuple(ids(numbers(100).shuffle(seed)))
    assert len({*orders, tuple(range(100))}) == 5


def test_tiny_shuffles_are_uniform():
    orders = np.array(ids(numbers(3).shuffle(0).repeat(1200))).reshape(-1, 3)
    counts = collections.Counter(map(tuple, orders.tolist()))
    assert len(counts) == 6
    assert all(140 < count < 260 for count in counts.values()), counts  # 200 each, give or take 13


def test_parts_of_a_shuffle_never_leak_into_each_other():
    shuffled = numbers(100).shuffle(0)
    order = ids(shuffled)
    for part, rows in ((shuffled.limit(30), order[:30]), (shuffled.skip(30), order[30:])):
        loader = part.batch(16).loader()
        first, second = epoch_ids(loader), epoch_ids(loader)
        assert first == rows
        assert second != first
        assert sorted(second) == sorted(rows)


def test_a_filter_or_cache_after_a_shuffle_acts_as_if_before():
    rows = numbers(100)
    assert ids(rows.shuffle(2).filter("id % 3 = 0")) == ids(rows.filter("id % 3 = 0").shuffle(2))
    cached, plain = rows.shuffle(2).cache().batch(50).loader(), rows.shuffle(2).batch(50).loader()
    for _ in range(2):
        assert epoch_ids(cached) == epoch_ids(plain)


def test_copies_of_a_repeat_are_successive_epochs():
    shuffled = numbers(20).shuffle(0)
    plain, repeated = shuffled.batch(20).loader(), shuffled.repeat(2).batch(20).loader()
    for _ in range(2):
        assert epoch_ids(repeated) == epoch_ids(plain) + epoch_ids(plain)


@pytest.mark.parametrize("window", ["1kB", "100kB", "1GB"])
@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_a_windowed_shuffle_is_a_new_permutation_in_each_epoch(suffix, window, tmp_path):
    count = 30_011
    dataset = af.open(write(tmp_path / f"a.{suffix}", {"id": np.arange(count)}, rows=4000))
    loader = dataset.shuffle(0, window=window).batch(4096).loader()
    first, second = epoch_ids(loader), epoch_ids(loader)
    assert_lists(sorted(first), range(count))
    assert_lists(sorted(second), range(count))
    assert len({tuple(first), tuple(second), tuple(range(count))}) == 3
    assert_lists(ids(dataset.shuffle(0, window=window)), first)


def test_a_window_mixes_a_class_sorted_file(tmp_path):
    """Ten classes of 6.4 MB each, one after another, through a window of a quarter of the file."""
    count = 100_000
    table = {"label": np.arange(count) * 10 // count, "payload": [b"x" * 640] * count}
    dataset = af.open(write(tmp_path / "a.arrow", table, rows=1000))

    def classes_in_a_batch(rows):
        # The exponential of the entropy: 1 for a batch of one class, 10 for an even mix.
        shares = [np.bincount(batch["label"].to_numpy()) / 250 for batch in rows.batch(250).loader("arrow")]
        return np.mean([np.exp(-np.sum(share[share > 0] * np.log(share[share > 0]))) for share in shares])

    assert classes_in_a_batch(dataset) == 1
    assert classes_in_a_batch(dataset.shuffle(0)) > 9.6
    assert classes_in_a_batch(dataset.shuffle(0, window="16MB")) > 6
