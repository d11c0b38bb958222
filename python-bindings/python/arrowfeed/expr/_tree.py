"""The tree of calls behind an expression. Unlike a native expression, it pickles, and shares its parts.

Nothing here recurses over a tree, so Python's recursion limit never comes into play.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import pyarrow as pa

from .. import _arguments, _native
from .._errors import InvalidError
from ..values._exact_values import check_unchanged

if TYPE_CHECKING:
    from ._expr import Expr

# The length at which `repr` is cut. Each node's text holds those of its operands, so a chain would take quadratic time.
_MAX_TEXT = 2000
_LITERALS = ("plain", "literal", "data_type")

_Node = TypeVar("_Node", bound="Node")


class Call:
    """A call of a static method of the native expression, or else of a function of the native module.

    An argument is a plain value, a `Call`, an object with a `_build` method, or a list of those. If it `extends`, the
    second argument is an earlier call of the same function, and stands for the arguments of that.
    """

    __slots__ = ("arguments", "constructor", "depth", "extends", "operations")

    def __init__(self, constructor: str, arguments: tuple[Any, ...], extends: bool = False) -> None:
        self.constructor = constructor
        self.arguments = arguments
        self.extends = extends
        operands = list(_calls_in(arguments))
        depths = (operand.depth + (not extends or place > 0) for place, operand in enumerate(operands))
        self.depth: int = max(depths, default=1)
        # The native tree has a copy of a shared part for each use, so `x = x + x` in a loop doubles it each time.
        self.operations: int = (constructor not in _LITERALS) + sum(operand.operations for operand in operands)
        _native.Expr.check_size(self.depth, self.operations)

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.constructor, self.arguments, self.extends)

    def is_of(self, name: str) -> bool:
        """Whether it is a call of the expression function of this name."""
        return self.constructor == "function" and self.arguments[0] == name

    def all_arguments(self) -> list[Any]:
        """The arguments, with those of the calls that it extends."""
        call, later = self, []
        while call.extends:
            later.append(call.arguments[2:])
            call = call.arguments[1]
        return [*call.arguments, *(argument for arguments in reversed(later) for argument in arguments)]


class Node:
    """A call, with the text that it was written as."""

    __slots__ = ("_call", "_text")

    def __init__(self, text: str, constructor: str, *arguments: object) -> None:
        """Private: start from `col` or `lit`."""
        self._text = _cut(text)
        self._call = Call(constructor, tuple(map(_as_argument, arguments)))

    @classmethod
    def _of(cls: type[_Node], text: str, call: Call) -> _Node:
        node = cls.__new__(cls)
        node._text = _cut(text)
        node._call = call
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        # Each call comes after its operands, so that pickle finds those in its memo and does not recurse.
        return _unpickled, (type(self), self._text, _operands_first(self._call))

    def __repr__(self) -> str:
        return self._text

    @property
    def _name(self) -> str:
        """What the result is called where no keyword names it: as in Polars, after its leftmost column."""
        return self._build().name()

    def _is_column(self, name: str) -> bool:
        """Whether it is just the column of this name, under any alias."""
        call = self._call
        while call.is_of("alias"):
            call = call.arguments[1]
        return call.constructor == "column" and call.arguments == (name,)

    def _build(self, done: dict[object, _native.Expr] | None = None) -> _native.Expr:
        """The native expression. Operators are built once and kept in `done`, so all uses of a draw are one draw."""
        return _built(self._call, {} if done is None else done)


class Namespace:
    """The functions of an expression whose names start with one prefix, such as those of `Expr.str`."""

    _prefix: ClassVar[str]

    def __init__(self, expr: Expr) -> None:
        """Private: use the property of `Expr`."""
        self._expr = expr

    def _call(self, name: str, /, *arguments: object, **options: object) -> Expr:
        return self._expr._apply(f"{self._prefix}_{name}", f"{self._prefix}.{name}", *arguments, **options)


def listed(values: Iterable[object]) -> str:
    """The values as the arguments of a call."""
    return ", ".join(map(repr, values))


def column(name: str) -> Node:
    """The column of this name."""
    return Node(f"col({name!r})", "column", _arguments.string("a column name", name))


def constant(value: Any) -> Call:
    """The literal of this value."""
    kind = type(value)
    if (
        value is None
        or kind in (bool, float)
        or (kind is int and abs(value) < 2**63)
        or (kind is str and value.isascii())
    ):
        return Call("plain", (value,))
    try:
        if isinstance(value, pa.Scalar):
            array = pa.repeat(value, 1)
        else:
            array = pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
            check_unchanged([value], array.type)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise InvalidError(f"{value!r} cannot be a literal: {error}") from None
    return Call("literal", (pa.record_batch([array], ["value"]),))


_parameters = functools.cache(_native.Expr.parameters)
# How the value of each kind of parameter is checked and passed.
_KINDS: dict[str, Callable[[str, Any], Call]] = {
    "operand": lambda _, value: value._call if isinstance(value, Node) else constant(value),
    "flag": lambda what, value: constant(_arguments.flag(what, value)),
    "integer": lambda what, value: constant(_arguments.integer(what, value, least=-(2**63))),
    "number": lambda what, value: constant(_arguments.number(what, value)),
    "string": lambda what, value: constant(_arguments.string(what, value)),
    "type": lambda _, value: Call("data_type", (pa.schema([("value", value)]),)),
}


def function(name: str, *values: Any) -> Call:
    """A call of the crate's function `name`, with a value for each parameter. A wrong option fails here."""
    arguments: list[Call] = []
    has_options = False
    for (what, kind, is_optional, is_repeated), given in zip(_parameters(name), values, strict=True):
        has_options |= kind != "operand"
        for value in given if is_repeated else [given]:
            arguments.append(constant(None) if value is None and is_optional else _KINDS[kind](what, value))
    if has_options:
        # The columns are not known yet, so a null stands for each operand that is computed.
        literals = [each if each.constructor in _LITERALS else constant(None) for each in arguments]
        _native.Expr.check_options(
            name, [getattr(_native.Expr, each.constructor)(*each.arguments) for each in literals]
        )
    return Call("function", (name, *arguments))


