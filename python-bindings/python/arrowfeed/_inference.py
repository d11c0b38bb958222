"""Finds the schema of a function's results by trying it on the first rows."""

from collections.abc import Iterator
from typing import Any, NoReturn

import pyarrow as pa

from . import _bfloat16, _functions, _native, _reading
from ._arrays import holds_tensor, is_list, to_array, to_rows
from ._conform import plain
from ._errors import FunctionError, InvalidError, RowFailure
from ._functions import Function
from ._locking import CallLimit

_FIRST_ROWS = 16
# Only a column that has been null or empty so far makes the trial go on.
_STEP_ROWS = 256
_MOST_ROWS = 100_000
_ADVICE = 'give the types, as in schema={"name": pyarrow.int64()}'


def output_schema(
    dataset: _native.Dataset, function: Function, inputs: list[str], *, batched: bool, flat: bool, threads: int
) -> pa.Schema:
    """The columns that the function returns, with their types. A `flat` one gives any number of rows."""
    types: dict[str, pa.DataType] | None = None
    tried = 0
    limit = CallLimit(threads)
    for batch in _trial_batches(dataset, inputs):
        try:
            found = limit.call(_batch_types if batched else _row_types, function, batch, flat)
            if found is not None:
                types = found if types is None else _merged(types, found)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            _fail(dataset, function, inputs, tried, error)
        tried += batch.num_rows
        unknown = [name for name, type_ in (types or {}).items() if _is_unknown(type_)]
        if types is not None and not unknown:
            break
        if tried >= _MOST_ROWS:
            if types is None:
                break
            raise InvalidError(f'"{unknown[0]}" is null or empty in the first {tried:,} rows; {_ADVICE}')
    if not tried:
        raise InvalidError(f"there is no row to try the function on; {_ADVICE}")
    if types is None:
        raise InvalidError(f"the function gave no row for the first {tried:,} rows; {_ADVICE}")
    if not types or not all(isinstance(name, str) for name in types):
        raise InvalidError(f"the function must return at least one column, named by a string, not {list(types)}")
    # A tensor that passes through keeps its field, whose metadata may say what its numbers mean.
    tensors = {field.name: field for field in dataset.schema() if field.name in inputs and holds_tensor(field.type)}
    kept = {name: field.metadata for name, field in tensors.items() if field.type == types.get(name)}
    return pa.schema([pa.field(name, type_, metadata=kept.get(name)) for name, type_ in types.items()])


def _trial_batches(dataset: _native.Dataset, inputs: list[str]) -> Iterator[pa.RecordBatch]:
    if inputs and dataset.batch_size() is None:
        dataset = dataset.select(inputs)
    first = _reading.head(dataset, _FIRST_ROWS)
    yield from (batch.select(inputs) for batch in first.combine_chunks().to_batches() if batch.num_rows)
    seen = first.num_rows
    if seen == _FIRST_ROWS:
        for chunk in dataset.scan():
            for start in range(seen, chunk.num_rows, _STEP_ROWS):
                yield chunk.select(inputs).slice(start, _STEP_ROWS)
            seen = max(0, seen - chunk.num_rows)


def _batch_types(function: Function, batch: pa.RecordBatch, flat: bool) -> dict[str, pa.DataType] | None:
    columns = _functions.call_on_batch(function, batch, flat=flat)
    # An empty NumPy array is of floats, whatever the function gives when it has rows.
    if flat and not any(len(values) or isinstance(values, pa.Array | pa.ChunkedArray) for values in columns.values()):
        return None
    return {name: _type_of(name, values) for name, values in columns.items()}


def _row_types(function: Function, batch: pa.RecordBatch, flat: bool) -> dict[str, pa.DataType] | None:
    given = to_rows(batch)

    def with_snapshot(value: object) -> tuple[object, object]:
        return value, _functions.snapshot(value)

    def accept(result: object) -> list[dict[str, Any]]:
        return _functions.as_rows(result, with_snapshot) if flat else [_functions.as_row(result, with_snapshot)]

    results, origins = _functions.flattened(_functions.call_on_rows(function, map(dict, given), accept))
    if not results:
        return None
    for index, result in zip(origins, results, strict=True):
        try:
            _functions.require_keys(result, results[0])
        except InvalidError as error:
            raise RowFailure(index) from error
    # Python values have lost their width, so a column that passes through takes its type from the input.
    given, untouched = ([rows[index] for index in origins] for rows in (given, to_rows(batch)))
    types = {}
    for name in results[0]:
        originals, values = ([result[name][nth] for result in results] for nth in (0, 1))
        source = _source_of(name, originals, given, untouched)
        if source not in (None, name) and _bfloat16.is_marked(batch.schema.field(source)):
            source = None  # Its type alone would be integers.
        types[name] = _type_of(name, values) if source is None else batch.schema.field(source).type
    return types


def _source_of(
    name: str, values: list[Any], given: list[dict[str, Any]], untouched: list[dict[str, Any]]
) -> str | None:
    """The input column whose very objects these values are, if they were not changed in place."""
    # Python shares small integers and None, so under another name their identity may be chance.
    by_chance = all(value is None or isinstance(value, int) for value in values)
    for source in sorted(given[0], key=lambda source: source != name):
        if (source == name or not by_chance) and all(
            value is row[source] and (not isinstance(value, list | dict) or repr(value) == repr(before[source]))
            for value, row, before in zip(values, given, untouched, strict=True)
        ):
            return source
    return None


def _type_of(name: str, values: Any) -> pa.DataType:
    try:
        return to_array(list(map(plain, values)) if isinstance(values, list) else values).type
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        message = f'the values of "{name}" have no one Arrow type ({error}); convert them, or {_ADVICE}'
        raise InvalidError(message, column=name) from None


def _merged(known: dict[str, pa.DataType], found: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
    _functions.require_keys(found, known)
    # A settled type stays, and a later value that does not fit it is reported with its row when it is read.
    open_ = [name for name, type_ in known.items() if _is_unknown(type_)]
    schemas = [pa.schema({name: types[name] for name in open_}) for types in (known, found)]
    return known | {field.name: field.type for field in pa.unify_schemas(schemas, promote_options="permissive")}


def _is_unknown(type_: pa.DataType) -> bool:
    if pa.types.is_struct(type_):
        return any(_is_unknown(field.type) for field in type_)
    return _is_unknown(type_.value_type) if is_list(type_) else bool(pa.types.is_null(type_))


def _fail(
    dataset: _native.Dataset, function: Function, inputs: list[str], start: int, error: BaseException
) -> NoReturn:
    """Reports a failure of the trial as one in an epoch would be: only the native module knows a row's file."""
    name = _functions.name_of(function)
    cause = error.__cause__ if isinstance(error, RowFailure) else error
    if isinstance(error, RowFailure):

        def fail_again(batch: pa.RecordBatch) -> pa.RecordBatch:
            raise RowFailure(0) from cause

        failing = dataset.map_function(fail_again, name, inputs, pa.schema({"result": pa.bool_()}), None)
        _reading.take(failing.select(["result"]), [start + error.index])
    raise FunctionError(f"the function {name} failed: {type(cause).__name__}: {cause}") from cause
