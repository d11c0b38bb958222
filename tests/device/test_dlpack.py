"""The capsules, read by this folder's consumer and by NumPy's and PyTorch's own code."""

import arrowfeed as af
import numpy as np
import pytest
import torch
from consumer import Tensor, capsule_name, opened
from support import assert_same, image, numbered, pictures


@pytest.fixture
def batches():
    return numbered(8).batch(2).to_device("cuda")


class OnTheHost:
    """Our capsule with only its device and address changed, so that a framework without a GPU reads all the rest."""

    def __init__(self, array, is_versioned):
        self.array, self.values, self.is_versioned = array, array.to_numpy(), is_versioned

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__(max_version=(1, 0) if self.is_versioned else None)
        opened(capsule).tensor.device_type, opened(capsule).tensor.data = 1, self.values.ctypes.data
        return capsule


@pytest.mark.parametrize("is_versioned", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64"])
def test_numpy_and_torch_read_the_structures(dtype, is_versioned):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    array = af.from_dict({"x": values}).batch(2).to_device("cuda").loader().batch_at(0)["x"]
    assert (array.dtype, array.shape, array.device, len(array)) == (dtype, (2, 3, 4), "cuda:0", 2)
    lender = OnTheHost(array, is_versioned)
    assert_same(torch.from_dlpack(lender).numpy(), values)
    if not is_versioned or np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert_same(np.from_dlpack(lender), values)


def test_torch_reads_bfloat16():
    batches = pictures().map(image=image().normalize(0.5, 0.2, dtype="bfloat16")).batch(2)
    lender = OnTheHost(batches.to_device("cuda").loader().batch_at(0)["image"], is_versioned=False)
    assert torch.equal(torch.from_dlpack(lender), batches.loader("torch").batch_at(0)["image"])


@pytest.mark.parametrize(
    ("version", "name"), [(None, b"dltensor"), ((0, 8), b"dltensor"), ((1, 0), b"dltensor_versioned")]
)
def test_a_capsule_that_nobody_takes_frees_its_tensor(batches, version, name):
    assert capsule_name(batches.loader().batch_at(0)["x"].__dlpack__(max_version=version)) == name


def test_a_versioned_tensor_is_writable_and_no_copy(batches):
    array = batches.loader().batch_at(0)["x"]
    tensors = [Tensor(array.__dlpack__(max_version=(2, 3), dl_device=(2, 0), copy=False)) for _ in range(2)]
    assert (tensors[0].managed.version[0], tensors[0].managed.flags) == (1, 0)
    assert tensors[0].address == tensors[1].address
    for tensor in tensors:
        tensor.release()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"stream": 0}, ValueError),
        ({"stream": -2}, ValueError),
        ({"stream": "cuda"}, TypeError),
        ({"copy": True}, BufferError),
        ({"dl_device": (1, 0)}, BufferError),
    ],
)
def test_requests_that_are_refused(batches, options, error):
    with pytest.raises(error):
        batches.loader().batch_at(0)["x"].__dlpack__(**options)


def test_numpy_is_told_where_the_array_is(batches):
    with pytest.raises(TypeError, match="on a GPU"):
        np.asarray(batches.loader().batch_at(0)["x"])
