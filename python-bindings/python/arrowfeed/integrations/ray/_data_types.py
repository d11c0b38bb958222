"""Between the types of a dataset's columns and those that Ray Data works with, at any depth."""

import importlib
import json
import math
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from ..._errors import DataError, InvalidError
from ...values import _bfloat16
from ...values._arrays import fixed_list_values, null_mask, without_extension
from ...values._types import (
    EXTENSION_METADATA,
    EXTENSION_NAME,
    is_list,
    is_number,
    is_tensor,
    is_varying,
    varying_layout,
)

# The name of a column, and of the fields that lead on from it. The items of a list have the name "".
_Path = tuple[str, ...]
_Column = tuple[pa.Field, pa.Array]
_Change = Callable[[pa.Field, pa.Array], _Column]
# A rule says how a field is to be changed as a whole, if it is.
_Rule = Callable[[pa.Field, _Path], _Change | None]

_RAY_FIXED = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_RAY_VARYING = "ray.data.arrow_variable_shaped_tensor"
_RAY_PICKLED = "ray.data.arrow_pickled_object"
_VIEW_TO_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    """An empty batch, from which a conversion gives its schema."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def to_ray_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch without the types that pyarrow, and so Ray, cannot sort, take or join."""
    return _converted(batch, _rule_to_ray)


def from_ray_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch without Ray's own types."""
    return _converted(batch, _rule_from_ray)


class Widener:
    """Gives each batch the wider types of the columns whose kind has differed among the batches so far."""

    def __init__(self) -> None:
        self._kinds: dict[_Path, set[object]] = {}
        self._changes: dict[_Path, _Change] = {}

    @property
    def widenings(self) -> int:
        """Grows when the earlier batches need another pass."""
        return len(self._changes)

    def widened(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Takes note of the batch's types, and converts it."""
        for path, kind in (each for field in batch.schema for each in _kinds(field, (field.name,))):
            kinds = self._kinds.setdefault(path, set())
            kinds.add(kind)
            if kinds == {int, float}:
                self._changes[path] = _as_floats
            elif len(kinds) > 1 and all(isinstance(each, tuple) for each in kinds):
                self._changes[path] = _as_varying
        return _converted(batch, self._rule)

    def _rule(self, field: pa.Field, path: _Path) -> _Change | None:
        change = self._changes.get(path)
        is_narrow = is_tensor(field.type) if change is _as_varying else pa.types.is_integer(field.type)
        return change if is_narrow else None


def _kinds(field: pa.Field, path: _Path) -> Iterator[tuple[_Path, object]]:
    """`int` or `float` for each number, and the shape of each tensor or list."""
    type_ = field.type
    if is_tensor(type_):
        yield path, tuple(type_.shape)
    elif is_varying(type_):
        yield path, (None,) * varying_layout(type_)[1]
    elif is_number(type_):
        yield path, int if pa.types.is_integer(type_) else float
    else:
        if is_list(type_):
            yield path, (None,)
        for child, inner in _children(type_, path):
            yield from _kinds(child, inner)


def _rule_to_ray(field: pa.Field, _: _Path) -> _Change | None:
    type_ = field.type
    if _bfloat16.is_marked(field):
        return _from_bfloat16
    if is_varying(type_):
        return _as_ray_varying
    if pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_):
        return _decoded
    if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_):
        return lambda field, array: _typed(field, array.cast(_VIEW_TO_PLAIN[type_]))
    if pa.types.is_list_view(type_) or pa.types.is_large_list_view(type_):
        return lambda field, array: _rebuilt(field, array, _rule_to_ray, ())
    return None


def _rule_from_ray(field: pa.Field, path: _Path) -> _Change | None:
    extension = getattr(field.type, "extension_name", None)
    if extension == _RAY_PICKLED:
        raise InvalidError(
            f'column "{path[0]}" holds pickled Python objects, which have no Arrow type; '
            "make them numbers, text, bytes or arrays in Ray, or leave it out with drop_columns()",
            column=path[0],
        )
    if extension in _RAY_FIXED:
        return _from_ray_fixed
    return _from_ray_varying if extension == _RAY_VARYING else None


def _converted(batch: pa.RecordBatch, rule: _Rule) -> pa.RecordBatch:
    columns = []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        try:
            columns.append(_changed(field, array, rule, (field.name,)))
        except pa.ArrowException as error:
            message = f'column "{field.name}" cannot pass between Ray and arrowfeed ({error}); cast it first'
            raise DataError(message, column=field.name) from error
    # The metadata of a whole schema describes a pandas frame or a file, which this no longer is.
    if not columns:
        return batch.replace_schema_metadata()
    fields, arrays = zip(*columns, strict=True)
    return pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))


def _children(type_: pa.DataType, path: _Path) -> list[tuple[pa.Field, _Path]]:
    if pa.types.is_struct(type_):
        return [(field, (*path, field.name)) for field in type_]
    return [(type_.field(0), (*path, ""))] if is_list(type_) or pa.types.is_map(type_) else []


def _changes(field: pa.Field, rule: _Rule, path: _Path) -> bool:
    children = _children(field.type, path)
    return rule(field, path) is not None or any(_changes(child, rule, inner) for child, inner in children)


def _changed(field: pa.Field, array: pa.Array, rule: _Rule, path: _Path) -> _Column:
    if change := rule(field, path):
        return change(field, array)
    return _rebuilt(field, array, rule, path) if _changes(field, rule, path) else (field, array)


