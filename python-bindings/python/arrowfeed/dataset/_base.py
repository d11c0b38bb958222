"""What the parts of `Dataset` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import pyarrow as pa

from .. import _native
from ..expr._expr import Expr
from ..functions._user_function import UserFunction
from . import _recipe

if TYPE_CHECKING:
    from ._dataset import Dataset


class Base:
    """A native dataset, with how it was made."""

    __slots__ = ("__weakref__", "_native", "_recipe")

    def __init__(self, native: _native.Dataset, recipe: _recipe.Recipe) -> None:
        """Private: call `open`, `from_arrow`, `from_dict` or `from_iter`."""
        self._native = native
        self._recipe = recipe

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._native.schema()

    def _then(self, native: _native.Dataset, verb: str, /, *arguments: object, **options: object) -> Dataset:
        """The result of a verb, with the call that makes it again after pickling."""
        recipe = self._recipe.then(_recipe.Step(verb, arguments, options))
        return cast("Dataset", type(self)(native, recipe))

    def _user_functions(self, *, only_unkeyed: bool = False) -> list[UserFunction]:
        """The functions of this dataset, and of those that it joins, mixes or queries.

        With `only_unkeyed`, those are left out that have a key, or that a `cache` with a key follows.
        """
        pending: list[object] = [self]
        found = []
        while pending:
            value = pending.pop()
            if isinstance(value, UserFunction):
                if not only_unkeyed or value.key is None:
                    found.append(value)
            elif isinstance(value, Base):
                for step in reversed(value._recipe.steps):
                    if only_unkeyed and step.verb == "cache" and step.options.get("key") is not None:
                        break
                    pending.append(step.arguments)
                else:
                    pending.append(value._recipe.arguments)
            elif isinstance(value, list | tuple | dict):
                pending += value.values() if isinstance(value, dict) else value
        return found


def built(expression: Expr | str) -> _native.Expr | str:
    """An expression or a SQL string, as the native module takes it."""
    return expression if isinstance(expression, str) else expression._build()
