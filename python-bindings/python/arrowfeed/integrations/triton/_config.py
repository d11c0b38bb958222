"""The config.pbtxt of the exported model and of its ensemble."""

from collections.abc import Iterable
from typing import NamedTuple

from ._pbtxt import quoted
from ._tensors import Tensor

# A later export knows the folder by this first line, so it must never change.
MARK = "# Exported by arrowfeed."
_HEADER = f"{MARK} The next export replaces this folder, unless it was edited."


class Model(NamedTuple):
    """What a model shows of itself. With a `max_batch_size` of 0, Triton knows of no axis of rows."""

    name: str
    max_batch_size: int
    inputs: list[Tensor]
    outputs: list[Tensor]

    def dims(self, tensor: Tensor) -> list[int]:
        """As the configuration has them."""
        return list(tensor.dims[1:] if self.max_batch_size else tensor.dims)


def of_model(model: Model) -> str:
    """For the Python back end. Requests run one by one, so dynamic batching would only make them wait."""
    return _text(model, 'backend: "python"', ["instance_group [", "  { kind: KIND_CPU, count: 1 }", "]"])


def of_ensemble(name: str, first: Model, second: Model) -> str:
    """For the ensemble that gives the outputs of `first` to the inputs of `second` that have their names."""
    ensemble = Model(name, first.max_batch_size, first.inputs, second.outputs)
    outer = {tensor.name for tensor in (*ensemble.inputs, *ensemble.outputs)}
    passed = [tensor.name for tensor in first.outputs if any(tensor.name == each.name for each in second.inputs)]
    # An ensemble has one set of names for all its tensors, and an output is often named as its input is.
    prefix = f"{first.name}/"
    while any(prefix + each in outer for each in passed):
        prefix += "/"
    between = {each: prefix + each for each in passed}
    steps = [*_step(first, _same(first.inputs), between), *_step(second, between, _same(second.outputs))]
    return _text(ensemble, 'platform: "ensemble"', ["ensemble_scheduling {", *steps, "}"])


def _same(tensors: Iterable[Tensor]) -> dict[str, str]:
    return {tensor.name: tensor.name for tensor in tensors}


def _step(model: Model, inputs: dict[str, str], outputs: dict[str, str]) -> list[str]:
    maps = [
        f"    {role}_map {{ key: {quoted(in_model)}, value: {quoted(in_ensemble)} }}"
        for role, names in (("input", inputs), ("output", outputs))
        for in_model, in_ensemble in names.items()
    ]
    return ["  step {", f"    model_name: {quoted(model.name)}", "    model_version: -1", *maps, "  }"]


def _text(model: Model, kind: str, rest: list[str]) -> str:
    lines = [_HEADER, f"name: {quoted(model.name)}", kind, f"max_batch_size: {model.max_batch_size}"]
    for role, tensors in (("input", model.inputs), ("output", model.outputs)):
        listed = (
            f"  {{ name: {quoted(tensor.name)}, data_type: {tensor.data_type}, dims: {model.dims(tensor)} }}"
            for tensor in tensors
        )
        lines += [f"{role} [", ",\n".join(listed), "]"]
    return "\n".join([*lines, *rest, ""])
