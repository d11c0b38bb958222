"""Data, and comparisons with the CPU's batches."""

import io

import arrowfeed as af
import numpy as np
import pyarrow as pa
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


def sounds():
    rng = np.random.default_rng(0)
    samples = pa.array([rng.normal(0, 0.1, 300 + 97 * row) for row in range(11)], pa.list_(pa.float32()))
    return af.from_dict({"x": samples, "label": np.arange(11)})


def photo(height, width):
    """Smooth colours, as decoders blend those in their own ways, under a fine pattern that shows any shift."""
    from PIL import Image

    y, x = np.mgrid[:height, :width]
    pattern = 35 * np.sin(x * 0.9 + height) * np.cos(y * 0.7 + width)
    colours = [128 + 50 * np.sin(x / (19 + 5 * channel) + y / (31 - 4 * channel) + channel) for channel in range(3)]
    return Image.fromarray((np.stack(colours, -1) + pattern[..., None]).astype(np.uint8))


def encoded(picture, format="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, format, quality=92, **options)
    return file.getvalue()


def jpegs(rows=12):
    """Of unequal sizes, with each usual subsampling, in grey, and with restart markers."""
    files = []
    for row in range(rows):
        picture = photo(61 + 7 * row, 131 - 5 * row).convert("L" if row % 5 == 4 else "RGB")
        options = {} if picture.mode == "L" else {"subsampling": row % 3}
        files.append(encoded(picture, restart_marker_blocks=3 * (row % 4 == 1), optimize=row % 2 == 0, **options))
    return af.from_dict({"file": files, "label": np.arange(rows) % 5})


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