def _rebuilt(field: pa.Field, array: pa.Array, rule: _Rule, path: _Path) -> _Column:
    """A struct, list or map whose children were changed. pyarrow's own casts stop at extension types and views."""
    type_ = field.type
    mask = null_mask(array)
    children = _children(type_, path)
    if pa.types.is_struct(type_):
        parts = [_changed(child, array.field(i), rule, inner) for i, (child, inner) in enumerate(children)]
        fields, arrays = zip(*parts, strict=True)
        return _typed(field, pa.StructArray.from_arrays(arrays, fields=fields, mask=mask))
    ((item, inner),) = children
    if pa.types.is_fixed_size_list(type_):
        item, values = _changed(item, fixed_list_values(array), rule, inner)
        return _typed(field, pa.FixedSizeListArray.from_arrays(values, type=pa.list_(item, type_.list_size), mask=mask))
    lists = array.view(pa.list_(item)) if pa.types.is_map(type_) else array
    item, values = _changed(item, lists.flatten(), rule, inner)
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(lists.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
    if pa.types.is_large_list(type_) or pa.types.is_large_list_view(type_):
        return _typed(field, pa.LargeListArray.from_arrays(offsets, values, pa.large_list(item), mask=mask))
    lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, pa.list_(item), mask=mask)
    return _typed(field, lists.view(pa.map_(*item.type)) if pa.types.is_map(type_) else lists)


def _decoded(field: pa.Field, array: pa.Array) -> _Column:
    # The values are converted first, because pyarrow cannot take from views.
    if pa.types.is_dictionary(field.type):
        values, indices = array.dictionary, array.indices
    else:
        positions = np.arange(array.offset, array.offset + len(array))
        values, indices = array.values, np.searchsorted(array.run_ends.to_numpy(), positions, side="right")
    field, values = _changed(field.with_type(values.type), values, _rule_to_ray, ())
    return field, values.take(indices)


def _from_bfloat16(field: pa.Field, array: pa.Array) -> _Column:
    """bfloat16 as float32. Ray drops a field's metadata in many steps, and the bits would then pass for integers."""

    def floats(field: pa.Field, bits: pa.Array) -> _Column:
        return _typed(field, _bfloat16.array_to_float32(bits))

    type_ = field.type
    storage = without_extension(array)
    plain = pa.field(field.name, storage.type)
    _, widened = _changed(plain, storage, lambda inner, _: floats if inner.type == pa.uint16() else None, ())
    if is_tensor(type_):
        widened = pa.fixed_shape_tensor(pa.float32(), type_.shape, type_.dim_names).wrap_array(widened)
    return _changed(pa.field(field.name, widened.type), widened, _rule_to_ray, ())


def _as_ray_varying(field: pa.Field, array: pa.Array) -> _Column:
    storage = without_extension(array)
    data, shapes = storage.flatten()
    ray_types = importlib.import_module("ray.data.extensions")
    type_ = ray_types.ArrowVariableShapedTensorType(data.type.value_type, shapes.type.list_size)
    return _typed(field, type_.wrap_array(_struct([data, shapes], type_.storage_type, storage)))


def _from_ray_fixed(field: pa.Field, array: pa.Array) -> _Column:
    type_ = pa.fixed_shape_tensor(field.type.storage_type.value_type, field.type.shape)
    return _typed(field, type_.wrap_array(array.storage.cast(type_.storage_type)))


def _from_ray_varying(field: pa.Field, array: pa.Array) -> _Column:
    data, shapes = array.storage.flatten()
    return _varying(field, data, shapes, field.type.ndim)


def _as_varying(field: pa.Field, array: pa.Array) -> _Column:
    shape = field.type.shape
    rows = len(array)
    offsets = pa.array(np.arange(rows + 1) * math.prod(shape), pa.int32())
    data = pa.ListArray.from_arrays(offsets, fixed_list_values(array.storage), mask=null_mask(array))
    shapes = pa.FixedSizeListArray.from_arrays(pa.array(np.tile(shape, rows)), len(shape))
    return _varying(field, data, shapes, len(shape))


def _varying(field: pa.Field, data: pa.Array, shapes: pa.Array, ndim: int) -> _Column:
    values = data.type.value_type
    # Tensors of one axis are most often tokens or samples, which `pack` and `batch` take as lists.
    if ndim == 1:
        return _typed(field, data.cast(pa.list_(values)))
    values = pa.uint8() if pa.types.is_boolean(values) else values
    type_ = pa.struct([("data", pa.list_(values)), ("shape", pa.list_(pa.int32(), ndim))])
    field, array = _typed(field, _struct([data, shapes], type_, data))
    # pyarrow has no way to make this extension type, but passes its name on.
    notes = json.dumps({"uniform_shape": [None] * ndim})
    extension = {EXTENSION_NAME: "arrow.variable_shape_tensor", EXTENSION_METADATA: notes}
    return field.with_metadata((field.metadata or {}) | extension), array


def _as_floats(field: pa.Field, array: pa.Array) -> _Column:
    return _typed(field, array.cast(pa.float64()))


def _struct(parts: list[pa.Array], type_: pa.DataType, nulls_of: pa.Array) -> pa.Array:
    cast = [part.cast(field.type) for part, field in zip(parts, type_, strict=True)]
    return pa.StructArray.from_arrays(cast, fields=list(type_), mask=null_mask(nulls_of))


def _typed(field: pa.Field, array: pa.Array) -> _Column:
    """The array with a field of its type, which no longer names the extension that it had."""
    kept = {
        key: note for key, note in (field.metadata or {}).items() if key not in (EXTENSION_NAME, EXTENSION_METADATA)
    }
    return pa.field(field.name, array.type, field.nullable, kept or None), array
