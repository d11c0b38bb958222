"""The steps that change the values of pixels, and leave boxes and masks alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._operators import Number, Numbers
from ._steps import Steps

if TYPE_CHECKING:
    from typing_extensions import Self


class Colour(Steps):
    """The part of `Image` that adjusts colours, blurs, adds noise and erases."""

    __slots__ = ()

    def brightness(self, factor: Number, *, p: Number = 1.0) -> Self:
        """Multiplies every value: 0 gives black, and 1 the same image."""
        return self._step("brightness", locals())

    def contrast(self, factor: Number, *, p: Number = 1.0) -> Self:
        """Scales the distance from the mean grey: 0 gives that grey, and 1 the same image."""
        return self._step("contrast", locals())

    def saturation(self, factor: Number, *, p: Number = 1.0) -> Self:
        """Scales each pixel's distance from its own grey: 0 gives a grey image, and 1 the same image."""
        return self._step("saturation", locals())

    def hue(self, factor: Number, *, p: Number = 1.0) -> Self:
        """Turns the hue by this share of the colour circle, from -0.5 to 0.5."""
        return self._step("hue", locals())

    def sharpness(self, factor: Number, *, p: Number = 1.0) -> Self:
        """Scales the distance from a blurred copy: 0 gives that copy, 1 the same image, and more sharpens it."""
        return self._step("sharpness", locals())

    def color_jitter(
        self,
        brightness: Numbers | None = None,
        contrast: Numbers | None = None,
        saturation: Numbers | None = None,
        hue: Numbers | None = None,
        *,
        p: Number = 1.0,
    ) -> Self:
        """The four steps of these names, with random factors and in a random order.

        Each is the range `(min, max)` of its factor, or the factor's greatest distance from 1 (for `hue`, from 0).
        """
        return self._step("color_jitter", locals())

    def grayscale(self, num_output_channels: int = 1, *, p: Number = 1.0) -> Self:
        """The luma, in one channel or repeated in three."""
        return self._step("grayscale", locals())

    def random_grayscale(self, p: Number = 0.1) -> Self:
        """With the chance `p`, the luma in as many channels as the image has."""
        return self._step("random_grayscale", locals())

    def posterize(self, bits: Number, *, p: Number = 1.0) -> Self:
        """Keeps the highest `bits` of each value, from 0 to 8."""
        return self._step("posterize", locals())

    def solarize(self, threshold: Number, *, p: Number = 1.0) -> Self:
        """Inverts the values that are at least `threshold`, which is from 0 to 255."""
        return self._step("solarize", locals())

    def equalize(self, *, p: Number = 1.0) -> Self:
        """Flattens the histogram of each channel."""
        return self._step("equalize", locals())

    def autocontrast(self, *, p: Number = 1.0) -> Self:
        """Stretches each channel to reach from 0 to 255."""
        return self._step("autocontrast", locals())

    def invert(self, *, p: Number = 1.0) -> Self:
        """Takes each value from 255."""
        return self._step("invert", locals())

    def gaussian_blur(self, kernel_size: Numbers, sigma: Numbers = (0.1, 2.0), *, p: Number = 1.0) -> Self:
        """Blurs, with the image reflected at its edges.

        Args:
            kernel_size: An odd number of pixels, or `(width, height)`.
            sigma: The standard deviation in pixels, or the range that it is drawn from.
            p: The chance that the step is applied.
        """
        return self._step("gaussian_blur", locals())

    def gaussian_noise(self, mean: Number = 0.0, sigma: Number = 0.1, *, p: Number = 1.0) -> Self:
        """Adds normal noise to each value and clips it. `mean` and `sigma` are on a scale where white is 1."""
        return self._step("gaussian_noise", locals())

    def random_erasing(
        self,
        *,
        p: Number = 0.5,
        scale: Sequence[Number] = (0.02, 0.33),
        ratio: Sequence[Number] = (0.3, 3.3),
        value: Numbers = 0,
    ) -> Self:
        """Paints over a random rectangle. This is the only step that may follow `normalize`.

        Args:
            p: The chance that the step is applied.
            scale: The range of the rectangle's share of the area.
            ratio: The range of its height over its width.
            value: A number, one for each channel, or "random". Before `normalize` it is from 0 to 255, and "random"
                is uniform. After it, it is in normalised units, and "random" is standard normal.
        """
        return self._step("random_erasing", locals())
