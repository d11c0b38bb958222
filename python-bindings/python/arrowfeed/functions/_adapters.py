"""Adapts a user's function to what the native module calls: a record batch in, a record batch out."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from .. import _arguments, _native
from .._errors import InvalidError, RowFailure
from .._imports import is_instance
from ..values._arrays import to_rows
from ..values._conform import Conformer, unwrap

Function = Callable[[Any], Any]
Adapter = Callable[[pa.RecordBatch], pa.RecordBatch]

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


def name_of(function: Callable[..., Any]) -> str:
    """What `explain()` calls the function."""
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def row_filter(function: Function) -> Adapter:
    """Adapts a function from a row to a bool."""

    def adapter(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([pa.array(call_on_rows(function, to_rows(batch), _as_bool), pa.bool_())], ["keep"])

    return adapter


class _Output:
    """Makes record batches of exactly the columns of a function's schema."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self.conformers = {field.name: Conformer(field) for field in schema}

    def of_columns(self, columns: dict[str, Any]) -> pa.RecordBatch:
        require_keys(columns, self.conformers)
        arrays = [conform(columns[name]) for name, conform in self.conformers.items()]
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)

    def of_rows(self, rows: list[dict[str, Any]]) -> pa.RecordBatch:
        return self.of_columns({name: [row[name] for row in rows] for name in self.conformers})


def row_map(function: Function, schema: pa.Schema) -> Adapter:
    """Adapts a function from a row to a dict of exactly the schema's columns."""
    output = _Output(schema)

    def accept(result: object) -> dict[str, Any]:
        return require_keys(as_row(result), output.conformers)

    return lambda batch: output.of_rows(call_on_rows(function, to_rows(batch), accept))


def batch_map(function: Function, schema: pa.Schema) -> Adapter:
    """Adapts a function from a record batch to exactly the schema's columns."""
    output = _Output(schema)
    return lambda batch: output.of_columns(call_on_batch(function, batch))


def row_flat_map(function: Function, schema: pa.Schema) -> Adapter:
    """Adapts a function from a row to any number of dicts of exactly the schema's columns."""
    output = _Output(schema)

    def accept(result: object) -> list[dict[str, Any]]:
        return [require_keys(row, output.conformers) for row in as_rows(result)]

    def adapter(batch: pa.RecordBatch) -> pa.RecordBatch:
        rows, origins = flattened(call_on_rows(function, to_rows(batch), accept))
        try:
            return output.of_rows(rows)
        except RowFailure as failure:
            raise RowFailure(origins[failure.index]) from failure.__cause__

    return adapter


