"""The loader that a training loop iterates over."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _arguments, _collate
from ._errors import InvalidError
from ._ragged import Ragged

if TYPE_CHECKING:
    from ._dataset import Dataset


class Loader:
    """Batches prepared ahead of the trainer on a pool of threads. Made by `Dataset.loader`.

    Each `iter(loader)` starts the next epoch, from 0. Batches stay valid after the loader is gone.
    """

    def __init__(self, dataset: Dataset, framework: str, threads: int | None, prefetch: str | int | None) -> None:
        """Private: call `Dataset.loader`."""
        self._framework = _arguments.choice("framework", framework, ("numpy", "torch", "arrow"))
        self._convert = _torch_from_numpy() if framework == "torch" else None
        self._native = dataset._native.loader(
            None if threads is None else _arguments.integer("threads", threads, least=1, most=4096),
            _arguments.size("prefetch", prefetch),
        )
        self._other = partial(_collate.other, schema=dataset.schema, convert=self._convert)
        self._arguments = (dataset, framework, threads, prefetch)
        self._next_epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the one that the next `iter(loader)` starts."""
        self._next_epoch = _arguments.integer("epoch", epoch)

    def __iter__(self) -> Iterator[Any]:
        # The native iterator is handed over bare, so that no Python runs for each batch.
        epoch = self._next_epoch
        batches: Iterator[Any]
        if self._framework == "arrow":
            batches = self._native.arrow_epoch(epoch)
        else:
            batches = self._native.array_epoch(epoch, self._convert, Ragged, self._other)
        self._next_epoch = epoch + 1
        return batches

    def __len__(self) -> int:
        """The number of batches in each epoch."""
        return self._native.len()

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, self._arguments, {"_next_epoch": self._next_epoch}

    def __repr__(self) -> str:
        return f"Loader(framework={self._framework!r}, next_epoch={self._next_epoch})"


def _torch_from_numpy() -> _collate.Convert:
    try:
        import torch
    except ImportError as error:
        raise InvalidError('framework="torch" needs PyTorch: pip install torch') from error
    convert: _collate.Convert = torch.from_numpy
    return convert
