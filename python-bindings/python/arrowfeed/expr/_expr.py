"""Expressions over columns, with the names and meanings that they have in Polars.

Each method is a call of the function of its name in the crate's `expr` module, which also checks the options.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, Literal, NoReturn, cast

import pyarrow as pa

from .. import _arguments
from .._errors import ArgumentTypeError, InvalidError
from ._dt import DtNamespace
from ._nested import ListNamespace, StructNamespace
from ._str import StrNamespace
from ._tree import Node, column, constant, extended, function, listed

# The operators that have a function of their own. The rest go through "binary".
_OPERATORS = {"+": "add", "/": "divide", "//": "floor_divide", "%": "modulo", "**": "pow", "^": "xor"}
# The operators whose chains are one flat call, however long they are.
_CHAINS = {"&": "all_of", "|": "any_of"}


class _Namespaces:
    """Apart from `Expr`, in whose annotations these names would hide the built-in types."""

    __slots__ = ()

    @property
    def str(self) -> StrNamespace:
        """Functions of text."""
        return StrNamespace(cast("Expr", self))

    @property
    def list(self) -> ListNamespace:
        """Functions of lists."""
        return ListNamespace(cast("Expr", self))

    @property
    def struct(self) -> StructNamespace:
        """Functions of structs."""
        return StructNamespace(cast("Expr", self))

    @property
    def dt(self) -> DtNamespace:
        """Functions of dates, timestamps and durations."""
        return DtNamespace(cast("Expr", self))


class Expr(Node, _Namespaces):
    """A computation on columns, made from `col`, `lit`, operators, methods and functions such as `text.tokenize`.

    Arithmetic is `+ - * / // % **`, comparison is `== != < <= > >=`, and logic is `& | ^ ~`. Any other operand is
    a literal, so `col("lang") == "en"` compares with the string. Nulls behave as in SQL.
    """

    __slots__ = ()

    # Makes a NumPy scalar on the left defer to the reflected operator.
    __array_ufunc__ = None

    def _apply(self, name: str, method: str, /, *arguments: object, **options: object) -> Expr:
        """The function `name` of this expression. It prints as a call of `method`, without the options."""
        call = function(name, self, *arguments, *options.values())
        return Expr._of(f"{self}.{method}({listed(arguments)})", call)

    def _method(self, name: str, /, *arguments: object, **options: object) -> Expr:
        return self._apply(name, name, *arguments, **options)

    def _aggregate(self, name: str, /, *arguments: object) -> Expr:
        return self._apply(f"agg_{name}", name, *arguments)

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

    def __floordiv__(self, other: object) -> Expr:
        return _binary(self, "//", other)

    def __rfloordiv__(self, other: object) -> Expr:
        return _binary(other, "//", self)

    def __mod__(self, other: object) -> Expr:
        return _binary(self, "%", other)

    def __rmod__(self, other: object) -> Expr:
        return _binary(other, "%", self)

    def __pow__(self, other: object) -> Expr:
        return _binary(self, "**", other)

    def __rpow__(self, other: object) -> Expr:
        return _binary(other, "**", self)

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
        return _binary(self, "==", _not_none(other))

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _binary(self, "!=", _not_none(other))

    def __lt__(self, other: object) -> Expr:
        return _binary(self, "<", other)

    def __le__(self, other: object) -> Expr:
        return _binary(self, "<=", other)

    def __gt__(self, other: object) -> Expr:
        return _binary(self, ">", other)

    def __ge__(self, other: object) -> Expr:
        return _binary(self, ">=", other)

    def __neg__(self) -> Expr:
        return Expr._of(f"-{self}", function("negate", self))

    def __invert__(self) -> Expr:
        return Expr._of(f"~{self}", function("not", self))

    def __abs__(self) -> Expr:
        return Expr._of(f"abs({self})", function("abs", self))

    def __round__(self, decimals: int = 0) -> Expr:
        return self.round(decimals)

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError(
            "an expression has no truth value: write &, | and ~ for and, or and not, with parentheses around "
            "each comparison, as in (col('x') > 1) & (col('x') < 5), and is_in() for in"
        )

    def alias(self, name: str) -> Expr:
        """Names the result, for `agg`, `group_by` and `struct`. A keyword's name goes before it."""
        return self._method("alias", name)

    def is_null(self) -> Expr:
        """Whether the value is missing. NaN is not missing."""
        return self._method("is_null")

    def is_not_null(self) -> Expr:
        """Whether the value is present."""
        return self._method("is_not_null")

    def fill_null(self, value: object) -> Expr:
        """Puts `value` in place of null. A string is a literal."""
        if value is None:
            raise InvalidError("fill_null() needs a value other than None")
        return self._method("fill_null", value)

    def is_in(self, values: Iterable[object] | Expr) -> Expr:
        """Whether the value equals one of `values`, none of which may be None, or an item of a list expression."""
        if isinstance(values, Expr):
            return self._apply("is_in_list", "is_in", values)
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise _arguments.wrong_type("the argument of is_in()", "a list of values", values)
        given = list(values)
        if any(value is None or (isinstance(value, pa.Scalar) and not value.is_valid) for value in given):
            raise InvalidError("None in is_in() never matches; leave it out, and add | col(...).is_null()")
        if isinstance(values, set | frozenset):
            # The order of a set differs between processes, and would change the plan's fingerprint.
            given.sort(key=repr)
        return self._method("is_in", given)

    def is_between(
        self, lower_bound: object, upper_bound: object, closed: Literal["both", "left", "right", "none"] = "both"
    ) -> Expr:
        """Whether the value lies between the bounds, of which `closed` are included. A string names a column."""
        return self._method("is_between", as_column(lower_bound), as_column(upper_bound), closed=closed)

    def not_(self) -> Expr:
        """The same as `~`."""
        return ~self

    def cast(self, to: Any, *, strict: bool = True, lossy: bool = False) -> Expr:
        """The value as another type: a pyarrow type, a NumPy dtype, or a name such as "float32".

        As in `Dataset.cast`, a value that does not fit is an error: 300 in int8, 1.7 in int64, or noon in a date.
        A number may be rounded to the nearest float.

        Args:
            to: The type.
            strict: With False, the cast is lossy, and a value that still does not fit becomes null.
            lossy: With True, the cast is SQL's: it cuts off fractions and times, rounds to a decimal's last digit,
                and lets floats overflow to infinity. Other values that do not fit are still errors.
        """
        type_ = _arguments.data_type(to)
        call = function("cast", self, type_, strict, lossy)
        option = ", strict=False" if not strict else ", lossy=True" if lossy else ""
        return Expr._of(f"{self}.cast({str(type_)!r}{option})", call)

    # Numbers.

    def abs(self) -> Expr:
        """The value without its sign."""
        return self._method("abs")

    def sign(self) -> Expr:
        """-1, 0 or 1, in the value's type."""
        return self._method("sign")

    def floor(self) -> Expr:
        """Rounds down, and keeps the type."""
        return self._method("floor")

    def ceil(self) -> Expr:
        """Rounds up, and keeps the type."""
        return self._method("ceil")

    def round(self, decimals: int = 0, mode: Literal["half_to_even", "half_away_from_zero"] = "half_to_even") -> Expr:
        """Rounds to so many digits after the point, and keeps the type."""
        return self._method("round", decimals, mode=mode)

    def clip(self, lower_bound: object = None, upper_bound: object = None) -> Expr:
        """Moves numbers outside the bounds onto them, and keeps the type. A string names a column."""
        return self._method("clip", as_column(lower_bound), as_column(upper_bound))

    def pow(self, exponent: object) -> Expr:
        """The same as `**`. A string names a column."""
        return self ** as_column(exponent)

    def sqrt(self) -> Expr:
        """The square root, which is NaN below zero."""
        return self._method("sqrt")

    def exp(self) -> Expr:
        """e to the power of the value."""
        return self._method("exp")

    def log(self, base: float = math.e) -> Expr:
        """The logarithm, by default the natural one. It is -inf at zero and NaN below."""
        return self._method("log", base)

    def log10(self) -> Expr:
        """The logarithm to the base 10."""
        return self._method("log10")

    def sin(self) -> Expr:
        """The sine of an angle in radians."""
        return self._method("sin")

    def cos(self) -> Expr:
        """The cosine of an angle in radians."""
        return self._method("cos")

    def tanh(self) -> Expr:
        """The hyperbolic tangent."""
        return self._method("tanh")

    def is_nan(self) -> Expr:
        """Whether the value is NaN. It is null for a null."""
        return self._method("is_nan")

    def is_not_nan(self) -> Expr:
        """Whether the value is not NaN. It is null for a null."""
        return self._method("is_not_nan")

    def is_finite(self) -> Expr:
        """Whether the value is neither infinite nor NaN."""
        return self._method("is_finite")

    def is_infinite(self) -> Expr:
        """Whether the value is inf or -inf."""
        return self._method("is_infinite")

    def fill_nan(self, value: object) -> Expr:
        """Puts `value`, which may be None, in place of NaN, and keeps the type."""
        return self._method("fill_nan", value)

    # Aggregates, for `group_by(...).agg(...)`. Nulls are skipped unless a method says otherwise.

    def sum(self) -> Expr:
        """The sum, which is 0 of no values. True counts as 1."""
        return self._aggregate("sum")

    def mean(self) -> Expr:
        """The mean, as float64. True counts as 1."""
        return self._aggregate("mean")

    def median(self) -> Expr:
        """The exact median, as float64."""
        return self._aggregate("median")

    def quantile(
        self, quantile: float, interpolation: Literal["nearest", "lower", "higher", "midpoint", "linear"] = "nearest"
    ) -> Expr:
        """The exact quantile, from 0 to 1, as float64. It holds the values of a group in memory."""
        return self._aggregate("quantile", quantile, interpolation)

    def std(self, ddof: int = 1) -> Expr:
        """The standard deviation of a sample, or with `ddof=0` of a population."""
        return self._aggregate("std", ddof)

    def var(self, ddof: int = 1) -> Expr:
        """The variance of a sample, or with `ddof=0` of a population."""
        return self._aggregate("var", ddof)

    def min(self) -> Expr:
        """The least value. It is NaN only if all values are."""
        return self._aggregate("min")

    def max(self) -> Expr:
        """The greatest value. It is NaN only if all values are."""
        return self._aggregate("max")

    def count(self) -> Expr:
        """The number of values that are not null."""
        return self._aggregate("count")

    def null_count(self) -> Expr:
        """The number of nulls."""
        return self._aggregate("null_count")

    def len(self) -> Expr:
        """The number of values, nulls included."""
        return self._aggregate("len")

    def n_unique(self) -> Expr:
        """The number of different values, of which null is one."""
        return self._aggregate("n_unique")

    def first(self) -> Expr:
        """The value in the group's first row, even if it is null."""
        return self._aggregate("first")

    def last(self) -> Expr:
        """The value in the group's last row, even if it is null."""
        return self._aggregate("last")

    def any(self) -> Expr:
        """Whether any value is true."""
        return self._aggregate("any")

    def all(self) -> Expr:
        """Whether no value is false."""
        return self._aggregate("all")

    def implode(self) -> Expr:
        """The values as a list, in the order of their rows and with the nulls."""
        return self._aggregate("implode")


