"""Soft labels, and the operators that mix the images of a batch."""

from __future__ import annotations

from .. import _arguments
from .._chain import checked, column
from ..expr._expr import Expr


def one_hot(labels: str | Expr, num_classes: int, *, smoothing: float = 0.0) -> Expr:
    """Each integer label as `num_classes` float32 probabilities, with the share `smoothing` spread over all."""
    classes = column("labels", labels)
    options = _num_classes(num_classes), _arguments.number("smoothing", smoothing)
    return checked(Expr(f"image.one_hot({classes}, {num_classes})", "one_hot", classes, *options))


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
    alpha = _arguments.number("alpha", alpha)
    return _mixed("mixup", images, labels, num_classes, (alpha, alpha), smoothing, p)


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
    alpha = _arguments.number("alpha", alpha)
    return _mixed("cutmix", images, labels, num_classes, (alpha, alpha), smoothing, p)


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
    alphas = _arguments.number("mixup_alpha", mixup_alpha), _arguments.number("cutmix_alpha", cutmix_alpha)
    return _mixed("either", images, labels, num_classes, alphas, smoothing, p)


def _mixed(
    kind: str, images: object, labels: object, count: object, alphas: tuple[float, float], smoothing: object, p: object
) -> Expr:
    pixels, classes = column("images", images), column("labels", labels)
    options = _num_classes(count), *alphas, _arguments.number("smoothing", smoothing), _arguments.number("p", p)
    text = f"image.{'mixup_or_cutmix' if kind == 'either' else kind}({pixels}, {classes})"
    # Nodes of the very same arguments are built once, and each call must be a draw of its own.
    return checked(Expr(text, "mix_images", kind, pixels, classes.alias(classes._name), *options))


def _num_classes(value: object) -> int:
    return _arguments.integer("num_classes", value, least=1, most=2**31 - 1)
