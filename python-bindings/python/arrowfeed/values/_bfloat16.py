"""bfloat16, which Arrow lacks: a tensor holds its bits as uint16, and the field's metadata says so."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# The name of a column, and of the struct fields that lead on from it.
Path = tuple[str, ...]


def is_marked(field: pa.Field) -> bool:
    """Whether the field's uint16 are the bits of bfloat16."""
    return bool((field.metadata or {}).get(b"arrowfeed.dtype") == b"bfloat16")


def paths(fields: Iterable[pa.Field]) -> Iterator[Path]:
    """Where the marked fields are."""
    for field in fields:
        if is_marked(field):
            yield (field.name,)
        elif pa.types.is_struct(field.type):
            yield from ((field.name, *rest) for rest in paths(field.type))


def view_at(marked: Iterable[Path], view: Callable[[Any], Any], batch: dict[str, Any]) -> dict[str, Any]:
    """The batch, in which `view` has replaced the arrays at these paths."""
    for *outer, name in marked:
        holder = batch
        for key in outer:
            holder = holder[key]
        bits = holder[name]
        holder[name] = list(map(view, bits)) if isinstance(bits, list) else view(bits)
    return batch


def to_float32(bits: NDArray[Any]) -> NDArray[np.float32]:
    """The numbers that these bits stand for."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def array_to_float32(bits: pa.Array) -> pa.Array:
    """`to_float32` of an Arrow array. A null becomes 0: only the values beneath a null tensor are null."""
    return pa.array(to_float32(bits.fill_null(0).to_numpy()))


def from_numbers(numbers: NDArray[Any]) -> NDArray[np.uint16]:
    """The bits of the nearest numbers, with ties to even."""
    floats = numbers.astype(np.float32)
    bits = floats.view(np.uint32)
    # Rounding could carry a NaN's payload into its sign.
    return np.where(np.isnan(floats), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
