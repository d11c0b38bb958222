"""The chain of steps as users see it, with the steps on samples."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from .. import _arguments, _operators
from .._operators import Number
from ..expr._expr import Expr
from ._features import Features


class Audio(Features):
    """An expression that gives float32 samples or features, with the time last. Made by `decode` or `from_array`.

    Each method returns the chain with one more step. A step with `p` is applied with that chance. A parameter of
    the type `Number` may also be a column's name or an expression, as in `gain(af.random.uniform(-6, 6))`.

    Random steps draw anew for each row and epoch, as the operators of `af.random` do.
    """

    __slots__ = ()

    def downmix(self) -> Audio:
        """The mean of the channels."""
        return self._step("downmix", locals())

    def resample(self, rate: int, *, lowpass_filter_width: int = 6, rolloff: float = 0.99) -> Audio:
        """To `rate` samples a second, by a windowed sinc.

        Args:
            rate: The new rate.
            lowpass_filter_width: The filter's zero crossings on each side. More make it sharper and slower.
            rolloff: Its cut-off, as a share of the highest frequency.
        """
        return self._step("resample", locals())

    def speed(self, factor: Number, *, p: Number = 1.0) -> Audio:
        """Plays faster by this factor, which shortens the clip and raises its pitch."""
        return self._step("speed", locals())

    def time_stretch(self, factor: Number, *, n_fft: int = 512, p: Number = 1.0) -> Audio:
        """Plays faster by this factor at the same pitch, by a phase vocoder with frames of `n_fft` samples."""
        return self._step("time_stretch", locals())

    def pitch_shift(self, n_steps: Number, *, bins_per_octave: int = 12, n_fft: int = 512, p: Number = 1.0) -> Audio:
        """Raises the pitch by `n_steps` semitones, or other parts of an octave, and keeps the length."""
        return self._step("pitch_shift", locals())

    def gain(self, db: Number, *, p: Number = 1.0) -> Audio:
        """Makes it louder by these decibels. Nothing is clipped."""
        return self._step("gain", locals())

    def add_noise(self, snr: Number, noise: Any = None, *, p: Number = 1.0) -> Audio:
        """Adds noise that is `snr` decibels below each channel.

        Args:
            snr: The ratio of signal to noise.
            noise: White by default. Or a column or expression of samples; or one array, or several of which each row
                draws one, at the rate of the clip. A longer noise starts anywhere, and a shorter one repeats.
            p: The chance of the step.
        """
        noise = None if noise is None else _clips("noise", noise)
        return self._step("add_noise", locals())

    def reverb(self, impulse_response: Any, *, p: Number = 1.0) -> Audio:
        """Convolves with a room's response, which is given as the `noise` of `add_noise` is.

        The response is scaled to unit energy. Its peak is the direct path, so the timing and the length stay.
        """
        impulse_response = _clips("impulse_response", impulse_response)
        return self._step("reverb", locals())

    def trim_silence(
        self, top_db: Number = 60, *, frame_length: int = 2048, hop_length: int = 512, p: Number = 1.0
    ) -> Audio:
        """Cuts from both ends the frames that are `top_db` decibels below the loudest, as `librosa.effects.trim`."""
        return self._step("trim_silence", locals())

    def preemphasis(self, coeff: Number = 0.97, *, p: Number = 1.0) -> Audio:
        """Takes from each sample `coeff` times the one before it."""
        return self._step("preemphasis", locals())

    def dither(self, amount: Number = 1e-5, *, p: Number = 1.0) -> Audio:
        """Adds normal noise of this standard deviation, as Kaldi does, so that no frame is wholly silent."""
        return self._step("dither", locals())

    def random_crop(self, length: Number, *, fill: Number = 0.0) -> Audio:
        """`length` samples, or frames of features, from anywhere. What is shorter is padded at its end."""
        return self._step("random_crop", locals())

    def pad_or_trim(self, length: Number, *, fill: Number = 0.0) -> Audio:
        """The first `length` samples, or frames of features. What is shorter is padded at its end."""
        return self._step("pad_or_trim", locals())

    def normalize(
        self,
        mode: Literal["peak", "rms", "standard", "per_feature"] = "peak",
        *,
        level: Number | None = None,
        p: Number = 1.0,
    ) -> Audio:
        """Scales each row by its own statistics.

        Args:
            mode: "peak" and "rms" bring that measure to `level`. "standard" gives mean 0 and variance 1, as wav2vec 2.0
                takes it. "per_feature" does so for each bin of each channel.
            level: By default 1 for the peak, and 0.1 for the root mean square.
            p: The chance of the step.
        """
        return self._step("normalize", locals())


def _clips(what: str, given: Any) -> Expr:
    """A column, or a literal list of clips."""
    if isinstance(given, str | Expr):
        return _operators.column(what, given)
    wrong = _arguments.wrong_type(what, "a column, an array of floats or int16, or a list of such arrays", given)
    try:
        if isinstance(given, pa.Array | pa.ChunkedArray):
            given = given.to_pylist()
        waveforms = [np.asarray(each) for each in ([given] if np.ndim(given[0]) == 0 else given)]
    except (TypeError, ValueError, LookupError):
        raise wrong from None
    if not all(
        each.ndim == 1 and each.size and (each.dtype.kind == "f" or each.dtype == np.int16) for each in waveforms
    ):
        raise wrong
    floats = [(each / 32768 if each.dtype == np.int16 else each).astype(np.float32) for each in waveforms]
    value = pa.ListArray.from_arrays([0, len(floats)], pa.array(floats, pa.list_(pa.float32())))
    return Expr(f"clips({len(floats)})", "literal", pa.record_batch([value], ["value"]))
