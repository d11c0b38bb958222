"""Writing JSON Lines and CSV, and splitting any format into files by size."""

import gzip
import json
import os
import random
from datetime import date, datetime, timezone

import arrowfeed as af
import plan_support
import pyarrow as pa
import pyarrow.csv
import pytest
from support import assert_lists, assert_rows, ids, numbers, read
from text_support import csv_rows, save

TEXTS = ["plain", "a,b", 'say "hi"', "two\nlines", "cr\rlf\r\n", " pad ", "tab\t;|", "é中𝄞\u2028", "back\\slash\x01"]
FLAT = pa.table(
    {
        "id": [-(2**63), 2**63 - 1, None, *range(6)],
        "big": pa.array([2**64 - 1] * 9, pa.uint64()),
        "score": [0.1, -0.0, 1e300, 5e-324, 1 / 3, 1.234, 2.0, None, 1e21],
        "whole": [float(row) for row in range(9)],
        "flag": [True, False, None] * 3,
        'a "name", quoted': TEXTS,
    }
)
NESTED = [
    {"items": [1, None], "point": {"x": 1.5, "tags": ['a"', "b,"]}},
    {"items": [], "point": {"x": None, "tags": None}},
    {"items": None, "point": None},
]


def store(dataset, path, kind=None, **options):
    getattr(dataset, f"write_{kind or path.suffixes[0][1:]}")(path, **options)
    return path


def json_rows(content):
    assert content.endswith(b"\n")
    return [json.loads(line) for line in content.split(b"\n")[:-1]]


def cells(dataset, path, delimiter=",", **options):
    dataset.write_csv(path, **options)
    return csv_rows(path.read_bytes().decode(), delimiter=delimiter, strict=True)


@pytest.mark.parametrize("table", [FLAT, pa.Table.from_pylist(NESTED)], ids=["flat", "nested"])
def test_the_json_module_reads_jsonl_back(table, tmp_path):
    path = store(af.from_arrow(table), tmp_path / "a.jsonl")
    assert repr(json_rows(path.read_bytes())) == repr(table.to_pylist())


def test_jsonl_of_values_that_json_lacks(tmp_path):
    columns = {
        "float": [float("nan"), float("inf"), -float("inf")],
        "nested": [[float("nan")], [], None],
        "bytes": [b"\x00\xff", b"", None],
        "day": [date(2024, 1, 31), None, None],
        "word": pa.array(["a", None, "a"]).dictionary_encode(),
        "nothing": [None] * 3,
    }
    rows = json_rows(store(af.from_arrow(pa.table(columns)), tmp_path / "a.jsonl").read_bytes())
    expected = columns | {"bytes": ["00ff", "", None], "day": ["2024-01-31", None, None], "word": ["a", None, "a"]}
    assert repr({name: [row[name] for row in rows] for name in columns}) == repr(expected)


def test_the_csv_module_reads_csv_back(tmp_path):
    header, *rows = cells(af.from_arrow(FLAT), tmp_path / "a.csv")
    assert header == FLAT.column_names
    parsers = [int, int, float, float, {"true": True, "false": False}.get, str]
    parsed = [[parse(cell) if cell else None for parse, cell in zip(parsers, row, strict=True)] for row in rows]
    assert parsed == [list(row.values()) for row in FLAT.to_pylist()]


def test_csv_holds_nested_values_as_json(tmp_path):
    header, *rows = cells(af.from_arrow(pa.Table.from_pylist(NESTED)).map(id="1"), tmp_path / "a.csv")
    assert [{name: json.loads(row[header.index(name)] or "null") for name in NESTED[0]} for row in rows] == NESTED


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.csv.gz", "a.jsonl.zst"])
def test_values_and_types_come_back(name, tmp_path):
    kind = "jsonl" if "jsonl" in name else "csv"
    table = af.open(store(af.from_arrow(FLAT), tmp_path / name, kind)).to_arrow()
    assert table.schema.types == FLAT.schema.types
    assert_rows(table, FLAT)


