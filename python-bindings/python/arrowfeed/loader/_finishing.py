"""The stages that run in Python, on the trainer's thread: a framework's conversion, and the user's `transform`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from .._errors import FunctionError
from ..functions import _seeded
from ..functions._adapters import name_of
from ..functions._locking import call_alone

Transform = Callable[[Any, "np.random.Generator"], Any]


class Finisher:
    """Finishes batches, and adds up the seconds that each stage takes."""

    def __init__(self, convert: Callable[[Any], Any] | None, transform: Transform | None) -> None:
        self._convert = convert
        self._transform = transform
        self.is_needed = convert is not None or transform is not None
        self.seconds: dict[str, float] = {}

    def __call__(self, fetch: Callable[[], Any], key: Callable[[], int]) -> Any:
        if self._transform is None:
            return self._finished(fetch, key)
        # Taking a batch lets the next one's functions begin, and the transform would then have to wait for them.
        return call_alone(self._finished, fetch, key)

    def _finished(self, fetch: Callable[[], Any], key: Callable[[], int]) -> Any:
        batch = fetch()
        if self._convert is not None:
            start = time.perf_counter()
            batch = self._convert(batch)
            self._count("convert", start)
        if self._transform is not None:
            batch = self._transformed(self._transform, batch, key())
        return batch

    def _transformed(self, transform: Transform, batch: Any, key: int) -> Any:
        start = time.perf_counter()
        rng = _seeded.generator(key)
        try:
            batch = transform(batch, rng)
        except Exception as error:  # A StopIteration would otherwise end the epoch in silence.
            problem = f"{type(error).__name__}: {error}"
            raise FunctionError(f"the transform {name_of(transform)} failed: {problem}") from error
        if batch is None:
            raise FunctionError(f"the transform {name_of(transform)} returned None; it must return the batch")
        self._count("transform", start)
        return batch

    def _count(self, stage: str, start: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start


class PendingState:
    """Holds the loader's state from before a batch that has left the native module but not reached the trainer."""

    state: str | None = None


class FinishedEpoch:
    """An epoch whose batches go through Python. One that fails there leaves the state as it was."""

    def __init__(
        self,
        loader: _native.Loader,
        batches: _native.Scan | _native.ArrayEpoch,
        finish: Finisher,
        pending: PendingState,
    ) -> None:
        self._loader = loader
        self._batches = batches
        self._finish = finish
        self._pending = pending

    def __iter__(self) -> "FinishedEpoch":
        return self

    def __next__(self) -> Any:
        pending = self._pending
        pending.state = pending.state or self._loader.state()
        try:
            batch = self._finish(self._batches.__next__, self._batches.last_key)
        except StopIteration:
            pending.state = None
            raise
        pending.state = None
        return batch
