"""The main job: raw text to shuffled, packed batches of tokens. Prints the plan, a batch and the throughput.

python examples/main_job.py
python examples/main_job.py "corpus/*.parquet" --column content --tokenizer path/to/tokenizer.json
"""

import argparse
import sys
import time
from pathlib import Path

import arrowfeed as af
import numpy as np
from arrowfeed import _native

CORPUS = Path(__file__).parent / "corpus"
GPT2 = "openai-community/gpt2"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="Parquet, Arrow or text files, folders or globs (default: a sample)")
    parser.add_argument("--column", default="text", help="the column of text (default: %(default)s)")
    parser.add_argument("--tokenizer", default=GPT2, help="a tokenizer.json or a Hub name (default: %(default)s)")
    parser.add_argument("--append", help="the token that ends each document (default: GPT-2's, with GPT-2)")
    parser.add_argument("--length", type=int, help="tokens in a row (default: 1024, or 128 for the sample)")
    parser.add_argument("--batch-size", type=int, default=8, help="rows in a batch (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=3, help="epochs to time (default: %(default)s)")
    return parser.parse_args()


def run(options: argparse.Namespace) -> None:
    length = options.length if options.length is not None else 1024 if options.files else 128
    end = options.append or ("<|endoftext|>" if options.tokenizer == GPT2 else None)
    batches = (
        af.open(options.files or CORPUS)
        .filter(af.col(options.column) != "")
        .map(input_ids=af.text.tokenize(options.column, options.tokenizer, append=end))
        .select("input_ids")
        .shuffle(seed=0)
        .pack(length)
        .batch(options.batch_size)
    )
    print(f"The plan\n\n{batches.explain()}\n\nThroughput\n", flush=True)

    began = time.perf_counter()
    loader = batches.loader()
    for epoch in range(options.epochs):
        tokens = sum(batch["input_ids"].size for batch in loader)
        seconds = time.perf_counter() - began
        if not tokens:
            sys.exit(f"error: the text has fewer than {length} tokens, too few for one row; give a smaller --length")
        note = "  (tokenises into the cache, unless an earlier run did)" if epoch == 0 else ""
        print(
            f"epoch {epoch}: {tokens:,} tokens in {seconds:.3f} s, {tokens / seconds:,.0f} tokens/s{note}", flush=True
        )
        began = time.perf_counter()
    if not options.files:
        print("The sample is so small that start-up dominates: give your own files for a real figure.")
    if not _native.OPTIMISED:
        print("This is a debug build, many times slower than the release build that scripts/demo makes.")

    print("\nThe first batch\n")
    with np.printoptions(edgeitems=4, threshold=64, linewidth=120):
        for name, array in batches[0].items():
            print(f"{name}: {array.dtype} {array.shape}\n{array}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")
