"""Training's expressions as a function of a batch, for inference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from .. import _arguments, _native
from .._arguments import PathLike
from .._errors import ColumnError, InvalidError, RowFailure
from .._ragged import Ragged
from ..expr._expr import Expr
from ..loader import _collate, _frameworks
from ..values._conform import Conformer
from ..values._types import CONVERSION_ERRORS
from ._batching import checked_padding
from ._mapping import native_columns

_FRAMEWORKS = tuple(name for name in _frameworks.NAMES if name != "cupy")


class Compiled:
    """Expressions that were planned once. Made by `compile` or `load_compiled`.

    Calling it gives the tensors that a loader would give for the same rows. Any number of threads may call it at once.
    """

    def __init__(self, native: _native.Compiled) -> None:
        """Private: call `compile` or `load_compiled`."""
        self._native = native
        self._input_schema: pa.Schema = native.input_schema()
        self._schema: pa.Schema = native.schema()
        self._conformers = {field.name: Conformer(field) for field in self._input_schema}
        self._runners: dict[str, Callable[[pa.RecordBatch], Any]] = {}

    @property
    def input_schema(self) -> pa.Schema:
        """The columns that it reads. A batch may have others too."""
        return self._input_schema

    @property
    def schema(self) -> pa.Schema:
        """The columns that it gives."""
        return self._schema

    def __call__(
        self,
        batch: Mapping[str, Any] | pa.RecordBatch | pa.Table,
        framework: Literal["numpy", "torch", "jax", "tensorflow", "paddle", "arrow"] = "numpy",
    ) -> Any:
        """The results for a batch: a dict with a list or an array for each column, or Arrow data.

        Args:
            batch: The rows. A single one is a batch of one, as in `{"text": ["hello"]}`.
            framework: The form of the results, as in `Dataset.loader`.
        """
        run = self._runners.get(framework) if isinstance(framework, str) else None
        run = run or self._runners.setdefault(framework, self._runner(_arguments.string("framework", framework)))
        return run(batch if isinstance(batch, pa.RecordBatch) else self._as_arrow(batch))

    def unnest(self, column: str, *, prefix: str = "") -> Compiled:
        """Replaces a struct among the results by its fields, as `Dataset.unnest` does."""
        return Compiled(self._native.unnest(_arguments.string("column", column), _arguments.string("prefix", prefix)))

    def pad(
        self,
        pad: Mapping[str, float],
        *,
        pad_to: int | None = None,
        pad_multiple: int = 1,
        pad_side: Literal["right", "left"] = "right",
        masks: Mapping[str, str] | None = None,
        lengths: Mapping[str, str] | None = None,
    ) -> Compiled:
        """Pads and masks the results of each call. The arguments are those of `Dataset.batch`."""
        return Compiled(self._native.pad(checked_padding(pad, pad_to, pad_multiple, pad_side, masks, lengths)))

    def save(self, path: PathLike) -> None:
        """Saves it, with its tokenizers, as one JSON file that Python and Rust both load."""
        self._native.save(_arguments.path("path", path))

    def export_triton(
        self,
        repository: PathLike,
        name: str = "preprocess",
        *,
        max_batch_size: int = 64,
        model: str | None = None,
        ensemble: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes it as a model for the Python back end of Triton Inference Server.

        Args:
            repository: The folder of Triton's models.
            name: The name of the new model.
            max_batch_size: The most rows in a request.
            model: Your own model in the repository. Then an ensemble is written too, which feeds it the results.
            ensemble: The name of that ensemble.
            overwrite: Whether to replace folders of those two names that were edited, or that something else wrote.
        """
        from ..integrations.triton import _export

        _export.export(
            self._native,
            repository,
            name,
            max_batch_size=max_batch_size,
            model=model,
            ensemble=ensemble,
            overwrite=overwrite,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._native.to_json(),)

    def __repr__(self) -> str:
        return f"Compiled({self._input_schema.names} -> {self._schema.names})"

    def _runner(self, framework: str) -> Callable[[pa.RecordBatch], Any]:
        if _arguments.choice("framework", framework, _FRAMEWORKS) == "arrow":
            return self._native.arrow
        arrays = self._native.arrays
        convert = _frameworks.array_converter(framework)
        other = partial(_collate.convert_column, schema=self._schema, convert=convert)
        finish = _frameworks.batch_converter(framework, self._schema) or (lambda batch: batch)
        return lambda batch: finish(arrays(batch, convert, Ragged, other))

    def _as_arrow(self, batch: object) -> pa.RecordBatch:
        if isinstance(batch, pa.Table):
            return pa.RecordBatch.from_arrays(
                [column.combine_chunks() for column in batch.columns], schema=batch.schema
            )
        if not isinstance(batch, Mapping):
            raise _arguments.wrong_type("the batch", "a dict of columns, or a pyarrow RecordBatch or Table", batch)
        if not self._conformers:
            return _only_rows(batch)
        columns = {name: self._column(name, batch) for name in self._conformers}
        _arguments.require_equal_lengths("the columns", columns)
        return pa.RecordBatch.from_arrays(list(columns.values()), schema=self._input_schema)

    def _column(self, name: str, batch: Mapping[str, Any]) -> pa.Array:
        if name not in batch:
            raise ColumnError(f'the batch has no column "{name}"; it needs {self._input_schema.names}', column=name)
        values = _sequence(name, batch[name])
        try:
            return self._conformers[name](values)
        except RowFailure as failure:
            problem, row = f'row {failure.index}, column "{name}": this value', failure.index
        except CONVERSION_ERRORS as error:
            problem, row = f'column "{name}" ({error})', None
        type_ = self._input_schema.field(name).type
        raise InvalidError(f"{problem} does not fit {type_}; convert it, or compile for its type", row=row, column=name)


def _sequence(name: str, values: Any) -> Any:
    if type(values) is not list and (
        isinstance(values, str | bytes | bytearray | Mapping | Set)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) == 0
    ):
        raise _arguments.wrong_type(f'column "{name}"', "a list or an array, even for one row", values)
    return values


def _only_rows(batch: Mapping[str, Any]) -> pa.RecordBatch:
    """A batch for expressions that read no column, and need only the number of rows."""
    lengths = {name: len(_sequence(name, values)) for name, values in batch.items()}
    if len(set(lengths.values())) != 1:
        raise InvalidError(f"the batch needs columns of the same length, but has {lengths}")
    return pa.record_batch({"rows": pa.nulls(max(lengths.values()))})


def compile(
    schema: pa.Schema | Mapping[str, Any], /, *, seed: int | None = None, **columns: Expr | str | float
) -> Compiled:
    """Plans expressions once, into a function of a batch with little work for each call.

    Args:
        schema: The columns of the batches: the `schema` of a dataset, or a dict of types such as `{"text": "string"}`.
        seed: Allows random operators, which are otherwise refused. Row i of each call then draws as row i of a table
            does in epoch 0 of a loader with this seed.
        columns: The results, from expressions or SQL strings as in `Dataset.map`.
    """
    seed = None if seed is None else _arguments.seed(seed)
    for name, value in columns.items():
        if callable(value):
            raise InvalidError(f"{name}= takes an expression; a function of your own cannot be compiled or saved")
    return Compiled(_native.Compiled(_arguments.schema("schema", schema), seed, native_columns(columns)))


def load_compiled(path: PathLike) -> Compiled:
    """Loads what `Compiled.save` wrote, in Python or in Rust. It runs no code from the file, and needs no network."""
    return Compiled(_native.Compiled.load(_arguments.path("path", path)))


def _unpickled(json: str) -> Compiled:
    return Compiled(_native.Compiled.from_json(json))
