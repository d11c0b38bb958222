"""Datasets from other datasets."""

from collections.abc import Iterable

from .. import _arguments, _calls, _native
from .._errors import InvalidError
from ._dataset import Dataset


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of each dataset, one dataset after another. Columns match by name."""
    return Dataset(_calls.verb("concat", None, *_parts("concat()", datasets)))


def mix(datasets: Iterable[Dataset], weights: Iterable[float], *, rows: int | None = None) -> Dataset:
    """Interleaves the datasets so that every prefix of an epoch keeps the weights. Columns match by name.

    Each dataset is read in its own order and goes on where it stopped, into its own next epoch, so shuffle each one
    first.

    Args:
        datasets: The sources.
        weights: The relative share of each. They count rows: to weigh tokens, `pack` each source first.
        rows: The rows in an epoch; by default, those of all the sources added up.
    """
    parts = _parts("mix()", datasets)
    weights = _arguments.sequence("weights", "a list with a number for each dataset", weights)
    shares = [_arguments.number("each weight", weight) for weight in weights]
    if not parts:
        raise InvalidError("mix() needs at least one dataset")
    if len(shares) != len(parts):
        raise InvalidError(f"mix() needs a weight for each of its {len(parts)} datasets, not {len(shares)}")
    rows = None if rows is None else _arguments.integer("rows", rows)
    return Dataset(_native.Dataset.mix(parts, shares, rows))


def sql(query: str, /, **tables: Dataset) -> Dataset:
    """The result of a DataFusion SQL query over epoch 0 of the named datasets. It runs once, on first use.

    Rows keep their order, groups go by their first row, joins by the left row and then the right, and ties of
    `ORDER BY` to the earlier row.
    """
    options = {"query": _arguments.string("query", query), "tables": list(tables)}
    inputs = [_native_of(f"the table {name!r}", table) for name, table in tables.items()]
    return Dataset(_calls.verb("sql", options, *inputs))


def _parts(function: str, datasets: object) -> list[_native.Dataset]:
    what, expected = f"the first argument of {function}", "a list of datasets"
    # One dataset is iterable too, and would be read to its end.
    if isinstance(datasets, Dataset):
        raise _arguments.wrong_type(what, expected, datasets)
    return [_native_of(f"each part of {function}", part) for part in _arguments.sequence(what, expected, datasets)]


def _native_of(what: str, dataset: object) -> _native.Dataset:
    if not isinstance(dataset, Dataset):
        raise _arguments.wrong_type(what, "an arrowfeed Dataset (see from_arrow)", dataset)
    return dataset._native
