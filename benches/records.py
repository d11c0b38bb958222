"""Measures exact shuffled reads of 100 kB records, beside readers that only fill a shuffle buffer from their shards.

Targets: tar at twice the rate of the webdataset package, and TFRecord at the rate of tf.data. Each reader gives batches
of payloads and labels from files in the page cache. The others run in several set-ups, and their best counts. A target
compares like with like: Python's bytes for webdataset, and a native array of strings for tf.data.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import arrowfeed as af
import numpy as np
import tensorflow as tf
import torch
import webdataset

THREADS = len(os.sched_getaffinity(0))
RECORD_BYTES, BATCH, BUFFER = 100_000, 64, 1000
SHARDS, ROUNDS = max(8, 2 * THREADS), 3

Readers = dict[str, Iterable[Any]]


def write(folder: Path, rows: int) -> None:
    """With each format's own writer."""
    draws = np.random.default_rng(0)
    for shard, numbers in enumerate(np.array_split(np.arange(rows), SHARDS)):
        name = str(folder / f"{shard:04}")
        with webdataset.TarWriter(f"{name}.tar") as tar, tf.io.TFRecordWriter(f"{name}.tfrecord") as records:
            for number in numbers.tolist():
                payload = draws.bytes(round(RECORD_BYTES * draws.uniform(0.8, 1.2)))
                tar.write({"__key__": f"{number:08}", "jpg": payload, "cls": number})
                example = tf.train.Example()
                example.features.feature["jpg"].bytes_list.value.append(payload)
                example.features.feature["cls"].int64_list.value.append(number)
                records.write(example.SerializeToString())


def as_lists(samples: list[dict[str, bytes]]) -> dict[str, Any]:
    return {"jpg": [own["jpg"] for own in samples], "cls": np.array([int(own["cls"]) for own in samples])}


def as_tensor(samples: list[dict[str, bytes]]) -> dict[str, Any]:
    """Leaves a worker through shared memory, where bytes would be pickled."""
    batch = as_lists(samples)
    joined = torch.frombuffer(bytearray().join(batch["jpg"]), dtype=torch.uint8)
    return batch | {"jpg": joined, "lengths": [len(own) for own in batch["jpg"]]}


def by_webdataset(paths: list[str]) -> Readers:
    def batches(collate: Any) -> Any:
        return webdataset.WebDataset(paths, shardshuffle=SHARDS).shuffle(BUFFER).batched(BATCH, collation_fn=collate)

    def in_workers(collate: Any) -> Any:
        return torch.utils.data.DataLoader(batches(collate), None, num_workers=THREADS, persistent_workers=True)

    return {
        "webdataset, in the process": batches(as_lists),
        "webdataset, in workers": in_workers(as_lists),
        "webdataset, in workers, as one tensor": in_workers(as_tensor),
    }


def by_tensorflow(paths: list[str]) -> Readers:
    features = {"jpg": tf.io.FixedLenFeature([], tf.string), "cls": tf.io.FixedLenFeature([], tf.int64)}

    def batches(buffer_size: int | None, calls: int | None) -> Any:
        order = {"num_parallel_calls": calls, "deterministic": False if calls else None}
        shards = tf.data.Dataset.from_tensor_slices(paths).shuffle(SHARDS)
        records = shards.interleave(lambda path: tf.data.TFRecordDataset(path, buffer_size=buffer_size), **order)
        parsed = records.shuffle(BUFFER).batch(BATCH).map(lambda own: tf.io.parse_example(own, features), **order)
        return parsed.prefetch(tf.data.AUTOTUNE)

    return {
        "tf.data, in sequence": batches(None, None),
        "tf.data, in parallel": batches(None, tf.data.AUTOTUNE),
        "tf.data, in parallel, 8 MB reads": batches(8 << 20, tf.data.AUTOTUNE),
    }


def by_arrowfeed(paths: list[str], kind: str) -> Readers:
    mapped, unmapped = (af.open(paths, mmap=mmap).select("jpg", "cls").shuffle().batch(BATCH) for mmap in (True, False))
    return {
        f"arrowfeed, {kind}, as bytes": mapped.loader("numpy", threads=THREADS),
        f"arrowfeed, {kind}, as Arrow": mapped.loader("arrow", threads=THREADS),
        f"arrowfeed, {kind}, as Arrow, mmap=False": unmapped.loader("arrow", threads=THREADS),
    }


def records_per_second(batches: Iterable[Any], rows: int) -> float:
    began, labels = time.perf_counter(), [np.asarray(batch["cls"]) for batch in batches]
    seconds = time.perf_counter() - began
    assert np.array_equal(np.sort(np.concatenate(labels)), np.arange(rows))
    return rows / seconds


def measure(readers: Readers, rows: int) -> dict[str, float]:
    """They take turns, so that all meet the same load. The first round starts workers and tunes them."""
    rounds = [[records_per_second(batches, rows) for batches in readers.values()] for _ in range(1 + ROUNDS)][1:]
    rates = {name: statistics.median(own) for name, own in zip(readers, zip(*rounds, strict=True), strict=True)}
    for name, rate in rates.items():
        print(f"{name:44}{rate:9,.0f} records/s{rate * RECORD_BYTES / 1e9:7.2f} GB/s")
    return rates


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000, help="the records of an epoch")
    rows, missed = parser.parse_args().rows, False
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ARROWFEED_CACHE"] = f"{folder}/cache"
        write(Path(folder), rows)
        contests = (("tar", by_webdataset, "bytes", 2), ("tfrecord", by_tensorflow, "Arrow", 1))
        for kind, by_other, form, target in contests:
            paths = sorted(str(path) for path in Path(folder).glob(f"*.{kind}"))
            theirs = by_other(paths)
            rates = measure(theirs | by_arrowfeed(paths, kind), rows)
            ratio = rates[f"arrowfeed, {kind}, as {form}"] / max(rates[name] for name in theirs)
            print(f"{kind}, as {form}: {ratio:.2f}x the best of the other (target {target}x), on {THREADS} cores\n")
            missed |= ratio < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
