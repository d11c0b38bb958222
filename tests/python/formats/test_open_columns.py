"""`columns=` and `file_column=`, in every format."""

import json
import pickle
import struct
from pathlib import Path

import arrowfeed as af
import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from records_support import write_shards
from support import shuffle_order, write
from text_support import COMPRESSORS, csv_text, json_lines, load, refusal, save

ROWS = [{"id": nth, "text": f"row {nth}", "score": nth / 4} for nth in range(7)]
PARTS = [ROWS[:2], [], ROWS[2:]]
SCHEMA = pa.Table.from_pylist(ROWS).schema


def columns_of(rows):
    return {name: np.array([row[name] for row in rows], "float64") for name in ("id", "score")}


WRITERS = {
    "parquet": lambda path, rows: write(path, pa.Table.from_pylist(rows, SCHEMA), rows=2),
    "arrow": lambda path, rows: write(path, pa.Table.from_pylist(rows, SCHEMA), rows=2),
    "csv": lambda path, rows: save(path, csv_text([SCHEMA.names, *(row.values() for row in rows)])),
    "jsonl": lambda path, rows: save(path, json_lines(rows)),
    "jsonl.gz": lambda path, rows: save(path, COMPRESSORS["gz"](json_lines(rows).encode())),
    "json": lambda path, rows: save(path, json.dumps(rows)),
    "txt": lambda path, rows: save(path, "".join(f"{row['text']}\n" for row in rows)),
    "txt.xz": lambda path, rows: save(path, COMPRESSORS["xz"]("\n".join(row["text"] for row in rows).encode())),
    "npz": lambda path, rows: np.savez(path, **columns_of(rows)),
}
HELD = {"txt": ["text"], "txt.xz": ["text"], "npz": ["id", "score"]}


def write_parts(folder, ending):
    """The names that the files hold, and each row with its file as `file`."""
    folder.mkdir(parents=True, exist_ok=True)
    expected = []
    for nth, rows in enumerate(PARTS):
        WRITERS[ending](path := folder / f"part-{nth}.{ending}", rows)
        expected += [row | {"file": str(path)} for row in rows]
    return HELD.get(ending, SCHEMA.names), expected


def assert_columns(dataset, expected, names):
    assert dataset.schema.names == names
    wanted = [{name: row[name] for name in names} for row in expected]
    assert list(dataset) == wanted
    assert list(dataset.shuffle(1)) == [wanted[row] for row in shuffle_order(len(wanted), 1)]


@pytest.mark.parametrize("ending", WRITERS)
def test_columns_and_files_survive_pickles_and_plans(ending, tmp_path):
    names, expected = write_parts(tmp_path / "data", ending)
    assert_columns(af.open(tmp_path / "data", file_column="file"), expected, [*names, "file"])
    wanted = names[::-1][:2]
    assert_columns(af.open(tmp_path / "data", columns=wanted), expected, wanted)
    dataset = af.open(tmp_path / "data", columns=wanted, file_column="file")
    dataset.save_plan(tmp_path / "plan.json")
    for own in (dataset, pickle.loads(pickle.dumps(dataset)), af.load_plan(tmp_path / "plan.json")):
        assert_columns(own, expected, [*wanted, "file"])


@pytest.mark.parametrize("ending", WRITERS)
def test_columns_from_paths_take_their_place_or_stand_alone(ending, tmp_path):
    expected = []
    for year in (2023, 2024):
        names, rows = write_parts(tmp_path / f"year={year}", ending)
        expected += [row | {"year": year} for row in rows]
    for wanted in (["file", "year", names[0]], ["year", "file"], ["file"]):
        assert_columns(af.open(tmp_path, columns=wanted, file_column="file"), expected, wanted)
    for wanted in (["year"], names[:1]):
        assert_columns(af.open(tmp_path, columns=wanted), expected, wanted)
    last = af.open(tmp_path, file_column="file").filter(af.col("file") == expected[-1]["file"])
    assert_columns(last, expected[-5:], [*names, "year", "file"])


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_a_column_of_the_files_outranks_a_key_of_its_name(ending, tmp_path):
    _, expected = write_parts(tmp_path / "id=all", ending)
    assert_columns(af.open(tmp_path, columns=["id", "text"]), expected, ["id", "text"])


@pytest.mark.parametrize("ending", WRITERS)
def test_an_unknown_column_is_named_beside_the_known_ones(ending, tmp_path):
    names, _ = write_parts(tmp_path, ending)
    with pytest.raises(af.ColumnError, match=f"nope.*{names[-1]}"):
        af.open(tmp_path, columns=[names[0], "nope"])
    with pytest.raises(af.InvalidError, match="file_column="):
        af.open(tmp_path, file_column=names[0])


@pytest.mark.parametrize("columns", [[], ["id", "id"]], ids=str)
def test_no_columns_or_a_repeated_one(columns, tmp_path):
    write_parts(tmp_path, "csv")
    with pytest.raises(af.InvalidError, match="columns"):
        af.open(tmp_path, columns=columns)


