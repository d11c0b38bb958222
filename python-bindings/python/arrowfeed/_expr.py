"""Expressions over columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import pyarrow as pa

from . import _arguments, _native
from ._errors import ArgumentTypeError, InvalidError

# Building, planning and pickling all recurse.
_MOST_DEPTH = 200


class Expr:
    """A computation for each row, made from `col`, `lit`, operators and functions such as `text.tokenize`.

    Arithmetic is `+ - * / % **` (`/` is true division), comparison is `== != < <= > >=`, and logic is `& | ^ ~`.
    Any other operand is a literal, so `col("lang") == "en"` compares with the string. Nulls behave as in SQL.
    """

    # A tree of plain values pickles, which the native expression does not.
    __slots__ = ("_arguments", "_constructor", "_depth", "_text")

    # Makes a NumPy scalar on the left defer to the reflected operator.
    __array_ufunc__ = None

    def __init__(self, text: str, constructor: str, *arguments: object) -> None:
        """Private: start from `col` or `lit`."""
        self._text = text
        self._constructor = constructor
        self._arguments = arguments
        self._depth: int = 1 + _depth_of(list(arguments))
        if self._depth > _MOST_DEPTH:
            raise InvalidError(
                f"an expression may be at most {_MOST_DEPTH} operations deep; "
                "write a chain of == and | as is_in([...]), or split it among several map() calls"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # The default takes several times as much stack for each level.
        return Expr, (self._text, self._constructor, *self._arguments)

    def _build(self) -> _native.Expr:
        built: _native.Expr = getattr(_native.Expr, self._constructor)(*map(_built, self._arguments))
        return built

    def is_null(self) -> Expr:
        """Whether the value is missing. NaN is not missing."""
        return Expr(f"{self}.is_null()", "unary", "is_null", self)

    def is_not_null(self) -> Expr:
        """Whether the value is present."""
        return Expr(f"{self}.is_not_null()", "unary", "is_not_null", self)

    def is_in(self, values: Iterable[object]) -> Expr:
        """Whether the value equals one of `values`, none of which may be None."""
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise _arguments.wrong_type("the argument of is_in()", "a list of values", values)
        given = list(values)
        if any(value is None or (isinstance(value, pa.Scalar) and not value.is_valid) for value in given):
            raise InvalidError("None in is_in() never matches; leave it out, and add | col(...).is_null()")
        items = [as_expr(value) for value in given]
        if isinstance(values, set | frozenset):
            # The order of a set differs between processes, and would change the plan's fingerprint.
            items.sort(key=repr)
        return Expr(f"{self}.is_in({items})", "is_in", self, items)

    def cast(self, to: Any) -> Expr:
        """The value as another type: a pyarrow type, a NumPy dtype, or a name such as "float32"."""
        type_ = _arguments.data_type(to)
        return Expr(f"{self}.cast({str(type_)!r})", "cast", self, pa.schema([("value", type_)]))

    def __add__(self, other: object) -> Expr:
        return _binary(self, "+", other)

    def __radd__(self, other: object) -> Expr:
        return _binary(other, "+", self)

    def __sub__(self, other: object) -> Expr:
        return _binary(self, "-", other)

    def __rsub__(self, other: object) -> Expr:
        return _binary(other, "-", self)

    def __mul__(self, other: object) -> Expr:
        return _binary(self, "*", other)

    def __rmul__(self, other: object) -> Expr:
        return _binary(other, "*", self)

    def __truediv__(self, other: object) -> Expr:
        return _binary(self, "/", other)

    def __rtruediv__(self, other: object) -> Expr:
        return _binary(other, "/", self)

    def __mod__(self, other: object) -> Expr:
        return _binary(self, "%", other)

    def __rmod__(self, other: object) -> Expr:
        return _binary(other, "%", self)

    def __pow__(self, other: object) -> Expr:
        return _call("power", self, other)

    def __rpow__(self, other: object) -> Expr:
        return _call("power", other, self)

    def __and__(self, other: object) -> Expr:
        return _binary(self, "&", other)

    def __rand__(self, other: object) -> Expr:
        return _binary(other, "&", self)

    def __or__(self, other: object) -> Expr:
        return _binary(self, "|", other)

    def __ror__(self, other: object) -> Expr:
        return _binary(other, "|", self)

    def __xor__(self, other: object) -> Expr:
        return _binary(self, "^", other)

    def __rxor__(self, other: object) -> Expr:
        return _binary(other, "^", self)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _binary(self, "==", other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _binary(self, "!=", other)

    def __lt__(self, other: object) -> Expr:
        return _binary(self, "<", other)

    def __le__(self, other: object) -> Expr:
        return _binary(self, "<=", other)

    def __gt__(self, other: object) -> Expr:
        return _binary(self, ">", other)

    def __ge__(self, other: object) -> Expr:
        return _binary(self, ">=", other)

    def __neg__(self) -> Expr:
        return Expr(f"-{self}", "unary", "negate", self)

    def __invert__(self) -> Expr:
        return Expr(f"~{self}", "unary", "not", self)

    def __abs__(self) -> Expr:
        return _call("abs", self)

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError(
            "an expression has no truth value: write &, | and ~ for and, or and not, with parentheses around "
            "each comparison, as in (col('x') > 1) & (col('x') < 5), and is_in() for in"
        )

    def __repr__(self) -> str:
        return self._text


def col(name: str) -> Expr:
    """The column of exactly this name: case and dots are kept."""
    return Expr(f"col({name!r})", "column", _arguments.string("a column name", name))


def lit(value: object) -> Expr:
    """The same value in every row. Give a NumPy or pyarrow scalar to choose its type."""
    try:
        if isinstance(value, pa.Scalar):
            array = pa.repeat(value, 1)
        else:
            array = pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidError(f"{value!r} cannot be a literal: {error}") from None
    return Expr(repr(value), "literal", pa.record_batch([array], ["value"]))


def as_expr(value: object) -> Expr:
    """An expression as it is, and anything else as a literal."""
    return value if isinstance(value, Expr) else lit(value)


def _binary(left: object, operator: str, right: object) -> Expr:
    if right is None and operator in ("==", "!="):
        raise InvalidError("a comparison with None is never true; use is_null() or is_not_null()")
    left, right = as_expr(left), as_expr(right)
    return Expr(f"({left} {operator} {right})", "binary", operator, left, right)


def _call(function: str, *operands: object) -> Expr:
    arguments = [as_expr(operand) for operand in operands]
    return Expr(f"{function}({', '.join(map(repr, arguments))})", "call", function, arguments)


def _depth_of(argument: object) -> int:
    if isinstance(argument, list):
        return max(map(_depth_of, argument), default=0)
    return argument._depth if isinstance(argument, Expr) else 0


def _built(argument: Any) -> object:
    if isinstance(argument, list):
        return list(map(_built, argument))
    return argument._build() if hasattr(argument, "_build") else argument
