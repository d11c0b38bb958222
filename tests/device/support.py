"""Data, and comparisons with the CPU's batches."""

import arrowfeed as af
import numpy as np
from consumer import Consumer

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def numbered(rows, width=4):
    """Every value is different, so that any mix-up shows."""
    return af.from_dict({"x": np.arange(rows * width, dtype=np.int32).reshape(rows, width)})


def pictures(rows=12, height=21, width=26, channels=3, classes=5):
    """Noise, on which any error of position or rounding shows."""
    rng = np.random.default_rng(0)
    shape = (rows, height, width, channels) if channels else (rows, height, width)
    return af.from_dict({"image": rng.integers(0, 256, shape, np.uint8), "label": np.arange(rows) % classes})


def image():
    return af.image.from_array("image")


def downloaded(driver, batches, **options):
    with Consumer(driver, **options) as consumer:
        return [consumer.read_all(batch) for batch in batches]


def assert_same(actual, expected, tolerance=0):
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if tolerance:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)
    elif isinstance(expected, af.Ragged):
        assert_same([actual.values, actual.offsets], [expected.values, expected.offsets], tolerance)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), tolerance)
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for own, other in zip(actual, expected, strict=True):
            assert_same(own, other, tolerance)
    else:
        assert actual == expected


def assert_as_on_the_cpu(driver, pipeline, tolerance=0, preload=False, **options):
    """`pipeline` is given the verb that moves its batches, or that leaves them. Two epochs are compared."""
    on_cpu = pipeline(lambda batches: batches).loader(**options)
    on_gpu = pipeline(lambda batches: batches.to_device("cuda", preload=preload)).loader(**options)
    assert len(on_gpu) == len(on_cpu) > 0
    for _ in range(2):
        assert_same(downloaded(driver, on_gpu), list(on_cpu), tolerance)
        assert on_gpu.state_dict() == on_cpu.state_dict()