@pytest.mark.parametrize("format", ["webdataset", "webdataset-gzip", "recordio", "lmdb-caffe", "mindrecord", "mds"])
def test_records(format, tmp_path):
    folder, expected = write_shards(format, tmp_path, rows=9)
    wanted = list(expected[0])[:0:-1]
    dataset = af.open(folder, columns=wanted, file_column="file")
    assert_columns(dataset.drop("file"), expected, wanted)
    files = dataset["file"].to_pylist()
    assert [files.count(file) for file in sorted(set(files))] == [4, 2, 3]
    assert all(Path(file).exists() for file in files)


def test_tokens(tmp_path):
    for name, tokens in (("a.bin", [1, 2, 3, 4]), ("b.bin", [5, 6])):
        np.array(tokens, "uint16").tofile(tmp_path / name)
    dataset = af.open(tmp_path, format="raw", dtype="uint16", row_length=2, columns=["input_ids"], file_column="file")
    assert dataset["input_ids"].to_pylist() == [[1, 2], [3, 4], [5, 6]]
    assert dataset["file"].to_pylist() == [str(tmp_path / name) for name in ("a.bin", "a.bin", "b.bin")]


def test_mnist(tmp_path):
    path = save(tmp_path / "train-images-idx3-ubyte", struct.pack(">4I", 0x803, 2, 1, 1) + b"ab")
    save(tmp_path / "train-labels-idx1-ubyte", struct.pack(">2I", 0x801, 2) + bytes([7, 3]))
    assert list(af.open(path, columns=["label"])) == [{"label": 7}, {"label": 3}]
    assert af.open(path, file_column="file")["file"].to_pylist() == [str(path)] * 2


@pytest.mark.parametrize("metadata", [None, "csv", "jsonl"])
def test_a_folder_of_images_has_its_paths_already(metadata, tmp_path):
    rows = [{"file_name": f"{name}/a.png", "label": nth, "note": name} for nth, name in enumerate(["cat", "dog"])]
    for row in rows:
        PIL.Image.new("L", (1, 1)).save(save(tmp_path / row["file_name"], ""))
    if metadata:
        content = json_lines(rows) if metadata == "jsonl" else csv_text([rows[0], *(row.values() for row in rows)])
        save(tmp_path / f"metadata.{metadata}", content)
    dataset = af.open(tmp_path, columns=["label", "image"])
    assert list(dataset) == [
        {"label": row["label"], "image": (tmp_path / row["file_name"]).read_bytes()} for row in rows
    ]
    with pytest.raises(af.InvalidError, match="path"):
        af.open(tmp_path, file_column="file")


def test_coco(tmp_path):
    PIL.Image.new("L", (8, 8)).save(tmp_path / "a.png")
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 8}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    path = save(tmp_path / "instances.json", json.dumps(document))
    assert list(af.open(path, columns=["boxes"])) == [{"boxes": [[1, 2, 4, 6]]}]


def test_the_file_of_a_remote_row_is_its_url(s3):
    urls = [s3.put(f"data/{name}.jsonl", json_lines(ROWS[:1]).encode()) for name in "ab"]
    assert s3.open(s3.url("data/"), file_column="file")["file"].to_pylist() == urls


def test_equal_files_do_not_share_cached_paths(tmp_path):
    for folder in ("a", "b"):
        _, expected = write_parts(tmp_path / folder, "csv")
        assert_columns(af.open(tmp_path / folder, file_column="file").select("file").cache(), expected, ["file"])


UNREAD = {
    "ambiguous": ("a.csv", "id,day\n1,01/02/2024\n2,03/04/2024\n"),
    "conflict": ("a.jsonl", '{"id": 1, "meta": 1}\n{"meta": "x", "id": 2}\n'),
    "deep": ("a.jsonl", f'{{"id": 1, "tree": {"[" * 60}{"]" * 60}}}\n{{"id": 2}}\n'),
}


@pytest.mark.parametrize("case", UNREAD)
def test_a_column_that_is_left_out_needs_no_type(case, tmp_path):
    name, content = UNREAD[case]
    refusal(tmp_path / name, content)
    assert load(tmp_path / name, content, columns=["id"]).to_pydict() == {"id": [1, 2]}


@pytest.mark.parametrize(
    "contents", [("a\n1\n", "b,a\nx,2\n"), ('{"a": 1}', '{"b": "x", "a": 2}')], ids=["csv", "json"]
)
def test_a_column_that_only_a_later_file_has(contents, tmp_path):
    for nth, content in enumerate(contents):
        save(tmp_path / f"{nth}.{'jsonl' if '{' in content else 'csv'}", content)
    assert list(af.open(tmp_path, columns=["b"])) == [{"b": None}, {"b": "x"}]


def test_a_column_that_is_left_out_changes_no_value(tmp_path):
    content = "a\tb\n1.234\t1.234,5\n"
    assert load(tmp_path / "a.tsv", content)["a"].to_pylist() == [1234]
    assert "decimal=" in refusal(tmp_path / "a.tsv", content, columns=["a"])


def test_a_nested_path_is_no_column(tmp_path):
    with pytest.raises(af.ColumnError, match=r"meta\.id"):
        load(tmp_path / "a.jsonl", '{"meta": {"id": 1}}', columns=["meta", "meta.id"])
