"""Makes an array of Python values whose type is not given, and refuses where that would change one.

pyarrow takes the type from the first value and bends the others to it: a datetime after a date loses its time, and 5
after a datetime becomes a moment in 1970.
"""

import datetime
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

_LISTS = (list, tuple, np.ndarray)
_ADVICE = "convert the values, or give a pyarrow array of a type that holds them"


def exact_array(values: list[Any]) -> pa.Array | pa.ChunkedArray:
    """The values as an array. Raises ValueError, or one of pyarrow's errors, if no type holds them all."""
    array = pa.array(values)
    check_unchanged(values, array.type)
    return array


def check_unchanged(values: Iterable[Any], type_: pa.DataType) -> None:
    """Raises ValueError if pyarrow changed any of these values to give them the type that it inferred."""
    if pa.types.is_struct(type_):
        rows = [value for value in values if isinstance(value, dict)]
        for field in type_:
            check_unchanged((row.get(field.name) for row in rows), field.type)
    elif pa.types.is_list(type_):
        lists = list(values)
        if any(isinstance(value, set | frozenset) for value in lists):
            raise ValueError("a set has no order; give sorted(...) of it")
        # pyarrow checks the arrays that have a dtype of their own.
        loose = (each for each in lists if isinstance(each, _LISTS) and getattr(each, "dtype", "O") == "O")
        check_unchanged(itertools.chain.from_iterable(loose), type_.value_type)
    elif pa.types.is_floating(type_):
        _refuse_classes(values, (bool, np.bool_), type_)
    elif pa.types.is_binary(type_):
        _refuse_classes(values, (str,), type_)
    elif pa.types.is_temporal(type_):
        is_changed = _temporal_test(type_)
        for value in values:
            # pandas' NaT is a datetime that differs from itself.
            if is_changed(value) and value == value:
                raise ValueError(f"{value!r} would change in a column of {type_}; {_ADVICE}")


def _refuse_classes(values: Iterable[Any], classes: tuple[type, ...], type_: pa.DataType) -> None:
    for found in set(map(type, values)):
        if issubclass(found, classes):
            raise ValueError(f"a {found.__name__} would change in a column of {type_}; {_ADVICE}")


def _temporal_test(type_: pa.DataType) -> Callable[[Any], bool]:
    is_date = pa.types.is_date(type_)
    has_zone = getattr(type_, "tz", None) is not None
    holds_nanoseconds = getattr(type_, "unit", None) == "ns"

    def is_changed(value: Any) -> bool:
        if isinstance(value, int | np.integer):
            return not isinstance(value, np.timedelta64)
        if isinstance(value, datetime.datetime | datetime.time) and (is_date or (value.tzinfo is not None) != has_zone):
            return True
        return not holds_nanoseconds and bool(getattr(value, "nanosecond", getattr(value, "nanoseconds", 0)))

    return is_changed
