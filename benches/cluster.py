"""Measures work on a Ray cluster, of two nodes that share this machine's cores and talk over loopback.

corpus  Reads Parquet, filters, tokenises, shuffles all rows and writes Parquet, beside Ray Data (target: 3x).
        That needs tokenizers 1.0 or later, which is many times as fast as earlier releases.
loader  Loads random crops of photos through Ray's actors, beside a local loader on the same cores (target: 0.8x).
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import arrowfeed as af
import corpus
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cluster_contenders import with_arrowfeed, with_ray_data

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
import ray_support

CORES = len(os.sched_getaffinity(0))
TOKENIZER, FILES = "openai-community/gpt2", 8


def medians(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """They take turns, so that all meet the same load. The first round starts the workers, and does not count."""
    all_rounds = [[measure() for measure in contenders.values()] for _ in range(1 + rounds)][1:]
    return dict(zip(contenders, map(statistics.median, zip(*all_rounds, strict=True)), strict=True))


def measure_corpus(folder: Path, rounds: int) -> bool:
    from huggingface_hub import hf_hub_download

    documents, tokenizer = corpus.mapped(corpus.documents()), hf_hub_download(TOKENIZER, "tokenizer.json")
    (folder / "source").mkdir()
    for nth, rows in enumerate(np.array_split(np.arange(len(documents)), FILES)):
        pq.write_table(documents.slice(rows[0], len(rows)), folder / "source" / f"{nth}.parquet")
    totals = set()

    def tokens_per_second(job: Callable[[Path, Path, str], None]) -> float:
        began = time.perf_counter()
        job(folder / "source", folder / "output", tokenizer)
        seconds, ids = time.perf_counter() - began, pc.list_flatten(pq.read_table(folder / "output")["input_ids"])
        totals.add((len(ids), pc.sum(ids).as_py()))
        shutil.rmtree(folder / "output")
        return len(ids) / seconds

    jobs = {"Ray Data": with_ray_data, "arrowfeed": with_arrowfeed}
    rates = medians({name: partial(tokens_per_second, job) for name, job in jobs.items()}, rounds)
    if len(totals) != 1:
        sys.exit(f"error: the jobs wrote different tokens: {totals}")
    return report(rates, "tokens/s", 3)


def measure_loader(folder: Path, rounds: int) -> bool:
    image = af.image.decode("image").random_resized_crop(224).random_flip()
    normalised = image.normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    batches = af.open(corpus.photos() / "data.arrow").map(image=normalised).shuffle().batch(64)

    def images_per_second(loader: af.Loader) -> float:
        began = time.perf_counter()
        return sum(len(batch["image"]) for batch in loader) / (time.perf_counter() - began)

    loaders = {"local": batches.loader(), "on Ray": batches.loader(engine="ray")}
    return report(
        medians({name: partial(images_per_second, own) for name, own in loaders.items()}, rounds), "images/s", 0.8
    )


def report(rates: dict[str, float], unit: str, target: float) -> bool:
    for name, rate in rates.items():
        print(f"{name:12}{rate:14,.0f} {unit}")
    first, second = rates.values()
    print(f"{second / first:.2f}x, on {CORES} cores")
    return second >= target * first


def main() -> int:
    workloads = {"corpus": measure_corpus, "loader": measure_loader}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--one-node", action="store_true", help="work on the driver's node, so that nothing is sent")
    arguments = parser.parse_args()
    nodes = {"nodes": 0, "head_cpus": CORES} if arguments.one_node else {"nodes": 2, "cpus": max(1, CORES // 2)}
    corpus.ROOT.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=corpus.ROOT) as folder,
        ray_support.cluster(**nodes, store_bytes=2 * 2**30, cache=Path(folder, "cache")),
    ):
        return int(not workloads[arguments.workload](Path(folder), arguments.rounds))


if __name__ == "__main__":
    sys.exit(main())
