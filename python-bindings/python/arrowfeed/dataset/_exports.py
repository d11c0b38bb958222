"""A dataset as the dataset class of a framework, which is imported only then."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Literal, cast

from .. import _arguments
from .._errors import InvalidError
from ._base import Base

if TYPE_CHECKING:
    from ..integrations.torch._dataset import TorchDataset
    from ._dataset import Dataset


class Exports(Base):
    """The part of `Dataset` for code that wants its framework's own class. `loader` is faster."""

    __slots__ = ()

    def to_torch(self) -> TorchDataset:
        """A map-style `torch.utils.data.Dataset`, for code that builds its own `DataLoader`.

        An item is a dict in which numbers, and lists of them, are tensors. After `batch` an item is a whole batch, for
        `DataLoader(batch_size=None)`. It is never sharded: that is left to the sampler. It works in forked and
        spawned workers, and its `set_epoch` reaches persistent ones.
        """
        require("to_torch()", "torch")
        from ..integrations.torch._dataset import TorchDataset

        return TorchDataset(cast("Dataset", self))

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
        require("to_tensorflow()", "tensorflow")
        from ..integrations._tensorflow import dataset

        ranks = {"rank": rank, "world_size": world_size, "remainder": remainder}
        options = {"seed": seed, "threads": threads, "prefetch": prefetch, "on_error": on_error}
        return dataset(cast("Dataset", self), _arguments.integer("epoch", epoch), ranks | options)

    def to_ray(self) -> Any:
        """A lazy Ray Dataset of epoch 0, in order, for Ray Data's sorts, joins and group-bys. `from_ray` leads back.

        Ray's workers read and compute the rows, so each node needs arrowfeed and the same files. This process only
        counts the rows, which runs any filter, and computes the first few to estimate their size. Dictionaries and
        views become plain types, and bfloat16 becomes float32.
        """
        if self._native.batch_size() is not None:
            raise InvalidError("a Ray Dataset holds rows, not batches; call to_ray() before batch()")
        require("to_ray()", "ray.data", '"ray[data]"')
        from ..integrations.ray._data_source import read

        return read(cast("Dataset", self))


def require(what: str, module: str, package: str | None = None) -> None:
    """Imports a framework, or says how to get it."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise InvalidError(f"{what} cannot import {module} ({error}): pip install {package or module}") from error
