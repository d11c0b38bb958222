"""Between Arrow arrays and Python or NumPy values, with tensors keeping their shape."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._imports import is_instance
from . import _bfloat16, _json_values
from ._exact_values import check_unchanged, exact_array
from ._types import holds_tensor, is_number, is_tensor, is_varying


def without_extension(array: pa.Array) -> Any:
    """The storage of an extension array, or any other array as it is."""
    return getattr(array, "storage", array)


def null_mask(array: pa.Array) -> pa.Array | None:
    """The `mask` that gives the nulls of this array to a new one."""
    return array.is_null() if array.null_count else None


def fixed_list_values(lists: pa.Array) -> pa.Array:
    """The values of lists of a fixed size. Unlike `flatten`, it includes those beneath null rows."""
    size = lists.type.list_size
    return lists.values.slice(lists.offset * size, len(lists) * size)


def varying_parts(column: pa.Array) -> tuple[pa.Array, list[Any]]:
    """The flat values and the shape of each tensor of variable shape, both null where it is."""
    data, shapes = without_extension(column).flatten()
    return data, shapes.to_pylist()


def nested_lengths(shapes: NDArray[Any]) -> list[NDArray[np.int64]]:
    """The lengths of the lists at each depth, outermost first, that hold tensors of these shapes."""
    shapes = shapes.astype(np.int64)
    return [np.repeat(shapes[:, depth], shapes[:, :depth].prod(axis=1)) for depth in range(shapes.shape[1])]


def to_values(column: pa.Array, field: pa.Field | None = None) -> list[Any]:
    """A Python value for each row. A tensor is nested lists, also in a struct, where pyarrow would flatten it.

    JSON is parsed, and messages and tools have only the keys that a template would get.
    """
    type_ = column.type
    if is_tensor(type_) or is_varying(type_):
        data, shapes = (column.storage, [type_.shape] * len(column)) if is_tensor(type_) else varying_parts(column)
        is_bits = field is not None and _bfloat16.is_marked(field)
        return [_nested(flat.values, shape, is_bits) for flat, shape in zip(data, shapes, strict=True)]
    if not holds_tensor(type_):
        return _json_values.decoded(column.to_pylist(), pa.field("", type_) if field is None else field)
    names = [each.name for each in type_]
    rows = zip(column.is_valid().to_pylist(), *map(to_values, column.flatten(), type_), strict=True)
    return [dict(zip(names, values, strict=True)) if is_valid else None for is_valid, *values in rows]


def _nested(flat: pa.Array | None, shape: list[int], is_bits: bool) -> Any:
    if flat is None:
        return None
    if flat.null_count or not is_number(flat.type):
        return np.array(flat.to_pylist(), object).reshape(shape).tolist()
    numbers = flat.to_numpy()
    return (_bfloat16.to_float32(numbers) if is_bits else numbers).reshape(shape).tolist()


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """A dict of Python values for each row."""
    names = batch.schema.names
    if not names:
        return [{} for _ in range(batch.num_rows)]
    columns = map(to_values, batch.columns, batch.schema)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def to_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column from a list or any array. The further dimensions of an array make each row a tensor."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_instance(values, "pandas", "Series"):
        return _from_series(values)
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if isinstance(values, np.ma.MaskedArray):
        return _from_numpy(values.copy())
    if hasattr(values, "__array__"):
        return _from_numpy(np.asarray(values))
    items = list(values)
    has_masks = any(isinstance(item, np.ma.MaskedArray) and item.ndim for item in items)
    if any(isinstance(item, np.ndarray) and item.ndim > 1 for item in items):
        if len({getattr(item, "shape", None) for item in items}) == 1:
            return _from_numpy(_stacked(items, np.ma.stack if has_masks else np.stack))
        items = [item.tolist() if isinstance(item, np.ndarray) else item for item in items]
    elif has_masks:
        # pyarrow heeds the mask of a whole column, but not that of a row.
        items = [_list_scalar(item) if isinstance(item, np.ndarray) else item for item in items]
    return exact_array(items)


def _from_series(series: Any) -> pa.Array | pa.ChunkedArray:
    # Arrow would share NumPy's memory, and a later write to the series would change the dataset.
    column = pa.array(series.copy())
    check_series(series, column.type)
    return column


def check_series(series: Any, type_: pa.DataType) -> None:
    """Raises ValueError if the Python objects of a pandas series were changed to give them this type."""
    if series.dtype == object:
        check_unchanged(series, type_)


def _stacked(rows: list[NDArray[Any]], stack: Callable[[Any], NDArray[Any]]) -> NDArray[Any]:
    """NumPy would make text of numbers beside text, and round large integers beside floats."""
    stacked = stack(rows)
    for row in rows:
        if row.dtype.kind != stacked.dtype.kind and row.astype(stacked.dtype).tolist() != row.tolist():
            raise ValueError(f"an array of {row.dtype} would change in a column of {stacked.dtype}; give all one dtype")
    return stacked


def _may_change(array: object) -> bool:
    """Whether the array can be written to, itself or through an array of which it is a view."""
    return isinstance(array, np.ndarray) and (array.flags.writeable or _may_change(array.base))


def _list_scalar(row: NDArray[Any]) -> pa.Scalar:
    return pa.ListArray.from_arrays([0, len(row)], pa.array(row))[0]


def _flat(array: NDArray[Any]) -> pa.Array:
    if array.dtype.kind in "SU":
        # pyarrow would end each of NumPy's strings at its first zero byte.
        return pa.array(array.tolist(), pa.binary() if array.dtype.kind == "S" else pa.string())
    flat = pa.array(array)
    if array.dtype.kind == "O":
        check_unchanged(array, flat.type)
    return flat


def _from_numpy(array: NDArray[Any]) -> pa.Array:
    if array.ndim == 0:
        raise TypeError("it is a single value, not one for each row")
    # Arrow would share the memory, and a later write to the array would change the dataset.
    if _may_change(array) or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    flat = _flat(array.reshape(-1))
    if array.ndim == 1:
        return flat
    shape = array.shape[1:]
    if 0 in shape:
        raise ValueError(f"its rows have the empty shape {shape}")
    lists = pa.FixedSizeListArray.from_arrays(flat, math.prod(shape))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, shape), lists)
