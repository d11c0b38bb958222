"""Where the native module's warnings and progress bars go. Called from any thread."""

import contextlib
import sys
import warnings


def warn(message: str) -> None:
    """Issues a warning that the usual filters can silence."""
    warnings.warn(f"arrowfeed: {message}", UserWarning, stacklevel=1)


def progress(text: str) -> None:
    """Redraws a progress bar if a person is watching; in a log it would be noise."""
    stream = sys.stderr
    # A closed or missing standard error is no reason to stop the work.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if stream.isatty() or type(stream).__module__.startswith(("ipykernel", "marimo")):
            stream.write(text)
            stream.flush()
