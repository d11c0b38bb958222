"""Looking back at a run: any batch again, where its rows came from, and where the time went."""

import collections
import json
import pickle
import time

import arrowfeed as af
import pyarrow as pa
import pytest
from rank_support import loaders, steps
from support import numbers, read, write


def documents(folder, name, first):
    """Two files whose tokens are the number of their document. No document is 0, which is the padding."""
    files = []
    for start in (first, first + 15):
        ids = range(start, start + 15)
        tokens = pa.array([[row] * (1 + row % 6) for row in ids], pa.list_(pa.int32()))
        files.append(write(folder / f"{name}{start}.parquet", {"id": ids, "input_ids": tokens}, 4))
    return af.open(files)


def packed(rows, mode):
    return rows.filter("id % 4 != 0").select("input_ids").shuffle(2).pack(8, mode=mode)


PIPELINES = {
    "plain": lambda a, b: a.batch(4),
    "filter and shuffle": lambda a, b: a.filter("id % 3 != 0").shuffle(1).batch(4),
    "cache": lambda a, b: a.filter("id % 3 != 0").map(y="id + 1").cache().filter("y > 5").cache().shuffle(1).batch(4),
    "concat and sample": lambda a, b: af.concat([a, b]).sample(25, replace=True).batch(4),
    "pack": lambda a, b: packed(a, "split").batch(2),
    "computed pack": lambda a, b: packed(a.map(input_ids="array_reverse(input_ids)"), "split").batch(2),
    "fit": lambda a, b: packed(a, "fit").batch(2),
    "mix of packs": lambda a, b: af.mix([packed(a, "split"), packed(b, "fit")], [1, 2]).batch(2),
    "batch_by_tokens": lambda a, b: a.shuffle(1).batch_by_tokens("input_ids", 16),
}


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_lineage_names_the_documents_of_each_batch(pipeline, remainder, tmp_path):
    batched = PIPELINES[pipeline](documents(tmp_path, "a", 1), documents(tmp_path, "b", 101))
    ranks = loaders(batched, 4, remainder=remainder)
    stored = {str(path): read(path)["id"].to_pylist() for path in tmp_path.glob("*.parquet")}
    for epoch in (0, 1):
        told, seen = collections.defaultdict(set), collections.defaultdict(set)
        for row in ranks[1].lineage(epoch):
            told[row["step"], row["rank"]].add(stored[row["file"]][row["row"]])
        for step, batches in enumerate(steps(ranks)):
            for rank, batch in enumerate(batches):
                for row in (row for row in batch if not row.get("is_padding")):
                    seen[step, rank] |= set(row["input_ids"]) - {0}
        assert told == seen != {}


def test_lineage_is_a_dataset_to_query_and_pickle(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    pickled = pickle.dumps(numbers(12).batch(2).loader().lineage())
    monkeypatch.setenv("WORLD_SIZE", "3")
    lineage = pickle.loads(pickled)
    assert [(field.name, str(field.type)) for field in lineage.schema] == [
        ("step", "int64"),
        ("rank", "int64"),
        ("file", "string"),
        ("row", "int64"),
    ]
    spike = af.sql("select rank, file, row from lineage where step = 2", lineage=lineage)
    assert [tuple(row.values()) for row in spike] == [(0, None, 8), (0, None, 9), (1, None, 10), (1, None, 11)]


def test_lineage_runs_no_function():
    rows = numbers(6).map(lambda row: 1 / 0, schema={"y": "int64"})
    assert rows.batch(2).loader().lineage()["row"].to_pylist() == list(range(6))


def jitter(batch, rng):
    return [
        *(batch[name].to_pylist() if hasattr(batch, "schema") else batch[name].tolist() for name in "xy"),
        rng.random(),
    ]


@pytest.mark.parametrize("framework", ["numpy", "arrow"])
def test_batch_at_rebuilds_any_batch_with_its_draws(framework):
    batched = numbers(22).shuffle(1).map(x="id", y=af.random.normal()).batch(3)
    loader = batched.loader(framework, rank=1, world_size=2, transform=jitter)
    epochs = [list(loader), list(loader)]
    state = loader.state_dict()
    assert [[loader.batch_at(step, epoch) for step in range(4)] for epoch in (0, 1)] == epochs
    assert loader.batch_at(-1) == epochs[0][3]
    assert loader.state_dict() == state
    with pytest.raises(af.RowIndexError, match="4 steps"):
        loader.batch_at(4)


def test_each_batch_has_its_own_generator_which_a_resume_keeps():
    def ranks(state=None, seed=0):
        return loaders(numbers(12).batch(2), 2, state, seed=seed, transform=lambda batch, rng: rng.random())

    draws = [list(loader) for seed in (0, 1) for loader in ranks(seed=seed) for _ in range(2)]
    assert len({draw for epoch in draws for draw in epoch}) == 24
    first = ranks()[0]
    next(iter(first))
    assert list(ranks(first.state_dict())[0]) == draws[0][1:]


@pytest.mark.parametrize("error", [StopIteration(), KeyError("x")], ids=repr)
def test_a_failing_transform_never_ends_the_epoch_quietly(error):
    def fragile(batch, rng):
        raise error

    batches = iter(numbers(4).batch(2).loader(transform=fragile))
    with pytest.raises(af.FunctionError, match="fragile") as raised:
        next(batches)
    assert raised.value.__cause__ is error
    with pytest.raises(af.FunctionError):
        next(batches)


def test_a_transform_must_return_something():
    with pytest.raises(af.FunctionError, match="None"):
        list(numbers(4).batch(2).loader(transform=lambda batch, rng: None))


@pytest.mark.parametrize("slowest", ["compute slow", "transform"])
def test_stats_name_the_slowest_stage(slowest):
    def pause(stage):
        time.sleep(0.15 * (stage == slowest))

    def slow(row):
        pause("compute slow")
        return {"y": 1}

    rows = numbers(4).map(quick="id + 1").map(slow, schema={"y": "int8"})
    loader = rows.batch(1).loader(threads=1, transform=lambda batch, rng: pause("transform") or batch)
    assert (loader.stats()["batches"], loader.stats()["slowest"]) == (0, None)
    list(loader)
    stats = json.loads(json.dumps(loader.stats()))
    assert (stats["batches"], stats["slowest"]) == (4, slowest)
    assert stats["stages"][slowest] >= 0.6 and stats["waited_seconds"] > 0
    assert list(stats["stages"].values()) == sorted(stats["stages"].values(), reverse=True)
    assert {"read", "compute quick", "compute slow", "transform"} <= stats["stages"].keys()
