"""A loader as a `tf.data.Dataset`."""

from __future__ import annotations

import atexit
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from .._dataset_base import DatasetBase
from .._errors import DataError, InvalidError
from .._ragged import Ragged
from ..loader import _collate
from ..loader._loader import Loader
from ..loader._options import LoaderOptions
from ..values import _bfloat16
from ..values._arrays import nested_lengths
from ..values._types import (
    BINARY_TYPES,
    TEXT_TYPES,
    decoded_type,
    is_list,
    is_number,
    is_varying,
    numpy_type,
    varying_layout,
)

# Rows cross into TensorFlow in batches, since each crossing costs about as much as hundreds of small rows.
ROWS_AT_A_TIME = 256

_is_exiting = False


@atexit.register
def _let_prefetching_end() -> None:
    """Waits until TensorFlow's threads have stayed out of our generators for 0.2 s, but at most 10 s.

    Python would kill such a thread at exit, and TensorFlow's iterator would then wait for it for ever.
    """
    global _is_exiting
    _is_exiting = True
    began = last_seen = time.monotonic()
    while time.monotonic() < min(last_seen + 0.2, began + 10):
        time.sleep(0.005)
        frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
        if any(frame.f_code.co_filename.endswith("script_ops.py") for frame in frames):
            last_seen = time.monotonic()


def dataset(batches: DatasetBase, rows: DatasetBase | None, epoch: int, options: LoaderOptions) -> Any:
    """The batches from `epoch` on. If they were made only to carry `rows` across, they are split into rows again."""
    loader = Loader(batches, options)
    schema = batches.schema
    loader.set_epoch(epoch)
    # Only a batch shows all that padding, flattening and the loader do to the columns.
    if len(loader):
        sample = loader.batch_at(0, epoch)
    else:
        sample = {field.name: _collate.convert_column(pa.nulls(0, field.type), schema) for field in schema}
    fields = {field.name: field for field in schema}
    signature = {name: _spec(sample[name], fields.get(name, pa.field(name, pa.null())), name) for name in sample}

    def next_epoch() -> Iterator[dict[str, Any]]:
        for batch in loader:
            if _is_exiting:
                return
            yield {name: _value(batch[name], spec, name) for name, spec in signature.items()}

    result = tf.data.Dataset.from_generator(next_epoch, output_signature=signature)
    count = len(loader)
    rank, world_size = loader.rank, loader.world_size
    if rows is not None:
        # The map gives a row of a ragged tensor the spec of the plain tensor that it is.
        result = result.unbatch().map(lambda row: {name: _of_row(row[name], fields.get(name)) for name in row})
        count, left_over = divmod(rows._native.len(), world_size)
        count += {"drop": False, "pad": left_over > 0, "uneven": rank < left_over}[options.remainder]
    result = result.apply(tf.data.experimental.assert_cardinality(count))
    if world_size > 1:
        # A distribution strategy would otherwise shard this rank's part again.
        settings = tf.data.Options()
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        result = result.with_options(settings)
    return result


def _of_row(value: Any, field: pa.Field | None) -> Any:
    """A row's value, with each tensor of variable shape dense again: it is ragged only in a batch."""
    if field is not None and is_varying(field.type) and isinstance(value, tf.RaggedTensor):
        return value.to_tensor()
    if field is not None and isinstance(value, dict):
        return {name: _of_row(child, field.type.field(name)) for name, child in value.items()}
    return value


def _spec(value: Any, field: pa.Field, column: str) -> Any:
    """What holds this column in every batch, given its value in one."""
    type_ = decoded_type(field.type)
    if is_varying(type_):
        values, axes = varying_layout(type_)
        dtype = tf.bfloat16 if _bfloat16.is_marked(field) else tf.as_dtype(numpy_type(values))
        return tf.RaggedTensorSpec([None] * (axes + 1), dtype, axes)
    if _bfloat16.is_marked(field):
        return tf.TensorSpec([None, *value.shape[1:]], tf.bfloat16)
    if isinstance(value, dict):
        # Flattening wraps a struct column in a list.
        fields = type_.value_type if is_list(type_) else type_
        return {name: _spec(child, fields.field(name), column) for name, child in value.items()}
    if isinstance(value, Ragged):
        return tf.RaggedTensorSpec([None, None, *value.values.shape[1:]], value.values.dtype, ragged_rank=1)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        is_padded = value.ndim > 1 and is_list(type_) and not pa.types.is_fixed_size_list(type_)
        varying = 2 if is_padded else 1
        return tf.TensorSpec([None] * varying + list(value.shape[varying:]), value.dtype)
    if isinstance(value, int):
        return tf.TensorSpec([], tf.int32)

    # What is left comes as nested Python lists.
    leaf, depth = type_, 0
    while is_list(leaf) or pa.types.is_dictionary(leaf):
        leaf, depth = leaf.value_type, depth + is_list(leaf)
    if leaf in TEXT_TYPES + BINARY_TYPES or pa.types.is_fixed_size_binary(leaf):
        dtype = tf.string
    elif is_number(leaf) or pa.types.is_boolean(leaf):
        dtype = tf.as_dtype(numpy_type(leaf))
    else:
        raise InvalidError(f'TensorFlow has no type for "{column}", which is {type_}; cast or drop it', column=column)
    return tf.RaggedTensorSpec([None] * (depth + 1), dtype, depth) if depth else tf.TensorSpec([None], dtype)


def _value(value: Any, spec: Any, column: str) -> Any:
    if isinstance(value, dict):
        return {name: _value(value[name], field, column) for name, field in spec.items()}
    if isinstance(value, Ragged):
        return tf.RaggedTensor.from_row_splits(value.values, value.offsets, validate=False)
    if isinstance(spec, tf.RaggedTensorSpec) and len(value) and isinstance(value[0], np.ndarray):
        flat, shapes = np.concatenate([each.ravel() for each in value]), np.array([each.shape for each in value])
        return tf.RaggedTensor.from_nested_row_lengths(flat, nested_lengths(shapes), validate=False)
    if not isinstance(value, list):
        return value
    if _has_null(value):
        message = f'column "{column}" has a null, which a tensor cannot hold; filter it out, or use coalesce() in a map'
        raise DataError(message, column=column)
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.ragged.constant(value, spec.dtype, ragged_rank=spec.ragged_rank)
    return tf.constant(value, spec.dtype)


def _has_null(values: list[Any]) -> bool:
    return any(value is None or (isinstance(value, list) and _has_null(value)) for value in values)
