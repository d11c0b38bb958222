"""Remote corpora that are larger than the cache: what a windowed shuffle and `pack` fetch, and when."""

import dataclasses
import shutil
from itertools import islice

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import storage_support
from support import bytes_under, started, write_ipc

SHARDS, ROWS, TOKENS = 8, 4_096, 8_000
WINDOW, LIMIT = 18_000_000, 72_000_000
FORMATS = ("arrow", "parquet", "raw", "tfrecord", "webdataset")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """130 MB in each format. A document's first token is its number."""
    root, random = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    for format in FORMATS:
        (root / format).mkdir()
    for shard, numbers in enumerate(np.arange(ROWS).reshape(SHARDS, -1)):
        counts = random.integers(TOKENS // 2, TOKENS * 3 // 2, len(numbers))
        tokens, offsets = random.integers(0, 2**31, counts.sum(), np.int32), np.r_[0, counts.cumsum()]
        tokens[offsets[:-1]] = numbers
        table = pa.table({"id": numbers, "count": counts, "input_ids": pa.ListArray.from_arrays(offsets, tokens)})
        write_ipc(root / "arrow" / f"{shard}.arrow", table, rows=128)
        options = {"compression": "none", "use_dictionary": False, "write_page_index": True}
        pq.write_table(table, root / "parquet" / f"{shard}.parquet", data_page_size=1, write_batch_size=1, **options)
        tokens.tofile(root / "raw" / f"{shard}.bin")
        records = af.from_dict({"id": numbers, "bin": [own.tobytes() for own in np.split(tokens, offsets[1:-1])]})
        records.write_tfrecord(root / "tfrecord" / f"{shard}.tfrecord")
        records.write_webdataset(root / "webdataset" / f"{shard}.tar")
    return root


class Corpus(storage_support.Web):
    """Reads only the range that is asked for, and hashes nothing."""

    def answer(self, request, body):
        path = self.folder / request.key
        if not path.is_file():
            return storage_support.Answer(404, {})
        answer = storage_support.content(request, memoryview(np.memmap(path, mode="r")), tag="1")
        return dataclasses.replace(answer, body=bytes(answer.body))


@pytest.fixture
def web(corpus, no_credentials, monkeypatch):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", str(LIMIT))
    with Corpus(corpus) as server:
        yield server


def urls(web, format):
    return [f"{web.endpoint}/{format}/{path.name}" for path in sorted((web.folder / format).glob("[!.]*"))]


def both(web, format):
    options = {"dtype": "int32", "row_length": TOKENS} if format == "raw" else {}
    return af.open(urls(web, format), **options), af.open(web.folder / format, **options)


def batches(dataset, **options):
    return dataset.shuffle(3, window=WINDOW).batch(32, pad=None).loader("arrow", **options)


def assert_same(remote, local):
    count = 0
    for count, (ours, theirs) in enumerate(zip(remote, local, strict=True), 1):
        assert ours.equals(theirs), f"batch {count}"
    assert count


@pytest.mark.parametrize("format", FORMATS)
def test_an_epoch_fetches_each_byte_about_once_and_stays_within_the_cache(web, cache, format):
    (remote, local), size = both(web, format), bytes_under(web.folder / format)
    # What indexing fetched would flatter the epoch.
    shutil.rmtree(cache / "blocks", ignore_errors=True)
    web.requests.clear()
    assert_same(batches(remote), batches(local))
    assert 0.9 * size < web.bytes_read() < 1.15 * size
    assert len(web.reads()) < 1.1 * 256 * size / WINDOW
    assert bytes_under(cache) <= LIMIT < 0.6 * size


@pytest.mark.parametrize("format", ["arrow", "parquet", "raw"])
def test_training_starts_after_the_first_window_even_with_a_map(web, format):
    remote, _ = both(web, format)
    assert next(iter(batches(remote.map(length="length(input_ids)")))).num_rows == 32
    # The next two windows may be on their way by now.
    assert web.bytes_read() < 3.5 * WINDOW


@pytest.mark.parametrize("format", ["arrow", "parquet", "tfrecord"])
def test_resuming_is_exact_and_fetches_only_what_is_left(web, format, tmp_path, monkeypatch):
    remote, local = both(web, format)
    first = batches(remote)
    done = len(first) * 3 // 4
    assert len(list(islice(first, done))) == done
    state = first.state_dict()
    del first

    monkeypatch.setenv("ARROWFEED_CACHE", str(tmp_path))
    with Corpus(web.folder) as elsewhere:
        resumed = batches(both(elsewhere, format)[0])
        elsewhere.requests.clear()
        resumed.load_state_dict(state)
        assert_same(resumed, islice(batches(local), done, None))
        assert elsewhere.bytes_read() < 0.5 * bytes_under(web.folder / format)


RANK = """
import sys
import arrowfeed as af
rows = af.open(sys.argv[3:]).shuffle(3, window=int(sys.argv[2])).batch(32, pad=None)
print("ready", flush=True)
for batch in rows.loader("arrow", rank=int(sys.argv[1]), world_size=2):
    sys.stdin.readline()
    print(*batch["id"].to_pylist(), flush=True)
"""


def test_the_ranks_of_a_machine_share_what_they_fetch(web):
    pipes = {"stdin": -1, "stdout": -1, "text": True, "bufsize": 1}
    with (
        started(RANK, 0, WINDOW, *urls(web, "arrow"), **pipes) as first,
        started(RANK, 1, WINDOW, *urls(web, "arrow"), **pipes) as second,
    ):
        ranks, seen = (first, second), []
        assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 2
        # They keep step, as in training.
        for rank in ranks * (ROWS // 64):
            rank.stdin.write("\n")
            seen += map(int, rank.stdout.readline().split())
    assert sorted(seen) == list(range(ROWS))
    assert web.bytes_read() < 1.3 * bytes_under(web.folder / "arrow")


def test_a_cache_that_holds_everything_serves_later_epochs_and_later_opens(web, monkeypatch):
    monkeypatch.delenv("ARROWFEED_CACHE_LIMIT")
    assert_same(*map(batches, both(web, "arrow")))
    web.requests.clear()
    assert_same(*map(batches, both(web, "arrow")))
    assert web.bytes_read() <= SHARDS


def test_a_damaged_block_is_fetched_again(web, cache):
    first = [own.limit(64).to_arrow() for own in both(web, "arrow")]
    blocks = [path for path in (cache / "blocks").rglob("*-*") if path.is_file()]
    assert blocks
    for path in blocks:
        path.write_bytes(bytes(path.stat().st_size))
    assert both(web, "arrow")[0].limit(64).to_arrow() == first[0] == first[1]


@pytest.mark.parametrize(
    ("format", "counts", "step"),
    [("arrow", None, None), ("raw", None, None), ("parquet", "count", None), ("parquet", "count", "array_reverse")],
)
def test_pack_needs_no_pass_when_lengths_are_stored(web, format, counts, step):
    def packed(dataset):
        tokens = dataset.map(input_ids=f"{step}(input_ids)") if step else dataset
        return tokens.shuffle(3, window=WINDOW).pack(4096, counts=counts).batch(8)

    remote, local = map(packed, both(web, format))
    assert "read input_ids" not in remote.explain().split("What each batch holds")[0]
    assert_same(islice(remote.loader("arrow"), 3), islice(local.loader("arrow"), 3))
    assert web.bytes_read() < 3.5 * WINDOW


def test_a_wrong_count_is_an_error(web):
    remote = both(web, "parquet")[0].map(count="count + 1")
    with pytest.raises(af.Error, match="count"):
        next(iter(remote.shuffle(3, window=WINDOW).pack(4096, counts="count").batch(8).loader()))


@pytest.mark.parametrize(
    "needs_all",
    [
        lambda rows: rows.shuffle(window=WINDOW).pack(4096),
        lambda rows: rows.filter("length(input_ids) > 5").shuffle(window=WINDOW),
        lambda rows: rows.map(input_ids="array_reverse(input_ids)").shuffle(window=WINDOW).pack(4096),
    ],
)
def test_explain_tells_of_a_full_pass_without_starting_it(web, needs_all):
    assert "fetches all" in needs_all(both(web, "parquet")[0]).explain()
    assert web.bytes_read() < WINDOW / 4


def test_explain_tells_when_lists_lack_a_page_index(tmp_path, no_credentials):
    table = pa.table({"input_ids": [[number] * 50 for number in range(4_000)]})
    with Corpus(tmp_path) as web:
        for has_index in (False, True):
            pq.write_table(table, tmp_path / f"{has_index}.parquet", write_page_index=has_index)
            rows = af.open(f"{web.endpoint}/{has_index}.parquet").shuffle(window=1_000)
            assert ("has no page index" in rows.explain()) != has_index
            assert sorted(own[0] for own in rows.to_arrow()["input_ids"].to_pylist()) == list(range(4_000))
