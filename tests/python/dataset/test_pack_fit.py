"""Packing of whole documents, and flattened batches, against plain Python."""

import contextlib
import itertools
import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from language_support import dataset_of, listed, marked, random_lengths


def documents_in(row):
    """The runs of a row of `marked` documents, without the padding."""
    return [list(run) for number, run in itertools.groupby(row["input_ids"]) if number]


def row_of(docs, length, shift=False):
    padding = length - sum(map(len, docs))
    labels = [label for doc in docs for label in (-100, *doc[1:])] + [-100] * padding
    return {
        "input_ids": [token for doc in docs for token in doc] + [0] * padding,
        "position_ids": [position for size in (*map(len, docs), padding) for position in range(size)],
        "labels": [*labels[1:], -100] if shift else labels,
    }


def best_fit_rows(lengths, length):
    rooms = []
    for size in sorted(filter(None, lengths), reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((length if room is None else room) - size)
    return len(rooms)


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize(("length", "longest"), [(1, 1), (7, 7), (64, 40), (100, 100), (5000, 9)])
def test_every_document_comes_once_and_whole(length, longest, shift):
    lengths = random_lengths(300, longest, seed=length, shortest=0)
    dataset = dataset_of(input_ids=marked(lengths)).pack(length, mode="fit", shift=shift)
    rows = list(dataset)
    assert len(rows) == len(dataset) <= best_fit_rows(lengths, length)
    assert sorted(doc for row in rows for doc in documents_in(row)) == [doc for doc in marked(lengths) if doc]
    for row in rows:
        assert row == row_of(documents_in(row), length, shift)


def test_boundaries_come_from_lengths_when_the_pad_id_is_the_end_id():
    end = 9
    docs = dataset_of(input_ids=[[1, end, end], [], [2, end], [3, 4, end, 5, 6, 7, end]])
    fitting = {
        "input_ids": [1, end, end, 2, end, end],
        "position_ids": [0, 1, 2, 0, 1, 0],
        "labels": [-100, end, end, -100, end, -100],
    }
    cut = {"input_ids": [3, 4, end, 5, 6, 7], "position_ids": [0, 1, 2, 3, 4, 5], "labels": [-100, 4, end, 5, 6, 7]}
    assert list(docs.pack(6, mode="fit", pad_id=end, overflow="drop")) == [fitting]
    truncated = pickle.loads(pickle.dumps(docs.pack(6, mode="fit", pad_id=end, overflow="truncate")))
    assert sorted(truncated, key=lambda row: row["input_ids"]) == [fitting, cut]
    with pytest.raises(af.Error, match="overflow") as caught:
        len(docs.pack(6, mode="fit", pad_id=end))
    assert caught.value.row == 3


def test_lists_are_packed_and_cut_in_step():
    columns = {"input_ids": [[1, 2, 3, 4, 5], None, [6, 7]], "labels": [[11, -100, 13, 14, 15], None, [16, 17]]}
    columns["weight"] = [[0.5] * 5, None, [2.0, 3.0]]
    rows = af.from_dict(columns).pack(4, mode="fit", pad_id=99, overflow="truncate")
    assert sorted(rows, key=lambda row: row["input_ids"]) == [
        {"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 13, 14], "weight": [0.5] * 4, "position_ids": [0, 1, 2, 3]},
        {
            "input_ids": [6, 7, 99, 99],
            "labels": [-100, 17, -100, -100],
            "weight": [2.0, 3.0, 0.0, 0.0],
            "position_ids": [0, 1, 0, 1],
        },
    ]


def test_a_shuffle_reorders_the_same_rows_in_each_epoch():
    docs = dataset_of(input_ids=marked(random_lengths(200, 20)))
    loader = docs.shuffle(1).pack(32, mode="fit").batch(7).loader()
    first, second = ([row for batch in loader for row in batch["input_ids"].tolist()] for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second)
    assert {token for row in first for token in row} - {0} == set(range(1, 201))


@pytest.mark.parametrize("docs", [[], [[], None], [[1] * 5]], ids=["none", "empty", "too long"])
def test_nothing_to_pack(docs):
    dataset = dataset_of(input_ids=docs).pack(4, mode="fit", overflow="drop")
    assert (len(dataset), list(dataset.batch(2))) == (0, [])
    with pytest.raises(af.InvalidError, match="no step") if docs else contextlib.nullcontext():
        assert list(dataset.batch(2).loader()) == []


def test_gsm8k_wastes_little(data):
    lengths = af.open(data / "text/gsm8k/test.jsonl").map(n="(length(question) + length(answer)) / 3")["n"].to_pylist()
    rows = len(dataset_of(input_ids=marked(lengths)).pack(2048, mode="fit"))
    assert 0 <= 1 - sum(lengths) / (rows * 2048) < 0.02


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"mode": "best"}, "fit"),
        ({"mode": "fit", "overflow": "split"}, "truncate"),
        ({"overflow": "drop"}, "fit"),
        ({"mode": "fit", "pad_id": None}, "pad_id"),
        ({"mode": "fit", "pad_id": 300}, "pad_id|300"),
    ],
    ids=str,
)
def test_bad_packing_fails_at_the_call(options, named):
    dataset = af.from_arrow(pa.table({"input_ids": pa.array([[1]], pa.list_(pa.uint8()))}))
    with pytest.raises(af.InvalidError, match=named):
        dataset.pack(4, **options)


