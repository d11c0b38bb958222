"""Parquet with the quirks of old writers gives the rows that pyarrow reads from it."""

import datetime
import io
import itertools

import arrowfeed as af
import numpy as np
import parquet_support as thrift
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import storage_support
from parquet_support import BINARY, FALSE, I32, I64, STRUCT, TRUE
from support import assert_rows, shuffle_order


def assert_like_pyarrow(path):
    expected = pq.read_table(path)
    with storage_support.Web(path.parent) as web:
        for rows in (af.open(path), af.open(f"{web.endpoint}/{path.name}")):
            assert_rows(rows.to_arrow(), expected)
            assert_rows(rows.shuffle(1).to_arrow(), expected, shuffle_order(len(expected), 1))
            for row in range(0, len(expected), 3):
                assert_rows(rows.gather([row]).to_arrow(), expected, [row])


def runs(levels):
    return b"".join(thrift.varint(2 * len(list(same))) + bytes([level]) for level, same in itertools.groupby(levels))


@pytest.mark.parametrize("page_values", [7, 1000])
def test_version_2_pages_that_count_values_as_rows_and_cut_rows(page_values, tmp_path, access):
    lists = [list(range(row, row + 1 + row * 5 % 19)) for row in range(24)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"ids": lists}), path, compression="none", use_dictionary=False, write_page_index=False)
    values, repeats = (
        np.concatenate(lists).astype("<i8"),
        [int(place > 0) for own in lists for place in range(len(own))],
    )
    pages = b""
    for start in range(0, len(values), page_values):
        own = values[start : start + page_values]
        repetitions, definitions = runs(repeats[start : start + page_values]), runs([3] * len(own))
        body = repetitions + definitions + own.tobytes()
        counts = (len(own), 0, len(own), 0, len(definitions), len(repetitions))
        details = {number: [I32, count] for number, count in enumerate(counts, 1)} | {7: [FALSE, None]}
        pages += thrift.encoded({1: [I32, 3], 2: [I32, len(body)], 3: [I32, len(body)], 8: [STRUCT, details]}) + body
    _, footer = thrift.split(path)
    [column] = thrift.column_chunks(footer)
    column[6][1] = column[7][1] = len(pages)
    thrift.join(path, b"PAR1" + pages, footer)
    assert pq.read_table(path)["ids"].to_pylist() == lists
    assert_like_pyarrow(path)


def test_sparks_timestamps_at_any_depth(tmp_path):
    late, early = datetime.datetime(9999, 12, 31, 1, 2, 3, 4), datetime.datetime(1, 1, 1)
    table = pa.table(
        {
            "id": [1, 2],
            "valid": [{"name": "a", "from": early, "to": [late, None]}, None],
            "by_name": pa.array([[("a", late)], []], pa.map_(pa.string(), pa.timestamp("us"))),
            "at": [late, early],
        }
    )
    path = tmp_path / "a.parquet"
    with pq.ParquetWriter(path, table.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    expected = pq.read_table(path, coerce_int96_timestamp_unit="us").to_pylist()
    assert af.open(path).to_arrow().to_pylist() == expected == table.to_pylist()


def with_short_chunks(path, extra):
    """As parquet-mr wrote them before 1.2.9, without the header of the dictionary, and `extra` bytes."""
    pq.write_table(pa.table({"name": list("abcab") * 4, "key": range(20)}), path, compression="none")
    body, footer = thrift.split(path)
    footer[6] = [BINARY, b"parquet-mr"]
    for column in thrift.column_chunks(footer):
        start = column.pop(11)[1]
        thrift.read(stream := io.BytesIO(body[start:]))
        column[9][1], column[7][1] = start, column[7][1] - stream.tell() - extra
    thrift.join(path, body, footer)
    return path


def test_column_chunks_that_leave_out_the_header_of_their_dictionary(tmp_path, access):
    assert_like_pyarrow(with_short_chunks(tmp_path / "a.parquet", 0))


def test_column_chunks_of_another_wrong_length_are_damaged(tmp_path):
    with pytest.raises(af.DataError, match="damaged"):
        af.open(with_short_chunks(tmp_path / "a.parquet", 1)).to_arrow()


@pytest.mark.parametrize("count", [0, 4])
def test_the_first_spelling_of_the_null_type(count, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": pa.nulls(count), "b": np.arange(count)}), path, store_schema=False)
    body, footer = thrift.split(path)
    element = footer[2][1][1][1]
    del element[10]
    element[6] = [I32, 24]
    thrift.join(path, body, footer)
    assert af.open(path).schema == pq.read_schema(path)
    assert_like_pyarrow(path)


@pytest.mark.parametrize("value", [[I64, 1], [TRUE, None], [FALSE, None], [BINARY, b"\x80\xff"]], ids=str)
def test_notes_that_are_not_text(value, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"wait": pa.array([1, 2], pa.duration("s"))}), path)
    body, footer = thrift.split(path)
    footer[5][1][1].insert(0, {1: [BINARY, b"note"], 2: value})
    thrift.join(path, body, footer)
    # The type is in the next note, so that one is still read.
    assert af.open(path).schema.field("wait").type == pa.duration("s")
    assert_like_pyarrow(path)
