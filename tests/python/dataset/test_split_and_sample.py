"""`split` and `sample` draw with the right chances. Seeds are fixed, so no bound is met by luck."""

import itertools
import math
import pickle
from collections import Counter

import arrowfeed as af
import numpy as np
import pytest
from support import epoch_ids, ids, numbers, write


def assert_chances(counts, chances, draws):
    """Each count is within 4.5 standard deviations of a binomial's mean."""
    assert counts.keys() <= chances.keys()
    for key, chance in chances.items():
        assert abs(counts[key] - draws * chance) <= 4.5 * math.sqrt(draws * chance * (1 - chance)), (key, counts)


def epochs(dataset, count):
    loader = dataset.batch(1000).loader()
    return [epoch_ids(loader) for _ in range(count)]


@pytest.mark.parametrize("rows", [0, 1, 7, 1001])
@pytest.mark.parametrize("fractions", [[1], [0.8, 0.2], [0.7, 0.2, 0.1], [1 / 3] * 3], ids=len)
def test_parts_are_disjoint_complete_and_in_order(rows, fractions):
    parts = [ids(part) for part in numbers(rows).split(fractions, seed=1)]
    assert sorted(itertools.chain(*parts)) == list(range(rows))
    assert all(part == sorted(part) for part in parts)
    assert np.cumsum(list(map(len, parts))).tolist() == np.round(np.cumsum(fractions) * rows).tolist()


@pytest.mark.parametrize("stratify", [None, "kind"])
def test_every_row_is_as_likely_to_be_held_out(stratify):
    rows = numbers(12).map(kind="id % 2")
    counts = Counter(
        row for seed in range(200) for row in ids(rows.split([2 / 3, 1 / 3], seed=seed, stratify=stratify)[1])
    )
    assert_chances(counts, dict.fromkeys(range(12), 1 / 3), 200)


def test_a_split_after_a_shuffle_holds_the_same_rows_in_every_epoch():
    expected = ids(numbers(200).split([0.75, 0.25], seed=4)[1])
    first, second = epochs(numbers(200).shuffle(9).split([0.75, 0.25], seed=4)[1], 2)
    assert first != second
    assert sorted(first) == sorted(second) == expected


@pytest.mark.parametrize("names", [["a", "b", None, "rare"], [7, -1, None, 0]], ids=["text", "numbers"])
def test_each_class_is_split_to_within_a_row(names):
    labels = [name for name, size in zip(names, (700, 251, 48, 1), strict=True) for _ in range(size)]
    np.random.default_rng(0).shuffle(labels)
    fractions = [0.7, 0.2, 0.1]
    parts = af.from_dict({"id": range(1000), "label": labels}).split(fractions, stratify="label")
    assert sorted(itertools.chain(*map(ids, parts))) == list(range(1000))
    for part, fraction in zip(parts, fractions, strict=True):
        found = Counter(part["label"].to_pylist())
        assert all(abs(found[name] - size * fraction) <= 1 for name, size in Counter(labels).items())


def test_many_small_classes_still_fill_the_small_part():
    held_out = numbers(900).map(label="id / 3").split([0.9, 0.1], stratify="label")[1]
    assert 70 <= len(held_out) <= 110


def test_a_sample_is_new_in_each_epoch_and_decided_by_its_seed():
    first, second = epochs(numbers(1000).sample(50, seed=1), 2)
    assert len(set(first)) == len(set(second)) == 50
    assert set(first) != set(second)
    assert first == ids(numbers(1000).sample(50, seed=1)) != sorted(first)
    assert ids(numbers(1000).sample(50, seed=2)) not in (first, second)
    assert sorted(ids(numbers(50).sample(50))) == list(range(50))
    assert ids(numbers(50).sample(0)) == []


def weighted(weights):
    return af.from_dict({"id": range(len(weights)), "w": weights})


@pytest.mark.parametrize("weights", [None, "w", af.col("w") * 1e-300], ids=["even", "sql", "tiny"])
def test_with_replacement_rows_come_in_proportion(weights):
    given = [0, 1, 2, 5, 0, 12]
    shares = np.ones(6) if weights is None else np.array(given)
    drawn = ids(weighted(given).sample(20_000, weights=weights, replace=True))
    assert_chances(Counter(drawn), dict(enumerate(shares / shares.sum())), 20_000)


