"""Packing and padding against plain Python."""

import random

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from support import assert_lists, numbers, write

TOKENS = pa.list_(pa.int32())


def documents(seed, count=60):
    rng = random.Random(seed)
    return [[rng.randrange(50) for _ in range(rng.choice([0, 1, 2, 3, 8, 9, 40]))] for _ in range(count)]


def dataset_of(**columns):
    return af.from_arrow(pa.table({name: pa.array(rows, TOKENS) for name, rows in columns.items()}))


def packed(docs, length, shift=False):
    stream = [(token, index == 0) for doc in docs for index, token in enumerate(doc)]
    rows = []
    for start in range(0, len(stream) - length + 1, length):
        tokens, positions = [], []
        for token, is_first in stream[start : start + length]:
            positions.append(0 if is_first or not tokens else positions[-1] + 1)
            tokens.append(token)
        labels = [token if position else -100 for token, position in zip(tokens, positions, strict=True)]
        rows.append(
            {"input_ids": tokens, "position_ids": positions, "labels": [*labels[1:], -100] if shift else labels}
        )
    return rows


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("length", [1, 2, 8, 33, 10_000])
def test_pack(length, shift):
    docs = documents(length)
    dataset, expected = dataset_of(input_ids=docs).pack(length, shift=shift), packed(docs, length, shift)
    assert len(dataset) == len(expected)
    assert_lists(dataset.to_arrow().to_pylist(), expected)


def test_boundaries_come_from_lengths_not_from_the_end_token():
    docs = [[0, 7, 0], [], [0, 0], [1, 2, 0, 4, 0]]
    assert list(dataset_of(input_ids=docs).pack(4, pad_id=0)) == [
        {"input_ids": [0, 7, 0, 0], "position_ids": [0, 1, 2, 0], "labels": [-100, 7, 0, -100]},
        {"input_ids": [0, 1, 2, 0], "position_ids": [0, 0, 1, 2], "labels": [-100, -100, 2, 0]},
    ]


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_a_shuffled_pack_packs_the_documents_of_each_epoch(suffix, tmp_path):
    path = write(tmp_path / f"a.{suffix}", {"input_ids": pa.array(documents(0, 700), TOKENS)}, rows=90)
    shuffled = af.open(path).shuffle(3)
    plain, packs = shuffled.batch(100).loader("arrow"), shuffled.pack(16).batch(32).loader("arrow")
    epochs = []
    for _ in range(2):
        epochs.append(packed([doc for batch in plain for doc in batch["input_ids"].to_pylist()], 16))
        assert_lists([row for batch in packs for row in batch.to_pylist()], epochs[-1])
    assert epochs[0] != epochs[1]
    assert shuffled.pack(16)[[200, 3]].to_pylist() == [epochs[0][200], epochs[0][3]]


def test_a_shuffle_after_pack_moves_whole_rows():
    docs = documents(1)
    rows, expected = list(dataset_of(input_ids=docs).pack(8).shuffle(0)), packed(docs, 8)
    assert rows != expected
    assert sorted(sorted(row.items()) for row in rows) == sorted(sorted(row.items()) for row in expected)


def test_lists_are_packed_in_step_and_other_columns_dropped():
    columns = {"input_ids": [[1, 2, 3], [4, 5]], "labels": [[11, -100, 13], [14, 15]], "name": ["a", "b"]}
    columns["weight"] = [[0.5, 1.0, 1.5], [2.0, 2.5]]
    assert list(af.from_dict(columns).pack(5)) == [
        {
            "input_ids": [1, 2, 3, 4, 5],
            "labels": [-100, -100, 13, -100, 15],
            "weight": [0.5, 1.0, 1.5, 2.0, 2.5],
            "position_ids": [0, 1, 2, 0, 1],
        }
    ]


