"""Every strategy of an exact shuffle gives the batches that the same verbs give on row numbers in memory."""

import functools
import itertools
import random
import re

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rank_support import loaders
from shuffle_support import STRATEGIES, assert_taken, batches_of, epoch_order, noise, plain, set_limits
from shuffle_support import no_warnings as no_warnings
from support import entries, numbers, write_ipc

ROWS = 16_001
NARROW = [pa.int8(), pa.uint16(), pa.float16(), pa.int32(), pa.float32(), pa.date32(), pa.float64(), pa.timestamp("us")]


@pytest.fixture(scope="module")
def table():
    """19 MB, of which 17 MB are in narrow columns. Wide decimals bring that about with few rows and columns."""
    rng = np.random.default_rng(0)

    def some():
        return rng.random(ROWS) < 0.1

    def narrow(kind, has_nulls):
        words = rng.integers(0, 120, ROWS).astype(kind.to_pandas_dtype() if pa.types.is_floating(kind) else "int32")
        values = pa.array(words, mask=some() if has_nulls else None)
        return (values.cast(pa.int64()) if pa.types.is_timestamp(kind) else values).cast(kind)

    columns = {"id": np.arange(ROWS), "flag": rng.random(ROWS) < 0.5, "maybe": pa.array(some(), mask=some())}
    columns |= {f"n{nth}": narrow(kind, nth % 3 != 1) for nth, kind in enumerate(NARROW)}
    columns["decimal"] = narrow(pa.decimal128(20, 2), True)
    columns |= {f"wide{nth}": narrow(pa.decimal256(76, 40), nth % 8 == 0) for nth in range(32)}
    text = pa.array([f"é{row}" * (row % 6) for row in range(ROWS)], mask=some())
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, 4, ROWS))]).astype("int32")
    tokens = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1], dtype="int32"), mask=pa.array(some()))
    pair = pa.StructArray.from_arrays([columns["n0"], text], ["number", "text"], mask=pa.array(some()))
    label = pa.DictionaryArray.from_arrays(narrow(pa.int32(), True), [f"class {nth}" for nth in range(120)])
    others = {"text": text, "tokens": tokens, "pair": pair, "view": text.cast(pa.string_view()), "label": label}
    return pa.table(columns | others)


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    """Gives the table in a layout and a number of files, written when it is first asked for."""
    folder = tmp_path_factory.mktemp("layouts")

    @functools.cache
    def written(layout, count):
        cuts = [0, ROWS] if count == 1 else [0, 5003, 5004, ROWS]
        paths = [folder / f"{layout}-{count}-{nth}.{'parquet' if layout == 'parquet' else 'arrow'}" for nth in cuts[1:]]
        for path, (start, end) in zip(paths, itertools.pairwise(cuts), strict=True):
            if layout == "parquet":
                pq.write_table(table[start:end], path, row_group_size=2500, use_dictionary=["label", "n0", "text"])
            else:
                write_ipc(path, table[start:end], rows=1500, compression="lz4" if layout == "lz4" else None)
        return paths

    return written


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Two sources of 17 MB, each with few columns, so that an epoch is quick. `id` counts through both."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("documents")
    table = pa.table({"id": np.arange(8000), "body": noise(rng, 8000, 4250)})
    pq.write_table(table[4000:], folder / "b.parquet", row_group_size=100, compression="none", use_dictionary=False)
    return table, write_ipc(folder / "a.arrow", table[:4000], rows=300), folder / "b.parquet"


def reach(strategy, batched, monkeypatch):
    pattern, limits = STRATEGIES[strategy]
    set_limits(monkeypatch, limits)
    assert re.search(pattern, batched.explain()), batched.explain()


def arrangement(pick, rows, state):
    batched = rows.batch(pick.randint(150, 700))
    return loaders(batched, pick.randint(1, 3), state, threads=pick.randint(1, 3))


@pytest.mark.parametrize(
    ("strategy", "layout", "count"),
    [
        ("row-major", "arrow", 3),
        ("row-major", "lz4", 1),
        ("row-major", "parquet", 3),
        ("piles", "arrow", 1),
        ("piles", "parquet", 3),
        ("sweeps", "lz4", 1),
        ("memory", "arrow", 3),
        ("memory", "parquet", 1),
    ],
)
def test_each_strategy_gives_the_same_two_epochs(strategy, layout, count, table, files, monkeypatch):
    pick = random.Random(f"{layout} {strategy}")
    seed, size, world_size = pick.randrange(100), pick.randint(400, 900), pick.randint(1, 2)
    batched = af.open(files(layout, count)).shuffle(seed).batch(size)
    reach(strategy, batched, monkeypatch)
    ranks = loaders(batched, world_size, threads=pick.randint(1, 3))
    expected = loaders(numbers(ROWS).shuffle(seed).batch(size), world_size)
    for _ in range(2):
        batches, wanted = batches_of(ranks), batches_of(expected)
        assert list(map(len, batches)) == list(map(len, wanted))
        assert batches[0].schema.types == table.schema.types
        assert_taken(batches, table, pa.Table.from_batches(wanted)["id"])


