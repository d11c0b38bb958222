"""Converts the columns of a batch that the native module leaves to Python: structs, times and the like."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._errors import DataError
from .._ragged import Ragged
from ..values._arrays import to_values, varying_parts
from ..values._types import is_list, is_number, is_tensor, is_varying

Convert = Callable[[Any], Any] | None


class _NullValueError(Exception):
    """A null where an array is due. Its arguments are the struct fields that lead there."""


def convert_column(column: pa.Array, schema: pa.Schema, convert: Convert = None) -> Any:
    """A column of `schema` as values that the caller owns.

    A struct is a dict of its fields, each converted as a column would be. Timestamps, dates and durations
    are NumPy arrays in any framework, with NaT for null. Tensors of unequal shapes are a list of arrays. What has
    no array form is a list of Python values.
    """
    try:
        return _converted(column, convert)
    except _NullValueError as null:
        # The array comes without its name, so its type has to tell.
        names = [field.name for field in schema if field.type == column.type]
        place = " or ".join(f'"{name}"' for name in names) or f"of type {column.type}"
        within = f' in its field "{".".join(null.args)}"' if null.args else ""
        raise DataError(
            f"column {place} has a null{within}, which an array cannot hold; filter those rows out, "
            'replace the nulls with coalesce() in a map, or use framework="arrow"',
            column=names[0] if len(names) == 1 else None,
        ) from None


def may_refuse(schema: pa.Schema) -> bool:
    """Whether `convert_column` could meet a null in a batch of these columns, where the native module would not."""
    types = [type_.value_type if is_list(type_) else type_ for type_ in schema.types]
    return any(pa.types.is_nested(type_) or pa.types.is_dictionary(type_) for type_ in types)


def _converted(column: pa.Array, convert: Convert) -> Any:
    type_ = column.type
    if pa.types.is_dictionary(type_):
        # pyarrow cannot decode a dictionary of views, which is what Polars makes of a categorical.
        is_view = type_.value_type in (pa.string_view(), pa.binary_view())
        return to_values(column) if is_view else _converted(column.dictionary_decode(), convert)
    wrap = convert or (lambda array: array)
    if is_varying(type_):
        if column.null_count:
            raise _NullValueError
        data, shapes = varying_parts(column)
        if shapes and shapes.count(shapes[0]) == len(shapes):
            return wrap(_dense(data.flatten()).reshape(len(shapes), *shapes[0]))
        return [wrap(_dense(flat.values).reshape(shape)) for flat, shape in zip(data, shapes, strict=True)]
    if pa.types.is_struct(type_):
        fields = {}
        for field, child in zip(type_, column.flatten(), strict=True):
            try:
                fields[field.name] = _converted(child, convert)
            except _NullValueError as null:
                raise _NullValueError(field.name, *null.args) from None
        return fields
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_) or pa.types.is_duration(type_):
        return column.to_numpy(zero_copy_only=False, writable=True)
    if _is_dense(type_):
        return wrap(_dense(column))
    if is_list(type_) and _is_dense(type_.value_type):
        offsets = np.zeros(len(column) + 1, np.int64)
        np.cumsum(_dense(column.value_lengths()), out=offsets[1:])
        return Ragged(wrap(_dense(column.flatten())), wrap(offsets))
    return to_values(column)


def _is_dense(type_: pa.DataType) -> bool:
    if is_tensor(type_) or pa.types.is_fixed_size_list(type_):
        return _is_dense(type_.value_type)
    return is_number(type_) or bool(pa.types.is_boolean(type_))


def _dense(column: pa.Array) -> NDArray[Any]:
    if column.null_count:
        # NumPy would turn integers into floats to make room for NaN.
        raise _NullValueError
    if is_tensor(column.type):
        return _dense(column.storage).reshape(len(column), *column.type.shape)
    if pa.types.is_fixed_size_list(column.type):
        values = _dense(column.flatten())
        return values.reshape(len(column), column.type.list_size, *values.shape[1:])
    return np.array(column.to_numpy(zero_copy_only=False))
