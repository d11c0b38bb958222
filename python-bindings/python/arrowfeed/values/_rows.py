"""Stores the dicts that `from_iter` takes in the cache, with types that hold them all."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from .. import _native
from . import _json_values
from ._arrays import to_values
from ._row_batcher import RowBatcher, widen
from ._tables import typing_column

# A column's chats are kept as text, in a column with this prefix before its name, until all rows are read.
_ASIDE = "arrowfeed.json:"


def store(rows: Iterable[Any], given: pa.Schema) -> _native.Dataset:
    """A dataset of the rows. `given` has the types of some columns."""
    batcher = RowBatcher(given)
    rows = map(functools.partial(_chats_aside, set(given.names)), rows)
    # The stream is cut wherever a number widens, so that the rows before can be stored again with the final types.
    stages = itertools.groupby(batcher.batches(rows), lambda _: batcher.widenings)
    parts = [_native.Dataset.from_batches(batches) for _, batches in stages]
    stored = parts[0] if len(parts) == 1 else _native.Dataset.from_batches(_widened(parts, batcher.types))
    if any(name.startswith(_ASIDE) for name in batcher.types):
        return _native.Dataset.from_batches(_chats_in_place(stored))
    return stored


def _chats_aside(typed: set[str], row: Any) -> Any:
    """The row, with text in another column for each chat that a struct could change."""
    for name, value in row.items() if type(row) is dict or isinstance(row, Mapping) else ():
        if isinstance(value, (list, tuple, dict)) and _json_values.needs_json(value) and name not in typed:
            # A chat with bytes in it, say, can only be a struct.
            with contextlib.suppress(TypeError, ValueError):
                row = {**row, name: None, _ASIDE + name: _json_values.dumps(value)}
    return row


def _chats_in_place(stored: _native.Dataset) -> Iterator[pa.RecordBatch]:
    """The rows with the chats back in their columns, whose types take a pass of their own to find."""

    def values(batch: pa.RecordBatch, name: str) -> list[Any]:
        pairs = zip(batch[_ASIDE + name].to_pylist(), to_values(batch[name]), strict=True)
        return [value if text is None else json.loads(text) for text, value in pairs]

    names = [name for name in stored.schema().names if not name.startswith(_ASIDE)]
    types = {name: pa.null() for name in names if _ASIDE + name in stored.schema().names}
    for name in types:
        with typing_column(name):
            # One row with bytes in a member makes that member a struct in every batch, so each batch sees that row.
            example = []
            if not _json_values.fits_json(stored.schema().field(name)):
                rows = (value for batch in stored.scan() for value in to_values(batch[name]))
                example = list(itertools.islice(itertools.filterfalse(_json_values.is_serialisable, rows), 1))
            for batch in stored.scan():
                types[name] = _json_values.merged(types[name], _json_values.type_of(example + values(batch, name)))
    for batch in stored.scan():
        arrays = {name: batch[name] for name in names}
        for name, type_ in types.items():
            with typing_column(name):
                arrays[name] = _json_values.to_array(values(batch, name), type_)
        yield pa.record_batch(arrays)


def _widened(parts: list[_native.Dataset], types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        for batch in part.scan():
            names = batch.schema.names
            yield pa.record_batch([widen(name, batch[name], types[name]) for name in names], names)