def batch_flat_map(function: Function, schema: pa.Schema) -> Adapter:
    """Adapts a function from a record batch to any number of rows of exactly the schema's columns."""
    output = _Output(schema)

    def adapter(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = call_on_batch(function, batch, flat=True)
        try:
            return output.of_columns(columns)
        except RowFailure as failure:
            # The index is that of a result, and says nothing of the row that it came from.
            raise failure.__cause__ or failure from None

    return adapter


def flattened(groups: list[list[dict[str, Any]]]) -> tuple[list[dict[str, Any]], list[int]]:
    """The rows of all groups, and the index of each row's group."""
    return [row for group in groups for row in group], [index for index, group in enumerate(groups) for _ in group]


def call_on_rows(function: Function, rows: Iterable[dict[str, Any]], accept: Function) -> list[Any]:
    """What `accept` makes of each row's result. Any failure is a `RowFailure`."""
    results = []
    check_cancelled = _native.check_cancelled
    for index, row in enumerate(rows):
        check_cancelled()
        try:
            results.append(accept(function(row)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Even SystemExit, which would otherwise end a worker in silence.
            raise RowFailure(index) from error
    return results


def call_on_batch(function: Function, batch: pa.RecordBatch, *, flat: bool = False) -> dict[str, Any]:
    """The columns that a batched function returns: of one length, which unless `flat` is the batch's."""
    _native.check_cancelled()
    try:
        result = function(batch)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        _raise_for_failing_row(function, batch, error)
        raise
    columns = _as_columns(result)
    for name, values in columns.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Sized):
            raise InvalidError(f'it returned one {type(values).__name__} for "{name}", not a value for each row')
        if not flat and len(values) != batch.num_rows:
            raise InvalidError(
                f'it returned {len(values)} values of "{name}" for {batch.num_rows} rows; '
                "a map keeps the number of rows, so use filter() or flat_map() to change it"
            )
    _arguments.require_equal_lengths("the columns that it returns", columns)
    return columns


def snapshot(value: Any) -> Any:
    """A deep copy. A function may reuse its lists, dicts and arrays before their batch is converted."""
    if type(value) in _IMMUTABLE or isinstance(value, pa.Scalar | pa.Array | pa.ChunkedArray):
        return value
    if isinstance(value, list | tuple):
        items = value if _IMMUTABLE.issuperset(map(type, value)) else map(snapshot, value)
        return list(items) if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if hasattr(value, "__array__"):
        return copy.deepcopy(value if isinstance(value, np.ndarray) else unwrap(value))
    return copy.deepcopy(value) if isinstance(value, MutableSequence) else value


def as_row(result: object, keep: Function = snapshot) -> dict[str, Any]:
    """A row function's result, with what `keep` makes of each value."""
    if not isinstance(result, Mapping):
        raise InvalidError(f"it must return a dict of columns, such as {{'y': value}}, not {type(result).__name__}")
    return {name: keep(value) for name, value in result.items()}


def as_rows(result: object, keep: Function = snapshot) -> list[dict[str, Any]]:
    """The rows that a function of `flat_map` returns or yields."""
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise InvalidError(f"it must yield dicts or return a list of them, even if empty, not {type(result).__name__}")
    rows = []
    for row in result:
        _native.check_cancelled()
        if not isinstance(row, Mapping):
            raise InvalidError(f"each row that it gives must be a dict of columns, not {type(row).__name__}")
        rows.append(as_row(row, keep))
    return rows


def require_keys(result: dict[str, Any], expected: Mapping[str, object]) -> dict[str, Any]:
    """The result, if it has just the expected columns."""
    if result.keys() != expected.keys():
        raise InvalidError(
            f"it returned the columns {list(result)}, but its schema has {list(expected)}; "
            "return the same columns every time, with None where a row has no value"
        )
    return result


def _as_bool(result: object) -> bool:
    if not isinstance(result, (bool, np.bool_)):
        raise InvalidError(f"a filter must return a bool, not {type(result).__name__}; compare, or call bool()")
    return bool(result)


def _as_columns(result: Any) -> dict[str, Any]:
    if isinstance(result, Mapping):
        return dict(result)
    if is_instance(result, "pandas", "DataFrame"):
        result = pa.Table.from_pandas(result, preserve_index=False)
    if not hasattr(result, "__arrow_c_stream__") or isinstance(result, pa.ChunkedArray):
        raise InvalidError(f"it must return a record batch or a dict of columns, not {type(result).__name__}")
    table = result if isinstance(result, pa.RecordBatch | pa.Table) else pa.table(result)
    return dict(zip(table.schema.names, table.columns, strict=True))


def _raise_for_failing_row(function: Function, batch: pa.RecordBatch, error: BaseException) -> None:
    """Raises `RowFailure` if one row fails in the same way alone. Halving finds it for twice the batch's cost."""
    start, length = 0, batch.num_rows
    while length > 1:
        half = length // 2
        for part in ((start, half), (start + half, length - half)):
            _native.check_cancelled()
            try:
                function(batch.slice(*part))
            except KeyboardInterrupt:
                raise
            except BaseException as again:
                if type(again) is type(error):
                    (start, length), error = part, again
                    break
        else:
            return
    if length:
        raise RowFailure(start) from error
