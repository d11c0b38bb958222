"""Measures queries and parsing, each contender in a fresh process with an empty cache. Inputs are as for compare.py.

query  a filter and a group-by over 20 M rows of Parquet, beside DuckDB and Polars
jsonl  the first read of 1 GB of JSON Lines, beside datasets
sort   a sort of four times the memory limit, and its peak private memory
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import corpus
import numpy as np
import probes
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

QUERY = "select lang, count(*) n, sum(tokens) t from {} where score > {} group by lang order by t desc"
ENGINES = {"query": ["arrowfeed", "duckdb", "polars"], "jsonl": ["arrowfeed", "datasets"], "sort": ["arrowfeed"]}


def write_metadata(path: Path) -> None:
    rng, rows = np.random.default_rng(0), int(20_000_000 * corpus.SCALE)
    languages = pa.array([f"lang{number}" for number in range(100)]).take(rng.zipf(1.5, rows) % 100)
    pq.write_table(
        pa.table({"lang": languages, "score": rng.random(rows), "tokens": rng.integers(1, 8192, rows)}), path
    )


def write_lines(path: Path) -> None:
    texts, rng = corpus.mapped(corpus.text())["text"], np.random.default_rng(0)
    with path.open("w", encoding="utf-8") as file:
        for number, text in enumerate(text for chunk in texts.chunks for text in chunk.to_pylist()):
            meta = {"score": rng.random(), "tags": ["web", f"shard{number % 97}"]}
            file.write(json.dumps({"id": number, "text": text, "meta": meta}) + "\n")
            if number % 10_000 == 0 and file.tell() >= 1e9 * corpus.SCALE:
                return


def query(engine: str, path: Path) -> dict[str, float]:
    module = __import__(engine)
    runs: dict[str, Callable[[float], int]] = {
        "arrowfeed": lambda least: len(module.sql(QUERY.format("docs", least), docs=module.open(path)).to_arrow()),
        "duckdb": lambda least: len(module.sql(QUERY.format(f"'{path}'", least)).fetchall()),
        "polars": lambda least: len(
            module.SQLContext(docs=module.scan_parquet(path)).execute(QUERY.format("docs", least)).collect()
        ),
    }
    times = []
    for number in range(11):
        began = time.perf_counter()
        # A new threshold each time, so that no answer is cached.
        assert runs[engine](0.5 + number / 1e4) == 100
        times.append(time.perf_counter() - began)
    return {"M rows/s": pq.read_metadata(path).num_rows / statistics.median(times[1:]) / 1e6}


def jsonl(engine: str, path: Path) -> dict[str, float]:
    module, began = __import__(engine), time.perf_counter()
    rows = module.open(path) if engine == "arrowfeed" else module.load_dataset("json", data_files=str(path))["train"]
    assert rows[len(rows) - 1]["id"] == len(rows) - 1
    return {"MB/s": path.stat().st_size / (time.perf_counter() - began) / 1e6}


def sort(engine: str, path: Path) -> dict[str, float]:
    rows, limit = __import__(engine).open(path), path.stat().st_size // 4
    os.environ["ARROWFEED_MEMORY_LIMIT"] = str(limit)
    peak, began = probes.MemoryWatch(), time.perf_counter()
    ordered = rows.sort("text")
    assert len(ordered) == len(rows)
    seconds, gained = time.perf_counter() - began, peak.stop()
    texts = ordered["text"]
    assert pc.all(pc.less_equal(texts[:-1], texts[1:])).as_py()
    return {"seconds": seconds, "limit MiB": limit / 2**20, "private MiB": gained}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=ENGINES)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    measure, find = {
        "query": (query, lambda: corpus.once(corpus.ROOT / f"metadata-{corpus.SCALE:g}.parquet", write_metadata)),
        "jsonl": (jsonl, lambda: corpus.once(corpus.ROOT / f"lines-{corpus.SCALE:g}.jsonl", write_lines)),
        "sort": (sort, lambda: corpus.text() / "data.arrow"),
    }[options.workload]
    path = find()
    if options.child:
        print(json.dumps(measure(options.child, path)))
        return
    probes.warm([path])
    rounds: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES[options.workload]}
    for engine in [*rounds] * 3:
        with tempfile.TemporaryDirectory(prefix="cache-", dir=corpus.ROOT) as cache:
            environment = {"ARROWFEED_CACHE": cache, "HF_DATASETS_CACHE": cache, "HF_HUB_OFFLINE": "1"}
            result = probes.in_fresh_process(__file__, [options.workload, "--child", engine], environment)
        if "error" in result:
            sys.exit(f"error: {engine}: {result['error']}")
        rounds[engine].append(result)
    for engine, results in rounds.items():
        medians = (f"{statistics.median(result[name] for result in results):,.1f} {name}" for name in results[0])
        print(f"{engine:10}", ", ".join(medians))


if __name__ == "__main__":
    main()
