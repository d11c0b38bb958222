"""Makes a Hugging Face `Dataset` of a table, sharing its memory."""

import dataclasses
import importlib
import json
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ..._errors import InvalidError
from ...values import _bfloat16
from ...values._arrays import fixed_list_values, nested_lengths, null_mask, varying_parts
from ...values._types import (
    LABEL_NAMES,
    holds_tensor,
    is_list,
    is_tensor,
    is_varying,
    numpy_type,
    varying_layout,
    was_lists,
)


def dataset(read: Callable[[], pa.Table]) -> Any:
    """The dataset of the table that `read` gives."""
    # pyarrow knows the array types of datasets only once that is imported.
    datasets = importlib.import_module("datasets")
    table = read()
    features = {}
    for index, field in enumerate(table.schema):
        if holds_tensor(field.type):
            table = table.set_column(index, field.name, _without_tensors(table.column(index), field))
        try:
            # The schema's metadata comes along, so an `Image` or `Audio` read from its files stays one.
            feature = datasets.Features.from_arrow_schema(table.select([index]).schema)[field.name]
        except ValueError as error:
            message = f'Hugging Face has no type for "{field.name}", which is {field.type}; cast or drop it'
            raise InvalidError(message, column=field.name) from error
        features[field.name] = _with_classes(feature, field)
    info = datasets.DatasetInfo(features=datasets.Features(features))
    # Without a fingerprint, datasets would hash all the rows, or take that of the dataset that they came from.
    return datasets.Dataset(table, info=info, fingerprint=uuid.uuid4().hex[:16])


def _with_classes(feature: Any, field: pa.Field, listed: bytes | None = None) -> Any:
    """The feature with a `ClassLabel` wherever the field has names. `listed` has those of a list around it."""
    listed = (field.metadata or {}).get(LABEL_NAMES, listed)
    if pa.types.is_integer(field.type) and listed:
        names = json.loads(listed)
        # datasets refuses a name that comes twice, as the empty ones of COCO's unused numbers do.
        return importlib.import_module("datasets").ClassLabel(names=names) if len(set(names)) == len(names) else feature
    if pa.types.is_struct(field.type) and isinstance(feature, dict):
        return {member.name: _with_classes(feature[member.name], member) for member in field.type}
    if is_list(field.type) and hasattr(feature, "feature"):
        return dataclasses.replace(feature, feature=_with_classes(feature.feature, field.type.value_field, listed))
    return feature


def _without_tensors(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Tensors, also in structs, as the arrays of datasets that they were, or else as lists."""
    if not holds_tensor(field.type):
        return column
    chunks = column.chunks or [pa.nulls(0, column.type)]
    if not is_tensor(field.type) and not is_varying(field.type):
        names = [member.name for member in field.type]
        members = map(_without_tensors, pa.chunked_array(chunks).flatten(), field.type)
        parts = zip(chunks, *(member.chunks for member in members), strict=True)
        structs = [pa.StructArray.from_arrays(arrays, names, mask=null_mask(whole)) for whole, *arrays in parts]
        return pa.chunked_array(structs)
    lists = [(_as_lists if is_tensor(field.type) else _as_varying_lists)(each, field) for each in chunks]
    if (type_ := _array_type(chunks, field)) is not None:
        lists = [pa.ExtensionArray.from_storage(type_, each.cast(type_.storage_type)) for each in lists]
    return pa.chunked_array(lists)


def _array_type(chunks: list[pa.Array], field: pa.Field) -> pa.DataType | None:
    """The type of an `Array2D` or the like, if the tensors were one and still fit it."""
    if not was_lists(field) or _bfloat16.is_marked(field):
        return None
    if is_tensor(field.type):
        shapes, values = {tuple(field.type.shape)}, field.type.value_type
    else:
        # pyarrow does not show the shape that such a type states.
        shapes = {(None, *shape[1:]) for each in chunks for shape in varying_parts(each)[1] if shape}
        values = varying_layout(field.type)[0]
    if len(shapes) != 1:
        return None
    shape = shapes.pop()
    array = getattr(importlib.import_module("datasets"), f"Array{len(shape)}D", None)
    return array and array(shape, numpy_type(values).name)()


def _as_lists(column: pa.Array, field: pa.Field) -> pa.Array:
    """Tensors as nested lists of fixed sizes, over the same values."""
    shape = column.type.shape
    values = _numbers(fixed_list_values(column.storage), field)
    for length in reversed(shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return pa.FixedSizeListArray.from_arrays(values, shape[0] if shape else 1, mask=null_mask(column))


def _as_varying_lists(column: pa.Array, field: pa.Field) -> pa.Array:
    """Tensors of variable shape as nested lists."""
    data, shapes = varying_parts(column)
    empty = [0] * varying_layout(column.type)[1]
    lengths = nested_lengths(np.array([shape or empty for shape in shapes]).reshape(-1, len(empty)))
    values = _numbers(data.flatten(), field)
    for depth in reversed(range(len(empty))):
        offsets = pa.array(np.append(0, lengths[depth].cumsum()), pa.int32())
        values = pa.ListArray.from_arrays(offsets, values, mask=None if depth else null_mask(column))
    return values


def _numbers(values: pa.Array, field: pa.Field) -> pa.Array:
    return _bfloat16.array_to_float32(values) if _bfloat16.is_marked(field) else values
