"""Collects dicts into record batches of bounded size, whose types widen as values call for it.

pyarrow's inference would turn True beside 1.5 into 1.0, and cut a time beside a date, but only if they met in one
batch. So the kind of each value is checked against all those before it.
"""

import datetime
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import ArgumentTypeError, ColumnError, InvalidError, RowFailure
from ._conform import Conformer, unwrap
from ._types import CONVERSION_ERRORS, unified

# The bounds of a batch, whose rows are held as Python objects, at many times the size of their Arrow values.
_MAX_ROWS = 8192
_MAX_BYTES = 8 << 20
# Arrow's file format reads back about 64 levels, and a value that holds itself must end in an error.
_MAX_DEPTH = 48
_ADVICE = "convert the values, or give types= with a type that holds them"

_SIMPLE_KINDS = {str: "text", bytes: "bytes", bool: "a bool", int: "a number", float: "a number"}
_OTHER_KINDS: tuple[tuple[Any, str], ...] = (
    (np.bool_, "a bool"),
    (np.timedelta64, "a NumPy duration"),
    (int | float | np.integer | np.floating, "a number"),
    (str, "text"),
    (bytes | bytearray, "bytes"),
)


class RowBatcher:
    """Makes batches of rows. A batch has the columns so far, with the widest numbers so far.

    Attributes:
        types: The type of each column that holds all the batches so far.
        widenings: How often earlier batches have turned out to need `widen`.
    """

    def __init__(self, given: pa.Schema) -> None:
        self.types: dict[str, pa.DataType] = {}
        self.widenings = 0
        self._given = {field.name: field for field in given}
        self._root = _Place("", 0)
        self._bytes = 0

    def batches(self, rows: Iterable[object]) -> Iterator[pa.RecordBatch]:
        """At least one batch."""
        held: list[dict[str, Any]] = []
        start = 0
        for index, row in enumerate(rows):
            if not isinstance(row, Mapping):
                message = f"row {index} must be a dict of columns, such as {{'x': value}}, not {type(row).__name__}"
                raise ArgumentTypeError(message, row=index)
            if self._given and not row.keys() <= self._root.fields.keys():
                # The values of a column with a given type are checked against that type, not against each other.
                for name in row:
                    self._root.field(name, index).checked = name not in self._given
            held.append(self._copy_fields(row, self._root, index))
            if len(held) >= _MAX_ROWS or self._bytes >= _MAX_BYTES:
                yield self._batch(held, start)
                held, start, self._bytes = [], index + 1, 0
        if held or not start:
            yield self._batch(held, start)
        if absent := [name for name in self._given if (held or start) and name not in self._root.fields]:
            raise ColumnError(f'types= names "{absent[0]}", but no row has that column', column=absent[0])

    def _copy_fields(self, value: Mapping[Any, Any], place: "_Place", row: int) -> dict[str, Any]:
        return {key: self._copy(item, place.field(key, row), row) for key, item in value.items()}

    def _copy(self, value: Any, place: "_Place", row: int) -> Any:
        """The value, checked and weighed, and safe from a generator that reuses its lists, dicts or arrays."""
        self._bytes += 8
        if (kind := _SIMPLE_KINDS.get(type(value))) is not None:
            if kind is not place.kind:
                place.hold(kind, row)
            if isinstance(value, str | bytes):
                self._bytes += len(value)
            return value
        if type(value) not in (list, dict):
            value = value.tolist() if isinstance(value, np.ma.MaskedArray) else unwrap(value)
        if value is None:
            return None
        if isinstance(value, np.ndarray):
            return self._copy_array(value, place, row)
        if isinstance(value, list | tuple):
            place.hold("a list", row)
            if value and {int, float}.issuperset(map(type, value)):
                place.item(row).hold("a number", row)
                self._bytes += 8 * len(value)
                return list(value)
            return [self._copy(item, place.item(row), row) for item in value]
        if isinstance(value, Mapping):
            place.hold("a dict", row)
            return self._copy_fields(value, place, row)
        if place.checked and getattr(value, "nanosecond", getattr(value, "nanoseconds", 0)):
            raise place.error('holds nanoseconds, which would be cut off; give types= with the unit "ns"', row)
        if isinstance(value, set | frozenset):
            raise place.error("holds a set, which has no order; give sorted(...) of it", row)
        if isinstance(value, datetime.datetime) and value.tzinfo is not None:
            place.hold("a datetime with a time zone", row)
            return value.astimezone(datetime.timezone.utc) if place.checked else value
        known = (kind for classes, kind in _OTHER_KINDS if isinstance(value, classes))
        place.hold(next(known, f"a {type(value).__name__}"), row)
        return bytes(value) if isinstance(value, bytearray) else value

    def _copy_array(self, array: Any, place: "_Place", row: int) -> Any:
        if array.dtype.kind in "mM":
            # `tolist` would make integers of nanoseconds.
            return self._copy(list(array), place, row)
        if array.dtype.kind not in "biuf" or not array.size or (array.ndim > 1 and place.depth > 1):
            return self._copy(array.tolist(), place, row)
        if array.ndim == 1:
            place.hold("a list", row)
            place.item(row).hold("a bool" if array.dtype.kind == "b" else "a number", row)
        else:
            place.hold(f"an array of {array.dtype.name} with shape {array.shape}", row)
            place.tensor = place.tensor or pa.fixed_shape_tensor(pa.from_numpy_dtype(array.dtype), array.shape)
        self._bytes += array.nbytes
        return array.astype(array.dtype.newbyteorder("="), order="C")

    def _batch(self, rows: list[dict[str, Any]], start: int) -> pa.RecordBatch:
        names = list(dict.fromkeys([*self._root.fields, *self._given]))
        if not names:
            raise InvalidError(
                f"there is no column in the first {len(rows):,} rows; name one with types="
                if rows
                else "there is no row to find the columns from; for an empty dataset, name them with types="
            )
        return pa.record_batch([self._column(name, [row.get(name) for row in rows], start) for name in names], names)

    def _column(self, name: str, values: list[Any], start: int) -> pa.Array:
        place = self._root.fields.get(name) or _Place(name, 1)
        if name in self._given or place.tensor is not None:
            field = self._given[name] if name in self._given else pa.field(name, place.tensor)
            self.types[name] = field.type
            try:
                return Conformer(field)(values)
            except RowFailure as failure:
                value = reprlib.repr(values[failure.index])
                raise place.error(f"holds {value}, which does not fit {field.type}", start + failure.index) from None
        before = self.types.get(name, pa.null())
        try:
            array = pa.array(values)
            self.types[name] = unified(before, array.type, name)
        except CONVERSION_ERRORS as error:
            rows = f"rows {start} to {start + len(values) - 1}"
            raise InvalidError(f'"{name}" has no one Arrow type in {rows} ({error}); {_ADVICE}', column=name) from None
        self.widenings += _widened_type(before, self.types[name]) != before
        return widen(name, array, self.types[name])


