"""The Banking77 example prints and writes what the csv module finds."""

import csv
import re
import statistics
from collections import Counter

import arrowfeed as af
import pyarrow.parquet as pq
import pytest

from project.test_examples import run_example


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def words(text):
    return tuple(text.lower().split())


@pytest.fixture(params=["made-up", "public"])
def folder(request, tmp_path):
    if request.param == "public":
        return request.getfixturevalue("data") / "text" / "banking77"
    train = [(f'Why, "really", is\nfee {n} so high?', ["fee", "card", "Refund"][n % 5 % 3]) for n in range(100)]
    train += [(f" {train[3][0].upper()}", "fee"), ("Too short", "card"), ("Where is my card now?", "card")]
    test = [("where is  my card now?", "card"), ("I want it all back", "Refund")]
    for name, rows in (("train", train), ("test", test)):
        with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "category"), *rows])
    return tmp_path


def test_the_example_agrees_with_the_csv_module(folder, tmp_path):
    raw, test = read(folder / "train.csv"), read(folder / "test.csv")
    unique = {}
    for row in raw:
        unique.setdefault(words(row[0]), row)
    tested = {words(text) for text, _ in test}
    unseen = [row for key, row in unique.items() if key not in tested]
    clean = [row for row in unseen if len(words(row[0])) >= 4]
    names, sizes = sorted({label for _, label in raw}), Counter(label for _, label in clean)
    assert len(raw) > len(unique) > len(unseen) > len(clean)

    output = run_example("banking77.py", folder, "--output", tmp_path / "out")
    printed = {name: int(count.replace(",", "")) for name, count in re.findall(r"^([a-z ]+): ([\d,]+)", output, re.M)}
    parts = {}
    for name in ("train", "validation", "test"):
        path = tmp_path / "out" / f"{name}.parquet"
        assert af.open(path).label_names("label") == names
        parts[name] = [(row["text"], names[row["label"]]) for row in pq.read_table(path).to_pylist()]
    assert printed == {
        "read": len(raw),
        "duplicates": len(raw) - len(unique),
        "also in the test set": len(unique) - len(unseen),
        "too short": len(unseen) - len(clean),
        "kept": len(clean),
        **{name: len(rows) for name, rows in parts.items()},
    }

    assert parts["test"] == test
    assert sorted(parts["train"] + parts["validation"]) == sorted(clean)
    held_out = Counter(label for _, label in parts["validation"])
    assert all(abs(held_out[label] - size / 10) <= 1 for label, size in sizes.items())

    means = [float(cell) for cell in re.findall(r"[\d.]+", re.search(r"\bmean\b.*", output)[0])]
    expected = [
        statistics.mean(map(measure, (text for text, _ in clean))) for measure in (lambda t: len(words(t)), len)
    ]
    assert means == pytest.approx(expected, rel=1e-3)
    label, size = sizes.most_common(1)[0]
    assert re.search(rf"\b{label}\W+{size}\b", output), output
