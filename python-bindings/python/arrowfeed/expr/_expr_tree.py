"""The tree behind an expression, and the pieces from which its methods are made."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from .. import _arguments, _native
from .._errors import InvalidError
from ..values._exact_values import check_unchanged

if TYPE_CHECKING:
    from ._expr import Expr

# Building, planning and pickling all recurse.
_MOST_DEPTH = 200
# The native tree has a copy of a shared part for each use, so `x = x + x` in a loop doubles it each time.
_MOST_SIZE = 100_000
_MOST_TEXT = 2000
_PLAIN = (str, int, float)

TypeOf = Callable[[_native.Expr], pa.DataType]


class Node:
    """A call of a constructor of the native expression. Unlike that, a tree of plain values pickles."""

    __slots__ = ("_arguments", "_constructor", "_depth", "_like", "_name", "_size", "_text")

    def __init__(self, text: str, constructor: str, *arguments: object) -> None:
        """Private: start from `col` or `lit`."""
        self._text = text if len(text) <= _MOST_TEXT else f"{text[:_MOST_TEXT]}..."
        self._constructor = constructor
        self._arguments = arguments
        parts = list(_nodes_in(arguments))
        # What the result is called where no keyword names it: as in Polars, after the leftmost column.
        self._name: str = parts[0]._name if parts else "literal"
        # A smaller expression of the same type, which stands in where only the type matters.
        self._like: Node | None = None
        self._depth: int = 1 + max((part._depth for part in parts), default=0)
        self._size: int = (constructor != "literal") + sum(part._size for part in parts)
        if self._depth > _MOST_DEPTH:
            raise InvalidError(
                f"an expression may be at most {_MOST_DEPTH} operations deep; "
                "write a chain of == and | as is_in([...]), or split it among several map() calls"
            )
        if self._size > _MOST_SIZE:
            raise InvalidError(
                f"an expression may have at most {_MOST_SIZE} operations, counting a part again for each use; "
                "store such a part in a column with map() first"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # The default takes several times as much stack for each level.
        state = {"_name": self._name, "_like": self._like}
        return node, (self._text, self._constructor, *self._arguments), (None, state)

    def __repr__(self) -> str:
        return self._text

    def _build(self, type_of: TypeOf | None = None, done: dict[object, _native.Expr] | None = None) -> _native.Expr:
        """The native expression, with each shared part built once and kept in `done`. Aggregates need `type_of`."""
        built: _native.Expr = _built(self, type_of, {} if done is None else done)
        return built

    def _has(self, constructor: str) -> bool:
        """Whether any part of the tree is of this kind."""
        return self._constructor == constructor or any(part._has(constructor) for part in _nodes_in(self._arguments))

    def _loose_columns(self) -> set[str]:
        """The columns that are read outside of any aggregate."""
        if self._constructor == "column":
            return {str(self._arguments[0])}
        # The operand of `if_type` is not computed.
        computed = {"aggregate": (), "if_type": self._arguments[1:]}.get(self._constructor, self._arguments)
        return {name for part in _nodes_in(computed) for name in part._loose_columns()}

    def _method(self, name: str, given: Iterable[object], result: Node, *, like: Node | None = None) -> Expr:
        """`result`, printed and named as the call of a method of this expression. It has the type of `like`."""
        return renamed(result, f"{self}.{name}({listed(given)})", self._name, like=like)


def _built(part: Any, type_of: TypeOf | None, done: dict[object, _native.Expr]) -> Any:
    """Not a closure: one that calls itself is a cycle, and would keep a tokenizer until Python's collector runs."""
    build = functools.partial(_built, type_of=type_of, done=done)
    if isinstance(part, list):
        return list(map(build, part))
    if not isinstance(part, Node):
        return part._build() if hasattr(part, "_build") else part
    # By its arguments, which `alias` hands on to a new node: a draw under another name is the same draw.
    key = (part._constructor, *(each if isinstance(each, _PLAIN) else id(each) for each in part._arguments))
    if key not in done:
        if part._constructor == "if_type":
            operand, test, then, otherwise = part._arguments
            passes = type_of and getattr(pa.types, str(test))(type_of(build(operand)))
            done[key] = build(then if passes else otherwise)
        elif part._constructor == "operator":
            done[key] = _native.operator(*map(build, part._arguments))
        else:
            done[key] = getattr(_native.Expr, part._constructor)(*map(build, part._arguments))
    return done[key]


def _nodes_in(arguments: Iterable[object]) -> Iterator[Node]:
    for argument in arguments:
        if isinstance(argument, list):
            yield from _nodes_in(argument)
        elif isinstance(argument, Node):
            yield argument


def listed(values: Iterable[object]) -> str:
    """The values as the arguments of a call."""
    return ", ".join(map(repr, values))


def node(text: str, constructor: str, *arguments: object) -> Expr:
    """A new expression."""
    from ._expr import Expr  # It is made of the modules that import this one.

    return Expr(text, constructor, *arguments)


def renamed(source: Node, text: str, name: str, *, like: Node | None = None) -> Expr:
    """The same computation under another text and name."""
    copy = node(text, source._constructor, *source._arguments)
    copy._name = name
    copy._like = source._like if like is None else stand_in(like)
    return copy


