"""CSV, JSON and text above 4 MB, which are parsed in parallel pieces and into the cache."""

import json
import os

import arrowfeed as af
import pyarrow as pa
import pytest
from support import assert_lists, entries, run
from text_support import COMPRESSORS, csv_text, refusal, save

COUNT = 24_000
LARGE = 8 << 20
FILLER = "lorem ipsum " * 32


def plain_csv(last=""):
    return "id,number,code,late,text\n" + "".join(f"{row},5,7,,{FILLER}\n" for row in range(COUNT)) + last


def plain_jsonl(last=""):
    return "".join(f'{{"id":{row},"number":5,"meta":{{"a":null}},"text":"{FILLER}"}}\n' for row in range(COUNT)) + last


PLAIN = {"csv": plain_csv, "jsonl": plain_jsonl}

# Wherever a piece starts, what follows the next newline looks like a row but is inside a quoted cell.
DECOYS = {
    "rows": lambda row: f"{row},inside\n" * 40,
    "quotes": lambda row: f'"\n{row},"x"\r\n,"' * 25,
    "long-cells": lambda row: f"{row},inside\n" * 300_000 if row % 8000 == 1 else "short",
}


@pytest.mark.parametrize("decoy", DECOYS)
def test_quoted_newlines_across_pieces(decoy, tmp_path):
    texts = [DECOYS[decoy](row) for row in range(COUNT)]
    path = save(tmp_path / "a.csv", csv_text([("id", "text"), *enumerate(texts)]))
    assert path.stat().st_size > LARGE
    table = af.open(path).to_arrow()
    assert_lists(table["id"].to_pylist(), range(COUNT))
    assert_lists(table["text"].to_pylist(), texts)


def test_a_bare_quote_does_not_shift_later_pieces(tmp_path):
    lines = [f'{row},"{FILLER}\n{row},x"\n' for row in range(COUNT)]
    dataset = af.open(save(tmp_path / "a.csv", 'id,text\n-1,5" nail\n' + "".join(lines)))
    assert_lists(dataset["text"].to_pylist(), ['5" nail', *(f"{FILLER}\n{row},x" for row in range(COUNT))])


JSON_LAYOUTS = {
    "lines": lambda rows: "\n".join(map(json.dumps, rows)),
    "one-line": json.dumps,
    "pretty-array": lambda rows: json.dumps(rows, indent=0),
    "pretty-values": lambda rows: "\n".join(json.dumps(row, indent=0) for row in rows),
    "field": lambda rows: json.dumps({"data": rows, "version": 1}),
}


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_json_across_pieces(layout, tmp_path):
    rows = [{"id": row, "text": '"},\n{"id":0}]\\' * 20, "items": [{"id": 1}, {"id": 2}]} for row in range(COUNT)]
    path = save(tmp_path / "a.json", JSON_LAYOUTS[layout](rows))
    assert path.stat().st_size > LARGE
    assert_lists(af.open(path, field="data" if layout == "field" else None).to_arrow().to_pylist(), rows)


def test_csv_types_that_change_in_the_last_row(tmp_path):
    table = af.open(save(tmp_path / "a.csv", plain_csv(f"{COUNT},5.7,007,true,end"))).to_arrow()
    assert table.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.string()]
    assert_lists(table["number"].to_pylist(), [5] * COUNT + [5.7])
    assert_lists(table["code"].to_pylist(), ["7"] * COUNT + ["007"])
    assert_lists(table["late"].to_pylist(), [None] * COUNT + [True])


def test_the_last_row_settles_ambiguous_columns(tmp_path):
    content = "amount;day;text\n" + f"1,234;01/02/2024;{FILLER}\n" * COUNT + "1,5;13/02/2024;end\n"
    table = af.open(save(tmp_path / "a.csv", content)).to_arrow()
    assert_lists(table["amount"].to_pylist(), [1.234] * COUNT + [1.5])
    assert {day.month for day in table["day"].to_pylist()} == {2}


def test_json_types_that_change_in_the_last_row(tmp_path):
    last = '{"id":98765432109876543210,"number":5.7,"meta":{"b":[1],"a":"x"},"new":true}'
    table = af.open(save(tmp_path / "a.jsonl", plain_jsonl(last))).to_arrow()
    assert_lists(table["id"].to_pylist(), [*map(str, range(COUNT)), "98765432109876543210"])
    assert_lists(table["number"].to_pylist(), [5] * COUNT + [5.7])
    assert_lists(table["meta"].to_pylist(), [{"a": None, "b": None}] * COUNT + [{"a": "x", "b": [1]}])
    assert_lists(table["new"].to_pylist(), [None] * COUNT + [True])


def test_a_field_that_is_absent_for_a_million_rows(tmp_path):
    dataset = af.open(save(tmp_path / "a.jsonl", '{"a":null}\n' * 1_000_000 + '{"a":1,"b":"x"}'))
    assert dataset[-2:].to_pylist() == [{"a": None, "b": None}, {"a": 1, "b": "x"}]


