"""How a method of `Image` becomes a native step. Python checks kinds of objects, and the native module the values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .. import _arguments
from .._expr import Expr, col

if TYPE_CHECKING:
    from ._image import Image

# A string names a column.
Number = float | str | Expr
Numbers = Number | Sequence[Number]

_Value = str | list[float | Expr]
_Made = TypeVar("_Made", bound=Expr)

_WORDS = ("dtype", "interpolation", "layout", "padding_mode", "policy")
_FLAGS = ("expand", "pad_if_needed")
_POINTS = ("endpoints", "startpoints")


class Chain(Expr):
    """What the parts of `Image` share."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # With its class, so that more steps can follow.
        return (type(self), *super().__reduce__()[1:])

    def _step(self, name: str, /, **given: object) -> Image:
        """The chain with the step of the method `name`."""
        return cast("Image", self._followed_by(type(self), name, given))

    def _followed_by(self, kind: type[_Made], name: str, given: Mapping[str, object]) -> _Made:
        defaults = _defaults(getattr(type(self), name))
        values = {key: _value(key, value) for key, value in given.items() if value is not None}
        # By their text, since `==` of an expression is an expression.
        stated = {key: value for key, value in values.items() if repr(value) != defaults.get(key)}
        shown = ", ".join(f"{key}={given[key]!r}" for key in stated)
        return checked(kind(f"{self}.{name}({shown})", "image_step", self, name, list(stated), list(stated.values())))


def checked(expr: _Made) -> _Made:
    """The expression, built once so that a wrong constant fails here and not at a later verb."""
    expr._build()
    return expr


def column(what: str, value: object) -> Expr:
    """An expression, or the column of this name."""
    if not isinstance(value, str | Expr):
        raise _arguments.wrong_type(what, "a column's name or an expression", value)
    return col(value) if isinstance(value, str) else value


@functools.cache
def _defaults(method: Callable[..., object]) -> dict[str, str]:
    parameters = inspect.signature(method).parameters.values()
    optional = (each for each in parameters if each.default not in (None, each.empty))
    return {each.name: repr(_value(each.name, each.default)) for each in optional}


def _value(name: str, value: object) -> _Value:
    if name in _WORDS or (name == "value" and isinstance(value, str) and value == "random"):
        return _arguments.string(name, value)
    if name in _FLAGS:
        return [float(_arguments.flag(name, value))]
    items = _items(name, value)
    if name in _POINTS:
        items = [number for point in items for number in _items(name, point)]
    return [column(name, item) if isinstance(item, str | Expr) else _arguments.number(name, item) for item in items]


def _items(name: str, value: Any) -> list[object]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes | Mapping | set | frozenset):
        raise _arguments.wrong_type(name, "a number or a sequence of numbers", value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