def _widened_type(type_: pa.DataType, wide: pa.DataType) -> pa.DataType:
    """The type with the leaves of a wider one. Nulls and absent fields are left for the native module to fill."""
    if pa.types.is_struct(type_):
        return pa.struct([field.with_type(_widened_type(field.type, wide.field(field.name).type)) for field in type_])
    if pa.types.is_list(type_):
        return pa.list_(type_.value_field.with_type(_widened_type(type_.value_type, wide.value_type)))
    return type_ if pa.types.is_null(type_) else wide


def widen(name: str, array: pa.Array, wide: pa.DataType) -> pa.Array:
    """The column in its `_widened_type`, if no value changes."""
    try:
        type_ = _widened_type(array.type, wide)
        return array if type_ == array.type else array.cast(type_)
    except pa.ArrowException as error:
        raise InvalidError(f'"{name}" has no one Arrow type ({error}); {_ADVICE}', column=name) from None


class _Place:
    """A column, or a field or the items within one, with the kind of value that it holds."""

    def __init__(self, path: str, depth: int, column: str | None = None, *, checked: bool = True) -> None:
        self.path = path
        self.depth = depth
        self.checked = checked
        self.column = path if column is None else column
        self.kind: str | None = None
        self.tensor: pa.DataType | None = None
        self.fields: dict[Any, _Place] = {}
        self._item: _Place | None = None
        self._first_row = 0

    def hold(self, kind: str, row: int) -> None:
        """Notes the kind of a value here, and fails if an earlier one was of another kind."""
        if self.kind is None:
            self.kind, self._first_row = kind, row
        elif kind != self.kind and self.checked:
            raise self.error(f"holds {kind}, but held {self.kind} in row {self._first_row}; {_ADVICE}", row)

    def field(self, key: object, row: int) -> "_Place":
        if (place := self.fields.get(key)) is None:
            if not isinstance(key, str) and self.checked:
                within = f' in "{self.path}"' if self.depth else ""
                raise InvalidError(f"row {row} has the key {key!r}{within}; keys must be strings", row=row)
            place = self.fields[key] = self._inner(f"{self.path}.{key}" if self.depth else str(key), row)
        return place

    def item(self, row: int) -> "_Place":
        self._item = self._item or self._inner(f"{self.path}[]", row)
        return self._item

    def _inner(self, path: str, row: int) -> "_Place":
        if self.depth > _MAX_DEPTH:
            message = f'row {row}: "{self.column}" is nested more than {_MAX_DEPTH} deep; store it as JSON text'
            raise InvalidError(message, row=row, column=self.column)
        return _Place(path, self.depth + 1, self.column if self.depth else None, checked=self.checked)

    def error(self, what: str, row: int) -> InvalidError:
        return InvalidError(f'row {row}: "{self.path}" {what}', row=row, column=self.column)