def test_packed_batches_are_dense():
    docs = documents(2)
    batch = next(iter(dataset_of(input_ids=docs).pack(8).batch(4).loader()))
    assert (batch["input_ids"].dtype, batch["labels"].dtype) == (np.int32, np.int64)
    expected = {name: [row[name] for row in packed(docs, 8)[:4]] for name in ("input_ids", "position_ids", "labels")}
    assert {name: array.tolist() for name, array in batch.items()} == expected


def test_the_tokens_under_a_pack_are_computed_once():
    seen = []

    def tokens(row):
        seen.append(row["id"])
        return {"input_ids": [row["id"]] * 3}

    mapped = numbers(40).map(tokens, schema=pa.schema([("input_ids", TOKENS)]))
    loader = mapped.shuffle(0).pack(4).batch(5).loader()
    assert [len(list(loader)) for _ in range(2)] == [6, 6]
    assert sorted(seen) == list(range(40))


def test_what_cannot_be_packed():
    with pytest.raises(af.Error, match="list"):
        numbers(3).pack(4)
    with pytest.raises(ValueError):
        dataset_of(input_ids=[[1]]).pack(0)
    with pytest.raises(af.Error, match="weights"):
        dataset_of(input_ids=[[1, 2], [3, 4]], weights=[[1], [2, 3, 4]]).pack(2).to_arrow()


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("width", [{}, {"pad_multiple": 16}, {"pad_to": 45}], ids=["longest", "multiple", "fixed"])
def test_padding(width, side):
    docs = documents(5)
    dataset = dataset_of(input_ids=docs, labels=docs).batch(7, pad={"input_ids": 9}, pad_side=side, **width)
    batches = list(dataset.loader())
    assert len(batches) == 9
    for step, batch in enumerate(batches):
        rows, multiple = docs[step * 7 : step * 7 + 7], width.get("pad_multiple", 1)
        size = width.get("pad_to", -(-max(map(len, rows)) // multiple) * multiple)

        def padded(row, value, size=size):
            filler = [value] * (size - len(row))
            return filler + row if side == "left" else row + filler

        assert {name: array.tolist() for name, array in batch.items()} == {
            "input_ids": [padded(row, 9) for row in rows],
            "labels": [padded(row, -100) for row in rows],
            "attention_mask": [padded([1] * len(row), 0) for row in rows],
        }


def test_masks_are_chosen_by_name():
    dataset = dataset_of(source=[[1], [2, 3]], target=[[4, 5, 6], []])
    pad = {"source": 0, "target": -1}
    assert set(next(iter(dataset.batch(2, pad=pad)))) == {"source", "target"}
    batch = next(iter(dataset.batch(2, pad=pad, masks={"known": "target"})))
    assert {name: array.tolist() for name, array in batch.items()} == {
        "source": [[1, 0], [2, 3]],
        "target": [[4, 5, 6], [-1, -1, -1]],
        "known": [[1, 1, 1], [0, 0, 0]],
    }


@pytest.mark.parametrize(("rows", "drop_last", "sizes"), [(10, False, [4, 4, 2]), (10, True, [4, 4])])
def test_the_last_batch(rows, drop_last, sizes):
    dataset = numbers(rows).batch(4, drop_last=drop_last)
    assert len(dataset) == len(dataset.loader()) == len(sizes)
    assert [len(batch["id"]) for batch in dataset] == sizes
    assert [len(batch["id"]) for batch in dataset.loader()] == sizes


def test_a_row_longer_than_pad_to_is_not_cut_silently():
    with pytest.raises(af.Error, match="input_ids"):
        list(dataset_of(input_ids=[[1], [1, 2, 3]]).batch(2, pad={"input_ids": 0}, pad_to=2))


@pytest.mark.parametrize(
    "options",
    [{"pad": {"absent": 0}}, {"pad": {"input_ids": 2**40}}, {"pad": {"input_ids": 0.5}}, {"pad_side": "up"}],
    ids=str,
)
def test_bad_padding_fails_at_the_call(options):
    with pytest.raises(af.Error):
        dataset_of(input_ids=[[1]]).batch(2, **options)
