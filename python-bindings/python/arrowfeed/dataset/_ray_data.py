"""A dataset of the rows of a Ray Dataset."""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any

import pyarrow as pa

from .. import _arguments, _in_memory, _native
from .._imports import require
from ..integrations.ray._data_types import Widener, from_ray_types
from ._dataset import Dataset


def from_ray(ray_dataset: Any) -> Dataset:
    """A dataset of the rows of a Ray Dataset, in order. It is run now, and stored in the cache block by block.

    Ray's tensors become tensors, or lists if they have one axis that varies. Ray finds the types of each block anew, so
    a column of integers in one block and floats in another is floats. A column of pickled Python objects is refused.
    Pickling the result sends its rows.
    """
    if not isinstance(ray_dataset, require("ray.data", "from_ray()").Dataset):
        raise _arguments.wrong_type("the argument of from_ray()", "a Ray Dataset", ray_dataset)
    widener = Widener()
    with contextlib.closing(_batches(ray_dataset)) as batches:
        # The native module would refuse two shapes, or integers and floats, so the stream is cut where a type widens.
        stages = itertools.groupby(map(widener.widened, batches), lambda _: widener.widenings)
        parts = [_native.Dataset.from_batches(stage) for _, stage in stages]
    if len(parts) > 1:
        parts = [_native.Dataset.from_batches(widener.widened(batch) for part in parts for batch in part.scan())]
    native = parts[0] if parts else _native.Dataset.from_arrow(_no_rows(ray_dataset))
    return Dataset(_in_memory.pickled_as_table(native))


def _batches(ray_dataset: Any) -> Generator[pa.RecordBatch, None, None]:
    options = ray_dataset.context.execution_options
    # Otherwise blocks come as they are finished, even after a sort.
    before, options.preserve_order = options.preserve_order, True
    try:
        for block in ray_dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from (from_ray_types(batch) for batch in block.to_batches() if batch.num_rows)
    finally:
        options.preserve_order = before


def _no_rows(ray_dataset: Any) -> pa.Table:
    """An empty table with the columns that Ray knows of, which may be none."""
    schema = ray_dataset.schema()
    columns = () if schema is None else zip(schema.names, schema.types, strict=True)
    # A pandas column of objects has no type until it has a value.
    arrays = {name: pa.nulls(0, type_ if isinstance(type_, pa.DataType) else pa.null()) for name, type_ in columns}
    return pa.Table.from_batches([from_ray_types(pa.record_batch(arrays))])
