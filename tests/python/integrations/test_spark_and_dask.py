"""Parquet that real Spark and Dask wrote opens as it was written, and both read arrowfeed's."""

import datetime as dt
import os
import shutil
import socket
import sys
from decimal import Decimal

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import HANG, assert_lists, assert_rows, ids, shuffle_order

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")

ROWS = 120
# More than ten, so that an order by name differs from one by number unless the numbers are padded.
PARTS = 12


def column(kind, *cycle):
    return pa.array([cycle[row % len(cycle)] for row in range(ROWS)], kind)


POINT = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "flag": column(pa.bool_(), True, None, False),
        "byte": column(pa.int8(), -128, 127, None),
        "score": column(pa.float32(), 0.5, None, float("inf"), -2.25),
        "text": column(pa.string(), "plain", "", None, "naïve 数据 🙂", "long " * 300),
        "blob": column(pa.binary(), b"\x00\xff", None, b""),
        "day": column(pa.date32(), dt.date(1969, 12, 31), None, dt.date(2024, 2, 29)),
        "time": column(pa.timestamp("us", "UTC"), -1, 1_700_000_000_123_456, None),
        # Spark stores these three as int32, int64 and bytes.
        "price": column(pa.decimal128(7, 2), Decimal("-12345.67"), None, Decimal("0.01")),
        "total": column(pa.decimal128(18, 4), Decimal("99999999999999.9999"), Decimal(-1), None),
        "wide": column(pa.decimal128(38, 10), None, Decimal("-1234567890123456789012345678.0123456789")),
        "tokens": column(pa.list_(pa.int32()), [1, 2, 3], [], None, [None, 5]),
        "grid": column(pa.list_(pa.list_(pa.float64())), [[1.0], [], None], None, [[2.0, None]]),
        "point": column(POINT, {"x": 1, "tags": ["a", None]}, None, {"x": None, "tags": None}),
        "points": column(pa.list_(POINT), [{"x": 2, "tags": []}, None], [], None),
        "counts": column(pa.map_(pa.string(), pa.int64()), [("a", 1), ("b", None)], None, []),
    }
)
KEYED = pa.table(
    {
        "id": np.arange(ROWS),
        "year": column(pa.int64(), 2023, 2024, None),
        "lang": column(pa.string(), "en", "zh Hant", "a=b", "50%"),
    }
)


def names(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def assert_table(dataset, expected):
    """It holds these rows in order, and reaches each of them in a shuffle."""
    assert_rows(dataset.to_arrow(), expected)
    assert_rows(dataset.shuffle(1).to_arrow(), expected, shuffle_order(len(expected), 1))


@pytest.fixture(params=["file", "parts"])
def ours(request, tmp_path):
    """`TABLE`, written by arrowfeed."""
    path = tmp_path / "ours.parquet"
    af.from_arrow(TABLE).write_parquet(path, max_file_size="3kB" if request.param == "parts" else None)
    assert path.is_file() or len(list(path.glob("part-*"))) > 1
    return str(path)


@pytest.fixture
def tensors(tmp_path):
    """Packed tokens and pictures, written by arrowfeed: the path, and the flat values of each column's rows."""
    tokens, pixels = np.arange(24, dtype=np.int32), np.arange(72, dtype=np.uint8).reshape(3, 2, 4, 3)
    packed = af.from_dict({"input_ids": pa.array([tokens[:5], tokens[5:]])}).pack(8).to_arrow()["input_ids"]
    af.from_dict({"input_ids": packed, "image": pixels}).write_parquet(tmp_path / "tensors.parquet")
    expected = {"input_ids": tokens.reshape(3, 8).tolist(), "image": pixels.reshape(3, -1).tolist()}
    return str(tmp_path / "tensors.parquet"), expected


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    """A local session that listens on loopback only, and looks up no name."""
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java 17 or later")
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": f"-Djdk.net.hosts.file={folder / 'hosts'} -XX:TieredStopAtLevel=1",
        "spark.local.dir": str(folder),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    gateway = SparkContext._gateway
    yield session
    session.stop()
    # Java would stay until this process ends. It leaves when its input closes.
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait(HANG)
    SparkContext._gateway = SparkContext._jvm = None


@pytest.fixture(scope="module")
def spark_folder(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written") / "table"
    spark.createDataFrame(TABLE).repartitionByRange(PARTS, "id").sortWithinPartitions("id").write.parquet(str(folder))
    return folder


def test_sparks_folder_opens_in_order(spark_folder, access):
    parts = list(spark_folder.glob("*.parquet"))
    assert len(parts) == PARTS
    assert {"_SUCCESS", "._SUCCESS.crc", f".{parts[0].name}.crc"} <= set(names(spark_folder))
    stored = {field.name: field.physical_type for field in pq.ParquetFile(parts[0]).schema}
    assert [stored[name] for name in ("time", "price", "total")] == ["INT96", "INT32", "INT64"]
    assert_table(af.open(spark_folder), TABLE)


def test_sparks_statistics_rule_out_no_wanted_row(spark_folder):
    rows = TABLE.to_pylist()
    for condition, wanted in [
        ("id >= 95 and price < 0", lambda row: row["id"] >= 95 and (row["price"] or 0) < 0),
        ("wide < 0", lambda row: row["wide"] is not None),
        ("time < timestamp '1970-01-01'", lambda row: row["time"] is not None and row["time"].year < 1970),
        ("text > 'naïve'", lambda row: (row["text"] or "") > "naïve"),
    ]:
        assert_lists(
            ids(af.open(spark_folder).filter(condition)), [row["id"] for row in rows if wanted(row)], condition
        )


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd", "parquet.writer.version": "v2"},
        {"compression": "gzip", "parquet.summary.metadata.level": "all"},
        {"compression": "lz4", "spark.sql.parquet.writeLegacyFormat": "true"},
        {"compression": "none", "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"},
    ],
    ids=["version-2", "summary-files", "legacy-lists", "micros"],
)
def test_sparks_other_layouts_open(spark, tmp_path, options):
    settings = {name: value for name, value in options.items() if name.startswith("spark.")}
    for name, value in settings.items():
        spark.conf.set(name, value)
    try:
        spark.createDataFrame(TABLE).coalesce(1).write.options(**options).parquet(str(tmp_path / "table"))
    finally:
        for name in settings:
            spark.conf.unset(name)
    assert ("_metadata" in names(tmp_path)) == ("parquet.summary.metadata.level" in options)
    assert_table(af.open(tmp_path / "table"), TABLE)


