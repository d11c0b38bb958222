"""A local file that changes while it is open gives an error: never a crash, and never rows of two versions."""

import itertools
import os
import shutil
import signal

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import records_support as records
from support import HANG, assert_lists, run, started, write, write_ipc

# Numbers of one width, so that both versions of a file have the same size.
OLD, NEW = 20_000, 40_000


def labelled(values):
    return [{"label": value, "image": b"\xff%d" % value} for value in values]


def write_megatron(stem, values):
    count = len(values)
    header = b"MMIDIDX\0\0" + (1).to_bytes(8, "little") + b"\4" + np.array([count, count + 1], "<u8").tobytes()
    arrays = [np.ones(count, "<i4"), 4 * np.arange(count, dtype="<i8"), np.arange(count + 1, dtype="<i8")]
    stem.with_suffix(".idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    np.array(values, "<i4").tofile(stem)


def write_tfrecord(path, values):
    af.from_dict({"label": values}).write_tfrecord(path)


# For each format: the ending of its files, and what writes one.
WRITERS = {
    "parquet": ("parquet", lambda path, values: pq.write_table(pa.table({"x": values}), path, 100, compression="none")),
    "arrow": ("arrow", lambda path, values: write(path, {"x": values, "text": list(map(str, values))}, 100)),
    "arrow-zstd": ("arrow", lambda path, values: write_ipc(path, pa.table({"x": values}), compression="zstd")),
    "npy": ("npy", lambda path, values: np.save(path, np.array([values, values]).T.copy())),
    "npz": ("npz", lambda path, values: np.savez(path, x=values)),
    "text": ("txt", lambda path, values: path.write_text("".join(f"line {value}\n" for value in values))),
    "raw": ("bin", lambda path, values: np.array(values, "<i4").repeat(2).tofile(path)),
    "megatron": ("bin", write_megatron),
    "tfrecord": ("tfrecord", write_tfrecord),
    "webdataset": ("tar", lambda path, values: records.write_tar(path, [(f"{n}.jpg", b"%d" % n * 9) for n in values])),
    "recordio": (
        "rec",
        lambda path, values: records.write_recordio(path, [records.recordio_record(n, n, b"%d" % n) for n in values]),
    ),
    "lmdb": ("lmdb", lambda path, values: records.write_lmdb(path, [(b"%d" % n, b"\xff%d" % n) for n in values])),
    "mindrecord": ("mindrecord", lambda path, values: records.write_mindrecord(path, labelled(values), [path.name])),
}
FORMATS = [*WRITERS, "mds"]
OPTIONS = {"raw": {"format": "raw", "dtype": "int32", "row_length": 2}}


def write_files(format, folder, first, files, rows):
    """Returns the last file that holds rows."""
    folder.mkdir()
    shards = [list(range(first + nth * rows, first + (nth + 1) * rows)) for nth in range(files)]
    if format == "mds":
        records.write_mds(folder, list(map(labelled, shards)))
        return max(folder.glob("*.mds"))
    ending, write_file = WRITERS[format]
    for nth, values in enumerate(shards):
        write_file(path := folder / f"part-{nth:03}.{ending}", values)
    return path / "data.mdb" if format == "lmdb" else path


def age(path):
    """A file system's clock is coarse, so a change right after the file was written might leave its time as it was."""
    os.utime(path, (1e9, 1e9))
    return path


def overwrite(path, content):
    with path.open("r+b") as file:
        file.write(content)


def replace(path, content):
    path.with_name(".new").write_bytes(content)
    path.with_name(".new").replace(path)


CHANGES = {
    "cut": lambda path, _: os.truncate(path, 0),
    "rewritten longer": lambda path, content: path.write_bytes(content * 2),
    "edited in place": lambda path, content: overwrite(path, content[: path.stat().st_size]),
}


class Versions:
    """A folder of files, and another version of the last of them."""

    def __init__(self, format, folder, files, rows):
        self.folder, self.options = folder / "old", OPTIONS.get(format, {})
        self.file = age(write_files(format, self.folder, OLD, files, rows))
        self.old, self.new = self.file.read_bytes(), write_files(format, folder / "new", NEW, 1, rows).read_bytes()
        self.rows = self.open().to_arrow().to_pylist()
        assert len(self.rows) == files * rows

    def open(self, **options):
        return af.open(self.folder, **self.options, **options)

    def restore(self):
        replace(self.file, self.old)
        age(self.file)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    made = {}

    def versions(format, files):
        if (format, files) not in made:
            made[format, files] = Versions(format, tmp_path_factory.mktemp(format), files, 600 if files == 1 else 3)
        made[format, files].restore()
        return made[format, files]

    return versions


def from_loader(rows):
    # Each batch is read at once, as it is a view of the file.
    return (row for batch in rows.batch(50).loader("arrow", prefetch="1B") for row in batch.to_pylist())


def by_index(rows):
    return (rows[index] for index in (0, -1, -2))


def at_once(read):
    """A reader that takes one row early, and then all of them by `read`."""

    def rows_of(rows):
        yield rows[0]
        yield from read(rows).to_pylist()[1:]

    return rows_of


READERS = {
    "indexing": by_index,
    "iteration": iter,
    "loader": from_loader,
    "shuffled loader": lambda rows: from_loader(rows.shuffle(0)),
    "to_arrow": at_once(lambda rows: rows.to_arrow()),
    "a list of indices": at_once(lambda rows: rows[list(range(len(rows)))]),
    "batch_at": at_once(lambda rows: rows.batch(len(rows)).loader("arrow").batch_at(0)),
    "sql": at_once(lambda rows: af.sql("select * from rows union all select * from rows", rows=rows).to_arrow()),
    "cache": at_once(lambda rows: rows.cache().to_arrow()),
}


def read_across(versions, change, readers, **options):
    """Changes the file once each reader has given a row. Yields each reader's name and its error, if it has one."""
    # A shuffle or a query must not find in the cache what an earlier reader made of the same file.
    expected = {name: list(READERS[name](versions.open())) for name in readers}
    versions.restore()
    running = {name: READERS[name](versions.open(**options)) for name in readers}
    seen = {name: [next(rows)] for name, rows in running.items()}
    change(versions.file, versions.new)
    for name, rows in running.items():
        error = None
        try:
            for row in rows:
                seen[name].append(row)
        except af.StorageError as raised:
            error = raised
        assert_lists(seen[name], expected[name][: len(seen[name]) if error else None], name)
        yield name, error


def assert_all_fail(outcomes, versions):
    for name, error in outcomes:
        assert str(versions.file) in str(error) and "again" in str(error), (name, error)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("mmap", [True, False], ids=["mapped", "unmapped"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_change_is_an_error_that_names_the_file(format, mmap, change, written):
    versions = written(format, 1)
    assert_all_fail(read_across(versions, CHANGES[change], READERS, mmap=mmap), versions)


@pytest.mark.parametrize(("change", "mmap"), list(zip(CHANGES, [True, False, True], strict=True)))
@pytest.mark.parametrize("format", FORMATS)
def test_a_change_to_one_of_hundreds_of_files(format, change, mmap, written):
    versions = written(format, 200)
    assert_all_fail(read_across(versions, CHANGES[change], ["indexing", "loader", "sql"], mmap=mmap), versions)


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_is_replaced_keeps_its_old_content(format, written):
    assert [error for _, error in read_across(written(format, 1), replace, READERS) if error] == []


@pytest.mark.parametrize(("files", "mmap"), [(1, False), (200, True)])
@pytest.mark.parametrize("format", FORMATS)
def test_a_replaced_file_that_was_not_mapped_gives_its_old_content_or_an_error(format, files, mmap, written):
    versions = written(format, files)
    outcomes = read_across(versions, replace, ["indexing", "loader"], mmap=mmap)
    assert_all_fail([(name, error) for name, error in outcomes if error], versions)


def test_not_even_the_next_batch_is_of_the_new_version(tmp_path):
    """Checking thousands of files takes long enough that it is not done for every batch."""
    first = tmp_path / "0000.npy"
    np.save(first, np.zeros(1000, np.int64))
    for nth in range(1, 2000):
        np.save(tmp_path / f"{nth:04}.npy", np.zeros(1, np.int64))
    old = first.read_bytes()
    for _ in range(3):
        replace(first, old)
        age(first)
        batches = iter(af.open(tmp_path).batch(1).loader(prefetch="1B"))
        next(batches)
        overwrite(first, old[:-8000] + b"\1" * 8000)
        with pytest.raises(af.StorageError, match="0000.npy"):
            for batch in batches:
                assert [values.tolist() for values in batch.values()] == [[0]]


@pytest.mark.parametrize("then", [os.remove, lambda path: path.rename(path.with_name(".moved"))], ids=["rm", "mv"])
def test_an_edit_is_not_hidden_by_what_happens_to_the_name(then, written):
    def change(path, content):
        CHANGES["edited in place"](path, content)
        then(path)

    versions = written("arrow", 1)
    assert_all_fail(read_across(versions, change, ["indexing", "loader"]), versions)


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_text_that_was_parsed_at_open_keeps_its_rows(ending, tmp_path):
    path = tmp_path / f"rows.{ending}"
    path.write_text("x\n1\n2\n" if ending == "csv" else '{"x": 1}\n{"x": 2}\n')
    rows = af.open(path)
    os.truncate(path, 0)
    assert list(rows) == [{"x": 1}, {"x": 2}]


def test_a_changed_file_is_not_a_bad_row_and_no_output_is_left(written, tmp_path):
    versions = written("arrow", 1)
    rows = versions.open()
    CHANGES["cut"](versions.file, b"")
    with pytest.raises(af.StorageError):
        list(rows.batch(10).loader(on_error="replace"))
    with pytest.raises(af.StorageError):
        rows.write_parquet(tmp_path / "out.parquet", on_error="skip")
    assert list(tmp_path.iterdir()) == []


def of_every_layout(first):
    values = list(range(first, first + 64))
    text = pa.array([f"a text of some length, {value}" if value % 5 else None for value in values])
    lists = pa.array([[value, value] for value in values])
    columns = {"number": pa.array(values), "text": text, "view": text.cast(pa.string_view()), "list": lists}
    columns |= {"dictionary": text.dictionary_encode(), "fixed": lists.cast(pa.list_(pa.int64(), 2))}
    columns |= {"struct": pa.StructArray.from_arrays([columns["view"], columns["dictionary"]], ["a", "b"])}
    return pa.table(columns | {"flag": [value % 3 == 0 for value in values]})


TAKERS = {
    "to_arrow": lambda rows: rows.to_arrow(),
    "head": lambda rows: rows.head(64),
    "a slice": lambda rows: rows[:],
    "a list of indices": lambda rows: rows[list(range(64))],
    "columns": lambda rows: pa.table({name: rows[name] for name in rows.schema.names}),
    "the C stream": pa.table,
    "batches": lambda rows: rows.batch(16).to_arrow(),
    "sql": lambda rows: af.sql("select * from rows", rows=rows).to_arrow(),
}


@pytest.mark.parametrize("taker", TAKERS)
def test_a_table_outlives_its_file(taker, tmp_path):
    path = write(tmp_path / "rows.arrow", of_every_layout(OLD))
    table = TAKERS[taker](af.open(path))
    overwrite(path, bytes(path.stat().st_size))
    assert table.to_pylist() == of_every_layout(OLD).to_pylist()


@pytest.mark.parametrize("format", ["arrow", "npy", "npz", "raw", "megatron"])
def test_arrays_outlive_their_file(format, written):
    versions = written(format, 1)
    rows = versions.open()
    held = [*rows.batch(100), *rows.batch(100).loader(), rows.batch(100)[1], *itertools.islice(rows, 3), rows[5]]

    def as_lists():
        return [{name: np.asarray(values).tolist() for name, values in own.items()} for own in held]

    before = as_lists()
    overwrite(versions.file, bytes(len(versions.old)))
    assert as_lists() == before


# The function cuts the file in the middle of a read, where no check can come first.
CUT_WHILE_READING = """
import faulthandler, os, sys
import arrowfeed as af

def cut(batch):
    os.truncate(sys.argv[1], 0)
    return {"total": batch["x"].to_numpy() + 1}

if sys.argv[2] == "before":
    faulthandler.enable()
rows = af.open(sys.argv[1]).map(cut, batched=True, schema={"total": "int64"})
if sys.argv[2] == "after":
    faulthandler.enable()
try:
    {"table": rows.to_arrow, "loader": lambda: list(rows.batch(5000).loader()), "row": lambda: rows[-1]}[sys.argv[3]]()
except af.StorageError as error:
    print(error)
"""


@pytest.fixture
def large(tmp_path):
    return age(write(tmp_path / "large.arrow", {"x": np.arange(50_000)}))


@pytest.mark.parametrize(
    ("faulthandler", "reader"),
    [("never", "table"), ("before", "table"), ("after", "table"), ("after", "loader"), ("after", "row")],
)
def test_a_file_that_is_cut_in_the_middle_of_a_read(faulthandler, reader, large):
    done = run(CUT_WHILE_READING, large, faulthandler, reader)
    assert str(large) in done.stdout and "Bus error" not in done.stderr


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("change", ["cut", "edited in place"])
def test_the_workers_of_a_dataloader(change, large, tmp_path):
    """They put a handler of their own in place of ours."""
    from torch.utils.data import DataLoader

    new = write(tmp_path / "new.arrow", {"x": -np.arange(50_000)}).read_bytes()

    def change_midway(batch):
        if batch["x"][0].as_py() == 10_000:
            CHANGES[change](large, new)
        return {"y": batch["x"].to_numpy() + 0}

    rows = af.open(large).map(change_midway, batched=True, schema={"y": "int64"})
    seen = []
    with pytest.raises(af.StorageError, match="large.arrow"):
        for batch in DataLoader(rows.to_torch(), 1000, num_workers=1, multiprocessing_context="fork"):
            seen += batch["y"].tolist()
    assert_lists(seen, range(10_000))


@pytest.mark.parametrize("faulthandler", ["never", "before", "after"])
@pytest.mark.parametrize("cause", ["own_map[-1]", "os.kill(os.getpid(), signal.SIGBUS)"], ids=["fault", "signal"])
def test_a_foreign_sigbus_still_ends_the_process(cause, faulthandler, large, tmp_path):
    script = f"""
        import faulthandler, mmap, os, resource, signal, sys
        import arrowfeed as af

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if sys.argv[3] == "before":
            faulthandler.enable()
        rows = af.open(sys.argv[1])
        if sys.argv[3] == "after":
            faulthandler.enable()
        assert len(list(rows.batch(10_000).loader())) == 5
        with open(sys.argv[2], "r+b") as file:
            own_map = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        {cause}
    """
    with started(script, large, shutil.copy(large, tmp_path / "own"), faulthandler) as process:
        errors = process.communicate(timeout=HANG)[1]
    assert process.returncode == -signal.SIGBUS, errors
    assert ("Bus error" in errors) == (faulthandler != "never")
