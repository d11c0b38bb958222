"""A loader's state: when it moves, what it survives and what refuses it."""

import itertools
import json
import pickle
import shutil

import arrowfeed as af
import numpy as np
import pytest
from rank_support import column, epoch_rows
from support import epoch_ids, linux_only, numbers, run, write

ROWS = numbers(20).shuffle(3)


def order(epoch):
    return column(epoch_rows(ROWS, epoch))


def after(loader, count):
    """The state after that many batches of the next epoch."""
    assert len(list(itertools.islice(loader, count))) == count
    return loader.state_dict()


def resumed(state, rows=ROWS, **options):
    loader = rows.batch(4).loader(**options)
    loader.load_state_dict(state)
    return loader


def test_the_state_is_small_json_and_counts_what_was_delivered():
    state = after(numbers(1_000_000).shuffle(0).batch(8).loader(prefetch="1GB"), 3)
    assert json.loads(json.dumps(state)) == state
    assert len(json.dumps(state)) < 1000
    assert (state["epoch"], state["position"], state["rows"]) == (0, 24, 1_000_000)


def test_at_step_zero():
    assert epoch_ids(resumed(ROWS.batch(4).loader().state_dict())) == order(0)


def test_just_after_a_load_and_twice_in_a_row():
    state = after(ROWS.batch(4).loader(), 2)
    loader = resumed(state)
    assert loader.state_dict() == state
    iter(loader)
    assert loader.state_dict() == state
    assert epoch_ids(resumed(after(resumed(state), 1))) == order(0)[12:]


def test_before_and_after_the_end_of_an_epoch():
    loader = ROWS.batch(4).loader()
    batches = iter(loader)
    for _ in range(5):
        next(batches)
    before = resumed(loader.state_dict())
    assert next(batches, None) is None
    assert [epoch_ids(before), epoch_ids(before)] == [[], order(1)]
    assert epoch_ids(resumed(loader.state_dict())) == order(1)


def test_in_the_second_epoch():
    loader = ROWS.batch(4).loader()
    list(loader)
    again = resumed(after(loader, 3))
    assert len(again) == 5
    assert [epoch_ids(again), epoch_ids(again)] == [order(1)[12:], order(2)]


@pytest.mark.parametrize("setter", [lambda loader: loader, lambda loader: loader.sampler], ids=["loader", "sampler"])
def test_set_epoch_keeps_the_position_of_the_restored_epoch_only(setter):
    loader = ROWS.batch(4).loader()
    setter(loader).set_epoch(7)
    state = after(loader, 2)
    same, other = resumed(state), resumed(state)
    setter(same).set_epoch(7)
    setter(other).set_epoch(2)
    assert [epoch_ids(same), epoch_ids(other)] == [order(7)[8:], order(2)]
    setter(same).set_epoch(7)
    assert epoch_ids(same) == order(7)


@pytest.mark.parametrize("transform", [None, lambda batch, rng: batch], ids=["bare", "transformed"])
def test_only_the_newest_iterator_moves_the_state(transform):
    loader = ROWS.batch(4).loader(transform=transform)
    old = iter(loader)
    state = after(loader, 1)
    assert epoch_ids(old) == order(0)
    assert loader.state_dict() == state


def test_a_load_rewinds_a_loader_that_is_in_use():
    loader = ROWS.batch(4).loader()
    live = iter(loader)
    next(live)
    state = loader.state_dict()
    next(live)
    loader.load_state_dict(state)
    next(live)
    assert epoch_ids(loader) == order(0)[4:]


