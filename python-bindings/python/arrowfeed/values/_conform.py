"""Makes a column of a given type from what a function returned, or refuses.

pyarrow's own conversion is lenient: it cuts 5.7 to 5, splits a string into a list and drops unknown
fields. So each value is checked first, by a check that is put together once for each type.
"""

import datetime
import decimal
import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InvalidError, RowFailure
from . import _bfloat16, _json_values
from ._arrays import to_array, to_values
from ._types import (
    BINARY_TYPES,
    CONVERSION_ERRORS,
    TEXT_TYPES,
    holds_tensor,
    is_list,
    is_number,
    is_tensor,
    is_varying,
    numpy_type,
    varying_layout,
)

# A check returns the value in a form that pyarrow converts faithfully, or raises.
_Check = Callable[[Any], Any]
# The smallest numbers that round to infinity: halfway from the largest float to the next power of two.
_OVERFLOWS = {pa.float16(): 2.0**16 - 2.0**4, pa.float32(): 2.0**128 - 2.0**103}


class Conformer:
    """Builds the arrays of one output column."""

    def __init__(self, field: pa.Field) -> None:
        self._field = field
        self._encode = _json_values.encoder(field)
        self._storage = _json_values.storage(field).type if self._encode else field.type
        self._check = _check_for(self._storage, _bfloat16.is_marked(field))

    def __call__(self, values: Any) -> pa.Array:
        """The values as an array, from a list or any array. Raises `RowFailure` for one that does not fit."""
        if not isinstance(values, list):
            array = to_array(values)
            if isinstance(array, pa.ChunkedArray):
                array = array.combine_chunks()
            if (cast := self._cast(array)) is not None:
                return cast
            values = to_values(array)
        try:
            return self._build(values)
        except CONVERSION_ERRORS:
            for index, value in enumerate(values):
                try:
                    self._build([value])
                except CONVERSION_ERRORS:
                    raise RowFailure(index) from self._misfit(value)
            raise

    def _cast(self, array: pa.Array) -> pa.Array | None:
        """The array by Arrow's checked cast, which is quick, or None where that cast is not strict enough."""
        type_ = self._field.type
        if array.null_count and not self._field.nullable:
            return None
        if array.type == type_:
            return array
        try:
            return array.cast(type_) if _both_numeric(array.type, type_) and _is_in_range(array, type_) else None
        except pa.ArrowException:
            return None

    def _build(self, values: list[Any]) -> pa.Array:
        encoded = map(self._encode, map(unwrap, values)) if self._encode else values
        array = _array(list(map(self._check, encoded)), self._storage)
        if array.null_count and not self._field.nullable:
            raise ValueError
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        return array.view(self._field.type) if self._encode else array

    def _misfit(self, value: object) -> InvalidError:
        name = self._field.name
        type_ = f"{self._field.type}{'' if self._field.nullable else ' not null'}"
        is_chat = _json_values.holds_chat(self._field.type)
        example = ", as pyarrow.list_(pyarrow.json_()) holds any messages or tools" if is_chat else ""
        return InvalidError(
            f'it returned {reprlib.repr(value)} for "{name}", which does not fit {type_}; '
            f"convert the value in the function, or give schema= with a type that holds it{example}",
            column=name,
        )


def unwrap(value: Any) -> Any:
    """Unwraps pyarrow scalars and the tensors of other frameworks."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return list(map(unwrap, value)) if value.ndim else None
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        array = np.asarray(value)
        return array[()] if array.ndim == 0 else array
    return value


def _array(values: list[Any], type_: pa.DataType) -> pa.Array:
    """As `pa.array`, which alone converts no Python value to an extension type inside a struct."""
    if not holds_tensor(type_):
        return pa.array(values, type_)
    if isinstance(type_, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type_, pa.array(values, type_.storage_type))
    fields = [_array([value and value[field.name] for value in values], field.type) for field in type_]
    nulls = pa.array([value is None for value in values], pa.bool_())
    return pa.StructArray.from_arrays(fields, fields=list(type_), mask=nulls)


def _both_numeric(given: pa.DataType, wanted: pa.DataType) -> bool:
    if is_list(given) and is_list(wanted):
        return _both_numeric(given.value_type, wanted.value_type)
    return is_number(given) and is_number(wanted)


def _is_in_range(numbers: pa.Array, wanted: pa.DataType) -> bool:
    """Whether a cast is safe. Arrow's own check lets floats overflow, and rounds integers above 2**11 to float16."""
    if is_list(wanted):
        return _is_in_range(numbers.flatten(), wanted.value_type)
    if wanted not in _OVERFLOWS:
        return True
    limit = 2**11 if wanted == pa.float16() and pa.types.is_integer(numbers.type) else _OVERFLOWS[wanted]
    sizes = np.abs(numbers.to_numpy(zero_copy_only=False).astype(np.float64, copy=False))
    return not ((sizes >= limit) & (sizes < math.inf)).any()


def _check_for(type_: pa.DataType, is_bfloat16: bool = False) -> _Check:
    trusted = _trusted_class(type_)
    full = _full_check(type_)
    check: _Check = (lambda value: full(_bits(value))) if is_bfloat16 else full

    def checked(value: Any) -> Any:
        if type(value) is trusted:
            return value
        value = unwrap(value)
        return None if value is None else check(value)

    return checked


def _bits(value: Any) -> Any:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf" and numbers.dtype.name != "bfloat16":
        raise TypeError
    with np.errstate(over="ignore"):
        bits = _bfloat16.from_numbers(numbers)
    if (np.isinf(_bfloat16.to_float32(bits)) & np.isfinite(numbers)).any():
        raise ValueError
    return bits


