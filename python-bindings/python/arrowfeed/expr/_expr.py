"""Expressions over columns, with the names and meanings that they have in Polars."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Literal

import pyarrow as pa

from .. import _arguments
from .._errors import InvalidError
from ._expr_aggregates import Aggregates, aggregate
from ._expr_dt import DtNamespace
from ._expr_math import Math
from ._expr_nested import ListNamespace, StructNamespace
from ._expr_operators import joined
from ._expr_str import StrNamespace
from ._expr_tree import (
    as_column,
    as_expr,
    as_narrow,
    call,
    case,
    column,
    convert,
    convert_checked,
    listed,
    literal,
    node,
    renamed,
    unless_null,
)

__all__ = ["Expr", "as_expr", "coalesce", "col", "concat_str", "len", "lit", "struct", "when"]


class _Namespaces:
    """Apart from `Expr`, in whose annotations these names would hide the built-in types."""

    __slots__ = ()

    @property
    def str(self) -> StrNamespace:
        """Functions of text."""
        return StrNamespace(as_expr(self))

    @property
    def list(self) -> ListNamespace:
        """Functions of lists."""
        return ListNamespace(as_expr(self))

    @property
    def struct(self) -> StructNamespace:
        """Functions of structs."""
        return StructNamespace(as_expr(self))

    @property
    def dt(self) -> DtNamespace:
        """Functions of dates, timestamps and durations."""
        return DtNamespace(as_expr(self))


class Expr(Math, Aggregates, _Namespaces):
    """A computation on columns, made from `col`, `lit`, operators, methods and functions such as `text.tokenize`.

    Arithmetic is `+ - * / // % **`, comparison is `== != < <= > >=`, and logic is `& | ^ ~`. Any other operand is
    a literal, so `col("lang") == "en"` compares with the string. Nulls behave as in SQL.
    """

    __slots__ = ()

    def alias(self, name: str) -> Expr:
        """Names the result, for `agg`, `group_by` and `struct`. A keyword's name goes before it."""
        return renamed(self, f"{self}.alias({name!r})", _arguments.string("name", name))

    def is_null(self) -> Expr:
        """Whether the value is missing. NaN is not missing."""
        return node(f"{self}.is_null()", "unary", "is_null", self)

    def is_not_null(self) -> Expr:
        """Whether the value is present."""
        return node(f"{self}.is_not_null()", "unary", "is_not_null", self)

    def fill_null(self, value: object) -> Expr:
        """Puts `value` in place of null. A string is a literal."""
        if value is None:
            raise InvalidError("fill_null() needs a value other than None")
        return self._method("fill_null", [value], call("coalesce", self, as_narrow(value)))

    def is_in(self, values: Iterable[object] | Expr) -> Expr:
        """Whether the value equals one of `values`, none of which may be None, or an item of a list expression."""
        if isinstance(values, Expr):
            return self._method("is_in", [values], unless_null(self, values.list.contains(self)))
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise _arguments.wrong_type("the argument of is_in()", "a list of values", values)
        given = list(values)
        if any(value is None or (isinstance(value, pa.Scalar) and not value.is_valid) for value in given):
            raise InvalidError("None in is_in() never matches; leave it out, and add | col(...).is_null()")
        items = [as_expr(value) for value in given]
        if isinstance(values, set | frozenset):
            # The order of a set differs between processes, and would change the plan's fingerprint.
            items.sort(key=repr)
        return self._method("is_in", [items], node("", "is_in", self, items) if items else unless_null(self, False))

    def is_between(
        self, lower_bound: object, upper_bound: object, closed: Literal["both", "left", "right", "none"] = "both"
    ) -> Expr:
        """Whether the value lies between the bounds, of which `closed` are included. A string names a column."""
        ends = _arguments.choice("closed", closed, ["both", "left", "right", "none"])
        lower, upper = as_column(lower_bound), as_column(upper_bound)
        above = self >= lower if ends in ("both", "left") else self > lower
        below = self <= upper if ends in ("both", "right") else self < upper
        return self._method("is_between", [lower, upper], above & below)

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
        strict, lossy = _arguments.flag("strict", strict), _arguments.flag("lossy", lossy)
        if strict and not lossy:
            return convert_checked(self, type_)
        option = "lossy=True" if strict else "strict=False"
        return renamed(convert(self, type_, strict=strict), f"{self}.cast({str(type_)!r}, {option})", self._name)


