"""PyTorch, JAX and CuPy themselves, on a real GPU that is kept busy so that any missing wait shows."""

import io
import time

import arrowfeed as af
import numpy as np
import pytest
import torch
from driver import IS_REAL
from support import MEAN, STD, assert_same, image, jpegs, numbered, pictures, sounds

pytestmark = pytest.mark.skipif(not IS_REAL, reason="needs a real GPU")

SIZES = pytest.mark.parametrize("width", [4, 50_000], ids=["small", "large"])
MILLISECOND = 1_500_000


def sums(batches):
    return [int(batch["x"].sum(dtype=np.int32)) for batch in batches]


def framework(name):
    module = pytest.importorskip(name)
    if name == "jax" and module.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    if name == "tensorflow" and not module.config.list_physical_devices("GPU"):
        pytest.skip("this TensorFlow has no GPU")
    return module


@pytest.mark.parametrize("name", ["torch", "jax", "cupy", "tensorflow"])
def test_every_batch_arrives(name):
    framework(name)
    rows = pictures(800, 64, 64).cast(label="int32").map(image=image().random_flip().normalize(MEAN, STD))
    batches = rows.shuffle().batch(8)
    seen = [[batch[name] * 2 for name in batch] for batch in batches.to_device("cuda").loader(name)]
    to_numpy = {"torch": lambda array: array.cpu().numpy(), "cupy": lambda array: array.get()}.get(name, np.asarray)
    assert_same([list(map(to_numpy, own)) for own in seen], [[batch[name] * 2 for name in batch] for batch in batches])


def test_torch_gets_bfloat16():
    batches = pictures(400).map(image=image().normalize(MEAN, STD, dtype="bfloat16")).batch(2)
    for batch, expected in zip(batches.to_device("cuda").loader("torch"), batches.loader("torch"), strict=True):
        torch.testing.assert_close(batch["image"].cpu(), expected["image"], rtol=0, atol=0)


