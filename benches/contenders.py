"""The workloads, and each tool's way to do them.

A contender takes a corpus's folder, does its imports and any conversion to its own format, and returns an
`Epoch`. Only that is timed: it opens the data, reads every batch, and yields the units of work in each.
A peer gets the best set-up that we know. If you know a better one, put it here.
"""

import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import audio_contenders as audio
import corpus
import image_contenders as images
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Epoch = Callable[[int], Generator[int, None, None]]
Contender = Callable[[Path], Epoch]

CACHE_LINE = 64
END_OF_TEXT, END_OF_TEXT_ID = "<|endoftext|>", 50_256
CONTEXT, CONTEXTS_PER_BATCH = 1024, 8


@dataclass(frozen=True)
class Workload:
    corpus: Callable[[], Path]
    unit: str
    contenders: dict[str, Contender]


def consume(column: pa.Array | pa.ChunkedArray) -> int:
    """Reads a byte of each cache line, as any consumer must, so that a zero-copy slice is not free."""
    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        _payload(chunk)[::CACHE_LINE].max()
    return len(column)


def _payload(chunk: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(chunk.type):
        return chunk.flatten().to_numpy().view(np.uint8)
    if pa.types.is_string_view(chunk.type):
        # Views only point at the text, so the rows have not been read yet.
        chunk = chunk.cast(pa.string())
    _, offsets, data = chunk.buffers()
    bounds = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(chunk.type) else np.int32)
    return np.frombuffer(data, np.uint8)[bounds[chunk.offset] : bounds[chunk.offset + len(chunk)]]


def shuffled_rows(rows: int, size: int, seed: int) -> Iterator[np.ndarray]:
    order = np.random.default_rng(seed).permutation(rows)
    return (order[start : start + size] for start in range(0, rows, size))


def _cache() -> str:
    """The folder that every contender may cache in. It is empty before the first epoch."""
    return os.environ["ARROWFEED_CACHE"]


def arrowfeed_rows(folder: Path, *, size: int, file: str, shuffled: bool) -> Epoch:
    import arrowfeed as af

    def epoch(number: int) -> Generator[int, None, None]:
        rows = af.open(folder / file)
        loader = (rows.shuffle(seed=0) if shuffled else rows).batch(size).loader("arrow")
        loader.set_epoch(number)
        for batch in loader:
            yield consume(batch.column(0))

    return epoch


def pyarrow_slices(folder: Path, *, size: int) -> Epoch:
    def epoch(number: int) -> Generator[int, None, None]:
        column = corpus.mapped(folder).column(0)
        for start in range(0, len(column), size):
            yield consume(column.slice(start, size))

    return epoch


def pyarrow_parquet(folder: Path, *, size: int) -> Epoch:
    def epoch(number: int) -> Generator[int, None, None]:
        for batch in pq.ParquetFile(folder / "data.parquet", memory_map=True).iter_batches(size):
            yield consume(batch.column(0))

    return epoch


def datasets_rows(folder: Path, *, size: int, file: str, shuffled: bool) -> Epoch:
    import datasets

    datasets.disable_progress_bars()

    def epoch(number: int) -> Generator[int, None, None]:
        if file.endswith(".arrow"):
            rows = datasets.Dataset.from_file(str(folder / file))
        else:
            rows = datasets.Dataset.from_parquet(str(folder / file), cache_dir=_cache())
        if shuffled:
            rows = rows.shuffle(seed=number, keep_in_memory=True)
        for batch in rows.with_format("arrow").iter(size):
            # A shuffled batch has a chunk for each row, and is quicker to join than to walk.
            yield consume(batch.column(0).combine_chunks() if shuffled else batch.column(0))

    return epoch


def lance_take(folder: Path, *, size: int) -> Epoch:
    import lance

    path = corpus.once(folder / "data.lance", lambda path: lance.write_dataset(corpus.mapped(folder), path))

    def epoch(number: int) -> Generator[int, None, None]:
        table = lance.dataset(path)
        for rows in shuffled_rows(table.count_rows(), size, number):
            yield consume(table.take(rows).column(0))

    return epoch


def polars_in_memory(folder: Path, *, size: int) -> Epoch:
    import polars as pl

    def epoch(number: int) -> Generator[int, None, None]:
        frame = pl.read_parquet(folder / "data.parquet").rechunk()
        for rows in shuffled_rows(len(frame), size, number):
            yield consume(frame[rows].to_arrow().column(0))

    return epoch