def test_a_row_major_copy_is_made_once_and_serves_other_seeds(table, files, cache, monkeypatch):
    paths = files("arrow", 1)
    reach("row-major", af.open(paths).shuffle(0).batch(100), monkeypatch)
    assert entries(cache) == [], "explain reads no data"
    built = []
    for seed in (0, 1):
        batched = af.open(paths).shuffle(seed).batch(100)
        assert ("already there" in batched.explain()) == (seed == 1)
        assert_taken([next(iter(batched.loader("arrow")))], table, epoch_order(numbers(ROWS).shuffle(seed))[:100])
        built.append({path: path.stat().st_ino for path in (cache / "entries").glob("*/*")})
    assert built[0] == built[1] != {}


def test_a_row_major_copy_of_filtered_rows_resumes(table, files, monkeypatch):
    def verbs(rows):
        return rows.filter("id % 1000 != 1").shuffle(3)

    rows = verbs(af.open(files("arrow", 1)))
    reach("row-major", rows.batch(500), monkeypatch)
    [first] = loaders(rows.batch(500), 1)
    seen = list(itertools.islice(first, 7))
    seen += batches_of(arrangement(random.Random(0), rows, first.state_dict()))
    assert_taken(seen, table, epoch_order(verbs(numbers(ROWS))))


VERBS = {
    "filter": lambda a, b: b.filter("id % 50 != 1").shuffle(1),
    "filter after": lambda a, b: a.shuffle(2).filter("id % 50 != 1"),
    "repeat": lambda a, b: a.shuffle(3).repeat(2),
    "repeat first": lambda a, b: b.repeat(2).shuffle(4),
    "concat": lambda a, b: af.concat([a, b]).shuffle(5),
    "mix": lambda a, b: af.mix([a.shuffle(6), b.shuffle(7)], [1, 2], rows=7000),
    "sample": lambda a, b: a.sample(5000, replace=True, seed=8),
}
SWEPT = ["piles", "sweeps", "memory"]


@pytest.mark.parametrize(("verb", "strategy"), list(zip(VERBS, itertools.cycle(SWEPT))))
def test_verbs_over_piles_resume_from_any_step(verb, strategy, documents, monkeypatch):
    (table, a, b), pick = documents, random.Random(verb)
    rows = VERBS[verb](af.open(a), af.open(b))
    numbered = VERBS[verb](*(af.from_arrow(half.select(["id"])) for half in (table[:4000], table[4000:])))
    reach(strategy, rows.batch(100), monkeypatch)
    first, order = loaders(rows.batch(pick.randint(50, 150)), pick.randint(1, 2)), epoch_order(numbered)
    seen, stops = [], []
    for step in itertools.zip_longest(*first):
        seen += [batch for batch in step if batch is not None]
        stops.append((sum(map(len, seen)), first[0].state_dict()))
    assert_taken(seen, table, order)
    count, state = pick.choice(stops[:-1])
    resumed = arrangement(pick, rows, state)
    assert_taken(batches_of(resumed), table, order[count:])
    assert_taken(batches_of(resumed), table, epoch_order(numbered, 1))


@pytest.mark.parametrize(("remainder", "strategy"), [("drop", "piles"), ("pad", "sweeps"), ("pad", "memory")])
def test_the_remainder_is_treated_alike(remainder, strategy, documents, monkeypatch):
    table, path, _ = documents
    batched = af.open(path).shuffle(0).batch(111)
    reach(strategy, batched, monkeypatch)
    ranks, expected = (loaders(own, 3, remainder=remainder) for own in (batched, numbers(4000).shuffle(0).batch(111)))
    for _ in range(2):
        batches, wanted = batches_of(ranks), batches_of(expected)
        assert [batch.drop_columns(["body"]).to_pydict() for batch in batches] == [own.to_pydict() for own in wanted]
        assert_taken([batch.select(["id", "body"]) for batch in batches], table, pa.Table.from_batches(wanted)["id"])


@pytest.mark.parametrize(("mode", "strategy"), [("split", "sweeps"), ("fit", "piles")])
def test_packed_documents_come_from_piles(mode, strategy, tmp_path, monkeypatch):
    offsets = np.concatenate([[0], np.cumsum(np.random.default_rng(2).integers(1, 1100, 4000))]).astype("int32")
    table = pa.table({"input_ids": pa.ListArray.from_arrays(offsets, np.arange(offsets[-1]))})

    def packed(rows):
        return rows.shuffle(0).pack(2048, mode=mode).batch(32)

    expected = batches_of(loaders(packed(af.from_arrow(table)), 1))
    batched = packed(af.open(write_ipc(tmp_path / "a.arrow", table, rows=300)))
    reach(strategy, batched, monkeypatch)
    [first] = loaders(batched, 1)
    seen = list(itertools.islice(first, 11))
    seen += batches_of(loaders(batched, 2, first.state_dict()))
    assert plain(pa.Table.from_batches(seen)).equals(plain(pa.Table.from_batches(expected)))
