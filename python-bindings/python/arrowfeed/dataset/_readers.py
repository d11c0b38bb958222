"""Reading a dataset without a loader: by index, as a printed table, or as another library's object."""

from __future__ import annotations

import importlib
import shutil
import sys
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex, overload

import pyarrow as pa

from .. import _arguments, _reading
from .._dataset_base import DatasetBase
from .._errors import InvalidError
from ..loader._loader import Loader
from ..loader._options import whole_epoch
from ..values import _json_values
from ..values._arrays import to_rows, to_values
from ..values._types import was_lists

# Python objects are many times the size of their Arrow values, so few exist at once.
_ROWS_AT_A_TIME = 256


class Readers(DatasetBase):
    """The part of `Dataset` that gives the rows of epoch 0."""

    __slots__ = ()

    def __len__(self) -> int:
        """The rows, or the batches after `batch`. The first call runs any filter."""
        return self._native.len()

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, key: str | slice | Iterable[int]) -> Any: ...

    def __getitem__(self, key: Any) -> Any:
        """Reads from epoch 0.

        `ds[i]` is a dict, `ds[a:b]` and `ds[[i, j]]` are a `pyarrow.Table`, and `ds["name"]` is a
        `pyarrow.ChunkedArray`.
        """
        is_batched = self._native.batch_size() is not None
        if isinstance(key, str):
            _arguments.require_columns([key], self.schema)
            return _reading.scan_all(self._native if is_batched else self._then("select", [key])._native).column(key)
        if isinstance(key, slice):
            positions = range(len(self))
            try:
                key = positions[key]
            except (TypeError, ValueError):
                raise InvalidError("a slice must be of integers, with a step that is not 0") from None
        if isinstance(key, Iterable) and getattr(key, "ndim", 1) != 0:
            return _reading.take(self._native, key)
        index = _arguments.position("index", key, len(self), "batches" if is_batched else "rows")
        if is_batched:
            return Loader(self, whole_epoch()).batch_at(index)
        (batch,) = (batch for batch in self._native.take(_arguments.indices([index], self._native.len)) if len(batch))
        return to_rows(batch)[0]

    def __getitems__(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        """How PyTorch's `DataLoader` asks for rows. It would get epoch 0 on every pass, so epochs must not differ."""
        if self._native.varies_by_epoch():
            raise InvalidError("a DataLoader would read the same order and random draws in each epoch; use to_torch()")
        return [self[index] for index in indices]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """All of epoch 0, whatever the ranks, as dicts of Python values, or of NumPy arrays after `batch`."""
        if self._native.batch_size() is not None:
            return iter(Loader(self, whole_epoch()))
        return (
            row
            for chunk in self._native.scan()
            for start in range(0, chunk.num_rows, _ROWS_AT_A_TIME)
            for row in to_rows(chunk.slice(start, _ROWS_AT_A_TIME))
        )

    def head(self, n: int = 5) -> pa.Table:
        """The first `n` rows."""
        return _reading.head(self._native, _arguments.integer("head", n))

    def show(self, n: int = 10) -> None:
        """Prints the first `n` rows as a table that fits the terminal."""
        text = self._native.show(_arguments.integer("the number of rows to show", n), _width())
        # A console that lacks some character should still show the rest.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.rstrip("\n").encode(encoding, "replace").decode(encoding))

    def __repr__(self) -> str:
        """The columns, and the first rows if they are cheap: a debugger calls this, so it runs no function or pass."""
        return self._native.glance(False, _width())

    def _repr_html_(self) -> str:
        """As `repr`, for a notebook."""
        return self._native.glance(True, _width())

    def explain(self, analyze: bool = False, *, plans: bool = False) -> str:
        """Says which rows are read in what order, how each column is read, and what will be cached.

        Args:
            analyze: Whether to run the plan too, and add what was measured.
            plans: Whether to add the steps as written and as optimized, and DataFusion's plan of each query.
        """
        steps = [self._native.explain_plans()] if _arguments.flag("plans", plans) else []
        return "\n".join([self._native.explain(_arguments.flag("analyze", analyze)), *steps])

    def to_arrow(self) -> pa.Table:
        """All rows of epoch 0."""
        return _reading.scan_all(self._native)

    def to_pandas(self) -> Any:
        """All rows of epoch 0 as a pandas frame. Integers with nulls stay integers, and chats are as in rows."""
        table = self.to_arrow()
        frame = table.to_pandas(integer_object_nulls=True)
        for field, column in zip(table.schema, table.columns, strict=True):
            if _json_values.holds_json(field) or _json_values.holds_chat(field.type) or was_lists(field):
                values = [value for chunk in column.chunks for value in to_values(chunk, field)]
                frame[field.name] = importlib.import_module("pandas").Series(values, dtype=object)
        return frame

    def to_polars(self) -> Any:
        """All rows of epoch 0 as a Polars frame."""
        return importlib.import_module("polars").from_arrow(self.to_arrow(), rechunk=False)

    def to_huggingface(self) -> Any:
        """All rows of epoch 0 as a Hugging Face `Dataset`. Named classes are a `ClassLabel`.

        Tensors are lists, unless they were read from an `Array2D` or the like.
        """
        from ..integrations.huggingface import _datasets

        return _datasets.dataset(self.to_arrow)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams epoch 0 to any library that takes the Arrow PyCapsule interface."""
        schema = self.schema
        reader = pa.RecordBatchReader.from_batches(schema, _reading.in_schema(self._native.scan(), schema))
        return reader.__arrow_c_stream__(requested_schema)


def _width() -> int:
    return shutil.get_terminal_size((120, 24)).columns
