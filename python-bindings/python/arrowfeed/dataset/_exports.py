"""A dataset as the dataset class of a framework, which is imported only then."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from .. import _arguments
from .._errors import InvalidError
from .._imports import require
from ..loader._options import LoaderOptions
from ._batching import BatchingVerbs

if TYPE_CHECKING:
    from ..integrations.torch._dataset import TorchDataset


class Exports(BatchingVerbs):
    """The part of `Dataset` for code that wants its framework's own class. `loader` is faster."""

    __slots__ = ()

    def to_torch(self) -> TorchDataset:
        """A map-style `torch.utils.data.Dataset`, for code that builds its own `DataLoader`.

        An item is a dict in which numbers, and lists of them, are tensors. After `batch` an item is a whole batch, for
        `DataLoader(batch_size=None)`. It is never sharded: that is left to the sampler. It works in forked and
        spawned workers, and its `set_epoch` reaches persistent ones.
        """
        require("torch", "to_torch()")
        from ..integrations.torch._dataset import TorchDataset

        return TorchDataset(self)

    def to_tensorflow(
        self,
        *,
        epoch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "pad", "uneven"] = "drop",
        seed: int | None = None,
        threads: int | None = None,
        prefetch: str | int | None = None,
        on_error: Literal["raise", "replace"] = "raise",
    ) -> Any:
        """A `tf.data.Dataset` of known cardinality, whose elements are dicts: batches after `batch`, else rows.

        Each pass over it is the next epoch. Unpadded lists are ragged tensors in a batch. The options are those of
        `loader`, and `epoch` is that of the first pass.
        """
        require("tensorflow", "to_tensorflow()")
        from ..integrations import _tensorflow

        epoch = _arguments.integer("epoch", epoch)
        options = LoaderOptions("numpy", rank, world_size, remainder, seed, threads, prefetch, on_error, on_host=True)
        if self._native.batch_size() is not None:
            return _tensorflow.dataset(self, None, epoch, options)
        return _tensorflow.dataset(self.batch(_tensorflow.ROWS_AT_A_TIME), self, epoch, options)

    def to_ray(self) -> Any:
        """A lazy Ray Dataset of epoch 0, in order, for Ray Data's sorts, joins and group-bys. `from_ray` leads back.

        Ray's workers read and compute the rows, so each node needs arrowfeed and the same files. This process only
        counts the rows, which runs any filter, and computes the first few to estimate their size. Dictionaries and
        views become plain types, and bfloat16 becomes float32.
        """
        if self._native.batch_size() is not None:
            raise InvalidError("a Ray Dataset holds rows, not batches; call to_ray() before batch()")
        require("ray.data", "to_ray()")
        from ..integrations.ray._data_source import read

        return read(self)
