"""PyTorch: a plain training loop, and `to_torch` inside a stock DataLoader."""

import copy
import datetime
import itertools
import pickle
import sys

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
import torch
from support import numbers, run, write
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
    WeightedRandomSampler,
)
from trainer_support import Line, order, samples

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(autouse=True)
def stop_workers(monkeypatch):
    """Left to the garbage collector, an iterator loses its queues first, and then waits 5 s for each worker."""
    kind, iterators = torch.utils.data.dataloader._MultiProcessingDataLoaderIter, []
    begin = kind.__init__
    monkeypatch.setattr(kind, "__init__", lambda self, loader: begin(self, loader) or iterators.append(self))
    yield
    for iterator in iterators:
        iterator._shutdown_workers()


def column(batches, name="id"):
    return [value for batch in batches for value in batch[name].tolist()]


def test_a_plain_loop_fits_a_line():
    model, rows = Line(), samples().shuffle(0)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    loader = rows.batch(4).loader("torch")
    for _ in range(10):
        for batch in loader:
            optimiser.zero_grad()
            model(batch["id"], batch["x"], batch["label"])["loss"].backward()
            optimiser.step()
    assert model.seen == [row for epoch in range(10) for row in order(rows, epoch)]
    assert model.eval().layers(torch.tensor([[0.0], [1.0]])).flatten().tolist() == pytest.approx([1, 3], abs=0.3)


def test_the_default_collate_keeps_types_and_shapes():
    pixels = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
    columns = {
        "small": np.array([1, 2, 3], np.int16),
        "score": np.array([0.5, 1.5, 2.5], np.float32),
        "good": [True, False, True],
        "text": ["a", "b", "c"],
        "pixels": pixels,
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32())),
        "nested": [{"x": 1, "name": "p"}, {"x": 2, "name": "q"}, {"x": 3, "name": "r"}],
    }
    dataset = af.from_dict(columns).to_torch()
    assert isinstance(dataset, torch.utils.data.Dataset) and len(dataset) == 3
    [batch] = DataLoader(dataset, batch_size=3)
    for name in ("small", "score", "good", "pixels"):
        torch.testing.assert_close(batch[name], torch.as_tensor(np.array(columns[name])))
    torch.testing.assert_close(batch["pair"], torch.tensor([[1, 2], [3, 4], [5, 6]], dtype=torch.int32))
    assert batch["text"] == ["a", "b", "c"]
    assert (batch["nested"]["x"].tolist(), batch["nested"]["name"]) == ([1, 2, 3], ["p", "q", "r"])


def test_items_by_index(tmp_path):
    tokens, day = [[1, 2], [], [3], [4, 5, 6]], datetime.date(2020, 1, 2)
    dataset = af.open(write(tmp_path / "a.arrow", {"tokens": tokens, "day": [day] * 4}, rows=2)).to_torch()
    assert [row["tokens"].tolist() for row in dataset.__getitems__([3, 1, 3, -4])] == [[4, 5, 6], [], [4, 5, 6], [1, 2]]
    assert dataset.__getitems__([]) == []
    assert dataset[np.int64(2)]["day"] == np.datetime64(day)
    dataset[torch.tensor(0)]["tokens"].zero_()
    assert [row["tokens"].tolist() for row in dataset] == tokens
    for index in (4, -5):
        with pytest.raises(af.RowIndexError, match=str(index)):
            dataset[index]
    with pytest.raises(af.ArgumentTypeError):
        dataset["tokens"]
    with pytest.raises(af.InvalidError, match="epoch"):
        dataset.set_epoch(-1)


def test_a_null_number_names_its_column():
    with pytest.raises(af.DataError, match='"b" has a null'):
        af.from_dict({"a": [1, 2], "b": [1, None]}).to_torch()[1]


