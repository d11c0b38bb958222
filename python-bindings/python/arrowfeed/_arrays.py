"""Between Arrow arrays and Python or NumPy values, with tensors keeping their shape."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def is_list(type_: pa.DataType) -> bool:
    """Whether this is any of Arrow's list types."""
    return isinstance(
        type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not pa.types.is_map(type_)


def is_number(type_: pa.DataType) -> bool:
    """Whether this is an integer or floating-point type."""
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_))


def is_tensor(type_: pa.DataType) -> bool:
    """Whether this is a tensor of fixed shape."""
    return isinstance(type_, pa.FixedShapeTensorType)


def to_values(column: pa.Array) -> list[Any]:
    """A Python value for each row. A tensor is nested lists, where pyarrow would flatten it."""
    if not is_tensor(column.type):
        return list(column.to_pylist())
    shape = column.type.shape
    return [None if flat is None else np.array(flat, object).reshape(shape).tolist() for flat in column.to_pylist()]


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """A dict of Python values for each row."""
    names = batch.schema.names
    if not names:
        return [{} for _ in range(batch.num_rows)]
    return [dict(zip(names, row, strict=True)) for row in zip(*map(to_values, batch.columns), strict=True)]


def to_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column from a list or any array. The further dimensions of an array make each row a tensor."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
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
            return _from_numpy(np.ma.stack(items) if has_masks else np.stack(items))
        items = [item.tolist() if isinstance(item, np.ndarray) else item for item in items]
    elif has_masks:
        # pyarrow heeds the mask of a whole column, but not that of a row.
        items = [_list_scalar(item) if isinstance(item, np.ndarray) else item for item in items]
    return pa.array(items)


def _list_scalar(row: NDArray[Any]) -> pa.Scalar:
    return pa.ListArray.from_arrays([0, len(row)], pa.array(row))[0]


def _from_numpy(array: NDArray[Any]) -> pa.Array:
    if array.ndim == 0:
        raise TypeError("it is a single value, not one for each row")
    # Arrow would share the memory, and a later write to the array would change the dataset.
    if array.flags.writeable or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    flat = pa.array(array.reshape(-1))
    if array.ndim == 1:
        return flat
    shape = array.shape[1:]
    if 0 in shape:
        raise ValueError(f"its rows have the empty shape {shape}")
    storage = pa.FixedSizeListArray.from_arrays(flat, math.prod(shape))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(flat.type, shape), storage)
