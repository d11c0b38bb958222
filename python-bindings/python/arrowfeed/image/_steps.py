"""What the parts of `Image` share."""

from .._operators import Chain


class Steps(Chain):
    """A chain whose steps are those of the image family."""

    __slots__ = ()
    _family = "image"
