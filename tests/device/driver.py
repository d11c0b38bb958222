"""The CUDA driver through ctypes, real or stand-in, for the tests that play a framework's part."""

import ctypes
import gc
import os
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

from jpeg_decoder import JpegDecoder

IS_REAL = os.environ.get("ARROWFEED_TEST_GPU") == "1"


class Driver:
    def __init__(self, folder):
        self.folder = folder
        if not IS_REAL:
            subprocess.run([Path(__file__).parent / "stand_in/build", folder], check=True)
        self.library = ctypes.CDLL("libcuda.so.1" if IS_REAL else str(folder / "libcuda.so.1"))
        if not IS_REAL:
            self._libraries = [ctypes.CDLL(str(folder / name)) for name in ("libnvjpeg.so.12", "libcufft.so.11")]
        self.call("cuInit", 0)
        self.side_streams = {}
        for device in range(1 if IS_REAL else 2):
            self.made("cuDevicePrimaryCtxRetain", device)
            with self.context(device):
                self.side_streams |= {(name, device): self.made("cuStreamCreate", 1) for name in ("side", "other")}

    def call(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        assert status == 0, f"{name} gave {status}"

    def made(self, name, *arguments):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle.value

    @contextmanager
    def context(self, device=0):
        self.call("cuCtxPushCurrent_v2", c_void_p(self.made("cuDevicePrimaryCtxRetain", device)))
        try:
            yield
        finally:
            self.made("cuCtxPopCurrent_v2")
            self.call("cuDevicePrimaryCtxRelease_v2", device)

    @contextmanager
    def capture(self, stream=None):
        """Captures a CUDA graph in the strictest mode, as PyTorch does. Fails if anything spoils it."""
        stream, graph = c_void_p(stream or self.side_streams["other", 0]), c_void_p()
        with self.context():
            self.call("cuStreamBeginCapture_v2", stream, 0)
        try:
            yield
        finally:
            with self.context():
                self.call("cuStreamEndCapture", stream, byref(graph))
                if graph:
                    self.call("cuGraphDestroy", graph)

    def is_pinned(self, array):
        with self.context():
            return self.library.cuMemHostGetFlags(byref(c_uint64()), c_void_p(array.ctypes.data)) == 0


class StandIn:
    """The controls that only the stand-in has."""

    def __init__(self, driver):
        self._library = driver.library
        self._library.stand_in_faults.restype = self._library.stand_in_live.restype = c_char_p
        self._library.stand_in_count.restype = c_int64
        self.jpeg = JpegDecoder()
        self._library.stand_in_set_decoder(self.jpeg.callback)
        self.set()

    def set(self, memory=1 << 30, ignored="", failure=0):
        self._library.stand_in_set(c_size_t(memory), ignored.encode(), failure)

    def count(self, name):
        return self._library.stand_in_count(name.encode())

    def live(self):
        """Apart from what `Driver` keeps."""
        return Counter(self._library.stand_in_live().decode().split()) - Counter(stream=4, context=2)

    def faults(self):
        return self._library.stand_in_faults().decode().splitlines()

    def wait_until(self, has_happened, patience=20):
        """A loader's memory is freed by another thread, a little after it."""
        deadline = time.monotonic() + patience
        while not has_happened(self.live()) and time.monotonic() < deadline:
            time.sleep(0.002)
            if not has_happened(self.live()):
                gc.collect()

    def problems(self, patience=20):
        """The faults so far, and what has leaked."""
        self.wait_until(lambda live: not live, patience)
        return self.faults() + [f"a leak of {count} x {kind}" for kind, count in self.live().items()]
