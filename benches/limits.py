"""Measures arrowfeed at its limits. Inputs are built as for compare.py. Linux only.

reopen    the time to a first shuffled batch of a large indexed dataset, and its memory over an epoch
uncached  shuffled reads of data that the page cache cannot hold, beside the disk's limit and a NumPy memmap
window    how well shuffle(window=) mixes a file that is sorted by class
"""

import argparse
import itertools
import json
import mmap
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import arrowfeed as af
import contenders
import corpus
import disk
import numpy as np
import probes
import pyarrow as pa

PAGE_CACHE = 64_000_000
# Each reader of `uncached`, with the file that it reads.
READERS: dict[str, tuple[contenders.Contender, str]] = {
    "arrowfeed": (contenders.WORKLOADS["tokens"].contenders["arrowfeed arrow shuffled"], "data.arrow"),
    "numpy memmap": (partial(contenders.numpy_memmap, size=64), "data.npy"),
    "numpy memmap, MADV_RANDOM": (partial(contenders.numpy_memmap, size=64, advice=mmap.MADV_RANDOM), "data.npy"),
}


def child(arguments: list[object], **environment: str) -> dict[str, Any]:
    result = probes.in_fresh_process(__file__, arguments, environment)
    if "error" in result:
        sys.exit(f"error: {result['error']}")
    return result


def reopen(options: argparse.Namespace) -> None:
    if options.child:
        print(json.dumps(reopen_once(Path(options.child), options.epoch)))
        return

    def write(path: Path) -> None:
        table = corpus.mapped(corpus.text())
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
            batches = itertools.cycle(table.to_batches())
            while file.tell() < options.gigabytes * 1e9:
                writer.write_batch(next(batches))

    path = corpus.once(corpus.ROOT / f"repeated-text-{options.gigabytes:g}GB.arrow", write)
    with tempfile.TemporaryDirectory(prefix="cache-", dir=corpus.ROOT) as cache:

        def run(*more: str) -> dict[str, Any]:
            if options.cold:
                probes.evict([path, *probes.files_in(Path(cache))])
            return child(["reopen", "--child", path, *more], ARROWFEED_CACHE=cache)

        indexing = run()
        index_bytes = sum(file.stat().st_size for file in probes.files_in(Path(cache)))
        print(f"{path.stat().st_size / 1e9:.1f} GB, {indexing['rows']:,} rows, index of {index_bytes / 1e6:.2f} MB")
        print(f"first open, which indexes: {indexing['open']:.3f} s", flush=True)
        runs = [run() for _ in range(options.rounds)]
        opened, first = (statistics.median(each[key] for each in runs) for key in ("open", "first"))
        slowest = max(each["first"] for each in runs)
        print(f"reopen: {opened:.3f} s; with the first shuffled batch: {first:.3f} s (slowest {slowest:.3f} s)")
        whole = run("--epoch")
    print(f"a whole shuffled epoch: {whole['rate']:,.0f} rows/s")
    print(f"peak private memory: {whole['gained']:.0f} MiB above the {whole['imports']:.0f} MiB of the imports")


def reopen_once(path: Path, whole_epoch: bool) -> dict[str, float]:
    memory, began = probes.MemoryWatch(), time.perf_counter()
    dataset = af.open(path)
    opened = time.perf_counter()
    batches = iter(dataset.shuffle(seed=0).batch(1024).loader("arrow"))
    rows = contenders.consume(next(batches).column(0))
    first = time.perf_counter()
    if whole_epoch:
        rows += sum(contenders.consume(batch.column(0)) for batch in batches)
    return {
        "open": opened - began,
        "first": first - began,
        "rate": rows / (time.perf_counter() - began),
        "rows": len(dataset),
        "gained": memory.stop(),
        "imports": memory.start,
    }


