"""Finds what a function's code refers to outside itself."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Literal, NamedTuple

_PADDING = {"EXTENDED_ARG", "KW_NAMES", "NOP", "PUSH_NULL"}
_PLAIN_LOADS = {"LOAD_CONST", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL", "LOAD_SMALL_INT"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}


class Reference(NamedTuple):
    """A use such as `config.paths.get("root")`.

    Attributes:
        scope: Where `name` is looked up.
        name: The variable, or the imported module, which is empty for a relative import.
        attributes: The attributes that are read from it at once.
        argument: The string constant that it is called or indexed with, if there is one.
    """

    scope: Literal["global", "closure", "import"]
    name: str
    attributes: tuple[str, ...] = ()
    argument: str | None = None


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def _text_argument(steps: list[dis.Instruction]) -> str | None:
    """The constant that `steps` start with, unless it may be only the start of an argument, as in `f"KEY_{n}"`."""
    first = steps[0].argval if steps[0].opname == "LOAD_CONST" else None
    if not isinstance(first, str):
        return None
    count, after = next(pair for pair in enumerate(steps) if pair[1].opname not in _PLAIN_LOADS)
    is_indexed = count == 1 and (after.opname == "BINARY_SUBSCR" or after.argrepr == "[]")
    return first if is_indexed or ("CALL" in after.opname and after.arg == count) else None


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def references(code: CodeType) -> Iterator[Reference]:
    """The references of this code and of all code nested in it, in the order written."""
    steps = _steps(code)
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            is_relative = steps[at - 2].argval != 0
            yield Reference("import", "" if is_relative else step.argval)
        elif step.opname in _GLOBAL_LOADS or step.opname == "LOAD_DEREF":
            end = at + 1
            while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                end += 1
            yield Reference(
                "global" if step.opname in _GLOBAL_LOADS else "closure",
                step.argval,
                tuple(load.argval for load in steps[at + 1 : end]),
                _text_argument(steps[end:]),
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


def assigned(code: CodeType) -> Iterator[tuple[str, str]]:
    """The outer variables that the code, or code inside it, assigns, each after its scope.

    Also the attributes of anything but a local variable, in the scope "attribute".
    """
    for part in with_nested(code):
        for before, step in pairwise(_steps(part)):
            kind = step.opname.removeprefix("STORE_").removeprefix("DELETE_")
            if kind == "GLOBAL":
                yield "global", step.argval
            elif kind == "DEREF" and step.argval in code.co_freevars:
                yield "closure", step.argval
            elif kind == "ATTR" and "LOAD_FAST" not in before.opname:
                yield "attribute", step.argval
