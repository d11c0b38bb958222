"""Decides which epoch a `DataLoader` reads from a `to_torch()` dataset, in all of its workers.

A `DataLoader` tells a map-style dataset nothing about its passes, so they are inferred from the callers:

- Torch's samplers ask for the dataset's length when a pass starts, in the main process and before any index is sent.
  They cover all rows and attach no meaning to an index, so the epoch can safely change then.
- Each pass reads through a fetcher of its own. A pass that no such sampler announced may rely on an index staying the
  same row, as a `Subset` or a weighted sampler does. Its epoch must not change unasked, so a repeat is an error.
"""

from __future__ import annotations

import os
import sys
import traceback
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler, get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..._errors import InvalidError
from ...loader import _lightning

_PASS_STARTS = [sampler.__iter__.__code__ for sampler in (SequentialSampler, RandomSampler, DistributedSampler)]
_FETCH = _MapDatasetFetcher.fetch.__code__

# The slots of the shared tensor. The items are those read in the current epoch; the last two count passes.
_EPOCH, _IS_MANUAL, _ITEMS_READ, _ANNOUNCED, _BEGUN = _SLOTS = range(5)


@dataclass
class _Pass:
    """One pass of a `DataLoader`, as one worker sees it."""

    epoch: int
    items_read: int = 0


class SharedEpoch:
    """The epoch of one dataset. It is in shared memory, since a persistent worker has its own copy of the dataset."""

    def __init__(self, length: int, *, varies: bool) -> None:
        """`varies` is whether the dataset's epochs differ at all."""
        self.__setstate__((length, varies, torch.zeros(len(_SLOTS), dtype=torch.int64), os.getpid()))

    def __getstate__(self) -> tuple[int, bool, torch.Tensor, int]:
        self._leave_other_ranks()
        return self._length, self._varies, self._shared, self._owner

    def __setstate__(self, state: tuple[int, bool, torch.Tensor, int]) -> None:
        self._length, self._varies, shared, self._owner = state
        self._shared = shared.share_memory_()
        self._passes: weakref.WeakKeyDictionary[Any, _Pass] = weakref.WeakKeyDictionary()
        self._is_from_accelerate = False
        self._is_from_sampler = False
        _INSTANCES.add(self)

    def __int__(self) -> int:
        return int(self._shared[_EPOCH])

    def set(self, epoch: int, caller: FrameType) -> None:
        """For `set_epoch`, which ends the automatic choice. Accelerate's calls do not, as it omits some epochs."""
        self._leave_other_ranks()
        self._is_from_accelerate = caller.f_globals.get("__name__", "").startswith("accelerate.")
        self._shared[_IS_MANUAL] |= not self._is_from_accelerate
        self._shared[_ANNOUNCED] += 1
        self._begin(epoch)

    def on_length(self, caller: FrameType) -> None:
        """Moves on to the epoch of a pass, if `caller` is a sampler that is starting one."""
        if not any(caller.f_code is code for code in _PASS_STARTS) or self._shared[_IS_MANUAL]:
            return
        self._leave_other_ranks()
        epoch = self._epoch_of_pass(caller.f_locals["self"])
        self._shared[_ANNOUNCED] += 1
        if epoch != int(self):
            self._begin(epoch)

    def for_reading(self, dataset: object, items: int) -> int:
        """The epoch from which to read this many items now. Fails if a `DataLoader` would repeat one unasked."""
        epoch, is_manual, read_by_all, announced, begun = self._shared.tolist()
        if is_manual or not self._varies or (fetcher := _calling_fetcher()) is None:
            return int(epoch)
        worker = get_worker_info()
        # Worker 0 gets the first batch of every pass, so it alone counts them.
        if fetcher not in self._passes and (worker is None or worker.id == 0):
            if begun > announced:
                raise _repeated(epoch, "with a Subset, another wrapper or this sampler, it cannot move on by itself")
            self._shared[_BEGUN] += 1
        # A pass keeps its epoch, even if another DataLoader starts one meanwhile.
        current = self._passes.setdefault(fetcher, _Pass(epoch))
        # Workers take about equal shares, unless a wrapper divides this dataset's items among them.
        workers = worker.num_workers if worker is not None and fetcher.dataset is dataset else 1
        if max(current.items_read, min(current.items_read * workers, read_by_all)) >= self._length > 0:
            raise _repeated(current.epoch, "the sampler gives more indices in one pass than the dataset has")
        current.items_read += items
        if current.epoch == epoch:
            self._shared[_ITEMS_READ] += items
        return current.epoch

    def _epoch_of_pass(self, sampler: Any) -> int:
        epoch, items_read = int(self), int(self._shared[_ITEMS_READ])
        self._is_from_accelerate &= not items_read
        was_from_sampler, self._is_from_sampler = self._is_from_sampler, False
        if self._is_from_accelerate or _lightning.is_evaluating():
            return epoch
        if (of_lightning := _lightning.training_epoch()) is not None:
            return of_lightning
        if not hasattr(sampler, "epoch"):
            return epoch + (items_read > 0)
        # Ranks must agree on the order, so they cannot each count their passes. Under half a pass was only a look.
        self._is_from_sampler = True
        if self._varies and was_from_sampler and sampler.epoch == epoch and 2 * items_read > len(sampler):
            raise _repeated(epoch, "it follows the sampler, whose set_epoch was not called")
        return int(sampler.epoch)

    def _begin(self, epoch: int) -> None:
        self._shared[_EPOCH] = epoch
        self._shared[_ITEMS_READ] = 0

    def _leave_other_ranks(self) -> None:
        """Ranks that one parent started share its memory as workers do, but each has passes of its own."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._shared = self._shared.clone().share_memory_()
            self._owner = os.getpid()


def _calling_fetcher() -> Any:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((frame.f_locals["self"] for frame in frames if frame.f_code is _FETCH), None)


def _repeated(epoch: int, reason: str) -> InvalidError:
    return InvalidError(
        f"the DataLoader would repeat the order and the random draws of epoch {epoch} of a to_torch() dataset: "
        f"{reason}. To split the rows, use split(): after shuffle(), a Subset has other rows in each epoch. Otherwise "
        "call the dataset's set_epoch(epoch) before each pass, or set_epoch(0) once to read the same every time"
    )


def _before_fork() -> None:
    for epoch in list(_INSTANCES):
        epoch._leave_other_ranks()


_INSTANCES: weakref.WeakSet[SharedEpoch] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