def uncached(options: argparse.Namespace) -> None:
    if options.child:
        print(json.dumps(uncached_once(options.child, options.cgroup, options.seconds)))
        return
    data = corpus.tokens() / "data.arrow"
    probes.evict([data])
    limit, method = disk.random_read_limit(data, options.seconds)
    print(f"the disk: {limit:,.0f} random 4 KiB reads/s with O_DIRECT ({method})")
    with (
        tempfile.TemporaryDirectory(prefix="cache-", dir=corpus.ROOT) as cache,
        disk.memory_cgroup(options.megabytes * 1_000_000) as group,
    ):
        how = (
            f"in a cgroup of {options.megabytes} MB" if group else f"evicted after each {PAGE_CACHE / 1e6:.0f} MB read"
        )
        print(f"{data.stat().st_size / 1e9:.1f} GB of tokens, shuffled, {how}")
        print(f"{'':28}{'rows/s':>10}{'disk reads/s':>14}{'of the limit':>14}{'disk MB/s':>11}")
        for name in READERS:
            arguments = ["uncached", "--child", name, "--seconds", options.seconds]
            arguments += ["--cgroup", group] if group else []
            run = child(arguments, ARROWFEED_CACHE=cache, ARROWFEED_PAGE_CACHE=f"{PAGE_CACHE / 1e6:.0f}MB")
            figures = (
                f"{run['rows']:10,.0f}{run['reads']:14,.0f}{run['reads'] / limit:14.2f}{run['bytes'] / 1e6:11,.0f}"
            )
            print(f"{name:28}{figures}", flush=True)


def uncached_once(name: str, cgroup: Path | None, seconds: float) -> dict[str, float]:
    """Rows, disk reads and bytes read, each for a second."""
    contender, file_name = READERS[name]
    epoch, file = contender(corpus.tokens()), corpus.tokens() / file_name
    # Builds the index and finishes any late import, so that neither is measured.
    with closing(epoch(0)) as batches:
        next(batches)
    disk.evict_mapped(file)
    if cgroup:
        (cgroup / "cgroup.procs").write_text(str(os.getpid()))

    bytes_read = partial(probes.counter, "io", "read_bytes")
    rows, reads_before, began = 0, disk.completed_reads(file), time.perf_counter()
    bytes_before = evicted_at = bytes_read()
    for count in itertools.chain.from_iterable(map(epoch, itertools.count(1))):
        rows += count
        if (took := time.perf_counter() - began) > seconds:
            break
        if not cgroup and bytes_read() - evicted_at > PAGE_CACHE:
            disk.evict_mapped(file)
            evicted_at = bytes_read()
    totals = {"rows": rows, "reads": disk.completed_reads(file) - reads_before, "bytes": bytes_read() - bytes_before}
    return {key: total / took for key, total in totals.items()}


def window(options: argparse.Namespace) -> None:
    classes, rows_per_class = 1000, 1000

    def write(path: Path) -> None:
        table = pa.table({"label": np.repeat(np.arange(classes), rows_per_class)})
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=10_000)

    # A window is a share of the stored bytes, so small rows mix just as large ones do.
    path = corpus.once(corpus.ROOT / "sorted-classes.arrow", write)
    dataset = af.open(path)
    orders = {"exact": dataset.shuffle(seed=0)}
    for share in (0.25, 0.1, 0.01, 0.001):
        orders[f"window of {share:.1%}"] = dataset.shuffle(seed=0, window=int(share * path.stat().st_size))
    orders["no shuffle"] = dataset

    print(f"mean distinct classes in a batch; {classes:,} classes of {rows_per_class:,} rows, sorted by class")
    print(f"{'batch size':20}" + "".join(f"{size:>10,}" for size in options.sizes))
    for name, order in orders.items():
        means = (
            statistics.mean(len(np.unique(batch["label"])) for batch in order.batch(size, drop_last=True).loader())
            for size in options.sizes
        )
        print(f"{name:20}" + "".join(f"{mean:10.1f}" for mean in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("reopen")
    command.add_argument("--gigabytes", type=float, default=10, help="the dataset's size (default: %(default)s)")
    command.add_argument("--rounds", type=int, default=5, help="times to reopen it (default: %(default)s)")
    command.add_argument("--cold", action="store_true", help="drop it from the page cache before each open")
    command.add_argument("--child", help=argparse.SUPPRESS)
    command.add_argument("--epoch", action="store_true", help=argparse.SUPPRESS)
    command.set_defaults(run=reopen)

    command = commands.add_parser("uncached")
    command.add_argument("--seconds", type=float, default=10, help="for each reader (default: %(default)s)")
    command.add_argument("--megabytes", type=int, default=256, help="the cgroup's limit (default: %(default)s)")
    command.add_argument("--child", help=argparse.SUPPRESS)
    command.add_argument("--cgroup", type=Path, help=argparse.SUPPRESS)
    command.set_defaults(run=uncached)

    command = commands.add_parser("window")
    command.add_argument("--sizes", type=int, nargs="+", default=[64, 256, 1024], help="the batch sizes")
    command.set_defaults(run=window)

    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
