"""`from_iter` gives the same rows wherever its batches happen to end."""

import datetime
import decimal
import pickle
import sqlite3
import tracemalloc

import arrowfeed as af
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from arrowfeed.values import _row_batcher
from support import bytes_under, epoch_ids, ids, run, shuffle_order


@pytest.fixture(params=[1, 2, 1000], ids="batches-of-{}".format)
def any_batches(request, monkeypatch):
    monkeypatch.setattr(_row_batcher, "_MAX_ROWS", request.param)


def column(values, **options):
    return af.from_iter(({"x": value} for value in values), **options)


def test_many_batches_shuffle_and_load():
    rows = af.from_iter({"id": n, "text": str(n)} for n in range(20_000))
    assert rows.to_arrow().equals(pa.table({"id": range(20_000), "text": list(map(str, range(20_000)))}))
    assert epoch_ids(rows.select("id").shuffle(3).batch(4096).loader()) == shuffle_order(20_000, 3)


LATE = {
    "null-text": [None, None, "a"],
    "text-null": ["a", None, None],
    "int-float": [1, 2, 2.5, 3],
    "float-int": [2.5, 1, 2],
    "null-int-float": [None, 1, None, 0.5],
    "widths": [np.int8(1), np.int8(2), 1000],
    "list-items": [[], [None], [1], [0.5]],
    "arrays": [np.arange(2, dtype=np.int32), None, np.arange(3, dtype=np.int32)],
    "fields": [{"a": 1}, {"a": None}, {"b": "x", "a": 0.5}, None, {"c": [1]}],
    "nested": [[{"a": 1}], [], [{"b": {"c": 1}}], [{"a": 1.5, "b": {"c": 0.5}}]],
    "decimals": [decimal.Decimal("1.5"), decimal.Decimal("2.5"), decimal.Decimal("100.25")],
    "dates": [None, None, datetime.date(2024, 1, 31)],
    "always-null": [None, None, None],
}


@pytest.mark.parametrize("case", LATE)
def test_late_types_are_those_that_pyarrow_finds_from_all_rows(case, any_batches):
    expected, found = pa.array(LATE[case]), column(LATE[case])["x"]
    assert (found.type, found.to_pylist()) == (expected.type, expected.to_pylist())


def test_absent_keys_are_null(any_batches):
    rows = af.from_iter([{"b": 1}, {"b": 2}, {}, {"a": "x", "b": 0.5}, {"c": True}])
    assert list(rows.to_arrow().to_pydict().items()) == [
        ("b", [1, 2, None, 0.5, None]),
        ("a", [None, None, None, "x", None]),
        ("c", [None, None, None, None, True]),
    ]


def test_time_zones_become_utc(any_batches):
    zones = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (1, 1, -5)]
    times = [datetime.datetime(2024, 1, 1, tzinfo=zone) for zone in zones]
    assert column(times)["x"].combine_chunks().equals(pa.array(times, pa.timestamp("us", "UTC")))


def test_nanoseconds_are_not_cut_off():
    time = pd.Timestamp("2024-01-01 00:00:00.000000001")
    with pytest.raises(af.InvalidError, match="nanoseconds"):
        column([time])
    assert column([time], types={"x": "timestamp[ns]"})["x"][0].value == time.value


def test_arrays_of_one_shape_are_tensors(any_batches):
    images = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
    np.testing.assert_array_equal(column(images).batch(3)[0]["x"], images, strict=True)
    assert [row["x"] for row in column([None, None, images[0]])] == [None, None, images[0].tolist()]


CONFLICTS = {
    "number-text": (1, "1"),
    "float-bool": (1.5, True),
    "text-bytes": ("a", b"a"),
    "date-datetime": (datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 12)),
    "zones": (datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone.utc)),
    "list-text": (["a"], "a"),
    "items": ([1], ["a"]),
    "fields": ({"a": 1}, {"a": [1]}),
    "shapes": (np.zeros((2, 2)), np.zeros((1, 4))),
    "set": ([1], {1}),
}


