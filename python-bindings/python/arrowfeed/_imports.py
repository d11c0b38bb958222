"""Optional libraries, which are slow to import and may be absent."""

import importlib
import sys
from typing import Any

from ._errors import InvalidError

# The modules that pip knows by another name.
_PACKAGES = {"paddle": "paddlepaddle", "cupy": "cupy-cuda12x", "ray.data": '"ray[data]"'}


def require(module: str, needed_by: str) -> Any:
    """Imports a module, or fails with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = _PACKAGES.get(module, module)
        raise InvalidError(f"{needed_by} cannot import {module} ({error}): pip install {package}") from error


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance` without the import: nothing is an instance of a class whose module was never imported."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
