"""How a method of a chain becomes a native step. Python checks kinds of objects, and the native module the values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from . import _arguments
from .expr._expr import Expr, col

# A string names a column.
Number = float | str | Expr
Numbers = Number | Sequence[Number]

_Value = str | list[float | Expr]
_Made = TypeVar("_Made", bound=Expr)
_Chain = TypeVar("_Chain", bound="Chain")

# The parameters that are not numbers, of all families.
_WORDS = {"dtype", "interpolation", "key", "labels_key", "layout", "mel_scale", "mode", "norm", "pad_mode"}
_WORDS |= {"padding_mode", "policy", "short", "window"}
_FLAGS = {"antialias", "center", "expand", "features", "log_mels", "mono", "nonzero", "normalized", "pad_if_needed"}
_FLAGS |= {"zero_masking"}
_PAIRS = {"endpoints", "padding", "startpoints"}
_WORDS_FOR_NUMBERS = {"start": ("center", "random"), "value": ("random",)}


class Chain(Expr):
    """An expression that takes more steps."""

    __slots__ = ()
    _family: ClassVar[str]

    def __reduce__(self) -> tuple[Any, ...]:
        # With its class, so that more steps can follow.
        return (type(self), *super().__reduce__()[1:])

    def _step(self: _Chain, name: str, /, **given: object) -> _Chain:
        """The chain with the step of the method `name`."""
        return self._followed_by(type(self), name, given)

    def _followed_by(self, kind: type[_Made], name: str, given: Mapping[str, object]) -> _Made:
        stated = _stated(getattr(type(self), name), given)
        text = f"{self}.{name}({', '.join(f'{key}={given[key]!r}' for key in stated)})"
        return checked(kind(text, "step", self._family, self, name, list(stated), list(stated.values())))


def started(kind: type[_Made], family: str, start: Callable[..., object], source: object, /, **given: object) -> _Made:
    """The chain that the function `start` begins."""
    name, first, stated = start.__name__, column("column", source), _stated(start, given)
    text = f"{family}.{name}({', '.join([repr(first), *(f'{key}={given[key]!r}' for key in stated)])})"
    return checked(kind(text, "step", family, first, name, list(stated), list(stated.values())))


def checked(expr: _Made) -> _Made:
    """The expression, built once so that a wrong constant fails here and not at a later verb."""
    expr._build()
    return expr


def column(what: str, value: object) -> Expr:
    """An expression, or the column of this name."""
    if not isinstance(value, str | Expr):
        raise _arguments.wrong_type(what, "a column's name or an expression", value)
    return col(value) if isinstance(value, str) else value


def _stated(function: Callable[..., object], given: Mapping[str, object]) -> dict[str, _Value]:
    values = {key: _value(key, value) for key, value in given.items() if value is not None}
    # By their text, since `==` of an expression is an expression.
    return {key: value for key, value in values.items() if repr(value) != _defaults(function).get(key)}


@functools.cache
def _defaults(function: Callable[..., object]) -> dict[str, str]:
    parameters = inspect.signature(function).parameters.values()
    optional = (each for each in parameters if each.default not in (None, each.empty))
    return {each.name: repr(_value(each.name, each.default)) for each in optional}


def _value(name: str, value: object) -> _Value:
    if name in _WORDS or (isinstance(value, str) and value in _WORDS_FOR_NUMBERS.get(name, ())):
        return _arguments.string(name, value)
    if name in _FLAGS:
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
