"""Orders, draws and the state's format are stored formats: a checkpoint must resume alike in every later release.

A failure here means that saved states would go on with other samples. To pin a new case, run
`python -m plans.test_golden` in tests/python: it adds what is missing and never changes what is there.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rank_support import column, epoch_rows, loaders, rows_of, steps
from support import numbers

GOLDEN = Path(__file__).parents[1] / "golden"


def documents(first=0):
    """Each token is the number of its document."""
    tokens = [[row] * (1 + row * row % 11) for row in range(first, first + 20)]
    return af.from_arrow(pa.table({"input_ids": pa.array(tokens, pa.list_(pa.int32()))}))


def varied(count=40):
    """A column of each kind that a state's digest, or a window's size, treats in a way of its own."""
    ids = np.arange(count)
    text = pa.array([f"é{row}" * (row % 4) for row in range(count)], mask=ids % 5 == 0)
    columns = {"id": ids, "text": text, "bytes": text.cast(pa.large_binary()), "share": ids / 7, "ok": ids % 3 == 0}
    columns |= {"kind": pa.array(np.array(["cat", "dog"])[ids % 2]).dictionary_encode(), "day": ids.astype("M8[D]")}
    columns |= {"pair": pa.StructArray.from_arrays([ids, text], ["a", "b"])}
    return pa.table(columns | {"input_ids": [[row] * (row % 3 + 1) for row in range(count)]})


def epochs(dataset, name="id", **options):
    return [column(epoch_rows(dataset, epoch, **options), name) for epoch in (0, 1)]


def some_of(rows):
    return [rows.batch(8).loader().batch_at(step, epoch)["id"].tolist() for step, epoch in ((0, 0), (9999, 5))]


def batches_by_tokens(rows):
    [loader] = loaders(rows.batch_by_tokens("input_ids", 24), 1)
    return [[[row["input_ids"][0] for row in batch] for [batch] in steps([loader])] for _ in range(2)]


def mixed():
    parts = [numbers(count).map(id=f"id + {100 * part}").shuffle(part) for part, count in enumerate((7, 10, 4))]
    return af.mix(parts, [0.5, 0.3, 0.2])


def draws(expression, rows=None, **options):
    return epochs((numbers(6) if rows is None else rows).map(x=expression), "x", **options)


def transform_keys():
    ranks = loaders(numbers(4).batch(1), 2, seed=3, transform=lambda _, rng: int(rng.bit_generator.random_raw()))
    return [[list(loader) for loader in ranks] for _ in range(2)]


def replaced():
    rows = numbers(20).map(lambda row: {"y": 1 // (row["id"] % 4)}, schema={"y": "int64"})
    with pytest.warns(UserWarning):
        return epochs(rows, on_error="replace")


ORDERS = {
    "shuffle": lambda: epochs(numbers(20).shuffle(0)),
    "shuffle with the largest seed": lambda: epochs(numbers(9).shuffle(2**64 - 1)),
    "shuffle of many": lambda: some_of(numbers(1_000_003).shuffle(1)),
    "window": lambda: some_of(numbers(100_000).shuffle(1, window="64kB")),
    "window over many types": lambda: some_of(af.from_arrow(varied(90_000)).shuffle(1, window="1MB").select("id")),
    "shuffle, limit and repeat": lambda: epochs(numbers(20).shuffle(2).limit(6).repeat(2)),
    "split": lambda: [column(part) for part in numbers(20).split([0.5, 0.3, 0.2], seed=3)],
    "stratified split": lambda: [column(part) for part in numbers(20).map(k="id % 3").split([0.7, 0.3], stratify="k")],
    "sample": lambda: epochs(numbers(50).sample(10, seed=4)),
    "sample with replacement": lambda: epochs(numbers(8).sample(12, replace=True, seed=4)),
    "weighted sample": lambda: epochs(numbers(50).sample(10, weights="id", seed=4)),
    "weighted sample with replacement": lambda: epochs(numbers(8).sample(12, weights="id", replace=True, seed=4)),
    "mix": lambda: epochs(mixed()),
    "shard": lambda: epochs(numbers(20).shuffle(5).shard(index=1, count=3)),
    "pack": lambda: epochs(documents().shuffle(6).pack(12), "input_ids"),
    "pack to fit": lambda: epochs(documents().shuffle(6).pack(12, mode="fit", pad_id=-1), "input_ids"),
    "batch_by_tokens": lambda: batches_by_tokens(documents()),
    "shuffled batch_by_tokens": lambda: batches_by_tokens(documents().shuffle(7)),
    "padding": lambda: column(rows_of(steps(loaders(numbers(5).batch(1), 4, remainder="pad")))),
    "replacement": replaced,
}

DRAWS = {
    "uniform": lambda: draws(af.random.uniform(-1, 3)),
    "normal": lambda: draws(af.random.normal(2, 0.5)),
    "coin": lambda: draws(af.random.coin(0.4), numbers(16)),
    "choice": lambda: draws(af.random.choice(range(100))),
    "weighted choice": lambda: draws(af.random.choice([0, 1, 2], weights=[1, 2, 3]), numbers(16)),
    "in SQL": lambda: draws("random_uniform(0, 1)"),
    "another seed": lambda: draws(af.random.uniform(), seed=11),
    "two in one map": lambda: draws(af.random.uniform() + 10 * af.random.uniform()),
    "after another": lambda: draws(af.random.uniform(), numbers(6).map(y=af.random.coin())),
    "repeated rows": lambda: draws(af.random.uniform(), numbers(3).repeat(2)),
    "mixed rows": lambda: draws(af.random.uniform(), mixed().limit(6)),
    "packed rows": lambda: draws(af.random.uniform(), documents().shuffle(6).pack(20)),
    "rng": lambda: epochs(numbers(4).map(lambda _, rng: {"x": int(rng.bit_generator.random_raw()) >> 40}), "x"),
    "transform": lambda: (np.array(transform_keys(), np.uint64) >> np.uint64(40)).tolist(),
}


def from_parquet(folder):
    pq.write_table(varied(), folder / "varied.parquet")
    return af.open(folder / "varied.parquet")


# Each is given those rows.
IDENTITIES = {
    "a file": lambda rows: rows,
    "memory": lambda _: af.from_arrow(varied()),
    "a query": lambda rows: af.sql("select kind, sum(id) as id, avg(share) from rows group by kind", rows=rows),
    "filter and shuffle": lambda rows: rows.filter("ok").shuffle(3),
    "window": lambda _: af.from_arrow(varied()).shuffle(3, window="1kB"),
    "skip and limit": lambda rows: rows.skip(3).limit(9),
    "gather": lambda rows: rows.gather([5, 1, 5]),
    "split": lambda rows: rows.split([0.7, 0.3], seed=2, stratify="kind")[1],
    "sample": lambda rows: rows.sample(9, weights="share", replace=True, seed=2),
    "repeat and shard": lambda rows: rows.repeat(2).shard(index=1, count=3),
    "concat": lambda rows: af.concat([rows, rows.limit(2)]),
    "pack to fit": lambda rows: rows.select("input_ids").pack(5, mode="fit"),
    "batch_by_tokens": lambda rows: rows.select("input_ids").shuffle(1).batch_by_tokens("input_ids", 8),
}


def from_chats(folder, partition=""):
    """Tool arguments whose keys vary open as JSON columns. States of version 1 hold a digest of them as structs."""

    def chat(row):
        arguments = [{"city": f"town {row}", "days": row}, {"days": 0.5, "unit": None}, {"unit": "C"}][row % 3]
        call = {"type": "function", "function": {"name": "weather", "arguments": arguments}}
        messages = [{"role": "user", "content": f"day {row}?"}, {"role": "assistant", "content": None}]
        return {"id": row, "messages": [messages[0], messages[1] | {"tool_calls": [call]}]}

    path = folder / partition / "chats.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(chat(row)) + "\n" for row in range(40)))
    return af.open(folder if partition else path)


def of_other_types(count=1000):
    """More rows than a digest reads, of the types that `varied` lacks."""
    ids = pa.array(range(count), pa.int32(), mask=np.arange(count) % 9 == 0)
    columns = {"time": ids.cast("int64").cast(pa.timestamp("ms")), "clock": ids.cast(pa.time32("s"))}
    columns |= {"price": ids.cast(pa.decimal128(12, 2)), "four": ids.view(pa.binary(4)), "none": pa.nulls(count)}
    columns |= {"large": pa.array([2**64 - 1 - row for row in range(count)], pa.uint64()), "nan": [np.nan] * count}
    columns |= {"span": pa.array([(row, 1, 2) for row in range(count)], pa.month_day_nano_interval())}
    columns |= {"map": pa.array([[("a", row)] for row in range(count)], pa.map_(pa.string(), pa.int16()))}
    kinds = pa.array(np.arange(count) % 2, pa.int8())
    return af.from_arrow(pa.table(columns | {"union": pa.UnionArray.from_sparse(kinds, [ids, ids.cast("string")])}))


# Each is given a folder for its files.
SOURCES = {case: lambda folder, make=make: make(from_parquet(folder)) for case, make in IDENTITIES.items()} | {
    "other types": lambda _: of_other_types(),
    "chats": lambda folder: from_chats(folder).shuffle(1),
    "cached chats": lambda folder: from_chats(folder).filter("id > 3").cache().shuffle(1),
    "partitioned chats": lambda folder: from_chats(folder / "all", "year=2024"),
    "sorted chats": lambda folder: from_chats(folder).sort("id"),
}


def first_loader(case, folder):
    dataset = SOURCES[case](folder)
    batches = dataset if case == "batch_by_tokens" else dataset.batch(2)
    return batches.loader("arrow", rank=0, world_size=1)


def first_state(case, folder):
    return first_loader(case, folder).state_dict()


def identities_file(version):
    return f"identities-v{version}.json"


def corpus():
    parts = [documents().filter("length(input_ids) > 1").shuffle(1).pack(4), documents(50).pack(4).shuffle(2)]
    return af.mix(parts, [3, 1], rows=16).map(x=af.random.choice(range(1000))).select("input_ids", "x")


def stopped():
    """A state in the second epoch, and the rest of that epoch."""
    ranks = loaders(corpus().batch(3), 2)
    list(steps(ranks))
    rest = steps(ranks)
    next(rest)
    return {"state": ranks[0].state_dict(), "rest": rows_of(rest)}


def pinned(file):
    return json.loads((GOLDEN / file).read_text())


@pytest.mark.parametrize("case", ORDERS)
def test_orders(case):
    assert ORDERS[case]() == pinned("orders.json")[case]


@pytest.mark.parametrize("case", DRAWS)
def test_draws(case):
    # Logarithms and cosines may differ in their last bit between platforms.
    np.testing.assert_allclose(np.array(DRAWS[case](), float), np.array(pinned("draws.json")[case], float), rtol=1e-12)


@pytest.mark.parametrize("case", SOURCES)
def test_a_state_tells_datasets_apart_as_it_did(case, tmp_path):
    state = first_state(case, tmp_path)
    assert state == pinned(identities_file(state["version"]))[case]


@pytest.mark.parametrize("case", SOURCES)
def test_a_state_of_version_1_is_checked_and_loads(case, tmp_path):
    saved, loader = pinned(identities_file(1))[case] | {"position": 2}, first_loader(case, tmp_path)
    rows, digest = saved["data"][0]
    # What a query made of structs cannot be made again from JSON columns, so only its length is compared.
    other = [rows + 1, digest] if case == "sorted chats" else [rows, digest[::-1]]
    with pytest.raises(af.InvalidError, match="the data of source 1"):
        loader.load_state_dict(saved | {"data": [other, *saved["data"][1:]]})
    loader.load_state_dict(saved)
    assert loader.state_dict() == first_state(case, tmp_path) | {"position": 2}


def test_a_window_holds_the_same_rows_however_they_came_into_memory(tmp_path):
    rows = [{"id": row} | ({"text": "ab" * (row % 9)} if row > 3000 else {}) for row in range(9000)]
    streamed = af.from_iter(iter(rows))
    whole = streamed.to_arrow().combine_chunks()
    streamed.shuffle(1, window="20kB").save_plan(tmp_path / "plan.json")
    sources = [streamed, af.from_arrow(whole), af.from_arrow(pa.Table.from_batches(whole.to_batches(7)))]
    orders = [column(own.shuffle(1, window="20kB")) for own in sources]
    assert orders == [column(af.load_plan(tmp_path / "plan.json"))] * 3


def test_the_format_of_a_state():
    now = stopped()
    assert now == pinned("states.json")[f"version {now['state']['version']}"]


def test_the_states_of_all_releases_load():
    for saved in pinned("states.json").values():
        assert rows_of(steps(loaders(corpus().batch(2), 3, saved["state"]))) == saved["rest"] != []


if __name__ == "__main__":
    version = stopped()["state"]["version"]
    scratch = tempfile.TemporaryDirectory()
    identities = {case: partial(first_state, case, Path(scratch.name)) for case in SOURCES}
    files = {"orders.json": ORDERS, "draws.json": DRAWS, "states.json": {f"version {version}": stopped}}
    files[identities_file(version)] = identities
    for file, cases in files.items():
        known = pinned(file) if (GOLDEN / file).exists() else {}
        known |= {case: make() for case, make in cases.items() if case not in known}
        lines = [f"  {json.dumps(case)}: {json.dumps(value)}" for case, value in known.items()]
        (GOLDEN / file).write_text("{\n" + ",\n".join(lines) + "\n}\n")
