"""The methods of expressions on numbers."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import TYPE_CHECKING, Literal

from .. import _arguments
from ._expr_operators import Operators
from ._expr_tree import as_column, as_expr, call, case, convert_like, fitted_like, is_integer, type_starts

if TYPE_CHECKING:
    from ._expr import Expr


class Math(Operators):
    """The part of `Expr` that works on numbers."""

    __slots__ = ()

    def abs(self) -> Expr:
        """The value without its sign."""
        return self._method("abs", [], abs(self), like=self)

    def sign(self) -> Expr:
        """-1, 0 or 1, in the value's type."""
        return self._method("sign", [], convert_like(call("signum", self), self), like=self)

    def floor(self) -> Expr:
        """Rounds down, and keeps the type."""
        return self._whole("floor")

    def ceil(self) -> Expr:
        """Rounds up, and keeps the type."""
        return self._whole("ceil")

    def _whole(self, function: str) -> Expr:
        result = case((is_integer(self), self), otherwise=convert_like(call(function, self), self))
        return self._method(function, [], result, like=self)

    def round(self, decimals: int = 0, mode: Literal["half_to_even", "half_away_from_zero"] = "half_to_even") -> Expr:
        """Rounds to so many digits after the point, and keeps the type."""
        digits = _arguments.integer("decimals", decimals, most=22)
        to_even = _arguments.choice("mode", mode, ["half_to_even", "half_away_from_zero"]) == "half_to_even"
        scale = 10**digits
        real, exact = self * float(scale), self * Decimal(scale)
        of_float = (_half_to_even(real, 0.5) if to_even else call("round", real)) / float(scale)
        of_decimal = _half_to_even(exact, Decimal("0.5")) if to_even else call("round", exact)
        result = case(
            # A larger float has no fraction left to round, and scaling it may overflow.
            (type_starts(self, "Float") & (abs(real) < 2.0**52), convert_like(of_float, self)),
            (type_starts(self, "Decimal"), convert_like(of_decimal * Decimal(1).scaleb(-digits), self)),
            otherwise=self,
        )
        return self._method("round", [decimals], result, like=self)

    def __round__(self, decimals: int = 0) -> Expr:
        return self.round(decimals)

    def clip(self, lower_bound: object = None, upper_bound: object = None) -> Expr:
        """Moves numbers outside the bounds onto them, and keeps the type. A string names a column."""
        within = as_expr(self)
        for function, bound in (("greatest", lower_bound), ("least", upper_bound)):
            if bound is not None:
                within = call(function, within, fitted_like(as_column(bound), self, "a bound of clip()"))
        # `greatest` and `least` would replace a null or a NaN.
        result = case((~call("isnan", self), within), otherwise=self)
        return self._method("clip", [lower_bound, upper_bound], result, like=self)

    def pow(self, exponent: object) -> Expr:
        """The same as `**`. A string names a column."""
        return self ** (as_column(exponent) if isinstance(exponent, str) else exponent)

    def sqrt(self) -> Expr:
        """The square root, which is NaN below zero."""
        return self._method("sqrt", [], case((self < 0, math.nan), otherwise=call("sqrt", self._float())))

    def exp(self) -> Expr:
        """e to the power of the value."""
        return self._method("exp", [], call("exp", self._float()))

    def log(self, base: float = math.e) -> Expr:
        """The logarithm, by default the natural one. It is -inf at zero and NaN below."""
        if isinstance(base, bool) or not isinstance(base, int | float):
            raise _arguments.wrong_type("base", "a number", base)
        natural = call("ln", self._float())
        return self._method("log", [base], natural if base == math.e else natural / call("ln", float(base)))

    def log10(self) -> Expr:
        """The logarithm to the base 10."""
        return self._method("log10", [], call("log10", self._float()))

    def sin(self) -> Expr:
        """The sine of an angle in radians."""
        return self._method("sin", [], call("sin", self._float()))

    def cos(self) -> Expr:
        """The cosine of an angle in radians."""
        return self._method("cos", [], call("cos", self._float()))

    def tanh(self) -> Expr:
        """The hyperbolic tangent."""
        return self._method("tanh", [], call("tanh", self._float()))

    def _float(self) -> Expr:
        # Left to itself, DataFusion may take integers as float32. Unlike a cast, this refuses text.
        return self * 1.0

    def is_nan(self) -> Expr:
        """Whether the value is NaN. It is null for a null."""
        return self._method("is_nan", [], call("isnan", self))

    def is_not_nan(self) -> Expr:
        """Whether the value is not NaN. It is null for a null."""
        return self._method("is_not_nan", [], ~call("isnan", self))

    def is_finite(self) -> Expr:
        """Whether the value is neither infinite nor NaN."""
        return self._method("is_finite", [], abs(self._float()) < math.inf)

    def is_infinite(self) -> Expr:
        """Whether the value is inf or -inf."""
        return self._method("is_infinite", [], abs(self._float()) == math.inf)

    def fill_nan(self, value: object) -> Expr:
        """Puts `value`, which may be None, in place of NaN, and keeps the type."""
        # Other types have no NaN, so the value need not fit them.
        filling = fitted_like(case((type_starts(self, "Float"), value)), self, "the value of fill_nan()")
        result = case((call("isnan", self), filling), otherwise=self)
        return self._method("fill_nan", [value], result, like=self)


def _half_to_even(value: Expr, half: float | Decimal) -> Expr:
    """The nearest whole number. DataFusion's `round` takes ties away from zero."""
    return call("floor", (value + half) * half) + call("ceil", (value - half) * half)
