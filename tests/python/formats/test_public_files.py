"""The conformance files of Apache Parquet and Apache Arrow, in order, shuffled, and shuffled in place."""

import fnmatch
import re

import arrowfeed as af
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import assert_rows, columns_of, public_files, read_ipc, shuffle_order

DUPLICATE = "duplicate|twice|more than one|same name|two columns"

# Every file that is not read, and what its error must say. The docs list the same features.
REFUSED = {
    "arrow/*/1.0.0-bigendian/*": "big.endian",
    "parquet/data/dict-page-offset-zero.parquet": "non-standard field",
    "arrow/*/generated_duplicate_fieldnames.*": DUPLICATE,
    # These name two columns "sparse" and two "dense". Unions themselves are read, from cpp-21.0.0.
    "arrow/*/0.17.1/generated_union.*": DUPLICATE,
    "arrow/*/1.0.0-*/generated_union.*": DUPLICATE,
}

HUGE = "parquet/data/large_string_map.brotli.parquet"

SPARK = "parquet/data/int96_from_spark.parquet"

# pyarrow refuses this file, whose map keys are optional. The values are those that DuckDB reads.
KNOWN = {"parquet/data/incorrect_map_schema.parquet": {"my_map": [[("parent", "another"), ("name", "report")]]}}

FILES = public_files("parquet/**/*.parquet", "arrow/**/*.arrow_file", "arrow/**/*.stream")


def expected_columns(data, name):
    path = data / name
    if name in KNOWN:
        return KNOWN[name]
    if path.suffix != ".parquet":
        return columns_of(read_ipc(path))
    listing = path.with_name(f"{path.stem}_expect.csv")
    if not listing.exists():
        return columns_of(pq.ParquetFile(path).read())
    schema = pq.read_schema(path)  # The listings spell some column names differently.
    names = pyarrow.csv.ReadOptions(column_names=schema.names, skip_rows=1)
    types = pyarrow.csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
    return columns_of(pyarrow.csv.read_csv(listing, read_options=names, convert_options=types))


@pytest.mark.parametrize("name", [name for name in FILES if name not in (HUGE, SPARK)])
def test_file(name, data, monkeypatch):
    reasons = [reason for pattern, reason in REFUSED.items() if fnmatch.fnmatch(name, pattern)]
    if reasons:
        with pytest.raises(af.Error) as raised:
            af.open(data / name)
        assert (data / name).name in str(raised.value)
        # The path itself would satisfy the pattern.
        message = str(raised.value).replace(name, "").replace((data / name).name, "")
        assert re.search("|".join(reasons), message, re.IGNORECASE), message
        return

    expected = expected_columns(data, name)
    count = len(next(iter(expected.values())))
    order = shuffle_order(count, 7)
    dataset = af.open(data / name)
    assert len(dataset) == count
    assert_rows(dataset.to_arrow(), expected)
    assert_rows(dataset.shuffle(7).to_arrow(), expected, order)
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    assert_rows(af.open(data / name).shuffle(7).to_arrow(), expected, order)


@pytest.mark.parametrize("pattern", REFUSED)
def test_no_refusal_is_out_of_date(pattern, data):
    assert fnmatch.filter(FILES, pattern)


def test_spark_timestamps_beyond_the_range_of_nanoseconds(data):
    """pyarrow reads these as nanoseconds, which overflow. The first five agree with its microsecond reading."""
    column = af.open(data / SPARK)["a"]
    expected = pq.read_table(data / SPARK, coerce_int96_timestamp_unit="us")["a"]
    assert column[:5].equals(expected[:5])
    assert column[5].value == 9089380393200000000  # 290000-12-30 23:00, as the file's authors state


@pytest.mark.filterwarnings("ignore")
def test_a_column_chunk_of_over_2_gib(data, monkeypatch):
    """Two rows, each a map from a key of 2**30 letters "a" to 1."""
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    rows = 0
    for batch in af.open(data / HUGE).shuffle(0).batch(1).loader("arrow", threads=1):
        entries = batch["arr"][0].values
        assert entries.field(1).to_pylist() == [1]
        key = entries.field(0)[0].as_buffer()
        assert key.size == 2**30
        block = pa.py_buffer(b"a" * 2**20)
        assert all(key.slice(start, block.size).equals(block) for start in range(0, key.size, block.size))
        rows += batch.num_rows
    assert rows == 2
