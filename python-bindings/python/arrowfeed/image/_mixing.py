"""Soft labels, and the operators that mix the images of a batch."""

from __future__ import annotations

from .. import _operators
from ..expr._expr import Expr


def one_hot(labels: str | Expr, num_classes: int, *, smoothing: float = 0.0) -> Expr:
    """Each integer label as `num_classes` float32 probabilities, with the share `smoothing` spread over all."""
    return _operators.call("one_hot", locals())


def mixup(
    images: str | Expr,
    labels: str | Expr,
    *,
    num_classes: int,
    alpha: float = 1.0,
    smoothing: float = 0.0,
    p: float = 1.0,
) -> Expr:
    """Blends each image of a batch with the one before it, as a struct of `image` and `label`, for `unnest`.

    It goes in a `map` after `batch`, and draws once for each batch. The labels are blended alike, as float32
    probabilities.

    Args:
        images: Tensors of one shape: uint8 pixels, or what `normalize` gives.
        labels: Integers below `num_classes`.
        num_classes: The length of each resulting label.
        alpha: The share of each image is drawn from Beta(alpha, alpha).
        smoothing: As for `one_hot`.
        p: The chance that a batch is mixed. The labels of the others become probabilities too.
    """
    return _operators.call("mixup", locals())


def cutmix(
    images: str | Expr,
    labels: str | Expr,
    *,
    num_classes: int,
    alpha: float = 1.0,
    smoothing: float = 0.0,
    p: float = 1.0,
) -> Expr:
    """As `mixup`, but pastes in a rectangle of the other image, and blends the labels by its area."""
    return _operators.call("cutmix", locals())


def mixup_or_cutmix(
    images: str | Expr,
    labels: str | Expr,
    *,
    num_classes: int,
    mixup_alpha: float = 1.0,
    cutmix_alpha: float = 1.0,
    smoothing: float = 0.0,
    p: float = 1.0,
) -> Expr:
    """`mixup` or `cutmix` for each batch, with equal chances and each with its own alpha."""
    return _operators.call("mixup_or_cutmix", locals())
