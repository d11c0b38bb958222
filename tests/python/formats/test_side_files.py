"""What lies beside the data of a folder never becomes rows, and no data file is passed over."""

import json

import arrowfeed as af
import pyarrow as pa
import pytest
from folder_support import POINTER, lay_out, names_in
from support import write

STATS = json.dumps({"rows": 2, "licence": "cc0"}, indent=2)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "folder"


@pytest.mark.parametrize(
    ("data", "names", "contents"),
    [
        ("a.jsonl", "README.md, LICENSE.txt, SHA256SUMS, a.jsonl.md5, make.py, run.log, plot.png, metadata.json", {}),
        ("a.jsonl, b.json", "", {"run_7.json": STATS, "manifest.json": '{"shards": [{"name": "a"}]}'}),
        ("a.json, b.json", "", {"config.json": STATS}),
        ("a.csv", "MANIFEST.tsv, assets/1.png, assets/2.png, CC-BY-4.0.txt, a.zip", {"categories.json": '["x"]'}),
        ("a.parquet", "a.parquet.bak, a.parquet.part, 1.png, 2.png, stats.csv, anything.json", {}),
        ("0.tar", "0.parquet, 0_stats.json", {}),
        ("0.tar, 1.tar", "0.parquet, 1.parquet, 0_stats.json, 1_stats.json", {}),
        ("part-00000-1a2b-c000.parquet, part-00000-3c4d-c000.parquet", "_SUCCESS", {}),
        ("0/a-00000-of-00002.csv, 1/a-00001-of-00002.csv, b-1-of-1.csv", "", {}),
        ("metadata.csv", "README.md", {}),
        ("article_1.json, report_1.json, report_2.json", "", {}),
        ("top-10-of-2020.csv, top-10-of-2021.csv", "", {}),
        ("a.csv", "a.xlsx.bak, NOTICE.txt", {}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_side_files_give_no_rows(data, names, contents, folder):
    assert names_in(af.open(lay_out(folder, f"{data},{names}", contents))) == data.split(", ")


@pytest.mark.parametrize(
    ("one", "other"), [("parquet", "csv"), ("jsonl", "csv"), ("tar", "parquet"), ("parquet", "jsonl"), ("csv", "txt")]
)
def test_data_of_two_formats_needs_a_choice(one, other, folder):
    lay_out(folder, f"a.{one}, b.{other}")
    with pytest.raises(af.InvalidError, match="format="):
        af.open(folder)
    assert names_in(af.open(folder, format=one)) == [f"a.{one}"]


@pytest.mark.parametrize("table", ["metadata.csv", "columns.json"])
def test_a_stray_text_does_not_outrank_a_table(table, folder):
    with pytest.raises(af.InvalidError, match="format="):
        af.open(lay_out(folder, f"{table}, todo.txt"))


@pytest.mark.parametrize("name", ["player_stats.json", "0_stats.json", "cc-000.json", "logs.json", "report.json"])
@pytest.mark.parametrize("text", ['[{"name": "b"}, {"name": "c"}]', '{"name": "b"}\n{"name": "c"}\n'])
def test_records_are_data_under_any_name(name, text, folder):
    assert sorted(names_in(af.open(lay_out(folder, "a.jsonl", {name: text})))) == ["a.jsonl", "b", "c"]


def test_numbered_notices_are_a_corpus(folder):
    assert len(af.open(lay_out(folder, "NOTICE_1.txt, NOTICE_2.txt, RULE_1.txt, LICENSE-2.0.txt, NOTICE.txt"))) == 6


@pytest.mark.parametrize("other", ["txt", "csv"])
def test_media_are_not_outvoted(other, folder):
    lay_out(folder, f"1.png, 2.png, a.{other}, b.{other}, c.{other}")
    with pytest.raises(af.InvalidError, match='format="folder"'):
        af.open(folder)


def test_a_file_of_no_known_format_is_counted(folder):
    with pytest.warns(UserWarning, match=r"model\.pt"):
        assert len(af.open(lay_out(folder, "a.parquet", {"model.pt": POINTER}))) == 1


def test_logs_beside_files_of_the_stated_format_are_not_lost_in_silence(folder):
    with pytest.raises(af.InvalidError, match=r"notes\.txt.*a\.log.*glob"):
        af.open(lay_out(folder, "a.log, notes.txt"), format="text")
    with pytest.warns(UserWarning, match=r"a\.log"):
        af.open(lay_out(folder, "b.txt"), format="text")


def test_json_that_holds_records_is_data(folder):
    lay_out(folder, "a.parquet", {"b.json": json.dumps({"data": [{"name": "b"}]}, indent=2)})
    with pytest.raises(af.InvalidError, match=r"b\.json.*format="):
        af.open(folder)


@pytest.mark.parametrize("table", ["labels.csv", "rows.parquet"])
def test_a_table_beside_images_needs_a_choice(table, folder):
    lay_out(folder, ",".join([table, *(f"images/{nth}.png" for nth in range(10))]))
    with pytest.raises(af.InvalidError, match='format="folder"'):
        af.open(folder)
    assert names_in(af.open(folder, format=table.split(".")[1])) == [table]
    with pytest.warns(UserWarning, match=table):
        assert len(af.open(folder, format="folder")) == 10


def test_a_stated_format_makes_a_corpus_of_logs(folder):
    assert len(af.open(lay_out(folder, "a.log, b.log, README.md"), format="text")) == 4


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("a-00000-of-00001.csv, a-00000-of-00002.csv, a-00001-of-00002.csv", "two uploads"),
        ("a-00000-of-00001-1f.parquet, a-00000-of-00001-2e.parquet", "two uploads"),
        ("a-00000-of-00003.csv, a-00002-of-00003.csv", "only 2 of these 3"),
        ("de/0-of-2.csv, de/1-of-2.csv, en/0-of-2.csv", "only 1 of these 2"),
        ("a.csv, a.csv.gz", "again"),
        ("a.json, a.jsonl", "again"),
        ("a-00000-of-00001-1f.parquet, a-00000-of-00001.parquet", "two uploads"),
        ("a.csv, index.tsv", "may describe"),
        ("a.jsonl, user_info.json", "may describe"),
        ("part-0.csv, stats.csv", "may describe"),
    ],
)
def test_an_unsound_set_of_shards_is_refused_unless_the_files_are_chosen(names, words, folder):
    for split in (None, "all"):
        with pytest.raises(af.InvalidError, match=words):
            af.open(lay_out(folder, names), split=split)
    assert len(af.open(folder / "*")) == len(af.open(folder / "**")) == len(names.split(","))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("a.parquet, b.parquet.crdownload", "not finished"),
        ("a.parquet, a.parquet.aria2", "not finished"),
        ("a.csv, b.zip", "unpack"),
        ("train.zip, test.zip", "unpack"),
        ("part-0.jsonl, part-1.jsonl.lz4", "named like the shards"),
        ("a.parquet, b.avro", "cannot be read"),
        ("a.parquet, b.jsonl.lz4", "cannot be read"),
    ],
)
def test_data_that_cannot_be_read_is_not_passed_over(names, words, folder):
    with pytest.raises(af.InvalidError, match=words):
        af.open(lay_out(folder, names))


