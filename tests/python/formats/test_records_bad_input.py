"""Damaged, cut and hostile files of records."""

import json
import os
import random
import re
import struct
import tarfile
from pathlib import Path

import arrowfeed as af
import pytest
from records_support import (
    FORMATS,
    RECORDIO_MAGIC,
    tfrecord_header,
    write_shards,
    write_tar,
    write_tfrecord,
)
from support import linux_only, run

both_ways = pytest.mark.parametrize("mmap", [True, False])
PLAIN = [format for format in FORMATS if not format.endswith(("gzip", "zstd"))]


def shard_files(folder):
    return sorted(path for path in folder.rglob("*.*") if path.is_file() and not re.search(r"lock|idx|json", path.name))


def overwrite(path, at, content):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(content)


def replace(path, content):
    """Never in place, as the old file may still be mapped."""
    path.unlink()
    path.write_bytes(content)


def failure(source, **options):
    with pytest.raises(af.DataError) as caught:
        af.open(source, **options).to_arrow()
    return caught.value


@both_ways
@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_shard_is_named_at_open(tmp_path, format, mmap):
    folder, _ = write_shards(format, tmp_path, 30, payload_bytes=3000)
    path = shard_files(folder)[1]
    for size in (path.stat().st_size // 2 + 1, 7):
        os.truncate(path, size)
        with pytest.raises(af.DataError, match=r"byte \d+") as caught:
            af.open(folder, mmap=mmap)
        assert caught.value.file == str(path)


def test_a_cut_between_records_is_found_where_the_format_can_tell(tmp_path):
    path = write_tar(tmp_path / "cut.tar", [("a.txt", b"a"), ("b.txt", b"b")])
    os.truncate(path, 1024)
    assert "stops at byte 1024" in str(failure(path))
    (path,) = shard_files(write_shards("recordio-idx", tmp_path / "records", 5, 1)[0])
    last = int(path.with_suffix(".idx").read_text().split()[-1])
    os.truncate(path, last)
    assert re.search(rf"\.idx .* byte {last}", str(failure(path)))


@pytest.mark.parametrize("format", ["tfrecord", "webdataset", "recordio", "mindrecord"])
def test_a_shard_known_only_by_its_content_is_not_skipped_when_that_is_damaged(tmp_path, format):
    folder, rows = write_shards(format, tmp_path)
    paths = [path.rename(folder / f"train-0000{nth}-of-00003") for nth, path in enumerate(shard_files(folder))]
    assert list(af.open(folder)) == rows
    overwrite(paths[0], 0, b"?" * 300)
    assert failure(folder).file == str(paths[0])


@both_ways
@pytest.mark.parametrize("padding", [0, 9000])
def test_a_wrong_checksum_names_its_record_which_can_be_left_out(tmp_path, padding, mmap):
    path = tmp_path / "a.tfrecord"
    write_tfrecord(path, [{"id": nth, "text": f"text {nth}" + " " * padding} for nth in range(4)])
    size = path.stat().st_size // 4
    overwrite(path, path.read_bytes().index(b"text 2"), b"T")
    dataset = af.open(path, mmap=mmap)
    for column in ("id", "text"):
        with pytest.raises(af.DataError, match=f"wrong checksum.*byte {2 * size}") as caught:
            dataset[column]
        assert (caught.value.file, caught.value.row) == (str(path), 2)
    with pytest.warns(UserWarning, match="1 bad row"):
        assert dataset.cache(on_error="skip")["id"].to_pylist() == [0, 1, 3]
    loader = dataset.batch(4).loader("arrow", on_error="replace")
    with pytest.warns(UserWarning, match="being replaced"):
        assert [batch.num_rows for batch in loader] == [4]
    assert loader.errors()["row"].to_pylist() == [2]
    overwrite(path, size, b"\x01")
    assert f"record at byte {size} has a wrong checksum" in str(failure(path, mmap=mmap))


@linux_only
def test_impossible_lengths_allocate_nothing(tmp_path):
    folders = {format: write_shards(format, tmp_path / format, 3, 1)[0] for format in PLAIN}
    paths = {format: shard_files(folder)[0] for format, folder in folders.items()}
    member = tarfile.TarInfo("a.jpg")
    member.size = 2**62
    changes = {
        "tfrecord": (0, tfrecord_header(2**64 - 2)),
        "webdataset": (0, member.tobuf(tarfile.GNU_FORMAT)),
        "recordio": (0, RECORDIO_MAGIC + struct.pack("<I", 2**29 - 1)),
        "lmdb": (paths["lmdb"].read_bytes().index(b"row000001") - 8, b"\xff" * 4),
        "mindrecord": (2048, b"\xff" * 8),
        "mds": (0, b"\xff" * 12),
    }
    for format, change in changes.items():
        overwrite(paths[format], *change)
    script = """
        import re, sys, arrowfeed as af
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        for folder in sys.argv[1:]:
            for mmap in (True, False):
                try:
                    af.open(folder, mmap=mmap).to_arrow()
                except af.DataError as error:
                    print(error.file, bool(re.search(r"byte \\d+", str(error))))
        assert peak() - before < 100_000
    """
    lines = run(script, *(folders[format] for format in changes)).stdout.splitlines()
    assert lines == [f"{paths[format]} True" for format in changes for _ in range(2)]


def test_a_wrong_size_within_an_mds_sample_does_not_shift_its_values(tmp_path):
    (path,) = shard_files(write_shards("mds", tmp_path, 3, 1)[0])
    (start,) = struct.unpack_from("<I", path.read_bytes(), 8)
    overwrite(path, start, struct.pack("<I", 50))
    with pytest.raises(af.DataError, match=f"byte {start}") as caught:
        af.open(tmp_path)["label"]
    assert (caught.value.file, caught.value.row) == (str(path), 1)


def test_a_wrong_size_within_a_mindrecord_blob_does_not_cut_its_value(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/records/mindrecord.tar.xz") as archive:
        content = archive.extractfile("./only-blobs/set.mindrecord").read()
    mask = struct.pack(">Q", 4) + b"\1\0\1\0"
    assert content.count(mask) == 1
    (tmp_path / "set.mindrecord").write_bytes(content.replace(mask, struct.pack(">Q", 2) + b"\1\0\1\0"))
    assert failure(tmp_path).row == 1


@pytest.mark.parametrize("format", PLAIN)
def test_a_file_that_is_cut_while_open_is_an_error_without_mmap(tmp_path, format):
    folder, _ = write_shards(format, tmp_path, 30)
    dataset, path = af.open(folder, mmap=False), shard_files(folder)[1]
    os.truncate(path, 100)
    with pytest.raises(af.StorageError, match="has changed since it was opened") as caught:
        list(dataset.batch(4).loader("arrow", on_error="replace"))
    assert caught.value.file == str(path)


def test_names_in_an_archive_are_only_keys(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    keys = ["../up", str(tmp_path / "absolute"), "a/../../b"]
    write_tar(Path("names.tar"), [(f"{key}.txt", b"text") for key in keys])
    assert list(af.open("names.tar")) == [{"__key__": key, "txt": "text"} for key in keys]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["inner", "names.tar"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_out_of_an_archive_is_not_followed(tmp_path, kind):
    (tmp_path / "private.txt").write_text("private")
    member = tarfile.TarInfo("a.txt")
    member.type, member.linkname = kind, str(tmp_path / "private.txt")
    with tarfile.open(tmp_path / "link.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(member)
    assert re.search(r"member at byte \d+ is a .*link", str(failure(tmp_path / "link.tar")))


def test_a_member_that_is_there_twice_is_refused(tmp_path):
    path = write_tar(tmp_path / "twice.tar", [("a.txt", b"1"), ("b.txt", b"2"), ("a.txt", b"3")])
    assert '"a.txt" is there again at byte 2560' in str(failure(path))


def test_an_mds_index_cannot_name_files_outside_its_folder(tmp_path):
    write_shards("mds", tmp_path / "outside", 3, 1)
    folder, _ = write_shards("mds", tmp_path / "inside", 3, 1)
    index = json.loads((folder / "index.json").read_text())
    for name in ("../outside/shard.00000.mds", str(tmp_path / "outside/shard.00000.mds")):
        index["shards"][0]["raw_data"]["basename"] = name
        (folder / "index.json").write_text(json.dumps(index))
        assert "outside this folder" in str(failure(folder))


def test_a_missing_mds_shard_is_named(tmp_path):
    shard_files(write_shards("mds", tmp_path)[0])[1].unlink()
    with pytest.raises(af.NotFoundError, match=r"shard\.00001\.mds"):
        af.open(tmp_path)


def mutated(content, draws):
    """Most bytes of these formats are padding, so changes go near those that are not zero."""
    content = bytearray(content)
    places = [found.start() for found in re.finditer(rb"[^\0]", content)]
    places = [at for at in places if content[at - 1] != content[at] != content[at - 2]] or places
    for _ in range(draws.choice([1, 1, 3])):
        at = max(0, draws.choice(places) + draws.randint(-2, 4))
        digit, byte = str(draws.randrange(10)).encode(), draws.randbytes(1)
        new = draws.choice([byte, byte, digit, b"\0", b"\x7f", b"\xff" * 4, b"\xff" * 8, bytes(8)])
        content[at : at + len(new)] = new
    return content[: draws.randrange(len(content))] if draws.random() < 0.05 else content


MADE = ["mindrecord/everything", "mindrecord/one-int-array", "recordio/lists.rec", "mds/raw"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMATS + MADE)
def test_mutations_give_rows_or_an_error_that_names_a_file(tmp_path, name):
    format = re.split("[-/]", name)[0]
    if name in MADE:
        with tarfile.open(Path(__file__).parents[1] / f"fixtures/records/{format}.tar.xz") as archive:
            archive.extractall(tmp_path / format, filter="data")
        source, rows = tmp_path / name, None
    else:
        source, rows = write_shards(name, tmp_path, 6, 1, payload_bytes=20)
    paths = [source] if source.is_file() else [*shard_files(source), *source.glob("index.json")]
    draws, failures = random.Random(name), 0
    for _ in range(int(os.environ.get("ARROWFEED_TEST_MUTATIONS", 100))):
        path = draws.choice(paths)
        content = path.read_bytes()
        replace(path, mutated(content, draws))
        try:
            table = af.open(source, format=format, mmap=draws.random() < 0.5).to_arrow()
        except (af.DataError, af.NotFoundError, af.InvalidError) as error:
            failures += 1
            assert error.file, error
        else:
            table.validate(full=True)
            # Only here does a checksum cover every byte.
            assert format != "tfrecord" or table.to_pylist() == rows[: table.num_rows]
        replace(path, content)
    assert failures > 0