def extended(earlier: Node, *operands: Node) -> Call:
    """The call of `earlier` with more operands, in a time that does not grow with those that it has."""
    name = earlier._call.arguments[0]
    return Call("function", (name, earlier._call, *(operand._call for operand in operands)), extends=True)


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."


def _as_argument(value: object) -> object:
    if isinstance(value, list):
        return list(map(_as_argument, value))
    return value._call if isinstance(value, Node) else value


def _calls_in(arguments: Iterable[object]) -> Iterator[Call]:
    for argument in arguments:
        if isinstance(argument, list):
            yield from _calls_in(argument)
        elif isinstance(argument, Call):
            yield argument


def _filled(argument: Any, operands: Iterator[_native.Expr]) -> Any:
    """The argument as the native module takes it, with the next of `operands` in place of each call."""
    if isinstance(argument, list):
        return [_filled(item, operands) for item in argument]
    if isinstance(argument, Call):
        return next(operands)
    return argument._build() if hasattr(argument, "_build") else argument


def _built(root: Call, done: dict[object, _native.Expr]) -> _native.Expr:
    results: list[_native.Expr] = []
    # A call comes off twice: bare to queue its operands, and then with its arguments and where their results start.
    pending: list[tuple[Call, list[Any] | None, int]] = [(root, None, 0)]
    while pending:
        call, arguments, start = pending.pop()
        if call in done:
            results.append(done[call])
        elif arguments is None:
            arguments = call.all_arguments()
            pending.append((call, arguments, len(results)))
            pending += [(operand, None, 0) for operand in _calls_in(arguments)][::-1]
        else:
            construct = getattr(_native.Expr, call.constructor, None) or getattr(_native, call.constructor)
            results[start:] = [construct(*_filled(arguments, iter(results[start:])))]
            # A function's result holds a copy of its operands, so keeping those too would take quadratic memory.
            if call.constructor != "function":
                done[call] = results[-1]
    return results[0]


def _operands_first(root: Call) -> list[Call]:
    """Each call of the tree once, after its operands."""
    ordered: list[Call] = []
    seen: set[Call] = set()
    pending = [(root, False)]
    while pending:
        call, is_ready = pending.pop()
        if is_ready:
            ordered.append(call)
        elif call not in seen:
            seen.add(call)
            pending += [(call, True), *((operand, False) for operand in _calls_in(call.arguments))]
    return ordered


def _unpickled(kind: type[Node], text: str, calls: list[Call]) -> Node:
    return kind._of(text, calls[-1])