@pytest.mark.parametrize("case", CONFLICTS)
def test_a_conflict_names_row_and_column(case, any_batches):
    first, later = CONFLICTS[case]
    with pytest.raises(af.InvalidError, match='row 3: "x') as raised:
        column([first, None, first, later])
    assert (raised.value.row, raised.value.column) == (3, "x")


@pytest.mark.parametrize("values", [[2**53 + 1, 1, 0.5], [0.5, 1, 2**53 + 1], [1, 2, 2**64]], ids=str)
def test_no_integer_loses_a_digit(values, any_batches):
    with pytest.raises(af.InvalidError, match='"x".*types=') as raised:
        column(values)
    assert raised.value.column == "x"


def test_types(any_batches):
    rows = af.from_iter([{"a": "x"}, {"a": "y"}, {"id": 2**63, "a": "z"}], types={"id": "uint64"})
    assert rows.to_arrow().equals(pa.table({"a": ["x", "y", "z"], "id": pa.array([None, None, 2**63], pa.uint64())}))
    uneven = [np.ones((1, 2), np.int64), np.ones((2, 1), np.int64)]
    assert column(uneven, types={"x": pa.list_(pa.list_(pa.int8()))})["x"].to_pylist() == [[[1, 1]], [[1], [1]]]
    with pytest.raises(af.InvalidError, match=r'row 2: "x" holds 5\.7'):
        column([1, 2, 5.7], types={"x": int})
    with pytest.raises(af.ColumnError, match='"y"'):
        column([1], types={"y": int})


def test_no_rows():
    with pytest.raises(af.InvalidError, match="types="):
        af.from_iter([])
    assert af.from_iter([], types={"x": "int32"}).to_arrow().equals(pa.table({"x": pa.array([], pa.int32())}))


def test_a_generator_may_reuse_its_objects():
    def rows():
        row = {"items": [], "array": np.zeros(1), "inner": {}}
        for n in range(3):
            row["items"].append(n)
            row["array"][0] = row["inner"]["n"] = n
            yield row

    assert list(af.from_iter(rows())) == [
        {"items": list(range(n + 1)), "array": [n], "inner": {"n": n}} for n in range(3)
    ]


def test_the_iterable_is_read_on_the_calling_thread(any_batches):
    connection = sqlite3.connect(":memory:")
    assert ids(af.from_iter({"id": n} for (n,) in connection.execute("values (1), (2), (3)"))) == [1, 2, 3]
    connection.close()


@pytest.mark.parametrize("exception", [LookupError, KeyboardInterrupt])
def test_an_exception_in_the_iterable_is_raised_as_it_is(exception, any_batches):
    def rows():
        yield from [{"id": 1}] * 3
        raise exception("no more")

    with pytest.raises(exception, match="no more"):
        af.from_iter(rows())


def test_large_rows_go_to_the_cache_as_they_come(cache):
    tracemalloc.start()
    try:
        rows = af.from_iter({"id": n, "raw": bytes([n]) * (n // 10 and 1 << 20)} for n in range(90))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 << 20
    assert bytes_under(cache) >= 80 << 20
    assert rows[89]["raw"] == bytes([89]) * (1 << 20)


def test_pickling_sends_the_rows(tmp_path):
    path = tmp_path / "rows.pickle"
    path.write_bytes(pickle.dumps(af.from_iter({"id": n} for n in range(5)).filter("id > 2")))
    script = "import pickle, sys; print(list(pickle.load(open(sys.argv[1], 'rb'))))"
    assert run(script, path, ARROWFEED_CACHE=str(tmp_path / "other")).stdout.strip() == "[{'id': 3}, {'id': 4}]"


def test_a_row_that_holds_itself():
    row = {}
    row["x"] = row
    with pytest.raises(af.InvalidError, match="nested"):
        af.from_iter([row])


@pytest.mark.parametrize("rows", [{"x": [1]}, "text", 5, [(1, 2)], [{1: 2}], [{"x": {1: 2}}], [{"x": ...}]], ids=str)
def test_what_is_not_rows(rows):
    with pytest.raises(af.InvalidError):
        af.from_iter(rows)
