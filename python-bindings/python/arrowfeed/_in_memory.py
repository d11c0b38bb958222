"""Native datasets whose rows travel in their pickles."""

from typing import Any

import pyarrow as pa

from . import _calls, _native, _reading


def from_table(table: pa.Table) -> _native.Dataset:
    """A dataset that shares the table's memory."""
    return _calls.call(_import_table, table)


def pickled_as_table(dataset: _native.Dataset) -> _native.Dataset:
    """The same dataset, for rows that cannot be made again: their entry in the cache may be gone on arrival."""
    return _calls.attach(dataset, _import_table, _LazyTable(dataset))


def _import_table(table: pa.Table) -> _native.Dataset:
    return _native.Dataset.from_arrow(table)


class _LazyTable:
    """Reads a dataset only when it is pickled, and is unpickled as a table."""

    def __init__(self, dataset: _native.Dataset) -> None:
        self._dataset = dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return pa.table, (_reading.scan_all(self._dataset),)
