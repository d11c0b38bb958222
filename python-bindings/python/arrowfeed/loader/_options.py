"""The arguments of `Dataset.loader`, and the native loader that they describe."""

from dataclasses import dataclass
from typing import Any

from .. import _arguments, _native
from .._dataset_base import DatasetBase
from . import _frameworks
from ._finishing import Transform

# Far above any machine's cores, and low enough that a mistake does not exhaust the system's threads.
_MAX_THREADS = 4096


@dataclass
class LoaderOptions:
    """Checks the kind of each argument. The native loader checks how they fit together."""

    framework: str = "numpy"
    rank: int | None = None
    world_size: int | None = None
    remainder: str = "drop"
    seed: int | None = None
    threads: int | None = None
    prefetch: Any = None
    on_error: str = "raise"
    pin_memory: bool = False
    transform: Transform | None = None
    # Whether the loader ignores `to_device`.
    on_host: bool = False

    def __post_init__(self) -> None:
        _arguments.choice("framework", self.framework, _frameworks.NAMES)
        _arguments.choice("remainder", self.remainder, ("drop", "pad", "uneven"))
        _arguments.choice("on_error", self.on_error, ("raise", "replace"))
        if self.rank is not None:
            self.rank = _arguments.integer("rank", self.rank)
        if self.world_size is not None:
            self.world_size = _arguments.integer("world_size", self.world_size, least=1, most=_arguments.MAX_INT32)
        if self.seed is not None:
            self.seed = _arguments.seed(self.seed)
        if self.threads is not None:
            self.threads = _arguments.integer("threads", self.threads, least=1, most=_MAX_THREADS)
        self.prefetch = _arguments.size("prefetch", self.prefetch)
        self.pin_memory = _arguments.flag("pin_memory", self.pin_memory)
        if self.transform is not None and not callable(self.transform):
            raise _arguments.wrong_type("transform", "a function of a batch and a generator", self.transform)

    def without_delivery(self, ranks: tuple[int, int], *, on_host: bool) -> "LoaderOptions":
        """Options for the same batches of these ranks in one process, with no framework, pinning or transform."""
        return LoaderOptions(
            "numpy", *ranks, self.remainder, self.seed, self.threads, self.prefetch, self.on_error, on_host=on_host
        )

    def native_loader(self, dataset: DatasetBase, **native_options: Any) -> _native.Loader:
        """A loader that makes its batches in this process. The subclass for Ray has actors make them."""
        return dataset._native.loader(
            self.threads,
            self.prefetch,
            rank=self.rank,
            world_size=self.world_size,
            remainder=self.remainder,
            seed=self.seed,
            on_error=self.on_error,
            pin_memory=self.pin_memory,
            narrow=_frameworks.narrows(self.framework),
            on_host=self.on_host,
            **native_options,
        )


def whole_epoch() -> LoaderOptions:
    """Options for all the rows as NumPy arrays, whatever the ranks and the device."""
    return LoaderOptions(rank=0, world_size=1, remainder="uneven", on_host=True)
