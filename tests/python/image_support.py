"""Small pictures, and the way from an expression to its arrays, shared by the tests of images."""

import io

import arrowfeed as af
import numpy as np
import PIL.Image
import pytest
import torch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def one_thread():
    """For PyTorch, whose threads take a hundred times as long over a tiny image when the cores are busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def picture(height=37, width=50, channels=3, seed=0):
    """Waves of colour under noise: it has edges and gradients, no symmetry, and neither black nor white."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    down, across, phase = rng.uniform(0.05, 0.35, (3, channels))
    waves = np.sin(y[..., None] * down + x[..., None] * across + 20 * phase)
    return (128 + 85 * waves + rng.integers(-25, 26, waves.shape)).astype(np.uint8)


def encoded(pixels, format="PNG", **options):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(file, format, **options)
    return file.getvalue()


def by_pillow(content, mode="RGB"):
    return np.atleast_3d(np.array(PIL.Image.open(io.BytesIO(content)).convert(mode)))


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def copies(pixels, count=1, **columns):
    """A dataset whose column `image` has these pixels in every row."""
    return af.from_dict({"image": np.repeat(pixels[None], count, axis=0), **columns})


def start(**options):
    return af.image.from_array("image", **options)


def computed(dataset, expression, epoch=0, **options):
    """The expression's values as one NumPy batch: a stacked array, a list of arrays, or a dict of fields."""
    batches = dataset.map(result=expression).select("result").batch(len(dataset))
    return batches.loader(**options).batch_at(0, epoch)["result"]


def to_torch(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous()


def from_torch(image):
    return image.permute(1, 2, 0).numpy()


def assert_close(actual, expected, most=0, share=0.0):
    """All but this share of the pixels are within `most` grey levels."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    distance = np.abs(np.atleast_3d(actual).astype(int) - np.atleast_3d(expected)).max(axis=-1)
    assert (distance > most).mean() <= share, f"{(distance > most).mean():.2%} differ, by up to {distance.max()}"


def assert_equal_rows(actual, expected):
    assert len(actual) == len(expected)
    for row, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(ours, theirs, f"row {row}", strict=True)


def ks_distance(first, second, slack=0.0):
    """The two-sample Kolmogorov-Smirnov statistic, over its critical value at a level of 1 in 10,000.

    A value may move by `slack`, since rounding would otherwise part the values that many draws share.
    """
    first, second = np.sort(first), np.sort(second)

    def lead(one, other):
        below = np.searchsorted(one, one, "right") / len(one)
        return (below - np.searchsorted(other, one + slack, "right") / len(other)).max()

    critical = np.sqrt(-np.log(1e-4 / 2) / 2 * (1 / len(first) + 1 / len(second)))
    return max(lead(first, second), lead(second, first)) / critical


def assert_alike(ours, theirs, slack=0.0):
    """Each column of the two tables of samples has one distribution."""
    columns = zip(np.array(ours, float).T, np.array(theirs, float).T, strict=True)
    distances = [round(float(ks_distance(one, other, slack)), 2) for one, other in columns]
    assert max(distances) < 1, f"the distributions differ: {distances}"


def assert_share(hits, chance):
    """As many are true as this chance gives, within 4.5 standard deviations."""
    assert abs(np.mean(hits) - chance) <= 4.5 * np.sqrt(chance * (1 - chance) / len(hits)), np.mean(hits)
