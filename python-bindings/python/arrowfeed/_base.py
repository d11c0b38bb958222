"""What the parts of `Dataset` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import pyarrow as pa

from . import _native, _recipe
from ._expr import Expr
from ._fingerprint import Fingerprint

if TYPE_CHECKING:
    from ._dataset import Dataset

_CACHING_VERBS = ("batch_by_tokens", "cache", "filter", "flat_map", "pack")


class Base:
    """A native dataset, with how it was made and the user's functions that it calls."""

    __slots__ = ("__weakref__", "_fingerprints", "_native", "_recipe")

    def __init__(
        self, native: _native.Dataset, recipe: _recipe.Recipe, fingerprints: frozenset[Fingerprint] = frozenset()
    ) -> None:
        """Private: call `open`, `from_arrow`, `from_dict` or `from_iter`."""
        self._native = native
        self._recipe = recipe
        self._fingerprints = fingerprints

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._native.schema()

    def _then(self, native: _native.Dataset, verb: str, /, *arguments: object, **options: object) -> Dataset:
        """The result of a verb, with the call that makes it again after pickling."""
        if verb in _CACHING_VERBS:
            self._will_cache()
        recipe = self._recipe.then(_recipe.Step(verb, arguments, options))
        return cast("Dataset", type(self)(native, recipe, self._fingerprints))

    def _will_cache(self) -> None:
        for fingerprint in self._fingerprints:
            fingerprint.names_results = True

    def _all_fingerprints(self) -> set[Fingerprint]:
        """Also those of the tables that it joins or queries."""
        pending: list[object] = [self._recipe.arguments, *(step.arguments for step in self._recipe.steps)]
        found = set(self._fingerprints)
        while pending:
            value = pending.pop()
            if isinstance(value, Base):
                found |= value._all_fingerprints()
            elif isinstance(value, list | tuple | dict):
                pending += value.values() if isinstance(value, dict) else value
        return found

    def _using(self, fingerprint: Fingerprint) -> Base:
        return type(self)(self._native, self._recipe, self._fingerprints | {fingerprint})


def built(expression: Expr | str) -> _native.Expr | str:
    """An expression or a SQL string, as the native module takes it."""
    return expression if isinstance(expression, str) else expression._build()
