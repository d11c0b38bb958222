"""What the parts of `Dataset` share, which is also all that loaders and integrations need of one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa

from . import _calls, _native
from .functions._user_function import UserFunction

if TYPE_CHECKING:
    from typing_extensions import Self


class DatasetBase:
    """Holds a native dataset."""

    __slots__ = ("__weakref__", "_native")

    def __init__(self, native: _native.Dataset) -> None:
        """Private: call `open`, `from_arrow`, `from_dict` or `from_iter`."""
        self._native = native

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._native.schema()

    def _wrap(self, native: _native.Dataset) -> Self:
        return type(self)(native)

    def _then(self, verb: str, options: object) -> Self:
        """The result of a verb that takes no expression, with the options that a saved plan holds."""
        return self._wrap(_calls.verb(verb, options, self._native))

    def _user_functions(self, *, only_unkeyed: bool = False) -> list[UserFunction]:
        """The functions of this dataset, and of those that it joins, mixes or queries.

        With `only_unkeyed`, those are left out that have a key, or that a `cache` with a key follows.
        """
        arguments = (argument for call in self._native.attachments(only_unkeyed) for argument in call.arguments)
        return [
            each for each in arguments if isinstance(each, UserFunction) and not (only_unkeyed and each.key is not None)
        ]
