"""Fingerprints a function by all that decides its results, so that the cache can outlive the process.

The user's own code is followed through closures, defaults, globals, classes and modules. Installed code
stands for itself by its name and its file's size and date. A needless miss costs time, but a wrong hit
trains on the wrong data, so anything doubtful gives no fingerprint. Files that a function reads are not seen.
"""

import builtins
import copyreg
import functools
import hashlib
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _bytecode
from ._errors import InvalidError

# Beyond these, hashing would make a lazy verb slow.
_MOST_OBJECTS = 500_000
_MOST_BYTES = 1 << 30

_ATOMS = {type(None), type(...), type(NotImplemented), bool, int, float, complex, str}
# These reach variables by names that the bytecode does not show.
_DYNAMIC = (builtins.eval, builtins.exec, builtins.globals, builtins.__import__, importlib.import_module)
# What Python adds to a class or module: positions, caches, and what other entries already determine.
_BOOKKEEPING = {
    *("__annotate_func__", "__annotations__", "__annotations_cache__", "__builtins__", "__cached__"),
    *("__dataclass_fields__", "__dataclass_params__", "__dict__", "__doc__", "__file__", "__firstlineno__"),
    *("__loader__", "__module__", "__path__", "__slotnames__", "__spec__", "__weakref__", "_abc_impl"),
}


class _Unsure(Exception):
    """Something that the function uses cannot be fingerprinted."""


class Fingerprint:
    """What a function was when it was given to a verb. It runs later, by when its variables may have moved on.

    Attributes:
        digest: Changes whenever the function's results might. None if there can be no such digest.
        names_results: Whether anything is cached under the digest, which makes `check` strict.
    """

    def __init__(self, function: object, *options: str) -> None:
        self.names_results = False
        self.digest: str | None
        hasher = _Hasher()
        try:
            self.digest = hasher.digest((sys.implementation.cache_tag, options, function)).hex()
            self._variables = [(name, read, read()) for name, read in _variables(hasher.functions())]
        except Exception:  # An object that will not be pickled may raise anything.
            self.digest, self._variables = None, []

    def check(self) -> None:
        """Fails if a variable was given another value, so that results would be cached under the wrong name.

        A change within an object is let pass: it looks just like the function's own counter or memo.
        """
        if not self.names_results:
            return
        for index, (name, read, old) in enumerate(self._variables):
            if (new := read()) is old:
                continue
            if not _are_alike(old, new):
                raise InvalidError(
                    f'"{name}" has changed since the function was given to its verb, so its results '
                    "would be cached as those of the old value; make the dataset again, or bind the value "
                    "with functools.partial or a default argument"
                )
            self._variables[index] = (name, read, new)


def _are_alike(old: object, new: object) -> bool:
    try:
        return _Hasher().digest(old) == _Hasher().digest(new)
    except Exception:
        return False


def _variables(functions: list[types.FunctionType]) -> Iterator[tuple[str, Callable[[], object]]]:
    """The variables that the user's functions read and do not assign themselves, each with a way to read it."""
    own = [each for each in functions if not _installed(sys.modules.get(each.__globals__.get("__name__", "")))]
    assigned = {variable for function in own for variable in _bytecode.assigned(function.__code__)}
    for function in own:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for reference in _bytecode.references(function.__code__):
            name = reference.name
            read: Callable[[], object]
            if reference.scope == "import" or (reference.scope, name) in assigned:
                continue
            if reference.scope == "global":
                read = functools.partial(function.__globals__.get, name)
            elif name in cells:
                read = functools.partial(getattr, cells[name], "cell_contents")
            else:
                continue
            yield name, read
            for attribute in reference.attributes:
                module = read()
                if not isinstance(module, types.ModuleType) or _installed(module):
                    break
                if assigned & {("global", attribute), ("attribute", attribute)}:
                    break
                name, read = f"{name}.{attribute}", functools.partial(vars(module).get, attribute)
                yield name, read


class _Hasher:
    def __init__(self) -> None:
        # Each value is kept, so that its id is not reused.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._depth = 0
        self._bytes = 0

    def functions(self) -> list[types.FunctionType]:
        """The Python functions met so far."""
        return [value for value, _ in self._seen.values() if type(value) is types.FunctionType]

    def digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return _hash(repr(value).encode())
        if type(value) in (bytes, memoryview):
            self._bytes += len(value)
            if self._bytes > _MOST_BYTES:
                raise _Unsure
            return _hash(b"bytes:", value)
        if id(value) not in self._seen:
            if len(self._seen) > _MOST_OBJECTS:
                raise _Unsure
            # A cycle meets this mark, which says how far up it leads.
            self._seen[id(value)] = (value, _hash(b"cycle:%d" % self._depth))
            self._depth += 1
            digests = list(map(self.digest, _parts(value)))
            self._depth -= 1
            if isinstance(value, set | frozenset):
                digests.sort()
            self._seen[id(value)] = (value, _hash(type(value).__name__.encode(), b":", *digests))
        return self._seen[id(value)][1]


def _hash(*pieces: bytes) -> bytes:
    state = hashlib.sha256()
    for piece in pieces:
        state.update(piece)
    return state.digest()


