"""Arrow tables of the data that `from_arrow` and `from_dict` take."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from .. import _arguments
from .._errors import InvalidError
from .._imports import is_instance
from . import _json_values
from ._arrays import check_series, to_array
from ._types import CONVERSION_ERRORS


def from_dict(columns: Mapping[str, Any]) -> pa.Table:
    """The table of lists or arrays of equal length."""
    arrays = {}
    for name, values in columns.items():
        if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
            raise _arguments.wrong_type(f'column "{name}"', "a list or an array", values)
        with typing_column(name):
            arrays[name] = _column(values)
    if not arrays:
        raise InvalidError("from_dict() needs at least one column")
    _arguments.require_equal_lengths("the columns", arrays)
    return pa.table(arrays)


def from_arrow(data: Any) -> pa.Table:
    """The table of a frame, of record batches, or of anything with the Arrow PyCapsule interface."""
    try:
        if isinstance(data, pa.Table):
            return data
        if is_instance(data, "pandas", "DataFrame"):
            return _from_pandas(data)
        if is_instance(data, "polars", "LazyFrame"):
            data = data.collect()
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data).read_all()
        if hasattr(data, "__arrow_c_array__"):
            return pa.Table.from_batches([pa.record_batch(data)])
        if isinstance(data, list | tuple) and data and all(isinstance(item, pa.RecordBatch) for item in data):
            return pa.Table.from_batches(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InvalidError(f"the {type(data).__name__} cannot be read as an Arrow table: {error}") from error
    expected = "a table with the Arrow PyCapsule interface (for a dict, use from_dict; for rows, from_iter)"
    raise _arguments.wrong_type("the argument of from_arrow()", expected, data)


def _from_pandas(frame: Any) -> pa.Table:
    # Arrow would share NumPy's memory, and a later write to the frame would change the dataset.
    plain = frame.copy()
    chats = {}
    for place, (_, series) in enumerate(frame.items()):
        if series.dtype == object and any(map(_json_values.needs_json, values := series.tolist())):
            chats[place] = _column(
                [None if is_missing else values[row] for row, is_missing in enumerate(series.isna())]
            )
            plain.isetitem(place, None)
    # An index without a name is only the numbering of the rows.
    keep_index = any(name is not None for name in frame.index.names)
    table = pa.Table.from_pandas(plain, preserve_index=keep_index).replace_schema_metadata()
    # The index comes last, and has no series here.
    for (name, series), field in zip(plain.items(), table.schema, strict=False):
        try:
            check_series(series, field.type)
        except ValueError as error:
            raise ValueError(f'in column "{name}", {error}') from None
    for place, column in chats.items():
        table = table.set_column(place, table.column_names[place], column)
    return table


@contextlib.contextmanager
def typing_column(name: str) -> Iterator[None]:
    """Names the column in an error that converting its values raises."""
    try:
        yield
    except CONVERSION_ERRORS as error:
        raise InvalidError(f'column "{name}" has no one Arrow type: {error}', column=name) from None


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    values = list(values) if isinstance(values, Iterator) else values
    if not isinstance(values, list | tuple):
        return to_array(values)
    # pyarrow is tried first, as its array tells at no cost that there is no chat to look for.
    try:
        array = to_array(values)
        if _json_values.is_plain(array) or not any(map(_json_values.needs_json, values)):
            return array
    except CONVERSION_ERRORS:
        if not any(map(_json_values.needs_json, values)):
            raise
    return _json_values.to_array(list(values), _json_values.type_of(list(values)))
