"""Random steps draw as torchvision's do, and each draw depends on the seed, the epoch and the row alone.

All seeds are fixed, so a result changes only with the code.
"""

import itertools

import arrowfeed as af
import numpy as np
import pytest
import torch
from image_support import (
    assert_alike,
    assert_equal_rows,
    assert_share,
    computed,
    copies,
    encoded,
    from_torch,
    one_thread,  # noqa: F401
    picture,
    start,
    to_torch,
)
from rank_support import loaders, rows_of, steps
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

pytestmark = pytest.mark.usefixtures("one_thread")

OURS, THEIRS = 2000, 800


def ramps(height=18, width=24):
    """Red tells a pixel's column and green its row."""
    y, x = np.mgrid[:height, :width]
    return np.stack([30 + 8 * x, 40 + 10 * y, 200 - 90 * ((x // 3 + y // 3) % 2)], axis=-1).astype(np.uint8)


def features(images):
    """Of each image: its size, each channel's spread, its means over the whole and each quarter, and its roughness."""
    if isinstance(images, list):
        shapes = {image.shape for image in images}
        return np.concatenate([features(np.stack([x for x in images if x.shape == shape])) for shape in shapes])
    values, (count, height, width, _) = images.astype(np.float32), images.shape
    halves = [(slice(side // 2), slice(side // 2, None)) for side in (height, width)]
    parts = [values, *(values[:, rows, columns] for rows, columns in itertools.product(*halves))]
    rough = [np.abs(np.diff(values, axis=axis)) for axis in (1, 2)]
    # Scaled, so that the slack for rounding hides no pixel.
    sizes = np.full((count, 2), (10 * height, 10 * width))
    return np.hstack([sizes, values.std(axis=(1, 2)), *(part.mean(axis=(1, 2)) for part in [*parts, *rough])])


def assert_draws_alike(chain, transform, pixels):
    torch.manual_seed(0)
    image = to_torch(pixels)
    theirs = [from_torch(transform(image)) for _ in range(THEIRS)]
    assert_alike(features(computed(copies(pixels, OURS), chain)), features(theirs), slack=0.75)


CASES = [
    ("random_crop", v2.RandomCrop, {"size": [12, 20]}),
    ("random_crop", v2.RandomCrop, {"size": 18, "padding": [4, 2], "padding_mode": "reflect"}),
    ("random_crop", v2.RandomCrop, {"size": [22, 20], "pad_if_needed": True, "fill": 255}),
    ("random_resized_crop", v2.RandomResizedCrop, {"size": 8}),
    ("random_resized_crop", v2.RandomResizedCrop, {"size": [6, 9], "scale": (0.6, 1), "ratio": (0.3, 1)}),
    # No such rectangle fits, so each ends in the centre crop.
    ("random_resized_crop", v2.RandomResizedCrop, {"size": 8, "scale": (0.9, 1), "ratio": (3, 4)}),
    ("random_flip", v2.RandomHorizontalFlip, {}),
    ("random_vertical_flip", v2.RandomVerticalFlip, {"p": 0.2}),
    ("random_rotation", v2.RandomRotation, {"degrees": 40}),
    ("random_rotation", v2.RandomRotation, {"degrees": (10, 70), "expand": True}),
    ("random_affine", v2.RandomAffine, {"degrees": (0, 30), "translate": (0.3, 0.1), "scale": (0.6, 1.3)}),
    ("random_affine", v2.RandomAffine, {"degrees": 0, "shear": 35}),
    ("random_affine", v2.RandomAffine, {"degrees": 0, "shear": (-5, 30, -30, 5), "fill": 255}),
    ("random_perspective", v2.RandomPerspective, {}),
    ("random_zoom_out", v2.RandomZoomOut, {}),
    ("color_jitter", v2.ColorJitter, {"brightness": 0.5, "contrast": 0.5, "saturation": 0.5, "hue": 0.15}),
    ("color_jitter", v2.ColorJitter, {"contrast": (0.2, 0.9), "saturation": 1.5}),
    ("random_grayscale", v2.RandomGrayscale, {}),
    ("gaussian_blur", v2.GaussianBlur, {"kernel_size": 5}),
    ("gaussian_noise", v2.GaussianNoise, {}),
    ("gaussian_noise", v2.GaussianNoise, {"mean": 0.1, "sigma": 0.3}),
    ("random_erasing", v2.RandomErasing, {}),
    ("random_erasing", v2.RandomErasing, {"p": 1, "scale": (0.1, 0.5), "ratio": (1, 4), "value": (255, 0, 255)}),
    ("rand_augment", v2.RandAugment, {}),
    ("trivial_augment", v2.TrivialAugmentWide, {}),
]


@pytest.mark.parametrize(("name", "kind", "options"), CASES, ids=[case[0] for case in CASES])
def test_a_step_has_the_distribution_of_torchvisions(name, kind, options):
    assert_draws_alike(getattr(start(), name)(**options), kind(**options), ramps())


def test_the_comparison_notices_another_distribution():
    with pytest.raises(AssertionError, match="distributions differ"):
        assert_draws_alike(start().random_resized_crop(8, scale=(0.25, 1)), v2.RandomResizedCrop(8), ramps())


def outcomes(transform, image, name, strength, bins):
    """What one of a policy's operations may make of the image, with equal chances."""
    magnitudes, is_signed = transform._AUGMENTATION_SPACE[name]
    table = magnitudes(bins, *image.shape[1:])
    magnitude = 0.0 if table is None else float(table[strength])
    options = {"interpolation": transform.interpolation, "fill": transform._fill}
    signs = (1, -1) if is_signed else (1,)
    return [transform._apply_image_or_video_transform(image, name, sign * magnitude, **options) for sign in signs]


def single_operations(transform, image, strengths, bins):
    choices = list(itertools.product(transform._AUGMENTATION_SPACE, strengths))
    for name, strength in choices:
        results = outcomes(transform, image, name, strength, bins)
        yield from ((1 / len(choices) / len(results), result) for result in results)


def learnt_pairs(transform, image):
    for pair in transform._policies:
        states = [(1 / len(transform._policies), image)]
        for name, p, strength in pair:
            applied = [(chance, outcomes(transform, state, name, strength, 10)) for chance, state in states]
            states = [(chance * (1 - p), state) for chance, state in states]
            states += [(chance * p / len(results), each) for chance, results in applied for each in results]
        yield from (state for state in states if state[0])


def assert_outcomes(chain, pixels, possible):
    """Each result is one that torchvision may give, and comes as often."""
    chances, images = zip(*possible, strict=True)
    theirs = torch.stack([image.permute(1, 2, 0).flatten() for image in images]).float()
    ours = torch.from_numpy(computed(copies(pixels, OURS), chain)).flatten(1).float()
    distances, nearest = (torch.cdist(ours, theirs, p=1) / pixels.size).min(dim=1)
    assert distances.max() < 1
    # Outcomes that rounding could confuse count as one.
    for is_near in torch.cdist(theirs, theirs, p=1) / pixels.size < 1:
        chance = np.dot(chances, is_near.numpy())
        assert abs(int(is_near[nearest].sum()) - OURS * chance) <= 3 + 4.5 * np.sqrt(OURS * chance)


@pytest.mark.parametrize(("magnitude", "bins"), [(9, 31), (7, 8)])
def test_each_operation_of_rand_augment(magnitude, bins):
    pixels, transform = picture(18, 23), v2.RandAugment(interpolation=InterpolationMode.BILINEAR, fill=128)
    chain = start().rand_augment(1, magnitude, num_magnitude_bins=bins, interpolation="bilinear", fill=128)
    assert_outcomes(chain, pixels, single_operations(transform, to_torch(pixels), [magnitude], bins))


def test_each_operation_of_trivial_augment():
    pixels = picture(18, 23)
    possible = single_operations(v2.TrivialAugmentWide(), to_torch(pixels), range(6), 6)
    assert_outcomes(start().trivial_augment(num_magnitude_bins=6), pixels, possible)


@pytest.mark.parametrize("policy", ["imagenet", "cifar10", "svhn"])
def test_each_pair_of_auto_augment(policy):
    # Bilinear, since the round shears of these policies put whole rows on the border of two pixels.
    pixels, transform = picture(18, 23), v2.AutoAugment(AutoAugmentPolicy(policy), InterpolationMode.BILINEAR, 0)
    chain = start().auto_augment(policy, interpolation="bilinear")
    assert_outcomes(chain, pixels, learnt_pairs(transform, to_torch(pixels)))


def test_noise_is_normal_and_independent():
    [noisy] = computed(copies(np.full((60, 60, 3), 128, np.uint8)), start().gaussian_noise(sigma=0.08))
    noise = noisy - 128.0
    assert_alike(noise.reshape(-1, 1), np.random.default_rng(0).normal(0, 0.08 * 255, (10_000, 1)), slack=1)
    for axis in range(3):
        assert abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.05


def test_random_values_of_erasing():
    rows, rng = copies(np.full((20, 20, 3), 255, np.uint8), 40), np.random.default_rng(0)
    before = computed(rows, start().random_erasing(p=1, value="random"))
    assert_alike(before[(before != 255).any(axis=-1)], rng.integers(256, size=(3000, 3)))
    after = computed(rows, start().normalize(0, 0.01, layout="HWC").random_erasing(p=1, value="random"))
    assert_alike(after[after[..., 0] < 50], rng.normal(size=(3000, 3)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_erasing_after_normalize_paints_the_same_rectangle_in_normalised_units(layout, dtype):
    rows = copies(picture(12, 17), 8)
    is_erased = computed(rows, start().random_erasing()) == 0
    assert 0 < is_erased.any(axis=(1, 2, 3)).sum() < 8
    chain = start().normalize(0.5, 0.5, layout=layout, dtype=dtype)
    plain, ours = (
        np.moveaxis(computed(rows, each, framework="torch").float().numpy(), layout.index("C") + 1, -1)
        for each in (chain, chain.random_erasing(value=(-3, 4, 5)))
    )
    np.testing.assert_array_equal(ours, np.where(is_erased, [-3, 4, 5], plain))


STEPS = {
    "resize": [5],
    "crop": [1, 1, 4, 4],
    "center_crop": [4],
    "random_crop": [4],
    "random_resized_crop": [4],
    "pad": [1],
    "horizontal_flip": [],
    "vertical_flip": [],
    "rotate": [40],
    "random_rotation": [(30, 60)],
    "random_affine": [(30, 60)],
    "perspective": [[[0, 0], [9, 0], [9, 7], [0, 7]], [[2, 1], [8, 0], [9, 7], [0, 5]]],
    "brightness": [0.5],
    "contrast": [0.5],
    "saturation": [0.5],
    "hue": [0.2],
    "sharpness": [0],
    "color_jitter": [(0.2, 0.6)],
    "grayscale": [3],
    "posterize": [2],
    "solarize": [100],
    "autocontrast": [],
    "invert": [],
    "gaussian_blur": [3, (1, 2)],
    "gaussian_noise": [],
    "rand_augment": [8, 30],
}


@pytest.mark.parametrize("name", STEPS)
def test_any_step_takes_a_probability(name):
    pixels = picture(8, 10)
    for p, count in ((0, 10), (0.3, 300), (1, 10)):
        results = computed(copies(pixels, count), getattr(start(), name)(*STEPS[name], p=p))
        assert_share([not np.array_equal(result, pixels) for result in results], p)


def test_two_steps_draw_independently():
    pixels = ramps(4, 4)
    results = computed(copies(pixels, 600), start().random_flip().random_vertical_flip())
    across, down = (results[:, 0, 0, :2] != pixels[0, 0, :2]).T
    assert_share(across & down, 0.25)
    assert_share(across & ~down, 0.25)


def test_one_chain_used_twice_is_one_draw_and_two_chains_are_two_views():
    base = start()
    crop = base.random_resized_crop(8)
    [batch] = copies(picture(), 8).map(a=crop, b=crop, c=base.random_resized_crop(8), d=crop.invert()).batch(8)
    assert_equal_rows(batch["a"], batch["b"])
    assert_equal_rows(batch["a"], 255 - batch["d"])
    assert (batch["a"] != batch["c"]).any(axis=(1, 2, 3)).all()


@pytest.fixture
def crops():
    """One picture stored 64 times."""
    rows = af.from_dict({"image": [encoded(picture(48, 64), "JPEG")] * 64})
    return rows.map(image=af.image.decode("image").random_resized_crop(6).random_flip().color_jitter(0.2)).shuffle(3)


def seen(rows):
    return [bytes(row["image"]) for row in rows]


def test_each_copy_epoch_and_seed_has_other_crops(crops):
    [loader], [other] = loaders(crops.batch(16), 1), loaders(crops.batch(16), 1, seed=4)
    epochs = [seen(rows_of(steps([each]))) for each in (loader, loader, other)]
    assert len({crop for epoch in epochs for crop in epoch}) == 3 * 64


@pytest.mark.parametrize(("size", "world_size", "threads"), [(1, 1, 1), (7, 1, 4), (5, 3, 2)])
def test_crops_do_not_depend_on_batches_ranks_or_threads(crops, size, world_size, threads):
    whole, parts = loaders(crops.batch(64), 1), loaders(crops.batch(size), world_size, threads=threads)
    for _ in range(2):
        assert seen(rows_of(steps(parts))) == seen(rows_of(steps(whole)))


def test_a_resumed_run_has_the_same_crops(crops):
    ranks = loaders(crops.batch(8), 2)
    list(steps(ranks))
    rest = steps(ranks)
    next(rest)
    resumed = loaders(crops.batch(5), 3, ranks[0].state_dict())
    expected = seen(rows_of(rest))
    assert len(expected) == 48 and seen(rows_of(steps(resumed))) == expected


def test_only_a_chain_that_draws_is_kept_from_the_cache():
    rows = copies(picture(), 2)
    assert len(rows.map(image=start().resize(8).rotate(5).gaussian_blur(3, 1.0)).cache()) == 2
    for chain in (start().random_flip(), start().invert(p=0.5), start().rotate(af.random.uniform())):
        with pytest.raises(af.InvalidError, match="random"):
            rows.map(image=chain).cache()
