"""Tells apart functions that share a name, so that one `key` on two of them does not give both the same results.

It is no fingerprint: it cannot see most of what a function depends on, and never lets anything be reused without a key.
"""

import contextlib
import functools
import hashlib
import inspect
import os
from types import CodeType
from typing import Any

_SETTING_CLASSES = (str, bytes, int, float, os.PathLike, type(None))


def variant_of(function: Any) -> str:
    """A digest of the function's full name, of a lambda's body, and of the plain values that are bound to it."""
    return hashlib.sha256(repr(_traits(function)).encode()).hexdigest()


def _traits(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        return [_traits(function.func), _settings_in((*function.args, *function.keywords.items()))]
    if inspect.ismethod(function):
        return [_traits(function.__func__), _attributes(function.__self__)]
    if not inspect.isfunction(function):
        return [getattr(function, "__qualname__", type(function).__qualname__), _attributes(function)]
    bound = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            bound.append(cell.cell_contents)
    body = _body(function.__code__) if function.__name__ == "<lambda>" else None
    return [function.__qualname__, body, _settings_in(tuple(bound))]


def _attributes(instance: Any) -> Any:
    return _settings_in(tuple(getattr(instance, "__dict__", {}).items()))


def _body(code: CodeType) -> list[Any]:
    constants = [_body(value) if isinstance(value, CodeType) else _settings_in(value) for value in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _settings_in(value: Any) -> Any:
    """The numbers, text and paths in a value, through tuples and frozen sets. Anything else is None."""
    if isinstance(value, frozenset):
        return sorted(repr(_settings_in(item)) for item in value)
    if isinstance(value, tuple):
        return [_settings_in(item) for item in value]
    return value if isinstance(value, _SETTING_CLASSES) else None
