"""Runs epochs of a mixed workload, and fails unless private memory, threads and descriptors stay flat. Linux only.

Each round is an epoch of shuffled, packed text and one of random crops, from loaders that last for the whole run and
save their state at each step. Other loaders are opened anew, resumed from those states, and dropped in mid-epoch.
Inputs are built as for compare.py.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import arrowfeed as af
import contenders
import corpus
import probes

STEPS_BETWEEN_SAMPLES = 16
DOCUMENTS, PHOTOS = 2500, 1000


@dataclass(frozen=True)
class Gauge:
    read: Callable[[], float]
    #: By how much the last quarter's median may exceed the first's.
    slack: float


def count(folder: str) -> int:
    return len(os.listdir(Path("/proc/self", folder)))


GAUGES = {
    "private MiB": Gauge(probes.private_mib, slack=16),
    "threads": Gauge(partial(count, "task"), slack=0),
    "descriptors": Gauge(partial(count, "fd"), slack=0),
    "mappings": Gauge(lambda: Path("/proc/self/maps").read_text().count("\n"), slack=32),
}


def packed_text(folder: Path, tokenizer: str) -> af.Dataset:
    ids = af.text.tokenize("text", tokenizer, append=contenders.END_OF_TEXT)
    documents = af.open(folder / "data.parquet").limit(DOCUMENTS).filter("length(text) > 200")
    return documents.map(input_ids=ids).select("input_ids").shuffle(0).pack(contenders.CONTEXT).batch(8)


def padded_text(folder: Path, tokenizer: str) -> af.Dataset:
    """Unlike `pack`, this tokenises again in every epoch."""
    ids = af.text.tokenize("text", tokenizer, max_length=512)
    documents = af.open(folder / "data.arrow").limit(DOCUMENTS).map(input_ids=ids).select("input_ids")
    return documents.shuffle(0).batch(32, pad={"input_ids": 0})


def crops(folder: Path) -> af.Dataset:
    image = af.image.decode("image").random_resized_crop(224).random_flip().normalize(0.5, 0.25)
    return af.open(folder / "files").shuffle(0).limit(PHOTOS).map(image=image).batch(16)


def soak(jobs: list[Callable[[], af.Dataset]], seconds: float, threads: int | None) -> list[dict[str, float]]:
    """The median of each gauge in each round."""
    lasting = [job().loader(threads=threads) for job in jobs]
    rounds, end = [], time.monotonic() + seconds
    while time.monotonic() < end or len(rounds) < 5:
        samples = []
        for job, loader in zip(jobs, lasting, strict=True):
            for step, _ in enumerate(loader):
                state = json.dumps(loader.state_dict())
                if step % STEPS_BETWEEN_SAMPLES == 0:
                    samples.append({name: gauge.read() for name, gauge in GAUGES.items()})
                if step == len(rounds) % len(loader):
                    passing = job().loader(threads=threads)
                    passing.load_state_dict(json.loads(state))
                    list(islice(passing, 2))
                    del passing
        # One figure for a round, or the samples themselves would be a leak.
        rounds.append({name: statistics.median(sample[name] for sample in samples) for name in GAUGES})
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20, help="how long to run (default: %(default)s)")
    parser.add_argument("--threads", type=int, help="of each loader (default: the cores)")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name or path (default: %(default)s)")
    options = parser.parse_args()

    # Building the inputs would leave a gigabyte with the allocator, in which a leak could hide.
    with ProcessPoolExecutor(1) as builder:
        documents, photos = (builder.submit(build).result() for build in (corpus.documents, corpus.photos))
    jobs = [partial(job, documents, options.tokenizer) for job in (packed_text, padded_text)] + [partial(crops, photos)]
    with tempfile.TemporaryDirectory(prefix="cache-", dir=corpus.ROOT) as cache:
        os.environ["ARROWFEED_CACHE"] = cache
        # The first round builds the cache and starts the threads.
        _, *rounds = soak(jobs, 60 * options.minutes, options.threads)

    quarter, growing = len(rounds) // 4, []
    print(f"{len(rounds) + 1:,} rounds of {len(jobs)} epochs; medians")
    print(f"{'':14}{'first quarter':>15}{'last quarter':>15}{'highest round':>15}")
    for name, gauge in GAUGES.items():
        values = [each[name] for each in rounds]
        first, last = statistics.median(values[:quarter]), statistics.median(values[-quarter:])
        print(f"{name:14}{first:15,.1f}{last:15,.1f}{max(values):15,.1f}")
        if last > first + gauge.slack:
            growing.append(name)
    if growing:
        sys.exit(f"error: not flat: {', '.join(growing)}")


if __name__ == "__main__":
    main()
