"""Interleaving datasets by weight."""

from collections.abc import Iterable, Mapping

from .. import _arguments, _native
from .._errors import InvalidError
from ._dataset import Dataset


def mix(datasets: Iterable[Dataset], weights: Iterable[float], *, rows: int | None = None) -> Dataset:
    """Interleaves the datasets so that every prefix of an epoch keeps the weights. Columns match by name.

    Each dataset is read in its own order and goes on where it stopped, into its own next epoch, so shuffle each one
    first.

    Args:
        datasets: The sources.
        weights: The relative share of each. They count rows: to weigh tokens, `pack` each source first.
        rows: The rows in an epoch; by default, those of all the sources added up.
    """
    if isinstance(datasets, Dataset | Mapping | set) or not isinstance(datasets, Iterable):
        raise _arguments.wrong_type("the first argument of mix()", "a list of datasets", datasets)
    if isinstance(weights, str | bytes | Mapping | set) or not isinstance(weights, Iterable):
        raise _arguments.wrong_type("weights", "a list with a number for each dataset", weights)
    parts, shares = list(datasets), [_arguments.number("each weight", weight) for weight in weights]
    for part in parts:
        if not isinstance(part, Dataset):
            raise _arguments.wrong_type("each part of mix()", "an arrowfeed Dataset", part)
    if not parts:
        raise InvalidError("mix() needs at least one dataset")
    if len(shares) != len(parts):
        raise InvalidError(f"mix() needs a weight for each of its {len(parts)} datasets, not {len(shares)}")
    rows = None if rows is None else _arguments.integer("rows", rows)
    return Dataset(_native.Dataset.mix([part._native for part in parts], shares, rows))
