"""Reads the configuration of the user's model, and checks that the exported one can feed it."""

from pathlib import Path
from typing import Any

from ..._errors import DataError, InvalidError, NotFoundError
from . import _pbtxt
from ._config import Model
from ._pbtxt import Message
from ._tensors import NUMBERS, STRING, Tensor

# Triton's data types in the order of their numbers, from 1. A file may have the number instead of the name.
_DATA_TYPES = (*NUMBERS, STRING, "TYPE_BF16")
_BY_NUMBER = {str(number): name for number, name in enumerate(_DATA_TYPES, start=1)}
_CASTS = {
    "scalar": 'expression.cast("{}")',
    "list": "expression.cast(pyarrow.list_(pyarrow.{}()))",
    "tensor": 'af.volume.from_array(expression).cast("{}")',
}
# The columns that `pad` adds have no expression that could be cast, so the model converts them.
_ADDED_BY_PAD = ("_mask", "_lengths")


def read(folder: Path) -> Model:
    """The model in a folder of the repository."""
    path = folder / "config.pbtxt"
    if not path.is_file():
        raise NotFoundError(
            f"there is no {path}; model= names a folder of the repository whose config.pbtxt lists the model's "
            "inputs and outputs",
            file=str(path),
        )
    config = _pbtxt.read(path)
    try:
        max_batch_size = _integer("max_batch_size", (config.get("max_batch_size") or ["0"])[-1], least=0)
        inputs, outputs = (_tensors(config, role, is_batched=max_batch_size > 0) for role in ("input", "output"))
    except ValueError as error:
        raise DataError(f"{path}: {error}", file=str(path)) from None
    return Model(folder.name, max_batch_size, inputs, outputs)


def fitted(first: Model, second: Model) -> Model:
    """`first` as it has to be declared to feed `second`. Fails where their names, types or dims do not meet."""
    # Triton refuses an ensemble that takes more rows than one of its models.
    first = first._replace(max_batch_size=min(first.max_batch_size or second.max_batch_size, second.max_batch_size))
    outputs = {tensor.name: tensor for tensor in first.outputs}
    wanted = [tensor for tensor in second.inputs if tensor.name in outputs or not tensor.is_optional]
    for tensor in wanted or second.inputs:
        if tensor.name not in outputs:
            raise _missing(tensor, second, list(outputs))
        outputs[tensor.name] = _fitted(outputs[tensor.name], tensor, second)
    for tensor in first.inputs:
        if any(tensor.name == output.name for output in second.outputs):
            raise InvalidError(
                f'"{tensor.name}" is both an input column and an output of the model "{second.name}", which an '
                "ensemble cannot tell apart; give the column another name",
                column=tensor.name,
            )
    return first._replace(outputs=list(outputs.values()))


def _fitted(given: Tensor, wanted: Tensor, model: Model) -> Tensor:
    takes = f'the model "{model.name}" takes "{wanted.name}"'
    if given.data_type == "TYPE_INT64" and given.name.endswith(_ADDED_BY_PAD) and wanted.data_type in NUMBERS:
        given = given._replace(data_type=wanted.data_type)
    if given.data_type != wanted.data_type:
        remedy = "change the expression or the model"
        if given.data_type in NUMBERS and wanted.data_type in NUMBERS:
            example = _CASTS[given.form].format(NUMBERS[wanted.data_type]).replace("bool()", "bool_()")
            remedy = f"cast it, as in {example}"
        message = f"{takes} as {wanted.data_type}, but it is {given.data_type}; {remedy}"
        raise InvalidError(message, column=given.name)
    if given.form == "scalar" and len(wanted.dims) == 1:
        given = given._replace(dims=given.dims[:1])
    if len(given.dims) != len(wanted.dims):
        remedy = "dims include the axis of rows only if the model's max_batch_size is 0"
    elif any(-1 not in sides and sides[0] != sides[1] for sides in zip(given.dims, wanted.dims, strict=True)):
        remedy = "resize or pad it to that shape, in the model's layout"
    else:
        return given
    message = f"{takes} with the dims {model.dims(wanted)}, but it has {model.dims(given)}; {remedy}"
    raise InvalidError(message, column=given.name)


def _missing(wanted: Tensor, model: Model, names: list[str]) -> InvalidError:
    remedy = "give a column that name"
    if struct := next((name.rpartition(".")[0] for name in names if name.endswith(f".{wanted.name}")), None):
        remedy = f'call unnest("{struct}") first'
    elif wanted.name == "attention_mask" and "input_ids" in names:
        remedy = 'call pad({"input_ids": 0}) first, which adds it'
    listed = ", ".join(f'"{name}"' for name in names)
    message = f'the model "{model.name}" takes "{wanted.name}", but the outputs are {listed}; {remedy}'
    return InvalidError(message, column=wanted.name)


def _tensors(config: Message, role: str, *, is_batched: bool) -> list[Tensor]:
    if not config.get(role):
        raise ValueError(f"it lists no {role}; an ensemble needs them written out, with name, data_type and dims")
    tensors = []
    for entry in config[role]:
        name = _text(entry, "name", f"an {role}")
        data_type = _text(entry, "data_type", f'the {role} "{name}"')
        data_type = _BY_NUMBER.get(data_type, data_type)
        if data_type not in _DATA_TYPES:
            raise ValueError(f'the {role} "{name}" has the unknown data_type {data_type!r}')
        dims = [_integer(f'each of the dims of "{name}"', side, least=-1) for side in entry.get("dims", [])]
        if not dims:
            raise ValueError(f'the {role} "{name}" has no dims; an ensemble needs them written out')
        is_optional = entry.get("optional", [])[-1:] in (["true"], ["True"], ["t"], ["1"])
        tensors.append(Tensor(name, data_type, (-1, *dims) if is_batched else tuple(dims), is_optional=is_optional))
    return tensors


def _text(entry: Any, field: str, owner: str) -> str:
    values = entry.get(field) if isinstance(entry, dict) else None
    if not values or not isinstance(values[-1], str):
        raise ValueError(f"{owner} has no {field}")
    return values[-1]


def _integer(what: str, value: Any, *, least: int) -> int:
    try:
        # As in C, a leading 0 means octal.
        number = int(value, 8 if value.startswith("0") and value.isdigit() else 0)
    except (AttributeError, ValueError):
        raise ValueError(f"{what} must be an integer, not {value!r}") from None
    if number < least:
        raise ValueError(f"{what} must be at least {least}, not {number}")
    return number
