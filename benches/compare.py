"""Runs a workload with arrowfeed and its peers, each in a process of its own and with an empty cache.

    pip install datasets pylance polars tokenizers torch torchvision opencv-python-headless nvidia-dali-cuda130
    pip install soundfile transformers .
    ARROWFEED_TEST_DATA=... python benches/compare.py text 'arrow shuffled|pyarrow'

text      2 M rows of about 500 bytes, in batches of 1,024
tokens    500,000 rows of 512 int32, in batches of 64
pretrain  100 MB of raw documents to shuffled GPT-2 batches of 8 x 1,024 tokens
images    JPEGs to random 224 crops, flipped and normalised, in batches of 64
speech    FLAC clips of about 12 s to Whisper's features, in batches of 16
mnist     digits to normalised, shuffled batches of 32

first     the rate of the first epoch, counted from before the files are opened
steady    the median rate of the later epochs, counted from their first batch
wait      the seconds until the first batch of the first epoch
private   the most private memory (RssAnon) gained after the imports, in MiB

The contenders take turns, and each figure is the median over the rounds. Inputs are built once, under
$ARROWFEED_BENCH_DIR. Linux only.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from contextlib import closing
from typing import Any, NamedTuple

import corpus
import probes
from contenders import WORKLOADS, Epoch

FEWEST_EPOCHS, MOST_EPOCHS = 2, 8


class Timing(NamedTuple):
    overall: float
    running: float
    wait: float


def time_epoch(epoch: Epoch, number: int, seconds: float) -> Timing:
    began = time.perf_counter()
    with closing(epoch(number)) as batches:
        first, later = next(batches), 0
        arrived = now = time.perf_counter()
        for units in batches:
            later, now = later + units, time.perf_counter()
            if now - arrived > seconds:
                break
    overall = (first + later) / (now - began)
    return Timing(overall, later / (now - arrived) if later else overall, arrived - began)


def measure(options: argparse.Namespace) -> dict[str, float]:
    """One contender's figures, in this process."""
    workload = WORKLOADS[options.workload]
    folder = workload.corpus()
    epoch = workload.contenders[options.alone](folder)
    # For each contender, since an earlier one may have pushed the data out.
    (probes.evict if options.cold else probes.warm)(probes.files_in(folder))
    memory, timings, deadline = probes.MemoryWatch(), [], time.perf_counter() + options.seconds
    while len(timings) < FEWEST_EPOCHS or (len(timings) < MOST_EPOCHS and time.perf_counter() < deadline):
        timings.append(time_epoch(epoch, len(timings), options.seconds))
    return {
        "first": timings[0].overall,
        "steady": statistics.median(timing.running for timing in timings[1:]),
        "wait": timings[0].wait,
        "private": memory.stop(),
    }


def run_alone(name: str, options: argparse.Namespace) -> dict[str, Any]:
    arguments = [options.workload, "--alone", name, "--seconds", options.seconds, *["--cold"] * options.cold]
    # Beside the inputs, since the usual temporary folder may be in memory.
    with tempfile.TemporaryDirectory(prefix="cache-", dir=corpus.ROOT) as cache:
        return probes.in_fresh_process(__file__, arguments, {"ARROWFEED_CACHE": cache})


def summarise(runs: list[dict[str, Any]]) -> dict[str, Any]:
    failures = [run for run in runs if "error" in run]
    return failures[0] if failures else {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def print_table(title: str, results: dict[str, dict[str, Any]]) -> None:
    print(f"{title:32}{'first':>14}{'steady':>14}{'wait s':>9}{'private MiB':>13}")
    for name, result in results.items():
        figures = "{first:14,.0f}{steady:14,.0f}{wait:9.2f}{private:13.0f}"
        print(f"{name:32}{result.get('error') or figures.format(**result)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that chooses contenders")
    parser.add_argument("--seconds", type=float, default=5, help="ends an epoch this long after its first batch")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--cold", action="store_true", help="drop the data from the page cache before the first epoch")
    parser.add_argument("--json", action="store_true", help="print JSON, which chart.py reads")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        print(json.dumps(measure(options)))
        return

    workload = WORKLOADS[options.workload]
    names = [name for name in workload.contenders if re.search(options.pattern, name)]
    if not names:
        parser.error(f"the pattern matches none of: {', '.join(workload.contenders)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    workload.corpus()
    rounds = [{name: run_alone(name, options) for name in names} for _ in range(options.rounds)]
    results = {name: summarise([runs[name] for runs in rounds]) for name in names}
    if options.json:
        report = {"workload": options.workload, "unit": workload.unit, "cold": options.cold, "results": results}
        print(json.dumps(report, indent=1))
    else:
        print_table(f"{options.workload}: {workload.unit}/s", results)
    sys.exit(any("error" in result for result in results.values()))


if __name__ == "__main__":
    main()
