"""Data that is just large enough for a shuffle to choose a strategy, and the batches that each must give."""

import itertools
import warnings

import numpy as np
import pyarrow as pa
import pytest
from rank_support import loaders

# For each strategy: what `explain` calls it, and the variables that lead to it.
PILED = {"PAGE_CACHE": "1MB", "MEMORY_LIMIT": "8MB"}
STRATEGIES = {
    "row-major": (r"row by row with \d+ other columns", {}),
    "piles": ("dealt into piles.* 1 sweep ", PILED),
    "sweeps": (r"dealt into piles.* \d+ sweeps ", PILED | {"CACHE_LIMIT": "7MB"}),
    # Less room than a pile takes.
    "memory": (r"collected in memory.* \d+ sweeps ", PILED | {"MEMORY_LIMIT": "24MB", "CACHE_LIMIT": "5MB"}),
}


@pytest.fixture(autouse=True)
def no_warnings():
    """Fails each test of a module that imports it, if arrowfeed warns.

    When piles fail, a loader warns and still gives the right rows. It does so on a thread of its own, where a warning
    that a filter has made an error would be lost.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [str(own.message) for own in caught if str(own.message).startswith("arrowfeed")] == []


def set_limits(monkeypatch, limits):
    for name in ("PAGE_CACHE", "MEMORY_LIMIT", "CACHE_LIMIT"):
        monkeypatch.delenv(f"ARROWFEED_{name}", raising=False)
    for name, value in limits.items():
        monkeypatch.setenv(f"ARROWFEED_{name}", value)


def noise(rng, rows, width):
    """Binary values of `width` random bytes."""
    fixed = pa.FixedSizeBinaryArray.from_buffers(pa.binary(width), rows, [None, pa.py_buffer(rng.bytes(rows * width))])
    return fixed.cast(pa.binary())


def batches_of(ranks):
    """The next epoch of some loaders, in the global order."""
    return [batch for step in itertools.zip_longest(*ranks) for batch in step if batch is not None]


def epoch_order(numbered, epoch=0):
    """The column `id` in an epoch of a dataset that has no batches."""
    [loader] = loaders(numbered.batch(100_000), 1)
    loader.set_epoch(epoch)
    return np.concatenate([batch["id"].to_numpy() for batch in loader])


def without_views(kind):
    if kind in (pa.string_view(), pa.binary_view()):
        return pa.string() if kind == pa.string_view() else pa.binary()
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    return pa.list_(without_views(kind.value_type)) if pa.types.is_list(kind) else kind


def plain(table):
    """With the values in place of dictionaries, whose keys may differ, and of views, which pyarrow cannot take."""
    for place, field in enumerate(table.schema):
        if (kind := without_views(field.type)) != field.type:
            table = table.set_column(place, field.name, table[place].cast(kind))
    return table


def assert_taken(batches, table, order):
    """`batches` are valid Arrow, and hold the rows `order` of `table`. Unlike `assert_rows`, it suits large data."""
    actual = pa.Table.from_batches(batches)
    # The check of each decimal's digits is slow, and the comparison implies it.
    actual.select([field.name for field in actual.schema if not pa.types.is_decimal(field.type)]).validate(full=True)
    assert actual.column_names == table.column_names
    assert len(actual) == len(order)
    actual, expected = plain(actual), plain(table).take(order)
    assert [name for name in table.column_names if not actual[name].equals(expected[name])] == []
