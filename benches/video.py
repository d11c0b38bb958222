"""Measures random clips from H.264 files, beside a DataLoader over PyAV that seeks (target: at least as fast).

Each clip is 16 frames at a stride of 4 from a random start, cropped at random, resized and flipped, in batches of 8.
The files are 10 s long and 320 x 256, like those of Kinetics, and are made from the videos that are named.
"""

import argparse
import io
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import arrowfeed as af
import av
import numpy as np
import torch
from torchvision.transforms import v2

THREADS = len(os.sched_getaffinity(0))
FRAMES, STRIDE, SIDE, BATCH = 16, 4, 112, 8
LENGTH, RATE, WIDTH, HEIGHT, GROUP = 300, 30, 320, 256, 60
ROUNDS = 3
SOURCES = ("mdn/rabbit320.webm", "media3/bear-vp9.webm", "media3/sample.avi")


def filmed(source: Path) -> bytes:
    """The source, played forwards and backwards until it is long enough."""
    with av.open(source) as container:
        frames = [
            each.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")
            for each in islice(container.decode(video=0), LENGTH)
        ]
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, options={"preset": "veryfast", "g": str(GROUP)})
        stream.width, stream.height = WIDTH, HEIGHT
        for pixels in islice(cycle(frames + frames[::-1]), LENGTH):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file.getvalue()


class Clips(torch.utils.data.Dataset[torch.Tensor]):
    """Seeks to the key frame before the clip, converts only the frames that it keeps, and resizes them together."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.augment = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        # One converter for the clip, and one thread, since the workers have all the cores.
        frames, converter = [], av.video.reformatter.VideoReformatter()
        with av.open(self.paths[index]) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            ticks = int(1 / (stream.average_rate * stream.time_base))
            start = random.randrange(stream.frames - (FRAMES - 1) * STRIDE)
            container.seek(stream.start_time + start * ticks, stream=stream)
            for frame in container.decode(stream):
                if frame.pts >= stream.start_time + (start + len(frames) * STRIDE) * ticks:
                    frames.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                    if len(frames) == FRAMES:
                        break
        clip: torch.Tensor = self.augment(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2))
        return clip.permute(0, 2, 3, 1)


def clips_per_second(batches: Iterable[Any]) -> float:
    began, count = time.perf_counter(), 0
    for batch in batches:
        clips = batch["video"] if isinstance(batch, dict) else batch
        assert clips.shape[1:] == (FRAMES, SIDE, SIDE, 3)
        count += len(clips)
    return count / (time.perf_counter() - began)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", nargs="*", type=Path, help="by default, three in $ARROWFEED_TEST_DATA/video")
    parser.add_argument("--files", type=int, default=6 * BATCH * THREADS, help="the clips of an epoch")
    arguments, data = parser.parse_args(), os.environ.get("ARROWFEED_TEST_DATA")
    if not arguments.videos and not data:
        parser.error("name some videos, or set ARROWFEED_TEST_DATA")
    contents = [filmed(path) for path in arguments.videos or [Path(str(data), "video", name) for name in SOURCES]]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{nth}.mp4") for nth in range(arguments.files)]
        for path, content in zip(paths, cycle(contents)):
            path.write_bytes(content)
        clips = af.video.decode("video", frames=FRAMES, stride=STRIDE, start="random")
        rows = af.open(folder).map(video=clips.random_resized_crop(SIDE).random_flip()).select("video")
        loaders = {
            "DataLoader over PyAV": torch.utils.data.DataLoader(
                Clips(paths), BATCH, shuffle=True, num_workers=THREADS, persistent_workers=True
            ),
            "arrowfeed": rows.shuffle().batch(BATCH).loader("torch", threads=THREADS),
        }
        # They take turns, so that both meet the same load. The first round starts the workers.
        rounds = [[clips_per_second(loader) for loader in loaders.values()] for _ in range(1 + ROUNDS)][1:]
    theirs, ours = rates = [statistics.median(own) for own in zip(*rounds, strict=True)]
    for name, rate in zip(loaders, rates, strict=True):
        print(f"{name:22}{rate:7.1f} clips/s")
    print(f"{ours / theirs:.2f}x, on {THREADS} cores")
    return int(ours < theirs)


if __name__ == "__main__":
    sys.exit(main())
