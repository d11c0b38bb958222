"""Batches that Ray's actors make go through the device stage of this process."""

import importlib.util
import itertools
from pathlib import Path

import arrowfeed as af
import pytest
from support import MEAN, STD, assert_same, downloaded, image, numbered, pictures


@pytest.fixture(scope="module", autouse=True)
def cluster(driver, tmp_path_factory):
    pytest.importorskip("ray")
    # By its path, since its folder has another `support`.
    spec = importlib.util.spec_from_file_location("ray_support", Path(__file__).parents[1] / "python/ray_support.py")
    ray_support = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(ray_support)
    with ray_support.cluster(nodes=1, cache=tmp_path_factory.mktemp("ray-cache")):
        yield


def normalised():
    return image().random_crop(8).random_flip().normalize(MEAN, STD)


def documents():
    return af.from_dict({"input_ids": [list(range(row, row + row % 7)) for row in range(23)]})


PIPELINES = {
    "normalised before the upload": lambda: pictures().map(image=normalised()).batch(5).to_device("cuda"),
    "normalised after it": lambda: pictures().shuffle(1).batch(5).to_device("cuda").map(image=normalised()),
    "padded": lambda: documents().shuffle(1).batch(4, pad={"input_ids": 0}).to_device("cuda"),
    "preloaded": lambda: pictures().shuffle(1).batch(5).to_device("cuda", preload=True).map(image=normalised()),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_gpu_gets_the_batches_of_a_local_loader(driver, pipeline):
    dataset, options = PIPELINES[pipeline](), {"rank": 4, "world_size": 5, "remainder": "pad"}
    here, there = dataset.loader(**options), dataset.loader(engine="ray", **options)
    for _ in range(2):
        assert_same(downloaded(driver, there), downloaded(driver, here))
        assert there.state_dict() == here.state_dict()


def test_a_state_counts_what_was_delivered(driver):
    batches = numbered(40).shuffle(3).batch(4)
    loader = batches.to_device("cuda", ahead=4).loader(engine="ray")
    first = downloaded(driver, itertools.islice(loader, 3))
    on_host = batches.loader()
    on_host.load_state_dict(loader.state_dict())
    assert_same(first + list(on_host), list(batches))


def test_batches_are_pinned_here(driver):
    batches = pictures().map(image=normalised()).batch(5)
    pinned = list(batches.loader(engine="ray", pin_memory=True))
    assert_same(pinned, list(batches))
    assert all(driver.is_pinned(array) for batch in pinned for array in batch.values())
