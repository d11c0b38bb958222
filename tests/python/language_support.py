"""Tokenizers and lists of tokens, shared by the tests of text and packing."""

import functools
import random

import arrowfeed as af
import pyarrow as pa
import pytest
from tokenizers import Tokenizer

BERT, SMOL = "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def from_hub(name):
    try:
        return Tokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def dataset_of(**columns):
    return af.from_arrow(pa.table({name: pa.array(rows, pa.list_(pa.int32())) for name, rows in columns.items()}))


def marked(lengths):
    """Documents of these lengths, each filled with its own number, from 1."""
    return [[number] * length for number, length in enumerate(lengths, 1)]


def random_lengths(count, longest, seed=0, shortest=1):
    rng = random.Random(seed)
    return [rng.randint(shortest, longest) for _ in range(count)]


def listed(batch):
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in batch.items()}
