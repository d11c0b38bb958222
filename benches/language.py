"""Measures what language-model trainers ask for. Inputs are built as for compare.py. Linux only.

    pip install datasets transformers     # and a release build of arrowfeed
    ARROWFEED_TEST_DATA=... python benches/language.py [resume] [fit] [chat] [--size 0.01]

resume  the time from `open` to the first batch, when a fresh process resumes at 90% of a filtered, shuffled
        epoch of 100 M rows whose index is cached
fit     the padding that pack(2048, mode="fit") leaves in GSM8K repeated 100 times
chat    50,000 conversations in Parquet to shuffled batches of 8 x 2,048 SmolLM2 tokens, from an empty cache,
        beside Hugging Face datasets with apply_chat_template. Imports are not timed; loading the tokenizer is.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import arrowfeed as af
import chat_contenders
import corpus
import numpy as np
import probes
import pyarrow as pa
import pyarrow.parquet as pq
from chat_contenders import CONTENDERS, LENGTH

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def child(arguments: Sequence[object], cache: str) -> dict[str, Any]:
    result = probes.in_fresh_process(__file__, ["--child", *arguments], {"ARROWFEED_CACHE": cache})
    if "error" in result:
        sys.exit(f"error: {result['error']}")
    return result


def empty_cache() -> tempfile.TemporaryDirectory[str]:
    # Beside the inputs, since the usual temporary folder may be in memory.
    return tempfile.TemporaryDirectory(prefix="cache-", dir=corpus.ROOT)


def public(name: str) -> Path:
    path = Path(os.environ.get("ARROWFEED_TEST_DATA", "."), "text", name)
    if not path.exists():
        sys.exit(f"error: set ARROWFEED_TEST_DATA to a folder with text/{name}")
    return path


def lines_of(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in public(name).read_bytes().splitlines()]


def resume(options: argparse.Namespace) -> None:
    chunk = max(1, round(10_000 * options.size)) * 125

    def write(path: Path) -> None:
        random, schema = np.random.default_rng(0), pa.schema({"id": pa.int64(), "quality": pa.uint8()})
        with pa.ipc.new_file(path, schema) as writer:
            for start in range(0, 100 * chunk, chunk):
                quality = (random.permutation(chunk) % 5).astype(np.uint8)
                writer.write_batch(pa.record_batch([np.arange(start, start + chunk), quality], schema=schema))

    path = corpus.once(corpus.ROOT / f"rated-{100 * chunk}.arrow", write)
    with empty_cache() as cache:
        stopped = child(["stop", path], cache)
        runs = [child(["resume", path, json.dumps(stopped["state"])], cache) for _ in range(options.rounds)]
    if any(run["next"] != stopped["next"][:64] for run in runs):
        sys.exit("error: the resumed epoch differs from the unbroken one")
    seconds = [run["seconds"] for run in runs]
    print(f"resume: an epoch of {stopped['rows']:,} rows, filtered from {100 * chunk:,} and shuffled")
    print(f"  building the index {stopped['seconds']:.2f} s")
    print(f"  first batch at 90% {statistics.median(seconds):.3f} s (median; slowest {max(seconds):.3f} s)")


def kept_rows(path: str) -> af.Dataset:
    return af.open(path).filter("quality > 0").shuffle(0)


def stop_once(path: str) -> dict[str, Any]:
    """Reads 90% of the epoch, in batches of 1% each."""
    began, rows = time.perf_counter(), kept_rows(path)
    count, seconds = len(rows), time.perf_counter() - began
    loader = rows.batch(count // 100).loader()
    batches = iter(loader)
    for _ in range(90):
        next(batches)
    state = loader.state_dict()
    return {"rows": count, "seconds": seconds, "state": state, "next": next(batches)["id"][:64].tolist()}


def resume_once(path: str, state: str) -> dict[str, Any]:
    began = time.perf_counter()
    loader = kept_rows(path).batch(64).loader()
    loader.load_state_dict(json.loads(state))
    ids = next(iter(loader))["id"]
    return {"seconds": time.perf_counter() - began, "next": ids.tolist()}


def fit(options: argparse.Namespace) -> None:
    copies = max(1, round(100 * options.size))
    corpus.ROOT.mkdir(parents=True, exist_ok=True)
    with empty_cache() as cache:
        result = child(["fit", copies], cache)
    print(f"fit: GSM8K x {copies}, {result['tokens']:,} tokens in {result['rows']:,} rows of {LENGTH:,}")
    print(f"  padding {1 - result['tokens'] / (result['rows'] * LENGTH):.3%}; packed in {result['seconds']:.2f} s")


def fit_once(copies: str) -> dict[str, Any]:
    tokens = af.text.tokenize(af.concat_str("question", "answer", separator="\n"), SMOL, append="<|im_end|>")
    problems = af.open(public("gsm8k/test.jsonl")).map(input_ids=tokens).select("input_ids").cache()
    expected = int(copies) * sum(len(row["input_ids"]) for row in problems)
    began, packed = time.perf_counter(), problems.repeat(int(copies)).pack(LENGTH, mode="fit", pad_id=-1)
    rows, seconds = len(packed), time.perf_counter() - began
    if sum(int((batch["input_ids"] >= 0).sum()) for batch in packed.batch(64)) != expected:
        sys.exit("tokens were lost in packing")
    return {"tokens": expected, "rows": rows, "seconds": seconds}


def exchanges() -> list[list[tuple[str, str]]]:
    """The roles and texts of real problems, tasks and dialogues."""
    pairs = [(row["question"], row["answer"]) for row in lines_of("gsm8k/test.jsonl")]
    for task in lines_of("self-instruct/seed_tasks.jsonl"):
        pairs += [(f"{task['instruction']}\n{each['input']}".strip(), each["output"]) for each in task["instances"]]
    dialogues = json.loads(public("taskmaster4/data_07.json").read_bytes())
    spoken = [[(turn["speaker"], turn["text"]) for turn in each["utterances"]] for each in dialogues]
    answered = [turns for turns in spoken if turns[-1][0] == "assistant"]
    return [[("user", question), ("assistant", answer)] for question, answer in pairs] + answered


def chat(options: argparse.Namespace) -> None:
    from huggingface_hub import hf_hub_download

    count = max(1, round(50_000 * options.size))

    def write(path: Path) -> None:
        known, random = exchanges(), np.random.default_rng(0)
        drawn = (random.integers(0, len(known), random.integers(1, 4)) for _ in range(count))
        rows = [[{"role": role, "content": text} for index in each for role, text in known[index]] for each in drawn]
        pq.write_table(pa.table({"messages": rows}), path)

    path = corpus.once(corpus.ROOT / f"conversations-{count}.parquet", write)
    # From a folder, so that nobody's time includes the network.
    files = [hf_hub_download(SMOL, name) for name in ("tokenizer.json", "tokenizer_config.json")]
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in CONTENDERS}
    for _, name in itertools.product(range(options.rounds), CONTENDERS):
        with empty_cache() as cache:
            runs[name].append(child(["chat", name, path, Path(files[0]).parent], cache))
    ours, baseline = runs["arrowfeed"][0], statistics.median(run["seconds"] for run in runs["arrowfeed"])
    print(f"chat: {count:,} conversations, {ours['tokens']:,} tokens, {ours['labels']:,} of them labelled")
    print(f"  {'':40}{'seconds':>9}{'tokens/s':>13}{'arrowfeed is':>14}")
    for name, results in runs.items():
        if any(results[0][key] != ours[key] for key in ("tokens", "sum", *["labels"] * ("no masks" not in name))):
            sys.exit(f"error: {name} gave {results[0]}, but arrowfeed {ours}")
        seconds = statistics.median(run["seconds"] for run in results)
        print(f"  {name:40}{seconds:9.2f}{ours['tokens'] / seconds:13,.0f}{seconds / baseline:13.1f}x")


def chat_once(name: str, path: str, tokenizer: str) -> dict[str, Any]:
    batches = CONTENDERS[name]()
    began, totals = time.perf_counter(), {"tokens": 0, "sum": 0, "labels": 0}
    for batch in batches(path, tokenizer):
        ids = batch["input_ids"][batch["input_ids"] != chat_contenders.PAD]
        totals["tokens"] += ids.size
        totals["sum"] += int(ids.sum())
        totals["labels"] += int(np.count_nonzero(batch["labels"] != -100))
    return {"seconds": time.perf_counter() - began, **totals}


BENCHMARKS = {"resume": resume, "fit": fit, "chat": chat}
CHILDREN: dict[str, Any] = {"stop": stop_once, "resume": resume_once, "fit": fit_once, "chat": chat_once}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="benchmark", help="default: all three")
    parser.add_argument("--size", type=float, default=corpus.SCALE, help="multiplies the number of rows")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(CHILDREN[options.child[0]](*options.child[1:])))
        return
    if not BENCHMARKS.keys() >= set(options.names):
        parser.error(f"the benchmarks are {', '.join(BENCHMARKS)}")
    if options.size <= 0 or options.rounds < 1:
        parser.error("--size and --rounds must be positive")
    for name in options.names or BENCHMARKS:
        BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
