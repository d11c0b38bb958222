"""Hive-partitioned folders: `key=value` names become columns, and filters on them skip files."""

import pickle
from datetime import date

import arrowfeed as af
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from support import ids, shuffle_order, write
from text_support import save

TABLE = pa.table(
    {
        "id": range(12),
        "lang": ["en", "pt/BR", "a b=c%+é", None] * 3,
        "year": [2023, 2024, None] * 4,
        "day": [date(2024, 1, 31), date(2024, 2, 1)] * 6,
    }
)


def by_id(dataset):
    return sorted(dataset, key=lambda row: row["id"])


def lay_out(root, *folders):
    """A Parquet file in each folder, whose one row has the folder's position as its id."""
    for index, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        write(root / folder / f"part-{index}.parquet", {"id": [index]})
    return root


@pytest.mark.parametrize("kind", ["parquet", "arrow", "csv"])
def test_a_folder_that_pyarrow_wrote(kind, tmp_path):
    keys = ["lang", "year", "day"]
    pyarrow.dataset.write_dataset(TABLE, tmp_path, format=kind, partitioning=keys, partitioning_flavor="hive")
    dataset = af.open(tmp_path)
    assert (dataset.schema.names, dataset.schema.types) == (TABLE.schema.names, TABLE.schema.types)
    assert by_id(dataset) == TABLE.to_pylist()
    rows = list(dataset)
    assert list(dataset.shuffle(3)) == [rows[row] for row in shuffle_order(12, 3)]
    assert list(pickle.loads(pickle.dumps(dataset))) == rows
    assert dataset.select("year")["year"].to_pylist() == [row["year"] for row in rows]


def test_a_folder_as_spark_lays_it_out(tmp_path):
    name = "part-00000-5f0c7a1e-8d52-4b1f-9c3e-2a6d0e7b4c19.c000.snappy.parquet"
    folders = ["at=2024-01-31 08%3A00%3A00/n=1", "at=__HIVE_DEFAULT_PARTITION__/n=-2", "_temporary/0/at=x/n=3"]
    for index, folder in enumerate(folders):
        save(tmp_path / folder / f".{name}.crc", b"crc\0")
        write(tmp_path / folder / name, {"id": [index]})
    for marker in ("_SUCCESS", "._SUCCESS.crc", "_committed_123"):
        save(tmp_path / marker, b"")
    expected = [{"id": 0, "at": "2024-01-31 08:00:00", "n": 1}, {"id": 1, "at": None, "n": -2}]
    assert list(af.open(tmp_path)) == expected


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("part-0.json", '{"a":"x"}\n{"a":"y"}\n', "a"),
        ("part-0.csv", "a\nx\ny\n", "a"),
        ("part-0.txt", "x\ny\n", "text"),
    ],
)
def test_text_formats(name, content, column, tmp_path):
    for key in (1, 2):
        save(tmp_path / f"n={key}" / name, content)
    assert af.open(tmp_path).to_arrow().to_pydict() == {column: ["x", "y", "x", "y"], "n": [1, 1, 2, 2]}
    assert list(af.open(tmp_path).filter("n = 2").skip(1)) == [{column: "y", "n": 2}]


KEYS = {
    "integers": (["10", "2", "-3"], [10, 2, -3]),
    "leading-zeros": (["01", "10"], ["01", "10"]),
    "beyond-64-bits": (["1", "98765432109876543210"], ["1", "98765432109876543210"]),
    "floats": (["1", "1.5"], ["1", "1.5"]),
    "no-such-day": (["2024-01-31", "2024-02-30"], ["2024-01-31", "2024-02-30"]),
    "nulls-of-dask": (["1", "<NA>", "nan"], [1, None, None]),
    "null-words-among-text": (["NA", "nan", "null", "en"], ["NA", "nan", "null", "en"]),
    "stray-percent": (["100%", "5%zz", "a=b", ""], ["100%", "5%zz", "a=b", ""]),
}


@pytest.mark.parametrize("case", KEYS)
def test_the_type_of_a_key(case, tmp_path):
    texts, expected = KEYS[case]
    dataset = af.open(lay_out(tmp_path, *(f"key={text}" for text in texts)))
    assert [row["key"] for row in by_id(dataset)] == expected


@pytest.mark.parametrize(("kind", "expected"), [(pa.string(), ["01", "2"]), (pa.int8(), [1, 2])], ids=str)
def test_types_override_a_key(kind, expected, tmp_path):
    column = af.open(lay_out(tmp_path, "month=01", "month=2"), types={"month": kind})["month"]
    assert (column.type, column.to_pylist()) == (kind, expected)


