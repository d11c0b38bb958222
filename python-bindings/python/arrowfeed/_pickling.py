"""Pickling that takes lambdas and closures along. It is imported on first use, as nothing else needs cloudpickle."""

import io
from typing import Any

import cloudpickle
import pyarrow as pa

from ._arrays import is_varying


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # pyarrow pickles the type of a tensor of variable shape by a name that it cannot read back.
        if isinstance(value, pa.BaseExtensionType) and is_varying(value):
            return _read_type, (pa.schema([("value", value)]).serialize().to_pybytes(),)
        return super().reducer_override(value)


def _read_type(schema: bytes) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(schema)).field(0).type


def dumps(value: object) -> bytes:
    """Bytes that `pickle.loads` reads."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()
