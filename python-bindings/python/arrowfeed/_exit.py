"""Ends the native threads when the interpreter exits."""

import atexit
from collections.abc import Callable


class _LastHandler:
    """An `atexit` handler that acts after all the others, whenever those were registered.

    `atexit` has no way to ask for the last place. But it lets go of its handlers once it has called them all, while
    the interpreter is still whole, so the action is in `__del__`.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        # A forked process of `multiprocessing` drops its parent's handlers without calling them, and goes on.
        self._is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        if self._is_exiting:
            self._action()


def after_all_handlers(action: Callable[[], None]) -> None:
    """Calls `action` at exit, after the program's own handlers, which may still read and write datasets."""
    atexit.register(_LastHandler(action))
