"""The steps that turn samples into features, and features into others."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

from .. import _arguments
from .._operators import Chain, Number

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Framing(TypedDict, total=False):
    n_fft: int
    win_length: int
    hop_length: int
    power: float
    window: Literal["hann", "hamming", "blackman", "rectangular"]
    normalized: bool
    center: bool
    pad_mode: Literal["reflect", "constant"]


class _Mel(_Framing, total=False):
    f_min: float
    f_max: float | None
    norm: Literal["slaney"] | None
    mel_scale: Literal["htk", "slaney"]


class Features(Chain):
    """The part of `Audio` that gives `[bins, time]`, or `[channels, bins, time]`."""

    __slots__ = ()
    _family = "audio"

    def spectrogram(
        self,
        n_fft: int = 400,
        *,
        win_length: int | None = None,
        hop_length: int | None = None,
        power: float = 2.0,
        window: Literal["hann", "hamming", "blackman", "rectangular"] = "hann",
        normalized: bool = False,
        center: bool = True,
        pad_mode: Literal["reflect", "constant"] = "reflect",
    ) -> Self:
        """The strength of `n_fft // 2 + 1` frequencies in each frame.

        Args:
            n_fft: The samples in a frame.
            win_length: The samples in the window; by default `n_fft`.
            hop_length: The samples from one frame to the next; by default half the window.
            power: 1 gives magnitudes, and 2 powers.
            window: Its shape.
            normalized: Whether to divide by the window's norm.
            center: Whether to pad both ends, so that each frame is centred on its time.
            pad_mode: What that padding holds.
        """
        _arguments.number("power", power)  # To torchaudio, None means complex numbers and not the default.
        return self._step("spectrogram", locals())

    def mel(self, n_mels: int = 128, **options: Unpack[_Mel]) -> Self:
        """A mel spectrogram, from samples or from a spectrogram. From samples is faster.

        Args:
            n_mels: The number of bins.
            **options: From samples, those of `spectrogram`. Also `f_min` and `f_max` in Hz, by default 0 and half the
                rate; `mel_scale`, "htk" or "slaney"; and `norm="slaney"`, which gives each filter the same area.
        """
        return self._step("mel", {"n_mels": n_mels}, **options)

    def decibels(self, top_db: float | None = None) -> Self:
        """From powers or magnitudes to decibels. With `top_db`, none is further below the row's highest."""
        return self._step("decibels", locals())

    def log(self, *, offset: float = 1e-6) -> Self:  # type: ignore[override]
        """The natural logarithm of features, after adding `offset`."""
        return self._step("log", locals())

    def mfcc(
        self, n_mfcc: int = 40, *, log_mels: bool = False, n_mels: int | None = None, **options: Unpack[_Mel]
    ) -> Self:
        """Cepstral coefficients, from samples, a spectrogram or mel bins.

        Args:
            n_mfcc: How many.
            log_mels: Whether they are taken of natural logarithms, and not of decibels within 80 of the highest.
            n_mels: As for `mel`.
            **options: Likewise.
        """
        return self._step("mfcc", {"n_mfcc": n_mfcc, "log_mels": log_mels}, n_mels=n_mels, **options)

    def spec_augment(
        self,
        n_time_masks: Number = 2,
        time_mask_param: Number = 100,
        n_freq_masks: Number = 2,
        freq_mask_param: Number = 27,
        *,
        max_time_share: Number = 1.0,
        zero_masking: bool = False,
        p: Number = 1.0,
    ) -> Self:
        """Overwrites random stretches of time and bands of frequency.

        Args:
            n_time_masks: How many stretches.
            time_mask_param: Each has fewer frames than this.
            n_freq_masks: How many bands.
            freq_mask_param: Each has fewer bins than this.
            max_time_share: The largest share of the frames that a stretch covers. torchaudio calls this `p`.
            zero_masking: Whether they get 0, and not the row's mean.
            p: The chance of the step.
        """
        return self._step("spec_augment", locals())

    def whisper_features(self, n_mels: int = 80) -> Self:
        """What Whisper takes: `[n_mels, 3000]`, from the first 30 seconds, in mono at 16 kHz. large-v3 has 128 bins."""
        return self._step("whisper_features", locals())
