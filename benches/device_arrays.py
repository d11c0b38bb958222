"""The upload, and rows that stay on the GPU."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import arrowfeed as af
import numpy as np
import torch
from device_timing import DEVICE, Figure, beside, seconds_per_batch


def pixels(*shape: int) -> Any:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def upload() -> Iterator[Figure]:
    """Shuffled batches of 64 MB, beside a plain copy of one pinned tensor."""
    rows, width = 256, 250_000
    batches = af.from_dict({"x": pixels(8 * rows, width)}).repeat(24).shuffle().batch(rows)
    pinned = torch.from_numpy(pixels(rows, width)).pin_memory()
    target = torch.empty_like(pinned, device=DEVICE)
    loaders = {
        "upload": batches.to_device(DEVICE).loader("torch"),
        "upload, prefetch=1GB": batches.to_device(DEVICE).loader("torch", prefetch="1GB"),
        "upload, as cuda.Array": batches.to_device(DEVICE).loader(
            transform=lambda batch, _: torch.from_dlpack(batch["x"])
        ),
        "pin_memory": batches.loader(
            "torch", pin_memory=True, transform=lambda batch, _: batch["x"].to(DEVICE, non_blocking=True)
        ),
        "gathering alone": batches.loader("torch"),
    }
    plain, *times = seconds_per_batch(
        lambda: (target.copy_(own, non_blocking=True) for own in repeat(pinned, len(batches))),
        *(loader.__iter__ for loader in loaders.values()),
    )
    for name, ours in zip(loaders, times, strict=True):
        gigabytes = rows * width / 1e9
        text = f"{gigabytes / ours:.1f} GB/s, {plain / ours:.1%} of a plain copy's {gigabytes / plain:.1f}"
        yield Figure(name, plain / ours >= 0.95 if name == "upload" else None, text)


def mnist() -> Iterator[Figure]:
    """Preloaded, normalised batches of 32, beside a DataLoader over tensors on the GPU."""
    images, labels = pixels(60_000, 28, 28), np.arange(60_000) % 10
    rows = af.from_dict({"image": images, "label": labels})
    rows = rows.map(image=af.image.from_array("image").normalize(0.1307, 0.3081))
    loader = rows.shuffle().batch(32).to_device(DEVICE, preload=True).loader("torch")
    prepared = (torch.from_numpy(images).to(DEVICE)[:, None] / 255 - 0.1307) / 0.3081
    tensors = torch.utils.data.TensorDataset(prepared, torch.from_numpy(labels).to(DEVICE))
    times = seconds_per_batch(lambda: loader, lambda: torch.utils.data.DataLoader(tensors, 32, shuffle=True))
    yield beside("mnist", 10, 32, *times, "a DataLoader")


def table() -> Iterator[Figure]:
    """4 M preloaded rows of 40 numbers, shuffled, beside `index_select` by a permutation that is made on the GPU."""
    values = np.random.default_rng(0).random((40, 4_000_000), np.float32)
    layouts = {
        "40 columns": {f"c{nth}": column for nth, column in enumerate(values)},
        "one matrix": {"x": np.ascontiguousarray(values.T)},
    }
    for layout, columns in layouts.items():
        tensors = {name: torch.from_numpy(column).to(DEVICE) for name, column in columns.items()}
        for size in (4096, 1024):
            loader = af.from_dict(columns).shuffle().batch(size).to_device(DEVICE, preload=True).loader("torch")

            def selected(size: int = size, tensors: dict[str, torch.Tensor] = tensors) -> Iterator[Any]:
                for rows in torch.randperm(values.shape[1], device=DEVICE).split(size):
                    yield {name: tensor.index_select(0, rows) for name, tensor in tensors.items()}

            times = seconds_per_batch(loader.__iter__, selected)
            yield beside(f"table, {layout}, batches of {size}", 2, size, *times, "index_select")
