"""What starts a chain of steps, and what a file's header alone tells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .. import _arguments, _chain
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
    options = (
        _arguments.choice("mode", mode, ("RGB", "L", "RGBA")),
        _arguments.flag("exif", exif),
        None if max_pixels is None else _arguments.integer("max_pixels", max_pixels, least=1),
        None if device == "cpu" else str(device),
    )
    return _source("decode", column, options, boxes, box_format, per_box, masks)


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
    return _source("from_array", column, (None, False, None, None), boxes, box_format, per_box, masks)


def info(column: str | Expr, *, exif: bool = False) -> Expr:
    """A struct of each file's `format`, such as "jpeg", `width` and `height`, from its header alone.

    Args:
        column: As for `decode`.
        exif: Whether to give the size after the image is turned upright.
    """
    files = _chain.column("column", column)
    return _chain.checked(Expr(f"image.info({files})", "image_info", files, _arguments.flag("exif", exif)))


def _source(
    kind: str, column: object, options: tuple[object, ...], boxes: object, form: object, per_box: object, masks: object
) -> Image:
    pixels = _chain.column("column", column)
    targets = (
        None if boxes is None else _chain.column("boxes", boxes),
        _arguments.choice("box_format", form, ("xyxy", "xywh", "cxcywh")),
        [per_box] if isinstance(per_box, str) else _arguments.strings("per_box", per_box),
        None if masks is None else _chain.column("masks", masks),
    )
    return _chain.checked(Image(f"image.{kind}({pixels})", "image_source", kind, pixels, *options, *targets))
