"""Pickling that takes lambdas and closures along. It is imported on first use, as nothing else needs cloudpickle."""

import io
import pickle
from typing import Any, NamedTuple

import cloudpickle
import pyarrow as pa

from ._secrets import Access
from .values._json_values import reduce_type
from .values._types import is_varying


class Pickled(NamedTuple):
    """A pickle that is meant to be part of another.

    The outer pickler decides whether secrets travel, and it cannot see into bytes, so they are listed beside those.
    """

    data: bytes
    accesses: list[Access]

    def load(self) -> Any:
        """The value that was pickled."""
        return pickle.loads(self.data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.accesses: list[Access] = []

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Access):
            if value.has_secrets() or value.lacks_keys:
                self.accesses.append(value)
            return value.reduce_without_secrets()
        # pyarrow pickles the type of a tensor of variable shape by a name that it cannot read back.
        if isinstance(value, pa.BaseExtensionType) and is_varying(value):
            return reduce_type(pa.field("value", value))
        return super().reducer_override(value)


def dumps(value: object) -> Pickled:
    """Pickles a value, with its functions and without its secrets."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Pickled(file.getvalue(), pickler.accesses)
