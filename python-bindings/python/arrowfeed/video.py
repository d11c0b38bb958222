"""Clips of video files. The steps of `af.image` follow, and draw once for all frames of a clip.

    clips = af.video.decode("video", frames=16, stride=4, start="random").random_resized_crop(112).random_flip()
    batches = af.open("actions/").map(video=clips).select("video", "label").shuffle().batch(8)

Decoding needs FFmpeg's libraries: those of `pip install av`, or the system's.
"""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Literal

from . import _native, _operators
from ._operators import Number
from .expr._expr import Expr
from .image import Image

__all__ = ["decode", "from_array", "info"]


def decode(
    column: str | Expr,
    *,
    frames: int,
    stride: Number = 1,
    start: Number | Literal["random", "center"] = 0,
    short: Literal["error", "repeat", "loop"] = "error",
    max_pixels: int | None = None,
) -> Image:
    """A clip of each file as uint8 `[frames, height, width, 3]`, standing upright, and null for a null.

    After `normalize` it is `[frames, 3, height, width]`.

    Args:
        column: The bytes of files, or a Hugging Face video column: a struct of `bytes` and `path`.
        frames: How many frames the clip has.
        stride: 1 takes each frame, 2 every other, and so on. It may be a column or an expression.
        start: The number of the first frame, from 0. Likewise; or "center"; or "random", drawn anew in each epoch.
        short: For a video that ends before the clip does: fail, repeat its last frame, or go on from its first.
        max_pixels: A larger frame is refused. By default 178,956,970.
    """
    return _operators.start(Image, "video_decode", locals())


def from_array(column: str | Expr) -> Image:
    """Starts a chain from clips that are decoded already: uint8 `[frames, height, width, channels]`."""
    return _operators.start(Image, "video_from_array", locals())


def info(column: str | Expr) -> Expr:
    """A struct of each file's `codec`, `width`, `height`, `frames`, `fps` and `duration` in seconds."""
    return _operators.call("video_info", locals())


def _offer_the_ffmpeg_of_pyav() -> None:
    """Its wheel carries the libraries. The package itself is not imported."""
    try:
        found = importlib.util.find_spec("av")
    except (ImportError, ValueError):
        return
    for package in map(Path, (found and found.submodule_search_locations) or ()):
        for folder in filter(Path.is_dir, (package.with_name("av.libs"), package / ".dylibs")):
            _native.offer_ffmpeg(str(folder))


_offer_the_ffmpeg_of_pyav()
