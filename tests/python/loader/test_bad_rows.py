"""`on_error`: a loader replaces bad rows, and filters, caches and writers skip them."""

import errno
import pickle
import warnings

import arrowfeed as af
import pytest
from rank_support import column, loaders, rows_of, steps
from support import epoch_ids, ids, numbers, write

BAD = [3, 17, 18, 31]
GOOD = [row for row in range(40) if row not in BAD]
REPORT = r"4 bad rows:\s+.*a\.parquet, row 3"

pytestmark = pytest.mark.filterwarnings("ignore:arrowfeed")


@pytest.fixture
def rows(tmp_path):
    """Two files of 20 rows, with a number as text that the bad rows lack."""
    for name, start in (("a", 0), ("b", 20)):
        values = range(start, start + 20)
        write(tmp_path / f"{name}.parquet", {"id": values, "text": ["oops" if n in BAD else str(n) for n in values]})
    return af.open([tmp_path / "a.parquet", tmp_path / "b.parquet"])


def parse(row):
    return {"value": int(row["text"])}


PARSERS = {
    "expression": lambda rows: rows.map(value=af.col("text").cast("int64")),
    "function": lambda rows: rows.map(parse, schema={"value": "int64"}),
    "batched": lambda rows: rows.map(
        lambda batch: {"value": [int(text) for text in batch["text"].to_pylist()]},
        batched=True,
        schema={"value": "int64"},
    ),
}


@pytest.fixture(params=PARSERS)
def parsed(request, rows):
    return PARSERS[request.param](rows)


def test_a_bad_row_is_replaced_whole_and_the_others_keep_their_places(parsed, rows):
    seen = rows_of(steps(loaders(parsed.shuffle(1).batch(4), 2, on_error="replace")))
    assert column(seen) == column(seen, "value")
    for wanted, got in zip(ids(rows.shuffle(1)), column(seen), strict=True):
        assert got in GOOD if wanted in BAD else got == wanted


def test_the_stand_in_depends_on_neither_ranks_nor_batches_nor_a_resume(parsed):
    [first] = loaders(parsed.batch(5), 1, on_error="replace")
    unbroken = rows_of(steps([first]))
    assert rows_of(steps(loaders(parsed.batch(2), 3, on_error="replace", threads=3))) == unbroken
    assert first.batch_at(3).to_pylist() == unbroken[15:20]
    first.set_epoch(0)
    next(iter(first))
    assert rows_of(steps(loaders(parsed.batch(7), 2, first.state_dict(), on_error="replace"))) == unbroken[5:]


