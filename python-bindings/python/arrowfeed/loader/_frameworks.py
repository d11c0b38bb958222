"""Hands NumPy batches to each framework. A framework is imported only by a loader that asks for it."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .. import _console, _imports
from .._errors import DataError, InvalidError
from .._ragged import Ragged
from ..values import _bfloat16

NAMES = ("numpy", "torch", "jax", "tensorflow", "paddle", "cupy", "arrow")

Batch = dict[str, Any]
_Array = NDArray[Any]

_ENABLE_X64 = 'call jax.config.update("jax_enable_x64", True)'
# Paddle reads NumPy's uint16 as bfloat16, and has few kernels for the wider unsigned types.
PADDLE_TYPES = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}


def array_converter(framework: str) -> Callable[[Any], Any] | None:
    """What the native module applies to each array, for a framework that shares NumPy's memory and types."""
    return imported("torch").from_numpy if framework == "torch" else None


def narrows(framework: str) -> bool:
    """Whether the framework would cut numbers of 64 bits down to 32."""
    return framework == "jax" and imported("jax").dtypes.canonicalize_dtype(np.int64) != np.int64


def batch_converter(framework: str, schema: pa.Schema) -> Callable[[Batch], Batch] | None:
    """What is left to do to a whole batch after `array_converter`, where that depends on the column."""
    convert = _numpy_converter(framework)
    marked = list(_bfloat16.paths(schema))
    if not marked or framework == "arrow":
        return convert
    view = partial(_bfloat16.view_at, marked, _bfloat16_converter(framework, marked[0][0]))
    return view if convert is None else lambda batch: convert(view(batch))


def _bfloat16_converter(framework: str, column: str) -> Callable[[Any], Any]:
    """What makes the framework's bfloat16 array of its bits."""
    module = imported(framework)
    if framework == "torch":
        return lambda bits: bits.view(module.bfloat16)
    if framework == "paddle":
        return lambda bits: module.to_tensor(bits)
    try:
        dtype = importlib.import_module("ml_dtypes").bfloat16
    except ImportError as error:
        message = f'"{column}" holds bfloat16, which NumPy lacks: pip install ml_dtypes, or use framework="torch"'
        raise InvalidError(message, column=column) from error
    maker = {"jax": "device_put", "tensorflow": "convert_to_tensor", "numpy": "asarray"}[framework]
    return lambda bits: getattr(module, maker)(bits.view(dtype))


def _numpy_converter(framework: str) -> Callable[[Batch], Batch] | None:
    if framework == "jax":
        return _ToJax()
    if framework == "tensorflow":
        to_tensor = imported("tensorflow").convert_to_tensor
        return lambda batch: _each_array(batch, lambda array, _: to_tensor(array))
    if framework == "paddle":
        to_tensor = imported("paddle").to_tensor
        return lambda batch: _each_array(batch, lambda array, column: to_tensor(_for_paddle(array, column)))
    return None


class _ToJax:
    """Converts a batch for JAX, which silently wraps 64-bit integers unless x64 is on. Here they fit, or fail."""

    def __init__(self) -> None:
        self._jax = imported("jax")
        self._announced: set[str] = set()

    def __call__(self, batch: Batch) -> Batch:
        narrowed: set[str] = set()

        def convert(array: _Array, column: str, announce: bool = True) -> Any:
            type_ = self._jax.dtypes.canonicalize_dtype(array.dtype)
            if type_ != array.dtype:
                array = _checked_cast(array, type_, column, "JAX", _ENABLE_X64)
                if announce:
                    narrowed.add(column)
            return self._jax.device_put(array)

        # Offsets are not a column that anyone could cast.
        converted = _each_array(batch, convert, lambda offsets, column: convert(offsets, column, announce=False))
        if new := sorted(narrowed - self._announced):
            self._announced.update(new)
            listed = ", ".join(f'"{column}"' for column in new)
            _console.warn(f"JAX gets {listed} in 32 bits, not 64; cast() to 32 bits yourself, or {_ENABLE_X64}")
        return converted


def _for_paddle(array: _Array, column: str) -> _Array:
    type_ = PADDLE_TYPES.get(array.dtype.name)
    return array if type_ is None else _checked_cast(array, np.dtype(type_), column, "Paddle", "cast() it to float64")


def _checked_cast(array: _Array, type_: np.dtype[Any], column: str, framework: str, remedy: str) -> _Array:
    """The array in another type. A float may be rounded, but no value may leave its range."""
    with np.errstate(over="ignore"):
        result = array.astype(type_)
    if array.dtype.kind == "f":
        lost = np.isinf(result) & np.isfinite(array)
    else:
        lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if lost.any():
        message = f'column "{column}" holds {array[lost][0]}, which does not fit the {type_} that {framework} uses'
        raise DataError(f"{message}; {remedy}", column=column)
    return result


def _each_array(
    batch: Batch, convert: Callable[[_Array, str], Any], convert_offsets: Callable[[_Array, str], Any] | None = None
) -> Batch:
    def visit(value: Any, column: str) -> Any:
        if isinstance(value, np.ndarray):
            # Times have no type in these frameworks, and stay NumPy's.
            return convert(value, column) if value.dtype.kind in "biuf" else value
        if isinstance(value, Ragged):
            return Ragged(visit(value.values, column), (convert_offsets or convert)(value.offsets, column))
        if isinstance(value, dict):
            return {field: visit(child, column) for field, child in value.items()}
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return [visit(item, column) for item in value]
        return value

    return {column: visit(value, column) for column, value in batch.items()}


def imported(framework: str) -> Any:
    """The framework's module, or an error that names its package."""
    return _imports.require(framework, f'framework="{framework}"')
