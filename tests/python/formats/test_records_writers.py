"""TFRecord and WebDataset files that arrowfeed writes, read back by TensorFlow and the webdataset package."""

import tarfile

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
import webdataset
from records_support import parse_floats, read_tfrecord, write_shards
from support import assert_lists


def samples(paths):
    decoded = webdataset.WebDataset([str(path) for path in paths], shardshuffle=False).decode()
    return [
        {name: own for name, own in sample.items() if name not in ("__url__", "__local_path__")} for sample in decoded
    ]


def sliced(columns):
    """Without the first row, so that no array starts at the start of its buffers."""
    return af.from_arrow(pa.table(columns).slice(1))


@pytest.mark.parametrize("name", ["out.tfrecord", "out.tfrecord.gz"])
def test_tensorflow_reads_every_type(tmp_path, name):
    columns = {
        "int": [0, -(2**63), None, 2**63 - 1],
        "small": pa.array([0, 255, 1, None], pa.uint8()),
        "flag": [False, True, False, None],
        "half": pa.array(np.array([0, 0.5, -2, np.inf], "float16")),
        "text": pa.array(["", "é" * 200, "", None], pa.string_view()),
        "coded": pa.array(["", "b", None, "b"]).dictionary_encode(),
        "bytes": pa.array([b"--", b"\0\xff", None, b"ab"], pa.binary(2)),
        "nothing": pa.nulls(4),
        "ids": pa.array([[9], [1, -2], [], None], pa.large_list(pa.int32())),
        "pair": pa.array([[9, 9], None, [1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "words": [["-"], ["a", ""], None, []],
        "steps": [[[9]], [[1], [], None, [2, 3]], [], None],
    }
    sliced(columns).write_tfrecord(tmp_path / name)
    first = {"int": [-(2**63)], "small": [255], "flag": [1], "half": [0.5], "text": ["é".encode() * 200]}
    first |= {"coded": [b"b"], "bytes": [b"\0\xff"], "ids": [1, -2], "words": [b"a", b""]}
    assert read_tfrecord([tmp_path / name]) == [
        first | {"steps": ([1], [], None, [2, 3])},
        {"small": [1], "flag": [0], "half": [-2], "text": [b""], "ids": [], "pair": [1, 2], "steps": ()},
        {"int": [2**63 - 1], "half": [np.inf], "coded": [b"b"], "bytes": [b"ab"], "pair": [3, 4], "words": []},
    ]
    for column in ("int", "text", "coded", "bytes", "ids", "pair", "words", "steps"):
        assert af.open(tmp_path / name)[column].to_pylist() == pa.table(columns)[column].to_pylist()[1:], column


def test_tensorflow_parses_tensors_by_their_shape(tmp_path):
    grids = np.arange(24, dtype="float32").reshape(4, 2, 3)
    af.from_dict({"grid": grids}).write_tfrecord(tmp_path / "out.tfrecord")
    np.testing.assert_array_equal(parse_floats(tmp_path / "out.tfrecord", "grid", [2, 3]), grids)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([0.1], "cast it to float32"),
        ([{"a": 1}], "unnest"),
        ([[[[1]]]], "flatten"),
        ([[1, None]], "has a null in it"),
        (pa.array([2**63], pa.uint64()), "9223372036854775808"),
    ],
)
def test_what_tfrecord_would_change_is_refused(tmp_path, values, reason):
    with pytest.raises(af.Error, match=reason) as caught:
        af.from_arrow(pa.table({"odd": values})).write_tfrecord(tmp_path / "out.tfrecord")
    assert caught.value.column == "odd"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out.tar", "out.tar.gz"])
def test_webdataset_decodes_every_type(tmp_path, name):
    grids, long = np.arange(18, dtype="int16").reshape(3, 2, 3), "folder.v2/" + "é" * 120
    columns = {
        "__key__": ["-", "a", long],
        "bin": [b"-", b"\0" * 512, b""],
        "label": [0, -3, None],
        "caption": pa.array(["-", None, "two\nlines"]).dictionary_encode(),
        "id": ["-", "001", "x1"],
        "score": [0.0, None, 0.1],
        "flag": [False, True, None],
        "ids": [[9], [1, None], []],
        "json": [None, {"a": "\n"}, None],
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(grids),
    }
    sliced(columns).write_webdataset(tmp_path / name)
    first, second = samples([tmp_path / name])
    np.testing.assert_array_equal(np.stack([first.pop("grid.npy"), second.pop("grid.npy")]), grids[1:], strict=True)
    assert first == {
        "__key__": "a",
        "bin": b"\0" * 512,
        "label.cls": -3,
        "id.txt": "001",
        "flag.json": True,
        "ids.json": [1, None],
        "json": {"a": "\n"},
    }
    assert second == {
        "__key__": long,
        "bin": b"",
        "caption.txt": "two\nlines",
        "id.txt": "x1",
        "score.json": 0.1,
        "ids.json": [],
    }
    assert af.open(tmp_path / name)["__key__"].to_pylist() == ["a", long]


@pytest.mark.parametrize("keys", [["a", "a"], ["a.b"], ["../a"], ["/a"], ["a/"], [""], ["__a__/b"], ["a", None]])
def test_keys_that_would_merge_samples_or_leave_the_folder_are_refused(tmp_path, keys):
    with pytest.raises(af.DataError, match="the key") as caught:
        af.from_dict({"__key__": keys, "cls": list(range(len(keys)))}).write_webdataset(tmp_path / "out.tar")
    assert caught.value.row == len(keys) - 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "columns",
    [
        {"a/b": [b""]},
        {"a": [b""], "A": [b""]},
        {"a.gz": [b""]},
        {"__KEY__": [b""]},
        {"__key__": ["a"]},
        {"a": [1, None]},
    ],
)
def test_samples_that_could_not_be_read_back_are_refused(tmp_path, columns):
    with pytest.raises(af.Error, match="members cannot end in|needs a column|only nulls"):
        af.from_dict(columns).write_webdataset(tmp_path / "out.tar")


