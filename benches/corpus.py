"""The inputs of the benchmarks, each built once under $ARROWFEED_BENCH_DIR from the files in $ARROWFEED_TEST_DATA.

Names, seeds and the order of the random draws are fixed, so that figures stay comparable between releases.
$ARROWFEED_BENCH_SCALE multiplies the number of rows.
"""

import gzip
import io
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


def photos() -> Path:
    """4,000 JPEGs of ImageNet's usual size and quality, three in four without subsampling; also as files."""
    from PIL import Image

    def table() -> pa.Table:
        originals = [Image.open(path).convert("RGB") for path in _found("photos/*/*/*.jp*g")]
        random, files = np.random.default_rng(0), []
        for number in range(1000):
            original, file = originals[number % len(originals)], io.BytesIO()
            edges = np.abs(np.array([0, 0, 1, 1]) - random.random(4) / 10) * np.tile(original.size, 2)
            cut = original.resize((500, 375), box=tuple(edges))
            cut.save(file, "JPEG", quality=96, subsampling="4:4:4" if number % 4 else "4:2:0")
            files.append(file.getvalue())
        rows = np.arange(int(4000 * SCALE))
        return pa.table({"image": pa.array(files).take(rows % 1000), "label": rows % 10})

    def as_files(root: Path) -> None:
        for number, row in enumerate(mapped(folder).to_pylist()):
            (root / str(row["label"])).mkdir(parents=True, exist_ok=True)
            (root / str(row["label"]) / f"{number}.jpg").write_bytes(row["image"])

    folder = _stored("photos", table)
    return once(folder / "files", as_files).parent


def speech() -> Path:
    """2,000 FLAC clips of 8 to 16 s at 16 kHz, joined from LibriSpeech's utterances; also as files."""
    import soundfile

    def table() -> pa.Table:
        utterances = [soundfile.read(path, dtype="int16")[0] for path in _found("audio/librispeech/**/*.flac")]
        random, files = np.random.default_rng(0), [io.BytesIO() for _ in range(200)]
        for file in files:
            joined = np.concatenate([utterances[nth] for nth in random.integers(0, len(utterances), 12)])
            soundfile.write(file, joined[: random.integers(8 * 16_000, 16 * 16_000)], 16_000, format="FLAC")
        rows = np.arange(int(2000 * SCALE))
        return pa.table({"audio": pa.array([file.getvalue() for file in files]).take(rows % len(files))})

    def as_files(root: Path) -> None:
        # DALI reads only what is in the folder of a class.
        (root / "0").mkdir(parents=True)
        for number, clip in enumerate(mapped(folder)["audio"]):
            (root / "0" / f"{number}.flac").write_bytes(clip.as_py())

    folder = _stored("speech", table)
    return once(folder / "files", as_files).parent


def digits() -> Path:
    """60,000 digits: MNIST's test set, six times."""

    def table() -> pa.Table:
        pixels, labels = (
            np.tile(np.frombuffer(gzip.decompress(path.read_bytes())[header:], np.uint8), 6)
            for path, header in zip(_found("mnist/t10k-*.gz"), (16, 8), strict=True)
        )
        images = pa.FixedShapeTensorArray.from_numpy_ndarray(pixels.reshape(-1, 28, 28, 1))
        return pa.table({"image": images, "label": labels.astype(np.int64)})

    return _stored("mnist", table)


def _found(*patterns: str) -> list[Path]:
    data = Path(os.environ.get("ARROWFEED_TEST_DATA", "."))
    files = sorted(path for pattern in patterns for path in data.glob(pattern))
    if not files:
        sys.exit(f"error: set ARROWFEED_TEST_DATA to a folder with {' and '.join(patterns)}")
    return files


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
    files = _found("text/wikitext-2/*.txt", "tables/wiki-split/*.tsv")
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
