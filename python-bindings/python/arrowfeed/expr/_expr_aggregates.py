"""The methods of expressions that give one value for a group of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from .. import _arguments
from .._errors import InvalidError
from ._expr_operators import Operators
from ._expr_tree import Node, as_expr, call, case, convert, convert_like, node

if TYPE_CHECKING:
    from ._expr import Expr

_INTERPOLATIONS = ["nearest", "lower", "higher", "midpoint", "linear"]


def aggregate(function: str, *operands: object, distinct: bool = False) -> Expr:
    """One of DataFusion's aggregate functions."""
    return node(f"{function}(...)", "aggregate", function, [as_expr(operand) for operand in operands], distinct)


def _if_type(operand: Node, test: str, then: Node, otherwise: Node) -> Expr:
    """Chooses by a test in `pyarrow.types` once `agg` knows the columns. The other branch need not be valid."""
    return node(repr(operand), "if_type", operand, test, then, otherwise)


class Aggregates(Operators):
    """The part of `Expr` that is for `group_by(...).agg(...)`. Nulls are skipped unless a method says otherwise."""

    __slots__ = ()

    def _summable(self) -> Expr:
        return _if_type(self, "is_boolean", convert(self, pa.int64()), self)

    def _real(self) -> Expr:
        # Unlike a cast alone, the product refuses text.
        return convert(self._summable() * 1.0, pa.float64())

    def sum(self) -> Expr:
        """The sum, which is 0 of no values. True counts as 1."""
        total = aggregate("sum", self._summable())
        return self._method("sum", [], call("coalesce", total, convert_like(0, total)))

    def mean(self) -> Expr:
        """The mean, as float64. True counts as 1."""
        return self._method("mean", [], aggregate("avg", self._real()))

    def median(self) -> Expr:
        """The exact median, as float64."""
        return self._method("median", [], aggregate("median", self._real()))

    def quantile(
        self, quantile: float, interpolation: Literal["nearest", "lower", "higher", "midpoint", "linear"] = "nearest"
    ) -> Expr:
        """The exact quantile, from 0 to 1, as float64. It holds the values of a group in memory."""
        if isinstance(quantile, bool) or not isinstance(quantile, int | float) or not 0 <= quantile <= 1:
            raise InvalidError(f"quantile must be a number from 0 to 1, not {quantile!r}")
        how = _arguments.choice("interpolation", interpolation, _INTERPOLATIONS)
        values = call("array_sort", aggregate("array_agg", self._real()), "ASC", "NULLS LAST")
        place = (aggregate("count", self) - 1) * float(quantile)
        lower, higher, nearest = (
            call("array_element", values, convert(call(function, place), pa.int64()) + 1)
            for function in ("floor", "ceil", "round")
        )
        share = place - call("floor", place) if how == "linear" else 0.5
        between = case((lower == higher, lower), otherwise=lower + (higher - lower) * share)
        result = {"nearest": nearest, "lower": lower, "higher": higher}.get(how, between)
        return self._method("quantile", [quantile, how], result)

    def std(self, ddof: int = 1) -> Expr:
        """The standard deviation of a sample, or with `ddof=0` of a population."""
        function = "stddev" if _arguments.integer("ddof", ddof, most=1) else "stddev_pop"
        return self._method("std", [ddof], aggregate(function, self._real()))

    def var(self, ddof: int = 1) -> Expr:
        """The variance of a sample, or with `ddof=0` of a population."""
        function = "var" if _arguments.integer("ddof", ddof, most=1) else "var_pop"
        return self._method("var", [ddof], aggregate(function, self._real()))

    def min(self) -> Expr:
        """The least value. It is NaN only if all values are."""
        return self._extreme("min")

    def max(self) -> Expr:
        """The greatest value. It is NaN only if all values are."""
        return self._extreme("max")

    def _extreme(self, function: str) -> Expr:
        of_numbers = aggregate(function, case((~call("isnan", self), self)))
        # The sum is NaN if only NaNs are left, and null if nothing is.
        of_floats = call("coalesce", of_numbers, convert_like(aggregate("sum", self), of_numbers))
        return self._method(function, [], _if_type(self, "is_floating", of_floats, aggregate(function, self)))

    def count(self) -> Expr:
        """The number of values that are not null."""
        return self._method("count", [], aggregate("count", self))

    def null_count(self) -> Expr:
        """The number of nulls."""
        return self._method("null_count", [], aggregate("count", 1) - aggregate("count", self))

    def len(self) -> Expr:
        """The number of values, nulls included."""
        # Counting the rows alone would let a wrong column name pass.
        return self._method("len", [], aggregate("count", as_expr(self).is_null()))

    def n_unique(self) -> Expr:
        """The number of different values, of which null is one."""
        has_null = convert(self.null_count() > 0, pa.int64())
        return self._method("n_unique", [], aggregate("count", self, distinct=True) + has_null)

    def first(self) -> Expr:
        """The value in the group's first row, even if it is null."""
        return self._method("first", [], aggregate("first_value", self))

    def last(self) -> Expr:
        """The value in the group's last row, even if it is null."""
        return self._method("last", [], aggregate("last_value", self))

    def any(self) -> Expr:
        """Whether any value is true."""
        return self._method("any", [], call("coalesce", aggregate("bool_or", self), False))

    def all(self) -> Expr:
        """Whether no value is false."""
        return self._method("all", [], call("coalesce", aggregate("bool_and", self), True))

    def implode(self) -> Expr:
        """The values as a list, in the order of their rows and with the nulls."""
        return self._method("implode", [], aggregate("array_agg", self))