@pytest.mark.parametrize("weights", [None, "w"])
def test_without_replacement_each_draw_is_among_the_rows_left(weights):
    given = [1, 2, 0, 7]
    shares = given if weights else [1] * 4
    total = sum(shares)
    chances = {
        (a, b): shares[a] / total * shares[b] / (total - shares[a]) for a, b in itertools.permutations(range(4), 2)
    }
    drawn = ids(weighted(given).sample(2, weights=weights).repeat(1500))
    assert_chances(Counter(zip(drawn[::2], drawn[1::2], strict=True)), chances, 1500)


def test_a_filter_after_a_sample_acts_before_it():
    assert ids(numbers(100).sample(10).filter("id < 30")) == ids(numbers(100).filter("id < 30").sample(10))


@pytest.mark.parametrize("bad", [-1.0, math.nan, math.inf, None])
def test_a_bad_weight_names_its_row(bad, tmp_path):
    source = af.open(write(tmp_path / "a.parquet", {"w": [1.0, 1.0, bad, 1.0]}))
    with pytest.raises(af.Error, match="weight") as raised:
        source.sample(1, weights="w").to_arrow()
    assert raised.value.row == 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda: numbers(3).sample(4),
        lambda: numbers(0).sample(1, replace=True),
        lambda: weighted([0, 1, 0]).sample(2, weights="w"),
        lambda: weighted([0, 0]).sample(1, weights="w", replace=True),
    ],
    ids=["too-few", "none", "too-few-weighted", "no-weight"],
)
def test_too_few_rows(draw):
    with pytest.raises((af.InvalidError, af.DataError)):
        draw().to_arrow()


DRAWS = {
    "split": lambda rows: rows.split(np.array([0.5, 0.5]), seed=3)[1].shuffle(),
    "stratified": lambda rows: rows.split((share for share in (0.2, 0.8)), seed=3, stratify="w")[0],
    "sample": lambda rows: rows.sample(9, seed=3),
    "weighted": lambda rows: rows.sample(90, weights=af.col("w") + 1, replace=True, seed=3),
}


@pytest.mark.parametrize("draw", DRAWS)
def test_pickling_and_threads_change_no_row(draw, monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", "1")
    rows = DRAWS[draw](weighted([n % 3 for n in range(60)]))
    expected = epochs(rows, 2)
    monkeypatch.setenv("ARROWFEED_THREADS", "3")
    assert epochs(pickle.loads(pickle.dumps(rows)), 2) == expected


WRONG = {
    "sum": (lambda rows: rows.split([0.8, 0.1]), af.InvalidError),
    "counts": (lambda rows: rows.split([80, 20]), af.InvalidError),
    "negative": (lambda rows: rows.split([1.5, -0.5]), af.InvalidError),
    "nan": (lambda rows: rows.split([math.nan, 1]), af.InvalidError),
    "no-parts": (lambda rows: rows.split([]), af.InvalidError),
    "one-number": (lambda rows: rows.split(0.8), af.ArgumentTypeError),
    "stratify": (lambda rows: rows.split([1], stratify="ID"), af.ColumnError),
    "fraction-of-rows": (lambda rows: rows.sample(0.5), af.ArgumentTypeError),
    "weights-column": (lambda rows: rows.sample(1, weights="W"), af.ColumnError),
    "weights-text": (lambda rows: rows.sample(1, weights="text"), af.InvalidError),
    "weights-list": (lambda rows: rows.sample(1, weights=[1, 2]), af.ArgumentTypeError),
    "copies in a concat": (
        lambda rows: af.concat([rows.repeat(5), rows]).shuffle(0).split([0.5, 0.5]),
        af.InvalidError,
    ),
    "copies in a limit": (lambda rows: rows.sample(9, replace=True).limit(5).split([0.5, 0.5]), af.InvalidError),
    "copies in a sample": (lambda rows: af.mix([rows, rows], [1, 9]).sample(2).split([0.5, 0.5]), af.InvalidError),
    "pack": (lambda rows: rows.sample(1).pack(2), af.InvalidError),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_argument_fails_at_the_call(case):
    call, error = WRONG[case]
    with pytest.raises(error):
        call(af.from_dict({"id": [0, 1], "text": ["a", "b"], "tokens": [[1], [2]]}))
