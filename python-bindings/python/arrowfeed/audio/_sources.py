"""What starts a chain of steps, and what a file's header alone tells."""

from __future__ import annotations

from .. import _operators
from .._operators import Number
from ..expr._expr import Expr
from ._audio import Audio


def decode(
    column: str | Expr,
    *,
    rate: int | None = None,
    mono: bool = True,
    offset: Number = 0.0,
    duration: Number | None = None,
    max_samples: int = 250_000_000,
) -> Audio:
    """Each file's samples as float32 from -1 to 1, and null for a null.

    It reads WAV, AIFF, FLAC, MP3, Ogg Vorbis and Opus, and a file's content tells which it is.

    Args:
        column: The bytes of files, or a Hugging Face audio column: a struct of `bytes` and `path`.
        rate: The sample rate to resample to. By default each file keeps its own.
        mono: Whether to take the mean of the channels. If not, the result is `[channels, time]`.
        offset: The seconds to leave out at the start, which are not decoded. It may be a column or an expression.
        duration: The most seconds to keep. Likewise.
        max_samples: A clip that would have more, in all its channels and at any step, is refused.
    """
    return _operators.start(Audio, "audio_decode", locals())


def from_array(
    column: str | Expr, *, rate: int | None = None, features: bool = False, max_samples: int = 250_000_000
) -> Audio:
    """Starts a chain from what is decoded already. A column that a chain made knows its rate and what it holds.

    Args:
        column: Lists or tensors of floats or int16, as `[time]` or `[channels, time]`; or a struct of such an
            `array` and its `sampling_rate`.
        rate: The sample rate that they have.
        features: Whether they are `[bins, time]` or `[channels, bins, time]`, and not samples.
        max_samples: As for `decode`.
    """
    return _operators.start(Audio, "audio_from_array", locals())


def info(column: str | Expr) -> Expr:
    """A struct of each file's `format`, `rate`, `channels`, `samples` and `duration` in seconds, without decoding."""
    return _operators.call("audio_info", locals())
