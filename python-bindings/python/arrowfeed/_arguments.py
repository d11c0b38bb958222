"""Checks of arguments, so that a mistake is reported at the call and in the caller's words."""

import contextlib
import importlib.util
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from ._errors import ArgumentTypeError, ColumnError, InvalidError, RowIndexError

PathLike = str | os.PathLike[str]

# Arrow counts the items of a list in 32 bits, and frameworks count ranks and the sides of images likewise.
MAX_INT32 = 2**31 - 1


def wrong_type(what: str, expected: str, value: object) -> ArgumentTypeError:
    """The error for `value` given as `what`."""
    return ArgumentTypeError(f"{what} must be {expected}, not {type(value).__name__}")


def integer(what: str, value: Any, *, least: int = 0, most: int = 2**63 - 1) -> int:
    """A Python or NumPy integer within the bounds."""
    if isinstance(value, bool):
        raise wrong_type(what, "an integer", value)
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(what, "an integer", value) from None
    if number < least:
        raise InvalidError(f"{what} must be at least {least}, not {number}")
    if number > most:
        raise InvalidError(f"{what} must be at most {most}, not {number}")
    return number


def position(what: str, value: Any, length: int, unit: str) -> int:
    """An index among `length` rows, batches or steps. A negative one counts from the end."""
    # The bounds are wide so that a huge index is an IndexError too.
    index = integer(what, value, least=-(2**127), most=2**127)
    if not -length <= index < length:
        raise RowIndexError(f"{what} {index} is out of range for {length} {unit}")
    return index % length


def number(what: str, value: object) -> float:
    """A finite Python or NumPy number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(what, "a number", value)
    with contextlib.suppress(OverflowError):
        if math.isfinite(value):
            return float(value)
    raise InvalidError(f"{what} must be a finite float64, not {value}")


def seed(value: object) -> int:
    """A seed of 64 bits."""
    return integer("seed", value, most=2**64 - 1)


def flag(what: str, value: object) -> bool:
    """True or False. Truthiness would let the string "false" through."""
    if not isinstance(value, bool | np.bool_):
        raise wrong_type(what, "True or False", value)
    return bool(value)


def string(what: str, value: object) -> str:
    """A string."""
    if not isinstance(value, str):
        raise wrong_type(what, "a string", value)
    return value


def sequence(what: str, expected: str, values: object) -> list[Any]:
    """Items in an order that matters, which a set does not have. Text and dicts are iterable too, but are mistakes."""
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise wrong_type(what, expected, values)
    return list(values)


def strings(what: str, values: object) -> list[str]:
    """A `sequence` of strings."""
    return [str(string(f"each of {what}", value)) for value in sequence(what, "a list of strings", values)]


def choice(what: str, value: object, known: Sequence[str]) -> str:
    """One of the known words."""
    if not isinstance(value, str) or value not in known:
        raise InvalidError(f"{what} must be one of {', '.join(map(repr, known))}, not {value!r}")
    return value


def is_ray(engine: object) -> bool:
    """Whether the argument `engine` names Ray. Fails if it does and Ray is not installed."""
    if choice("engine", engine, ("local", "ray")) == "local":
        return False
    if importlib.util.find_spec("ray") is None:
        raise InvalidError('engine="ray" needs Ray: pip install "arrowfeed[ray]"')
    return True


def raise_or_skip(on_error: object) -> str:
    """What a filter, a cache or a writer does about a bad row."""
    return choice("on_error", on_error, ("raise", "skip"))


def size(what: str, value: object) -> str | None:
    """A size such as "64MB", or a number of bytes, as the text that the native module parses."""
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, int | np.integer):
        raise wrong_type(what, 'a size such as "64MB" or a number of bytes', value)
    return str(integer(what, value))


def path(what: str, value: object) -> str:
    """A path as text, with `~` expanded."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(what, "a path", value)
    text = os.fsdecode(value)
    if not text:
        raise InvalidError(f"{what} is an empty path")
    return os.path.expanduser(text)


