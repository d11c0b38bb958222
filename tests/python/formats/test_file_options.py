"""The options of `open` and of the writers reach the native module, pickle, and are checked."""

import csv
import gzip
import json
import pickle

import arrowfeed as af
import pyarrow as pa
import pytest
from support import numbers

OPTIONS = {
    "format": ("a.txt", b"a,b\n1,2\n", {"format": "csv"}, {"a": [1], "b": [2]}),
    "encoding": ("a.csv", "a\nпривет\n".encode("cp1251"), {"encoding": "windows-1251"}, {"a": ["привет"]}),
    "separator": ("a.csv", b"a:b\n1:2\n", {"separator": ":"}, {"a": [1], "b": [2]}),
    "quote": ("a.csv", b'a,b\n"x,y\n', {"quote": ""}, {"a": ['"x'], "b": ["y"]}),
    "header": ("a.csv", b"x\ny\n", {"header": False}, {"column_1": ["x", "y"]}),
    "names": ("a.csv", b"1,2\n", {"names": ("a", "b")}, {"a": [1], "b": [2]}),
    "skip_rows": ("a.csv", b"x,y\na,b\n1,2\n", {"skip_rows": 1}, {"a": [1], "b": [2]}),
    "decimal": ("a.csv", b"a;b\n1,234;x\n", {"decimal": ","}, {"a": [1.234], "b": ["x"]}),
    "null_value": ("a.csv", b"a\nnone\nn\n", {"null_values": "none"}, {"a": [None, "n"]}),
    "null_values": ("a.csv", b"a\n?\n-\n1\n", {"null_values": {"?", "-"}}, {"a": [None, None, 1]}),
    "types": ("a.csv", b"a,b\n1,2\n", {"types": {"a": str}}, {"a": ["1"], "b": [2]}),
    "schema": ("a.jsonl", b'{"a": 1}\n', {"types": pa.schema({"a": pa.string()})}, {"a": ["1"]}),
    "escape": ("a.csv", b'a,b\n"x\\"",y\n', {"escape": "\\"}, {"a": ['x"'], "b": ["y"]}),
    "skip_blank_lines": ("a.csv", b"a\n1\n\n2\n", {"skip_blank_lines": True}, {"a": [1, 2]}),
    "on_error": ("a.jsonl", b'{"a": 1}\n{"a\n', {"on_error": "skip"}, {"a": [1]}),
    "every_key": ("a.json", b'{"x": {"a": 1}}', {"field": "*"}, {"key": ["x"], "a": [1]}),
    "no_key": ("a.json", b'{"a": {"0": 1}}', {"field": ""}, {"a": [{"0": 1}]}),
    "field": ("a.json", b'{"data": [{"a": 1}]}', {"field": "data"}, {"a": [1]}),
}


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("option", OPTIONS)
def test_an_option_of_open_survives_pickles_and_plans(option, tmp_path):
    name, content, options, expected = OPTIONS[option]
    (tmp_path / name).write_bytes(content)
    rows = af.open(tmp_path / name, **options)
    rows.save_plan(tmp_path / "plan.json")
    for own in (rows, pickle.loads(pickle.dumps(rows)), af.load_plan(tmp_path / "plan.json")):
        assert own.to_arrow().to_pydict() == expected


@pytest.mark.parametrize(("day_first", "month"), [(True, 2), (False, 1)])
def test_day_first_survives_pickling(day_first, month, tmp_path):
    (tmp_path / "a.csv").write_text("day\n01/02/2024\n")
    assert pickle.loads(pickle.dumps(af.open(tmp_path / "a.csv", day_first=day_first)))[0]["day"].month == month


@pytest.mark.parametrize(
    "options",
    [
        *({"header": 0}, {"names": "ab"}, {"names": {"a"}}, {"skip_rows": -1}, {"decimal": ";"}, {"null_values": [-1]}),
        *({"on_error": "replace"}, {"columns": [1]}, {"file_column": True}, {"escape": 1}, {"skip_blank_lines": 1}),
    ],
    ids=str,
)
def test_a_wrong_option_of_open_is_named(options, tmp_path):
    with pytest.raises(af.InvalidError, match=next(iter(options))):
        af.open(tmp_path / "a.csv", **options)


def test_the_options_of_the_text_writers(tmp_path):
    rows = af.from_dict({"id": [1], "text": ["=1;2"]})
    rows.write_csv(tmp_path / "a.out", separator=";", escape_formulas=True, compression="gzip")
    with gzip.open(tmp_path / "a.out", "rt", newline="") as file:
        assert list(csv.reader(file, delimiter=";")) == [["id", "text"], ["1", "'=1;2"]]
    rows.write_jsonl(tmp_path / "a.jsonl.gz")
    assert json.loads(gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes())) == rows[0]


@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl", "csv"])
def test_a_size_in_bytes_makes_a_folder_of_parts(format, tmp_path):
    getattr(numbers(20_000), f"write_{format}")(tmp_path / "out", max_file_size=40_000)
    assert len(list((tmp_path / "out").glob(f"part-*.{format}"))) > 1
    assert af.open(tmp_path / "out").to_arrow().equals(numbers(20_000).to_arrow())


@pytest.mark.parametrize(
    "options", [{"compression": "snappy"}, {"separator": 9}, {"escape_formulas": "no"}, {"max_file_size": 1.5}], ids=str
)
def test_a_wrong_option_of_a_writer_is_named(options, tmp_path):
    with pytest.raises(af.InvalidError, match=next(iter(options))):
        numbers(1).write_csv(tmp_path / "a.csv", **options)
    assert list(tmp_path.iterdir()) == []
