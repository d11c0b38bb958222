"""Keyed draws: their distributions, and what they do and do not depend on."""

import functools
import math
import pickle
from statistics import NormalDist

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from rank_support import column, epoch_rows, loaders, rows_of, steps
from support import numbers, read

MANY = 20_000


def drawn(expression, count=MANY):
    return numbers(count).map(x=expression)["x"].to_numpy()


def assert_uniform(values):
    """Kolmogorov and Smirnov's test, at a level of about one in a million."""
    assert np.abs(np.sort(values) - (np.arange(len(values)) + 0.5) / len(values)).max() < 2.7 / math.sqrt(len(values))


def assert_share(hits, chance):
    assert abs(hits.mean() - chance) <= 5 * math.sqrt(chance * (1 - chance) / len(hits))


def with_rng(row, rng):
    return {"x": rng.random()}


DRAWERS = {"expression": lambda rows: rows.map(x=af.random.uniform()), "function": lambda rows: rows.map(with_rng)}
each_drawer = pytest.mark.parametrize("draw", DRAWERS.values(), ids=DRAWERS)


def by_id(rows):
    return {row["id"]: row["x"] for row in rows}


@pytest.mark.parametrize("expression", [af.random.uniform(-2, 6), "random_uniform(-2, 6)"], ids=["python", "sql"])
def test_uniform(expression):
    values = drawn(expression)
    assert values.dtype == np.float64 and values.min() >= -2 and values.max() < 6
    assert_uniform((values + 2) / 8)


def test_normal():
    assert_uniform([NormalDist(3, 2).cdf(value) for value in drawn(af.random.normal(3, 2))])


@pytest.mark.parametrize("p", [0, 0.01, 0.5, 1])
def test_coin(p):
    values = drawn(af.random.coin(p))
    assert values.dtype == bool
    assert_share(values, p)


@pytest.mark.parametrize("weights", [None, [5, 0, 1]])
def test_choice(weights):
    values = drawn(af.random.choice(["a", "b", "c"], weights=weights))
    for item, weight in zip("abc", weights or [1, 1, 1], strict=True):
        assert_share(values == item, weight / sum(weights or [3]))


def test_parameters_may_be_columns():
    rows = af.from_dict({"id": range(200), "items": [[row, -row] for row in range(200)], "w": [[0, 1]] * 200}).map(
        u=af.random.uniform("id", af.col("id") + 1),
        n=af.random.normal("id", 0),
        c=af.random.coin(af.col("id") % 2),
        k=af.random.choice("items", weights="w"),
    )
    assert [(int(row["u"]), row["n"], row["c"], -row["k"]) for row in rows] == [(i, i, i % 2, i) for i in range(200)]


def test_rows_operators_epochs_and_seeds_are_independent():
    rows = numbers(4000).map(a=af.random.uniform(), b=af.random.uniform()).map(c=af.random.uniform())
    runs = [epoch_rows(rows, epoch, seed=seed) for epoch, seed in ((0, 0), (1, 0), (0, 1))]
    series = [column(run, name) for run in runs for name in "abc"]
    series.append(np.roll(series[0], 1))
    assert np.abs(np.corrcoef(series) - np.eye(10)).max() < 5 / math.sqrt(4000)


@each_drawer
@pytest.mark.parametrize(
    "copies",
    [
        lambda draw: draw(af.from_dict({"id": [7] * 64})),
        lambda draw: draw(numbers(1).repeat(64)),
        lambda draw: draw(numbers(1)).repeat(64),
        lambda draw: draw(numbers(1).gather([0] * 64)),
        lambda draw: draw(numbers(1).sample(64, replace=True)),
        lambda draw: draw(af.concat([numbers(32)] * 2)),
        lambda draw: af.concat([draw(numbers(32))] * 2),
        lambda draw: draw(af.mix([numbers(2)] * 2, [1, 1], rows=64)),
        lambda draw: af.mix([draw(numbers(2))] * 2, [1, 1], rows=64),
    ],
    ids=["stored", "repeat", "then-repeat", "gather", "sample", "concat", "then-concat", "mix", "then-mix"],
)
def test_each_copy_of_a_row_has_its_own_draw_and_another_in_the_next_epoch(copies, draw):
    rows = copies(draw)
    assert len({row["x"] for epoch in (0, 1) for row in epoch_rows(rows, epoch)}) == 128


@each_drawer
def test_seed_one_in_epoch_zero_is_not_seed_zero_in_epoch_one(draw):
    one, other = epoch_rows(draw(numbers(50).shuffle(1)), 0), epoch_rows(draw(numbers(50).shuffle(0)), 1)
    assert column(one) != column(other)
    assert not set(column(one, "x")) & set(column(other, "x"))