def _trusted_class(type_: pa.DataType) -> type | None:
    """The class whose every instance pyarrow either converts faithfully or refuses."""
    if pa.types.is_integer(type_):
        return int
    if type_ == pa.float64():
        return float
    if type_ in TEXT_TYPES:
        return str
    if type_ in BINARY_TYPES or pa.types.is_fixed_size_binary(type_):
        return bytes
    return bool if pa.types.is_boolean(type_) else None


def _full_check(type_: pa.DataType) -> _Check:
    if is_tensor(type_):
        return _tensor(type_)
    if is_varying(type_):
        return _varying(*varying_layout(type_))
    if isinstance(type_, pa.BaseExtensionType):
        return lambda value: value
    if pa.types.is_dictionary(type_):
        return _check_for(type_.value_type)
    if pa.types.is_struct(type_):
        return _struct(type_)
    if pa.types.is_map(type_):
        key, item = _check_for(type_.key_type), _check_for(type_.item_type)
        return lambda pairs: [(key(k), item(v)) for k, v in (pairs.items() if isinstance(pairs, Mapping) else pairs)]
    if is_list(type_):
        return _list(type_.value_type)
    if is_number(type_):
        return _number(type_)
    if pa.types.is_temporal(type_) and not pa.types.is_interval(type_):
        return _temporal(type_)
    if pa.types.is_decimal(type_):
        return lambda value: _instance(value, decimal.Decimal, int)
    classes: dict[type | None, tuple[type, ...]] = {bool: (np.bool_,), str: (str,), bytes: (bytes, bytearray)}
    accepted = classes.get(_trusted_class(type_), (object,))
    return lambda value: _instance(value, *accepted)


def _instance(value: Any, *classes: type) -> Any:
    if not isinstance(value, classes):
        raise TypeError
    return value


def _number(type_: pa.DataType) -> _Check:
    convert: Any = int if pa.types.is_integer(type_) else np.float16 if type_ == pa.float16() else float
    overflow = _OVERFLOWS.get(type_, math.inf)

    def check(value: Any) -> Any:
        if isinstance(_instance(value, int, float, np.integer, np.floating), bool):
            raise TypeError
        number = value.item() if isinstance(value, np.generic) else value
        if overflow <= abs(number) < math.inf:
            raise ValueError
        # Only a float may be rounded, and only to another float. NumPy would compare in float16.
        if (convert is int or isinstance(number, int)) and int(convert(number)) != number:
            raise ValueError
        return number if convert is float else convert(number)

    return check


def _temporal(type_: pa.DataType) -> _Check:
    microseconds = {"s": 1_000_000, "ms": 1000}.get(getattr(type_, "unit", ""), 1)

    def check(value: Any) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):
            return value
        if pa.types.is_timestamp(type_):
            fits = isinstance(value, datetime.datetime) and (value.tzinfo is None) == (type_.tz is None)
        elif pa.types.is_date(type_):
            fits = type(value) is datetime.date
        else:
            fits = isinstance(value, datetime.time if pa.types.is_time(type_) else datetime.timedelta)
        if not fits or getattr(value, "microsecond", getattr(value, "microseconds", 0)) % microseconds:
            raise ValueError
        return value

    return check


def _list(item_type: pa.DataType) -> _Check:
    item = _check_for(item_type)
    trusted = {_trusted_class(item_type), type(None)}
    dtype = numpy_type(item_type) if is_number(item_type) else None
    is_float32 = item_type == pa.float32()

    def check(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.ndim == 1 and dtype is not None and value.dtype == dtype:
                return value
            value = value.tolist()
        _instance(value, list, tuple)
        # No item overflows unless the sum of their sizes does, and that is quicker than a check of each.
        if is_float32 and set(map(type, value)) == {float} and sum(map(abs, value)) < _OVERFLOWS[item_type]:
            return value
        return value if trusted.issuperset(map(type, value)) else list(map(item, value))

    return check


def _tensor(type_: pa.FixedShapeTensorType) -> _Check:
    shape = tuple(type_.shape)
    flat = _list(type_.value_type)

    def check(value: Any) -> Any:
        array = value if isinstance(value, np.ndarray) else np.array(value, object)
        # Inside a list, pyarrow hands the function a tensor flat.
        if array.shape not in (shape, (type_.storage_type.list_size,)):
            raise ValueError
        return flat(array.reshape(-1))

    return check


def _varying(value_type: pa.DataType, dimensions: int) -> _Check:
    flat = _list(value_type)

    def check(value: Any) -> Any:
        # Inside a list, pyarrow hands the function a tensor as this dict.
        if isinstance(value, Mapping) and value.keys() == {"data", "shape"}:
            value = np.array(value["data"], object).reshape(value["shape"])
        array = value if isinstance(value, np.ndarray) else np.array(value, object)
        # An empty list has lost its further dimensions.
        shape = array.shape + (0,) * (0 if array.size else dimensions - array.ndim)
        if len(shape) != dimensions:
            raise ValueError
        return {"data": flat(array.reshape(-1)), "shape": shape}

    return check


def _struct(type_: pa.StructType) -> _Check:
    fields = {field.name: _check_for(field.type, _bfloat16.is_marked(field)) for field in type_}

    def check(value: Any) -> Any:
        if _instance(value, Mapping).keys() != fields.keys():
            raise ValueError
        return {name: field(value[name]) for name, field in fields.items()}

    return check
