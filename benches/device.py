"""Measures the device stage on a real GPU, with synthetic data. It needs only torch, numpy and pyarrow.

upload   batches of 64 MB, beside a plain copy of a pinned tensor (target: 90% of its rate)
waiting  a small network on augmented images, beside the same on one batch that is on the GPU (target: under 2% slower)
mnist    preloaded, normalised batches of 32, beside a DataLoader over tensors on the GPU (target: 10x)
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import arrowfeed as af
import numpy as np
import torch

DEVICE = "cuda"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROUNDS = 5


def seconds_per_batch(batches: Callable[[], Iterable[Any]], use: Callable[[Any], object] = id) -> float:
    """The median of some epochs after a first, each from its first batch until the GPU has finished."""
    times = []
    for _ in range(1 + ROUNDS):
        rest, count = iter(batches()), 0
        use(next(rest))
        torch.cuda.synchronize()
        began = time.perf_counter()
        for batch in rest:
            use(batch)
            count += 1
        torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / count)
    return statistics.median(times[1:])


def pixels(*shape: int) -> Any:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def upload() -> tuple[bool, str]:
    rows, width = 256, 250_000
    batches = af.from_dict({"x": pixels(8 * rows, width)}).repeat(32).shuffle().batch(rows)
    on_host, loader = (own.loader("torch", prefetch="512MB") for own in (batches, batches.to_device(DEVICE)))
    pinned = torch.from_numpy(pixels(rows, width)).pin_memory()
    target = torch.empty_like(pinned, device=DEVICE)
    plain = seconds_per_batch(lambda: repeat(pinned, len(batches)), lambda own: target.copy_(own, non_blocking=True))
    ours, gather = seconds_per_batch(lambda: loader), seconds_per_batch(lambda: on_host)
    rates = [f"{rows * width / seconds / 1e9:.1f} GB/s" for seconds in (ours, plain, gather)]
    return (
        plain / ours >= 0.9,
        f"{rates[0]}, {plain / ours:.0%} of a plain copy's {rates[1]}; gathering alone {rates[2]}",
    )


def waiting() -> tuple[bool, str]:
    rows = af.from_dict({"image": pixels(2048, 256, 256, 3), "label": np.arange(2048) % 10}).repeat(4).shuffle()
    steps = af.image.from_array("image").random_crop(224).random_flip().normalize(MEAN, STD)
    loader = rows.map(image=steps).batch(128).to_device(DEVICE).loader("torch")
    layers: list[torch.nn.Module] = []
    for before, after in [(3, 64), (64, 128), (128, 256), (256, 512)]:
        layers += [torch.nn.Conv2d(before, after, 3, 2, 1), torch.nn.BatchNorm2d(after), torch.nn.ReLU()]
        layers += [torch.nn.Conv2d(after, after, 3, 1, 1), torch.nn.BatchNorm2d(after), torch.nn.ReLU()]
    head = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(512, 10)]
    model = torch.nn.Sequential(*layers, *head).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)

    def train(batch: dict[str, torch.Tensor]) -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
        optimizer.step()

    resident = {name: tensor.clone() for name, tensor in loader.batch_at(0).items()}
    synthetic = seconds_per_batch(lambda: repeat(resident, len(loader)), train)
    ours = seconds_per_batch(lambda: loader, train)
    waited = 1 - synthetic / ours
    return waited < 0.02, f"{waited:.1%} of the time: {ours * 1e3:.2f} ms a step, against {synthetic * 1e3:.2f} ms"


def mnist() -> tuple[bool, str]:
    images, labels = pixels(60_000, 28, 28), np.arange(60_000) % 10
    rows = af.from_dict({"image": images, "label": labels})
    rows = rows.map(image=af.image.from_array("image").normalize(0.1307, 0.3081))
    loader = rows.shuffle().batch(32).to_device(DEVICE, preload=True, ahead=16).loader("torch")
    prepared = (torch.from_numpy(images).to(DEVICE)[:, None] / 255 - 0.1307) / 0.3081
    tensors = torch.utils.data.TensorDataset(prepared, torch.from_numpy(labels).to(DEVICE))
    theirs = seconds_per_batch(lambda: torch.utils.data.DataLoader(tensors, 32, shuffle=True))
    ours = seconds_per_batch(lambda: loader)
    return theirs / ours >= 10, f"{32 / ours:,.0f} images/s, {theirs / ours:.1f}x the DataLoader's {32 / theirs:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: PyTorch finds no GPU, and these figures mean nothing without one")
    if not af._native.OPTIMISED:
        sys.exit("error: this is a debug build of arrowfeed; install a release build")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, arrowfeed {af.__version__}")
    for measure in (upload, waiting, mnist):
        is_met, figures = measure()
        print(f"{measure.__name__:8} {'met  ' if is_met else 'SHORT'}  {figures}", flush=True)


if __name__ == "__main__":
    main()
