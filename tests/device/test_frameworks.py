"""Each framework's hand-off, to a double of it on the stand-in. test_real_frameworks.py has the real ones."""

from ctypes import c_size_t, c_uint64

import arrowfeed as af
import numpy as np
import pytest
import torch
from support import assert_same, numbered

BATCHES = numbered(400).batch(4)
LARGE = numbered(160, 20_000).batch(4)
SIZES = pytest.mark.parametrize("batches", [BATCHES, LARGE], ids=["small", "large"])


@pytest.fixture
def loaded(doubles):
    def all_of(batches, framework):
        doubles.install(framework)
        return doubles.all_of(batches.loader(framework))

    return all_of


@SIZES
@pytest.mark.parametrize("framework", ["torch", "jax", "cupy", "paddle", "tensorflow"])
def test_doubles_get_every_batch_with_no_wait_for_the_whole_gpu(loaded, stand_in, framework, batches):
    assert_same(loaded(batches.to_device("cuda"), framework), list(batches))
    assert stand_in.count("cuCtxSynchronize") == 0


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_framework_that_copies_lets_the_memory_be_used_again(loaded, stand_in, framework):
    loaded(numbered(40, 600_000).batch(2).to_device("cuda"), framework)
    assert stand_in.count("cuMemAlloc_v2") <= 6


def test_the_source_of_a_copy_that_jax_has_donated_is_not_used_again(doubles):
    def donated(batch):
        batch["x"].is_donated = True
        return batch

    doubles.install("jax")
    assert_same(doubles.all_of(map(donated, LARGE.to_device("cuda").loader("jax"))), list(LARGE))


def test_torch_copies_small_batches_together_into_independent_tensors(doubles, monkeypatch):
    copies, from_dlpack = [], torch.from_dlpack
    monkeypatch.setattr(torch, "from_dlpack", lambda capsule: copies.append(1) or from_dlpack(capsule))
    batches = numbered(4001).map(y="x[1]").shuffle().batch(4)
    seen = list(batches.to_device("cuda", preload=True).loader("torch"))
    assert_same(doubles.all_of(seen), list(batches))
    assert len(copies) < 2 * len(batches)
    versions = [batch["x"]._version for batch in seen]
    seen[500]["x"].zero_()
    assert [step for step, batch in enumerate(seen) if batch["x"]._version != versions[step]] == [500]


def test_batches_that_are_copied_ahead_do_not_inherit_inference_mode(doubles):
    batches = iter(BATCHES.to_device("cuda").loader("torch"))
    for _ in range(50):
        with torch.inference_mode():
            next(batches)
        assert not next(batches)["x"].is_inference()


