"""NVIDIA GPUs, for `Dataset.to_device`."""

from . import _native
from ._native import Array

__all__ = ["Array", "device_count", "is_available"]


def device_count() -> int:
    """How many GPUs this process can use: 0 without a driver. It starts the driver, which a later fork cannot use."""
    return _native.device_count()


def is_available() -> bool:
    """Whether `device_count` is above 0, so that `to_device("cuda")` and `pin_memory` will work."""
    return device_count() > 0