def test_dates_and_times_come_back_from_csv(tmp_path):
    time = datetime(2024, 1, 2, 3, 4, 5, 678_901)
    table = pa.table({"day": [time.date()], "local": [time], "utc": [time.replace(tzinfo=timezone.utc)]})
    assert af.open(store(af.from_arrow(table), tmp_path / "a.csv")).to_arrow().to_pylist() == table.to_pylist()


@pytest.mark.parametrize("width", [1, 2])
def test_a_row_of_nulls_is_not_lost_as_a_blank_row(width, tmp_path):
    columns = {f"c{index}": [1, None, 2] for index in range(width)}
    assert cells(af.from_dict(columns), tmp_path / "a.csv")[2] == [""] * width
    assert af.open(tmp_path / "a.csv").to_arrow().to_pydict() == columns


@pytest.mark.parametrize(("name", "options", "delimiter"), [("a.tsv", {}, "\t"), ("a.tsv", {"separator": ";"}, ";")])
def test_separators(name, options, delimiter, tmp_path):
    rows = cells(af.from_dict({"a": TEXTS, "b": TEXTS}), tmp_path / name, delimiter, **options)
    assert rows == [["a", "b"], *([text, text] for text in TEXTS)]


def test_formulas_are_escaped_or_kept_as_asked(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", '=A1&","']
    texts = [*formulas, "a=b"]
    dataset = af.from_dict({"=text": texts, "word": pa.array(texts).dictionary_encode(), "number": [-1] * 8})
    plain = cells(dataset, tmp_path / "a.csv", escape_formulas=False)
    assert plain == [["=text", "word", "number"], *([text, text, "-1"] for text in texts)]
    escaped = cells(dataset, tmp_path / "a.csv", escape_formulas=True)
    expected = [[f"'{text}", f"'{text}", "-1"] for text in formulas]
    assert escaped == [["'=text", "word", "number"], *expected, ["a=b", "a=b", "-1"]]


DECOMPRESSORS = {
    "none": bytes,
    "gzip": gzip.decompress,
    "zstd": lambda content: pa.input_stream(pa.py_buffer(content), compression="zstd").read(),
}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("extension", "option", "codec"),
    [
        (".gz", None, "gzip"),
        (".zst", None, "zstd"),
        ("", "gzip", "gzip"),
        ("", "zstd", "zstd"),
        (".gz", "none", "none"),
    ],
)
def test_compression(kind, extension, option, codec, tmp_path):
    plain = store(numbers(20_000), tmp_path / f"plain.{kind}").read_bytes()
    packed = store(numbers(20_000), tmp_path / f"packed.{kind}{extension}", compression=option).read_bytes()
    assert DECOMPRESSORS[codec](packed) == plain


def test_no_rows(tmp_path):
    empty = numbers(5).filter("id > 9")
    assert cells(empty, tmp_path / "a.csv") == [["id"]]
    assert store(empty, tmp_path / "a.jsonl").read_bytes() == b""


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_epoch_0_is_written_over_its_own_source(kind, tmp_path):
    path = store(numbers(30_000), tmp_path / f"a.{kind}")
    store(af.open(path).shuffle(1), path)
    assert_lists(ids(af.open(path)), ids(numbers(30_000).shuffle(1)))
    assert os.listdir(tmp_path) == [path.name]


