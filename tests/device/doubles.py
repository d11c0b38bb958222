"""What the frameworks do on a GPU, for the stand-in. Their arrays are NumPy's, and have values after `finish`."""

import sys
from contextlib import nullcontext
from ctypes import c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
import torch
from consumer import Consumer, Tensor


def read(consumer, tensor):
    values = consumer.read(tensor)
    tensor.release()
    return values


class JaxArray(np.ndarray):
    """Its copy runs only when something waits for it."""

    consumer, is_donated = None, False

    def is_ready(self):
        return not self.consumer.is_pending(self.base)

    def is_deleted(self):
        return self.is_donated

    def block_until_ready(self):
        self.consumer.finish()


class Doubles:
    """Each orders its work as its framework does. PyTorch is the real one, with its tensors on the host."""

    def __init__(self, driver, monkeypatch):
        self.driver, self.gpu, self.stream, self.is_eager = driver, 0, "side", False
        self._consumers = {(name, gpu): Consumer(driver, name, gpu) for name, gpu in driver.side_streams}
        self.empty_cache = lambda: None
        self.pinned = []
        self._patch_torch(monkeypatch)
        self._monkeypatch = monkeypatch

    def current(self):
        return self._consumers[self.stream, self.gpu]

    def unnamed(self):
        return self._consumers["other", self.gpu]

    def install(self, framework):
        if framework != "torch":
            self._monkeypatch.setitem(sys.modules, framework, getattr(self, f"_{framework}")())

    def all_of(self, batches):
        batches = list(batches)
        self.finish()
        return [{name: np.asarray(own) for name, own in batch.items()} for batch in batches]

    def finish(self):
        for consumer in self._consumers.values():
            consumer.finish()

    def _patch_torch(self, monkeypatch):
        def clone(tensor):
            assert tensor.device == self.gpu
            values = torch.from_numpy(read(self.current(), tensor))
            if self.is_eager:
                self.finish()
            return values

        def from_dlpack(capsule):
            return SimpleNamespace(clone=lambda memory_format: clone(Tensor(capsule, is_stack=True)))

        def empty(*shape, pin_memory=False, usual=torch.empty, **options):
            tensor = usual(*shape, **options)
            if pin_memory:
                # The real one does the like, on the thread that asks.
                self.driver.call("cuMemFreeHost", c_void_p(self.driver.made("cuMemHostAlloc", c_size_t(1), 0)))
                self.pinned.append(tensor.untyped_storage())
            return tensor

        def pin_memory(tensor):
            self.pinned.append((copy := tensor.clone()).untyped_storage())
            return copy

        monkeypatch.setattr(torch, "from_dlpack", from_dlpack)
        monkeypatch.setattr(torch, "empty", empty)
        monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: self.current().stream, raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: self.gpu)
        monkeypatch.setattr(torch.cuda, "empty_cache", lambda: self.empty_cache())

    def _jax(self):
        """It names one stream, and copies on another."""

        def from_dlpack(array):
            tensor = self.current().take(array)
            self.current().finish()
            return SimpleNamespace(tensor=tensor, sharding=None)

        def device_put(shared, sharding, may_alias):
            copy = read(self.unnamed(), shared.tensor).view(JaxArray)
            copy.consumer = self.unnamed()
            return copy

        return SimpleNamespace(
            config=SimpleNamespace(jax_default_device=None),
            local_devices=lambda backend: [SimpleNamespace(local_hardware_id=self.gpu)],
            dlpack=SimpleNamespace(from_dlpack=from_dlpack),
            device_put=device_put,
            dtypes=SimpleNamespace(canonicalize_dtype=lambda _: np.dtype("int32")),
        )

    def _cupy(self):
        def from_dlpack(array):
            tensor = self.current().take(array)
            return SimpleNamespace(copy=lambda: read(self.current(), tensor))

        return SimpleNamespace(
            from_dlpack=from_dlpack,
            cuda=SimpleNamespace(Device=nullcontext, runtime=SimpleNamespace(getDevice=lambda: self.gpu)),
        )

    def _paddle(self):
        def from_dlpack(array):
            with Consumer(self.driver, "own") as brief:
                return brief.read_all(array)

        return SimpleNamespace(from_dlpack=from_dlpack, device=SimpleNamespace(is_compiled_with_cuda=lambda: True))

    def _tensorflow(self):
        bare = SimpleNamespace(from_dlpack=lambda capsule: read(self.unnamed(), Tensor(capsule)))
        return SimpleNamespace(
            experimental=SimpleNamespace(dlpack=bare), config=SimpleNamespace(list_logical_devices=lambda kind: [kind])
        )