def test_errors_lists_each_bad_row_once_after_one_warning(parsed, tmp_path):
    loader = parsed.shuffle(1).batch(4).loader(on_error="replace")
    assert (loader.errors().schema.names, len(loader.errors())) == (["file", "row", "reason"], 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(epoch_ids(loader)) == len(epoch_ids(loader)) == 40
    assert len(caught) == 1
    errors = list(pickle.loads(pickle.dumps(loader.errors().sort("file", "row"))))
    places = [(str(tmp_path / f"{'ab'[row // 20]}.parquet"), row % 20) for row in BAD]
    assert [(error["file"], error["row"]) for error in errors] == places
    assert all("oops" in error["reason"] for error in errors)


NOT_OF_A_ROW = [
    OSError(errno.EIO, "the disk failed"),
    SystemExit(1),
    MemoryError(),
    # As PyTorch, JAX and C++ libraries report a lack of memory.
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
    RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes"),
    RuntimeError("std::bad_alloc"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
    RuntimeError("OOM when allocating tensor with shape[8]"),
    NameError("name 'nmupy' is not defined"),
    UnboundLocalError("total"),
    ImportError("cannot import name 'x'"),
    ModuleNotFoundError("No module named 'x'"),
]


@pytest.mark.parametrize("error", NOT_OF_A_ROW, ids=repr)
def test_a_failure_of_the_machine_or_the_program_is_neither_replaced_nor_skipped(error, rows):
    def fragile(row):
        if row["id"] == 5:
            raise error
        return {"value": 1}

    mapped = rows.map(fragile, schema={"value": "int64"})
    with pytest.raises(af.Error):
        list(mapped.batch(4).loader(on_error="replace"))
    with pytest.raises(af.Error):
        mapped.cache(on_error="skip").to_arrow()


def test_a_dataset_of_only_bad_rows_is_an_error(parsed):
    with pytest.raises(af.Error, match="oops"):
        list(parsed.gather(BAD).batch(2).loader(on_error="replace"))


def test_a_cache_skips_and_reports(parsed):
    with pytest.warns(UserWarning, match=REPORT) as caught:
        assert parsed.cache(on_error="skip")["value"].to_pylist() == GOOD
    assert len(caught) == 1
    assert ids(pickle.loads(pickle.dumps(parsed.cache(on_error="skip")))) == GOOD
    with pytest.raises(af.Error, match="oops"):
        parsed.cache().to_arrow()


def test_a_skipping_cache_after_a_shuffle_acts_as_if_before_it(parsed):
    assert ids(parsed.shuffle(2).cache(on_error="skip")) == ids(parsed.cache(on_error="skip").shuffle(2))


@pytest.mark.parametrize(
    "condition", ["cast(text as int) % 2 = 0", lambda row: int(row["text"]) % 2 == 0], ids=["sql", "function"]
)
def test_a_filter_skips_and_reports(condition, rows):
    even = [row for row in GOOD if row % 2 == 0]
    kept = rows.filter(condition, on_error="skip")
    with pytest.warns(UserWarning, match=REPORT):
        assert len(kept) == len(even)
    assert ids(kept) == ids(pickle.loads(pickle.dumps(kept))) == sorted(ids(kept.shuffle(0))) == even
    assert ids(rows.filter(condition).cache(on_error="skip")) == even
    with pytest.raises(af.Error, match="oops"):
        len(rows.filter(condition))


def test_a_filter_skips_rows_whose_input_cannot_be_computed(parsed):
    assert parsed.filter("value >= 0", on_error="skip")["value"].to_pylist() == GOOD


@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl", "csv"])
def test_a_writer_skips_and_reports(format, rows, tmp_path):
    path, writer = tmp_path / f"out.{format}", getattr(PARSERS["function"](rows), f"write_{format}")
    with pytest.raises(af.Error, match="oops"):
        writer(path)
    assert not path.exists()
    with pytest.warns(UserWarning, match=REPORT):
        writer(path, on_error="skip")
    assert af.open(path)["value"].to_pylist() == GOOD


def test_only_a_loader_replaces(rows, tmp_path):
    calls = [rows.cache, lambda **o: rows.filter("id > 0", **o), lambda **o: rows.write_arrow(tmp_path / "o", **o)]
    for call in calls:
        with pytest.raises(af.InvalidError, match="'skip'"):
            call(on_error="replace")


def failing(rows, condition):
    """Rows that are bad where a condition on `id` holds."""
    return rows.map(value=f"cast(case when {condition} then 'oops' else '1' end as int)")


SKIPPERS = {
    "cache": lambda rows, _: rows.cache(on_error="skip").to_arrow(),
    "the length of a filter": lambda rows, _: len(rows.filter("value > 0", on_error="skip")),
    "the rows of a filter": lambda rows, _: rows.filter("value > 0", on_error="skip").to_arrow(),
    "a query of a filter": lambda rows, _: rows.filter("value > 0", on_error="skip").sort("id").to_arrow(),
    "a file": lambda rows, folder: rows.write_parquet(folder / "out.parquet", on_error="skip"),
    "a folder": lambda rows, folder: rows.write_parquet(folder / "out", max_file_size="1MB", on_error="skip"),
}


@pytest.mark.parametrize("skipper", SKIPPERS)
def test_skipping_every_row_is_an_error_and_loses_nothing(skipper, rows, tmp_path):
    rows.write_parquet(tmp_path / "out.parquet")
    rows.write_parquet(tmp_path / "out", max_file_size="1MB")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    # The second try would find an empty result, had the first one kept it.
    for _ in range(2):
        with pytest.raises(af.DataError, match=r"(?s)40 bad rows leaves none.*\.parquet, row \d+.*oops"):
            SKIPPERS[skipper](failing(rows, "id >= 0"), tmp_path)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
    SKIPPERS[skipper](failing(rows, "id != 7"), tmp_path)


def test_skipping_may_give_no_rows_for_other_reasons(rows):
    assert len(rows.limit(0).cache(on_error="skip")) == 0
    assert len(failing(rows, "id = 3").filter("value > 1", on_error="skip")) == 0


@pytest.mark.parametrize(("count", "bad_in_ten", "is_refused"), [(3000, 4, False), (3000, 6, True), (900, 6, False)])
def test_replacing_ends_once_most_of_a_thousand_rows_are_bad(count, bad_in_ten, is_refused):
    loader = failing(numbers(count), f"id % 10 < {bad_in_ten}").batch(100).loader(on_error="replace")
    if is_refused:
        with pytest.raises(af.DataError, match="too many to replace.*oops"):
            list(loader)
    else:
        assert len(epoch_ids(loader)) == count


def test_a_row_that_speaks_of_memory_is_only_a_bad_row():
    logs = af.from_dict({"id": range(3), "text": ["1", "CUDA out of memory", "failed to allocate"]})
    for parser in PARSERS.values():
        assert ids(parser(logs).cache(on_error="skip")) == [0]