def names(what: str, values: object) -> list[str]:
    """Column names, from one name, several, or a list of them given as the only argument."""
    if isinstance(values, tuple) and len(values) == 1:
        values = values[0]
    if isinstance(values, str):
        return [values]
    if not isinstance(values, Iterable):
        raise wrong_type(what, "column names", values)
    return [string(f"a column name in {what}", value) for value in values]


def require_columns(wanted: Iterable[str], schema: pa.Schema) -> None:
    """Fails unless the schema has each of the columns."""
    known = schema.names
    for name in wanted:
        if name not in known:
            listed = ", ".join(f'"{each}"' for each in known)
            raise ColumnError(f'there is no column "{name}"; the columns are {listed}', column=name)


def require_equal_lengths(what: str, columns: Mapping[str, Sized]) -> None:
    """Fails unless all the columns have one length."""
    if len(set(map(len, columns.values()))) > 1:
        lengths = {name: len(values) for name, values in columns.items()}
        raise InvalidError(f"{what} must have the same length, but have {lengths}")


def by_name(what: str, value: Any) -> dict[str, Any]:
    """A dict whose keys are column names."""
    if not isinstance(value, Mapping):
        raise wrong_type(what, "a dict keyed by column name", value)
    return {string(f"a column name in {what}", name): item for name, item in value.items()}


def data_type(value: Any) -> pa.DataType:
    """An Arrow type, from itself, its name, a NumPy dtype, or `int`, `float`, `bool`, `str` or `bytes`."""
    if isinstance(value, pa.DataType):
        return value
    try:
        if isinstance(value, str):
            return pa.type_for_alias(value)
        if isinstance(value, type | np.dtype):
            return pa.from_numpy_dtype(np.dtype(value))
    except (TypeError, ValueError, NotImplementedError):
        pass
    raise InvalidError(f'{value!r} is not a type; give a name such as "int32", or a pyarrow type')


def schema(what: str, value: Any) -> pa.Schema:
    """A schema, from itself or a dict of types."""
    if isinstance(value, pa.Schema):
        return value
    return pa.schema([(name, data_type(type_)) for name, type_ in by_name(what, value).items()])


def indices(values: Any, length: Callable[[], int]) -> pa.RecordBatch:
    """Row numbers as the native module takes them. `length` may cost a pass, so only negative ones call it."""
    if isinstance(values, range):
        array = np.arange(values.start, values.stop, values.step)
    elif isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise wrong_type("indices", "a sequence of integers", values)
    else:
        try:
            array = np.asarray(values if hasattr(values, "__array__") else list(values))
        except ValueError:
            raise InvalidError("indices must be a flat sequence of integers") from None
    if array.ndim != 1:
        raise InvalidError(f"indices must be a flat sequence of integers, not of shape {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        advice = {"b": "; for a mask, use numpy.flatnonzero(mask)", "U": "; for columns, use select()"}
        raise ArgumentTypeError(f"indices must be 64-bit integers, not {array.dtype}{advice.get(array.dtype.kind, '')}")
    if array.size and (lowest := int(array.min())) < 0:
        count = length()
        if lowest < -count:
            raise RowIndexError(f"index {lowest} is out of range for a length of {count}")
        array = array.astype(np.int64)
        array[array < 0] += count
    # `astype` copies, so that the caller may go on to change its array.
    return pa.record_batch({"index": array.astype(np.uint64)})


def storage_options(value: Any) -> list[tuple[str, str]] | None:
    """Settings as pairs of texts, if there are any. No message shows a value, as it may be a secret."""
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise wrong_type("storage_options", "a dict", value)
    pairs: list[tuple[str, str]] = []
    for name, setting in value.items():
        # s3fs takes the endpoint and the region in this nested dict.
        if name == "client_kwargs":
            pairs += storage_options(setting) or []
        elif isinstance(setting, str | int | float):
            text = str(setting).lower() if isinstance(setting, bool) else str(setting)
            pairs.append((string("a name in storage_options", name), text))
        elif setting is not None:
            raise wrong_type(f"{name!r} in storage_options", "text, a number or a flag", setting)
    return pairs
