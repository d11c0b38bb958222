"""Operators on arrays of any number of dimensions, such as medical scans, with a label volume following along.

    patches = af.volume.from_array("ct", labels="mask").random_crop(96, foreground=0.4).random_flip().normalize()
    scans = af.open("scans/*.npz", per_file=True).map(patch=patches).select("patch").unnest("patch")

`decode` and `from_array` start a chain, and each method of `Volume` adds a step to it. The chain runs as one operator.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from . import _operators
from ._operators import Chain, Number, Numbers
from .expr._expr import Expr
from .values._types import numpy_type

__all__ = ["Volume", "decode", "from_array"]

_Axes = int | Sequence[int]


class Volume(Chain):
    """An expression that gives a tensor or, with labels, a struct of `volume` and `labels`.

    A size of several numbers is for as many last axes, and one number is for all axes. Both pass over the
    `channel_axis`. The parameter `axes` names others.

    Each method returns the chain with one more step. A step with `p` is applied with that chance. A parameter of
    the type `Number` may also be a column's name or an expression.
    """

    __slots__ = ()
    _family = "volume"

    def crop(
        self, start: Numbers, size: Numbers, *, axes: _Axes | None = None, fill: Number = 0, p: Number = 1.0
    ) -> Volume:
        """This part. What lies outside the volume is `fill`, and 0 in the labels."""
        return self._step("crop", locals())

    def center_crop(self, size: Numbers, *, axes: _Axes | None = None, fill: Number = 0, p: Number = 1.0) -> Volume:
        """The middle. A volume that is smaller is padded on both sides."""
        return self._step("center_crop", locals())

    def random_crop(
        self, size: Numbers, *, axes: _Axes | None = None, fill: Number = 0, foreground: Number = 0.0, p: Number = 1.0
    ) -> Volume:
        """A part from anywhere. With the chance `foreground`, it lies around a label other than 0.

        A volume that is smaller is padded on both sides.
        """
        return self._step("random_crop", locals())

    def pad(
        self,
        padding: Numbers | Sequence[Sequence[Number]],
        *,
        axes: _Axes | None = None,
        fill: Number = 0,
        mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
        p: Number = 1.0,
    ) -> Volume:
        """As `numpy.pad`: one margin for all sides, one pair of before and after, or a pair for each axis."""
        return self._step("pad", locals())

    def flip(self, axes: _Axes, *, p: Number = 1.0) -> Volume:
        """Reverses these axes."""
        return self._step("flip", locals())

    def random_flip(self, axes: _Axes | None = None, *, p: Number = 0.5) -> Volume:
        """Reverses each of the axes with the chance `p`, by a draw of its own."""
        return self._step("random_flip", locals())

    def resize(
        self,
        size: Numbers,
        *,
        axes: _Axes | None = None,
        interpolation: Literal["linear", "nearest"] = "linear",
        antialias: bool = False,
        p: Number = 1.0,
    ) -> Volume:
        """As torch's `interpolate`, in the same type. Labels, and "nearest", go as its "nearest-exact" does."""
        return self._step("resize", locals())

    def transpose(self, axes: Sequence[int]) -> Volume:
        """Puts all the axes in this order."""
        return self._step("transpose", locals())

    def cast(self, dtype: Any) -> Volume:  # type: ignore[override]
        """Changes the volume's type. To integers, it rounds and saturates, and NaN gives 0."""
        return self._step("cast", {"dtype": _type_name(dtype)})

    def clip(self, min: Number | None = None, max: Number | None = None, *, p: Number = 1.0) -> Volume:  # type: ignore[override]
        """Keeps the values within these bounds, as a window on CT does."""
        return self._step("clip", locals())

    def normalize(self, mean: Numbers | None = None, std: Numbers | None = None, *, nonzero: bool = False) -> Volume:
        """`(value - mean) / std`, as float32.

        Args:
            mean: One number, or one for each channel. By default, that of each channel of each row.
            std: Likewise.
            nonzero: Whether zeros, such as the background of MRI, stay 0 and count for nothing.
        """
        return self._step("normalize", locals())


def decode(
    column: str | Expr,
    *,
    ndim: int = 3,
    dtype: Any = "float32",
    key: str | None = None,
    labels: str | Expr | None = None,
    labels_key: str | None = None,
    channel_axis: int | None = None,
    max_bytes: int = 2**31,
) -> Volume:
    """The array of each .npy or .npz file, in any order of axes or bytes. Pickled objects are refused.

    Args:
        column: The bytes of files, or a struct of `bytes` and `path`.
        ndim: How many axes each has.
        dtype: The type of the result. An integer type must hold every value exactly.
        key: The array to take from an .npz file that has several.
        labels: As for `from_array`, or files, which are decoded to uint8 and have no channel axis. For another
            type, pass a `decode` of their own.
        labels_key: The labels' array in an .npz file. Without `labels`, that is the volume's file.
        channel_axis: As for `from_array`.
        max_bytes: A compressed array that would be larger is refused before it is inflated.
    """
    return _operators.start(Volume, "volume_decode", locals() | {"dtype": _type_name(dtype)})


def from_array(column: str | Expr, *, labels: str | Expr | None = None, channel_axis: int | None = None) -> Volume:
    """Starts a chain from tensors or nested lists of numbers.

    Args:
        column: The volumes, whose shapes may differ.
        labels: A class for each place, which geometric steps move along. With one axis fewer, they lack the channels.
        channel_axis: The axis that steps leave alone. If the labels lack one, it is the first by default.
    """
    return _operators.start(Volume, "volume_from_array", locals())


def _type_name(dtype: Any) -> str:
    try:
        return str(np.dtype(numpy_type(dtype) if isinstance(dtype, pa.DataType) else dtype).name)
    except (TypeError, ValueError, NotImplementedError):
        return str(dtype).removeprefix("torch.")
