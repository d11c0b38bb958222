"""Images and audio features."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any

import arrowfeed as af
import corpus
import numpy as np
import torch
from device_timing import DEVICE, MEAN, STD, Figure, beside, seconds_per_batch

BATCH, SIDE, RATE = 256, 224, 16_000


def photos(decoder: Any, batches: int, **normalizing: Any) -> af.Dataset:
    """ImageNet's training recipe."""
    steps = af.image.decode("image", device=decoder).random_resized_crop(SIDE).random_flip()
    rows = af.open(corpus.photos() / "data.arrow").repeat(batches // 15 + 1).shuffle().limit(batches * BATCH)
    return rows.map(image=steps.normalize(MEAN, STD, **normalizing)).batch(BATCH).to_device(DEVICE)


def scaling() -> Iterator[Figure]:
    """Photos that the CPU decodes, on their way to the GPU, on all cores and on one thread."""
    cores = len(os.sched_getaffinity(0))
    many, one = (photos("cpu", batches).loader("torch", threads=n) for batches, n in ((48, cores), (4, 1)))
    yield beside(
        f"images on {cores} threads", 0.75 * cores, BATCH, *seconds_per_batch(many.__iter__, one.__iter__), "one"
    )


@contextmanager
def on_two_cores() -> Iterator[None]:
    def keep_to(cores: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    everywhere = os.sched_getaffinity(0)
    keep_to({min(everywhere), max(everywhere)})
    try:
        yield
    finally:
        keep_to(everywhere)


def torchvision_epochs(batches: int) -> list[Callable[[], Iterator[Any]]]:
    """The same recipe on one thread and on two, and decoding alone. The files are in memory and the crops are drawn."""
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms import v2

    stored = corpus.mapped(corpus.photos())["image"].to_pylist()
    files = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in stored]
    blank = torch.empty(3, 375, 500)
    crops = [v2.RandomResizedCrop.get_params(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in files]
    mean, std = (torch.tensor(own, device=DEVICE)[:, None, None] * 255 for own in (MEAN, STD))

    def decode(rows: list[int]) -> Any:
        return rows, decode_jpeg([files[row] for row in rows], ImageReadMode.RGB, DEVICE)

    def finish(rows: list[int], images: list[torch.Tensor]) -> torch.Tensor:
        resized = []
        for row, image in zip(rows, images, strict=True):
            top, left, height, width = crops[row]
            crop = image[None, :, top : top + height, left : left + width].float()
            resized.append(torch.nn.functional.interpolate(crop, SIDE, mode="bilinear", antialias=True))
        batch = torch.cat(resized)
        is_flipped = torch.rand(len(batch), 1, 1, 1, device=DEVICE) < 0.5
        return torch.where(is_flipped, batch.flip(3), batch).sub_(mean).div_(std)

    def order() -> list[list[int]]:
        return torch.randint(len(files), (batches, BATCH)).tolist()

    def overlapped() -> Iterator[Any]:
        with ThreadPoolExecutor(1) as pool:
            first, *rest = order()
            decoding = pool.submit(decode, first)
            for rows in rest:
                decoded, decoding = decoding.result(), pool.submit(decode, rows)
                yield finish(*decoded)
            yield finish(*decoding.result())

    return [lambda: (finish(*decode(rows)) for rows in order()), overlapped, lambda: map(decode, order())]


def decoding() -> Iterator[Figure]:
    """Photos that the GPU decodes, with the whole process on two cores."""
    on_gpu, on_cpu = (photos(*own).loader("torch", threads=2) for own in (("cuda", 60), ("cpu", 8)))
    peers = torchvision_epochs(16)
    with on_two_cores():
        ours, cpu, serial, overlapped, alone = seconds_per_batch(on_gpu.__iter__, on_cpu.__iter__, *peers)
    yield beside("decoding", 2, BATCH, ours, min(serial, overlapped), "torchvision")
    yield beside("decoding", 2, BATCH, ours, cpu, "our CPU path")
    yield beside("decoding", None, BATCH, ours, alone, "torchvision's decode_jpeg alone")


def audio() -> Iterator[Figure]:
    """Batches of 64 sounds, beside torchaudio. The samples are on the GPU already, or in the host's memory."""
    from torchaudio import transforms

    start = af.audio.from_array("x", rate=RATE)
    mel = transforms.MelSpectrogram(RATE, hop_length=160, n_mels=80).to(DEVICE)
    slaney = transforms.MelSpectrogram(RATE, hop_length=160, n_mels=80, norm="slaney", mel_scale="slaney").to(DEVICE)

    def whisper(samples: torch.Tensor) -> torch.Tensor:
        logarithms = slaney(samples)[..., :-1].clamp_(min=1e-10).log10_()
        return torch.maximum(logarithms, logarithms.amax((1, 2), keepdim=True) - 8).add_(4).div_(4)

    jobs: dict[str, tuple[int, Any, Callable[[torch.Tensor], torch.Tensor]]] = {
        "spectrogram": (10, start.spectrogram(hop_length=160), transforms.Spectrogram(hop_length=160).to(DEVICE)),
        "mel": (10, start.mel(80, hop_length=160).decibels(), torch.nn.Sequential(mel, transforms.AmplitudeToDB())),
        "whisper": (30, start.whisper_features(), whisper),
    }
    for name, (seconds, chain, theirs) in jobs.items():
        yield from features(name, seconds, chain, theirs)


def features(name: str, seconds: int, chain: Any, theirs: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[Figure]:
    rows, steps = 64, 128
    samples = np.random.default_rng(0).standard_normal((4 * rows, seconds * RATE), np.float32) / 10
    batches = af.from_dict({"x": samples}).shuffle().repeat(steps // 4).batch(rows)
    preloaded, sent = (batches.to_device(DEVICE, preload=own).map(x=chain).loader("torch") for own in (True, False))
    on_gpu, pinned = torch.from_numpy(samples).to(DEVICE), torch.from_numpy(samples[:rows]).pin_memory()
    expected = theirs(torch.from_numpy(batches[0]["x"]).to(DEVICE))
    torch.testing.assert_close(preloaded.batch_at(0)["x"], expected, rtol=1e-3, atol=1e-2)
    times = seconds_per_batch(
        preloaded.__iter__,
        lambda: (theirs(on_gpu.index_select(0, own)) for own in torch.randint(4 * rows, (steps, rows), device=DEVICE)),
        sent.__iter__,
        lambda: (theirs(own.to(DEVICE, non_blocking=True)) for own in repeat(pinned, steps)),
    )
    yield beside(f"{name}, preloaded", 1.5, rows, *times[:2], "torchaudio")
    yield beside(f"{name}, from the host", None, rows, *times[2:], "torchaudio on one pinned batch")
