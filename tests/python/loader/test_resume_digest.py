"""A state's digest tells edited data from the same rows in another layout, for every Arrow type."""

import datetime
import decimal
import json
import random

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import write

ROWS = 4000
INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
TIMES = [pa.date32(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"), pa.timestamp("us", "UTC")]
TIMES += [make(unit) for make in (pa.timestamp, pa.duration) for unit in ("s", "ms", "us", "ns")]
DECIMALS = [pa.decimal32(9, 2), pa.decimal64(18, 2), pa.decimal128(38, 2), pa.decimal256(76, 2)]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda item: pa.list_(item, 2)]
PAIR = pa.struct({"a": pa.int8(), "b": pa.date32()})

# A type, and two values of it that are as alike as can be.
PAIRS = [
    (pa.bool_(), False, True),
    *((kind, 1, 2) for kind in INTEGERS + TIMES),
    (pa.int64(), 2**62, 2**62 + 1),
    (pa.uint64(), 2**64 - 1, 2**64 - 2),
    (pa.int32(), 0, None),
    (pa.date64(), 0, 86_400_000),
    (pa.float16(), np.float16(1), np.float16(1.001)),
    (pa.float32(), 1.0, 1.0000001),
    (pa.float64(), 1.0, 1 + 2**-52),
    (pa.float64(), float("nan"), None),
    *((kind, decimal.Decimal("1.00"), decimal.Decimal("1.01")) for kind in DECIMALS),
    (pa.month_day_nano_interval(), (1, 0, 0), (0, 1, 0)),
    *((kind, "a long text, 1", "a long text, 2") for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, b"\0a", b"\0b") for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2))),
    (pa.string(), "", None),
    (pa.dictionary(pa.int8(), pa.string()), "cat", "dog"),
    *((make(pa.int32()), [1, 2], [2, 1]) for make in LISTS),
    (pa.list_(pa.int32()), [], None),
    (pa.list_(pa.int32()), [1, None], [None, 1]),
    (pa.list_(pa.string()), ["ab", "c"], ["a", "bc"]),
    (pa.list_(pa.list_(pa.int8())), [[1], [2, 3]], [[1, 2], [3]]),
    (pa.list_(pa.null()), [None], [None, None]),
    (PAIR, {"a": 1, "b": 1}, {"a": 1, "b": 2}),
    (PAIR, {"a": 1, "b": None}, {"a": None, "b": 1}),
    (PAIR, {"a": None, "b": None}, None),
    (pa.list_(PAIR), [None, {"a": 1}], [None, {"a": 2}]),
    (pa.map_(pa.string(), pa.int8()), [("a", 1)], [("a", 2)]),
    (pa.map_(pa.string(), pa.int8()), [("a", 1)], [("b", 1)]),
]


def from_pair(kind, old, new):
    return lambda edited: pa.array([new if own else old for own in edited], kind)


def union(make):
    def column(edited):
        members = [pa.array(edited.astype(np.int32)), pa.array(["a"] * ROWS)]
        return make(pa.array(np.zeros(ROWS, np.int8)), members)

    return column


# Each makes a column from the mask of the rows that are edited.
COLUMNS = {f"{kind}: {old!a}, {new!a}": from_pair(kind, old, new) for kind, old, new in PAIRS} | {
    "sparse union": union(pa.UnionArray.from_sparse),
    "dense union": union(lambda ids, members: pa.UnionArray.from_dense(ids, pa.array(range(ROWS), "int32"), members)),
    "run ends": lambda edited: pc.run_end_encode(pa.array(edited.astype(np.int32))),
    "tensor": lambda edited: pa.FixedShapeTensorArray.from_numpy_ndarray(
        edited.astype("f4").repeat(4).reshape(-1, 2, 2)
    ),
    "uuid": lambda edited: pa.array([bytes([own]) * 16 for own in edited.tolist()], pa.uuid()),
}


def loader_of(rows):
    return rows.batch(10).loader("arrow")


