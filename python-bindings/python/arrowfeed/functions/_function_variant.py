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

_SETTINGS = (str, bytes, int, float, os.PathLike, type(None))


def variant_of(function: Any) -> str:
    """A digest of the function's full name, of a lambda's body, and of the plain values that are bound to it."""
    return hashlib.sha256(repr(_traits(function)).encode()).hexdigest()


def _traits(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        return [_traits(function.func), _plain((*function.args, *function.keywords.items()))]
    if inspect.ismethod(function):
        return [_traits(function.__func__), _attributes(function.__self__)]
    if not inspect.isfunction(function):
        return [getattr(function, "__qualname__", type(function).__qualname__), _attributes(function)]
    bound = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            bound.append(cell.cell_contents)
    body = _body(function.__code__) if function.__name__ == "<lambda>" else None
    return [function.__qualname__, body, _plain(tuple(bound))]


def _attributes(instance: Any) -> Any:
    return _plain(tuple(getattr(instance, "__dict__", {}).items()))


def _body(code: CodeType) -> list[Any]:
    constants = [_body(value) if isinstance(value, CodeType) else _plain(value) for value in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _plain(value: Any) -> Any:
    """None for anything but numbers, text, paths, and tuples and frozen sets of them."""
    if isinstance(value, frozenset):
        return sorted(repr(_plain(item)) for item in value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, _SETTINGS) else None