def column(name: str) -> Expr:
    """The column of this name."""
    made = node(f"col({name!r})", "column", _arguments.string("a column name", name))
    made._name = name
    return made


def literal(value: object) -> Expr:
    """The same value in every row."""
    try:
        if isinstance(value, pa.Scalar):
            array = pa.repeat(value, 1)
        else:
            array = pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
            check_unchanged([value], array.type)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise InvalidError(f"{value!r} cannot be a literal: {error}") from None
    return node(repr(value), "literal", pa.record_batch([array], ["value"]))


def as_expr(value: Any) -> Expr:
    """An expression as it is, and anything else as a literal."""
    made: Expr = value if isinstance(value, Node) else literal(value)  # type: ignore[assignment]
    return made


def as_narrow(value: object) -> Expr:
    """The same, but a whole number is small and unsigned. As int64 it would widen int32, and make uint64 a decimal."""
    if type(value) is int and 0 <= value < 2**32:
        return literal(pa.scalar(value, pa.uint8() if value < 2**8 else pa.uint16() if value < 2**16 else pa.uint32()))
    return as_expr(value)


def as_column(value: object) -> Expr:
    """An expression as it is, a string as a column, and anything else as a literal."""
    return column(value) if isinstance(value, str) else as_expr(value)


def binary(left: object, operator: str, right: object) -> Expr:
    """One of the native operators."""
    left, right = as_expr(left), as_expr(right)
    return node(f"({left} {operator} {right})", "binary", operator, left, right)


def call(function: str, *operands: object) -> Expr:
    """One of DataFusion's scalar functions."""
    arguments = [as_expr(operand) for operand in operands]
    return node(f"{function}({listed(arguments)})", "call", function, arguments)


def case(*branches: tuple[Node, object], otherwise: object = None) -> Expr:
    """The value of the first branch whose condition is true. A value is computed only for the rows that take it."""
    conditions, values = [branch[0] for branch in branches], [as_expr(branch[1]) for branch in branches]
    return node("when(...)", "when", conditions, values, None if otherwise is None else as_expr(otherwise))


def convert(value: object, to: pa.DataType, *, strict: bool = True) -> Expr:
    """The value as another type, by SQL's `CAST` or `TRY_CAST`, which drop the digits that the type lacks."""
    value = as_expr(value)
    return node(f"{value}.cast({str(to)!r})", "cast" if strict else "try_cast", value, pa.schema([("value", to)]))


def convert_checked(value: Node, to: pa.DataType) -> Expr:
    """The value as another type, with the checks of the `cast` verb."""
    return node(f"{value}.cast({str(to)!r})", "checked_cast", value, pa.schema([("value", to)]))


def stand_in(value: Node) -> Node:
    """The smallest known expression with the type of `value`."""
    return value if value._like is None else value._like


def convert_like(value: object, model: Node) -> Expr:
    """The value in the type of `model`, which is not computed."""
    return call("cast_to_type", value, stand_in(model))


def fitted_like(value: object, model: Node, what: str) -> Expr:
    """The value in the type of `model`. A float may be rounded to another float, and any other change is an error."""
    given = as_expr(value)
    fitted, is_float = convert_like(given, model), type_starts(model, "Float")
    # Without the casts, a float32 would be compared with a literal in float32, where that overflows too.
    before, after = convert(given, pa.float64()), convert(fitted, pa.float64())
    changed = case((is_float, after.is_infinite() & before.is_finite()), otherwise=after != before)
    return refusing(changed, f"{what} does not fit the type of the values; round it, or cast them to float64", fitted)


def type_starts(value: Node, pattern: str) -> Expr:
    """Whether the name of the value's type starts so. The planner makes this a constant, and drops dead branches."""
    return call("regexp_like", call("arrow_typeof", convert_like(None, value)), f"^(?:{pattern})")


def is_integer(value: Node) -> Expr:
    """Whether the value's type is one of the integers."""
    return type_starts(value, "U?Int")


def is_whole(value: Node) -> Expr:
    """Whether the value's type is an integer or a decimal without places, which arithmetic makes of uint64."""
    return type_starts(value, r"U?Int|Decimal\d+\(\d+, 0")


def unless_null(operand: Expr, value: object) -> Expr:
    """`value`, but null where `operand` is."""
    return case((operand.is_not_null(), value))


def refusing(wrong: Node, message: str, value: Node) -> Expr:
    """`value`, but an error for a row where `wrong` is true."""
    # DataFusion has no function that raises, but a failed cast quotes its input.
    return case((convert(case((wrong, message)), pa.int64()).is_null(), value))


def exactly_like(number: Expr, model: Node, what: str) -> Expr:
    """A result that DataFusion computes in float64, in the type of `model`. Only a float is ever rounded."""
    inexact = is_whole(model) & (abs(number) >= 2.0**53)
    result = refusing(inexact, inexact_advice(what), convert_like(number, model))
    has_places = type_starts(model, "Decimal") & ~is_whole(model)
    return refusing(has_places, f"{what} of decimals would be rounded; cast to float64", result)


def inexact_advice(what: str) -> str:
    """The message for integers that float64 would round."""
    return f"{what} of integers is exact only below 2**53; cast to float64"
