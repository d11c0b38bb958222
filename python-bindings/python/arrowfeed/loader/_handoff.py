"""Hands batches on a GPU, or in pinned memory, to each framework.

A framework may read an array on any of its streams, long after letting go of it. So it gets memory of its own, which
its allocator looks after, and ours is read only by the copy into that.
"""

import contextlib
import importlib.util
import math
import sys
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import DeviceError, InvalidError
from .._native import Array
from ._frameworks import PADDLE_TYPES, imported

# While JAX's copies wait behind its computations, their sources stay on the GPU: at most about this many bytes.
_MAX_PENDING_BYTES = 256 << 20


@cache
def offer_libraries() -> None:
    """Tells the native module of the wheels that carry nvJPEG and cuFFT. The packages are not imported."""
    layouts = {"nvidia": ("cu13/lib", "nvjpeg/lib", "cufft/lib"), "torchvision": ("../torchvision.libs",)}
    folders: list[Path] = []
    for package, parts in layouts.items():
        with contextlib.suppress(ImportError, ValueError):
            found = importlib.util.find_spec(package)
            folders += [
                Path(root, part) for root in (found and found.submodule_search_locations) or () for part in parts
            ]
    _native.offer_cuda_libraries([str(folder) for folder in folders])


def free_cached_memory() -> None:
    """Has the frameworks give back what they have reserved but do not use. The native module calls it when short."""
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if paddle := sys.modules.get("paddle"):
        paddle.device.cuda.empty_cache()


def current_gpu(framework: str) -> int | None:
    """The framework's current GPU. None leaves it to this thread's CUDA context, which may lag behind a framework."""
    if framework == "torch":
        cuda = imported("torch").cuda
        if not (cuda.is_initialized() or cuda.is_available()):
            raise DeviceError("PyTorch finds no GPU; install a build of it for the CUDA release that the driver has")
        return int(cuda.current_device())
    if framework == "cupy":
        return int(imported("cupy").cuda.runtime.getDevice())
    if framework == "jax":
        jax = imported("jax")
        device = jax.config.jax_default_device
        if getattr(device, "platform", None) != "gpu":
            try:
                device = jax.local_devices(backend="gpu")[0]
            except RuntimeError as error:
                raise DeviceError(
                    f"JAX finds no GPU ({error}); install its extra for the driver's CUDA release"
                ) from error
        return int(device.local_hardware_id)
    # Given memory of a GPU that it does not see, TensorFlow frees it twice.
    if framework == "tensorflow" and not imported(framework).config.list_logical_devices("GPU"):
        raise DeviceError('TensorFlow finds no GPU; pip install "tensorflow[and-cuda]"')
    if framework == "paddle" and not imported(framework).device.is_compiled_with_cuda():
        raise DeviceError("this Paddle has no CUDA; install paddlepaddle-gpu")
    return None


class TorchCopier:
    """What the native module needs to copy batches into PyTorch's memory."""

    def __init__(self) -> None:
        self._torch = imported("torch")
        # `torch.cuda.current_stream` takes several microseconds, which is more than all else for a small batch.
        self.current_stream: Callable[[int], int] = self._torch._C._cuda_getCurrentRawStream

    def copy(self, capsules: list[Any], count: int) -> list[tuple[Any, ...]]:
        """The tensors of each of `count` batches. If there are several, each capsule has them along a first axis."""
        torch = self._torch
        # Later batches may be taken outside the inference mode that this one is.
        with torch.inference_mode(False) if count > 1 else contextlib.nullcontext():
            copies = [torch.from_dlpack(capsule).clone(memory_format=torch.contiguous_format) for capsule in capsules]
            if count == 1:
                return [tuple(copies)]
            # Plain views would share a version counter, so a write to one batch would fail another's backward pass.
            return list(zip(*(copy.flatten(0, 1).unsafe_split(copy.shape[1]) for copy in copies), strict=True))


class TorchPinned:
    """Pinned memory from PyTorch's allocator, which knows when the copies from it have run."""

    def __init__(self) -> None:
        self._torch = imported("torch")
        self._blocks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def allocate(self, size: int) -> tuple[int, object]:
        """The address of that many bytes, and their owner. Workers call it."""
        block = self._torch.empty(size, dtype=self._torch.uint8, device="cpu", pin_memory=True)
        self._blocks[block.data_ptr()] = block
        return block.data_ptr(), block

    def __call__(self, array: NDArray[Any]) -> Any:
        tensor = self._torch.from_numpy(array)
        block = self._blocks.get(tensor.data_ptr())
        if block is None:
            return tensor.pin_memory()
        return block[: array.nbytes].view(tensor.dtype).view(tensor.shape)


class _JaxCopier:
    """Copies arrays into JAX's memory. JAX does not name its stream, so a source is kept until its copy is done."""

    def __init__(self) -> None:
        self._pending: deque[tuple[Any, Array, int]] = deque()
        self._pending_bytes = 0
        self._jax = imported("jax")

    def __call__(self, array: Array) -> Any:
        try:
            shared = self._jax.dlpack.from_dlpack(array._for_a_copy())
        finally:
            array._release_streams()
        copy = self._jax.device_put(shared, shared.sharding, may_alias=False)
        self._release_sources(_MAX_PENDING_BYTES)
        size = math.prod(array.shape) * np.dtype(copy.dtype).itemsize
        self._pending.append((copy, array, size))
        self._pending_bytes += size
        return copy

    def _release_sources(self, max_bytes: int) -> None:
        """Drops the sources of finished copies, and waits for the oldest until the rest fit in `max_bytes`."""
        while self._pending:
            copy, source, size = self._pending[0]
            if copy.is_deleted():
                # A donated array no longer tells whether it has been written.
                source.use_on_any_stream()
            elif self._pending_bytes - size > max_bytes:
                copy.block_until_ready()
            elif not copy.is_ready():
                return
            self._pending.popleft()
            self._pending_bytes -= size

    def __del__(self) -> None:
        try:
            self._release_sources(-1)
        finally:
            for _, source, _ in self._pending:
                source.use_on_any_stream()


def _to_cupy(cupy: Any, array: Array) -> Any:
    try:
        with cupy.cuda.Device(array.__dlpack_device__()[1]):
            return cupy.from_dlpack(array._for_a_copy()).copy()
    finally:
        array._release_streams()


def _to_paddle(paddle: Any, array: Array) -> Any:
    if array.dtype in PADDLE_TYPES:
        raise InvalidError(f"Paddle cannot use {array.dtype}; cast() such columns to int32 or int64")
    return paddle.from_dlpack(array)


def _to_tensorflow(tensorflow: Any, array: Array) -> Any:
    # TensorFlow takes only a bare capsule, and names no stream.
    array.wait()
    return tensorflow.experimental.dlpack.from_dlpack(array.__dlpack__(stream=-1))


def device_converter(framework: str) -> Callable[[Array], Any] | None:
    """What the native module applies to each array of one epoch. PyTorch has `TorchCopier` instead.

    Paddle and TensorFlow share our memory, which is then freed rather than used again.
    """
    if framework == "jax":
        return _JaxCopier()
    convert = {"cupy": _to_cupy, "paddle": _to_paddle, "tensorflow": _to_tensorflow}.get(framework)
    return None if convert is None else partial(convert, imported(framework))
