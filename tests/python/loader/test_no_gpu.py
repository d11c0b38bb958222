"""`to_device` where there is no driver, and its arguments. tests/device has the rest."""

import pickle

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
import torch

ROWS = af.from_dict({"n": range(6)})
BATCHES = ROWS.batch(2)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_without_a_driver_only_the_loader_fails(framework):
    if af.cuda.is_available():
        pytest.skip("there is a GPU")
    moved = pickle.loads(pickle.dumps(BATCHES.to_device(torch.device("cuda", 1), ahead=3)))
    assert "On cuda:1:\n  n: upload int64" in moved.explain()
    assert (len(moved), moved.to_arrow(), af.cuda.device_count()) == (3, BATCHES.to_arrow(), 0)
    assert moved.to_torch()[1]["n"].tolist() == [2, 3]
    for make in (lambda: moved.loader(framework), lambda: BATCHES.loader(framework, pin_memory=True)):
        with pytest.raises(af.DeviceError, match=r"no CUDA driver|no GPU is visible") as caught:
            make()
        assert isinstance(caught.value, RuntimeError)


def test_cpu_changes_nothing():
    batches = BATCHES.to_device("cpu", preload=True).map(n="n + 1")
    assert [batch["n"].tolist() for batch in batches.loader("torch")] == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("call batch first", lambda: ROWS.to_device("cuda")),
        ("call to_device once", lambda: BATCHES.to_device("cuda").to_device("cpu")),
        ('must be "cuda", "cuda:N" or "cpu", not "mps"', lambda: BATCHES.to_device("mps")),
        ('not "cuda:-1"', lambda: BATCHES.to_device(-1)),
        ("ahead must be", lambda: BATCHES.to_device("cuda", ahead=0)),
        ("call it before batch", lambda: BATCHES.to_device("cuda").shuffle()),
        ("choose another for to_device", lambda: BATCHES.to_device("cuda").loader("arrow")),
        ("needs batches on a GPU", lambda: BATCHES.loader("cupy")),
    ],
)
def test_mistakes(message, call):
    with pytest.raises(af.InvalidError, match=message):
        call()


def test_a_number_type_casts_the_values_of_lists_and_tensors():
    rows = af.from_dict({"ids": [[1], [2, 300]], "pixels": np.ones((2, 3, 2), np.uint8)})
    cast = rows.cast(ids="int16", pixels="float32")
    assert cast.schema.field("ids").type == pa.list_(pa.int16())
    pixels = cast.batch(2)[0]["pixels"]
    assert (pixels.dtype, pixels.shape) == (np.float32, (2, 3, 2))
    with pytest.raises(af.DataError, match="300"):
        rows.cast(ids="int8").to_arrow()
