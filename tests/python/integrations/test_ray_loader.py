"""A loader on Ray gives the batches, states and errors of a local one."""

import itertools
import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from image_support import encoded, picture, save
from ray_functions import die_once, doubled, fail, take_log, wait_to_be_killed
from ray_support import killing_the_node_in
from support import numbers, run

pytestmark = pytest.mark.usefixtures("ray_cluster")


def plain(value):
    if isinstance(value, dict):
        return {name: plain(own) for name, own in value.items()}
    if isinstance(value, af.Ragged):
        return plain(value.values), plain(value.offsets)
    if isinstance(value, np.ndarray):
        assert value.flags.writeable
        return value.dtype, value.shape, value.tobytes()
    return [plain(own) for own in value] if isinstance(value, list) else value


def assert_alike(dataset, epochs=1, **options):
    here, there = dataset.loader(**options), dataset.loader(engine="ray", **options)
    assert len(there) == len(here) > 0
    for _ in range(epochs):
        for ours, theirs in zip(here, there, strict=True):
            assert plain(theirs) == plain(ours)
            assert there.state_dict() == here.state_dict()
    assert plain(there.batch_at(-1, epoch=3)) == plain(here.batch_at(-1, epoch=3))
    return here, there


@pytest.fixture
def texts():
    lists = [list(range(1 + n % 11)) for n in range(203)]
    views = pa.array([f"the row that has the number {n}" for n in range(203)], pa.string_view())
    return af.from_dict({"id": np.arange(203), "text": views, "input_ids": lists})


@pytest.fixture
def photos(tmp_path):
    for n in range(24):
        save(tmp_path / "photos" / "ab"[n % 2] / f"{n}.jpg", encoded(picture(40 + n, 50, seed=n), "JPEG"))
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("pipeline", "options"),
    [
        (lambda rows: rows.map(x=af.random.normal()).batch(16), {"seed": 9}),
        (lambda rows: rows.filter("id > 4").batch(8, pad={"input_ids": 0}), {"framework": "arrow", "threads": 3}),
        (lambda rows: rows.batch(8), {"rank": 2, "world_size": 4, "remainder": "pad"}),
        (lambda rows: rows.select("input_ids").pack(16).batch(4), {"transform": lambda batch, rng: rng.random()}),
        (lambda rows: rows.select("input_ids").batch_by_tokens("input_ids", 64, flatten=True), {}),
    ],
    ids=["draws", "arrow", "ranks", "transform", "flattened"],
)
def test_batches_and_states_are_the_local_ones(texts, pipeline, options):
    assert_alike(pipeline(texts.shuffle(1)), epochs=2, **options)


@pytest.mark.parametrize(
    "pipeline",
    [
        lambda rows, crop: rows.map(image=crop.normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])).shuffle(1).batch(5),
        lambda rows, crop: (
            rows.map(a=crop.normalize(0.5, 0.2, dtype="float16", layout="HWC"), b=crop)
            .rename(a="c")
            .select("b", "c")
            .batch(5)
            .cast(c="float32")
        ),
        lambda rows, crop: rows.batch(5).map(x=crop.normalize(0.5, 0.2, dtype="bfloat16")).rename(x="y").drop("image"),
        lambda rows, crop: rows.map(image=crop.normalize(0.5, 0.2).random_erasing(p=1)).batch(5),
        lambda rows, crop: rows.map(image=af.image.decode("image").normalize(0.5, 0.2)).batch(5, pad={"image": -1}),
    ],
    ids=["normalised here", "used further", "renamed", "erased", "padded"],
)
def test_images_are_the_local_ones_bit_for_bit(photos, pipeline):
    assert_alike(pipeline(af.open(photos), af.image.decode("image").random_resized_crop(16).random_flip()))


