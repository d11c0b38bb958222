"""Finds the schema of a function's results by trying it on the first rows."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa

from .. import _calls, _native, _reading
from .._errors import FunctionError, InvalidError, RowFailure
from ..values import _bfloat16, _json_values
from ..values._arrays import to_array, to_rows
from ..values._conform import unwrap
from ..values._types import CONVERSION_ERRORS, LABEL_NAMES, holds_tensor, is_list, unified
from . import _adapters
from ._adapters import Function
from ._locking import CallLimit

# The trial runs at the verb, so it takes few rows. It goes on, in steps, only while a column has been null or empty,
# and gives up after about a second of a quick function.
_FIRST_ROWS = 16
_STEP_ROWS = 256
_MAX_ROWS = 100_000
_ADVICE = 'give the types, as in schema={"name": pyarrow.int64()}'


class _Trial(NamedTuple):
    """What a function gave for one batch."""

    types: dict[str, pa.DataType]
    # The metadata of each column of numbered classes that the function passed through.
    classes: dict[str, dict[bytes, bytes]]


class _ClassNumber(int):
    """A class's number as an object of its own. Python shares small integers, so those do not show who made them."""


def output_schema(
    dataset: _native.Dataset, function: Function, inputs: list[str], *, batched: bool, flat: bool, threads: int
) -> pa.Schema:
    """The columns that the function returns, with their types. A `flat` one gives any number of rows."""
    types: dict[str, pa.DataType] | None = None
    classes: dict[str, dict[bytes, bytes]] = {}
    tried = 0
    limit = CallLimit(threads)
    for batch in _trial_batches(dataset, inputs):
        try:
            found = limit.call(_batch_types if batched else _row_types, function, batch, flat)
            if found is not None and types is None:
                types, classes = found
            elif found is not None and types is not None:
                types = _merged(types, found.types)
                classes = {name: classes[name] for name in classes if name in found.classes}
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            _fail(dataset, function, inputs, tried, error)
        tried += batch.num_rows
        unknown = [name for name, type_ in (types or {}).items() if _is_unknown(type_)]
        if types is not None and not unknown:
            break
        if tried >= _MAX_ROWS:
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
    kept = classes | {name: field.metadata for name, field in tensors.items() if field.type == types.get(name)}
    return pa.schema([pa.field(name, type_, metadata=kept.get(name)) for name, type_ in types.items()])


def _trial_batches(dataset: _native.Dataset, inputs: list[str]) -> Iterator[pa.RecordBatch]:
    if inputs and dataset.batch_size() is None:
        dataset = _calls.verb("select", inputs, dataset)
    first = _reading.head(dataset, _FIRST_ROWS)
    yield from (batch.select(inputs) for batch in first.combine_chunks().to_batches() if batch.num_rows)
    seen = first.num_rows
    if seen == _FIRST_ROWS:
        for chunk in dataset.scan():
            for start in range(seen, chunk.num_rows, _STEP_ROWS):
                yield chunk.select(inputs).slice(start, _STEP_ROWS)
            seen = max(0, seen - chunk.num_rows)


def _batch_types(function: Function, batch: pa.RecordBatch, flat: bool) -> _Trial | None:
    columns = _adapters.call_on_batch(function, batch, flat=flat)
    # An empty NumPy array is of floats, whatever the function gives when it has rows.
    if flat and not any(len(values) or isinstance(values, pa.Array | pa.ChunkedArray) for values in columns.values()):
        return None
    classes = {
        name: field.metadata
        for field in _with_classes(batch.schema)
        for name, values in columns.items()
        if _is_same_array(values, batch[field.name])
    }
    return _Trial({name: _batch_type(name, values, batch.schema) for name, values in columns.items()}, classes)


def _with_classes(schema: pa.Schema) -> list[pa.Field]:
    return [field for field in schema if pa.types.is_integer(field.type) and LABEL_NAMES in (field.metadata or {})]


def _is_same_array(values: Any, given: pa.Array) -> bool:
    if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
        values = values.chunk(0)
    if not isinstance(values, pa.Array) or values.type != given.type:
        return False
    return bool(values.buffers()[1].address == given.buffers()[1].address)


def _batch_type(name: str, values: Any, given: pa.Schema) -> pa.DataType:
    """The type of a column that a batched function returned.

    A chat that went through `to_pylist` has None for its absent keys, and text for its JSON.
    """
    chats = [field for field in given if _json_values.holds_chat(field.type)]
    if not chats or not isinstance(values, list):
        return _type_of(name, values)
    type_ = _type_of(name, values, as_written=False)
    if _json_values.holds_chat(type_) and (lossy := list(filter(_json_values.holds_json, chats))):
        raise InvalidError(
            f'the function returned "{name}" as Python objects, in which the JSON of "{lossy[0].name}" cannot be told '
            "from text; return a pyarrow array, or leave out batched=True to get the JSON parsed",
            column=name,
        )
    if name in given.names and _json_values.holds_chat(type_):
        # The given type has the order of the keys, and the notes on what its nulls mean.
        original = given.field(name).type
        with contextlib.suppress(pa.ArrowException):
            return original if _json_values.merged(original, type_) == original else type_
    return type_


