"""Datasets from objects in memory and from other datasets."""

import contextlib
import functools
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from .. import _arguments, _native, _reading
from .._errors import InvalidError
from ..values import _gathering, _json_values
from ..values._arrays import check_series, to_array, to_values
from ._dataset import Dataset
from ._opening import open
from ._recipe import Recipe

# Before a column's name, it names the column in which `from_iter` keeps that one's chats as text until all are read.
_ASIDE = "arrowfeed.json:"
_REFUSALS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def from_arrow(obj: Any) -> Dataset:
    """A dataset of anything with the Arrow PyCapsule interface, such as pyarrow, pandas, Polars or DuckDB.

    Arrow memory is shared, not copied, and a stream is read to its end. A list of record batches is taken too,
    and a Hugging Face `Dataset`, which stays mapped and keeps the order of its `shuffle` or `select`.
    The NumPy columns of a pandas frame are copied, so that writing to it later changes no row.
    """
    if isinstance(obj, Dataset):
        return obj
    if _is_instance(obj, "datasets", "Dataset"):
        return _from_hugging_face(obj)
    if _is_instance(obj, "datasets", "DatasetDict"):
        raise InvalidError(f"this is a dict of datasets; choose one of its splits, {list(obj)}")
    if _is_instance(obj, "datasets", "IterableDataset"):
        raise InvalidError("this Hugging Face dataset is a stream of rows; give it to from_iter()")
    table = _as_table(obj)
    return Dataset(_native.Dataset.from_arrow(table), Recipe(from_arrow, (table,)))


def from_dict(columns: Mapping[str, Any]) -> Dataset:
    """A dataset of lists or arrays of equal length. An array of more dimensions gives a tensor for each row.

    A writable NumPy array is copied, so that writing to it later changes no row.
    """
    arrays = {}
    for name, values in _arguments.by_name("columns", columns).items():
        if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
            raise _arguments.wrong_type(f'column "{name}"', "a list or an array", values)
        with _typing_column(name):
            arrays[name] = _column(values)
    if not arrays:
        raise InvalidError("from_dict() needs at least one column")
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InvalidError(f"the columns must have the same length, but have {lengths}")
    return from_arrow(pa.table(arrays))


