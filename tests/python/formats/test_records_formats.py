"""Each record format against its own tools: public files, files written here, and the archives in fixtures/records."""

import gzip
import io
import json
import os
import pickle
import runpy
import shutil
import struct
import tarfile
from pathlib import Path

import arrowfeed as af
import lmdb
import numpy as np
import pyarrow as pa
import pytest
import webdataset
from PIL import Image
from records_support import (
    message,
    read_tfrecord,
    recordio_record,
    varint,
    write_lmdb,
    write_mds,
    write_mindrecord,
    write_recordio,
    write_shards,
    write_tar,
    write_tfrecord,
    write_webdataset,
)
from support import assert_lists, entries, public_files

FIXTURES = Path(__file__).parents[1] / "fixtures" / "records"
MADE = runpy.run_path(str(FIXTURES / "make.py"))

both_ways = pytest.mark.parametrize("mmap", [True, False])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for format in ("mindrecord", "recordio", "mds"):
        with tarfile.open(FIXTURES / f"{format}.tar.xz") as archive:
            archive.extractall(folder / format, filter="data")
    return folder


def plain(value):
    if isinstance(value, dict):
        return {name: plain(own) for name, own in value.items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def rows(dataset):
    return [plain(row) for row in dataset]


def types(dataset):
    return {field.name: field.type for field in dataset.schema}


def listed(value):
    """As TensorFlow has a feature."""
    values = value if isinstance(value, list) else [value]
    return None if value is None else [own.encode() if isinstance(own, str) else own for own in values]


@pytest.mark.parametrize("name", public_files("records/tfrecord/**/*.tfrecord", "records/tfrecord/**/*.gz"))
def test_public_tfrecord_equals_tensorflow(data, name):
    table, expected = af.open(data / name).to_arrow(), read_tfrecord([data / name])
    assert set(table.column_names) == {column for record in expected for column in record}
    for column in table.column_names:
        wanted, actual = [record.get(column) for record in expected], table[column].to_pylist()
        has_steps = any(isinstance(own, tuple) for own in wanted)
        assert_lists(
            [tuple(map(listed, own)) if has_steps and own is not None else listed(own) for own in actual],
            wanted,
            column,
        )
    assert af.open(data / name, mmap=False).to_arrow().equals(table)


@both_ways
@pytest.mark.parametrize("name", public_files("records/webdataset/*.t*"))
def test_public_tar_equals_webdataset(data, name, mmap):
    def expected(ending, value):
        return int(value) if ending == "cls" else gzip.decompress(value).decode() if ending == "txt.gz" else value

    samples = webdataset.WebDataset(str(data / name), shardshuffle=False)
    samples = [{k: expected(k, v) for k, v in own.items() if k not in ("__url__", "__local_path__")} for own in samples]
    assert_lists(list(af.open(data / name, mmap=mmap)), samples)


def test_public_lmdb_equals_lmdb(data):
    with lmdb.open(str(data / "records/lmdb/tfio"), readonly=True, lock=False) as database, database.begin() as reading:
        expected = [{"key": key.decode(), "value": value.decode()} for key, value in reading.cursor()]
    assert len(expected) == 10
    assert list(af.open(data / "records/lmdb/tfio")) == expected


def test_public_mds(data, tmp_path):
    folder = data / "records/mds"
    expected = [{"dummy_text": f"Dummy text {nth}", "id": nth} for nth in range(1, 10_000)]
    assert_lists(list(af.open(folder / "mosaic-mix").select("dummy_text", "id")), expected)
    packed = shutil.copytree(folder / "mosaic-mix", tmp_path / "packed", ignore=shutil.ignore_patterns("*.mds"))
    assert_lists(list(af.open(packed).select("dummy_text", "id")), expected)
    merged = list(af.open(folder / "naive"))
    assert len(merged) == 5
    assert merged == list(af.open(folder / "naive/26")) + list(af.open(folder / "naive/25/index.json"))
    assert len(af.open(folder / "naive/27", format="mds")) == 0
    assert [len(list(af.open(folder / "joining" / name))) for name in ("color", "pet", "x", "y")] == [100] * 4


@both_ways
@pytest.mark.parametrize("name", MADE["MINDRECORD_SETS"])
def test_what_mindspore_wrote(made, name, mmap):
    actual = rows(af.open(made / "mindrecord" / name, mmap=mmap))
    actual = sorted(actual, key=lambda row: row["label"]) if name == "shards" else actual
    assert_lists(actual, rows(MADE["mindrecord_rows"](name)))


def test_one_file_of_a_mindrecord_set_warns(made):
    with pytest.warns(UserWarning, match="one of a set of 3 files"):
        assert len(af.open(made / "mindrecord/shards/set.mindrecord1")) == 12


@both_ways
def test_what_mxnet_wrote(made, mmap):
    for name, label in (("classes", pa.int64()), ("scores", pa.float32()), ("lists", pa.list_(pa.float32()))):
        dataset = af.open(made / f"recordio/{name}.rec", mmap=mmap)
        assert list(dataset) == MADE["recordio_rows"](name)
        assert types(dataset)["label"] == label
    assert af.open(made / "recordio/raw.rec", mmap=mmap)["record"].to_pylist() == MADE["RECORDIO_RAW"]


def test_the_tests_write_recordio_as_mxnet_does(made, tmp_path):
    records = [recordio_record(row["label"], row["id"], row["image"]) for row in MADE["recordio_rows"]("lists")]
    write_recordio(tmp_path / "lists.rec", records, index=True)
    for name in ("lists.rec", "lists.idx"):
        assert (tmp_path / name).read_bytes() == (made / "recordio" / name).read_bytes()


@both_ways
@pytest.mark.parametrize("codec", ["raw", "zstd", "gz"])
def test_what_streaming_wrote(made, codec, mmap):
    def pixels(image):
        return np.atleast_3d(Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image).tolist()

    ours = {"json": json.loads, "pkl": pickle.loads, "png": pixels, "pngs": lambda own: list(map(pixels, own))}
    theirs = ours | {"json": plain, "pkl": plain, "pil": pixels, "str_int": str, "str_float": str, "str_decimal": str}
    actual = list(af.open(made / "mds" / codec, mmap=mmap))
    assert len(actual) == MADE["MDS_ROWS"]
    for nth, row in enumerate(actual):
        for name, (_, value) in MADE["MDS_COLUMNS"].items():
            assert ours.get(name, plain)(row[name]) == theirs.get(name, plain)(value(nth)), name


def test_mds_with_brotli_is_refused_by_name(made):
    with pytest.raises(af.DataError, match="compressed with br"):
        af.open(made / "mds/br")


WRITERS = {
    "tfrecord": lambda folder, shards: [write_tfrecord(folder / f"{n}.tfrecord", own) for n, own in enumerate(shards)],
    "mindrecord": lambda folder, shards: [
        write_mindrecord(folder / f"{n}.mindrecord", own, []) for n, own in enumerate(shards)
    ],
    "mds": write_mds,
}


@pytest.mark.parametrize("format", WRITERS)
def test_columns_come_from_all_shards(tmp_path, format):
    WRITERS[format](tmp_path, [[{"data": b"\0", "a": 1}], [{"data": b"\1", "b": "x"}], [{"data": b"\2", "a": 3}]])
    expected = {"a": [1, None, 3], "b": [None, "x", None], "data": [b"\0", b"\1", b"\2"]}
    assert af.open(tmp_path).to_arrow().to_pydict() == expected


@pytest.mark.parametrize("format", WRITERS)
def test_a_conflict_names_file_and_column(tmp_path, format):
    WRITERS[format](tmp_path, [[{"data": b"\0", "a": 1}], [{"data": b"\1", "a": "x"}]])
    with pytest.raises(af.DataError, match="int64") as caught:
        af.open(tmp_path)
    assert caught.value.column == "a"
    assert "1." in Path(caught.value.file).name


def test_tfrecord_types_fit_every_record(tmp_path):
    first = {"ids": 1, "pair": [0.5, 1.5], "blob": "text", "late": None, "few": 1, "words": "a"}
    second = {"ids": [-1, 2**63 - 1], "pair": [2.5, 3.5], "blob": b"\xff", "late": 7, "few": [], "words": ["b", "c"]}
    for nth, records in enumerate([[], [first] * 300, [second, {}]]):
        write_tfrecord(tmp_path / f"train.tfrecord-0000{nth}-of-00003", records)
    dataset = af.open(tmp_path)
    assert types(dataset)["pair"] == pa.list_(pa.float32(), 2)
    assert dataset[299:].to_pydict() == {
        "blob": [b"text", b"\xff", None],
        "few": [[1], [], None],
        "ids": [[1], [-1, 2**63 - 1], None],
        "late": [None, 7, None],
        "pair": [[0.5, 1.5], [2.5, 3.5], None],
        "words": [["a"], ["b", "c"], None],
    }


def test_small_features_beside_large_ones_are_read_from_the_index(tmp_path):
    records = [{"image": b"\xff" * 20_000, "label": nth, "note": "n" * (1 + 50 * nth)} for nth in range(3)]
    write_tfrecord(tmp_path / "a.tfrecord", [*records, {"image": b"", "note": ""}])
    dataset = af.open(tmp_path, mmap=False)
    assert list(dataset) == [*records, {"image": b"", "label": None, "note": ""}]
    (tmp_path / "a.tfrecord").unlink()
    assert dataset["label"].to_pylist() == [0, 1, 2, None]


def test_sequences_and_numbers_that_are_not_packed(tmp_path):
    steps = [{"ids": [], "words": ["a", "b"]}, {"ids": [[1], [2, 3]], "words": []}]
    write_tfrecord(tmp_path / "steps.tfrecord", [{name: tuple(own) for name, own in row.items()} for row in steps])
    assert list(af.open(tmp_path / "steps.tfrecord")) == steps
    floats = b"".join(b"\x0d" + struct.pack("<f", own) for own in (0.5, 2))
    pairs = [
        message((1, b"i"), (2, message((3, message((1, 4), (1, -5)))))),
        message((1, b"f"), (2, message((2, floats)))),
    ]
    write_tfrecord(tmp_path / "loose.tfrecord", [message((1, message(*((1, pair) for pair in pairs))))])
    assert list(af.open(tmp_path / "loose.tfrecord")) == [{"f": [0.5, 2], "i": [4, -5]}]


def test_records_that_are_no_examples_are_bytes(tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", [b"one", b"", b"two"])
    assert af.open(tmp_path)["record"].to_pylist() == [b"one", b"", b"two"]
    write_tfrecord(tmp_path / "a.tfrecord", [{"a": 1}, b"one"])
    with pytest.raises(af.DataError, match="byte 30 is no Example"):
        af.open(tmp_path)
    assert af.open(tmp_path, types={"record": "binary"})[1] == {"record": b"one"}


@pytest.mark.parametrize(
    ("format", "column", "write"),
    [
        ("tfrecord", "record", lambda path: write_tfrecord(path, [b"other"])),
        ("recordio", "record", lambda path: write_recordio(path, [b"other"])),
        ("lmdb-caffe", "value", lambda path: write_lmdb(path, [(b"key", b"other")])),
    ],
)
def test_a_shard_of_other_records_does_not_become_nulls(tmp_path, format, column, write):
    write_shards(format, tmp_path, 4, 1)
    write(tmp_path / f"stray{next(tmp_path.iterdir()).suffix}")
    with pytest.raises(af.DataError, match=f'stray.*types={{"{column}": "binary"}}'):
        af.open(tmp_path)
    assert af.open(tmp_path, types={column: "binary"})[4][column] == b"other"


def test_recordio_labels_fit_all_shards(tmp_path):
    write_recordio(tmp_path / "a.rec", [recordio_record(3, 0, b"a")])
    write_recordio(tmp_path / "b.rec", [recordio_record(0.5, 1, b"b")])
    assert af.open(tmp_path)["label"].to_pylist() == [3, 0.5]
    with pytest.raises(af.InvalidError, match="cannot be read as Int64"):
        af.open(tmp_path, types={"label": "int64"})


@pytest.mark.parametrize("layout", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_tar_samples_go_by_key_within_a_shard(tmp_path, layout):
    deep = "v1.0/" + "é" * 40 + "/" + "b" * 60
    first = {"a.JPG": b"1", f"{deep}.seg.png": b"2", "._a.jpg": b"-", "README": b"-", "a.cls": b"7\n", "c.txt": b""}
    write_tar(tmp_path / "0.tar", first.items(), layout)
    write_tar(tmp_path / "1.tar", [("a.json", b"{}"), ("a.txt.gz", gzip.compress(b"long" * 99))], layout)
    assert [{name: own for name, own in row.items() if own is not None} for row in af.open(tmp_path)] == [
        {"__key__": "a", "jpg": b"1", "cls": 7},
        {"__key__": deep, "seg.png": b"2"},
        {"__key__": "c", "txt": ""},
        {"__key__": "a", "json": "{}", "txt.gz": "long" * 99},
    ]


def test_a_class_that_is_no_number_in_one_shard_is_text_in_all(tmp_path):
    write_webdataset(tmp_path / "0.tar", [{"__key__": "a", "cls": b"01"}])
    write_webdataset(tmp_path / "1.tar", [{"__key__": "b", "cls": b"cat"}])
    assert af.open(tmp_path)["cls"].to_pylist() == ["01", "cat"]


def test_hard_links_and_joined_archives(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"x" * 600)
    os.link(tmp_path / "a.bin", tmp_path / "b.bin")
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        for name in ("a.bin", "b.bin"):
            archive.add(tmp_path / name, name)
    joined = (tmp_path / "links.tar").read_bytes() + write_tar(tmp_path / "more.tar", [("c.bin", b"y")]).read_bytes()
    (tmp_path / "joined.tar").write_bytes(joined)
    assert af.open(tmp_path / "joined.tar")["bin"].to_pylist() == [b"x" * 600, b"x" * 600, b"y"]


LMDB_VERSIONS = [0, 1]


def lmdb_of_version(path, version, **options):
    try:
        return lmdb.open(str(path), map_size=1 << 30, sync=False, **options, **({"lib_version": 1} if version else {}))
    except (TypeError, lmdb.Error):
        pytest.skip("this lmdb cannot write the layout of LMDB 1")


@both_ways
@pytest.mark.parametrize("version", LMDB_VERSIONS)
def test_a_deep_lmdb_after_many_changes(tmp_path, version, mmap):
    draws = np.random.default_rng(0)
    with lmdb_of_version(tmp_path / "one.lmdb", version, subdir=False) as database:
        for _ in range(5):
            with database.begin(write=True) as change:
                for number in draws.integers(3000, size=700).tolist():
                    key = number.to_bytes(2, "big") * 100 + b"k" * (number % 2)
                    size = int(draws.choice([0, 3, 900, 9000]))
                    change.delete(key) if size == 3 and number % 3 else change.put(key, draws.bytes(size))
        assert database.stat()["depth"] >= 3
        with database.begin() as reading:
            expected = [{"key": key, "value": value} for key, value in reading.cursor()]
    assert_lists(list(af.open(tmp_path, mmap=mmap)), expected)


@pytest.mark.parametrize("version", LMDB_VERSIONS)
def test_named_lmdb_databases(tmp_path, version):
    with lmdb_of_version(tmp_path, version, max_dbs=4) as database:
        for name in (b"train", b"test", b"many"):
            with database.begin(database.open_db(name, dupsort=name == b"many"), write=True) as change:
                change.put(b"which", name)
    assert list(af.open(tmp_path, field="train")) == [{"key": "which", "value": "train"}]
    with pytest.raises(af.InvalidError, match=r'"many", "test", "train".*field='):
        af.open(tmp_path)
    with pytest.raises(af.DataError, match="several values for a key"):
        af.open(tmp_path, field="many")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_caffe_planes_are_read_with_channels_last(tmp_path, dtype):
    planes = [np.arange(3 * 2 * width, dtype=dtype).reshape(3, 2, width) for width in (4, 5)]
    for nth, own in enumerate(planes):
        value = message(*enumerate(own.shape, 1), (4 if dtype == "uint8" else 6, own.tobytes()), (5, nth - 1))
        write_lmdb(tmp_path / str(nth), [(b"k", value)])
    expected = [{"key": "k", "image": own.transpose(1, 2, 0), "label": nth - 1} for nth, own in enumerate(planes)]
    assert rows(af.open(tmp_path)) == rows(expected)
    assert rows(af.open(tmp_path / "0")) == rows(expected[:1])


def test_caffe2_tensors(tmp_path):
    image = np.arange(6, dtype="float32").reshape(1, 2, 3)
    tensors = [
        message((1, 1), (1, 2), (1, 3), (2, 1), (3, image.tobytes())),
        message((2, 2), (4, varint(-4))),
        message((1, 2), (2, 10), (10, varint(2**40) + varint(-1)), (7, b"ids")),
        message((1, 2), (2, 6), (4, varint(200) + varint(1))),
    ]
    write_lmdb(tmp_path, [(b"k", message(*((1, own) for own in tensors)))])
    expected = {"key": "k", "image": image, "label": -4, "ids": [2**40, -1], "tensor_3": [200, 1]}
    assert rows(af.open(tmp_path)) == rows([expected])


@both_ways
def test_a_large_index_is_kept_and_made_again_after_a_change(tmp_path, cache, mmap):
    path, count = tmp_path / "many.rec", 70_000
    write_recordio(path, [b"abcd"])
    path.write_bytes(path.read_bytes() * count)
    assert len(af.open(path, mmap=mmap)) == count
    (kept,) = entries(cache)
    inodes = [file.stat().st_ino for file in (cache / "entries" / kept).iterdir()]
    assert af.open(path, mmap=not mmap)[-1] == {"record": b"abcd"}
    assert entries(cache) == [kept]
    assert inodes == [file.stat().st_ino for file in (cache / "entries" / kept).iterdir()]
    # Size, inode and modification time stay as they were.
    before = path.stat()
    write_recordio(tmp_path / "last", [b"a record of 16 B"])
    with open(path, "r+b") as file:
        file.seek(-24, os.SEEK_END)
        file.write((tmp_path / "last").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    dataset = af.open(path, mmap=mmap)
    assert (len(dataset), dataset[-1]) == (count - 1, {"record": b"a record of 16 B"})


def test_large_gzip_is_unpacked_once_into_the_cache(tmp_path, cache):
    folder, expected = write_shards("tfrecord-gzip", tmp_path, 12, 2, payload_bytes=200_000)
    assert_lists(list(af.open(folder)), expected)
    kept = entries(cache)
    assert sum(file.stat().st_size for name in kept for file in (cache / "entries" / name).iterdir()) > 2_000_000
    assert_lists(list(af.open(folder, mmap=False)), expected)
    assert set(kept) <= set(entries(cache))


def test_a_missing_feature_is_a_null_list(tmp_path):
    write_tfrecord(tmp_path / "a.tfrecord", [{"a": 1, "labels": 7}, {"a": 2}])
    assert af.open(tmp_path, types={"labels": pa.list_(pa.int64())})["labels"].to_pylist() == [[7], None]