def _row_types(function: Function, batch: pa.RecordBatch, flat: bool) -> _Trial | None:
    given = to_rows(batch)
    for field in _with_classes(batch.schema):
        for row in given:
            row[field.name] = None if row[field.name] is None else _ClassNumber(row[field.name])

    def with_snapshot(value: object) -> tuple[object, object]:
        return value, _adapters.snapshot(value)

    def accept(result: object) -> list[dict[str, Any]]:
        return _adapters.as_rows(result, with_snapshot) if flat else [_adapters.as_row(result, with_snapshot)]

    results, origins = _adapters.flattened(_adapters.call_on_rows(function, map(dict, given), accept))
    if not results:
        return None
    for index, result in zip(origins, results, strict=True):
        try:
            _adapters.require_keys(result, results[0])
        except InvalidError as error:
            raise RowFailure(index) from error
    # Python values have lost their width, so a column that passes through takes its type from the input.
    given, untouched = ([rows[index] for index in origins] for rows in (given, to_rows(batch)))
    types, classes = {}, {}
    for name in results[0]:
        originals, values = ([result[name][nth] for result in results] for nth in (0, 1))
        source = _source_of(name, originals, given, untouched)
        if source not in (None, name) and _bfloat16.is_marked(batch.schema.field(source)):
            source = None  # Under another name, the bits of bfloat16 would pass for integers.
        if source is None:
            types[name] = _edited_type(name, values, batch.schema)
        else:
            # The function may edit later rows, so the type must hold any chat.
            types[name] = _json_values.loosened(batch.schema.field(source).type)
            if any(isinstance(value, _ClassNumber) for value in originals):
                classes[name] = batch.schema.field(source).metadata
    return _Trial(types, classes)


def _edited_type(name: str, values: list[Any], given: pa.Schema) -> pa.DataType:
    """The type of a column that a row function made or changed.

    The first rows may lack the tool calls or the JSON of later ones, which the types of the inputs tell of.
    """
    original = given.field(name) if name in given.names else None
    if (
        original is not None
        and _json_values.is_json(original)
        and any(isinstance(value, dict | list) for value in values)
    ):
        return _json_values.JSON
    type_ = _type_of(name, values)
    if original is not None and (_json_values.holds_chat(original.type) or _json_values.holds_json(original)):
        sources = [original.type] if _json_values.holds_chat(type_) or _has_same_keys(type_, original.type) else []
    else:
        sources = list(filter(_json_values.is_conversation, given.types)) if _json_values.is_conversation(type_) else []
    for source in sources:
        if not _json_values.fits_json(pa.field("", source)):
            # Later rows have bytes or the like, in a member that must stay a struct.
            type_ = _type_of(name, values, as_written=False)
        with contextlib.suppress(pa.ArrowException):
            type_ = _json_values.merged(type_, _json_values.loosened(source))
    return type_


def _has_same_keys(found: pa.DataType, given: pa.DataType) -> bool:
    """Whether the outermost objects that were found could be the given ones."""
    if is_list(found) and is_list(given):
        return _has_same_keys(found.value_type, given.value_type)
    if pa.types.is_struct(found) and pa.types.is_struct(given):
        return {field.name for field in given} <= {field.name for field in found}
    return bool(pa.types.is_struct(found) and given == _json_values.JSON)


def _source_of(
    name: str, values: list[Any], given: list[dict[str, Any]], untouched: list[dict[str, Any]]
) -> str | None:
    """The input column whose very objects these values are, if they were not changed in place."""
    # Python shares small integers and None, so under another name their identity may be chance.
    by_chance = all(
        value is None or (isinstance(value, int) and not isinstance(value, _ClassNumber)) for value in values
    )
    for source in sorted(given[0], key=lambda source: source != name):
        if (source == name or not by_chance) and all(
            value is row[source] and (not isinstance(value, list | dict) or repr(value) == repr(before[source]))
            for value, row, before in zip(values, given, untouched, strict=True)
        ):
            return source
    return None


def _type_of(name: str, values: Any, *, as_written: bool = True) -> pa.DataType:
    try:
        if not isinstance(values, list):
            return to_array(values).type
        values = list(map(unwrap, values))
        if as_written and any(map(_json_values.needs_json, values)):
            return _json_values.type_of(values)
        return to_array(values).type
    except CONVERSION_ERRORS as error:
        message = f'the values of "{name}" have no one Arrow type ({error}); convert them, or {_ADVICE}'
        raise InvalidError(message, column=name) from None


def _merged(known: dict[str, pa.DataType], found: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
    _adapters.require_keys(found, known)
    # A settled type stays, and a later value that does not fit it is reported with its row when it is read.
    merged = dict(known)
    for name, type_ in known.items():
        if not _is_unknown(type_):
            continue
        if _has_json(type_) or _has_json(found[name]):
            merged[name] = _json_values.merged(type_, found[name])
        else:
            merged[name] = unified(type_, found[name], name)
    return merged


def _has_json(type_: pa.DataType) -> bool:
    return _json_values.holds_json(pa.field("", type_))


def _is_unknown(type_: pa.DataType) -> bool:
    if pa.types.is_struct(type_):
        return any(_is_unknown(field.type) for field in type_)
    return _is_unknown(type_.value_type) if is_list(type_) else bool(pa.types.is_null(type_))


def _fail(
    dataset: _native.Dataset, function: Function, inputs: list[str], start: int, error: BaseException
) -> NoReturn:
    """Reports a failure of the trial as one in an epoch would be: only the native module knows a row's file."""
    name = _adapters.name_of(function)
    cause = error.__cause__ if isinstance(error, RowFailure) else error
    if isinstance(error, RowFailure):

        def fail_again(batch: pa.RecordBatch) -> pa.RecordBatch:
            raise RowFailure(0) from cause

        failing = dataset.map_function(fail_again, name, inputs, pa.schema({"result": pa.bool_()}), None)
        _reading.take(_calls.verb("select", ["result"], failing), [start + error.index])
    raise FunctionError(f"the function {name} failed: {type(cause).__name__}: {cause}") from cause