@pytest.mark.parametrize("batched", [False, True], ids=["rows", "batches"])
def test_set_epoch_reaches_persistent_forked_workers(batched, tmp_path):
    source = af.open(write(tmp_path / "a.parquet", {"id": range(60)}, rows=16))
    rows = source.filter("id % 3 > 0").map(lambda row: {"twice": 2 * row["id"]}).shuffle(1).map(u=af.random.uniform())
    dataset = (rows.batch(7) if batched else rows).to_torch()
    # The threads of this process are running when it forks.
    assert dataset[0]
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork", "timeout": 120}
    loader = DataLoader(dataset, batch_size=None if batched else 7, **options)
    for epoch in (0, 1, 5):
        dataset.set_epoch(epoch)
        batches = list(loader)
        assert column(batches) == order(rows, epoch)
        assert column(batches, "twice") == [2 * row for row in order(rows, epoch)]
        assert column(batches, "u") == order(rows, epoch, "u")
    assert order(rows, 0) != order(rows, 1)


def test_a_spawned_worker_follows_the_passes_and_then_set_epoch():
    rows = numbers(9).shuffle(0)
    dataset = rows.to_torch()
    loader = DataLoader(dataset, batch_size=4, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    assert [column(loader), column(loader)] == [order(rows, 0), order(rows, 1)]
    dataset.set_epoch(7)
    assert [column(loader), column(loader)] == [order(rows, 7)] * 2


FORKED = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
each_kind_of_worker = pytest.mark.parametrize(
    "workers", [{}, FORKED, FORKED | {"persistent_workers": True}], ids=["none", "forked", "persistent"]
)
DRAWN = numbers(20).shuffle(0).map(u=af.random.uniform())


@each_kind_of_worker
@pytest.mark.parametrize("batched", [False, True], ids=["rows", "batches"])
def test_each_pass_is_the_next_epoch(batched, workers):
    dataset = (DRAWN.batch(3) if batched else DRAWN).to_torch()
    loader = DataLoader(dataset, batch_size=None if batched else 3, **workers)
    for epoch in range(3):
        batches = list(loader)
        assert (column(batches), column(batches, "u")) == (order(DRAWN, epoch), order(DRAWN, epoch, "u"))
        # Indexing and counting are no passes.
        assert [dataset[0]["id"].flatten()[0] for _ in range(len(dataset) + 1)][-1] == order(DRAWN, epoch)[0]


@pytest.mark.parametrize(
    "vary",
    [
        lambda rows: rows.sample(12),
        lambda rows: rows.map(id=af.random.uniform()),
        lambda rows: rows.map(lambda row, rng: {"id": rng.random()}),
        lambda rows: af.mix([rows, rows.skip(3)], [1, 1], rows=8),
        lambda rows: af.concat([rows, rows.shuffle(0, window="1GB")]).repeat(2),
    ],
    ids=["sample", "expression", "function", "mix", "window"],
)
def test_all_that_varies_moves_on_under_a_shuffling_loader(vary):
    rows = vary(numbers(20))
    loader = DataLoader(rows.to_torch(), batch_size=4, shuffle=True)
    assert [sorted(column(loader)) for _ in range(3)] == [sorted(order(rows, epoch)) for epoch in range(3)]
    in_order = DataLoader(loader.dataset, batch_size=4)
    assert column(in_order) == order(rows, 3) != order(rows, 0)


def test_a_pass_keeps_its_epoch_while_another_loader_reads():
    dataset = DRAWN.to_torch()
    training = iter(DataLoader(dataset, batch_size=4))
    first = next(training)
    assert column(DataLoader(dataset, batch_size=4)) == order(DRAWN, 1)
    assert column([first, *training]) == order(DRAWN, 0)


@each_kind_of_worker
def test_a_distributed_sampler_gives_its_epoch_or_an_error(workers):
    dataset = numbers(80).shuffle(0).to_torch()
    sampler = DistributedSampler(dataset, num_replicas=2, rank=1, shuffle=False)
    loader = DataLoader(dataset, batch_size=2, sampler=sampler, **workers)
    next(iter(loader))  # A look on one rank must not put it out of step with the others.
    for epoch in (0, 4):
        sampler.set_epoch(epoch)
        assert column(loader) == order(numbers(80).shuffle(0), epoch)[1::2]
    with pytest.raises(af.InvalidError, match="epoch 4.*sampler, whose set_epoch was not called"):
        column(loader)


def test_ranks_of_one_parent_do_not_share_an_epoch():
    dataset = DRAWN.to_torch()

    def rank():
        loader = DataLoader(dataset, batch_size=4, persistent_workers=True, **FORKED)
        assert [column(loader), column(loader)] == [order(DRAWN, 0), order(DRAWN, 1)]

    process = torch.multiprocessing.get_context("fork").Process(target=rank)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert column(DataLoader(dataset, batch_size=4)) == order(DRAWN, 0)


@each_kind_of_worker
@pytest.mark.parametrize(
    "arrange",
    [
        lambda dataset: {"dataset": Subset(dataset, range(6))},
        lambda dataset: {"dataset": ConcatDataset([dataset])},
        lambda dataset: {"dataset": dataset, "sampler": WeightedRandomSampler([1] + [0] * 19, 20)},
    ],
    ids=["subset", "concatenated", "weighted"],
)
def test_a_pass_that_relies_on_indices_needs_set_epoch(arrange, workers):
    dataset = DRAWN.to_torch()
    loader = DataLoader(**arrange(dataset), batch_size=3, **workers)
    first = column(loader, "u")
    with pytest.raises(af.InvalidError, match=r"epoch 0.*set_epoch\(epoch\)"):
        next(iter(loader))
    dataset.set_epoch(0)
    assert column(loader, "u") == column(loader, "u") == first


@each_kind_of_worker
def test_an_endless_sampler_needs_set_epoch(workers):
    dataset = DRAWN.to_torch()
    sampler = RandomSampler(dataset, num_samples=10**6)
    batches = iter(DataLoader(dataset, batch_size=5, sampler=sampler, **workers))
    assert sorted(column(itertools.islice(batches, 4))) == list(range(20))
    # A worker may be ahead of the others, and then it learns only later that the pass is over.
    with pytest.raises(af.InvalidError, match="more indices in one pass"):
        list(itertools.islice(batches, 5 if workers.get("num_workers") else 1))


def test_workers_may_take_unequal_shares():
    shares = [list(range(10)), [10, 11], list(range(12, 20))]
    dataset = DRAWN.to_torch()
    assert sorted(column(DataLoader(dataset, batch_sampler=shares, num_workers=2))) == list(range(20))


def test_a_dataset_that_never_varies_needs_no_epoch():
    dataset = numbers(8).map(lambda row: {"twice": 2 * row["id"]}).to_torch()
    sampler = DistributedSampler(dataset, num_replicas=2, rank=0, shuffle=False)
    for loader in (DataLoader(dataset, sampler=sampler), DataLoader(Subset(dataset, [0, 2, 4, 6]))):
        assert [column(loader) for _ in range(3)] == [[0, 2, 4, 6]] * 3


def test_a_copy_starts_in_the_same_epoch_and_goes_its_own_way(tmp_path):
    rows = af.open(write(tmp_path / "a.parquet", {"id": range(5000)})).shuffle(0)
    dataset = rows.to_torch()
    dataset.set_epoch(3)
    pickled = pickle.dumps(dataset)
    assert len(pickled) < 4000
    copies = [pickle.loads(pickled), copy.deepcopy(dataset)]
    dataset.set_epoch(4)
    for each in copies:
        assert column(DataLoader(each, batch_size=5000)) == order(rows, 3)


def test_sharding_is_left_to_the_sampler(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = numbers(8).to_torch()
    sampler = DistributedSampler(dataset, num_replicas=2, rank=1, shuffle=False)
    assert column(DataLoader(dataset, batch_size=3, sampler=sampler)) == [1, 3, 5, 7]
    assert column(DataLoader(numbers(8).batch(3).to_torch(), batch_size=None)) == list(range(8))


def test_importing_arrowfeed_imports_no_framework():
    script = """
        import sys
        import arrowfeed as af
        assert len(list(af.from_dict({"x": [1, 2]}).shuffle().batch(1).loader())) == 2
        print(*sys.modules)
    """
    frameworks = {"torch", "tensorflow", "keras", "jax", "paddle", "transformers", "accelerate", "lightning"}
    assert not frameworks & set(run(script).stdout.split())


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_a_missing_framework_is_named(framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(af.InvalidError, match=f"pip install {framework}"):
        getattr(numbers(1), f"to_{framework}")()
