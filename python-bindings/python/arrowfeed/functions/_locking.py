"""Limits how many calls of users' functions run at once.

Two functions may share an object that is not thread-safe, such as a tokenizer, so by default all of them take one lock.
A function that reads a dataset gives that lock up while it waits, since the read may need other functions, or pool
threads that are waiting for the lock. It keeps its place in its `CallLimit`, so no second call of it begins.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _native

_Result = TypeVar("_Result")
# How soon a waiting call notices cancellation. The interpreter's exit waits ten times as long for running tasks.
_POLL_SECONDS = 0.05


class _SharedLock:
    """The lock of all functions that run one call at a time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # An RLock knows its owner, so a thread whose `acquire` was interrupted cannot release another thread's hold.
        self._lock = threading.RLock()

    def acquire(self) -> None:
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            _native.check_cancelled()

    def release(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._lock.release()


class CallLimit:
    """Admits up to `threads` calls of one function. With one thread, a call also excludes other such functions."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.reset()
        _LIMITS.add(self)

    def reset(self) -> None:
        """Forgets the calls that are running."""
        self._vacated = threading.Condition()
        # The first `threads` in the queue run. Order of arrival keeps a loader's next batch ahead of later ones.
        self._queue: list[int] = []

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls the function once there is room."""
        thread = threading.get_ident()
        is_nested = thread in self._queue
        try:
            with self._vacated:
                if not is_nested:
                    self._queue.append(thread)
                while self._queue.index(thread) >= self._threads:
                    self._vacated.wait(_POLL_SECONDS)
                    _native.check_cancelled()
            return call_alone(function, *arguments) if self._threads == 1 else function(*arguments)
        finally:
            with self._vacated:
                if not is_nested and thread in self._queue:
                    self._queue.remove(thread)
                self._vacated.notify_all()


def call_alone(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls the function under the shared lock."""
    outer = _native.release_in_waits(_SHARED_LOCK)
    try:
        _SHARED_LOCK.acquire()
        return function(*arguments)
    finally:
        _SHARED_LOCK.release()
        _native.release_in_waits(outer)


def _reset_after_fork() -> None:
    """Frees all locks in a forked child, which lacks the threads that would release them."""
    _SHARED_LOCK.reset()
    for limit in _LIMITS:
        limit.reset()


_SHARED_LOCK = _SharedLock()
_LIMITS: weakref.WeakSet[CallLimit] = weakref.WeakSet()
os.register_at_fork(after_in_child=_reset_after_fork)
