"""A user's function with the options that every verb takes for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .. import _arguments, _native
from ._adapters import Adapter, Function, name_of
from ._function_variant import variant_of
from ._locking import CallLimit
from ._run_id import RunScopedId


class UserFunction(NamedTuple):
    """What `map`, `filter` or `flat_map` was given. The plan holds it, so its id travels with a pickled dataset."""

    function: Function
    key: str | None
    threads: int
    id: RunScopedId
    variant: str

    @classmethod
    def checked(cls, function: Function, key: object, threads: object) -> UserFunction:
        """From a verb's arguments."""
        checked_key = None if key is None else _arguments.string("key", key)
        checked_threads = 1 if threads is None else _arguments.integer("threads", threads, least=1)
        return cls(function, checked_key, checked_threads, RunScopedId(), variant_of(function))

    def apply(
        self, verb: Callable[..., _native.Dataset], adapter: Adapter, inputs: list[str], **options: Any
    ) -> _native.Dataset:
        """Gives the adapted function to a native verb, with its limit and the name that its results are cached by."""
        name, limited = name_of(self.function), partial(CallLimit(self.threads).call, adapter)
        if self.key is None:
            return verb(limited, name, inputs, key=self.variant, run_id=self.id.value, **options)
        return verb(limited, name, inputs, key=repr((self.variant, self.key)), **options)
