"""Questions about Arrow types, and about the metadata that arrowfeed puts on fields."""

from typing import Any

import numpy as np
import pyarrow as pa

# What pyarrow and NumPy raise for a value that does not fit a type.
CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
# `pa.MapType` is a subclass of the first.
LIST_CLASSES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)

# Keys of a field's metadata. The value of `LABEL_NAMES` is a JSON list with the name of each numbered class.
EXTENSION_NAME = b"ARROW:extension:name"
EXTENSION_METADATA = b"ARROW:extension:metadata"
LABEL_NAMES = b"arrowfeed.label_names"


def is_list(type_: pa.DataType) -> bool:
    """Whether this is any of Arrow's list types."""
    return isinstance(type_, LIST_CLASSES) and not pa.types.is_map(type_)


def is_number(type_: pa.DataType) -> bool:
    """Whether this is an integer or floating-point type."""
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_))


def is_tensor(type_: pa.DataType) -> bool:
    """Whether this is a tensor of fixed shape."""
    return isinstance(type_, pa.FixedShapeTensorType)


def is_varying(type_: pa.DataType) -> bool:
    """Whether this is a tensor of variable shape. Its layout has to tell, as older pyarrow lacks the extension."""
    type_ = storage_type(type_)
    if not pa.types.is_struct(type_) or [field.name for field in type_] != ["data", "shape"]:
        return False
    data, shape = (field.type for field in type_)
    is_shape = pa.types.is_fixed_size_list(shape) and shape.value_type == pa.int32()
    return bool(is_shape and pa.types.is_list(data) and (is_number(data.value_type) or data.value_type == pa.bool_()))


def varying_layout(type_: pa.DataType) -> tuple[pa.DataType, int]:
    """The type of the values, and the number of axes, of a tensor of variable shape."""
    data, shape = storage_type(type_)
    return data.type.value_type, shape.type.list_size


def holds_tensor(type_: pa.DataType) -> bool:
    """Whether this is a tensor, or a struct with one at any depth."""
    if is_tensor(type_) or is_varying(type_):
        return True
    return pa.types.is_struct(type_) and any(holds_tensor(field.type) for field in type_)


def was_lists(field: pa.Field) -> bool:
    """Whether the field's tensors were read from nested lists, as datasets stores an `Array2D` or the like."""
    return b"arrowfeed.stored_as_lists" in (field.metadata or {})


def storage_type(type_: pa.DataType) -> pa.DataType:
    """The type without its extension, if it has one."""
    return getattr(type_, "storage_type", type_)


def decoded_type(type_: pa.DataType) -> pa.DataType:
    """The type without its dictionary encoding, if it has one."""
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def numpy_type(type_: pa.DataType) -> np.dtype[Any]:
    """The NumPy dtype of a type of numbers or booleans. In older pyarrow, `to_pandas_dtype` needs pandas."""
    dtype: np.dtype[Any] = pa.array([], type_).to_numpy(zero_copy_only=False).dtype
    return dtype


def unified(one: pa.DataType, other: pa.DataType, column: str = "") -> pa.DataType:
    """The narrowest type that holds the values of both. If there is none, pyarrow's error names `column`."""
    schemas = [pa.schema([(column, type_)]) for type_ in (one, other)]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
