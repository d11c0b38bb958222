"""Gives a row function its `rng`: a generator seeded by a draw, which travels in a column of its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from .._errors import InvalidError
from ._adapters import Function, name_of


def generator(key: int) -> np.random.Generator:
    """The generator of a key. Its algorithm is named, since NumPy may change its default."""
    return np.random.Generator(np.random.PCG64(key))


def rng_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """The function's parameter `rng`, unless that takes the row or was bound by `functools.partial`."""
    if isinstance(function, functools.partial) and "rng" in function.keywords:
        return None
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    stars = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return next((each for each in parameters[1:] if each.name == "rng" and each.kind not in stars), None)


def refuse_rng(function: Callable[..., Any], where: str, remedy: str) -> None:
    """Fails if the function asks for a generator."""
    if rng_parameter(function) is not None:
        raise InvalidError(f"{name_of(function)} has a parameter rng, but {where}; {remedy}")


def key_column(taken: Container[str]) -> str:
    """A name for the column of keys."""
    name = "<rng>"
    while name in taken:
        name = f"<{name}>"
    return name


def with_rng(function: Callable[..., Any], parameter: inspect.Parameter, column: str) -> Function:
    """A function of a row that has its key in `column`."""
    by_position = parameter.kind == inspect.Parameter.POSITIONAL_ONLY

    def seeded(row: dict[str, Any]) -> Any:
        rng = generator(row.pop(column))
        return function(row, rng) if by_position else function(row, rng=rng)

    seeded.__name__ = name_of(function)
    return seeded
