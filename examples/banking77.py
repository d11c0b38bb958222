"""Prepares Banking77 for a classifier: deduplicates, filters, encodes labels, splits, and prints statistics.

python examples/banking77.py path/to/banking_data

The folder holds `train.csv` and `test.csv`, from https://github.com/PolyAI-LDN/task-specific-datasets.
"""

import argparse
import sys
from pathlib import Path

import arrowfeed as af

# Questions that differ only in case or spacing are the same question.
KEY = r"lower(trim(regexp_replace(text, '\s+', ' ', 'g')))"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder of train.csv and test.csv")
    parser.add_argument("--min-words", type=int, default=4, help="the shortest question kept (default: %(default)s)")
    parser.add_argument("--validation", type=float, default=0.1, help="the share held out (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="decides the split (default: %(default)s)")
    parser.add_argument("--output", type=Path, help="a folder to write the three parts to, as Parquet")
    return parser.parse_args()


def read(path: Path) -> af.Dataset:
    return af.open(path).rename(category="label").map(key=KEY).map(words="length(string_to_array(key, ' '))")


def run(options: argparse.Namespace) -> None:
    raw, test = read(options.folder / "train.csv"), read(options.folder / "test.csv")
    unique = raw.distinct("key")
    unseen = unique.join(test, "key", how="anti")
    clean = unseen.filter(af.col("words") >= options.min_words)

    print("Cleaning the training questions\n")
    print(f"read: {len(raw):,}")
    print(f"duplicates: {len(raw) - len(unique):,}")
    print(f"also in the test set: {len(unique) - len(unseen):,}")
    print(f"too short: {len(unseen) - len(clean):,}")
    print(f"kept: {len(clean):,}")

    print("\nTheir lengths\n")
    clean.map(characters="length(text)").select("words", "characters").describe().show()

    print("\nThe commonest intents\n")
    clean.group_by("label").agg(questions="count(*)").sort("questions", descending=True).show(5)

    # The names come from all the rows, so every part numbers the classes alike, whatever the filter left.
    names = raw.encode_labels("label").label_names("label")
    fractions = [1 - options.validation, options.validation]
    train, validation = clean.split(fractions, seed=options.seed, stratify="label")

    print(f"\nThe parts, of {len(names)} classes\n")
    for name, rows in {"train": train, "validation": validation, "test": test}.items():
        part = rows.select("text", "label").encode_labels("label", names=names)
        sizes = part.group_by("label").agg(n="count(*)")["n"].to_pylist()
        print(f"{name}: {len(part):,} rows, {min(sizes, default=0)} to {max(sizes, default=0)} in a class")
        if options.output:
            part.write_parquet(options.output / f"{name}.parquet")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")
