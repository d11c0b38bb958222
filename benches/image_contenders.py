"""Each tool's way to feed images. The terms are those of contenders.py."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import corpus
import numpy as np

Epoch = Callable[[int], Generator[int, None, None]]

THREADS = len(os.sched_getaffinity(0))
SIDE, PHOTOS_PER_BATCH, DIGITS_PER_BATCH = 224, 64, 32
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
DIGIT_MEAN, DIGIT_STD = 0.1307, 0.3081


def _arrowfeed(source: Path, image: Any, size: int, threads: int | None = None) -> Epoch:
    import arrowfeed as af
    import torch  # noqa: F401

    def epoch(number: int) -> Generator[int, None, None]:
        loader = af.open(source).map(image=image).shuffle().batch(size).loader("torch", threads=threads)
        loader.set_epoch(number)
        yield from (len(batch["image"]) for batch in loader)

    return epoch


def _counting(batches: Callable[[], Iterable[Any]]) -> Epoch:
    return lambda _: (len(images) for images, _labels in batches())


def arrowfeed_photos(folder: Path, *, source: str = "data.arrow", threads: int | None = None) -> Epoch:
    import arrowfeed as af

    image = af.image.decode("image").random_resized_crop(SIDE).random_flip().normalize(MEAN.tolist(), STD.tolist())
    return _arrowfeed(folder / source, image, PHOTOS_PER_BATCH, threads)


def dataloader_photos(folder: Path, *, decoder: str) -> Epoch:
    import torch
    import torchvision
    from torchvision.transforms import v2

    def read(path: str) -> Any:
        if decoder == "pillow":
            return torchvision.datasets.folder.pil_loader(path)
        return torchvision.io.decode_image(path, mode="RGB")

    augment = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    convert = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN.tolist(), STD.tolist())]

    def batches() -> Iterable[Any]:
        photos = torchvision.datasets.ImageFolder(folder / "files", v2.Compose(augment + convert), loader=read)
        return torch.utils.data.DataLoader(photos, PHOTOS_PER_BATCH, shuffle=True, num_workers=THREADS)

    return _counting(batches)


def dali_photos(folder: Path) -> Epoch:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=PHOTOS_PER_BATCH, num_threads=THREADS, device_id=None)
    def augmented() -> Any:
        files, labels = fn.readers.file(file_root=str(folder / "files"), shuffle_after_epoch=True, name="photos")
        crops = fn.resize(fn.decoders.image_random_crop(files, device="cpu"), resize_x=SIDE, resize_y=SIDE)
        statistics = {"mean": (255 * MEAN).tolist(), "std": (255 * STD).tolist()}
        return fn.crop_mirror_normalize(crops, mirror=fn.random.coin_flip(), **statistics), labels

    def batches() -> Iterable[Any]:
        pipeline = augmented()
        pipeline.build()
        return (pipeline.run() for _ in range(pipeline.epoch_size("photos") // PHOTOS_PER_BATCH))

    return _counting(batches)


def opencv_photos(folder: Path) -> Epoch:
    """Does less than the others: its resize does not antialias, and its crop keeps the aspect ratio."""
    import cv2

    cv2.setNumThreads(0)
    paths = np.array([str(path) for path in sorted((folder / "files").rglob("*.jpg"))])
    gain, offset = (1 / (255 * STD)).reshape(3, 1, 1), (MEAN / STD).reshape(3, 1, 1)

    def make(chosen: np.ndarray) -> int:
        random, batch = np.random.default_rng(), np.empty((len(chosen), 3, SIDE, SIDE), np.float32)
        for path, planes in zip(chosen, batch, strict=True):
            photo = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
            sides = np.array(photo.shape[:2])
            kept = (sides * random.uniform(0.08, 1) ** 0.5).astype(int)
            top, left = random.integers(sides - kept + 1)
            crop = cv2.resize(photo[top : top + kept[0], left : left + kept[1]], (SIDE, SIDE))
            np.multiply(cv2.split(crop if random.integers(2) else cv2.flip(crop, 1)), gain, out=planes)
            planes -= offset
        return len(batch)

    def epoch(number: int) -> Generator[int, None, None]:
        order, pool = np.random.default_rng(number).permutation(paths), ThreadPoolExecutor(THREADS)
        try:
            yield from pool.map(make, np.split(order, range(PHOTOS_PER_BATCH, len(order), PHOTOS_PER_BATCH)))
        finally:
            pool.shutdown(cancel_futures=True)

    return epoch


def arrowfeed_digits(folder: Path) -> Epoch:
    import arrowfeed as af

    image = af.image.from_array("image").normalize([DIGIT_MEAN], [DIGIT_STD])
    return _arrowfeed(folder / "data.arrow", image, DIGITS_PER_BATCH)


def dataloader_digits(folder: Path) -> Epoch:
    """Its tensors are normalised beforehand, which is not timed."""
    import torch

    table = corpus.mapped(folder)
    pixels = torch.tensor(table["image"].combine_chunks().to_numpy_ndarray()).reshape(-1, 1, 28, 28)
    pairs = torch.utils.data.TensorDataset(
        (pixels / 255 - DIGIT_MEAN) / DIGIT_STD, torch.tensor(table["label"].to_numpy())
    )
    return _counting(lambda: torch.utils.data.DataLoader(pairs, DIGITS_PER_BATCH, shuffle=True))
