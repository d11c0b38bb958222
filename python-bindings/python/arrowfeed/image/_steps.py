"""What the parts of `Image` share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._operators import Chain

if TYPE_CHECKING:
    from ._image import Image


class Steps(Chain):
    """Only `Image` is ever made, so that is what each step gives."""

    __slots__ = ()
    _family = "image"

    if TYPE_CHECKING:

        def _step(self, name: str, given: Mapping[str, object], /, **stated: object) -> Image: ...