def test_all_batches_are_made_on_the_other_nodes(tmp_path, ray_cluster):
    loader = doubled(numbers(200), tmp_path / "log").batch(5).loader(engine="ray")
    assert np.concatenate([batch["double"] for batch in loader]).tolist() == list(range(0, 400, 2))
    nodes, ids = zip(*take_log(tmp_path / "log"), strict=True)
    assert sorted(ids) == list(range(200))
    assert set(nodes) == {node.node_id for node in ray_cluster.workers}
    assert loader.stats()["slowest"] == "remote"


def test_a_state_goes_from_either_engine_to_the_other_and_through_a_pickle(texts):
    rows = texts.select("id").shuffle(2)
    first = rows.batch(7).loader()
    seen = [batch["id"] for batch in itertools.islice(first, 5)]
    second = rows.batch(10).loader(engine="ray")
    second.load_state_dict(first.state_dict())
    seen += [batch["id"] for batch in itertools.islice(second, 3)]
    third = pickle.loads(pickle.dumps(second))
    seen += [batch["id"] for batch in itertools.islice(third, 3)]
    first.load_state_dict(third.state_dict())
    assert np.concatenate(seen + [batch["id"] for batch in first]).tolist() == rows["id"].to_pylist()


def test_a_bad_row_fails_or_is_replaced_as_here(photos):
    (photos / "a" / "10.jpg").write_bytes((photos / "a" / "10.jpg").read_bytes()[:300])
    dataset = af.open(photos).map(image=af.image.decode("image").resize((8, 8)).normalize(0.5, 0.2)).batch(1)
    outcomes = []
    for engine in ("local", "ray"):
        loader, count = dataset.loader(engine=engine), 0
        with pytest.raises(af.DataError) as raised:
            for _ in loader:
                count += 1
        error = raised.value
        outcomes.append((count, loader.state_dict(), type(error), str(error), error.file, error.row, error.column))
    assert outcomes[0] == outcomes[1]
    with pytest.warns(UserWarning, match="10.jpg") as warned:
        here, there = assert_alike(dataset, on_error="replace")
    assert len(warned) == 2 and len(here.errors()) == 1 and there.errors().to_arrow() == here.errors().to_arrow()


def test_the_exception_of_a_function_comes_back(tmp_path):
    with pytest.raises(af.FunctionError) as raised:
        list(doubled(numbers(50), tmp_path / "log", fail, at=33).batch(5).loader(engine="ray"))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_the_batches_of_a_killed_actor_are_made_again(tmp_path):
    assert_alike(doubled(numbers(200), tmp_path / "log", die_once, at=90).batch(5))
    assert not (tmp_path / "log" / "armed").exists()


def test_the_batches_of_a_killed_node_are_made_again(tmp_path, ray_cluster):
    with killing_the_node_in(tmp_path / "log" / "waiting", ray_cluster):
        assert_alike(doubled(numbers(200), tmp_path / "log", wait_to_be_killed, at=90).batch(5))


def test_nodes_that_disagree_on_the_rows_are_an_error():
    loader = af.sql("select random() as x, uuid() as id from range(50)").batch(5).loader(engine="ray")
    with pytest.raises(af.DataError, match="a Ray node has other rows"):
        next(iter(loader))


def test_a_second_loader_and_a_write_do_not_wait_for_the_first(tmp_path):
    first = iter(numbers(100).batch(5).loader(engine="ray"))
    next(first)
    assert_alike(numbers(20).batch(5))
    numbers(20).write_parquet(tmp_path / "out", engine="ray")
    assert len(list(first)) == 19


def test_a_script_that_ends_with_a_live_iterator_exits_cleanly():
    script = """
        import time
        import arrowfeed as af

        def slow(row):
            time.sleep(600 if row["id"] >= 50 else 0)
            return {"x": 1}

        rows = af.from_dict({"id": range(100)}).map(slow, schema={"x": "int64"})
        batches = iter(rows.batch(5).loader(engine="ray"))
        print(next(batches)["id"].tolist())
        time.sleep(2)
    """
    assert "[0, 1, 2, 3, 4]" in run(script).stdout
