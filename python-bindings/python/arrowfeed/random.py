"""Random draws, one for each row, that any run can repeat.

A draw depends on the loader's `seed`, the epoch, the source row and the operator's place in the pipeline. It does not
depend on the batch size, the ranks or the threads. Each parameter is a number, a column's name or an expression.
One expression that is used twice in a `map` is one draw.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from . import _arguments, _operators
from ._errors import InvalidError
from .expr._expr import Expr, as_column, as_expr

__all__ = ["choice", "coin", "normal", "uniform"]


def uniform(a: float | str | Expr = 0.0, b: float | str | Expr = 1.0) -> Expr:
    """A float64 from `a` up to, but not including, `b`."""
    low, high = _parameter("a", a), _parameter("b", b)
    if isinstance(low, float) and isinstance(high, float) and low > high:
        raise InvalidError(f"uniform(a, b) needs a <= b, not {a} and {b}")
    return _draw("uniform", a=low, b=high)


def normal(mean: float | str | Expr = 0.0, std: float | str | Expr = 1.0) -> Expr:
    """A float64 from the normal distribution with this mean and standard deviation."""
    return _draw("normal", mean=_parameter("mean", mean), std=_parameter("std", std, least=0))


def coin(p: float | str | Expr = 0.5) -> Expr:
    """True with the probability `p`."""
    return _draw("coin", p=_parameter("p", p, least=0, most=1))


def choice(values: Iterable[Any] | str | Expr, *, weights: Iterable[float] | str | Expr | None = None) -> Expr:
    """One of the values.

    Args:
        values: A list of constants of one type, or a list column.
        weights: The relative chance of each, as a list of numbers or a list column. By default they are equal.
    """
    items = _items("values", values)
    if weights is None:
        return _draw("choice", values=items)
    chances = _items("weights", weights)
    if isinstance(chances, list):
        chances = [_number("each weight", each, least=0) for each in chances]
        if not any(chances):
            raise InvalidError("choice() needs a weight that is not 0")
        if isinstance(items, list) and len(items) != len(chances):
            raise InvalidError(f"choice() needs a weight for each of its {len(items)} values, not {len(chances)}")
    return _draw("choice", values=items, weights=chances)


def _draw(kind: str, **inputs: object) -> Expr:
    return _operators.call(f"random_{kind}", {name: as_expr(value) for name, value in inputs.items()})


def _parameter(what: str, value: object, *, least: float = -math.inf, most: float = math.inf) -> Expr | float:
    return as_column(value) if isinstance(value, str | Expr) else _number(what, value, least=least, most=most)


def _number(what: str, value: object, *, least: float, most: float = math.inf) -> float:
    number = _arguments.number(what, value)
    if not least <= number <= most:
        bounds = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise InvalidError(f"{what} must be {bounds}, not {value}")
    return number


def _items(what: str, values: object) -> Expr | list[Any]:
    if isinstance(values, str | Expr):
        return as_column(values)
    # The order of a set differs between processes, and the draws would differ with it.
    if isinstance(values, bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise _arguments.wrong_type(what, "a list, a list column's name or an expression", values)
    items = list(values)
    if not items:
        raise InvalidError(f"the {what} of choice() are empty")
    return items