@pytest.mark.parametrize(
    "name", ["b.parquet", "b.arrow", "b.csv.gz", "b.tar", "b.npy", "b.tfrecord", "b.wav", "b", "b-images-idx3-ubyte"]
)
def test_a_pointer_of_git_lfs_is_named(name, folder):
    lay_out(folder, "", {name: POINTER})
    for source in (folder, folder / name):
        with pytest.raises(af.DataError, match="git lfs pull"):
            af.open(source)


def test_a_pointer_counts_only_in_the_chosen_split(folder, s3):
    lay_out(folder, "train-0.parquet, test-0.parquet", {"test-1.parquet": POINTER})
    url = s3.upload(folder)
    assert len(af.open(folder, split="train")) == len(s3.open(url, split="train")) == 1
    with pytest.raises(af.DataError, match=r"test-1\.parquet.*LFS"):
        s3.open(url, split="test")


def test_metadata_in_parquet_keeps_columns_that_are_named_like_ours(folder):
    lay_out(folder, "a.png, b.png")
    labels = pa.array(["owl", "bee"]).dictionary_encode()
    write(folder / "metadata.parquet", {"file_name": ["b.png", "a.png"], "path": ["y", "x"], "label": labels})
    rows = af.open(folder)
    assert list(rows.drop("image")) == [
        {"path": str(folder / "a.png"), "metadata_path": "x", "label": 0},
        {"path": str(folder / "b.png"), "metadata_path": "y", "label": 1},
    ]


def test_the_area_of_coco_may_be_a_list(folder):
    def document(area):
        objects = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "area": area}]
        return json.dumps({"images": [{"id": 1, "file_name": "a.png"}], "annotations": objects, "categories": []})

    lay_out(folder, "a.png", {"parts.json": document([2, 3]), "word.json": document("large")})
    assert af.open(folder / "parts.json")[0]["area"] == [5]
    with pytest.raises(af.DataError, match=r"an area.*large"):
        af.open(folder / "word.json")
