"""What a verb does to the epochs of the shuffle, sample or mix before it."""

import arrowfeed as af
import pytest


def numbers(count, first=0):
    return af.from_dict({"x": list(range(first, first + count))})


def epochs(dataset, count=2):
    loader = dataset.batch(1000).loader("arrow")
    return [[row for batch in loader for row in batch.to_pylist()] for _ in range(count)]


ONCE = {
    "explode": lambda rows: rows.map(pair="[x, x + 100]").explode("pair"),
    "flat_map": lambda rows: rows.flat_map(lambda row: [row, row]),
    "distinct": lambda rows: rows.distinct(),
    "join": lambda rows: rows.join(numbers(20), "x"),
}


@pytest.mark.parametrize("verb", ONCE)
def test_a_shuffle_goes_on_after_a_verb_that_runs_once(verb):
    dataset = ONCE[verb](numbers(30).shuffle(7))
    first, second = epochs(dataset)
    assert first != second
    assert sorted(first, key=str) == sorted(second, key=str)
    assert dataset.batch(1).loader().state_dict()["seed"] == 7


@pytest.mark.parametrize("verb", ["explode", "flat_map"])
def test_a_mix_is_not_frozen(verb):
    with pytest.raises(af.InvalidError, match="each dataset first"):
        ONCE[verb](af.mix([numbers(10), numbers(10, 100)], [1, 1], rows=4))


def test_a_limit_keeps_the_order_of_an_unshuffled_mix():
    first, second = epochs(af.mix([numbers(50), numbers(50, 100)], [9, 1]).limit(20))
    assert first == second


@pytest.mark.parametrize("rows", [numbers(8), numbers(8).filter("x > 1"), numbers(8).skip(2).shuffle(3)])
def test_a_cache_changes_no_draw(rows):
    assert epochs(rows.cache().map(u=af.random.uniform())) == epochs(rows.map(u=af.random.uniform()))


def test_labels_after_a_sample_cover_later_epochs():
    sampled = af.from_dict({"pet": ["cat", "dog", "emu"]}).sample(1).encode_labels("pet")
    assert sampled.label_names("pet") == ["cat", "dog", "emu"]
    assert {rows[0]["pet"] for rows in epochs(sampled, 30)} == {0, 1, 2}


def test_what_would_leak_or_lose_borders_is_refused():
    with pytest.raises(af.InvalidError, match="leak"):
        numbers(10).sample(20, replace=True).split([0.5, 0.5])
    with pytest.raises(af.InvalidError, match="packed already"):
        af.from_dict({"input_ids": [[1, 2, 3], [4, 5, 6, 7, 8]]}).pack(4).pack(8)


def test_a_shard_of_an_unshuffled_mix_is_refused():
    with pytest.raises(af.InvalidError, match="shuffle the mix"):
        af.mix([numbers(4), numbers(4, 100)], [1, 1]).shard(index=0, count=2)
