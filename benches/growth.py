"""Reads the text and token corpora at their size and at a multiple of it. Linux only.

Fails unless the time of a shuffled epoch grows about in step with the rows, and private memory does not.
Each file is written, read by a fresh process with an empty cache, and deleted, so the disk needs room for the largest
and its decoded copy. Choose a factor at which those fit in memory: beyond that, the disk sets the pace.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import arrowfeed as af
import contenders
import corpus
import probes
import pyarrow as pa
import pyarrow.parquet as pq

# Each corpus, with the rows in a batch.
SHAPES = {"text": (corpus.text, 1024), "tokens": (corpus.tokens, 64)}
# Random reads of more data miss the processor's caches more often, so a row may take this much longer.
TIME_SLACK = 2
# Private memory may grow by this share, and these MiB.
MEMORY_SHARE, MEMORY_SLACK = 0.25, 32


def write_copies(table: pa.Table, copies: int, path: Path) -> None:
    """In the layouts of the corpus's own files."""
    is_parquet = path.suffix == ".parquet"
    with (pq.ParquetWriter if is_parquet else pa.ipc.new_stream)(path, table.schema) as writer:
        for _ in range(copies):
            writer.write_table(table)


def read(path: Path, size: int) -> dict[str, float]:
    """The first epoch builds any index or decoded copy, and the second finds it."""
    # pyarrow imports pandas here, which would flatter the growth.
    pa.array([0]).to_numpy()
    memory, began = probes.MemoryWatch(), time.perf_counter()
    dataset = af.open(path)
    figures = {"rows": len(dataset), "open": time.perf_counter() - began}
    began = time.perf_counter()
    loader = dataset.shuffle(seed=0).batch(size).loader("arrow")
    for epoch in ("first", "second"):
        if sum(contenders.consume(batch.column(0)) for batch in loader) != len(dataset):
            sys.exit("an epoch has the wrong number of rows")
        figures[epoch], began = time.perf_counter() - began, time.perf_counter()
    return figures | {"memory": memory.stop(), "from_disk": 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock}


def measure(shape: str, suffix: str, copies: int, folder: Path) -> dict[str, float]:
    source, size = SHAPES[shape]
    table = corpus.mapped(source())
    with tempfile.TemporaryDirectory(prefix="growth-", dir=folder) as scratch:
        path = Path(scratch, f"data.{suffix}")
        write_copies(table, copies, path)
        # Writing back to the disk must be over before anything is timed.
        probes.evict([path])
        probes.warm([path])
        run = probes.in_fresh_process(__file__, ["--child", path, size], {"ARROWFEED_CACHE": f"{scratch}/cache"})
        if "error" in run:
            sys.exit(f"error: {run['error']}")
        run["stored"] = path.stat().st_size
    print(
        f"{shape:8}{suffix:9}{copies:4}x{run['rows']:13,}{run['stored'] / 1e9:8.2f}"
        f"{run['open']:9.3f}{run['first']:15.2f}{run['second']:15.2f}{run['memory']:13.0f}"
        f"{run['from_disk'] / 1e9:14.2f}",
        flush=True,
    )
    return run


def faults(small: dict[str, float], large: dict[str, float], factor: int) -> list[str]:
    slower = {
        "the first epoch": (large["open"] + large["first"]) / (small["open"] + small["first"]),
        "the second epoch": large["second"] / small["second"],
    }
    found = [f"{name} takes {ratio:.1f}x as long" for name, ratio in slower.items() if ratio > TIME_SLACK * factor]
    if large["memory"] > (1 + MEMORY_SHARE) * small["memory"] + MEMORY_SLACK:
        found.append(f"private memory grows from {small['memory']:.0f} to {large['memory']:.0f} MiB")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--factor", type=int, default=10, help="the multiple (default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=corpus.ROOT, help="where to write (default: %(default)s)")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--formats", nargs="+", choices=["arrow", "parquet"], default=["arrow", "parquet"])
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(read(Path(options.child[0]), int(options.child[1]))))
        return

    options.folder.mkdir(parents=True, exist_ok=True)
    print(
        f"{'':22}{'rows':>13}{'GB':>8}{'open, s':>9}{'1st epoch, s':>15}{'2nd epoch, s':>15}{'private MiB':>13}"
        f"{'GB from disk':>14}"
    )
    found = []
    for shape in options.shapes:
        for suffix in options.formats:
            small, large = (measure(shape, suffix, copies, options.folder) for copies in (1, options.factor))
            found += [f"error: {shape}, {suffix}: {fault}" for fault in faults(small, large, options.factor)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
