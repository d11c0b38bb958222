"""The hashes that an MDS index states are verified when a shard is first read."""

import gzip
import hashlib
import json

import arrowfeed as af
import pytest
import xxhash
from records_support import write_mds, zstd

# Those that MosaicML's writer offers on every machine: all but the two whose digests have no fixed length.
ALGORITHMS = sorted(
    xxhash.algorithms_available | {name for name in hashlib.algorithms_guaranteed if not name.startswith("shake")}
)
SHARDS = [[{"id": row, "text": f"row {row} " * 40} for row in range(start, start + 5)] for start in (0, 5)]
PACKERS = {None: bytes, "gz": gzip.compress, "zstd": zstd}


def write_hashed(folder, algorithms, compression=None, damaged=False):
    """With `damaged`, one letter of the second shard is not what was hashed. Returns that shard's file."""
    write_mds(folder, SHARDS)
    index = json.loads((folder / "index.json").read_text())
    for shard in index["shards"]:
        path = folder / shard["raw_data"]["basename"]
        raw = path.read_bytes()
        hashers = {name: getattr(xxhash if name.startswith("xxh") else hashlib, name) for name in algorithms}
        shard["raw_data"]["hashes"] = {name: hasher(raw).hexdigest() for name, hasher in hashers.items()}
        stored = PACKERS[compression](raw.replace(b"row 9", b"cow 9", 1) if damaged else raw)
        if compression:
            path.unlink()
            path = path.with_name(f"{path.name}.{compression}")
            shard |= {"compression": compression, "zip_data": {"basename": path.name, "bytes": len(stored)}}
        path.write_bytes(stored)
    (folder / "index.json").write_text(json.dumps(index))
    return path


def check(folder, algorithms, compression=None, **options):
    for name in ("sound", "damaged"):
        (folder / name).mkdir()
        path = write_hashed(folder / name, algorithms, compression, name == "damaged")
    assert list(af.open(folder / "sound", **options)) == SHARDS[0] + SHARDS[1]
    rows = af.open(folder / "damaged", **options)
    assert (len(rows), rows[4]) == (10, SHARDS[0][4])
    for _ in range(2):
        with pytest.raises(af.DataError, match=f"({'|'.join(algorithms)}) hash") as caught:
            rows.select("id")[5]
        assert caught.value.file == str(path)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm(algorithm, tmp_path):
    check(tmp_path, [algorithm])


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("compression", PACKERS)
def test_each_way_of_reading(compression, mmap, tmp_path):
    check(tmp_path, ["sha1", "xxh64"], compression, mmap=mmap)


def test_a_damaged_shard_is_neither_skipped_nor_replaced(tmp_path):
    write_hashed(tmp_path, ["sha1"], damaged=True)
    rows = af.open(tmp_path)
    for read in (
        lambda: list(rows.batch(2).loader(on_error="replace")),
        rows.cache(on_error="skip").to_arrow,
        af.sql("select max(text) from rows", rows=rows).to_arrow,
    ):
        with pytest.raises(af.DataError, match="sha1 hash"):
            read()


def test_a_shard_that_was_sound_is_verified_again_after_a_change(tmp_path):
    write_hashed(tmp_path, ["md5"])
    assert len(af.open(tmp_path).to_arrow()) == 10
    write_hashed(tmp_path, ["md5"], damaged=True)
    with pytest.raises(af.DataError, match="md5 hash"):
        af.open(tmp_path).to_arrow()
