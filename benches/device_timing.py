"""Timing work that a GPU finishes later."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

DEVICE = "cuda"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROUNDS = 3

Epoch = Callable[[], Iterable[Any]]


class Figure(NamedTuple):
    name: str
    # None if it has no target.
    is_met: bool | None
    text: str


def seconds_per_batch(*epochs: Epoch, use: Callable[[Any], object] = id) -> list[float]:
    """For each contender, the median of some epochs after a first. They take turns, so that drift hits all alike.

    An epoch counts from its first batch until the GPU has finished.
    """
    times: list[list[float]] = [[] for _ in epochs]
    for _ in range(1 + ROUNDS):
        for epoch, own in zip(epochs, times, strict=True):
            rest, count = iter(epoch()), 0
            use(next(rest))
            torch.cuda.synchronize()
            began = time.perf_counter()
            for batch in rest:
                use(batch)
                count += 1
            torch.cuda.synchronize()
            own.append((time.perf_counter() - began) / count)
    return [statistics.median(own[1:]) for own in times]


def beside(name: str, target: float | None, rows: int, ours: float, theirs: float, peer: str) -> Figure:
    """From the seconds that each takes for a batch of `rows`."""
    text = f"{rows / ours:,.0f} rows/s, {theirs / ours:.2f}x {peer} at {rows / theirs:,.0f}"
    return Figure(name, None if target is None else theirs / ours >= target, text)
