"""A damaged index is made again, only its owner can read the cache, and a slow pass without a key says so."""

import itertools
import os
import random
import stat
import time
import warnings

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from records_support import write_recordio
from storage_support import Web
from support import linux_only, write
from tokenizers import Tokenizer, models


def slowly(batch):
    """A small index is kept only if it was slow to make."""
    ids = batch["id"].to_pylist()
    time.sleep(0.11 if 0 in ids else 0)
    return {"id": ids, "ids": [[row] * (1 + row % 7) for row in ids]}


def computed(folder):
    rows = af.open(write_once(folder / "rows.arrow", {"id": range(40)}))
    return rows.map(slowly, batched=True, key="v1", schema={"id": "int64", "ids": pa.list_(pa.int32())})


def write_once(path, columns, rows=None):
    return path if path.exists() else write(path, columns, rows)


def many(folder):
    """So many rows that an index of 4 bytes for each is kept for its size."""
    ids = np.arange(270_000, dtype=np.int32)
    lists = pa.ListArray.from_arrays(np.append(ids, len(ids)), ids.astype(np.int8))
    return af.open(write_once(folder / "many.parquet", {"kind": ids % 3, "ids": lists}))


def records(folder):
    if not (path := folder / "many.rec").exists():
        write_recordio(path, [b"%d" % row for row in range(70_000)])
    return af.open(path)


def snappy_blocks(folder):
    draws = random.Random(0)
    prose = " ".join(draws.choices([draws.randbytes(4).hex() for _ in range(300)], k=20_000))
    path = write_once(folder / "text.parquet", {"text": [prose[7 * row : 7 * row + 1000] for row in range(24_000)]})
    rows = af.open(path).shuffle(0).batch(64)
    return pa.Table.from_batches(itertools.islice(rows.loader("arrow", prefetch="1MB"), 3))


# Each reads rows by an index that the cache keeps.
INDICES = {
    "chunks": lambda folder: af.open(write_once(folder / "a.arrow", {"id": range(900)}, rows=3)).to_arrow(),
    "records": lambda folder: records(folder).to_arrow(),
    "Snappy blocks": snappy_blocks,
    "filter": lambda folder: computed(folder).filter("length(ids) > 2").shuffle(0).limit(99).to_arrow(),
    "split": lambda folder: many(folder).split([0.9, 0.1], stratify="kind")[0].limit(99).to_arrow(),
    "lengths": lambda folder: many(folder).select("ids").pack(16).limit(99).to_arrow(),
    "batch_by_tokens": lambda folder: pa.Table.from_batches(
        computed(folder).batch_by_tokens("ids", 32).loader("arrow")
    ),
}


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGES = {
    "first bit": lambda content: flipped(content, 0),
    "a bit within": lambda content: flipped(content, len(content) // 16 * 8),
    "last bit": lambda content: flipped(content, len(content) - 1),
    "cut": lambda content: content[:-8],
    "emptied": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
}


@pytest.mark.filterwarnings("ignore:arrowfeed")
@pytest.mark.parametrize("kind", INDICES)
def test_a_damaged_index_is_made_again(kind, tmp_path, cache, monkeypatch):
    # Too little for decoded columns, which would take the place of an index.
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "2MB")
    # And too little for piles.
    monkeypatch.setenv("ARROWFEED_MEMORY_LIMIT", "50kB")
    expected = INDICES[kind](tmp_path)
    indices = {path: path.read_bytes() for path in cache.glob("entries/*/index")}
    assert indices
    for name, damage in DAMAGES.items():
        for path in filter(os.path.exists, indices):
            path.unlink()
            path.write_bytes(damage(indices[path]))
        assert INDICES[kind](tmp_path).equals(expected), name
        rebuilt = [path.read_bytes() == content for path, content in indices.items() if path.exists()]
        assert rebuilt and all(rebuilt), name


def test_a_sound_index_is_not_made_again(tmp_path, cache):
    INDICES["filter"](tmp_path)
    [index] = cache.glob("entries/*/index")
    before = index.stat().st_mtime_ns
    INDICES["filter"](tmp_path)
    assert index.stat().st_mtime_ns == before


def read_remote(folder, endpoint):
    write(folder / "a.parquet", {"id": range(100)})
    af.open(f"{endpoint}/a.parquet").to_arrow()


def download_tokenizer(folder, _):
    (served := folder / "some/model/resolve/main").mkdir(parents=True)
    Tokenizer(models.WordLevel({"?": 0}, unk_token="?")).save(str(served / "tokenizer.json"))
    af.from_dict({"text": ["word"]}).map(ids=af.text.tokenize("text", "some/model")).to_arrow()


FIRST_USES = {
    "rows": lambda *_: af.from_dict({"id": [1]}).map(id="-id").cache().to_arrow(),
    "an index": lambda folder, _: INDICES["chunks"](folder),
    "blocks": read_remote,
    "a tokenizer": download_tokenizer,
}


@pytest.fixture(params=FIRST_USES)
def use_cache(request, tmp_path, no_credentials, monkeypatch):
    """Writes to the cache at a place, under a umask that hides nothing, and gives the folder's mode."""

    def use(root):
        FIRST_USES[request.param](tmp_path, server.endpoint)
        assert any(path.is_file() for path in root.rglob("*"))
        return stat.S_IMODE(root.stat().st_mode)

    umask = os.umask(0)
    with Web(tmp_path) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.endpoint)
        monkeypatch.setenv("HF_HOME", str(no_credentials))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield use
    os.umask(umask)


@pytest.fixture
def default_root(tmp_path, monkeypatch):
    monkeypatch.delenv("ARROWFEED_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    return tmp_path / "user/arrowfeed"


def test_a_new_cache_is_private(use_cache, cache, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE", str(cache / "parent/new"))
    assert use_cache(cache / "parent/new") == 0o700
    assert stat.S_IMODE((cache / "parent").stat().st_mode) == 0o777


@pytest.mark.parametrize("mode", [0o755, 0o2770], ids=oct)
def test_a_folder_that_the_user_made_keeps_its_mode(mode, use_cache, cache):
    cache.chmod(mode)
    assert use_cache(cache) == mode


@linux_only
@pytest.mark.parametrize("left_open", [None, 0o755, 0o775])
def test_the_default_cache_is_private(left_open, use_cache, default_root):
    if left_open:
        (default_root / "entries").mkdir(parents=True)
        default_root.chmod(left_open)
    assert use_cache(default_root) == 0o700


def test_only_a_slow_pass_without_a_key_is_reported():
    def function(name, result, seconds=2.05):
        def wait(_):
            time.sleep(seconds)
            return result

        wait.__name__ = wait.__qualname__ = name
        return wait

    rows, ids = af.from_dict({"id": [1]}), {"id": [1]}
    typed = {"batched": True, "schema": {"id": "int64"}}
    datasets = [
        rows.map(function("slow_map", ids), **typed).cache(),
        rows.filter(function("slow_filter", True)),
        rows.flat_map(function("slow_flat_map", ids), **typed),
        rows.map(function("quick_one", ids, 0), **typed).cache(),
        rows.map(function("with_own_key", ids), key="v1", **typed).cache(),
        rows.map(function("with_later_key", ids), **typed).cache(key="v1"),
    ]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for dataset in datasets:
            assert dataset.shuffle(0).to_arrow().to_pydict() == ids
    notices = [str(warning.message) for warning in caught]
    assert len(notices) == 3, notices
    for name in ("slow_map", "slow_filter", "slow_flat_map"):
        assert any(name in notice and "key=" in notice for notice in notices)
