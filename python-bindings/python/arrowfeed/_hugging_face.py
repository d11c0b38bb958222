"""Makes a Hugging Face `Dataset` of a table, sharing its memory."""

import contextlib
import importlib
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from . import _bfloat16
from ._arrays import is_tensor, is_varying, nested_lengths, storage_type, varying_parts
from ._errors import InvalidError


def dataset(table: pa.Table, label_names: Callable[[str], list[str]]) -> Any:
    """The dataset. `label_names` gives a column's classes, or fails if it has none."""
    datasets = importlib.import_module("datasets")
    features = {}
    for index, field in enumerate(table.schema):
        if is_tensor(field.type) or is_varying(field.type):
            as_lists = _as_lists if is_tensor(field.type) else _as_varying_lists
            chunks = table.column(index).chunks or [table.column(index).combine_chunks()]
            table = table.set_column(index, field.name, pa.chunked_array([as_lists(each, field) for each in chunks]))
        try:
            # The schema's metadata comes along, so an `Image` or `Audio` read from its files stays one.
            features.update(datasets.Features.from_arrow_schema(table.select([index]).schema))
        except ValueError as error:
            message = f'Hugging Face has no type for "{field.name}", which is {field.type}; cast or drop it'
            raise InvalidError(message, column=field.name) from error
        if field.type == pa.int64():
            with contextlib.suppress(InvalidError):
                features[field.name] = datasets.ClassLabel(names=label_names(field.name))
    info = datasets.DatasetInfo(features=datasets.Features(features))
    # Left to itself it would hash all the rows, or take the fingerprint of the dataset that they were read from.
    return datasets.Dataset(table, info=info, fingerprint=uuid.uuid4().hex[:16])


def _as_lists(column: pa.Array, field: pa.Field) -> pa.Array:
    """Tensors as nested lists of fixed sizes, over the same values."""
    shape, size = column.type.shape, column.type.storage_type.list_size
    values = _numbers(column.storage.values.slice(column.offset * size, len(column) * size), field)
    for length in reversed(shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return pa.FixedSizeListArray.from_arrays(values, shape[0] if shape else 1, mask=_nulls(column))


def _as_varying_lists(column: pa.Array, field: pa.Field) -> pa.Array:
    """Tensors of variable shape as nested lists."""
    (data, shapes), empty = varying_parts(column), [0] * storage_type(column.type).field("shape").type.list_size
    lengths = nested_lengths(np.array([shape or empty for shape in shapes]).reshape(-1, len(empty)))
    values = _numbers(data.flatten(), field)
    for depth in reversed(range(len(empty))):
        offsets = pa.array(np.append(0, lengths[depth].cumsum()), pa.int32())
        values = pa.ListArray.from_arrays(offsets, values, mask=None if depth else _nulls(column))
    return values


def _numbers(values: pa.Array, field: pa.Field) -> pa.Array:
    if not _bfloat16.is_marked(field):
        return values
    return pa.array(_bfloat16.widened(values.fill_null(0).to_numpy()))


def _nulls(column: pa.Array) -> pa.Array | None:
    return column.is_null() if column.null_count else None