LATE_FAULTS = {
    "ragged": ("csv", "1,2\n", {}, None),
    "unclosed-quote": ("csv", '1,5,7,,"open\nmore\n', {}, None),
    "forced-type": ("csv", "1,5.7,7,,x\n", {"types": {"number": pa.int64()}}, "number"),
    "invalid-json": ("jsonl", '{"id":}\n', {}, None),
    "conflict": ("jsonl", '{"number":"five"}\n', {}, "number"),
}


@pytest.mark.parametrize("case", LATE_FAULTS)
def test_a_late_fault_names_its_line_and_stores_nothing(case, tmp_path, cache):
    kind, last, options, column = LATE_FAULTS[case]
    line = PLAIN[kind]().count("\n") + 1
    refusal(tmp_path / f"a.{kind}", PLAIN[kind](last), line=line, column=column, **options)
    assert entries(cache) == []


@pytest.mark.parametrize("kind", PLAIN)
def test_the_first_of_several_faults_is_named(kind, tmp_path):
    lines = PLAIN[kind]().split("\n")
    for index in range(COUNT // 2, COUNT, 1000):
        lines[index] = "1,}"
    refusal(tmp_path / f"a.{kind}", "\n".join(lines), line=COUNT // 2 + 1)


@pytest.mark.parametrize(("kind", "codec"), [("csv", "gz"), ("jsonl", "zst"), ("jsonl", "xz"), ("csv", "zst")])
def test_compressed_files(kind, codec, tmp_path):
    dataset = af.open(save(tmp_path / f"a.{kind}.{codec}", COMPRESSORS[codec](PLAIN[kind]().encode())))
    assert_lists(dataset["id"].to_pylist(), range(COUNT))


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_characters_are_not_split_between_pieces(name, tmp_path):
    texts = [f"{row} " + "é𝄞中" * 45 for row in range(COUNT)]
    content = "\r\n".join(["text", *texts]).encode("utf-16")
    assert_lists(af.open(save(tmp_path / name, content))["text"].to_pylist()[-COUNT:], texts)


def stamps(cache):
    """What a rebuild would change. A reader touches only the marker of an entry, and its checksums."""
    files = (path for path in cache.rglob("*") if path.is_file() and path.name not in ("in-use", "unsynced.json"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


@pytest.mark.parametrize("kind", PLAIN)
def test_a_file_is_parsed_once_until_it_changes(kind, tmp_path, cache):
    path = save(tmp_path / "data" / f"a.{kind}", PLAIN[kind]())
    assert af.open(path)[-1]["number"] == 5
    stored = stamps(cache)
    assert stored
    script = "import sys, arrowfeed as af; print(af.open(sys.argv[1])[-1]['id'])"
    assert int(run(script, path, ARROWFEED_THREADS="1").stdout) == COUNT - 1
    assert stamps(cache) == stored
    assert os.listdir(path.parent) == [path.name]

    save(path, PLAIN[kind]().replace("lorem", "LOREM"))
    assert af.open(path)[-1]["text"].startswith("LOREM")


@pytest.mark.parametrize("lost", ["*.arrow", "notes.json", "unsynced.json"])
def test_zeros_that_a_power_cut_leaves_in_the_cache_are_not_read(lost, tmp_path, cache):
    path = save(tmp_path / "a.csv", plain_csv())
    expected = af.open(path)["id"].to_pylist()
    with max(cache.rglob(lost)).open("r+b") as file:
        file.seek(os.fstat(file.fileno()).st_size // 20)
        file.write(bytes(os.fstat(file.fileno()).st_size // 20 + 1))
    for _ in range(2):
        assert_lists(af.open(path)["id"].to_pylist(), expected)
    assert not list(cache.rglob("unsynced.json"))


def test_other_options_are_parsed_again(tmp_path):
    path = save(tmp_path / "a.csv", plain_csv())
    assert af.open(path)[0]["code"] == 7
    assert af.open(path, types={"code": pa.string()})[0]["code"] == "7"
    assert af.open(path, null_values=["7"])[0]["code"] is None
    assert af.open(path, header=False)[0]["column_3"] == "code"


def test_what_is_cached_from_a_small_file_follows_its_options(tmp_path):
    path = save(tmp_path / "a.csv", "a;b\nx;1,234\n")
    assert [af.open(path, decimal=mark).filter("a = 'x'").cache()[0]["b"] for mark in ",."] == [1.234, 1234]


def test_a_small_file_needs_no_cache(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    assert list(af.open(save(tmp_path / "a.csv", "a,b\nx,1\n"))) == [{"a": "x", "b": 1}]
    assert entries(cache) == []


def test_a_full_cache_names_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "1MB")
    with pytest.raises(af.StorageError, match="ARROWFEED_CACHE_LIMIT"):
        af.open(save(tmp_path / "a.csv", plain_csv()))
