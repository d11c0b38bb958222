"""Measures what a compiled function adds to a call of one row (target: under 100 microseconds).

The time of the work itself is that of a row in a call of many, on one thread. The rest is added.
"""

import io
import os
import statistics
import sys
import time
from typing import Any

import arrowfeed as af
import numpy as np
from PIL import Image

CALLS, MANY, TARGET = 2000, 256, 100
TEXT = "The committee met on Tuesday, and agreed to put off its decision until the spring."


def microseconds(function: af.Compiled, batch: dict[str, list[Any]], calls: int) -> list[float]:
    times = []
    for _ in range(calls):
        began = time.perf_counter()
        function(batch)
        times.append(1e6 * (time.perf_counter() - began))
    return sorted(times)


def main() -> int:
    os.environ["ARROWFEED_THREADS"] = "1"
    photo = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(photo, "JPEG")
    tokens = af.text.encode("text", "google-bert/bert-base-uncased", max_length=128)
    text = {"text": "string"}
    cases = {
        "arithmetic": (af.compile({"x": "float32"}, y="ln(x + 1)"), {"x": 2.0}),
        "tokenize": (af.compile(text, input_ids=af.text.tokenize("text", "openai-community/gpt2")), {"text": TEXT}),
        "encode and pad": (
            af.compile(text, e=tokens).unnest("e").pad({"input_ids": 0, "token_type_ids": 0}),
            {"text": TEXT},
        ),
        "small JPEG": (
            af.compile({"image": "binary"}, image=af.image.decode("image").resize((32, 32)).normalize(0.5, 0.25)),
            {"image": photo.getvalue()},
        ),
    }
    print(f"{'microseconds':16}{'median':>8}{'99%':>8}{'work':>8}{'added':>8}")
    added = []
    for name, (function, row) in cases.items():
        one = microseconds(function, {column: [value] for column, value in row.items()}, CALLS)
        many = microseconds(function, {column: [value] * MANY for column, value in row.items()}, 20)
        median, work = statistics.median(one), statistics.median(many) / MANY
        added.append(median - work)
        print(f"{name:16}{median:8.1f}{one[CALLS * 99 // 100]:8.1f}{work:8.1f}{added[-1]:8.1f}")
    return int(max(added) >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