@pytest.mark.parametrize("where", ["map", "transform", "null", "nested null"])
def test_a_batch_that_fails_is_not_counted(where):
    rows, transform = numbers(20), None
    if where == "map":
        rows = rows.map(lambda row: {"y": 1 // (row["id"] - 9)}, schema={"y": "int64"})
    elif where == "transform":
        transform = lambda batch, rng: 1 // (int(batch["id"][0]) - 8)  # noqa: E731
    else:
        rows = rows.map(y="nullif(id, 9)" if where == "null" else "named_struct('z', nullif(id, 9))")
    loader = rows.batch(4).loader(transform=transform)
    with pytest.raises(af.Error):
        list(loader)
    assert loader.state_dict()["position"] == 8


def test_files_may_move_or_be_cut_anew_and_maps_may_change(tmp_path):
    (tmp_path / "a").mkdir()
    write(tmp_path / "a" / "all.parquet", {"id": range(20)})
    state = after(af.open(tmp_path / "a").shuffle(3).batch(4).loader(), 2)
    assert str(tmp_path) not in json.dumps(state)
    moved = af.open(shutil.move(tmp_path / "a", tmp_path / "b"))
    cut = af.open([write(tmp_path / f"{start}.parquet", {"id": range(start, start + 10)}) for start in (0, 10)])
    for rows in (moved, cut, cut.cache(), cut.map(twice="id * 2").cache()):
        assert epoch_ids(resumed(state, rows.shuffle(3))) == order(0)[8:]


@pytest.mark.parametrize(
    ("rows", "options", "difference"),
    [
        pytest.param(numbers(21).shuffle(3), {}, r"20.*21|21.*20", id="more-rows"),
        pytest.param(af.from_dict({"id": range(1, 21)}).shuffle(3), {}, "data", id="other-values"),
        pytest.param(numbers(20).shuffle(4), {"seed": 3}, "shuffle", id="other-shuffle"),
        pytest.param(numbers(20), {"seed": 3}, "shuffle", id="no-shuffle"),
        pytest.param(ROWS, {"seed": 9}, "seed", id="other-seed"),
    ],
)
def test_a_state_of_something_else_is_refused(rows, options, difference):
    loader = rows.batch(4).loader(**options)
    before = loader.state_dict()
    with pytest.raises(af.InvalidError, match=difference):
        loader.load_state_dict(after(ROWS.batch(4).loader(), 2))
    assert loader.state_dict() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda k: numbers(20).filter(f"id % 2 = {k}"),
        lambda k: numbers(20).shard(index=k, count=2),
        lambda k: numbers(20).split([0.5, 0.5])[k],
        lambda k: numbers(20).gather([k, 5, 6]),
        lambda k: af.mix([numbers(10), numbers(20)], [1, 1 + k]),
    ],
    ids=["filter", "shard", "split", "gather", "mix"],
)
def test_as_many_other_rows_are_refused(make):
    state = make(0).batch(4).loader(rank=0, world_size=1).state_dict()
    with pytest.raises(af.InvalidError, match="order|rows"):
        resumed(state, make(1), rank=0, world_size=1)


@pytest.mark.parametrize(
    "change",
    [{"version": 999}, {"position": 21}, {"position": -1}, {"epoch": "1"}, {"data": None}, {"epoch": object()}],
    ids=lambda change: next(iter(change)),
)
def test_a_damaged_state_is_refused(change):
    with pytest.raises(af.InvalidError):
        resumed(ROWS.batch(4).loader().state_dict() | change)


@pytest.mark.parametrize("state", [{}, None, "{}", {"model": 1}])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(af.InvalidError, match="state"):
        resumed(state)


def test_numpy_integers_in_a_state_are_taken():
    state = after(ROWS.batch(4).loader(), 2)
    assert epoch_ids(resumed(state | {"position": np.int64(8)})) == order(0)[8:]


def test_a_pickled_loader_goes_on_where_it_was():
    loader = ROWS.batch(2).loader(rank=1, world_size=2, transform=lambda batch, rng: {"id": -batch["id"]})
    whole = epoch_ids(pickle.loads(pickle.dumps(loader)))
    assert whole == [-row for place, row in enumerate(order(0)) if place % 4 >= 2]
    state = after(loader, 2)
    copy = pickle.loads(pickle.dumps(loader))
    assert copy.state_dict() == state
    assert epoch_ids(copy) == whole[4:]


def test_a_resume_computes_no_earlier_row():
    seen = []
    rows = numbers(1000).map(lambda row: seen.append(row["id"]) or {"y": 0}, schema={"y": "int64"})
    state = numbers(1000).batch(4).loader().state_dict() | {"position": 990}
    assert epoch_ids(resumed(state, rows)) == sorted(seen) == list(range(990, 1000))


def test_a_transform_that_is_interrupted_loses_no_batch():
    def interrupted(batch, rng):
        if batch["id"][0] == order(0)[8]:
            raise KeyboardInterrupt
        return batch

    loader = ROWS.batch(4).loader(transform=interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert epoch_ids(resumed(loader.state_dict())) == order(0)[8:]


@linux_only
def test_ctrl_c_in_a_wait_and_a_fork_leave_the_state_good():
    script = """
        import os, signal, threading
        import arrowfeed as af

        signal.signal(signal.SIGINT, signal.default_int_handler)
        asked, heard = threading.Event(), threading.Event()

        def interrupt(row):
            if row["id"] == 4 and not heard.is_set():
                asked.wait(60)
                os.kill(os.getpid(), signal.SIGINT)
                heard.wait(60)
            return {"y": 0}

        rows = af.from_dict({"id": range(8)}).map(interrupt, schema={"y": "int8"})
        loader = rows.batch(4).loader(threads=1, prefetch=1)
        live = iter(loader)
        next(live)
        try:
            asked.set()
            next(live)
        except KeyboardInterrupt:
            heard.set()
        if os.fork() == 0:
            signal.alarm(60)
            loader.load_state_dict(loader.state_dict())
            print([batch["id"].tolist() for batch in loader], flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert run(script).stdout.strip() == "[[4, 5, 6, 7]]"
