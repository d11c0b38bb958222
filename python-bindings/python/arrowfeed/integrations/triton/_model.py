"""Runs the compiled expressions that are saved beside this file, in Triton's Python back end.

Each exported model has this same file as its model.py. It uses only the public API of arrowfeed, so that it goes on
working with later releases.
"""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import triton_python_backend_utils as triton
from numpy.typing import NDArray

import arrowfeed as af

Array = NDArray[Any]


class TritonPythonModel:
    """The class that the back end looks for."""

    def initialize(self, args: dict[str, str]) -> None:
        _require_working_numpy()
        self._compiled = af.load_compiled(Path(__file__).with_name("compiled.json"))
        self._schema = self._compiled.input_schema
        config = json.loads(args["model_config"])
        rows = [-1] if config["max_batch_size"] else []
        self._outputs = {
            output["name"]: (triton.triton_string_to_numpy(output["data_type"]), [*rows, *map(int, output["dims"])])
            for output in config["output"]
        }

    def execute(self, requests: list[Any]) -> list[Any]:
        # Joined, their padding, their random draws and their errors would depend on each other.
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        try:
            inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            results = dict(_flattened(self._compiled(_batch(inputs, self._schema)), ""))
            names = request.requested_output_names()
            tensors = [triton.Tensor(name, _tensor(name, results[name], *self._outputs[name])) for name in names]
            return triton.InferenceResponse(output_tensors=tensors)
        except Exception as error:
            # The code decides between HTTP's 400 and 500, and so whether a client tries again.
            code = triton.TritonError.INVALID_ARG if isinstance(error, ValueError) else triton.TritonError.INTERNAL
            return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(error), code))


def _require_working_numpy() -> None:
    """A back end that was built for NumPy 1 takes the first value of a tensor for all of them under NumPy 2."""
    if np.__version__.startswith("1."):
        return
    sent = triton.Tensor("probe", np.arange(3, dtype=np.int32))
    if triton.Tensor.from_dlpack("probe", sent.to_dlpack()).as_numpy().tolist() != [0, 1, 2]:
        raise RuntimeError(
            f"this release of Triton garbles tensors under NumPy {np.__version__}; "
            'in the environment of its Python back end, pip install "numpy<2" and a pyarrow that works with it'
        )


def _batch(inputs: dict[str, Array], schema: pa.Schema) -> pa.RecordBatch:
    rows = {name: len(values) for name, values in inputs.items()}
    if len(set(rows.values())) > 1:
        raise ValueError(f"the inputs must have the same number of rows, but have {rows}")
    return pa.RecordBatch.from_arrays([_column(inputs, field.name, field.type) for field in schema], schema=schema)


def _column(inputs: dict[str, Array], name: str, type_: pa.DataType) -> pa.Array:
    if pa.types.is_struct(type_) and name not in inputs:
        children = [_column(inputs, f"{name}.{field.name}", field.type) for field in type_]
        return pa.StructArray.from_arrays(children, fields=list(type_))
    try:
        return _array(inputs[name], type_)
    except pa.ArrowInvalid as error:
        raise ValueError(f'the input "{name}" is not valid {type_}: {error}') from None


def _is_varying(type_: pa.DataType) -> bool:
    """Whether this is the layout of tensors of variable shape, for which older pyarrow has no type."""
    is_named = pa.types.is_struct(type_) and [field.name for field in type_] == ["data", "shape"]
    return bool(is_named and pa.types.is_list(type_[0].type) and pa.types.is_fixed_size_list(type_[1].type))


def _array(values: Array, type_: pa.DataType) -> pa.Array:
    """An Arrow array with an element for each along the first axis."""
    rows, shape = len(values), values.shape[1:]
    if isinstance(type_, pa.FixedShapeTensorType):
        return type_.wrap_array(_array(values.reshape(rows, math.prod(shape)), type_.storage_type))
    if isinstance(type_, pa.BaseExtensionType):
        return type_.wrap_array(_array(values, type_.storage_type))
    if _is_varying(type_):
        parts = values.reshape(rows, math.prod(shape)), np.tile(np.array(shape, np.int32), (rows, 1))
        return pa.StructArray.from_arrays(list(map(_array, parts, (field.type for field in type_))), fields=list(type_))
    if pa.types.is_dictionary(type_):
        distinct, indices = np.unique(values.reshape(-1), return_inverse=True)
        indices, distinct = pa.array(indices, type_.index_type), _array(distinct, type_.value_type)
        return pa.DictionaryArray.from_arrays(indices, distinct, ordered=type_.ordered)
    if not pa.types.is_nested(type_):
        # For text, this checks that the bytes are UTF-8.
        return pa.array(values.reshape(-1).tolist() if values.dtype == object else values.reshape(-1), type_)
    items = _array(values.reshape(rows * shape[0], *shape[1:]), type_.value_type)
    if pa.types.is_fixed_size_list(type_):
        return pa.FixedSizeListArray.from_arrays(items, type=type_)
    offsets = np.arange(rows + 1) * shape[0]
    from_arrays: Callable[..., pa.Array] = type(pa.nulls(0, type_)).from_arrays
    if pa.types.is_list_view(type_) or pa.types.is_large_list_view(type_):
        return from_arrays(offsets[:-1].tolist(), [shape[0]] * rows, items, type=type_)
    return from_arrays(offsets.tolist(), items, type=type_)


def _flattened(columns: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, values in columns.items():
        if isinstance(values, dict):
            yield from _flattened(values, f"{prefix}{name}.")
        else:
            yield prefix + name, values


def _tensor(name: str, values: Any, dtype: Any, dims: list[int]) -> Array:
    """A column as a loader gives it, as one array of the declared rank."""
    if isinstance(values, af.Ragged):
        lengths = np.unique(np.diff(values.offsets))
        if len(lengths) > 1:
            raise _uneven(name)
        items = values.values[values.offsets[0] : values.offsets[-1]]
        values = items.reshape(len(values), lengths.max(initial=0), *items.shape[1:])
    elif isinstance(values, list):
        values = _stacked(name, values, dtype)
    if values.dtype != dtype:
        values, exact = values.astype(dtype), values
        if not np.array_equal(values, exact):
            raise ValueError(f'the output "{name}" has a value that {values.dtype} cannot hold')
    # What is missing is the axis of a single value, or lies within lists that are empty.
    missing = [max(side, 0) for side in dims[values.ndim :]]
    return np.ascontiguousarray(values.reshape(*values.shape, *missing))


def _stacked(name: str, rows: list[Any], dtype: Any) -> Array:
    """Python values: text, bytes, lists within lists, or tensors of unequal shapes."""
    shape, items = [len(rows)], rows
    while items and all(isinstance(item, list | np.ndarray) for item in items):
        if len({len(item) for item in items}) > 1 or len({getattr(item, "shape", ()) for item in items}) > 1:
            raise _uneven(name)
        if isinstance(items[0], np.ndarray):
            return np.stack(items).reshape(*shape, *items[0].shape)
        shape.append(len(items[0]))
        items = [inner for item in items for inner in item]
    if any(item is None for item in items):
        raise ValueError(f'the output "{name}" has a null, which a tensor cannot hold; replace it with coalesce()')
    return np.array([item.encode() if isinstance(item, str) else item for item in items], dtype).reshape(shape)


def _uneven(name: str) -> ValueError:
    return ValueError(
        f'the rows of the output "{name}" differ in shape, and a tensor\'s cannot; send one row in each request, '
        "or call pad() on the compiled expressions, or resize, and export again"
    )