def _parts(value: Any) -> Iterator[object]:
    """What the value is made of."""
    kind = type(value)
    if kind in (list, tuple):
        yield from [repr(value)] if _ATOMS.issuperset(map(type, value)) else value
    elif kind in (set, frozenset):
        yield from value
    elif kind in (dict, types.MappingProxyType):
        yield from (list(value), list(value.values()))
    elif value is os.environ or any(value is dynamic for dynamic in _DYNAMIC):
        raise _Unsure
    elif kind is types.CodeType:
        yield from _bytecode.behaviour(value)
    elif isinstance(value, types.ModuleType):
        yield _installed(value) or _members(value)
    elif name := _installed_name(value):
        yield name
    elif kind is types.FunctionType:
        yield from _function_parts(value)
    elif isinstance(value, type):
        yield from (value.__name__, kind, value.__bases__, _members(value))
    elif kind is types.MethodType:
        yield from (value.__func__, value.__self__)
    elif kind in (staticmethod, classmethod):
        yield value.__func__
    elif kind is property:
        yield from (value.fget, value.fset)
    elif kind is functools.cached_property:
        yield value.func
    elif kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        yield from (str(value.dtype), value.shape, value.ravel().view(np.uint8).data)
    elif "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        # A pickled tensor holds its address.
        raw = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
        yield from (str(value.dtype), tuple(value.shape), raw.numpy())
    else:
        yield from _pickled_parts(value)


def _pickled_parts(value: Any) -> Iterator[object]:
    reducer: Any = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    yield type(value)
    if isinstance(reduced, str):
        # Pickled by name, which says nothing of the content, unless it only wraps a function as `lru_cache` does.
        yield value.__wrapped__
    else:
        yield from reduced[:3]
        yield from (None if items is None else list(items) for items in reduced[3:5])


def _function_parts(function: types.FunctionType) -> Iterator[object]:
    code = function.__code__
    yield from (code, function.__defaults__, function.__kwdefaults__, vars(function))
    closure = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
    if home := _installed(sys.modules.get(function.__globals__.get("__name__", ""))):
        # A library made this function, as a decorator does: the user's part is in the closure.
        yield from (home, closure)
        return
    used = set()
    for reference in _bytecode.references(code):
        if reference.scope == "import":
            # What is read from a local module does not show as a reference.
            names = {name for part in _bytecode.with_nested(code) for name in part.co_names}
            if reference.name.partition(".")[0] in ("os", "sys") and names & {"argv", "environ", "getenv"}:
                raise _Unsure
            yield _imported(reference.name)
        elif reference.scope == "global":
            yield _resolved(
                reference, function.__globals__ if reference.name in function.__globals__ else vars(builtins)
            )
        elif reference.name in closure:
            used.add(reference.name)
            yield _resolved(reference, closure)
    yield {name: value for name, value in closure.items() if name not in used}


def _resolved(reference: _bytecode.Reference, scope: dict[str, Any]) -> object:
    """The value referred to. Of a module, only the attribute that is read counts."""
    # A global that is not defined yet raises here, rightly: it could turn out to be anything.
    value = scope[reference.name]
    for attribute in reference.attributes:
        if isinstance(value, type) and attribute in ("__annotations__", "__doc__"):
            return value, getattr(value, attribute)
        if not isinstance(value, types.ModuleType):
            break
        value = getattr(value, attribute)
    if value is os.environ or value is os.getenv:
        if reference.argument is None:
            raise _Unsure
        return os.environ.get(reference.argument)
    return value


def _imported(name: str) -> str:
    """What an import inside a function brings. The user's own module would have to be run to be seen."""
    spec = importlib.util.find_spec(name.partition(".")[0]) if name else None
    if spec is None or spec.origin is None or not (stamp := _stamp(spec.origin)):
        raise _Unsure
    return stamp


def _members(holder: object) -> dict[str, object]:
    return {name: value for name, value in sorted(vars(holder).items()) if name not in _BOOKKEEPING}


def _installed_name(value: Any) -> str | None:
    """The name of an installed class or function, or None for anything else."""
    if isinstance(value, np.ufunc):
        is_numpys = vars(np).get(value.__name__) is value
        return f"{_installed(np)} {value.__name__}" if is_numpys else None
    if not callable(value) or not isinstance(name := getattr(value, "__qualname__", None), str):
        return None
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if not (stamp := _installed(module)):
        return None
    if isinstance(value, type):
        # Classes written in C, such as that of functions, often cannot be reached by their names.
        is_fixed = not value.__flags__ & (1 << 9)  # Py_TPFLAGS_HEAPTYPE
    else:
        is_fixed = isinstance(value, types.BuiltinFunctionType) and isinstance(value.__self__, types.ModuleType | None)
    found = functools.reduce(lambda holder, part: getattr(holder, part, None), name.split("."), module)
    return f"{stamp} {name}" if is_fixed or found is value else None


def _installed(module: types.ModuleType | None) -> str | None:
    """The name and stamp of a module of Python or of an installed package, or None for the user's own."""
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return None
    package = sys.modules.get(module.__name__.partition(".")[0], module)
    origin = vars(module).get("__file__") or getattr(package.__spec__, "origin", None)
    stamp = _stamp(origin) if origin else None
    return stamp and f"{module.__name__} {stamp}"


@functools.cache
def _stamp(origin: str) -> str | None:
    if origin in ("built-in", "frozen"):
        return sys.version
    path = Path(origin)
    if {"site-packages", "dist-packages"}.intersection(path.parts) or path.is_relative_to(Path(__file__).parent):
        # A version number would miss a package of the user's that was installed again with changes.
        status = path.stat()
        return f"{status.st_size} {status.st_mtime_ns}"
    return sys.version if path.is_relative_to(sysconfig.get_path("stdlib")) else None
