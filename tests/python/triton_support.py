"""A real Triton Inference Server on loopback, with the Python back end, and a client for its HTTP API.

The server (2.51) comes from NVIDIA's `nvidia-pytriton` wheel. Its Python back end works only with NumPy 1: under
NumPy 2 it repeats the first element of each numeric input without a word, and crashes on strings. So `scripts/test`
installs it in a folder of its own inside the virtual environment, with NumPy 1 and a pyarrow that accepts it, and
models find those two before the ones that the tests use. `Tensor.from_dlpack` of a NumPy 1 array crashes it too, so
models must give their outputs with `Tensor(name, array)`.
"""

import contextlib
import http.client
import json
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
import pytest

WHEEL = Path(sys.prefix, "triton")
SERVER = WHEEL / "pytriton" / "tritonserver"
STUB = SERVER / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"

DTYPES = {
    "BOOL": np.bool_,
    "BYTES": np.object_,
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind.lower()}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
}


class TritonError(Exception):
    """The server did not start, or refused a request."""


class Server:
    def __init__(self, port, log):
        self.port, self._log = port, log

    def log(self):
        """All that the server and its models have printed."""
        return self._log.read_text(errors="replace")

    def request(self, method, path, body=None, headers=None):
        """The headers and the body of a successful answer."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            content = answer.read()
        if answer.status != 200:
            raise TritonError(json.loads(content)["error"] if content else f"status {answer.status}")
        return answer.headers, content

    def config(self, model):
        """The model's configuration, as the server understood it."""
        return json.loads(self.request("GET", f"/v2/models/{model}/config")[1])

    def infer(self, model, inputs):
        """Runs a model on a dict of arrays, and gives a dict of arrays. Strings come back as `bytes` objects.

        The tensors follow the JSON as raw bytes, since JSON cannot carry images, NaN or half precision.
        """
        described, payloads = [], []
        for name, values in inputs.items():
            datatype, shape, payload = _encode(values)
            parameters = {"binary_data_size": len(payload)}
            described.append({"name": name, "datatype": datatype, "shape": shape, "parameters": parameters})
            payloads.append(payload)
        head = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
        length = "Inference-Header-Content-Length"
        headers, body = self.request(
            "POST", f"/v2/models/{model}/infer", b"".join([head, *payloads]), {length: len(head)}
        )
        start, outputs = int(headers.get(length, len(body))), {}
        for output in json.loads(body[:start])["outputs"]:
            end = start + output.get("parameters", {}).get("binary_data_size", 0)
            outputs[output["name"]] = _decode(output["datatype"], body[start:end]).reshape(output["shape"])
            start = end
        return outputs


def _encode(values):
    # Not NumPy's own string types, which drop trailing zero bytes.
    array = np.asarray(values, object)
    if not isinstance(next(array.flat, None), str | bytes):
        array = np.asarray(values)
    if array.dtype.kind not in "OSU":
        datatype = next(name for name, dtype in DTYPES.items() if array.dtype == dtype)
        return datatype, array.shape, array.tobytes()
    items = [item.encode() if isinstance(item, str) else item for item in array.flat]
    return "BYTES", array.shape, b"".join(len(item).to_bytes(4, "little") + item for item in items)


def _decode(datatype, payload):
    if datatype != "BYTES":
        return np.frombuffer(payload, DTYPES[datatype])
    items, start = [], 0
    while start < len(payload):
        end = start + 4 + int.from_bytes(payload[start : start + 4], "little")
        items.append(payload[start + 4 : end])
        start = end
    return np.array(items, object)


def obstacle():
    """Why the server cannot run on this platform, or None if it can."""
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 35):
        return "NVIDIA builds Triton only for Linux with glibc 2.35 or later"
    if sys.version_info >= (3, 13) or not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        return "Triton's Python back end needs NumPy 1, so Python 3.12 at most, and a shared libpython"
    return None


def _environment(folder):
    """What lets the interpreter inside the back end find this one's library and packages.

    It ignores `PYTHONPATH` and takes the packages of the first `python3` on the `PATH`, so one is made in `folder`.
    """
    venv.create(folder, symlinks=True)
    packages = folder / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
    (packages / "tests.pth").write_text("\n".join(os.path.abspath(path) for path in [WHEEL, *sys.path]))
    libraries = [WHEEL / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(str(path) for path in libraries if path),
        "PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]]),
    }


@contextlib.contextmanager
def server(repository):
    """Serves all models of a repository. They can import whatever this process can.

    If a model fails to load, it raises `TritonError` with the server's log.
    """
    if reason := obstacle():
        pytest.skip(reason)
    assert STUB.exists(), f"Triton is not in {WHEEL}; scripts/test installs it"
    with tempfile.TemporaryDirectory() as folder:
        # The back end wants the stub for one version of Python beside it.
        backends, log = Path(folder, "backends"), Path(folder, "log")
        shutil.copytree(SERVER / "backends", backends)
        shutil.copy(STUB, backends / "python")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [
            SERVER / "bin" / "tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={backends}",
            "--http-address=127.0.0.1",
            f"--http-port={port}",
            *(f"--allow-{service}=false" for service in ("grpc", "metrics", "sagemaker", "vertex-ai")),
            "--exit-timeout-secs=5",
        ]
        environment = _environment(Path(folder, "venv"))
        with log.open("wb") as output:
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
        try:
            started = Server(port, log)
            _wait_until_ready(started, process)
            yield started
        finally:
            # Asking first lets it remove its shared memory.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _wait_until_ready(started, process):
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, TritonError):
            started.request("GET", "/v2/health/ready")
            return
        time.sleep(0.1)
    raise TritonError(f"Triton did not start:\n{started.log()}")
