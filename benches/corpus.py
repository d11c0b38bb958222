"""The inputs of the benchmarks, each built once under $ARROWFEED_BENCH_DIR from the text in $ARROWFEED_TEST_DATA.

Names, seeds and the order of the random draws are fixed, so that figures stay comparable between releases.
$ARROWFEED_BENCH_SCALE multiplies the number of rows.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

ROOT = Path(os.environ.get("ARROWFEED_BENCH_DIR") or Path(tempfile.gettempdir(), "arrowfeed-bench"))
SCALE = float(os.environ.get("ARROWFEED_BENCH_SCALE") or 1)
TOKENS_PER_ROW = 512


def once(path: Path, write: Callable[[Path], object]) -> Path:
    """The file or folder `path`, which `write` makes under another name unless it exists."""
    if not path.exists():
        print(f"building {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
        try:
            write(aside / path.name)
            (aside / path.name).rename(path)
        finally:
            shutil.rmtree(aside)
    return path


def mapped(folder: Path) -> pa.Table:
    """A corpus's table, without a copy."""
    return pa.ipc.open_stream(pa.memory_map(str(folder / "data.arrow"))).read_all()


def text() -> Path:
    """2 M rows of about 500 bytes."""
    return _stored("text", lambda: pa.table({"text": _prose(int(2_000_000 * SCALE), sentences_per_row=4)}))


def documents() -> Path:
    """25,000 documents of about 4 kB."""
    return _stored("documents", lambda: pa.table({"text": _prose(int(25_000 * SCALE), sentences_per_row=32)}))


def tokens() -> Path:
    """500,000 rows of 512 int32 token ids, Zipf-distributed over GPT-2's vocabulary."""

    def table() -> pa.Table:
        random = np.random.default_rng(0)
        draws = (random.random(10_000 * TOKENS_PER_ROW) for _ in range(max(1, int(50 * SCALE))))
        ids = (np.exp(draw * np.log(50_257)).astype(np.int32) for draw in draws)
        chunks = [pa.FixedSizeListArray.from_arrays(chunk, TOKENS_PER_ROW) for chunk in ids]
        return pa.table({"input_ids": pa.chunked_array(chunks)})

    return _stored("tokens", table)


def _stored(name: str, make: Callable[[], pa.Table]) -> Path:
    """A folder with an Arrow stream chunked as Hugging Face chunks it, and Parquet with pyarrow's defaults."""

    def write(folder: Path) -> None:
        table = make()
        folder.mkdir()
        with pa.ipc.new_stream(folder / "data.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=1000)
        pq.write_table(table, folder / "data.parquet")

    return once(ROOT / f"{name}-{SCALE:g}", write)


def _sentences() -> pa.Array:
    data = Path(os.environ.get("ARROWFEED_TEST_DATA", "."))
    files = sorted([*data.glob("text/wikitext-2/*.txt"), *data.glob("tables/wiki-split/*.tsv")])
    if not files:
        sys.exit("error: set ARROWFEED_TEST_DATA to a folder with text/wikitext-2/*.txt and tables/wiki-split/*.tsv")
    whole = " ".join(file.read_text(encoding="utf-8") for file in files).replace("<::::>", "")
    pieces = map(str.strip, re.split(r"(?<= \.) |\n|\t", whole))
    return pa.array([piece for piece in pieces if piece])


def _prose(rows: int, sentences_per_row: int) -> pa.ChunkedArray:
    """Rows of real sentences, drawn at random from WikiText-2 and WikiSplit."""
    sentences, random, chunks = _sentences(), np.random.default_rng(0), []
    for done in range(0, rows, 50_000):
        counts = random.integers(1, 2 * sentences_per_row, min(50_000, rows - done))
        offsets = np.append(0, counts.cumsum()).astype(np.int32)
        drawn = sentences.take(random.integers(0, len(sentences), offsets[-1]))
        chunks.append(pc.binary_join(pa.ListArray.from_arrays(offsets, drawn), " "))
    return pa.chunked_array(chunks)