def test_sparks_timestamps_beyond_the_range_of_nanoseconds(spark, tmp_path):
    spark.sql("select timestamp '9999-12-31 23:59:59.999999' as time").write.parquet(str(tmp_path / "table"))
    assert af.open(tmp_path / "table")[0]["time"].replace(tzinfo=None) == dt.datetime.max


def test_sparks_partitioned_folders_give_their_keys(spark, tmp_path):
    spark.createDataFrame(KEYED).write.partitionBy("year", "lang").parquet(str(tmp_path / "table"))
    dataset = af.open(tmp_path / "table")
    assert_rows(dataset.sort("id").to_arrow(), KEYED)
    assert ids(dataset.filter("year = 2024 and lang = 'a=b'")) == list(range(10, ROWS, 12))


def test_sparks_empty_result_keeps_its_columns(spark, tmp_path):
    spark.createDataFrame(TABLE).filter("id < 0").write.parquet(str(tmp_path / "table"))
    assert_rows(af.open(tmp_path / "table").to_arrow(), TABLE, [])


def test_spark_reads_ours(spark, ours):
    # Spark takes the largest files first.
    assert_rows(spark.read.parquet(ours).toArrow().sort_by("id"), TABLE)
    assert [row.id for row in spark.read.parquet(ours).filter("id = 77 and text is null").select("id").collect()] == [
        77
    ]


@pytest.mark.parametrize("codec", ["zstd", "lz4", "gzip", "none"])
def test_spark_reads_our_codecs(spark, tmp_path, codec):
    af.from_arrow(TABLE).write_parquet(tmp_path / "ours.parquet", compression=codec)
    assert_rows(spark.read.parquet(str(tmp_path / "ours.parquet")).toArrow(), TABLE)


def test_spark_reads_tensors_as_flat_lists(spark, tensors):
    path, expected = tensors
    # Spark has no unsigned integers, and widens them.
    assert spark.read.parquet(path).toArrow().to_pydict() == expected


@pytest.fixture
def dd():
    import dask
    import dask.dataframe

    with dask.config.set(scheduler="synchronous"):
        yield dask.dataframe


def frame(table):
    import pandas as pd

    return table.to_pandas(types_mapper=pd.ArrowDtype)


def test_dasks_folder_opens_in_order(dd, tmp_path, access):
    dd.from_pandas(frame(TABLE), 10).to_parquet(tmp_path / "table", write_index=False, write_metadata_file=True)
    assert {"_metadata", "_common_metadata", "part.9.parquet"} <= set(names(tmp_path))
    assert_table(af.open(tmp_path / "table"), TABLE)


def test_dasks_unpadded_parts_open_in_the_order_given(dd, tmp_path):
    dd.from_pandas(frame(TABLE), PARTS).to_parquet(tmp_path, write_index=False)
    assert_table(af.open([tmp_path / f"part.{part}.parquet" for part in range(PARTS)]), TABLE)
    assert_rows(af.open(tmp_path).sort("id").to_arrow(), TABLE)


@pytest.mark.parametrize(("name", "stored"), [(None, "__null_dask_index__"), ("key", "key")])
def test_dasks_index_is_a_column(dd, tmp_path, name, stored):
    rows = frame(TABLE.select(["id", "text"]))
    dd.from_pandas(rows.set_axis(np.arange(ROWS) * 2).rename_axis(name), 3).to_parquet(tmp_path / "table")
    expected = TABLE.select(["id", "text"]).append_column(stored, [np.arange(ROWS) * 2])
    assert_table(af.open(tmp_path / "table"), expected)


def test_dasks_categories_may_differ_between_parts(dd, tmp_path):
    rows = dd.from_pandas(frame(pa.table({"word": [f"w{row // 7}" for row in range(ROWS)]})), 3)
    rows.astype("category").to_parquet(tmp_path / "table", write_index=False)
    assert_table(af.open(tmp_path / "table"), pa.table({"word": rows.compute()["word"]}))


def test_dasks_partitioned_folders_give_their_keys(dd, tmp_path):

    dd.from_pandas(frame(KEYED), 2).to_parquet(tmp_path / "table", partition_on=["year", "lang"], write_index=False)
    assert_rows(af.open(tmp_path / "table").sort("id").to_arrow(), KEYED)


def test_dask_reads_ours_in_order(dd, ours):
    read = dd.read_parquet(ours, dtype_backend="pyarrow")
    assert_rows(pa.Table.from_pandas(read.compute(), preserve_index=False), TABLE)
    assert dd.read_parquet(ours, columns=["id"], filters=[("id", "==", 77)]).compute()["id"].tolist() == [77]


def test_dask_reads_tensors_as_flat_arrays(dd, tensors):
    path, expected = tensors
    read = dd.read_parquet(path, dtype_backend="pyarrow").compute()
    assert {name: [np.ravel(row).tolist() for row in read[name]] for name in read} == expected