def numpy_memmap(folder: Path, *, size: int, advice: int | None = None) -> Epoch:
    def write(path: Path) -> None:
        ids = corpus.mapped(folder).column(0).combine_chunks().flatten().to_numpy()
        np.save(path, ids.reshape(-1, corpus.TOKENS_PER_ROW))

    path = corpus.once(folder / "data.npy", write)

    def epoch(number: int) -> Generator[int, None, None]:
        ids = np.load(path, mmap_mode="r")
        if advice is not None:
            ids.base.madvise(advice)
        for rows in shuffled_rows(len(ids), size, number):
            ids[rows].ravel()[:: CACHE_LINE // ids.itemsize].max()
            yield len(rows)

    return epoch


def _gpt2() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


def arrowfeed_pretrain(folder: Path) -> Epoch:
    import arrowfeed as af
    import torch  # noqa: F401  (imported before the clock starts)

    tokenizer = _gpt2()

    def epoch(number: int) -> Generator[int, None, None]:
        ids = af.text.tokenize("text", tokenizer, append=END_OF_TEXT)
        rows = af.open(folder / "data.parquet").map(input_ids=ids).select("input_ids")
        loader = rows.shuffle(seed=0).pack(CONTEXT).batch(CONTEXTS_PER_BATCH).loader("torch")
        loader.set_epoch(number)
        for batch in loader:
            yield batch["input_ids"].numel()

    return epoch


def datasets_pretrain(folder: Path) -> Epoch:
    import datasets
    import tokenizers
    import torch  # noqa: F401  (imported before the clock starts)

    datasets.disable_progress_bars()
    file = _gpt2()

    def epoch(number: int) -> Generator[int, None, None]:
        tokenizer = tokenizers.Tokenizer.from_file(file)

        def pack(batch: dict[str, list[str]]) -> dict[str, np.ndarray]:
            ids = np.concatenate([[*text.ids, END_OF_TEXT_ID] for text in tokenizer.encode_batch_fast(batch["text"])])
            return {"input_ids": ids[: len(ids) - len(ids) % CONTEXT].reshape(-1, CONTEXT)}

        rows = datasets.Dataset.from_parquet(str(folder / "data.parquet"), cache_dir=_cache())
        # A stated fingerprint spares it hashing the tokenizer, and makes sure that later epochs hit its cache.
        rows = rows.map(pack, batched=True, remove_columns=["text"], new_fingerprint="packed")
        for batch in rows.shuffle(seed=number).with_format("torch").iter(CONTEXTS_PER_BATCH):
            yield batch["input_ids"].numel()

    return epoch


def _row_readers(size: int) -> dict[str, Contender]:
    def ways(tool: str, read: Callable[..., Epoch]) -> dict[str, Contender]:
        return {
            f"{tool} {kind} {order}": partial(read, size=size, file=f"data.{kind}", shuffled=order == "shuffled")
            for kind in ("arrow", "parquet")
            for order in ("sequential", "shuffled")
        }

    return {
        **ways("arrowfeed", arrowfeed_rows),
        "pyarrow arrow sequential": partial(pyarrow_slices, size=size),
        "pyarrow parquet sequential": partial(pyarrow_parquet, size=size),
        **ways("datasets", datasets_rows),
        "lance shuffled": partial(lance_take, size=size),
        "polars in-memory shuffled": partial(polars_in_memory, size=size),
    }


WORKLOADS = {
    "text": Workload(corpus.text, "rows", _row_readers(1024)),
    "tokens": Workload(
        corpus.tokens, "rows", _row_readers(64) | {"numpy memmap shuffled": partial(numpy_memmap, size=64)}
    ),
    "pretrain": Workload(corpus.documents, "tokens", {"arrowfeed": arrowfeed_pretrain, "datasets": datasets_pretrain}),
    "images": Workload(
        corpus.photos,
        "images",
        {
            "arrowfeed": images.arrowfeed_photos,
            "arrowfeed one thread": partial(images.arrowfeed_photos, threads=1),
            "arrowfeed folder": partial(images.arrowfeed_photos, source="files"),
            "opencv threads": images.opencv_photos,
            "dali cpu": images.dali_photos,
            "dataloader torchvision": partial(images.dataloader_photos, decoder="torchvision"),
            "dataloader pillow": partial(images.dataloader_photos, decoder="pillow"),
        },
    ),
    "speech": Workload(
        corpus.speech,
        "clips",
        {
            "arrowfeed": audio.arrowfeed_speech,
            "arrowfeed one thread": partial(audio.arrowfeed_speech, threads=1),
            "arrowfeed folder": partial(audio.arrowfeed_speech, source="files"),
            "dali cpu": audio.dali_speech,
            "dataloader": audio.dataloader_speech,
        },
    ),
    "mnist": Workload(
        corpus.digits, "images", {"arrowfeed": images.arrowfeed_digits, "dataloader prepared": images.dataloader_digits}
    ),
}
