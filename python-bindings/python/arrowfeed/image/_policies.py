"""The published policies, which draw other steps. As in torchvision, they refuse boxes and masks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from .._operators import Number, Numbers
from ._geometry import Sampling
from ._steps import Steps

if TYPE_CHECKING:
    from typing_extensions import Self


class Policies(Steps):
    """The part of `Image` that augments by a policy. `interpolation` and `fill` are for the steps that warp."""

    __slots__ = ()

    def rand_augment(
        self,
        num_ops: Number = 2,
        magnitude: Number = 9,
        *,
        num_magnitude_bins: Number = 31,
        interpolation: Sampling = "nearest",
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """RandAugment: `num_ops` random steps, each at the strength `magnitude`, which is below the number of bins."""
        return self._step("rand_augment", locals())

    def trivial_augment(
        self,
        *,
        num_magnitude_bins: Number = 31,
        interpolation: Sampling = "nearest",
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """TrivialAugment with its wide ranges: one random step at a random strength."""
        return self._step("trivial_augment", locals())

    def auto_augment(
        self,
        policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet",
        *,
        interpolation: Sampling = "nearest",
        fill: Numbers = 0,
        p: Number = 1.0,
    ) -> Self:
        """AutoAugment: one of the 25 pairs of steps that were learnt on this data set."""
        return self._step("auto_augment", locals())
