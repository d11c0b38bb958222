"""Each framework's hand-off: on a real GPU to the framework itself, and on the stand-in to a double of it."""

import sys
from types import SimpleNamespace

import arrowfeed as af
import numpy as np
import pytest
from consumer import Consumer, Tensor
from driver import IS_REAL
from support import MEAN, STD, assert_same, image, numbered, pictures

real = pytest.mark.skipif(not IS_REAL, reason="needs a real GPU")
BATCHES = numbered(400).batch(4)


@pytest.fixture
def doubles(driver, stand_in, monkeypatch):
    """They order their work as the frameworks do, and read as soon as they are given an array."""
    with Consumer(driver) as named, Consumer(driver, "other") as unnamed:

        def read(consumer, tensor):
            values = consumer.read(tensor)
            tensor.release()
            return values

        def like_jax(array):
            tensor = named.take(array)
            named.finish()
            return read(unnamed, tensor)

        def like_cupy(array):
            with Consumer(driver, "own") as brief:
                return brief.read_all(array)

        narrow = SimpleNamespace(canonicalize_dtype=lambda _: np.dtype("int32"))
        bare = SimpleNamespace(from_dlpack=lambda capsule: read(unnamed, Tensor(capsule)))
        modules = {
            "torch": SimpleNamespace(from_dlpack=named.read_all),
            "jax": SimpleNamespace(dlpack=SimpleNamespace(from_dlpack=like_jax), dtypes=narrow),
            "cupy": SimpleNamespace(from_dlpack=like_cupy),
            "paddle": SimpleNamespace(from_dlpack=like_cupy),
            "tensorflow": SimpleNamespace(experimental=SimpleNamespace(dlpack=bare)),
        }
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(af._ranks, "of_group", lambda: None)

        def all_of(loader):
            batches = list(loader)
            named.finish()
            unnamed.finish()
            return batches

        yield all_of


@pytest.mark.parametrize("framework", ["torch", "jax", "cupy", "paddle", "tensorflow"])
def test_doubles_get_every_batch(doubles, framework):
    assert_same(doubles(BATCHES.to_device("cuda").loader(framework)), list(BATCHES))


@pytest.mark.parametrize("preload", [False, True])
def test_jax_gets_32_bits_with_a_warning_or_an_error(doubles, preload):
    def loaded(values, **types):
        batches = af.from_dict({f"n{preload}": values}).batch(2).to_device("cuda", preload=preload)
        return doubles(batches.cast({f"n{preload}": type_ for type_ in types.values()}).loader("jax"))

    with pytest.warns(match="in 32 bits, not 64"):
        assert_same(loaded([1, -(2**31)]), [{f"n{preload}": np.array([1, -(2**31)], np.int32)}])
    for values in ([1, 2**31], [0.5, 1e300]):
        with pytest.raises(af.DataError, match=r"does not fit the 32 bits.*jax_enable_x64"):
            loaded(values)
    assert_same(loaded([1, 2**40], to="float32"), [{f"n{preload}": np.array([1, 2**40], np.float32)}])
    with pytest.raises(af.InvalidError, match="JAX would narrow this again"):
        loaded(np.ones(2, np.uint32), to="int64")


@pytest.mark.filterwarnings("ignore:JAX gets")
def test_jax_gets_each_use_of_a_wide_column(doubles):
    batches = af.from_dict({"n": [3], "parts": [{"small": 1, "large": 2**40}]}).batch(1).to_device("cuda")
    batches = batches.unnest("parts").drop("large").map(same="n", real="n").cast(real="float32")
    expected = {"n": np.int32([3]), "small": np.int32([1]), "same": np.int32([3]), "real": np.float32([3])}
    assert_same(doubles(batches.loader("jax")), [expected])


def test_paddle_is_not_given_what_it_would_misread(doubles):
    with pytest.raises(af.InvalidError, match="Paddle cannot use uint16; cast"):
        doubles(BATCHES.cast(x="uint16").to_device("cuda").loader("paddle"))


def test_a_transform_gets_the_frameworks_arrays(doubles):
    assert doubles(BATCHES.limit(2).to_device("cuda").loader("torch", transform=lambda batch, _: batch["x"].shape)) == [
        (4, 4),
        (4, 4),
    ]


@real
@pytest.mark.parametrize("on_a_side_stream", [False, True])
@pytest.mark.parametrize("pins", [False, True])
def test_torch_behind_a_busy_stream(on_a_side_stream, pins):
    import torch

    batches, seen = numbered(400, 50_000).shuffle().batch(4), []
    loader = batches.loader("torch", pin_memory=True) if pins else batches.to_device("cuda").loader("torch")
    with torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        load = torch.ones(4096, 4096, device="cuda")
        for batch in loader:
            assert batch["x"].is_pinned() if pins else batch["x"].is_cuda
            load @ load
            seen.append(batch["x"].to("cuda", non_blocking=True).clone())
    torch.cuda.synchronize()
    assert_same([tensor.cpu().numpy() for tensor in seen], [batch["x"] for batch in batches])


@real
@pytest.mark.parametrize("framework", ["torch", "jax", "cupy", "tensorflow"])
def test_real_frameworks(framework):
    module = pytest.importorskip(framework)
    if framework == "jax" and module.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    if framework == "tensorflow" and not module.config.list_physical_devices("GPU"):
        pytest.skip("this TensorFlow has no GPU")
    rows = pictures(800, 64, 64).cast(label="int32").map(image=image().random_flip().normalize(MEAN, STD))
    batches = rows.shuffle().batch(8)
    seen = [[batch[name] * 2 for name in batch] for batch in batches.to_device("cuda").loader(framework)]
    to_numpy = {"torch": lambda array: array.cpu().numpy(), "cupy": lambda array: array.get()}.get(
        framework, np.asarray
    )
    assert_same([list(map(to_numpy, own)) for own in seen], [[batch[name] * 2 for name in batch] for batch in batches])
