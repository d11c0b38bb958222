"""How a wrapper calls an operator or a step of the native registry.

Python checks the kinds of objects, by the parameters that the registry declares, and the native module their values.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from . import _arguments, _native
from .expr._expr import Expr, col

# A string names a column.
Number = float | str | Expr
Numbers = Number | Sequence[Number]

_Made = TypeVar("_Made", bound=Expr)
_Chain = TypeVar("_Chain", bound="Chain")

_MODULES = ("audio", "image", "random", "video", "volume")
# The parameters whose numbers may be grouped in pairs.
_PAIRS = {"endpoints", "padding", "startpoints"}
# Passed on, so that the native module can list the options that there are.
_UNKNOWN: dict[str, Any] = {"kind": "numbers", "words": [], "default": None}


@functools.cache
def registry() -> dict[str, dict[str, dict[str, Any]]]:
    """The parameters of each operator and step: their `kind`, `words` and, unless they are required, `default`."""
    declared: dict[str, dict[str, dict[str, Any]]] = json.loads(_native.operators_json())
    return declared


def call(name: str, given: Mapping[str, object]) -> Expr:
    """A call of an operator. `given` has its arguments by name, as `locals()` does in a wrapper."""
    return start(Expr, name, given)


def start(kind: type[_Made], name: str, given: Mapping[str, object]) -> _Made:
    """Like `call`, for a step that starts a chain of the class `kind`."""
    settings = _settings(name, given)
    shown = [repr(value) if isinstance(value, Expr) else f"{key}={given[key]!r}" for key, value in settings.items()]
    function = name.replace("_", ".", 1) if name.startswith(_MODULES) else name
    return _built(kind, f"{function}({', '.join(shown)})", name, settings, given.get("tokenizer"))


class Chain(Expr):
    """An expression that takes more steps."""

    __slots__ = ()
    _family: ClassVar[str]

    def _step(self: _Chain, name: str, given: Mapping[str, object], /, **stated: object) -> _Chain:
        """The chain with one more step. A default counts as left out in `given`, but not in `stated`."""
        return self._followed_by(type(self), name, given, stated)

    def _followed_by(
        self, kind: type[_Made], name: str, given: Mapping[str, object], stated: Mapping[str, object]
    ) -> _Made:
        step = f"{self._family}_{name}"
        settings = _settings(step, given) | _settings(step, stated, keep_defaults=True)
        written = {**given, **stated}
        text = f"{self}.{name}({', '.join(f'{key}={written[key]!r}' for key in settings)})"
        return _built(kind, text, step, {self._family: self, **settings}, None)


def column(what: str, value: object) -> Expr:
    """An expression, or the column of this name."""
    if not isinstance(value, str | Expr):
        raise _arguments.wrong_type(what, "a column's name or an expression", value)
    return col(value) if isinstance(value, str) else value


def _built(kind: type[_Made], text: str, name: str, settings: Mapping[str, object], tokenizer: object) -> _Made:
    expr = kind(text, "operator", name, list(settings), list(settings.values()), tokenizer)
    # So that a wrong constant fails here, and not at a later verb.
    expr._build()
    return expr


def _settings(name: str, given: Mapping[str, object], *, keep_defaults: bool = False) -> dict[str, object]:
    settings = {}
    for key, value in given.items():
        parameter = registry()[name].get(key, _UNKNOWN)
        if key in ("self", "tokenizer") or (value is None and "default" in parameter):
            continue
        setting = native_value(key, parameter, value)
        # By their text, since `==` of an expression is an expression.
        if keep_defaults or repr(setting) != repr(parameter.get("default")):
            settings[key] = setting
    return settings


def native_value(name: str, parameter: Mapping[str, Any], value: object) -> object:
    """An argument as the native module takes it for this parameter."""
    kind = parameter["kind"]
    if kind in ("input", "column"):
        return column(name, value)
    if kind in ("word", "text") or (isinstance(value, str) and value in parameter["words"]):
        return _arguments.string(name, value)
    if kind in ("texts", "column_names"):
        return _arguments.strings(name, [value] if isinstance(value, str) and kind == "column_names" else value)
    if kind == "flag":
        return [float(_arguments.flag(name, value))]
    items = _items(name, value)
    if name in _PAIRS:
        items = [number for pair in items for number in _items(name, pair)]
    return [column(name, item) if isinstance(item, str | Expr) else _arguments.number(name, item) for item in items]


def _items(name: str, value: Any) -> list[object]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes | Mapping | set | frozenset):
        raise _arguments.wrong_type(name, "a number or a sequence of numbers", value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
