"""Files of one dataset match their columns by name."""

import arrowfeed as af
import pyarrow as pa
import pytest
from support import shuffle_order, write


@pytest.fixture(params=["arrow", "parquet"])
def open_files(request, tmp_path):
    def open_files(*tables):
        for index, table in enumerate(tables):
            write(tmp_path / f"part-{index}.{request.param}", table)
        return af.open(tmp_path)

    return open_files


CASES = {
    "order": ([{"a": [1], "b": [2]}, {"b": [4], "a": [3]}], [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
    "missing": ([{"a": [1]}, {"b": ["x"]}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
    "all-null": ([{"a": [None, None]}, {"a": ["x"]}], [{"a": None}, {"a": None}, {"a": "x"}]),
    "empty-lists": ([{"a": [[]]}, {"a": [[1]]}], [{"a": []}, {"a": [1]}]),
    "no-rows": ([{"a": pa.array([], pa.int64())}, {"a": [1, 2]}], [{"a": 1}, {"a": 2}]),
    "field-order": (
        [{"s": [{"x": 1, "y": 2}]}, {"s": [{"y": 4, "x": 3}]}],
        [{"s": {"x": 1, "y": 2}}, {"s": {"x": 3, "y": 4}}],
    ),
    "deep-field": (
        [{"s": [[{"t": {"x": 1}}], None]}, {"s": [[{"t": {"y": "b", "x": 2}}, {"t": None}]]}],
        [{"s": [{"t": {"x": 1, "y": None}}]}, {"s": None}, {"s": [{"t": {"x": 2, "y": "b"}}, {"t": None}]}],
    ),
    "not-nullable": (
        [pa.table({"a": [1]}, pa.schema([pa.field("a", pa.int64(), nullable=False)])), {"a": [None, 2]}],
        [{"a": 1}, {"a": None}, {"a": 2}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_matching(case, open_files, access):
    tables, rows = CASES[case]
    dataset = open_files(*tables)
    assert list(dataset) == rows
    assert list(dataset.shuffle(1)) == [rows[row] for row in shuffle_order(len(rows), 1)]


def test_a_filter_on_a_column_that_one_file_lacks(open_files):
    dataset = open_files({"id": [0, 1]}, {"id": [2, 3], "late": [5, None]})
    assert dataset.filter("late is null")["id"].to_pylist() == [0, 1, 3]
    assert dataset.filter("late > 1")["id"].to_pylist() == [2]


@pytest.mark.parametrize(("first", "second"), [(1, "x"), ([1], 1), ({"x": 1}, {"x": "y"})], ids=str)
def test_a_conflict_names_file_and_column(first, second, open_files):
    with pytest.raises(af.Error, match=r"part-1\.") as raised:
        open_files({"amount": [first]}, {"amount": [second]})
    assert "amount" in str(raised.value)


def test_duplicate_names_are_refused(open_files):
    with pytest.raises(af.Error, match="amount"):
        open_files(pa.table([[1], [2]], names=["amount", "amount"]))


def test_names_are_literal(open_files):
    dataset = open_files({"a": [1], "A": [2], "a.b": [3], "with space": [4]})
    total = af.col("A") * 100 + af.col("a.b") * 10 + af.col("with space")
    assert list(dataset.filter("A = 2 and a = 1").map(Total=total).select("a.b", "Total")) == [{"a.b": 3, "Total": 234}]


NO_FLOATS = pa.array([None], pa.float64())
MERGES = {
    "timestamps": (pa.array([1], pa.timestamp("us")), pa.array([1], pa.timestamp("ns")), pa.timestamp("ns")),
    "lists": (
        pa.array([[1, 2]], pa.list_(pa.int64(), 2)),
        pa.array([[3]], pa.large_list(pa.int64())),
        pa.large_list(pa.int64()),
    ),
    "null-first": (NO_FLOATS, pa.array(["x"]), pa.string()),
    "null-last": (pa.array([1]), NO_FLOATS, pa.int64()),
}


@pytest.mark.parametrize("case", MERGES)
def test_merged_types(case, open_files, access):
    *parts, merged = MERGES[case]
    column = open_files(*({"a": part} for part in parts))["a"]
    assert column.type == merged
    assert column.to_pylist() == [value for part in parts for value in part.to_pylist()]


def nested(numbers):
    return {"a": numbers, "b": [[own] for own in numbers], "c": [{"d": [{"e": own}]} for own in numbers]}


@pytest.fixture(params=["open", "concat"])
def combine(request, open_files, tmp_path):
    def concat(*tables):
        return af.concat(af.open(write(tmp_path / f"part-{n}.parquet", table)) for n, table in enumerate(tables))

    return open_files if request.param == "open" else concat


@pytest.mark.parametrize("parts", [([1, 2**60], [2.5, None]), ([2.5], [-(2**63), 2**53])], ids=str)
def test_integers_and_floats_are_floats(parts, combine, access):
    rows, expected = combine(*map(nested, parts)), [None if own is None else float(own) for own in parts[0] + parts[1]]
    assert rows.schema == pa.table(nested(expected)).schema
    assert rows.to_arrow().to_pydict() == nested(expected)
    assert rows.shuffle(1)["a"].to_pylist() == [expected[row] for row in shuffle_order(len(expected), 1)]
    assert rows.filter("a > 0.5 and a < 2.75")["a"].to_pylist() == [own for own in expected if own in (1, 2.5)]


def test_narrow_floats_do_not_round_integers(combine):
    rows = combine({"a": pa.array([0.5], pa.float32())}, {"a": pa.array([2**24 + 1], pa.int32())})
    assert rows["a"].to_pylist() == [0.5, 2**24 + 1]


@pytest.mark.parametrize("column", "abc")
def test_an_integer_that_no_float_holds_is_named(column, combine):
    with pytest.raises(af.DataError, match=rf'part-1\..*"{column}".*{2**63 - 1}'):
        combine(nested([0.5]), nested([1, 2**63 - 1])).select(column).to_arrow()


def test_the_numbers_of_a_chat_do_not_become_floats(combine):
    # Bytes keep these parts from becoming JSON, which would hold both.
    chats = [{"chat": [[{"role": "user", "content": [{"image": b"x", "scale": scale}]}]]} for scale in (3, 2.5)]
    with pytest.raises(af.InvalidError, match="scale"):
        combine(*chats)


@pytest.mark.parametrize("value", [{}, [{}, {}], {"inner": {}, "n": 1}], ids=str)
def test_objects_with_no_keys(value, tmp_path):
    expected = [{"id": 0, "meta": value}, {"id": 1, "meta": None}, {"id": 2, "meta": value}]
    rows = af.from_arrow(pa.Table.from_pylist(expected))
    rows = af.concat([rows, rows]).shuffle(1).distinct().map(lambda row: row).cache().sort("id")
    for suffix in ("arrow", "jsonl"):
        getattr(rows, f"write_{suffix}")(tmp_path / f"a.{suffix}")
        assert list(af.open(tmp_path / f"a.{suffix}").gather([2, 1, 0])) == expected[::-1]
    with pytest.raises(af.InvalidError, match='"meta".*no keys'):
        rows.write_parquet(tmp_path / "a.parquet")
