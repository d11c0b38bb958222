"""Megatron and raw token files, written here from the descriptions of their formats."""

import itertools
import pickle
import struct
from pathlib import Path

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from language_support import dataset_of, random_lengths
from support import shuffle_order

CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float64": 6, "float32": 7, "uint16": 8}
RAW_TYPES = ["uint8", "uint16", "int16", "int32", "uint32", "int64"]


def documents(dtype="uint16", count=50):
    rng, top = np.random.default_rng(count), min(np.iinfo(dtype).max, 2**31 - 1)
    return [[top], *(rng.integers(0, top, size).tolist() for size in random_lengths(count - 1, 30, shortest=0))]


def write_megatron(prefix, docs, dtype="uint16", sentence=None):
    """The index is a header, each sequence's length, each one's byte offset, and each document's first sequence."""
    parts = [[doc[at : at + sentence] for at in range(0, len(doc), sentence)] if sentence else [doc] for doc in docs]
    lengths = np.array([len(sequence) for part in parts for sequence in part], "<i4")
    offsets = (lengths.cumsum() - lengths).astype("<i8") * np.dtype(dtype).itemsize
    firsts = np.array([0, *itertools.accumulate(map(len, parts))], "<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, CODES[dtype], len(lengths), len(firsts))
    Path(f"{prefix}.idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + firsts.tobytes())
    np.array([token for doc in docs for token in doc], dtype).tofile(f"{prefix}.bin")
    return prefix


def write_raw(path, tokens, dtype="uint16"):
    np.array(tokens, dtype).tofile(path)
    return path


def rows_of(dataset):
    assert dataset.schema.names == ["input_ids"]
    assert dataset.schema.field(0).type.value_type == pa.int32()
    return dataset["input_ids"].to_pylist()


@pytest.mark.parametrize("sentence", [None, 4], ids=["whole", "in sentences"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "int64"])
def test_megatron(dtype, sentence, tmp_path):
    docs = documents(dtype)
    dataset = af.open(write_megatron(tmp_path / "corpus", docs, dtype, sentence))
    assert rows_of(dataset) == docs
    assert rows_of(dataset.shuffle(1)) == [docs[row] for row in shuffle_order(len(docs), 1)]


@pytest.mark.parametrize("format", [None, "megatron"])
@pytest.mark.parametrize("name", ["web.v1_text", "web.v1_text.idx", "web.v1_text.bin", "", "*.idx", "web*"])
def test_ways_to_name_megatron_files(name, format, tmp_path):
    write_megatron(tmp_path / "web.v1_text", documents())
    assert rows_of(pickle.loads(pickle.dumps(af.open(tmp_path / name, format=format)))) == documents()


@pytest.mark.parametrize("mode", ["split", "fit"])
def test_a_folder_of_megatron_files_packs_like_lists(mode, tmp_path):
    first, second = documents(), documents("int32", 20)
    write_megatron(tmp_path / "a", first)
    write_megatron(tmp_path / "b", [])
    write_megatron(tmp_path / "c", second, "int32")
    files, lists = af.open(tmp_path), dataset_of(input_ids=first + second)
    assert list(files.shuffle(2).pack(32, mode=mode)) == list(lists.shuffle(2).pack(32, mode=mode))
    assert rows_of(files.filter("length(input_ids) > 20")) == [doc for doc in first + second if len(doc) > 20]


def patched(at, content):
    return lambda index: index[:at] + content + index[at + len(content) :]


# For three documents, the lengths are at byte 34, the offsets at 46, and the first sequences at 70.
DAMAGE = {
    "empty": lambda index: b"",
    "cut in the header": lambda index: index[:20],
    "cut at the end": lambda index: index[:-1],
    "magic": patched(0, b"TNTIDX\0\0"),
    "version": patched(9, struct.pack("<Q", 2)),
    "unknown type": patched(17, b"\x63"),
    "floats": patched(17, bytes([CODES["float32"]])),
    "too many sequences": patched(18, struct.pack("<Q", 2**62)),
    "too many documents": patched(26, struct.pack("<Q", 2**64 - 1)),
    "negative length": patched(42, struct.pack("<i", -1)),
    "length past the end": patched(42, struct.pack("<i", 2**31 - 1)),
    "negative offset": patched(54, struct.pack("<q", -2)),
    "offset past the end": patched(54, struct.pack("<q", 2**63 - 1)),
    "documents out of order": patched(86, struct.pack("<q", 0)),
    "document past the end": patched(94, struct.pack("<q", 4)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_an_error_that_names_it(damage, tmp_path):
    prefix, index = write_megatron(tmp_path / "corpus", [[1, 2, 3], [4], [5, 6]]), tmp_path / "corpus.idx"
    index.write_bytes(DAMAGE[damage](index.read_bytes()))
    with pytest.raises(af.DataError, match="corpus"):
        af.open(prefix, format="megatron").to_arrow()
    with pytest.raises(af.DataError, match="corpus"):
        af.open(prefix, format="megatron").shuffle(0).pack(2).to_arrow()


def test_no_changed_byte_of_an_index_crashes(tmp_path):
    write_megatron(tmp_path / "good", [[1, 2, 3], [4], [5, 6]], sentence=2)
    good, refused = (tmp_path / "good.idx").read_bytes(), 0
    for at, byte in enumerate(good):
        (tmp_path / f"{at}.idx").write_bytes(patched(at, bytes([byte ^ 0x81]))(good))
        (tmp_path / f"{at}.bin").symlink_to(tmp_path / "good.bin")
        try:
            af.open(tmp_path / f"{at}.idx", format="megatron").to_arrow().validate(full=True)
        except af.DataError:
            refused += 1
    assert refused > len(good) / 2


def test_tokens_that_are_cut_short_or_absent(tmp_path):
    prefix, tokens = write_megatron(tmp_path / "corpus", documents()), tmp_path / "corpus.bin"
    tokens.write_bytes(tokens.read_bytes()[:-2])
    with pytest.raises(af.DataError, match="corpus"):
        af.open(prefix).to_arrow()
    tokens.unlink()
    with pytest.raises(af.NotFoundError, match=r"corpus\.bin"):
        af.open(tmp_path / "corpus.idx")


def test_a_pickle_notices_other_tokens_under_the_same_index(tmp_path):
    pickled = pickle.dumps(af.open(write_megatron(tmp_path / "corpus", [[1, 2]])))
    write_raw(tmp_path / "new", [3, 4, 5]).rename(tmp_path / "corpus.bin")
    with pytest.raises(af.DataError):
        pickle.loads(pickled)


@pytest.mark.parametrize("dtype", RAW_TYPES)
def test_raw(dtype, tmp_path):
    tokens = [token for doc in documents(dtype) for token in doc][:500]
    dataset = af.open(write_raw(tmp_path / "train.bin", tokens, dtype), dtype=dtype, row_length=7)
    expected = [tokens[at : at + 7] for at in range(0, 500, 7)]
    assert rows_of(pickle.loads(pickle.dumps(dataset))) == expected
    assert rows_of(dataset.shuffle(1)) == [expected[row] for row in shuffle_order(len(expected), 1)]


@pytest.mark.parametrize("dtype", [np.uint16, np.dtype("<u2"), "<u2", pa.uint16()], ids=repr)
def test_ways_to_name_the_type_and_the_default_row_length(dtype, tmp_path):
    dataset = af.open(write_raw(tmp_path / "tokens", range(5000)), format="raw", dtype=dtype)
    assert rows_of(dataset) == [list(range(2048)), list(range(2048, 4096)), list(range(4096, 5000))]


def test_rows_end_with_each_raw_file(tmp_path):
    for name, tokens in {"a": [1, 2, 3], "b": [], "c": [4, 5, 6, 7]}.items():
        write_raw(tmp_path / f"{name}.bin", tokens)
    assert rows_of(af.open(tmp_path, dtype="uint16", row_length=2)) == [[1, 2], [3], [4, 5], [6, 7]]


def test_pack_ignores_the_borders_of_raw_rows(tmp_path):
    dataset = af.open(write_raw(tmp_path / "train.bin", range(103)), dtype="uint16", row_length=7)
    assert list(dataset.pack(10)) == list(dataset_of(input_ids=[list(range(103))]).pack(10))


def test_the_header_of_llm_c_is_skipped(tmp_path):
    header = np.array([20240520, 1, 3] + [0] * 253, "<i4")
    (tmp_path / "train.bin").write_bytes(header.tobytes() + np.array([50256, 7, 8], "<u2").tobytes())
    assert rows_of(af.open(tmp_path / "train.bin", dtype="uint16")) == [[50256, 7, 8]]


def test_a_raw_file_that_ends_within_a_token(tmp_path):
    with pytest.raises(af.DataError, match=r"train\.bin"):
        af.open(write_raw(tmp_path / "train.bin", [1, 2, 3]), dtype="int32")


@pytest.mark.parametrize(("dtype", "token"), [("uint32", 2**31), ("int64", 2**32 + 5), ("int64", -(2**31) - 1)])
def test_a_token_beyond_int32_is_not_wrapped(dtype, token, tmp_path):
    path = write_raw(tmp_path / "train.bin", [1, 2, token], dtype)
    with pytest.raises(af.DataError, match=r"train\.bin"):
        af.open(path, dtype=dtype).to_arrow()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"format": "raw"}, "dtype"),
        ({}, "dtype"),
        ({"dtype": "float32"}, "uint16"),
        ({"dtype": ">u2"}, "uint16"),
        ({"dtype": "tokens"}, "uint16"),
        ({"dtype": "uint16", "row_length": 0}, "row_length"),
        ({"format": "text", "dtype": "uint16"}, "dtype"),
        ({"format": "raw", "dtype": "uint16", "separator": ","}, "separator"),
    ],
    ids=str,
)
def test_bad_options(options, named, tmp_path):
    with pytest.raises(af.Error, match=named):
        af.open(write_raw(tmp_path / "train.bin", [1, 2, 3]), **options)


def test_a_megatron_corpus_is_read_once_whatever_lies_between_its_files(tmp_path):
    docs = documents()
    write_megatron(tmp_path / "web", docs)
    assert rows_of(af.open(sorted(tmp_path.iterdir()))) == docs
    assert rows_of(af.open([tmp_path / "*.bin", tmp_path / "*.idx"])) == docs
    (tmp_path / "web.done").write_text("yes")
    assert rows_of(af.open(tmp_path)) == docs


def test_a_megatron_shard_without_its_index_is_not_passed_over(tmp_path):
    write_megatron(tmp_path / "a", documents())
    write_raw(tmp_path / "b.bin", [1, 2])
    with pytest.raises(af.DataError, match="b.bin.*no Megatron index"):
        af.open(tmp_path)
    assert rows_of(af.open(tmp_path / "*.idx")) == documents()


def test_compressed_bytes_are_not_taken_for_tokens(tmp_path):
    with pytest.raises(af.DataError, match="unpack"):
        af.open(write_raw(tmp_path / "train.bin.zst", [1, 2]), dtype="uint16")
