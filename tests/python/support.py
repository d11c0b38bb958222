"""Comparisons, small files and child processes, shared by the tests."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# Only there to turn a hang into a failure; nothing is timed against it.
HANG = 120

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or Linux's process controls")


def public_files(*patterns):
    """Names of public data files, as test parameters. Without the data, one case that is skipped."""
    folder = os.environ.get("ARROWFEED_TEST_DATA")
    if not folder:
        return [pytest.param("", id="no-data", marks=pytest.mark.skip(reason="ARROWFEED_TEST_DATA is not set"))]
    names = sorted(path.relative_to(folder).as_posix() for pattern in patterns for path in Path(folder).glob(pattern))
    assert names, f"nothing matches {patterns} in {folder}"
    return names


def values(array):
    """The logical values of an array, whatever its layout.

    Unlike `to_pylist`, NaN equals NaN, -0.0 differs from 0.0, and times are integers, so that none is out of range.
    """
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values(chunk)]
    kind, types = array.type, pa.types
    if len(array) == 0:
        return []
    if isinstance(kind, pa.BaseExtensionType):
        return values(array.storage)
    if types.is_dictionary(kind):
        words = values(array.dictionary)
        return [None if index is None else words[index] for index in array.indices.to_pylist()]
    if types.is_floating(kind):
        return [None if value is None else repr(float(value)) for value in array.to_pylist()]
    if types.is_timestamp(kind) or types.is_duration(kind) or types.is_date(kind) or types.is_time(kind):
        return array.view(pa.int64() if kind.bit_width == 64 else pa.int32()).to_pylist()
    if types.is_struct(kind):
        fields = {field.name: values(array.field(index)) for index, field in enumerate(kind)}
        rows = [{name: column[row] for name, column in fields.items()} for row in range(len(array))]
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = array.offsets.to_pylist()
        first = offsets[0]
        items = values(array.values[first : offsets[-1]])
        if types.is_map(kind):  # Writers disagree on what the key and the value are called.
            items = [tuple(item.values()) for item in items]
        rows = [items[offsets[row] - first : offsets[row + 1] - first] for row in range(len(array))]
    elif types.is_fixed_size_list(kind):
        size = kind.list_size
        items = values(array.values.slice(array.offset * size, len(array) * size))
        rows = [items[row * size : (row + 1) * size] for row in range(len(array))]
    else:
        return array.to_pylist()
    return [row if valid else None for row, valid in zip(rows, array.is_valid().to_pylist(), strict=True)]


def columns_of(table):
    return {name: values(column) for name, column in zip(table.column_names, table.columns, strict=True)}


def assert_rows(actual, expected, rows=None):
    """`actual` is valid Arrow and holds `rows` (default: all) of `expected`, a table or `columns_of` one."""
    actual.validate(full=False)
    expected = expected if isinstance(expected, dict) else columns_of(expected)
    assert actual.column_names == list(expected)
    for name, column in columns_of(actual).items():
        wanted = expected[name] if rows is None else [expected[name][row] for row in rows]
        assert_lists(column, wanted, f"column {name!r}")


def assert_lists(actual, expected, what="rows"):
    """Names the first difference only: pytest's own diff of long lists takes minutes."""
    if len(actual) != len(expected):
        pytest.fail(f"{what}: {len(actual)} rows, expected {len(expected)}")
    for row, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got != wanted:
            pytest.fail(f"{what}, row {row}: {got!r:.400}, expected {wanted!r:.400}")


def numbers(count):
    """A dataset in memory whose column `id` counts from 0."""
    return af.from_arrow(pa.table({"id": np.arange(count)}))


def ids(dataset):
    return dataset.to_arrow()["id"].to_pylist()


def epoch_ids(loader):
    """The column `id` over the next epoch of a NumPy loader."""
    return [value for batch in loader for value in batch["id"].tolist()]


def shuffle_order(count, seed):
    """The rows that `shuffle(seed)` gives in epoch 0. It depends on the count alone, not on the source."""
    order = ids(numbers(count).shuffle(seed)) if count else []
    assert_lists(sorted(order), range(count), "the sorted permutation")
    return order


def write_ipc(path, table, *, stream=False, rows=None, **options):
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return path


def read_ipc(path):
    content = Path(path).read_bytes()
    return (pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream)(content).read_all()


def write(path, table, rows=None):
    """Writes with pyarrow, in the format of the suffix, in chunks of `rows`."""
    table = pa.table(table)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows)
        return path
    return write_ipc(path, table, stream=path.suffix == ".arrows", rows=rows)


def read(path):
    return pq.read_table(path) if path.suffix == ".parquet" else read_ipc(path)


def entries(cache):
    """The finished, lasting entries of a cache."""
    found = (cache / "entries").glob("*")
    return sorted(path.name for path in found if path.is_dir() and not path.suffix and not path.name.startswith("tmp-"))


def bytes_under(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def command(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def run(script, *arguments, **environment):
    """Runs a script in a new interpreter, which must exit with 0."""
    done = subprocess.run(
        command(script, *arguments), env=os.environ | environment, capture_output=True, text=True, timeout=HANG
    )
    assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done


@contextlib.contextmanager
def started(script, *arguments, **options):
    """A script running in a new interpreter, which is killed if it outlives the block."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(command(script, *arguments), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_file(path, process):
    deadline = time.monotonic() + HANG
    while not path.exists():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, f"{path.name} never appeared"
        time.sleep(0.02)
