"""Converts the columns of a batch that the native module leaves to Python: structs, times and the like."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._arrays import is_list, is_number, is_tensor, to_values
from ._errors import DataError
from ._ragged import Ragged

Convert = Callable[[Any], Any] | None


def other(column: pa.Array, convert: Convert = None) -> Any:
    """The column as values that the caller owns.

    A struct is a dict of its fields, each converted as a column would be. Timestamps, dates and durations
    are NumPy arrays in any framework, with NaT for null. What has no array form is a list of Python values.
    """
    type_ = column.type
    if pa.types.is_dictionary(type_):
        return other(column.dictionary_decode(), convert)
    if pa.types.is_struct(type_):
        return {field.name: other(child, convert) for field, child in zip(type_, column.flatten(), strict=True)}
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_) or pa.types.is_duration(type_):
        return column.to_numpy(zero_copy_only=False, writable=True)
    wrap = convert or (lambda array: array)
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
        raise DataError(
            "a nested numeric column has a null, which an array cannot hold; filter those rows out, "
            'replace the nulls with coalesce() in a map, or use framework="arrow"'
        )
    if is_tensor(column.type):
        return _dense(column.storage).reshape(len(column), *column.type.shape)
    if pa.types.is_fixed_size_list(column.type):
        values = _dense(column.flatten())
        return values.reshape(len(column), column.type.list_size, *values.shape[1:])
    return np.array(column.to_numpy(zero_copy_only=False))
