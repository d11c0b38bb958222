"""Rows to and from Ray Data. This module is imported on first use, as it imports Ray."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import pickle
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata

from ... import _calls, _native, _reading
from ..._dataset_base import DatasetBase
from . import _cluster
from ._data_types import Widener, from_ray_types, no_rows, to_ray_types

# The size of a row is estimated from this many, which the driver has to compute.
_SAMPLED_ROWS = 32
# Half of Ray's default block size. Ray joins what a task gives into blocks, so this bounds those too.
_TASK_BYTES = 64 * 2**20


def read(dataset: DatasetBase) -> Any:
    """The Ray Dataset of epoch 0."""
    rows = ray.data.read_datasource(ArrowfeedDatasource(dataset))
    # The context is this Ray Dataset's own copy, and those made from it inherit it.
    rows.context.execution_options.preserve_order = True
    return rows


class ArrowfeedDatasource(ray.data.Datasource):  # type: ignore[misc]
    """Gives each read task a range of positions."""

    def __init__(self, dataset: DatasetBase) -> None:
        super().__init__()
        # Only a pickle that is made within the Ray job lets its tasks share the results of functions without a key.
        _cluster.connect()
        pickled = _cluster.dumps_with_secrets(dataset)
        self._rows = dataset._native.len()
        self._schema = to_ray_types(no_rows(dataset.schema)).schema
        # The sample is converted before it is measured, since a view counts all of the buffer that it points into.
        sample = [to_ray_types(batch) for batch in _reading.head(dataset._native, _SAMPLED_ROWS).to_batches()]
        self._row_bytes = max(1.0, sum(batch.nbytes for batch in sample) / max(1, sum(map(len, sample))))
        # The dataset is stored once rather than in each task: it may hold a tokenizer, or rows from memory.
        self._pickled = ray.put(pickled)

    def estimate_inmemory_data_size(self) -> int:
        return self._bytes(self._rows)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: object = None
    ) -> list[Any]:
        # An empty dataset has one task too, which gives its schema.
        tasks = max(1, min(self._rows, max(parallelism, math.ceil(self._bytes(self._rows) / _TASK_BYTES))))
        bounds = (self._rows * task // tasks for task in range(tasks + 1))
        return [self._task(range(start, end)[:per_task_row_limit]) for start, end in itertools.pairwise(bounds)]

    def _task(self, positions: range) -> Any:
        # The function must not refer to `self`, which would then travel with it.
        pickled = self._pickled

        def read_rows() -> Iterator[pa.Table]:
            return _tables(_unpickled(pickled), positions)

        metadata = BlockMetadata(num_rows=len(positions), size_bytes=self._bytes(len(positions)), exec_stats=None)
        return ray.data.ReadTask(read_rows, metadata, schema=self._schema)

    def _bytes(self, rows: int) -> int:
        return int(rows * self._row_bytes)


# A worker outlives the job, so it keeps only enough for the two sides of a join and a little more.
@functools.lru_cache(maxsize=4)
def _unpickled(pickled: Any) -> _native.Dataset:
    dataset: DatasetBase = pickle.loads(ray.get(pickled))
    return dataset._native


def _tables(dataset: _native.Dataset, positions: range) -> Iterator[pa.Table]:
    schema = dataset.schema()
    if not positions:
        yield pa.Table.from_batches([to_ray_types(no_rows(schema))])
    # Many calls of `take` would look like random access, for which whole files are copied to the cache.
    rows = _calls.verb("limit", len(positions), _calls.verb("skip", positions.start, dataset))
    for batch in _reading.in_schema(rows.scan(), schema):
        yield pa.Table.from_batches([to_ray_types(batch)])


def store(ray_dataset: Any) -> _native.Dataset:
    """Runs a Ray Dataset, and stores its rows in the cache."""
    widener = Widener()
    with contextlib.closing(_batches(ray_dataset)) as batches:
        # The native module would refuse two shapes, or integers and floats, so the stream is cut where a type widens.
        stages = itertools.groupby(map(widener.widened, batches), lambda _: widener.widenings)
        parts = [_native.Dataset.from_batches(stage) for _, stage in stages]
    if len(parts) > 1:
        parts = [_native.Dataset.from_batches(widener.widened(batch) for part in parts for batch in part.scan())]
    return parts[0] if parts else _native.Dataset.from_arrow(_empty_table(ray_dataset))


def _batches(ray_dataset: Any) -> Generator[pa.RecordBatch, None, None]:
    options = ray_dataset.context.execution_options
    # Otherwise blocks come as they are finished, even after a sort.
    before, options.preserve_order = options.preserve_order, True
    try:
        for block in ray_dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from (from_ray_types(batch) for batch in block.to_batches() if batch.num_rows)
    finally:
        options.preserve_order = before


def _empty_table(ray_dataset: Any) -> pa.Table:
    """An empty table with the columns that Ray knows of, which may be none."""
    schema = ray_dataset.schema()
    columns = () if schema is None else zip(schema.names, schema.types, strict=True)
    # A pandas column of objects has no type until it has a value.
    arrays = {name: pa.nulls(0, type_ if isinstance(type_, pa.DataType) else pa.null()) for name, type_ in columns}
    return pa.Table.from_batches([from_ray_types(pa.record_batch(arrays))])