def test_flatten():
    columns = {"input_ids": pa.array([[1, 2, 3], [4, 5], [6]], pa.list_(pa.int32())), "id": [7, 8, 9]}
    dataset = pickle.loads(pickle.dumps(af.from_arrow(pa.table(columns)).batch(2, flatten=True)))
    first, last = dataset.loader()
    assert listed(first) == listed(dataset[0])
    assert listed(first) == {
        "input_ids": [[1, 2, 3, 4, 5]],
        "id": [7, 8],
        "position_ids": [[0, 1, 2, 0, 1]],
        "labels": [[-100, 2, 3, -100, 5]],
        "cu_seq_lens_q": [0, 3, 5],
        "cu_seq_lens_k": [0, 3, 5],
        "max_length_q": 3,
        "max_length_k": 3,
    }
    assert (last["input_ids"].tolist(), last["id"].tolist(), last["cu_seq_lens_q"].tolist()) == ([[6]], [9], [0, 1])
    assert [first[name].dtype for name in ("input_ids", "cu_seq_lens_q", "labels")] == [np.int32, np.int32, np.int64]
    assert type(first["max_length_q"]) is int
    assert [batch.num_rows for batch in dataset.loader("arrow")] == [1, 1]
    assert dataset.to_arrow()["input_ids"].to_pylist() == [[1, 2, 3, 4, 5], [6]]


def test_flatten_keeps_given_labels_and_passes_over_empty_rows():
    (batch,) = dataset_of(input_ids=[[1, 2, 3], [], [4, 5]], labels=[[1, -100, 3], [], [4, 5]]).batch(3, flatten=True)
    assert batch["labels"].tolist() == [[-100, -100, 3, -100, 5]]
    assert sorted(set(batch["cu_seq_lens_q"].tolist())) == [0, 3, 5]


@pytest.mark.parametrize("mode", ["split", "fit"])
@pytest.mark.parametrize("shift", [False, True])
def test_flatten_finds_the_documents_of_packed_rows(mode, shift):
    packed = dataset_of(input_ids=marked(random_lengths(30, 9))).pack(13, mode=mode, shift=shift)
    for rows, flat in zip(packed.batch(3), packed.batch(3, flatten=True), strict=True):
        for name in rows:
            assert flat[name].tolist() == rows[name].reshape(1, -1).tolist()
        borders = [*np.flatnonzero(rows["position_ids"] == 0), rows["position_ids"].size]
        assert flat["cu_seq_lens_q"].tolist() == flat["cu_seq_lens_k"].tolist() == borders
        assert flat["max_length_q"] == flat["max_length_k"] == max(np.diff(borders))


def test_what_cannot_be_flattened():
    with pytest.raises(af.InvalidError, match="pad"):
        dataset_of(input_ids=[[1]]).batch(2, flatten=True, pad={"input_ids": 0})
    with pytest.raises(af.InvalidError, match="list"):
        af.from_dict({"id": [1]}).batch(2, flatten=True)
    with pytest.raises(af.Error, match="weights"):
        list(dataset_of(input_ids=[[1, 2], [3, 4]], weights=[[1], [2, 3, 4]]).batch(2, flatten=True))
