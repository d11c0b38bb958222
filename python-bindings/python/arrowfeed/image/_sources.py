"""What starts a chain of steps, and what a file's header alone tells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .. import _operators
from ..expr._expr import Expr
from ._image import Image

_BoxFormat = Literal["xyxy", "xywh", "cxcywh"]


def decode(
    column: str | Expr,
    *,
    mode: Literal["RGB", "L", "RGBA"] = "RGB",
    exif: bool = False,
    boxes: str | Expr | None = None,
    box_format: _BoxFormat = "xyxy",
    per_box: Sequence[str] = (),
    masks: str | Expr | None = None,
    max_pixels: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
) -> Image:
    """Each file's pixels as uint8 `[height, width, channels]`, and null for a null. Its content tells the format.

    With `boxes` or `masks` the result is a struct, for `unnest`, of `image` and those of `boxes`, the columns of
    `per_box` and `masks` that were given. Geometric steps move them together. A step that cuts the image clamps the
    boxes, and drops those that are left with a side under one pixel.

    Args:
        column: The bytes of files, or a Hugging Face image column: a struct of `bytes` and `path`.
        mode: The channels to convert to. "L" is grey.
        exif: Whether to turn the image upright, as its EXIF orientation says.
        boxes: Lists of boxes, each four numbers in pixels of the decoded image. They come out as float32.
        box_format: Two corners, a corner and a size, or the centre and a size. The result has the same format.
        per_box: The names of list columns with an item for each box, which is dropped with its box.
        masks: An image file of class numbers, a uint8 tensor `[height, width]` or `[boxes, height, width]`, or the
            `segmentation` of a COCO dataset.
        max_pixels: A header that claims more is refused before anything is allocated. By default 178,956,970.
        device: With "cuda", a loader decodes JPEG files on the GPU that `to_device` names, and runs all the chain's
            steps there, with the CPU's draws. It needs nvJPEG, which misses some damage that the CPU finds.
    """
    return _operators.start(Image, "image_decode", locals() | {"device": str(device)})


def from_array(
    column: str | Expr,
    *,
    boxes: str | Expr | None = None,
    box_format: _BoxFormat = "xyxy",
    per_box: Sequence[str] = (),
    masks: str | Expr | None = None,
) -> Image:
    """Starts a chain from pixels that are decoded already. The options are those of `decode`.

    The column holds uint8 tensors, or nested lists of integers from 0 to 255. Their shape is `[height, width]` or
    `[height, width, channels]`, with one to four channels, and may differ between rows.
    """
    return _operators.start(Image, "image_from_array", locals())


def info(column: str | Expr, *, exif: bool = False) -> Expr:
    """A struct of each file's `format`, such as "jpeg", `width` and `height`, from its header alone.

    Args:
        column: As for `decode`.
        exif: Whether to give the size after the image is turned upright.
    """
    return _operators.call("image_info", locals())
