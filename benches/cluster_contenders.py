"""The corpus job of cluster.py. Ray's workers import this, so that each loads the tokenizer once."""

from functools import cache
from pathlib import Path
from typing import Any

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SHORTEST = 1000


def with_arrowfeed(source: Path, output: Path, tokenizer: str) -> None:
    rows = af.open(source).filter(f"length(text) > {SHORTEST}").map(input_ids=af.text.tokenize("text", tokenizer))
    rows.select("input_ids").shuffle(0).write_parquet(output, engine="ray")


def with_ray_data(source: Path, output: Path, tokenizer: str) -> None:
    """All in Arrow batches, on tasks that load Hugging Face's tokenizer once each. More blocks are slower."""
    import ray.data

    def tokenize(batch: pa.Table) -> pa.Table:
        texts = batch["text"].filter(pc.greater(pc.utf8_length(batch["text"]), SHORTEST))
        ids = [np.from_dlpack(own.ids_dlpack) for own in loaded(tokenizer).encode_batch(texts.to_pylist())]
        offsets = np.cumsum([0, *map(len, ids)], dtype=np.int32)
        return pa.table({"input_ids": pa.ListArray.from_arrays(offsets, np.concatenate(ids, dtype=np.int32))})

    rows = ray.data.read_parquet(str(source)).map_batches(tokenize, batch_format="pyarrow", batch_size=1024)
    rows.random_shuffle(seed=0).write_parquet(str(output))


@cache
def loaded(tokenizer: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(tokenizer).compile()
