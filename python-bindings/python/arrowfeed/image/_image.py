"""The chain of steps as users see it, with the steps that end it."""

from __future__ import annotations

from typing import Literal

from .._operators import Number, Numbers
from ..expr._expr import Expr
from ._colour import Colour
from ._geometry import Geometry
from ._policies import Policies


class Image(Geometry, Colour, Policies):
    """An expression that gives uint8 pixels as `[height, width, channels]`. Made by `decode` or `from_array`.

    Each method returns the chain with one more step. A step with `p` is applied with that chance. Any number may
    also be a column's name or an expression, as in `rotate(af.random.uniform(-10, 10))`. A wrong constant is an
    `InvalidError` at the method, and a wrong value of an expression is a `DataError` that names its row.

    Random steps draw anew for each row and epoch, as the operators of `af.random` do.
    """

    __slots__ = ()

    def normalize(
        self,
        mean: Numbers,
        std: Numbers,
        *,
        layout: Literal["CHW", "HWC"] = "CHW",
        dtype: Literal["float32", "float16", "bfloat16"] = "float32",
    ) -> Image:
        """`(value / 255 - mean) / std`, as floats. Only `random_erasing` may follow.

        Args:
            mean: On a scale where white is 1: a number, or one for each channel.
            std: Likewise.
            layout: Whether channels come first or last.
            dtype: With "bfloat16", NumPy batches need the package `ml_dtypes`, and Arrow has the bits as uint16.
        """
        return self._step("normalize", locals())

    def encode_jpeg(self, quality: Number = 75) -> Expr:
        """The bytes of a JPEG file, with a `quality` from 1 to 100."""
        return self._followed_by(Expr, "encode_jpeg", locals(), {})

    def encode_png(self) -> Expr:
        """The bytes of a PNG file, which loses nothing."""
        return self._followed_by(Expr, "encode_png", {}, {})