class When:
    """A condition that waits for its value."""

    def __init__(self, earlier: list[tuple[Expr, Expr]], condition: Expr) -> None:
        """Private: use `when`."""
        self._earlier = earlier
        self._condition = condition

    def then(self, statement: object) -> Then:
        """The value where the condition is true. A string names a column; write `lit("text")` for text."""
        return Then([*self._earlier, (self._condition, as_column(statement))])


class Then(Expr):
    """The value of the first branch whose condition is true, and null if there is none."""

    __slots__ = ("_branches",)

    def __init__(self, branches: list[tuple[Expr, Expr]]) -> None:
        """Private: use `when(...).then(...)`."""
        text = ".".join(f"when({condition}).then({value})" for condition, value in branches)
        super().__init__(text, "when", *case(*branches)._arguments)
        self._branches = branches
        self._name = branches[0][1]._name

    def when(self, *predicates: object, **constraints: object) -> When:
        """Another condition, for the rows that met none so far."""
        return When(self._branches, when(*predicates, **constraints)._condition)

    def otherwise(self, statement: object) -> Expr:
        """The value for the rows that met no condition. A string names a column."""
        rest = as_column(statement)
        return self._method("otherwise", [rest], case(*self._branches, otherwise=rest))


def col(name: str) -> Expr:
    """The column of exactly this name: case and dots are kept."""
    return column(name)


def lit(value: object, dtype: Any = None) -> Expr:
    """The same value in every row. `dtype`, or a NumPy or pyarrow scalar, chooses its type."""
    return literal(value) if dtype is None else literal(value).cast(dtype)


def when(*predicates: object, **constraints: object) -> When:
    """Starts `when(a).then(x).when(b).then(y).otherwise(z)`.

    All the predicates must be true, and each keyword's column must equal its value.
    """
    conditions = _operands("when", [*predicates, *(col(name) == value for name, value in constraints.items())])
    return When([], functools.reduce(Expr.__and__, conditions))


def coalesce(*exprs: object) -> Expr:
    """The first value that is not null. A string names a column."""
    return call("coalesce", *_operands("coalesce", exprs))


def len() -> Expr:
    """The number of rows of a group, in `agg`."""
    return renamed(aggregate("count", 1), "len()", "len")


def struct(*exprs: object, **named_exprs: object) -> Expr:
    """A struct with a field for each expression, named by its keyword, alias or column. A string names a column."""
    fields = _operands("struct", [*exprs, *(as_column(value).alias(name) for name, value in named_exprs.items())])
    arguments = [part for pair in by_output_name("struct", fields).items() for part in pair]
    return renamed(call("named_struct", *arguments), f"struct({listed(fields)})", fields[0]._name)


def concat_str(*exprs: object, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """The values as text, with `separator` between them. A string names a column.

    A null makes the result null, or is left out with `ignore_nulls`.
    """
    operands, between = _operands("concat_str", exprs), _arguments.string("separator", separator)
    texts = [convert(operand, pa.string()) for operand in operands]
    skips = _arguments.flag("ignore_nulls", ignore_nulls)
    result = call("concat_ws", between, *texts) if skips else joined(texts, between)
    return renamed(result, f"concat_str({listed(operands)})", operands[0]._name)


def flattened(values: Iterable[object]) -> list[object]:
    """Arguments that may also come in lists."""
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]


def by_output_name(what: str, exprs: Iterable[Expr]) -> dict[str, Expr]:
    """The expressions by the names of their results, which must differ."""
    named: dict[str, Expr] = {}
    for expr in exprs:
        if expr._name in named:
            raise InvalidError(f'{what}() has two results named "{expr._name}"; rename one with alias() or a keyword')
        named[expr._name] = expr
    return named


def _operands(what: str, values: Iterable[object]) -> list[Expr]:
    operands = [as_column(value) for value in flattened(values)]
    if not operands:
        raise InvalidError(f"{what}() needs at least one expression")
    return operands