def from_iter(rows: Iterable[Mapping[str, Any]], *, types: pa.Schema | Mapping[str, Any] | None = None) -> Dataset:
    """A dataset of a finite iterable of dicts, which is read now and stored in the cache a few megabytes at a time.

    Types are found from all the rows: an absent key is a null, and integers among floats are floats. Values of two
    kinds, such as text and a number, are an error that names the row. Pickling the dataset sends its rows.

    Args:
        rows: The dicts. A NumPy array of two or more dimensions is a tensor, and keeps one shape in its column.
        types: The types of some columns, as in `{"id": "uint64"}`. A value that does not fit is an error.
    """
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise _arguments.wrong_type("the argument of from_iter()", "an iterable of dicts (see from_dict)", rows)
    given = _arguments.schema("types", {} if types is None else types)
    gatherer = _gathering.Gatherer(given)
    rows = map(functools.partial(_chats_aside, set(given.names)), rows)
    # The stream is cut wherever a number widens, so that the rows before can be stored again with the final types.
    stages = itertools.groupby(gatherer.batches(rows), lambda _: gatherer.widenings)
    parts = [_native.Dataset.from_batches(batches) for _, batches in stages]
    native = parts[0] if len(parts) == 1 else _native.Dataset.from_batches(_widened(parts, gatherer.types))
    if any(name.startswith(_ASIDE) for name in gatherer.types):
        native = _native.Dataset.from_batches(_chats_in_place(native))
    return Dataset(native, Recipe(from_arrow, (_PickledAsTable(native),)))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of each dataset, one dataset after another. Columns match by name."""
    if isinstance(datasets, Dataset) or not isinstance(datasets, Iterable):
        raise _arguments.wrong_type("the argument of concat()", "a list of datasets", datasets)
    parts = list(datasets)
    if not parts:
        raise InvalidError("concat() needs at least one dataset")
    for part in parts:
        if not isinstance(part, Dataset):
            raise _arguments.wrong_type("each part of concat()", "an arrowfeed Dataset", part)
    return Dataset(_native.Dataset.concat([part._native for part in parts]), Recipe(concat, (parts,)))


def sql(query: str, /, **tables: Dataset) -> Dataset:
    """The result of a DataFusion SQL query over epoch 0 of the named datasets. It runs once, on first use.

    Rows keep their order, groups go by their first row, joins by the left row and then the right, and ties of
    `ORDER BY` to the earlier row.
    """
    return _query(_arguments.string("query", query), tables)


def _query(query: str, tables: dict[str, Dataset]) -> Dataset:
    for name, table in tables.items():
        if not isinstance(table, Dataset):
            raise _arguments.wrong_type(f"the table {name!r}", "an arrowfeed Dataset (see from_arrow)", table)
    native = _native.Dataset.sql(query, [(name, table._native) for name, table in tables.items()])
    return Dataset(native, Recipe(_query, (query, tables)))


@contextlib.contextmanager
def _typing_column(name: str) -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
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
    except _REFUSALS:
        if not any(map(_json_values.needs_json, values)):
            raise
    return _json_values.to_array(list(values), _json_values.type_of(list(values)))


def _chats_aside(typed: set[str], row: Any) -> Any:
    """The row, with text in another column for each chat that a struct could change."""
    for name, value in row.items() if type(row) is dict or isinstance(row, Mapping) else ():
        if isinstance(value, (list, tuple, dict)) and _json_values.needs_json(value) and name not in typed:
            # A chat with bytes in it, say, can only be a struct.
            with contextlib.suppress(TypeError, ValueError):
                row = {**row, name: None, _ASIDE + name: _json_values.dumps(value)}
    return row


def _chats_in_place(gathered: _native.Dataset) -> Iterator[pa.RecordBatch]:
    """The rows with the chats back in their columns, whose types take a pass of their own to find."""

    def values(batch: pa.RecordBatch, name: str) -> list[Any]:
        pairs = zip(batch[_ASIDE + name].to_pylist(), to_values(batch[name]), strict=True)
        return [value if text is None else json.loads(text) for text, value in pairs]

    names = [name for name in gathered.schema().names if not name.startswith(_ASIDE)]
    types = {name: pa.null() for name in names if _ASIDE + name in gathered.schema().names}
    for name in types:
        with _typing_column(name):
            # One row with bytes in a member makes that a struct in every batch.
            rows = (value for batch in gathered.scan() for value in to_values(batch[name]))
            fits = _json_values.fits_json(gathered.schema().field(name))
            example = (
                [] if fits else list(itertools.islice(itertools.filterfalse(_json_values.is_serialisable, rows), 1))
            )
            for batch in gathered.scan():
                types[name] = _json_values.merged(types[name], _json_values.type_of(example + values(batch, name)))
    for batch in gathered.scan():
        arrays = {name: batch[name] for name in names}
        for name, type_ in types.items():
            with _typing_column(name):
                arrays[name] = _json_values.to_array(values(batch, name), type_)
        yield pa.record_batch(arrays)


def _widened(parts: list[_native.Dataset], types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        for batch in part.scan():
            names = batch.schema.names
            yield pa.record_batch([_gathering.widen(name, batch[name], types[name]) for name in names], names)


class _PickledAsTable:
    """Rows that cannot be made again. Their entry in the cache may be gone, or on another machine, on arrival."""

    def __init__(self, native: _native.Dataset) -> None:
        self._native = native

    def __reduce__(self) -> tuple[Any, ...]:
        return pa.table, (_reading.table(self._native, self._native.scan()),)


def _is_instance(value: object, module: str, name: str) -> bool:
    # Nothing can be an instance of a class that was never imported, so these slow imports are not needed.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _as_table(data: Any) -> pa.Table:
    try:
        if isinstance(data, pa.Table):
            return data
        if _is_instance(data, "pandas", "DataFrame"):
            return _from_pandas(data)
        if _is_instance(data, "polars", "LazyFrame"):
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
    plain, chats = frame.copy(), {}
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


def _from_hugging_face(data: Any) -> Dataset:
    if data.format["type"] == "custom":
        raise InvalidError(
            "this Hugging Face dataset has a transform, which arrowfeed would not run; "
            "give dataset.with_format(None), and do the transform's work in map()"
        )
    files = _whole_files(data.data)
    # Opened as files, its errors name a file and its cached results outlive the process.
    dataset = open(files, format="arrow") if files else _from_hugging_face_table(data.data)
    return dataset if data._indices is None else dataset.gather(data._indices.column(0))


def _from_hugging_face_table(table: Any) -> Dataset:
    # Its table pickles by path where it is mapped, which the pyarrow table inside does not.
    return Dataset(_native.Dataset.from_arrow(table.table), Recipe(_from_hugging_face_table, (table,)))


def _whole_files(table: Any) -> list[str]:
    """The files behind a Hugging Face table, or none unless it is exactly those, one after another."""
    files = []
    for block, *beside in getattr(table, "blocks", [[table]]):
        changes = {replay[0] for replay in getattr(block, "replays", ())} - {"replace_schema_metadata"}
        if beside or changes or not os.path.isfile(getattr(block, "path", "")):
            return []
        files.append(block.path)
    return files