class When:
    """A condition that waits for its value."""

    def __init__(self, earlier: Then | None, condition: Expr) -> None:
        """Private: use `when`."""
        self._earlier = earlier
        self._condition = condition

    def then(self, statement: object) -> Then:
        """The value where the condition is true. A string names a column; write `lit("text")` for text."""
        value = as_column(statement)
        text = f"when({self._condition}).then({value})"
        if self._earlier is None:
            return Then._of(text, function("when", [self._condition, value]))
        return Then._of(f"{self._earlier}.{text}", extended(self._earlier, self._condition, value))


class Then(Expr):
    """The value of the first branch whose condition is true, and null if there is none."""

    __slots__ = ()

    def when(self, *predicates: object, **constraints: object) -> When:
        """Another condition, for the rows that met none so far."""
        return When(self, when(*predicates, **constraints)._condition)

    def otherwise(self, statement: object) -> Expr:
        """The value for the rows that met no condition. A string names a column."""
        value = as_column(statement)
        return Expr._of(f"{self}.otherwise({value})", extended(self, value))


def col(name: str) -> Expr:
    """The column of exactly this name: case and dots are kept."""
    named = column(name)
    return Expr._of(repr(named), named._call)


def lit(value: object, dtype: Any = None) -> Expr:
    """The same value in every row. `dtype`, or a NumPy or pyarrow scalar, chooses its type."""
    literal = Expr._of(repr(value), constant(value))
    return literal if dtype is None else literal.cast(dtype)


