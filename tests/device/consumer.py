"""A DLPack consumer that behaves as frameworks do: it queues work on a stream, and lets go before that has run."""

import ctypes
import math
import threading
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import arrowfeed as af
import numpy as np

LEGACY, PER_THREAD = 1, 2
USED = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}
# bfloat16 is read as its bits.
KINDS = {0: "int", 1: "uint", 2: "float", 4: "uint"}
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *arguments)((name, ctypes.pythonapi))


capsule_name = python_api("PyCapsule_GetName", c_char_p)
capsule_pointer = python_api("PyCapsule_GetPointer", c_void_p, c_char_p)
rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, c_char_p)


def opened(capsule):
    name = capsule_name(capsule)
    return (Managed if name == b"dltensor" else Versioned).from_address(capsule_pointer(capsule, name))


class Tensor:
    """Owns what a capsule held."""

    def __init__(self, capsule, is_stack=False):
        self.managed = opened(capsule)
        rename_capsule(capsule, USED[capsule_name(capsule)])
        own = self.managed.tensor
        assert (own.device_type, own.lanes, own.byte_offset) == (2, 1, 0)
        self.address, self.device, self.shape = own.data or 0, own.device_id, tuple(own.shape[: own.ndim])
        self.dtype = np.dtype("bool" if own.code == 6 else f"{KINDS[own.code]}{own.bits}")
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        # Only a stack of batches has gaps, along its first axis.
        self.stride = own.strides[0] * self.dtype.itemsize
        if self.nbytes:
            assert own.strides[1 : own.ndim] == [math.prod(self.shape[axis + 1 :]) for axis in range(1, own.ndim)]
            assert is_stack or self.stride * self.shape[0] == self.nbytes
        assert self.address % 256 == 0
        assert bool(self.address) == bool(self.nbytes)

    def release(self, on_another_thread=False):
        """ctypes gives up the GIL for the call."""
        delete, address = self.managed.deleter, ctypes.addressof(self.managed)
        delete = Deleter(ctypes.cast(delete, c_void_p).value)
        if not on_another_thread:
            return delete(address)
        thread = threading.Thread(target=delete, args=(address,))
        thread.start()
        thread.join()


class Consumer:
    """Reads tensors on one stream. Nothing is known to have run before `finish`."""

    def __init__(self, driver, stream="side", device=0):
        """The stream is a default one, a "side" one, which lasts as PyTorch's do, or its "own", which ends with it."""
        self.driver, self.device, self._reads, self._owns = driver, device, [], stream == "own"
        with driver.context(device):
            self.stream = (
                driver.made("cuStreamCreate", 1) if self._owns else driver.side_streams.get((stream, device), stream)
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.finish()
        if self._owns:
            self.call("cuStreamDestroy_v2")

    def call(self, name, *arguments):
        with self.driver.context(self.device):
            self.driver.call(name, *arguments, c_void_p(self.stream))

    def take(self, array, **options):
        assert array.__dlpack_device__() == (2, self.device)
        return Tensor(array.__dlpack__(**{"stream": self.stream, "max_version": (1, 0), **options}))

    def read(self, tensor):
        """An array that has the values after `finish`."""
        result = np.empty(tensor.shape, tensor.dtype)
        if not tensor.nbytes:
            return result
        with self.driver.context(self.device):
            pinned = self.driver.made("cuMemHostAlloc", c_size_t(tensor.nbytes), 0)
        parts = 1 if tensor.stride * tensor.shape[0] == tensor.nbytes else tensor.shape[0]
        size = tensor.nbytes // parts
        for part in range(parts):
            source = c_uint64(tensor.address + part * tensor.stride)
            self.call("cuMemcpyDtoHAsync_v2", c_void_p(pinned + part * size), source, c_size_t(size))
        self._reads.append((result, pinned))
        return result

    def fill(self, tensor, byte):
        self.call("cuMemsetD8Async", c_uint64(tensor.address), byte, c_size_t(tensor.nbytes))

    def read_all(self, value, **options):
        """Reads and releases every array in a batch, or in a part of one."""
        if isinstance(value, af.cuda.Array):
            tensor = self.take(value, **options)
            result = self.read(tensor)
            tensor.release()
            return result
        if isinstance(value, af.Ragged):
            return af.Ragged(self.read_all(value.values, **options), self.read_all(value.offsets, **options))
        if isinstance(value, dict):
            return {name: self.read_all(part, **options) for name, part in value.items()}
        if isinstance(value, list):
            return [self.read_all(part, **options) for part in value]
        assert not isinstance(value, np.ndarray) or value.dtype.kind in "mM", "numbers were left on the host"
        return value

    def is_pending(self, result):
        return any(result is own for own, _ in self._reads)

    def finish(self):
        self.call("cuStreamSynchronize")
        with self.driver.context(self.device):
            for result, pinned in self._reads:
                ctypes.memmove(result.ctypes.data, pinned, result.nbytes)
                self.driver.call("cuMemFreeHost", c_void_p(pinned))
        self._reads = []
