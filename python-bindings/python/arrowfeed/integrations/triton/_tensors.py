"""The tensors that stand for a schema's columns in Triton."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import pyarrow as pa

from ..._errors import InvalidError
from ...values import _bfloat16
from ...values._types import (
    BINARY_TYPES,
    EXTENSION_METADATA,
    TEXT_TYPES,
    decoded_type,
    is_list,
    is_tensor,
    is_varying,
    varying_layout,
)

Role = Literal["input", "output"]

STRING = "TYPE_STRING"
NUMBERS = {
    "TYPE_BOOL": "bool",
    **{f"TYPE_{kind.upper()}{bits}": f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)},
    **{f"TYPE_FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_TYPES = {pa.type_for_alias(name): data_type for data_type, name in NUMBERS.items()} | dict.fromkeys(
    TEXT_TYPES + BINARY_TYPES, STRING
)


class Tensor(NamedTuple):
    """An input or output. Its `dims` begin with the axis of rows, if it has one, and -1 is any length."""

    name: str
    data_type: str
    dims: tuple[int, ...]
    # What a row is in Arrow. A scalar has an axis of length 1 only because Triton wants one.
    form: Literal["scalar", "list", "tensor"] = "tensor"
    is_optional: bool = False


def of_schema(schema: pa.Schema, role: Role) -> list[Tensor]:
    """A tensor for each column, or for each field of a struct."""
    tensors: dict[str, Tensor] = {}
    for column in schema:
        for tensor in _of_field(column, column.name, column.name, role):
            if not tensor.name or "\0" in tensor.name:
                raise InvalidError(f"Triton cannot have an {role} named {tensor.name!r}; rename it", column=column.name)
            if tensors.setdefault(tensor.name, tensor) is not tensor:
                message = f'two {role}s would be named "{tensor.name}", as a struct\'s fields are; rename one'
                raise InvalidError(message, column=column.name)
    if not tensors:
        raise InvalidError(f"a Triton model needs an {role}, and these expressions have none")
    return list(tensors.values())


def _of_field(field: pa.Field, name: str, column: str, role: Role) -> Iterator[Tensor]:
    if pa.types.is_struct(field.type) and not is_varying(field.type) and field.type.num_fields:
        for child in field.type:
            yield from _of_field(child, f"{name}.{child.name}", column, role)
        return
    values, dims = _shape(field)
    is_bits = _bfloat16.is_marked(field)
    data_type = STRING if pa.types.is_fixed_size_binary(values) else _TYPES.get(values)
    if is_bits or data_type is None or 0 in dims:
        raise InvalidError(
            f'the {role} "{name}" is {"bfloat16" if is_bits else field.type}, which Triton\'s Python back end cannot '
            f"carry; {_remedy(values, is_bits, role)}",
            column=column,
        )
    if dims:
        yield Tensor(name, data_type, (-1, *dims), "list" if is_list(field.type) and len(dims) == 1 else "tensor")
    else:
        yield Tensor(name, data_type, (-1, 1), "scalar")


def _shape(field: pa.Field) -> tuple[pa.DataType, list[int]]:
    """The type of the values, and the shape of a row."""
    type_ = field.type
    if is_varying(type_):
        values, axes = varying_layout(type_)
        return values, _uniform_shape(field) or [-1] * axes
    if is_tensor(type_):
        return type_.value_type, list(type_.shape)
    if is_list(type_):
        values, dims = _shape(type_.value_field)
        return values, [getattr(type_, "list_size", -1), *dims]
    return decoded_type(type_), []


def _uniform_shape(field: pa.Field) -> list[int] | None:
    """The lengths that all rows share. pyarrow only prints them, or leaves them in the metadata if it is older."""
    notes = (field.metadata or {}).get(EXTENSION_METADATA, b"").decode(errors="replace")
    found = re.search(r'uniform_shape"?\s*[=:]\s*(\[(?:null|\d+|[, ])*\])', f"{field.type} {notes}")
    return [-1 if side is None else side for side in json.loads(found[1])] if found else None


def _remedy(values: pa.DataType, is_bfloat16: bool, role: Role) -> str:
    if is_bfloat16:
        return "use float16 or float32"
    if role == "input":
        if pa.types.is_nested(values):
            return "declare it as JSON text, or as a list for each field"
        return "declare it as a number or text, and cast it in the expression"
    if pa.types.is_nested(values):
        return "compute a column of numbers, text or lists for each part that the model needs"
    return "cast it to a number or text"
