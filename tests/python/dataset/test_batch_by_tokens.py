"""Batches under a budget of tokens, on any number of ranks."""

import json
import pickle

import arrowfeed as af
import pytest
from language_support import dataset_of, listed, marked, random_lengths

LENGTHS = random_lengths(300, 40)


def rows(lengths=LENGTHS):
    return af.from_dict({"id": range(len(lengths)), "input_ids": marked(lengths)})


def epoch(loader):
    return [batch["id"].tolist() for batch in loader]


def greedy(lengths, budget, multiple=1, max_size=None):
    """Each batch takes the next shortest rows while they fit."""
    batches = [[]]
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        width = -(-lengths[row] // multiple) * multiple
        if (len(batches[-1]) + 1) * width > budget or len(batches[-1]) == max_size:
            batches.append([])
        batches[-1].append(row)
    return batches


@pytest.mark.parametrize(
    ("budget", "multiple", "max_size"), [(40, 1, None), (200, 1, 9), (200, 16, None), (10**6, 1, None)]
)
def test_batches_are_full_and_within_the_budget(budget, multiple, max_size):
    dataset = rows().batch_by_tokens("input_ids", budget, pad_multiple=multiple, max_size=max_size)
    expected = greedy(LENGTHS, budget, multiple, max_size)
    assert epoch(pickle.loads(pickle.dumps(dataset))) == expected
    assert len(dataset) == len(dataset.loader()) == len(expected)
    assert dataset[-1]["id"].tolist() == expected[-1]
    for batch in dataset.loader():
        docs = [[row + 1] * LENGTHS[row] for row in batch["id"]]
        width = -(-max(map(len, docs)) // multiple) * multiple
        assert batch["input_ids"].size <= budget
        assert batch["input_ids"].tolist() == [doc + [0] * (width - len(doc)) for doc in docs]
        assert (batch["attention_mask"] == (batch["input_ids"] != 0)).all()


def test_padding_options():
    dataset = dataset_of(source=[[1, 2], [3]], labels=[[4], [5, 6, 7]])
    (batch,) = dataset.batch_by_tokens("source", 4, pad={"source": 9}, pad_side="left", masks={"mask": "source"})
    assert listed(batch) == {
        "source": [[9, 3], [1, 2]],
        "labels": [[5, 6, 7], [-100, -100, 4]],
        "mask": [[0, 1], [1, 1]],
    }


def test_flattened_batches_are_within_the_budget():
    batches = list(rows().batch_by_tokens("input_ids", 100, flatten=True))
    assert sorted(row for batch in batches for row in batch["id"]) == list(range(300))
    for batch in batches:
        assert batch["input_ids"].tolist() == [[row + 1 for row in batch["id"] for _ in range(LENGTHS[row])]]
        assert batch["input_ids"].size <= 100


def test_a_shuffle_reorders_batches_and_ties_in_each_epoch():
    dataset = rows().shuffle(3).batch_by_tokens("input_ids", 100)
    loader = dataset.loader()
    first, second = epoch(loader), epoch(loader)

    def shapes(batches):
        return [sorted(LENGTHS[row] for row in batch) for batch in batches]

    for batches in (first, second):
        assert sorted(row for batch in batches for row in batch) == list(range(300))
        assert sorted(shapes(batches)) == sorted(shapes(greedy(LENGTHS, 100)))
    assert shapes(first) != shapes(second)
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))
    assert epoch(dataset.loader(threads=1)) == first
    assert epoch(rows().shuffle(4).batch_by_tokens("input_ids", 100)) != first


@pytest.mark.parametrize("remainder", ["drop", "uneven", "pad"])
@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_ranks_take_the_same_batches_in_turn(ranks, remainder):
    dataset = rows().shuffle(0).batch_by_tokens("input_ids", 100)
    alone = epoch(dataset)
    assert len(alone) % ranks
    for rank in range(ranks):
        loader = dataset.loader(rank=rank, world_size=ranks, remainder=remainder)
        batches = list(loader)
        assert len(batches) == len(loader)
        if remainder == "pad":
            assert len(batches) == len(alone) // ranks + 1
            batches = [batch for batch in batches if not batch["is_padding"].all()]
            assert not any(batch["is_padding"].any() for batch in batches)
        assert epoch(batches) == alone[rank::ranks][: len(alone) // ranks if remainder == "drop" else None]


def test_resuming_on_other_ranks():
    dataset = rows().shuffle(0).batch_by_tokens("input_ids", 100)
    unbroken, stopped = dataset.loader(), dataset.loader(rank=0, world_size=2)
    unbroken.set_epoch(1)
    stopped.set_epoch(1)
    batches = iter(stopped)
    for _ in range(5):
        next(batches)
    rest, state = epoch(unbroken)[10:], json.loads(json.dumps(stopped.state_dict()))
    for rank in range(3):
        resumed = dataset.loader(rank=rank, world_size=3, remainder="uneven")
        resumed.load_state_dict(state)
        assert epoch(resumed) == rest[rank::3]
    with pytest.raises(af.InvalidError):
        rows().shuffle(0).batch_by_tokens("input_ids", 120).loader().load_state_dict(state)


def test_after_a_filter_and_a_map():
    dataset = rows().shuffle(0).filter("id % 3 = 0").map(twice="array_concat(input_ids, input_ids)")
    batches = list(dataset.batch_by_tokens("twice", 160))
    assert sorted(row for batch in batches for row in batch["id"]) == list(range(0, 300, 3))
    assert 140 < max(batch["twice"].size for batch in batches) <= 160


def test_empty_rows_and_no_rows():
    assert epoch(rows([2, 0, 0, 4]).batch_by_tokens("input_ids", 4)) == [[1, 2], [0], [3]]
    assert epoch(rows().filter("id < 0").batch_by_tokens("input_ids", 4)) == []


def test_head_and_show(capsys):
    dataset = rows([3, 1, 2]).batch_by_tokens("input_ids", 4)
    assert dataset.head(2)["id"].to_pylist() == [1, 2]
    dataset.show()
    assert "input_ids" in capsys.readouterr().out
    assert "input_ids" in repr(dataset)


@pytest.mark.parametrize(("length", "multiple"), [(11, 1), (9, 4)])
def test_a_row_over_the_budget_is_named(length, multiple):
    with pytest.raises(af.Error, match="budget") as caught:
        len(rows([3, length, 2]).batch_by_tokens("input_ids", 10, pad_multiple=multiple))
    assert caught.value.row == 1


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: rows().batch_by_tokens("absent", 50), "absent"),
        (lambda: rows().batch_by_tokens("id", 50), "list"),
        (lambda: rows().batch_by_tokens("input_ids", 0), "budget"),
        (lambda: rows().batch_by_tokens("input_ids", 50, max_size=0), "max_size"),
        (lambda: rows().batch_by_tokens("input_ids", 50).limit(2), "batch_by_tokens"),
        (lambda: rows().batch_by_tokens("input_ids", 50).skip(2), "batch_by_tokens"),
        (lambda: rows().sample(10).batch_by_tokens("input_ids", 50), "sample"),
        (lambda: af.mix([rows(), rows()], [1, 1]).batch_by_tokens("input_ids", 50), "mix"),
    ],
)
def test_what_is_refused(call, named):
    with pytest.raises(af.Error, match=named):
        call()
