"""Finds what a function's code refers to outside itself."""

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

_PADDING = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}


class Reference(NamedTuple):
    """A use such as `config.paths.get("root")`.

    Attributes:
        scope: Where `name` is looked up.
        name: The variable, or the imported module, which is empty for a relative import.
        attributes: The attributes that are read from it at once.
        argument: The string constant that comes next, if one does.
    """

    scope: Literal["global", "closure", "import"]
    name: str
    attributes: tuple[str, ...] = ()
    argument: str | None = None


def references(code: CodeType) -> Iterator[Reference]:
    """The references of this code and of all code nested in it, in the order written."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            is_relative = steps[at - 2].argval != 0
            yield Reference("import", "" if is_relative else step.argval)
        elif step.opname in _GLOBAL_LOADS or step.opname == "LOAD_DEREF":
            end = at + 1
            while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                end += 1
            is_text = steps[end].opname == "LOAD_CONST" and isinstance(steps[end].argval, str)
            yield Reference(
                "global" if step.opname in _GLOBAL_LOADS else "closure",
                step.argval,
                tuple(load.argval for load in steps[at + 1 : end]),
                steps[end].argval if is_text else None,
            )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from references(constant)


def behaviour(code: CodeType) -> tuple[object, ...]:
    """The parts of the code that decide what it does, so neither its file nor its line numbers."""
    return (
        code.co_code,
        code.co_consts,
        code.co_names,
        (code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags),
        getattr(code, "co_exceptiontable", b""),
    )


def assigned(code: CodeType) -> Iterator[str]:
    """The outer variables that the code, or code inside it, assigns; and the attributes, each after a dot."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"):
            yield instruction.argval
        elif instruction.opname in ("STORE_ATTR", "DELETE_ATTR"):
            yield f".{instruction.argval}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from assigned(constant)