def test_a_key_that_does_not_fit_its_type(tmp_path):
    with pytest.raises(af.Error, match="May"):
        af.open(lay_out(tmp_path, "month=1", "month=May"), types={"month": pa.int64()})


def test_only_folders_below_the_source_count(tmp_path):
    root = lay_out(tmp_path / "run=7", "year=2024/lang=de", "year=2024/lang=en")
    assert af.open(root).schema.names == ["id", "year", "lang"]
    assert af.open(root / "year=2024").schema.names == ["id", "lang"]
    assert af.open(root / "year=2024/lang=de/part-0.parquet").schema.names == ["id"]
    assert list(af.open(root / "year=*/lang=en/*.parquet")) == [{"id": 1, "year": 2024, "lang": "en"}]
    assert af.open(root / "**/*.parquet").schema.names == ["id", "year", "lang"]


def test_a_key_that_a_file_lacks_is_null(tmp_path):
    dataset = af.open(lay_out(tmp_path, "a=1/plain/b=x", "a=2", "other"))
    assert dataset.to_arrow().to_pydict() == {"id": [0, 1, 2], "a": [1, 2, None], "b": ["x", None, None]}


def test_a_file_name_is_not_a_key(tmp_path):
    write(tmp_path / "lr=3.parquet", {"id": [0]})
    assert af.open(tmp_path).schema.names == ["id"]


def test_a_column_in_the_files_wins(tmp_path):
    dataset = af.open(lay_out(tmp_path, "id=7", "id=8"))
    assert list(dataset) == [{"id": 0}, {"id": 1}]
    assert ids(dataset.filter("id = 1")) == [1]


def test_files_without_rows_shift_no_key(tmp_path):
    lay_out(tmp_path, "n=1", "n=2", "n=3")
    write(tmp_path / "n=2/part-1.parquet", {"id": pa.array([], pa.int64())})
    assert list(af.open(tmp_path)) == [{"id": 0, "n": 1}, {"id": 2, "n": 3}]


def test_the_cache_tells_folders_apart_by_their_keys(tmp_path):
    lay_out(tmp_path, "n=1")
    assert list(af.open(tmp_path / "n=1").filter("id = 0").cache()) == [{"id": 0}]
    assert list(af.open(tmp_path).filter("id = 0").cache()) == [{"id": 0, "n": 1}]
    assert list(af.open(tmp_path, types={"n": pa.string()}).filter("id = 0").cache()) == [{"id": 0, "n": "1"}]


@pytest.fixture
def damaged(tmp_path):
    """Ids 0 to 299 in three years. The footer of 2023 is whole, but its pages cannot be read."""
    for index, year in enumerate((2022, 2023, 2024)):
        path = save(tmp_path / f"year={year}" / "part-0.parquet", b"")
        pq.write_table(pa.table({"id": range(index * 100, index * 100 + 100)}), path, write_statistics=False)
    path = tmp_path / "year=2023/part-0.parquet"
    content, size = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    path.write_bytes(content[:4] + b"\xff" * size + content[4 + size :])
    return af.open(tmp_path)


OUTER = [*range(100), *range(200, 300)]
PRUNED = {
    "expression": (lambda rows: rows.filter(af.col("year") > 2023), range(200, 300)),
    "not-equal": (lambda rows: rows.filter("year != 2023"), OUTER),
    "in": (lambda rows: rows.filter("year in (2022, 2024)"), OUTER),
    "computed": (lambda rows: rows.filter("year % 2 = 0"), OUTER),
    "with-a-column": (lambda rows: rows.filter("id % 50 = 0 and year = 2024"), [200, 250]),
    "renamed": (lambda rows: rows.rename({"year": "y"}).filter("y = 2022"), range(100)),
    "nothing": (lambda rows: rows.filter("year = 1999"), []),
    "sql": (lambda rows: af.sql("select id from t where year <> 2023 and id % 100 = 0", t=rows), [0, 200]),
    "sql-aggregate": (lambda rows: af.sql("select max(id) as id from t where year < 2023", t=rows), [99]),
}


@pytest.mark.parametrize("case", PRUNED)
def test_a_filter_on_a_key_skips_files(case, damaged):
    query, expected = PRUNED[case]
    assert ids(query(damaged)) == list(expected)
    assert sorted(ids(query(damaged).shuffle(0))) == list(expected)


def test_a_file_that_may_match_is_read(damaged):
    with pytest.raises(af.DataError, match="year=2023"):
        damaged.filter("year = 2024 or id = 150").to_arrow()


def test_filters_on_a_null_key(tmp_path):
    dataset = af.open(lay_out(tmp_path, "n=1", "n=2", "n=__HIVE_DEFAULT_PARTITION__"))
    assert ids(dataset.filter("n is null")) == [2]
    assert ids(dataset.filter("n != 1")) == [1]