def failing():
    schema = pa.schema([("value", pa.int64())])
    return numbers(30_000).map(lambda row: {"value": 1 // (row["id"] - 29_999)}, schema=schema)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_failure_leaves_the_earlier_file(kind, tmp_path):
    path = save(tmp_path / f"a.{kind}", "earlier")
    with pytest.raises(af.FunctionError):
        store(failing(), path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [
        ("csv", {"separator": "ab"}, "separator"),
        ("csv", {"separator": '"'}, "separator"),
        ("csv", {"compression": "snappy"}, "gzip"),
        ("jsonl", {"compression": "zip"}, "gzip"),
        ("parquet", {"max_file_size": "large"}, "large"),
        ("arrow", {"max_file_size": "0"}, "max_file_size"),
    ],
    ids=str,
)
def test_a_wrong_option_writes_nothing(kind, options, named, tmp_path):
    with pytest.raises(af.InvalidError, match=named):
        store(numbers(3), tmp_path / f"a.{kind}", **options)
    assert os.listdir(tmp_path) == []


@pytest.fixture(params=["parquet", "arrow", "jsonl", "csv"])
def kind(request):
    return request.param


def read_part(path):
    if ".jsonl" in path.suffixes:
        return pa.Table.from_pylist(json_rows(pa.input_stream(path).read()))
    return pyarrow.csv.read_csv(path) if ".csv" in path.suffixes else read(path)


def noise(sizes):
    """Text that hardly compresses, so that every format needs several files."""
    rng = random.Random(0)
    return pa.table({"id": range(len(sizes)), "text": ["x" + rng.randbytes(size // 2).hex() for size in sizes]})


def assert_parts(folder, extension, table, limit):
    parts = sorted(folder.glob("[!.]*"))
    assert [part.name for part in parts] == [f"part-{index:05}.{extension}" for index in range(len(parts))]
    sizes = [part.stat().st_size for part in parts]
    assert len(parts) > 2
    assert max(sizes) <= 1.1 * limit
    assert sum(sizes[:-1]) / len(sizes[:-1]) >= 0.4 * limit
    assert_rows(pa.concat_tables(map(read_part, parts)), table)
    assert_rows(af.open(folder).to_arrow(), table)


@pytest.mark.parametrize("sizes", [[200] * 10_000, [20] * 10_000 + [10_000] * 150], ids=["even", "growing"])
def test_files_of_a_size(kind, sizes, tmp_path):
    table = noise(sizes)
    store(af.from_arrow(table), tmp_path / "out", kind, max_file_size="200kB")
    assert_parts(tmp_path / "out", kind, table, 200_000)
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize(("kind", "codec", "extension"), [("jsonl", "gzip", "jsonl.gz"), ("csv", "zstd", "csv.zst")])
def test_compressed_parts(kind, codec, extension, tmp_path):
    table = noise([200] * 10_000)
    store(af.from_arrow(table), tmp_path / "out", kind, max_file_size="200kB", compression=codec)
    assert_parts(tmp_path / "out", extension, table, 200_000)


def test_a_row_above_the_size_gets_a_file_of_its_own(kind, tmp_path):
    store(af.from_arrow(noise([50_000] * 3)), tmp_path / "out", kind, max_file_size="10kB")
    assert [read_part(part)["id"].to_pylist() for part in sorted(tmp_path.glob("out/[!.]*"))] == [[0], [1], [2]]


def test_no_rows_give_a_folder_that_opens(kind, tmp_path):
    assert len(af.open(store(numbers(5).filter("id > 9"), tmp_path / "out", kind, max_file_size="1MB"))) == 0


def test_earlier_parts_are_replaced_whole_or_not_at_all(kind, tmp_path):
    folder = store(af.from_arrow(noise([200] * 1000)), tmp_path / "out", kind, max_file_size="50kB")
    with pytest.raises(af.FunctionError):
        store(failing(), folder, kind, max_file_size="50kB")
    assert ids(af.open(folder)) == list(range(1000))
    store(af.open(folder).limit(3), folder, kind, max_file_size="50kB")
    assert ids(af.open(folder)) == [0, 1, 2]
    assert os.listdir(tmp_path) == ["out"]
    assert [part.name for part in folder.glob("[!.]*")] == [f"part-00000.{kind}"]


@pytest.mark.parametrize("other", ["out/notes.md", "out/part-of-my-thesis.csv", "out/part-00000.csv/inner", "out"])
def test_other_files_are_never_replaced(other, tmp_path):
    save(tmp_path / other, "mine")
    with pytest.raises(af.Error, match="out"):
        numbers(3).write_csv(tmp_path / "out", max_file_size="1MB")
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize("writer", ["csv", "jsonl"])
def test_bfloat16_is_not_written_as_its_bits(writer, tmp_path):
    rows = plan_support.noted_columns().select("normalized")
    with pytest.raises(af.InvalidError, match="no bfloat16"):
        getattr(rows, f"write_{writer}")(tmp_path / "out")
