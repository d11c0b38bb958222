"""Keeps Lightning's counts of epochs and batches in step with ours. It imports nothing of Lightning's.

Lightning has no hook that gives a dataset or a loader its trainer, so its loops are found on the call stack.
"""

import sys
import traceback
from typing import Any, Protocol

from .._errors import InvalidError

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_TRAINING = {f"{package}.loops.fit_loop" for package in _PACKAGES}
_EVALUATION = {f"{package}.loops.{name}_loop" for package in _PACKAGES for name in ("evaluation", "prediction")}


class _ResumedLoader(Protocol):
    def __len__(self) -> int: ...
    def state_dict(self) -> dict[str, Any]: ...
    def _steps_left(self) -> int: ...


def _calling_loop(modules: set[str], method: str | None = None) -> Any:
    """The loop of one of these modules that is waiting for the current call, or None."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") in modules and method in (None, frame.f_code.co_name):
            return frame.f_locals.get("self")
    return None


def is_evaluating() -> bool:
    """Whether the call comes from Lightning's validation, test or prediction."""
    return _calling_loop(_EVALUATION) is not None


def training_epoch() -> int | None:
    """The epoch for which Lightning's training is starting an iterator, if the call comes from there."""
    loop = _calling_loop(_TRAINING)
    if loop is None:
        return None
    # `estimated_stepping_batches` starts the iterator before the loop has been restored from the checkpoint.
    state = loop.trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    epochs = state["epoch_progress"] if state else loop.epoch_progress.state_dict()
    batches = state["epoch_loop.batch_progress"] if state else loop.epoch_loop.batch_progress.state_dict()
    started, processed = epochs["current"]["started"], epochs["current"]["processed"]
    # A checkpoint from an epoch's last batch does not count that epoch as processed yet.
    return int(max(started, processed) if batches["is_last_batch"] else processed)


def load_skipped_states(epoch: int) -> int:
    """Has Lightning restore its loaders where it omits to, though the checkpoint is from within an epoch.

    It does so if `estimated_stepping_batches` made them beforehand, or if a stop such as `max_time` ended that epoch.
    Returns the epoch to read, given the one that the caller is about to start.
    """
    loop = _calling_loop(_TRAINING, "on_advance_start")
    if loop is None:
        return epoch
    if loop._combined_loader_states_to_load and (loop.restarting or not loop.epoch_loop.batch_progress.is_last_batch):
        loop._restarting = loop.epoch_loop.restarting = True
        loop._load_combined_loader_states()
        loop.update_restart_stage()
        iter(loop._data_fetcher)
    return int(loop.epoch_progress.current.processed)


def align_batch_count(loader: _ResumedLoader) -> None:
    """After Lightning has restored `loader`, converts its count of the epoch's batches to the new size of a step.

    Lightning ends an epoch when that count reaches the loader's length, whatever the loader has left.
    """
    loop = _calling_loop(_TRAINING, "_load_combined_loader_states")
    if loop is None or not any(each is loader for each in loop._combined_loader.flattened):
        return
    combined = loop._combined_loader
    progress = loop.epoch_loop.batch_progress
    length = (min if combined._mode == "min_size" else max)(combined.limits)
    if len(loader) < length:
        return  # A longer loader decides when the epoch ends.
    epoch = loader.state_dict()["epoch"]
    if loop.epoch_progress.current.processed > epoch:
        if progress.is_last_batch:
            # With `max_steps`, Lightning would carry the full count into the next epoch, and end that after one batch.
            loop.epoch_loop.restarting = False
            return
        # Lightning counts an epoch that a stop cut short as a whole one.
        for epochs in (loop.epoch_progress.current, loop.epoch_progress.total):
            epochs.processed = epochs.completed = epoch
    done = length if progress.is_last_batch else min(len(loader) - loader._steps_left(), length)
    shift = done - progress.current.ready
    if not shift:
        return
    if len(combined.flattened) > 1 and not progress.is_last_batch:
        raise InvalidError(
            "Lightning has one count of batches for all its training loaders, so they cannot resume mid-epoch with "
            "other steps; keep the batch size times the number of processes as it was, or resume from the end of an "
            "epoch"
        )
    progress.current.increment_by(shift)
    progress.is_last_batch = done == length