def when(*predicates: object, **constraints: object) -> When:
    """Starts `when(a).then(x).when(b).then(y).otherwise(z)`.

    All the predicates must be true, and each keyword's column must equal its value.
    """
    conditions = _operands("when", [*predicates, *(col(name) == value for name, value in constraints.items())])
    return When(None, functools.reduce(Expr.__and__, conditions))


def coalesce(*exprs: object) -> Expr:
    """The first value that is not null. A string names a column."""
    choices = _operands("coalesce", exprs)
    return Expr._of(f"coalesce({listed(choices)})", function("coalesce", choices))


def len() -> Expr:
    """The number of rows of a group, in `agg`."""
    return Expr._of("len()", function("agg_rows"))


def struct(*exprs: object, **named_exprs: object) -> Expr:
    """A struct with a field for each expression, named by its keyword, alias or column. A string names a column."""
    fields = _operands("struct", [*exprs, *(as_column(value).alias(name) for name, value in named_exprs.items())])
    by_output_name("struct", fields)
    return Expr._of(f"struct({listed(fields)})", function("structure", fields))


def concat_arr(*exprs: object) -> Expr:
    """The values side by side, as an array that a loader delivers as a `[batch, n]` matrix. A string names a column.

    A value may be such an array itself. They get a common type, which is float64 for int32 and float32.
    """
    values = _operands("concat_arr", exprs)
    return Expr._of(f"concat_arr({listed(values)})", function("concat_arr", values))


