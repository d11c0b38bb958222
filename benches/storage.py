"""Measures a windowed shuffle from S3 with 30 ms added to every request (target: 80% of a plain parallel download).

Every epoch starts from an empty cache, which is smaller than the data, and is counted from before `open`. The
downloads write the same objects to the same disk, and each is given its best number of threads.
"""

import argparse
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import arrowfeed as af
import boto3
import numpy as np
import pyarrow as pa
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config

DELAY, ROUNDS, RECORD, SHARD_ROWS, PART = 0.03, 3, 100_000, 1_280, 8 << 20
THREADS = (10, 32, 64)
TARGET = 0.8


def write_corpus(root: Path, shards: int) -> None:
    payloads = np.random.default_rng(0).bytes(RECORD * SHARD_ROWS)
    records = pa.array(payloads[at : at + RECORD] for at in range(0, len(payloads), RECORD))
    for format in ("parquet", "arrow"):
        (root / format).mkdir()
    for shard in range(shards):
        rows = af.from_arrow(pa.table({"id": np.arange(SHARD_ROWS) + shard * SHARD_ROWS, "record": records}))
        rows.write_parquet(root / "parquet" / f"{shard}.parquet")
        rows.write_arrow(root / "arrow" / f"{shard}.arrow")


def with_boto3(port: int, sizes: dict[str, int], threads: int, into: Path) -> None:
    """As `aws s3 cp --recursive` does it."""
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", aws_access_key_id="dummy",
        aws_secret_access_key="dummy", config=Config(max_pool_connections=threads),
    )  # fmt: skip
    with create_transfer_manager(client, TransferConfig(max_concurrency=threads)) as manager:
        for transfer in [manager.download("bucket", key, str(into / Path(key).name)) for key in sizes]:
            transfer.result()


def with_bare_requests(port: int, sizes: dict[str, int], threads: int, into: Path) -> None:
    """The least that a download can do: it is told the sizes, and signs and checks nothing."""
    own = threading.local()

    def connect() -> None:
        own.connection, own.buffer = http.client.HTTPConnection("127.0.0.1", port), memoryview(bytearray(1 << 20))

    def fetch(key: str, start: int) -> None:
        own.connection.request("GET", f"/bucket/{key}", headers={"Range": f"bytes={start}-{start + PART - 1}"})
        answer = own.connection.getresponse()
        with open(into / f"{Path(key).name}.{start}", "wb", buffering=0) as file:
            while count := answer.readinto(own.buffer):
                file.write(own.buffer[:count])

    with ThreadPoolExecutor(threads, initializer=connect) as pool:
        for part in [pool.submit(fetch, key, start) for key, size in sizes.items() for start in range(0, size, PART)]:
            part.result()


def with_arrowfeed(port: int, format: str, rows: int, window: int, cache: Path) -> None:
    os.environ.update(ARROWFEED_CACHE=str(cache), ARROWFEED_CACHE_LIMIT=str(4 * window))
    options = {"endpoint": f"http://127.0.0.1:{port}", "key": "dummy", "secret": "dummy", "region": "us-east-1"}
    seen = np.zeros(rows, int)
    for batch in (
        af.open(f"s3://bucket/{format}", storage_options=options).shuffle(window=window).batch(64).loader("arrow")
    ):
        seen[batch["id"].to_numpy()] += 1
    assert (seen == 1).all()


def bytes_sent(port: int) -> int:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/sent")
    return int(connection.getresponse().read())


def seconds(contender: Callable[[Path], None]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        contender(Path(folder))
        return time.perf_counter() - began


def compare(root: Path, port: int, format: str, rows: int, window: int) -> float:
    sizes = {f"{format}/{path.name}": path.stat().st_size for path in (root / format).iterdir()}
    total = sum(sizes.values())

    def rate(contender: Callable[[Path], None]) -> float:
        return total / statistics.median(seconds(contender) for _ in range(ROUNDS)) / 1e6

    before = bytes_sent(port)
    ours = rate(partial(with_arrowfeed, port, format, rows, window))
    print(f"{format}: {ours:.0f} MB/s, fetching each byte {(bytes_sent(port) - before) / ROUNDS / total:.2f} times")
    ratios = []
    for name, download in (("boto3", with_boto3), ("bare requests", with_bare_requests)):
        theirs, threads = max((rate(partial(download, port, sizes, threads)), threads) for threads in THREADS)
        print(f"  {ours / theirs:.2f}x {name}: {theirs:.0f} MB/s on {threads} threads")
        ratios.append(ours / theirs)
    return min(ratios)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shards", type=int, default=16, help="of 128 MB each")
    parser.add_argument("--window", type=int, default=256_000_000, help="in bytes")
    parser.add_argument("--gbits", type=float, default=float("inf"), help="a limit on the link, in Gbit/s")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder), arguments.shards)
        os.sync()
        script = str(Path(__file__).with_name("slow_store.py"))
        command = [sys.executable, script, folder, str(DELAY), str(arguments.gbits * 1e9 / 8)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                port, rows = int(server.stdout.readline()), arguments.shards * SHARD_ROWS
                ratios = [compare(Path(folder), port, own, rows, arguments.window) for own in ("parquet", "arrow")]
            finally:
                server.kill()
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
