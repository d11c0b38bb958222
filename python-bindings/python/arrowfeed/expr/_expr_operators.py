"""Python's operators on expressions."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NoReturn, cast

import pyarrow as pa

from .._errors import ArgumentTypeError, InvalidError
from ._expr_tree import (
    Node,
    as_expr,
    as_narrow,
    binary,
    call,
    case,
    convert,
    convert_like,
    exactly_like,
    is_integer,
    is_whole,
    literal,
    node,
    refusing,
    renamed,
    stand_in,
    type_starts,
)

if TYPE_CHECKING:
    from ._expr import Expr

# Holds every 64-bit integer, and the difference of two.
_WIDE = pa.decimal128(21, 0)


class Operators(Node):
    """The operators of `Expr`."""

    __slots__ = ()

    # Makes a NumPy scalar on the left defer to the reflected operator.
    __array_ufunc__ = None

    def __add__(self, other: object) -> Expr:
        return _add(self, other)

    def __radd__(self, other: object) -> Expr:
        return _add(other, self)

    def __sub__(self, other: object) -> Expr:
        return binary(self, "-", other)

    def __rsub__(self, other: object) -> Expr:
        return binary(other, "-", self)

    def __mul__(self, other: object) -> Expr:
        return binary(self, "*", other)

    def __rmul__(self, other: object) -> Expr:
        return binary(other, "*", self)

    def __truediv__(self, other: object) -> Expr:
        return binary(self, "/", other)

    def __rtruediv__(self, other: object) -> Expr:
        return binary(other, "/", self)

    def __floordiv__(self, other: object) -> Expr:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: object) -> Expr:
        return _floor_divide(other, self)

    def __mod__(self, other: object) -> Expr:
        return _modulo(self, other)

    def __rmod__(self, other: object) -> Expr:
        return _modulo(other, self)

    def __pow__(self, other: object) -> Expr:
        return _power(self, other)

    def __rpow__(self, other: object) -> Expr:
        return _power(other, self)

    def __and__(self, other: object) -> Expr:
        return binary(self, "&", other)

    def __rand__(self, other: object) -> Expr:
        return binary(other, "&", self)

    def __or__(self, other: object) -> Expr:
        return binary(self, "|", other)

    def __ror__(self, other: object) -> Expr:
        return binary(other, "|", self)

    def __xor__(self, other: object) -> Expr:
        return _either(self, other)

    def __rxor__(self, other: object) -> Expr:
        return _either(other, self)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return binary(self, "==", _not_none(other))

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return binary(self, "!=", _not_none(other))

    def __lt__(self, other: object) -> Expr:
        return binary(self, "<", other)

    def __le__(self, other: object) -> Expr:
        return binary(self, "<=", other)

    def __gt__(self, other: object) -> Expr:
        return binary(self, ">", other)

    def __ge__(self, other: object) -> Expr:
        return binary(self, ">=", other)

    def __neg__(self) -> Expr:
        return node(f"-{self}", "unary", "negate", self)

    def __invert__(self) -> Expr:
        return node(f"~{self}", "unary", "not", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError(
            "an expression has no truth value: write &, | and ~ for and, or and not, with parentheses around "
            "each comparison, as in (col('x') > 1) & (col('x') < 5), and is_in() for in"
        )


def _not_none(value: object) -> object:
    if value is None:
        raise InvalidError("a comparison with None is never true; use is_null() or is_not_null()")
    return value


def _written(left: object, operator: str, right: object, result: Node, like: Node | None = None) -> Expr:
    return renamed(result, f"({left!r} {operator} {right!r})", as_expr(left)._name, like=like)


def _common(left: object, right: object) -> Expr:
    """An expression of the type that arithmetic on the two gives."""
    return binary(stand_in(as_expr(left)), "*", stand_in(as_expr(right)))


def _is_text(value: Node) -> bool:
    model = stand_in(value)
    return model._constructor == "literal" and pa.types.is_string(pa.table(model._arguments[0]).schema[0].type)


def joined(texts: list[Expr], separator: str) -> Expr:
    """The texts with `separator` between them, or null if any is."""
    present = functools.reduce(Operators.__and__, (text.is_not_null() for text in texts))
    return case((present, call("concat_ws", separator, *texts)))


def _pieces(text: Expr) -> list[Expr]:
    """The operands of a chain of `+` on text."""
    if text._constructor != "when" or not _is_text(text):
        return [text]
    ((join,),) = cast("tuple[list[Any]]", text._arguments[1:2])
    return list(join._arguments[1][1:])


def _add(left: object, right: object) -> Expr:
    first, second = as_expr(left), as_expr(right)
    if not (_is_text(first) or _is_text(second)):
        return binary(first, "+", second)
    # One flat join keeps a long chain small.
    return _written(left, "+", right, joined([*_pieces(first), *_pieces(second)], ""), literal(""))


def _either(left: object, right: object) -> Expr:
    # The native operator is `!=`, which would take integers too. `&` refuses them.
    return _written(left, "^", right, binary(binary(left, "&", True), "^", binary(right, "&", True)))


def _divisor(right: object, common: Node) -> Expr:
    """Null in place of an integer zero."""
    divisor = as_narrow(right)
    if isinstance(right, int | float) and right != 0:
        return divisor
    return case((~is_integer(common) | (divisor != 0), divisor))


def _modulo(left: object, right: object) -> Expr:
    common = _common(left, as_narrow(right))
    # Floats must agree with `//`, for which 1.0 holds 0.1 ten times. The native remainder would be almost 0.1.
    of_floats = binary(left, "-", binary(right, "*", call("floor", binary(left, "/", right))))
    exact = convert_like(binary(left, "%", _divisor(right, common)), common)
    result = case((type_starts(common, "Float"), convert_like(of_floats, common)), otherwise=exact)
    return _written(left, "%", right, result, common)


def _floor_divide(left: object, right: object) -> Expr:
    common = _common(left, as_narrow(right))
    # The native `/` takes integers through float64, which would round the large ones.
    top, bottom = convert(left, _WIDE, strict=False), convert(_divisor(right, common), _WIDE, strict=False)
    exact, rounded = (top - binary(top, "%", bottom)) / bottom, call("floor", binary(left, "/", right))
    result = case((is_integer(common), convert_like(exact, common)), otherwise=convert_like(rounded, common))
    return _written(left, "//", right, result, common)


def _power(left: object, right: object) -> Expr:
    base, exponent = as_expr(left), as_expr(right)
    if type(right) is int and 2 <= right <= 3:
        return _written(left, "**", right, base * base if right == 2 else base * base * base)
    power = call("power", base, exponent)
    if not isinstance(right, int | float) or right < 0:
        # DataFusion refuses a negative power of zero.
        power = case(((base == 0) & (exponent < 0), float("inf")), otherwise=power)
    if isinstance(left, float) or isinstance(right, float) or (isinstance(right, int) and right < 0):
        return _written(left, "**", right, power)
    common = _common(left, right)
    advice = "an integer has no negative power; cast the base to float64"
    result = refusing(is_whole(common) & (exponent < 0), advice, exactly_like(power, common, "a power"))
    return _written(left, "**", right, result, common)
