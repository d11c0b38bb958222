"""Conversations to packed, shuffled batches, for language.py.

Calling a contender does its imports, and gives a function from the Parquet file and the tokenizer's folder to the
batches of one epoch.
"""

import bisect
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import arrowfeed as af
import numpy as np
import pyarrow as pa

LENGTH, BATCH, PAD = 2048, 8, -1
Batches = Callable[[str, str], Iterable[dict[str, Any]]]

# SmolLM2's template, with the markers without which transformers cannot find the assistant's tokens.
MARKED_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\n"
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{% if m['role'] == 'assistant' %}"
    "{% generation %}{{ m['content'] }}<|im_end|>{% endgeneration %}{% else %}{{ m['content'] }}<|im_end|>{% endif %}"
    "{{ '\n' }}{% endfor %}"
)


def arrowfeed() -> Batches:
    def batches(path: str, tokenizer: str) -> Iterable[dict[str, Any]]:
        rows = af.open(path).map(chat=af.text.chat("messages", tokenizer)).select("chat").unnest("chat")
        return rows.pack(LENGTH, mode="fit", pad_id=PAD, overflow="truncate").shuffle(0).batch(BATCH).loader()

    return batches


def hugging_face(processes: int | None, masks: bool) -> Batches:
    """Batched maps, with the packing and the reading done on Arrow arrays. Without `masks`, it does less work."""
    import datasets
    from transformers import PreTrainedTokenizerFast

    datasets.disable_progress_bars()

    def batches(path: str, folder: str) -> Iterator[dict[str, Any]]:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        options = {"chat_template": MARKED_TEMPLATE, "return_assistant_tokens_mask": True} if masks else {}

        def render(batch: dict[str, Any]) -> dict[str, Any]:
            settings = {"return_attention_mask": False}
            return dict(
                tokenizer.apply_chat_template(batch["messages"], return_dict=True, tokenizer_kwargs=settings, **options)
            )

        rows = datasets.Dataset.from_parquet(path, cache_dir=os.environ["ARROWFEED_CACHE"])
        # Named fingerprints spare it from hashing the tokenizer.
        rows = rows.map(render, batched=True, num_proc=processes, remove_columns="messages", new_fingerprint="chat")
        packed = rows.with_format("arrow").map(
            pack, batched=True, batch_size=10_000, remove_columns=rows.column_names, new_fingerprint="packed"
        )
        for table in packed.shuffle(seed=0).iter(BATCH):
            yield {name: values_of(table[name]).reshape(-1, LENGTH) for name in table.column_names}

    return batches


def values_of(lists: pa.ChunkedArray) -> np.ndarray:
    return lists.combine_chunks().flatten().to_numpy()


def pack(table: pa.Table) -> pa.Table:
    """Best-fit decreasing."""
    lengths = table["input_ids"].combine_chunks().value_lengths().to_numpy().astype(np.int64)
    kept, starts, rooms, rows = np.minimum(lengths, LENGTH).tolist(), np.empty_like(lengths), [], 0
    for document in np.argsort(-lengths).tolist():
        best = bisect.bisect_left(rooms, (kept[document], 0))
        room, row = rooms.pop(best) if best < len(rooms) else (LENGTH, rows)
        rows = max(rows, row + 1)
        starts[document] = (row + 1) * LENGTH - room
        bisect.insort(rooms, (room - kept[document], row))
    ids = values_of(table["input_ids"])
    positions = np.arange(len(ids)) - np.repeat(lengths.cumsum() - lengths, lengths)
    is_learnt = positions > 0
    if "assistant_masks" in table.column_names:
        is_learnt &= values_of(table["assistant_masks"]) > 0
    fits = positions < LENGTH
    places = (np.repeat(starts, lengths) + positions)[fits]

    def column(values: np.ndarray, padding: int) -> pa.Array:
        padded = np.full(rows * LENGTH, padding, np.int32)
        padded[places] = values[fits]
        return pa.FixedSizeListArray.from_arrays(padded, LENGTH)

    labels = column(np.where(is_learnt, ids, -100), -100)
    return pa.table({"input_ids": column(ids, PAD), "position_ids": column(positions, 0), "labels": labels})


CORES = len(os.sched_getaffinity(0))
CONTENDERS: dict[str, Callable[[], Batches]] = {
    "arrowfeed": arrowfeed,
    "datasets": partial(hugging_face, None, masks=True),
    f"datasets, num_proc={CORES}": partial(hugging_face, CORES, masks=True),
    f"datasets, num_proc={CORES}, no masks": partial(hugging_face, CORES, masks=False),
}
