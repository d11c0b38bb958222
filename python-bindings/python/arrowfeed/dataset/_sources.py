"""Datasets from objects in memory, and from other libraries' datasets."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from .. import _arguments, _calls, _in_memory, _native
from .._errors import InvalidError
from .._imports import is_instance, require
from ..values import _rows, _tables
from ._dataset import Dataset
from ._opening import open


def from_arrow(obj: Any) -> Dataset:
    """A dataset of anything with the Arrow PyCapsule interface, such as pyarrow, pandas, Polars or DuckDB.

    Arrow memory is shared, not copied, and a stream is read to its end. A list of record batches is taken too,
    and a Hugging Face `Dataset`, which stays mapped and keeps the order of its `shuffle` or `select`.
    The NumPy columns of a pandas frame are copied, so that writing to it later changes no row.
    """
    if isinstance(obj, Dataset):
        return obj
    if is_instance(obj, "datasets", "Dataset"):
        return _from_hugging_face(obj)
    if is_instance(obj, "datasets", "DatasetDict"):
        raise InvalidError(f"this is a dict of datasets; choose one of its splits, {list(obj)}")
    if is_instance(obj, "datasets", "IterableDataset"):
        raise InvalidError("this Hugging Face dataset is a stream of rows; give it to from_iter()")
    return Dataset(_in_memory.from_table(_tables.from_arrow(obj)))


def from_dict(columns: Mapping[str, Any]) -> Dataset:
    """A dataset of lists or arrays of equal length. An array of more dimensions gives a tensor for each row.

    A writable NumPy array is copied, so that writing to it later changes no row.
    """
    return from_arrow(_tables.from_dict(_arguments.by_name("columns", columns)))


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
    stored = _rows.store(rows, _arguments.schema("types", {} if types is None else types))
    return Dataset(_in_memory.pickled_as_table(stored))


def from_ray(ray_dataset: Any) -> Dataset:
    """A dataset of the rows of a Ray Dataset, in order. It is run now, and stored in the cache block by block.

    Ray's tensors become tensors, or lists if they have one axis that varies. Ray finds the types of each block anew, so
    a column of integers in one block and floats in another is floats. A column of pickled Python objects is refused.
    Pickling the result sends its rows.
    """
    if not isinstance(ray_dataset, require("ray.data", "from_ray()").Dataset):
        raise _arguments.wrong_type("the argument of from_ray()", "a Ray Dataset", ray_dataset)
    from ..integrations.ray import _data_source

    return Dataset(_in_memory.pickled_as_table(_data_source.store(ray_dataset)))


def _from_hugging_face(data: Any) -> Dataset:
    if data.format["type"] == "custom":
        raise InvalidError(
            "this Hugging Face dataset has a transform, which arrowfeed would not run; "
            "give dataset.with_format(None), and do the transform's work in map()"
        )
    files = _whole_files(data.data)
    # A dataset that is opened from its files names them in errors, and its cached results outlive the process.
    dataset = open(files, format="arrow") if files else Dataset(_calls.call(_from_hugging_face_table, data.data))
    return dataset if data._indices is None else dataset.gather(data._indices.column(0))


def _from_hugging_face_table(table: Any) -> _native.Dataset:
    # A Hugging Face table pickles by path where it is mapped, which the pyarrow table inside does not.
    return _native.Dataset.from_arrow(table.table)


def _whole_files(table: Any) -> list[str]:
    """The files behind a Hugging Face table, or none unless it is exactly those, one after another."""
    files = []
    for block, *beside in getattr(table, "blocks", [[table]]):
        changes = {replay[0] for replay in getattr(block, "replays", ())} - {"replace_schema_metadata"}
        if beside or changes or not os.path.isfile(getattr(block, "path", "")):
            return []
        files.append(block.path)
    return files
