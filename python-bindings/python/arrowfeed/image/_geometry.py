"""The steps that move pixels, and boxes and masks with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from .._operators import Number, Numbers
from ._steps import Steps

if TYPE_CHECKING:
    from typing_extensions import Self

Sampling = Literal["nearest", "bilinear"]
_Resampling = Literal["nearest", "nearest_exact", "bilinear", "bicubic", "lanczos"]
_PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]


class Geometry(Steps):
    """The part of `Image` that resizes, crops, pads, flips and warps."""

    __slots__ = ()

    def resize(
        self, size: Numbers, *, max_size: Number | None = None, interpolation: _Resampling = "bilinear", p: Number = 1.0
    ) -> Self:
        """Resizes, with antialiasing.

        Args:
            size: `(height, width)`, or the length of the shorter side, which keeps the aspect ratio.
            max_size: With one number for `size`, the most that the longer side may be.
            interpolation: The filter.
            p: The chance that the step is applied.
        """
        return self._step("resize", locals())

    def crop(self, top: Number, left: Number, height: Number, width: Number, *, p: Number = 1.0) -> Self:
        """Cuts out a rectangle. What lies outside the image is zeros."""
        return self._step("crop", locals())

    def center_crop(self, size: Numbers, *, p: Number = 1.0) -> Self:
        """Cuts out the middle, a square or `(height, width)`. What lies outside the image is zeros."""
        return self._step("center_crop", locals())

    def random_crop(
        self,
        size: Numbers,
        *,
        padding: Numbers | None = None,
        pad_if_needed: bool = False,
        fill: Numbers = 0,
        padding_mode: _PaddingMode = "constant",
        p: Number = 1.0,
    ) -> Self:
        """Cuts out a rectangle at a random place.

        Args:
            size: The side of a square, or `(height, width)`.
            padding: Pads the image first, as `pad` does.
            pad_if_needed: Whether to pad an image that is smaller than `size`. Otherwise that is an error.
            fill: As for `pad`.
            padding_mode: As for `pad`.
            p: The chance that the step is applied.
        """
        return self._step("random_crop", locals())

    def random_resized_crop(
        self,
        size: Numbers,
        *,
        scale: Sequence[Number] = (0.08, 1.0),
        ratio: Sequence[Number] = (3 / 4, 4 / 3),
        interpolation: _Resampling = "bilinear",
        p: Number = 1.0,
    ) -> Self:
        """Cuts out a random rectangle and resizes it. Right after `decode`, it spares the decoder the rest of a JPEG.

        Args:
            size: The side of the square result, or its `(height, width)`.
            scale: The range of the rectangle's share of the area.
            ratio: The range of its width over its height.
            interpolation: The filter.
            p: The chance that the step is applied.
        """
        return self._step("random_resized_crop", locals())

    def pad(
        self, padding: Numbers, *, fill: Numbers = 0, padding_mode: _PaddingMode = "constant", p: Number = 1.0
    ) -> Self:
        """Adds a border.

        Args:
            padding: One number for all sides, `(left and right, top and bottom)`, or `(left, top, right, bottom)`.
            fill: The colour of a "constant" border: a number from 0 to 255, or one for each channel.
            padding_mode: "edge" repeats the last pixel. "symmetric" mirrors the image, and "reflect" does so
                without repeating that pixel.
            p: The chance that the step is applied.
        """
        return self._step("pad", locals())

    def horizontal_flip(self, *, p: Number = 1.0) -> Self:
        """Swaps left and right."""
        return self._step("horizontal_flip", locals())

    def vertical_flip(self, *, p: Number = 1.0) -> Self:
        """Swaps top and bottom."""
        return self._step("vertical_flip", locals())

    def random_flip(self, p: Number = 0.5) -> Self:
        """Swaps left and right with the chance `p`."""
        return self._step("random_flip", locals())

    def random_vertical_flip(self, p: Number = 0.5) -> Self:
        """Swaps top and bottom with the chance `p`."""
        return self._step("random_vertical_flip", locals())

    def rotate(
        self,
        angle: Number,
        *,
        interpolation: Sampling = "nearest",
        expand: bool = False,
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """Turns the image about its centre.

        Args:
            angle: In degrees, counter-clockwise.
            interpolation: The filter.
            expand: Whether the result grows to hold the whole image.
            fill: The colour of what is not covered: a number from 0 to 255, or one for each channel.
            p: The chance that the step is applied.
        """
        return self._step("rotate", locals())

    def random_rotation(
        self,
        degrees: Numbers,
        *,
        interpolation: Sampling = "nearest",
        expand: bool = False,
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """`rotate` by an angle from the range `degrees`, or up to that many degrees either way."""
        return self._step("random_rotation", locals())

    def affine(
        self,
        angle: Number = 0,
        translate: Sequence[Number] = (0, 0),
        scale: Number = 1,
        shear: Numbers = 0,
        *,
        interpolation: Sampling = "nearest",
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """Shears, scales and turns the image about its centre, and then moves it. The size is kept.

        Args:
            angle: In degrees, clockwise, which is the other way from `rotate`.
            translate: Pixels to the right, and down.
            scale: The factor.
            shear: Degrees along x, or `(along x, along y)`.
            interpolation: The filter.
            fill: As for `rotate`.
            p: The chance that the step is applied.
        """
        return self._step("affine", locals())

    def random_affine(
        self,
        degrees: Numbers,
        *,
        translate: Sequence[Number] | None = None,
        scale: Sequence[Number] | None = None,
        shear: Numbers | None = None,
        interpolation: Sampling = "nearest",
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """`affine` with random parameters.

        Args:
            degrees: The range of the angle, or its most either way.
            translate: The largest move, as shares of the width and of the height.
            scale: The range of the factor.
            shear: The most degrees either way along x; their range; or that range and then the one along y.
            interpolation: The filter.
            fill: As for `rotate`.
            p: The chance that the step is applied.
        """
        return self._step("random_affine", locals())

    def perspective(
        self,
        startpoints: Sequence[Sequence[Number]],
        endpoints: Sequence[Sequence[Number]],
        *,
        interpolation: Sampling = "bilinear",
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """Warps the image so that four points `(x, y)` come to lie on four others. The size is kept."""
        return self._step("perspective", locals())

    def random_perspective(
        self,
        distortion_scale: Number = 0.5,
        *,
        p: Number = 0.5,
        interpolation: Sampling = "bilinear",
        fill: Numbers = 0,
    ) -> Self:
        """With the chance `p`, moves each corner inwards by up to `distortion_scale` of the way to the centre."""
        return self._step("random_perspective", locals())

    def random_iou_crop(
        self,
        *,
        min_scale: Number = 0.3,
        max_scale: Number = 1.0,
        min_aspect_ratio: Number = 0.5,
        max_aspect_ratio: Number = 2.0,
        sampler_options: Sequence[Number] | None = None,
        trials: Number = 40,
        p: Number = 1.0,
    ) -> Self:
        """SSD's crop: a random rectangle that overlaps a box enough. Boxes whose centres it lacks are dropped.

        The chain must have been started with `boxes=`.

        Args:
            min_scale: The least share of the width, and of the height.
            max_scale: The greatest such share.
            min_aspect_ratio: The least width over height.
            max_aspect_ratio: The greatest width over height.
            sampler_options: The least intersection over union is drawn from these, and 1 means no crop. By default
                0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
            trials: How many rectangles are tried before another option is drawn.
            p: The chance that the step is applied.
        """
        return self._step("random_iou_crop", locals())

    def random_zoom_out(self, *, fill: Numbers = 0, side_range: Sequence[Number] = (1.0, 4.0), p: Number = 0.5) -> Self:
        """With the chance `p`, puts the image at a random place on a canvas that is `side_range` times as wide."""
        return self._step("random_zoom_out", locals())
