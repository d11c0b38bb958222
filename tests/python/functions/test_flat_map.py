"""`flat_map` equals a nested loop."""

import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import assert_lists, epoch_ids, ids, numbers, shuffle_order, write

TEXTS = pa.table({"id": pa.array(range(300), pa.int16()), "text": [" ".join("abc"[: n % 4]) for n in range(300)]})
WORDS = [{"id": row["id"], "word": word} for row in TEXTS.to_pylist() for word in row["text"].split()]


def yields(row):
    for word in row["text"].split():
        yield {"id": row["id"], "word": word}


def returns(row):
    return list(yields(row))


def reuses_its_dict(row):
    result = {"id": row["id"]}
    for result["word"] in row["text"].split():
        yield result


def on_batches(batch):
    words = pc.utf8_split_whitespace(batch["text"])
    table = pa.table({"id": batch["id"].take(pc.list_parent_indices(words)), "word": words.flatten()})
    return table.filter(pc.field("word") != "")


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("function", [yields, returns, reuses_its_dict, on_batches])
def test_rows_keep_their_order_and_types(function, threads, tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", threads)
    words = af.open(write(tmp_path / "a.parquet", TEXTS, rows=32)).flat_map(function, batched=function is on_batches)
    assert words.schema == pa.schema({"id": pa.int16(), "word": pa.string()})
    assert_lists(list(words), WORDS)
    assert_lists(list(pickle.loads(pickle.dumps(words))), WORDS)


def test_a_function_sees_the_same_batches_at_any_number_of_threads(monkeypatch):
    def batch_sizes(threads):
        monkeypatch.setenv("ARROWFEED_THREADS", threads)
        texts = numbers(50_000).map(text="repeat('a', id % 500)")
        sizes = texts.flat_map(lambda batch: {"rows": [len(batch)]}, batched=True, schema={"rows": int}, threads=8)
        return [row["rows"] for row in sizes]

    alone = batch_sizes("1")
    assert sum(alone) == 50_000
    assert batch_sizes("24") == alone


def test_it_runs_once_on_first_use_and_sees_only_its_inputs():
    seen = []

    def twice(row):
        seen.append(row)
        return [row, row]

    source = numbers(20).map(other="id + 1").filter("id >= 10")
    loader = source.flat_map(twice, inputs=["id"], schema={"id": int}).shuffle(1)
    assert seen == []
    loader = loader.batch(8).loader()
    assert epoch_ids(loader) == [10 + row // 2 for row in shuffle_order(20, 1)]
    assert sorted(epoch_ids(loader)) == sorted([*range(10, 20)] * 2)
    assert sorted(seen, key=lambda row: row["id"]) == [{"id": n} for n in range(10, 20)]


def test_the_types_come_from_the_first_rows_that_give_any():
    def by_row(row):
        return [{"id": row["id"]}] * (row["id"] >= 998)

    def by_batch(batch):
        return {"id": np.array([n for n in batch["id"].to_pylist() if n >= 998])}

    for rows in (numbers(1000).flat_map(by_row), numbers(1000).flat_map(by_batch, batched=True)):
        assert rows.to_arrow().equals(pa.table({"id": [998, 999]}))


def test_no_rows_at_all():
    with pytest.raises(af.InvalidError, match="schema="):
        numbers(5).flat_map(lambda row: [])
    assert numbers(5).flat_map(lambda row: [], schema={"x": str}).to_arrow().to_pydict() == {"x": []}


def test_another_function_misses_the_cache(tmp_path):
    source = af.open(write(tmp_path / "a.arrow", {"id": [1, 2]}))
    for copies in (1, 2):
        assert ids(source.flat_map(lambda row, copies=copies: [row] * copies)) == sorted([1, 2] * copies)


def fails_midway():
    yield {"x": 1}
    raise RuntimeError("no good")


BAD = {
    "raises": (fails_midway, "no good"),
    "one-dict": (lambda: {"x": 1}, "list of them"),
    "none": (lambda: None, "list of them"),
    "not-dicts": (lambda: [1], "must be a dict"),
    "other-keys": (lambda: [{"y": 1}], "same columns"),
    "misfit": (lambda: [{"x": 1}, {"x": 5.7}], "5.7"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_failure_names_the_input_row(case, tmp_path):
    result, message = BAD[case]
    source = af.open(write(tmp_path / "a.parquet", {"id": range(100)}, rows=16))
    with pytest.raises(af.FunctionError, match=message) as raised:
        len(source.flat_map(lambda row: result() if row["id"] == 70 else [{"x": 1}] * 3))
    assert str(raised.value.file).endswith("a.parquet")
    assert raised.value.row == 70


def test_a_failure_in_the_trial_names_its_row():
    with pytest.raises(af.FunctionError, match="same columns") as raised:
        numbers(9).flat_map(lambda row: [{"y" if row["id"] == 4 else "x": 1}] * 3)
    assert raised.value.row == 4


@pytest.mark.parametrize(("columns", "message"), [(([1], [1, 2]), "same length"), (([1] * 9, [1] * 8 + [5.7]), "5.7")])
def test_a_bad_batch(columns, message):
    rows = numbers(3).flat_map(
        lambda _: dict(zip("ab", columns, strict=True)), batched=True, schema={"a": int, "b": int}
    )
    with pytest.raises(af.FunctionError, match=message):
        len(rows)


def test_wrong_arguments():
    with pytest.raises(af.ArgumentTypeError, match="explode"):
        numbers(3).flat_map("id")
    with pytest.raises(af.ColumnError, match="ID"):
        numbers(3).flat_map(returns, inputs=["ID"])


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_function_may_reuse_what_it_returned(verb):
    array, items, nested, raw = np.zeros(2), [0], {"inner": [[0]]}, bytearray(1)

    def reusing(row):
        array[:] = items[0] = nested["inner"][0][0] = raw[0] = row["id"]
        result = {"id": row["id"], "array": array, "items": items, "nested": nested, "raw": raw}
        return result if verb == "map" else [result]

    found = getattr(af.from_dict({"id": range(100)}), verb)(reusing).to_arrow().to_pylist()
    assert found == [
        {"id": id, "array": [id, id], "items": [id], "nested": {"inner": [[id]]}, "raw": bytes([id])}
        for id in range(100)
    ]


def test_a_list_may_change_after_it_was_yielded():
    def prefixes(row):
        history = []
        for turn in row["turns"]:
            history.append(turn)
            yield {"history": history}
        history.clear()

    found = af.from_dict({"turns": [["a", "b"], ["c"]]}).flat_map(prefixes)
    assert found["history"].to_pylist() == [["a"], ["a", "b"], ["c"]]
