"""Interleaving by weight."""

import itertools
import math
import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from rank_support import column, epoch_rows
from support import ids, numbers


def source(number, count):
    return af.from_dict({"id": np.arange(count) + 1000 * number})


def from_source(number, rows):
    return [row for row in rows if row // 1000 == number]


@pytest.mark.parametrize(
    "weights", [[1], [1, 1], [0.7, 0.3], [1000, 1], [5, 0, 2], [math.pi, math.e, 1, 0.01], range(1, 18)], ids=str
)
def test_every_prefix_keeps_the_weights(weights):
    mixed = af.mix([source(number, 50) for number in range(len(weights))], weights, rows=3000)
    origins = np.array(ids(mixed)) // 1000
    assert len(origins) == len(mixed) == 3000
    for number, weight in enumerate(weights):
        excess = np.cumsum(origins == number) - np.arange(1, 3001) * weight / sum(weights)
        assert np.abs(excess).max() <= (math.ceil(math.log2(len(weights))) if weight else 0)


def test_an_epoch_has_all_rows_added_up():
    assert len(af.mix([source(0, 30), source(1, 4)], [1, 1])) == 34


def test_each_source_goes_on_where_it_stopped_into_its_own_next_epoch():
    parts = [source(0, 30).shuffle(1), source(1, 4).shuffle(2)]
    mixed = pickle.loads(pickle.dumps(af.mix(parts, [2, 1], rows=25)))
    seen = [row for epoch in range(3) for row in column(epoch_rows(mixed, epoch))]
    for number, part in enumerate(parts):
        own = itertools.chain.from_iterable(column(epoch_rows(part, epoch)) for epoch in itertools.count())
        taken = from_source(number, seen)
        assert len(taken) == (50, 25)[number]
        assert taken == list(itertools.islice(own, len(taken)))


def test_a_filter_after_a_mix_acts_as_if_before_it():
    parts = [source(0, 30).shuffle(1), source(1, 12).shuffle(2)]
    before = af.mix([part.filter("id % 3 = 0") for part in parts], [2, 1])
    assert ids(af.mix(parts, [2, 1]).filter("id % 3 = 0")) == ids(before)


def test_columns_match_by_name():
    mixed = af.mix([af.from_dict({"a": [1], "b": ["x"]}), af.from_dict({"b": ["y"], "a": [2]})], [1, 1])
    assert sorted((row["a"], row["b"]) for row in mixed) == [(1, "x"), (2, "y")]


def test_mixes_nest():
    inner = af.mix([source(0, 9), source(1, 9)], [1, 3])
    origins = np.array(ids(af.mix([inner, source(2, 9)], [1, 1], rows=400))) // 1000
    np.testing.assert_allclose(np.bincount(origins), [50, 150, 200], atol=1)


def test_packing_first_weighs_tokens_and_packing_after_is_refused():
    short, long = (af.from_arrow(pa.table({"input_ids": [[token] * size] * 40})) for token, size in ((1, 2), (2, 50)))
    tokens = np.array(af.mix([short.pack(8), long.pack(8)], [1, 1], rows=20)["input_ids"].to_pylist())
    assert (tokens == 1).sum() == (tokens == 2).sum() == 80
    with pytest.raises(af.InvalidError, match="pack"):
        af.mix([short, long], [1, 1]).pack(8)


def test_an_empty_source_needs_a_weight_of_zero():
    parts = [numbers(3), numbers(3).filter("id < 0")]
    assert ids(af.mix(parts, [1, 0])) == [0, 1, 2]
    with pytest.raises(af.Error, match="empty|no rows"):
        ids(af.mix(parts, [1, 1]))


@pytest.mark.parametrize(
    "weights", [[1], [1, 1, 1], [0, 0], [1, -1], [1, math.nan], [1, math.inf], [1, 10**400], [1, "2"], 1]
)
def test_wrong_weights_are_refused(weights):
    with pytest.raises(af.InvalidError, match="weight"):
        af.mix([numbers(3), numbers(3)], weights)


@pytest.mark.parametrize(
    "datasets", [[], numbers(1), [[1]], [numbers(2).batch(1)]], ids=["none", "one", "list", "batch"]
)
def test_wrong_sources_are_refused(datasets):
    with pytest.raises(af.InvalidError, match="mix|batch"):
        af.mix(datasets, [1])
