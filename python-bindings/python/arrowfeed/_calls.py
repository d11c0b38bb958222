"""Adds calls to a native plan, and pickles it. Paths and the plan travel, and the data of files does not.

The plan knows every verb and expression. Only what it cannot hold is left to Python, as a `PythonCall`: users'
functions, tables in memory, and sources with their secrets.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._errors import InvalidError, StorageError
from ._secrets import REMEDY

if TYPE_CHECKING:
    from ._pickling import Pickled

Make = Callable[..., _native.Dataset]


class PythonCall(NamedTuple):
    """`make(*inputs, *arguments)` makes a step of a plan again."""

    make: Make
    arguments: tuple[Any, ...]


def verb(name: str, options: object, *inputs: _native.Dataset) -> _native.Dataset:
    """Calls a verb that takes no expression, by the name and with the options that a saved plan holds."""
    return _native.Dataset.call(name, json.dumps(options, ensure_ascii=False), inputs)


def attach(
    result: _native.Dataset, make: Make, *arguments: Any, inputs: Sequence[_native.Dataset] = ()
) -> _native.Dataset:
    """`result`, whose pickle holds the call that makes it again."""
    return result.attach(PythonCall(make, arguments), inputs)


def call(make: Make, *arguments: Any, inputs: Sequence[_native.Dataset] = ()) -> _native.Dataset:
    """Makes a step now, and again after pickling."""
    return attach(make(*inputs, *arguments), make, *arguments, inputs=inputs)


def dumps(dataset: _native.Dataset) -> Pickled:
    """Pickles the plan. Unlike plain pickle, this takes lambdas and closures along."""
    from . import _pickling

    plan = dataset.pickle()
    try:
        return _pickling.dumps(plan)
    except Exception as error:
        raise InvalidError(
            f"the dataset cannot be pickled ({error}); if a function of it holds a lock, a connection or "
            "an open file, let the function make that on first use"
        ) from error


def loads(pickled: Pickled) -> _native.Dataset:
    """Makes the plan again from the result of `dumps`."""
    plan, calls = pickled.load()

    def remake(place: int, inputs: list[_native.Dataset]) -> _native.Dataset:
        return call(calls[place].make, *calls[place].arguments, inputs=inputs)

    try:
        return _native.Dataset.unpickle(plan, remake)
    except StorageError as error:
        if not any(access.lacks_keys for access in pickled.accesses):
            raise
        tried = "No pickle holds the keys of storage_options, so the environment's were tried"
        raise StorageError(f"{error}. {tried}; {REMEDY}", file=error.file) from None
