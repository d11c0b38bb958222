"""An entry that lacks a file, or has a cut one, is built again, and a shuffle does without a cache it cannot write."""

import gc
import gzip

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 18_000
TEXTS = [f"{row:010}" * 100 for row in range(ROWS)]


def computed(folder):
    return lambda: af.from_dict({"text": TEXTS}).map(text="text || ''").cache()


def decoded(folder):
    pq.write_table(pa.table({"text": TEXTS}), folder / "a.parquet")
    return lambda: af.open(folder / "a.parquet").shuffle(0)


def parsed(folder):
    (folder / "a.csv").write_text("text\n" + "".join(f"{text}\n" for text in TEXTS))
    return lambda: af.open(folder / "a.csv", types={"text": "string"})


def unpacked(folder):
    (folder / "a.txt.gz").write_bytes(gzip.compress("\n".join(TEXTS).encode(), 1))
    return lambda: af.open(folder / "a.txt.gz")


def downloaded(folder):
    (folder / "a.txt").write_text("\n".join(TEXTS))
    return lambda: af.open(folder / "a.txt", mmap=False)


def texts_of(dataset):
    return sorted(text for batch in dataset.batch(2000).loader("arrow") for text in batch["text"].to_pylist())


@pytest.mark.parametrize("damage", ["removed", "cut"])
@pytest.mark.parametrize("kind", [computed, decoded, parsed, unpacked, downloaded])
def test_an_entry_with_a_damaged_file_is_built_again(kind, damage, tmp_path, cache):
    dataset = kind(tmp_path)
    assert texts_of(dataset()) == TEXTS
    # The first is a file of rows, and the last the entry's own list, or its notes.
    for nth in (0, -1):
        gc.collect()
        entry = max(cache.glob("entries/*/"), key=lambda entry: sum(file.stat().st_size for file in entry.iterdir()))
        file = sorted(file for file in entry.iterdir() if file.name != "unsynced.json")[nth]
        content = file.read_bytes()
        file.unlink()
        if damage == "cut":
            file.write_bytes(content[: len(content) // 2])
        assert texts_of(dataset()) == TEXTS
        assert file.stat().st_size == len(content)


def test_a_shuffle_reads_in_place_if_the_cache_cannot_be_written(tmp_path, monkeypatch):
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "a.parquet")
    (tmp_path / "file").touch()
    monkeypatch.setenv("ARROWFEED_CACHE", str(tmp_path / "file" / "cache"))
    shuffled = af.open(tmp_path / "a.parquet").shuffle(0)
    assert "in place" in shuffled.explain()
    order = af.from_dict({"row": np.arange(ROWS)}).shuffle(0).to_arrow()["row"].to_pylist()
    assert next(iter(shuffled.batch(8).loader("arrow")))["text"].to_pylist() == [TEXTS[row] for row in order[:8]]
