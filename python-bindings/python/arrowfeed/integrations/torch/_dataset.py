"""A dataset for PyTorch's own `DataLoader`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, SupportsIndex

import pyarrow as pa
import torch

from ... import _arguments, _native
from ..._dataset_base import DatasetBase
from ..._errors import RowIndexError
from ..._ragged import Ragged
from ...loader import _collate, _frameworks
from ._epoch import SharedEpoch


class TorchDataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """The rows of one epoch, or its batches after `batch`, by index. Made by `Dataset.to_torch`."""

    def __init__(self, dataset: DatasetBase) -> None:
        """Private: call `Dataset.to_torch`."""
        # Counting builds any index or cache here, rather than in every worker.
        length = dataset._native.len()
        self.__setstate__((dataset, length, SharedEpoch(length, varies=dataset._native.varies_by_epoch())))

    def __getstate__(self) -> tuple[DatasetBase, int, SharedEpoch]:
        return self._dataset, self._length, self._epoch

    def __setstate__(self, state: tuple[DatasetBase, int, SharedEpoch]) -> None:
        self._dataset, self._length, self._epoch = state
        self._schema = self._dataset.schema
        self._finish = _frameworks.batch_converter("torch", self._schema) or dict
        self._batches: _native.Loader | None = None
        if self._dataset._native.batch_size() is not None:
            self._batches = self._dataset._native.loader(None, None, rank=0, world_size=1, on_host=True)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of `shuffle` and the random draws, here and in all workers. Call it before `iter`.

        Until it is first called, each pass of a `DataLoader` is the next epoch, or fails where that is not safe.
        """
        self._epoch.set(_arguments.integer("epoch", epoch), sys._getframe(1))

    def __len__(self) -> int:
        self._epoch.on_length(sys._getframe(1))
        return self._length

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        return self.__getitems__([_arguments.integer("an index", index, least=-(2**63))])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        """Several items in one read, which is how a `DataLoader` asks for them."""
        wanted = _arguments.indices(indices, self.__len__)
        positions = wanted.column(0).to_pylist()
        if positions and max(positions) >= self._length:
            raise RowIndexError(f"index {max(positions)} is out of range for a length of {self._length}")
        epoch = self._epoch.for_reading(self, len(positions))
        if self._batches is None:
            chunks = self._dataset._native.take(wanted, epoch)
            return [row for chunk in chunks for row in _split(self._finish(_columns(chunk)), chunk.num_rows)]
        other = partial(_collate.convert_column, schema=self._schema, convert=torch.from_numpy)
        batches = (self._batches.arrays_at(step, Ragged, other, epoch, torch.from_numpy) for step in positions)
        return [self._finish(batch) for batch in batches]

    def __repr__(self) -> str:
        return f"TorchDataset(columns={self._schema.names}, length={self._length}, epoch={int(self._epoch)})"


def _columns(chunk: pa.RecordBatch) -> dict[str, Any]:
    return {
        field.name: _collate.convert_column(column, pa.schema([field]), torch.from_numpy)
        for field, column in zip(chunk.schema, chunk.columns, strict=True)
    }


def _split(column: Any, rows: int) -> Sequence[Any]:
    """A value for each row. Single numbers stay tensors: the default collate makes float64 of Python's floats."""
    if isinstance(column, dict):
        fields = {name: _split(field, rows) for name, field in column.items()}
        return [{name: field[row] for name, field in fields.items()} for row in range(rows)]
    if isinstance(column, Ragged):
        column = column.values.split(column.offsets.diff().tolist()) if rows else []
    return list(column)
