"""Reads rows of a native dataset as Arrow."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from . import _arguments, _calls, _native


def in_schema(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches in one schema: padding may give each its own width."""
    return (batch if batch.schema == schema else batch.cast(schema) for batch in batches)


def table(dataset: _native.Dataset, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Batches of the dataset as one table, which has its columns even when there are none."""
    schema = dataset.schema()
    return pa.Table.from_batches(list(in_schema(batches, schema)), schema)


def scan_all(dataset: _native.Dataset) -> pa.Table:
    """All rows of epoch 0."""
    return table(dataset, dataset.scan())


def take(dataset: _native.Dataset, indices: object) -> pa.Table:
    """The rows at these positions, or the batches after `batch`."""
    return table(dataset, dataset.take(_arguments.indices(indices, dataset.len)))


def head(dataset: _native.Dataset, rows: int) -> pa.Table:
    """The first rows."""
    # With a limit, maps run on these rows alone and not on a whole chunk.
    scan = (_calls.verb("limit", rows, dataset) if dataset.batch_size() is None else dataset).scan()
    batches = []
    while rows and (batch := next(scan, None)) is not None:
        batches.append(batch.slice(0, rows))
        rows -= batches[-1].num_rows
    return table(dataset, batches)