@each_drawer
def test_the_seed_is_the_last_shuffles_unless_given(draw):
    rows = draw(numbers(20))
    assert by_id(rows) == by_id(epoch_rows(rows, seed=0)) == by_id(epoch_rows(rows.shuffle(5), seed=0))
    assert by_id(rows.shuffle(1).shuffle(5)) == by_id(epoch_rows(rows, seed=5)) != by_id(rows)


@each_drawer
def test_a_draw_stays_with_its_row(draw, tmp_path):
    rows = draw(numbers(40))
    expected = by_id(rows)
    rows.write_parquet(tmp_path / "a.parquet")
    others = [
        rows_of(steps(loaders(rows.batch(3), 4, threads=3))),
        pickle.loads(pickle.dumps(rows)),
        read(tmp_path / "a.parquet").to_pylist(),
        af.sql("select id, x from t", t=rows),
        [rows[17]],
        draw(numbers(40).filter("id % 3 = 1")),
        rows.filter("id % 3 = 1"),
        draw(numbers(40).skip(5).limit(9)),
        draw(numbers(40).shard(index=1, count=3)),
        draw(numbers(40).map(y="id + 1")),
    ]
    for number, other in enumerate(map(by_id, others)):
        assert other and other.items() <= expected.items(), number


def test_dropping_one_random_column_changes_no_other():
    rows = numbers(9).map(y=af.random.normal(), x=af.random.uniform())
    assert by_id(rows.drop("y")) == by_id(rows)


def test_one_expression_used_twice_is_one_draw():
    u = af.random.uniform()
    rows = numbers(50).map(a=u, b=u * 2, c=u.alias("other"), zero=u - u, d=af.random.uniform())
    for row in [*rows, *pickle.loads(pickle.dumps(rows))]:
        assert row["a"] == row["b"] / 2 == row["c"] != row["d"]
        assert row["zero"] == 0


@each_drawer
@pytest.mark.parametrize(
    "verb",
    [
        lambda rows: rows.filter("x > 0.5"),
        lambda rows: rows.map(y="x + 1").filter(lambda row: row["y"] > 1.5),
        lambda rows: rows.sort("x"),
        lambda rows: rows.cache(),
        lambda rows: rows.join(numbers(3), on="id"),
        lambda rows: rows.sample(2, weights="x"),
        lambda rows: rows.map(input_ids="make_array(x)").select("input_ids").pack(2),
    ],
    ids=["filter", "derived", "sort", "cache", "join", "sample", "pack"],
)
def test_what_is_computed_once_refuses_a_random_column(verb, draw):
    with pytest.raises(af.InvalidError, match="random"):
        verb(draw(numbers(5)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: af.random.uniform(2, 1),
        lambda: af.random.uniform(0, math.inf),
        lambda: af.random.normal(std=-1),
        lambda: af.random.coin(1.5),
        lambda: af.random.coin(None),
        lambda: af.random.choice([]),
        lambda: af.random.choice({1, 2}),
        lambda: af.random.choice([1, "a"]),
        lambda: af.random.choice([1, 2], weights=[1]),
        lambda: af.random.choice([1, 2], weights=[0, 0]),
        lambda: af.random.choice([1, 2], weights=[2, -1]),
        lambda: numbers(3).map(x=af.random.choice("id")),
    ],
)
def test_wrong_parameters_fail_at_the_call(call):
    with pytest.raises(af.InvalidError):
        call()


def test_a_wrong_parameter_in_a_column_names_its_row():
    with pytest.raises(af.Error) as raised:
        drawn(af.random.coin("id"), 3)
    assert raised.value.row == 2


def test_the_generator_of_a_function_is_uniform_and_leaves_no_column():
    rows = numbers(2000).map(lambda row, *, rng: {"x": rng.random(), "keys": list(row)})
    assert rows.schema.names == ["id", "x", "keys"]
    assert rows[0]["keys"] == ["id"]
    assert_uniform(rows["x"].to_numpy())


def test_two_functions_get_different_generators():
    rows = numbers(20).map(with_rng).rename(x="first").map(with_rng, inputs=[], schema=pa.schema({"x": pa.float64()}))
    assert all(row["first"] != row["x"] for row in rows)


def test_a_generator_that_the_caller_bound_is_kept():
    rows = numbers(3).map(functools.partial(lambda row, rng: {"x": rng}, rng="mine"))
    assert rows.cache()["x"].to_pylist() == ["mine"] * 3


def test_a_failure_with_a_generator_names_its_row():
    def fragile(row, rng):
        return {"x": 1 / (row["id"] - 2)}

    with pytest.raises(af.FunctionError, match="ZeroDivisionError") as raised:
        numbers(5).map(fragile)
    assert raised.value.row == 2


@pytest.mark.parametrize(("verb", "options"), [("filter", {}), ("flat_map", {}), ("map", {"batched": True})])
def test_only_a_row_map_gets_a_generator(verb, options):
    with pytest.raises(af.InvalidError, match="rng"):
        getattr(numbers(3), verb)(with_rng, **options)
