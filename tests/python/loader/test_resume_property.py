"""Random pipelines, resumed from every step under other world sizes, batch sizes and thread counts."""

import pickle
import random

import arrowfeed as af
import pyarrow as pa
import pytest
from rank_support import epoch_rows, loaders, rows_of, steps
from support import assert_lists, write

PIPELINES = 20


def source(pick, folder, number):
    """Documents whose tokens tell which one they are."""
    ids = range(100 * number, 100 * number + pick.randint(14, 24))
    tokens = [[10 * row + place for place in range(pick.randint(1, 7))] for row in ids]
    table = pa.table({"id": ids, "input_ids": pa.array(tokens, pa.list_(pa.int32()))})
    suffix = pick.choice([None, "arrow", "parquet"])
    if suffix is None:
        return af.from_arrow(table)
    cut = pick.randrange(1, len(table))
    halves = [table[:cut], table[cut:]]
    return af.open([write(folder / f"{number}-{part}.{suffix}", rows, 5) for part, rows in enumerate(halves)])


def part(pick, folder, number, packed):
    rows = source(pick, folder, number)
    verbs = [
        lambda rows: rows.filter(f"id % {pick.randint(3, 5)} != 1"),
        lambda rows: rows.filter(lambda row: row["id"] % 7 != 3),
        lambda rows: rows.shuffle(pick.randrange(100)),
        lambda rows: rows.shuffle(pick.randrange(100)),
        lambda rows: rows.skip(1),
        lambda rows: rows.cache(),
    ]
    for verb in pick.sample(verbs, pick.randint(1, 3)):
        rows = verb(rows)
    if packed:
        return rows.select("input_ids").pack(8, mode=pick.choice(["split", "fit"]), shift=pick.random() < 0.3)
    return rows.sample(12, replace=True, seed=pick.randrange(100)) if pick.random() < 0.2 else rows


def pipeline(seed, folder):
    pick = random.Random(seed)
    # Any four seeds in a row have each combination of the two.
    packed, mixed = seed % 2 == 1, seed % 4 >= 2
    parts = [part(pick, folder, number, packed) for number in range(pick.randint(2, 3) if mixed else 1)]
    rows = af.mix(parts, [pick.uniform(0.5, 3) for _ in parts], rows=pick.randint(15, 30)) if mixed else parts[0]
    if mixed and not packed and pick.random() < 0.5:
        rows = rows.filter("id % 6 != 2")
    verbs = [
        lambda rows: rows.map(u=af.random.uniform(), heads=af.random.coin()),
        lambda rows: rows.map(n=af.random.normal() + af.random.choice([10.0, 20.0])),
        lambda rows: rows.map(lambda row, rng: {"r": int(rng.integers(1 << 60))}),
        lambda rows: rows.shuffle(pick.randrange(100)),
        lambda rows: rows.repeat(2),
    ]
    for verb in pick.sample(verbs, pick.randint(1, 3)):
        rows = verb(rows)
    return rows


def arrangement(pick, rows, state=None):
    return loaders(rows.batch(pick.randint(1, 5)), pick.randint(1, 4), state, threads=pick.randint(1, 3))


@pytest.mark.parametrize("seed", range(PIPELINES))
def test_a_resumed_run_sees_what_an_unbroken_one_does(seed, tmp_path):
    rows, pick = pipeline(seed, tmp_path), random.Random(-seed)
    unbroken = [epoch_rows(rows, epoch) for epoch in range(3)]
    assert len(unbroken[0]) == len(rows) > 0
    rebuilt = pickle.loads(pickle.dumps(rows))
    first = loaders(rows.batch(pick.randint(2, 4)), pick.randint(2, 3), threads=2)

    for epoch in range(2):
        seen, stops = [], [(0, first[0].state_dict())]
        for step in steps(first):
            seen += rows_of([step])
            stops.append((len(seen), first[0].state_dict()))
            assert all(loader.state_dict() == stops[-1][1] for loader in first[: len(step)])
        assert_lists(seen, unbroken[epoch], f"epoch {epoch}")

        for count, state in stops:
            resumed = arrangement(pick, rebuilt, state)
            assert_lists(rows_of(steps(resumed)), unbroken[epoch][count:], f"epoch {epoch} from row {count}")
        assert_lists(rows_of(steps(resumed)), unbroken[epoch + 1], f"the epoch after {epoch}")


@pytest.mark.parametrize("seed", range(4))
def test_a_run_may_be_stopped_after_each_step(seed, tmp_path):
    rows, pick = pipeline(seed, tmp_path), random.Random(seed)
    seen, state = [], None
    while step := next(steps(ranks := arrangement(pick, rows, state)), None):
        seen += rows_of([step])
        state = ranks[0].state_dict()
    assert_lists(seen, epoch_rows(rows))


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize("seed", range(4))
def test_the_other_remainders_differ_only_in_the_last_step(seed, remainder, tmp_path):
    rows = pipeline(seed, tmp_path)
    [first] = loaders(rows.batch(1), 1)
    for rest in (epoch_rows(rows)[count:] for count, _ in zip(range(1, 4), first, strict=False)):
        seen = rows_of(steps(loaders(rows.batch(2), 3, first.state_dict(), remainder=remainder)))
        assert len(seen) % 3 == 0
        if remainder == "pad":
            assert_lists([row for row in seen if not row.pop("is_padding")], rest)
        else:
            assert_lists(seen, rest[: len(rest) - len(rest) % 3])


def test_batches_by_tokens_resume_on_any_number_of_ranks(tmp_path):
    batched = source(random.Random(0), tmp_path, 0).shuffle(1).batch_by_tokens("input_ids", 12)

    def batches(ranks):
        return [batch for step in steps(ranks) for batch in step]

    unbroken, first, count = batches(loaders(batched, 1)), loaders(batched, 2), 0
    assert len(unbroken) > 4
    for step in steps(first):
        count += len(step)
        for world_size in (1, 3):
            assert batches(loaders(batched, world_size, first[0].state_dict())) == unbroken[count:]