def concat_str(*exprs: object, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """The values as text, with `separator` between them. A string names a column.

    A null makes the result null, or is left out with `ignore_nulls`.
    """
    values = _operands("concat_str", exprs)
    return Expr._of(f"concat_str({listed(values)})", function("concat_str", values, separator, ignore_nulls))


def as_expr(value: object) -> Expr:
    """An expression as it is, and anything else as a literal."""
    return value if isinstance(value, Expr) else lit(value)


def as_column(value: object) -> Expr:
    """An expression as it is, a string as a column, and anything else as a literal."""
    return col(value) if isinstance(value, str) else as_expr(value)


def flattened(values: Iterable[object]) -> list[object]:
    """Arguments that may also come in lists."""
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]


def by_output_name(what: str, exprs: Iterable[Expr]) -> dict[str, Expr]:
    """The expressions by the names of their results, which must differ."""
    named: dict[str, Expr] = {}
    for expr in exprs:
        name = expr._name
        if name in named:
            raise InvalidError(f'{what}() has two results named "{name}"; rename one with alias() or a keyword')
        named[name] = expr
    return named


def _operands(what: str, values: Iterable[object]) -> list[Expr]:
    operands = [as_column(value) for value in flattened(values)]
    if not operands:
        raise InvalidError(f"{what}() needs at least one expression")
    return operands


def _not_none(value: object) -> object:
    if value is None:
        raise InvalidError("a comparison with None is never true; use is_null() or is_not_null()")
    return value


def _binary(left: object, operator: str, right: object) -> Expr:
    if operator in _OPERATORS:
        call = function(_OPERATORS[operator], left, right)
    elif operator not in _CHAINS:
        call = function("binary", left, operator, right)
    elif isinstance(left, Expr) and left._call.is_of(_CHAINS[operator]):
        call = extended(left, as_expr(right))
    else:
        call = function(_CHAINS[operator], [left, right])
    return Expr._of(f"({left!r} {operator} {right!r})", call)