def in_memory(column):
    return loader_of(af.from_arrow(pa.table({"id": np.arange(len(column)), "x": column})))


def edits(rows, seed):
    """Masks of 5% of the rows: a block, every 20th row, and any."""
    draws, at = random.Random(seed), np.arange(rows)
    start = draws.randrange(rows - rows // 20)
    yield (start <= at) & (at < start + rows // 20)
    yield at % 20 == draws.randrange(20)
    yield np.isin(at, draws.sample(range(rows), rows // 20))


@pytest.mark.parametrize("kind", COLUMNS)
def test_an_edit_of_a_twentieth_is_refused(kind):
    unedited = COLUMNS[kind](np.zeros(ROWS, bool))
    state = in_memory(unedited).state_dict()
    in_memory(pa.chunked_array([unedited[:1234], unedited[1234:]])).load_state_dict(state)
    for edited in edits(ROWS, kind):
        with pytest.raises(af.InvalidError, match="other values"):
            in_memory(COLUMNS[kind](edited)).load_state_dict(state)


@pytest.mark.parametrize("rows", [20, 255, 257, 5120, 256 * 20 * 3, 100_003])
def test_no_place_or_period_hides_an_edit(rows):
    """At some of these lengths, evenly spaced rows would all be the same one of each 20."""
    at = np.arange(rows)
    state = in_memory(np.zeros(rows, bool)).state_dict()
    for nth in range(20):
        for edited in (at % 20 == nth, at * 20 // rows == nth):
            with pytest.raises(af.InvalidError, match="other values"):
                in_memory(edited).load_state_dict(state)


def varied(rows=600):
    day = datetime.date(2024, 1, 1)
    return pa.table(
        {
            "id": range(rows),
            "text": [None if row % 7 == 0 else f"text {row % 50}" for row in range(rows)],
            "share": [row / 4 for row in range(rows)],
            "ok": [row % 3 == 0 for row in range(rows)],
            "day": [day + datetime.timedelta(row) for row in range(rows)],
            "time": pa.array(range(rows), pa.timestamp("s")),
            "price": pa.array([decimal.Decimal(row) / 4 for row in range(rows)], pa.decimal128(9, 2)),
            "ids": [[row, row + 1] for row in range(rows)],
            "pair": [None if row % 5 == 0 else {"a": row, "b": str(row)} for row in range(rows)],
        }
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("id", kind) for kind in (pa.int16(), pa.uint16(), pa.int32(), pa.uint64())),
        *(("text", kind) for kind in (pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string()))),
        ("share", pa.float32()),
        ("day", pa.date64()),
        *(("time", pa.timestamp(unit)) for unit in ("ms", "us", "ns")),
        *(("price", kind) for kind in (pa.decimal128(30, 2), pa.decimal256(50, 2))),
        *(("ids", kind) for kind in (pa.list_(pa.uint16()), pa.large_list(pa.int32()), pa.list_(pa.int64(), 2))),
        ("pair", pa.struct({"a": pa.int16(), "b": pa.large_string()})),
    ],
    ids=str,
)
def test_the_same_values_in_another_width_load(name, kind):
    column = varied()[name]
    in_memory(column.cast(kind)).load_state_dict(in_memory(column).state_dict())


@pytest.mark.parametrize("cuts", [[], [1, 1, 333], list(range(7, 600, 7))], ids=["one", "uneven", "many"])
@pytest.mark.parametrize("ending", ["parquet", "arrow", "arrows", "jsonl"])
def test_the_same_rows_in_other_files_go_on_alike(ending, cuts, tmp_path):
    table = varied().drop_columns(["day", "time", "price"] if ending == "jsonl" else [])
    for nth, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        path, part = tmp_path / f"{nth:03}.{ending}", table[start:end]
        if ending == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in part.to_pylist()))
        else:
            write(path, part, rows=50)
    first, second = (loader_of(rows.shuffle(0)) for rows in (af.from_arrow(table), af.open(tmp_path)))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert [batch.to_pylist() for batch in second] == [batch.to_pylist() for batch in batches]