def test_parts_hold_every_row_once(tmp_path):
    source, rows = write_shards("mds", tmp_path / "source", 300, payload_bytes=2000)
    af.open(source).write_tfrecord(tmp_path / "records", max_file_size="200kB")
    af.open(source).write_webdataset(tmp_path / "tars", max_file_size="200kB")
    records, tars = (sorted((tmp_path / name).glob("[!.]*")) for name in ("records", "tars"))
    assert min(len(records), len(tars)) >= 3
    assert max(path.stat().st_size for path in records + tars) < 250_000
    assert_lists(list(af.open(tmp_path / "records")), rows)
    assert_lists([own["image"][0] for own in read_tfrecord(records)], [row["image"] for row in rows])
    expected = [
        {"__key__": f"{nth:09}", "image": row["image"], "label.cls": nth, "name.txt": row["name"]}
        for nth, row in enumerate(rows)
    ]
    assert_lists(samples(tars), expected)
    assert_lists(list(af.open(tmp_path / "tars")), expected)


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_a_file_that_is_read_and_written_keeps_its_rows(tmp_path, format):
    source, rows = write_shards(format, tmp_path / "source", 9)
    getattr(af.open(source), f"write_{format}")(tmp_path / "copy")
    assert list(af.open(tmp_path / "copy")) == rows


def test_no_rows(tmp_path):
    empty = af.from_dict({"a": [1]}).limit(0)
    empty.write_tfrecord(tmp_path / "out.tfrecord")
    empty.write_webdataset(tmp_path / "out.tar")
    assert read_tfrecord([tmp_path / "out.tfrecord"]) == []
    with tarfile.open(tmp_path / "out.tar") as archive:
        assert archive.getnames() == []
    assert [list(af.open(tmp_path / name)) for name in ("out.tfrecord", "out.tar")] == [[], []]