def test_torch_gets_ordinary_tensors_of_every_type():
    types = ["bool", "int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
    columns = {name: (np.arange(900) % 97).astype(name) for name in types} | {
        "ids": [[1] * (n // 450) for n in range(900)]
    }
    batches = af.from_dict(columns).batch(3)
    seen = list(batches.to_device("cuda").loader("torch"))
    for batch, expected in zip(seen, batches, strict=True):
        assert_same(batch.pop("ids").values.cpu().numpy(), expected.pop("ids").values)
        assert_same({name: own.cpu().numpy() for name, own in batch.items()}, expected)
    torch.save(seen[200], io.BytesIO())
    weight = torch.ones(3, dtype=torch.float64, device="cuda", requires_grad=True)
    loss = (weight * seen[200]["float64"]).sum()
    seen[201]["float64"].zero_()
    loss.backward()


@SIZES
@pytest.mark.parametrize("on_a_side_stream", [False, True])
@pytest.mark.parametrize("pins", [None, "torch", "numpy"])
def test_torch_behind_a_busy_stream(on_a_side_stream, pins, width):
    batches, seen = numbered(400, width).shuffle().batch(4), []
    loader = batches.loader(pins, pin_memory=True) if pins else batches.to_device("cuda").loader("torch")
    with torch.cuda.stream(torch.cuda.Stream() if on_a_side_stream else None):
        for batch in loader:
            x = torch.as_tensor(batch["x"])
            assert x.is_pinned() if pins else x.is_cuda
            torch.cuda._sleep(MILLISECOND)
            seen.append(x.to("cuda", non_blocking=True).clone())
    torch.cuda.synchronize()
    assert_same([tensor.cpu().numpy() for tensor in seen], [batch["x"] for batch in batches])


@SIZES
@pytest.mark.parametrize("name", ["torch", "numpy"])
def test_record_stream_protects_a_batch(name, width):
    batches, side, seen = numbered(1200, width).shuffle().batch(4), torch.cuda.Stream(), []
    for batch in batches.to_device("cuda").loader(name):
        x = batch["x"] if name == "torch" else torch.from_dlpack(batch["x"])
        side.wait_stream(torch.cuda.current_stream())
        x.record_stream(side)
        with torch.cuda.stream(side):
            torch.cuda._sleep(MILLISECOND)
            seen.append(x.sum(dtype=torch.int32))
    torch.cuda.synchronize()
    assert [int(own) for own in seen] == sums(batches)


def test_memory_that_torch_has_cached_is_not_missed():
    torch.cuda.empty_cache()
    torch.empty(torch.cuda.mem_get_info()[0] - (200 << 20), dtype=torch.uint8, device="cuda")
    batches = numbered(400, 250_000).batch(4)
    assert int(batches.to_device("cuda", preload=True).loader("torch").batch_at(99)["x"][-1, -1]) == 400 * 250_000 - 1
    torch.cuda.empty_cache()


LOADERS = {
    "upload": lambda: numbered(800, 50_000).batch(4).to_device("cuda").loader("torch", prefetch="2MB"),
    "arrays": lambda: numbered(800, 50_000).batch(4).to_device("cuda").loader(prefetch="2MB"),
    "pinned": lambda: numbered(800, 50_000).batch(4).loader("torch", pin_memory=True),
    "pinned arrays": lambda: numbered(800, 50_000).batch(4).loader(pin_memory=True),
    "decoding": lambda: (
        (jpegs().repeat(40).map(x=af.image.decode("file", device="cuda").random_resized_crop(32)).batch(4))
        .to_device("cuda")
        .loader("torch", prefetch="100KB")
    ),
    "features": lambda: (
        (sounds().repeat(80).batch(4, pad={"x": 0}).to_device("cuda"))
        .map(x=af.audio.from_array("x", rate=8000).mel(20))
        .loader("torch")
    ),
}


@pytest.mark.parametrize("name", LOADERS)
def test_torch_captures_graphs_while_a_loader_starts_works_and_ends(name):
    total, side = torch.zeros((), device="cuda"), torch.cuda.Stream()
    for _ in range(2):
        batches = iter(LOADERS[name]())
        for step in range(30):
            x = next(batches)["x"]
            x = torch.from_dlpack(x) if isinstance(x, af.cuda.Array) else x
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(side):
                graph.capture_begin()
                del x
                batches = batches if step < 29 else None
                time.sleep(0.002 if step < 29 else 0.1)
                total += 1
                graph.capture_end()
            graph.replay()
    assert float(total) == 60


def test_torch_compile_with_graphs():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 21 * 26, 5)).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    # The last batch has another shape, and so is captured in the second and third epoch.
    batches = pictures(803).map(image=image().random_flip().normalize(MEAN, STD)).shuffle().batch(8)
    on_gpu, on_cpu = batches.to_device("cuda").loader("torch"), batches.loader("torch")
    for _ in range(3):
        seen = []
        for batch in on_gpu:
            loss = torch.nn.functional.cross_entropy(compiled(batch["image"]), batch["label"])
            loss.backward()
            seen.append(loss.detach().clone())
            model.zero_grad()
        with torch.no_grad():
            expected = [torch.nn.functional.cross_entropy(model(b["image"].cuda()), b["label"].cuda()) for b in on_cpu]
        torch.testing.assert_close(torch.stack(seen), torch.stack(expected), rtol=1e-3, atol=1e-3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@SIZES
@pytest.mark.parametrize("way", ["jax", "donated", "from_dlpack"])
def test_jax_jit_behind_a_busy_stream(way, width):
    jax = framework("jax")

    def step(load, x):
        for _ in range(6):
            load = jax.numpy.tanh(load @ load)
        # The batch is read only after the slow part.
        x = x + (load[0, 0] > 2).astype("int32")
        return load, x, x.sum()

    batches, seen, load = numbered(1200, width).shuffle().batch(4), [], jax.numpy.ones((2048, 2048))
    # Each of them is captured as a graph when it first runs.
    steps = [jax.jit(lambda *all_: step(*all_), donate_argnums=(1,) * (way == "donated")) for _ in range(2)]
    for nth, batch in enumerate(batches.to_device("cuda").loader("numpy" if way == "from_dlpack" else "jax")):
        x = jax.dlpack.from_dlpack(batch["x"]) if way == "from_dlpack" else batch["x"]
        load, _, total = steps[nth // 150](load, x)
        seen.append(total)
    assert [int(own) for own in seen] == sums(batches)


@SIZES
def test_cupy_on_streams_that_do_not_last(width):
    cupy = framework("cupy")
    batches, seen = numbered(800, width).shuffle().batch(4), []
    loader = iter(batches.to_device("cuda").loader("cupy"))
    for _ in range(len(batches)):
        with cupy.cuda.Stream(non_blocking=True):
            seen.append(next(loader)["x"].sum(dtype="int32"))
    cupy.cuda.Device().synchronize()
    assert [int(own) for own in seen] == sums(batches)