def test_torch_gets_batches_whose_shapes_change(loaded):
    lengths = [row // 40 % 3 for row in range(900)]
    rows = af.from_dict({"ids": [[row] * length for row, length in enumerate(lengths)], "n": range(900)})
    assert_same(loaded(rows.batch(4, pad={"ids": 0}).to_device("cuda"), "torch"), list(rows.batch(4, pad={"ids": 0})))


def test_each_batch_is_ordered_on_the_stream_that_is_current_when_it_is_taken(doubles):
    for step, batch in enumerate(BATCHES.to_device("cuda").loader("torch")):
        doubles.current().finish()
        assert_same(batch["x"].numpy(), BATCHES[step]["x"])
        doubles.stream = "other" if step % 3 else "side"


def test_a_batch_that_torch_cannot_copy_is_not_counted_as_delivered(doubles, monkeypatch):
    loader = LARGE.to_device("cuda").loader("torch")
    batches = iter(loader)
    next(batches)
    monkeypatch.setattr(torch, "from_dlpack", lambda capsule: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        for _ in batches:
            pass
    assert loader.state_dict()["position"] == 4


@pytest.mark.parametrize("framework", ["torch", "jax", "cupy"])
def test_cuda_is_the_frameworks_gpu_when_an_epoch_begins(doubles, stand_in, framework):
    doubles.install(framework)
    stand_in.set()
    loader = BATCHES.to_device("cuda", preload=True).loader(framework)
    assert stand_in.count("retains of GPU 0") == 0
    for doubles.gpu in (1, 0):
        assert_same(doubles.all_of(loader), list(BATCHES))


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow", "paddle"])
def test_a_real_framework_that_sees_no_gpu_is_named(stand_in, framework):
    """The stand-in is too little of a driver for any of them."""
    pytest.importorskip(framework)
    with pytest.raises(af.DeviceError, match=f"(?i){framework} (finds no GPU|has no CUDA).*install"):
        iter(BATCHES.to_device("cuda").loader(framework))


def test_memory_that_torch_has_cached_is_not_missed(driver, doubles, stand_in):
    stand_in.set(memory=100_000_000)
    with driver.context():
        cached = [driver.made("cuMemAlloc_v2", c_size_t(99_000_000))]
    doubles.empty_cache = lambda: cached and driver.call("cuMemFree_v2", c_uint64(cached.pop()))
    assert_same(doubles.all_of(LARGE.to_device("cuda", preload=True).loader("torch")), list(LARGE))


@SIZES
def test_torchs_pinned_batches_lie_in_its_own_memory(doubles, batches):
    batches = batches.map(same="x", n="x[1]")
    loader = batches.loader("torch", pin_memory=True)
    seen = list(loader)
    storages = [tensor.untyped_storage().data_ptr() for batch in seen for tensor in batch.values()]
    assert len(set(storages)) == len(storages)
    assert set(storages) <= {storage.data_ptr() for storage in doubles.pinned}
    assert_same(doubles.all_of(seen), list(batches))


def test_large_batches_are_made_in_torchs_pinned_memory(doubles):
    loader = numbered(400, 20_000).shuffle().batch(4).loader("torch", pin_memory=True, threads=2)
    assert sum(1 for _ in loader) == 100
    assert loader.stats()["copied_bytes"] < loader.stats()["pinned_bytes"] / 4


@pytest.mark.parametrize("preload", [False, True])
def test_jax_gets_32_bits_with_a_warning_or_an_error(loaded, preload):
    def in_jax(values, **types):
        batches = af.from_dict({f"n{preload}": values}).batch(2).to_device("cuda", preload=preload)
        return loaded(batches.cast({f"n{preload}": type_ for type_ in types.values()}), "jax")

    with pytest.warns(match="in 32 bits, not 64"):
        assert_same(in_jax([1, -(2**31)]), [{f"n{preload}": np.array([1, -(2**31)], np.int32)}])
    for values in ([1, 2**31], [0.5, 1e300]):
        with pytest.raises(af.DataError, match=r"does not fit the 32 bits.*jax_enable_x64"):
            in_jax(values)
    assert_same(in_jax([1, 2**40], to="float32"), [{f"n{preload}": np.array([1, 2**40], np.float32)}])
    with pytest.raises(af.InvalidError, match="JAX would narrow this again"):
        in_jax(np.ones(2, np.uint32), to="int64")


@pytest.mark.filterwarnings("ignore:JAX gets")
def test_jax_gets_each_use_of_a_wide_column(loaded):
    batches = af.from_dict({"n": [3], "parts": [{"small": 1, "large": 2**40}]}).batch(1).to_device("cuda")
    batches = batches.unnest("parts").drop("large").map(same="n", real="n").cast(real="float32")
    expected = {"n": np.int32([3]), "small": np.int32([1]), "same": np.int32([3]), "real": np.float32([3])}
    assert_same(loaded(batches, "jax"), [expected])


def test_paddle_is_not_given_what_it_would_misread(loaded):
    with pytest.raises(af.InvalidError, match="Paddle cannot use uint16; cast"):
        loaded(BATCHES.cast(x="uint16").to_device("cuda"), "paddle")


def test_a_transform_gets_the_frameworks_arrays(doubles):
    loader = BATCHES.limit(2).to_device("cuda").loader("torch", transform=lambda batch, _: type(batch["x"]))
    assert list(loader) == [torch.Tensor] * 2
