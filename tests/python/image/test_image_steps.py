"""Each step that draws nothing against torchvision, within the tolerances of docs/images.md."""

import re

import arrowfeed as af
import numpy as np
import pytest
import torch
from image_support import (
    MEAN,
    STD,
    assert_close,
    assert_equal_rows,
    by_pillow,
    computed,
    copies,
    encoded,
    from_torch,
    one_thread,  # noqa: F401
    picture,
    start,
    to_torch,
)
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

pytestmark = pytest.mark.usefixtures("one_thread")

# The most grey levels of difference, and the share of pixels that may pass it. A sample that falls on the border of
# two pixels may be taken from either.
EXACT, ROUNDED, RESAMPLED, NEAREST = (0, 0), (1, 0), (2, 0), (0, 0.01)

CORNERS, MOVED = [[0, 0], [49, 0], [49, 36], [0, 36]], [[5, 3], [44, 7], [47, 30], [2, 35]]
STILL = {"angle": 0, "translate": [0, 0], "scale": 1, "shear": 0}
AFFINE = [
    {"angle": 23},
    {"translate": [7, -4]},
    {"scale": 1.37},
    {"shear": 17},
    {"angle": -40, "translate": [2.3, 3.1], "scale": 0.8, "shear": [9, -14], "fill": 77},
]
CASES = [
    *(("resize", {"size": size}, RESAMPLED) for size in (20, 37, 61, [16, 16], [37, 23], [80, 11], [1, 1])),
    ("resize", {"size": 30, "max_size": 33}, RESAMPLED),
    *(
        ("resize", {"size": size, "interpolation": name}, EXACT if "nearest" in name else RESAMPLED)
        for size in ([15, 21], [64, 71])
        for name in ("nearest", "nearest_exact", "bicubic", "lanczos")
    ),
    ("crop", {"top": 3, "left": 5, "height": 20, "width": 31}, EXACT),
    ("crop", {"top": -4, "left": 30, "height": 20, "width": 31}, EXACT),
    *(("center_crop", {"size": size}, EXACT) for size in (16, 17, 18, 19, [10, 33], [42, 21], [40, 57])),
    *(("pad", {"padding": padding, "fill": 9}, EXACT) for padding in (3, [2, 5], [1, 2, 3, 4])),
    *(("pad", {"padding": [4, 0, 2, 7], "padding_mode": mode}, EXACT) for mode in ("edge", "reflect", "symmetric")),
    ("horizontal_flip", {}, EXACT),
    ("vertical_flip", {}, EXACT),
    *(("rotate", {"angle": angle, "expand": grow}, NEAREST) for angle in (17, -128.5, 180) for grow in (False, True)),
    ("rotate", {"angle": 90, "expand": True}, EXACT),
    ("rotate", {"angle": 33, "fill": 200}, NEAREST),
    ("rotate", {"angle": 33, "interpolation": "bilinear"}, ROUNDED),
    ("rotate", {"angle": -71, "interpolation": "bilinear", "expand": True, "fill": 200}, ROUNDED),
    *(("affine", options, NEAREST) for options in AFFINE),
    *(("affine", options | {"interpolation": "bilinear"}, ROUNDED) for options in AFFINE),
    ("perspective", {"startpoints": CORNERS, "endpoints": MOVED}, ROUNDED),
    ("perspective", {"startpoints": MOVED, "endpoints": CORNERS, "interpolation": "nearest", "fill": 50}, NEAREST),
    *(
        (name, {"factor": factor}, ROUNDED)
        for name in ("brightness", "contrast", "saturation", "sharpness")
        for factor in (0, 0.35, 1.9)
    ),
    *(("hue", {"factor": factor}, ROUNDED) for factor in (-0.5, -0.07, 0.31)),
    *(("grayscale", {"num_output_channels": count}, ROUNDED) for count in (1, 3)),
    *(("posterize", {"bits": bits}, EXACT) for bits in (0, 3, 8)),
    *(("solarize", {"threshold": threshold}, EXACT) for threshold in (0, 100, 127.5, 255)),
    ("equalize", {}, EXACT),
    ("autocontrast", {}, ROUNDED),
    ("invert", {}, EXACT),
    *(("gaussian_blur", {"kernel_size": size, "sigma": 1.3}, ROUNDED) for size in (1, 5, [9, 3])),
]


def by_torchvision(name, options, image):
    """The same step, on whatever torchvision's functions take."""
    options = (STILL if name == "affine" else {}) | options
    if name in ("rotate", "affine", "perspective"):
        options.setdefault("fill", 0)  # The default of torchvision's classes, though not of its functions.
    if "interpolation" in options:
        options["interpolation"] = InterpolationMode(options["interpolation"].replace("_", "-"))
    if "factor" in options:
        return getattr(F, f"adjust_{name}")(image, options["factor"])
    if name == "center_crop":
        return F.center_crop(image, options["size"])
    return getattr(F, "rgb_to_grayscale" if name == "grayscale" else name)(image, **options)


def named(cases):
    return [
        pytest.param(*case, id=re.sub(r"[^\w.,=-]", "", f"{case[0]}-{case[1]}".replace(":", "="))) for case in cases
    ]


@pytest.mark.parametrize(("name", "options", "tolerance"), named(CASES))
def test_a_step_gives_the_pixels_of_torchvision(name, options, tolerance):
    for pixels in (picture(), picture(44, 31, seed=1), picture(channels=1, seed=2)):
        [ours] = computed(copies(pixels), getattr(start(), name)(**options))
        assert_close(ours, from_torch(by_torchvision(name, options, to_torch(pixels))), *tolerance)


@pytest.mark.parametrize("channels", [2, 4])
def test_geometry_treats_alpha_as_any_channel(channels):
    pixels, fill = picture(channels=channels), [10, 20, 30, 40][:channels]
    [ours] = computed(copies(pixels), start().pad(3, fill=fill).horizontal_flip().resize([20, 30]))
    theirs = F.resize(F.horizontal_flip(F.pad(to_torch(pixels), 3, fill=fill)), [20, 30])
    assert_close(ours, from_torch(theirs), *RESAMPLED)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_a_border_wider_than_the_image_mirrors_again_as_in_numpy(mode):
    [ours] = computed(copies(picture(3, 5)), start().pad(11, padding_mode=mode))
    assert_close(ours, np.pad(picture(3, 5), [(11, 11), (11, 11), (0, 0)], mode))


def test_a_fill_for_each_channel():
    [ours] = computed(copies(picture()), start().rotate(30, fill=(255, 0, 90)))
    assert_close(ours, from_torch(F.rotate(to_torch(picture()), 30, fill=[255, 0, 90])), *NEAREST)


@pytest.mark.parametrize("name", ["equalize", "autocontrast"])
def test_a_flat_channel_is_left_alone(name):
    pixels = picture()
    pixels[..., 1] = 93
    [ours] = computed(copies(pixels), getattr(start(), name)())
    assert_close(ours, from_torch(getattr(F, name)(to_torch(pixels))), *ROUNDED)
    assert (ours[..., 1] == 93).all()


def test_sizes_are_rounded_as_in_torchvision():
    shapes = [(height, width) for height in (1, 7, 12, 29) for width in (3, 10, 29, 40)]
    rows = af.from_dict({"image": [np.zeros((*shape, 1), np.uint8) for shape in shapes]})
    for size, most in ((5, None), (11, None), (9, 41)):
        expected = [F.resize(torch.zeros(1, *shape), size, max_size=most).shape[1:] for shape in shapes]
        assert [each.shape[:2] for each in computed(rows, start().resize(size, max_size=most))] == expected


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_normalize(dtype, layout):
    pixels = np.arange(3 * 17 * 19).astype(np.uint8).reshape(17, 19, 3)
    chain = start().normalize(MEAN, STD, layout=layout, dtype=dtype)
    [ours] = computed(copies(pixels), chain, framework="torch")
    theirs = F.normalize(F.to_dtype(to_torch(pixels), scale=True), MEAN, STD)
    assert ours.dtype == getattr(torch, dtype)
    # Half a unit in the last place, which only the nearest number is within.
    close = {"rtol": torch.finfo(ours.dtype).eps / 2, "atol": 1e-6}
    torch.testing.assert_close(ours.float(), theirs if layout == "CHW" else theirs.permute(1, 2, 0), **close)


def test_one_mean_serves_all_channels():
    [ours] = computed(copies(picture()), start().normalize(0.5, np.array([0.25]), layout="HWC"))
    np.testing.assert_allclose(ours, (picture() / 255 - 0.5) / 0.25, atol=1e-6)


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (2, "LA"), (3, "RGB"), (4, "RGBA")])
def test_png_loses_nothing(channels, mode):
    [content] = computed(copies(picture(channels=channels)), start().encode_png())
    assert content.startswith(b"\x89PNG")
    assert_close(by_pillow(content, mode), picture(channels=channels))


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB")])
def test_jpeg_loses_no_more_than_pillows(channels, mode):
    pixels, sizes = picture(channels=channels), []
    for quality in (30, 75, 95):
        [content] = computed(copies(pixels), start().encode_jpeg(quality))
        files = content, encoded(pixels, "JPEG", quality=quality)
        ours, theirs = (np.abs(by_pillow(file, mode).astype(int) - pixels).mean() for file in files)
        assert content.startswith(b"\xff\xd8") and ours < 1.1 * theirs
        sizes.append(len(content))
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize(
    ("step", "values"),
    [
        (lambda x: start().rotate(x), [-20.5, 0.0, 75.0]),
        (lambda x: start().resize(x), [10, 25, 60]),
        (lambda x: start().center_crop([x, 12]), [4, 9, 50]),
        (lambda x: start().crop(x, 2, 10, x), [1, 5, 20]),
        (lambda x: start().pad(2, fill=(x, 0, 255)), [0, 100, 200]),
        (lambda x: start().perspective(CORNERS, [[x, 3], *MOVED[1:]]), [0, 4, 9]),
        (lambda x: start().brightness(x), [0.2, 1.0, 1.6]),
        (lambda x: start().posterize(x), [1, 4, 7]),
        (lambda x: start().gaussian_blur(x, 2), [3, 5, 9]),
        (lambda x: start().invert(p=x), [0, 1, 0]),
    ],
)
def test_a_number_may_be_a_column_or_an_expression(step, values):
    rows = copies(picture(), 3, x=values)
    expected = [computed(copies(picture()), step(value))[0] for value in values]
    assert_equal_rows(computed(rows, step("x")), expected)
    assert_equal_rows(computed(rows, step(af.col("x") * 1)), expected)


def test_a_draw_as_a_parameter_is_the_draw_of_its_column():
    angle = af.random.uniform(-40, 40)
    [batch] = copies(picture(), 6).map(image=start().rotate(angle), angle=angle).batch(6)
    assert len(set(batch["angle"])) == 6
    for ours, drawn in zip(batch["image"], batch["angle"], strict=True):
        assert_close(ours, from_torch(F.rotate(to_torch(picture()), float(drawn))), *NEAREST)


@pytest.mark.parametrize("wrong", [9, None, 2.5])
def test_a_wrong_value_of_a_column_names_its_row(wrong):
    with pytest.raises(af.DataError, match="bits") as raised:
        computed(copies(picture(), 3, bits=[1, 2, wrong]), start().posterize("bits"))
    assert raised.value.row == 2


@pytest.mark.parametrize(
    ("step", "word"),
    [
        (lambda x: x.resize(0), "size"),
        (lambda x: x.resize([1, 2, 3]), "size"),
        (lambda x: x.resize(10.5), "size"),
        (lambda x: x.resize(None), "size"),
        (lambda x: x.resize([8, 8], max_size=20), "max_size"),
        (lambda x: x.resize(8, interpolation="cubic"), "bicubic"),
        (lambda x: x.rotate(8, interpolation="bicubic"), "bilinear"),
        (lambda x: x.rotate(float("nan")), "angle"),
        (lambda x: x.pad([1, 2, 3]), "padding"),
        (lambda x: x.pad(1, fill=256), "fill"),
        (lambda x: x.pad(1, padding_mode="wrap"), "symmetric"),
        (lambda x: x.random_resized_crop(8, scale=(0.9, 0.1)), "scale"),
        (lambda x: x.affine(scale=0), "scale"),
        (lambda x: x.perspective(CORNERS[:3], MOVED[:3]), "points"),
        (lambda x: x.random_flip(1.5), "p"),
        (lambda x: x.brightness(-1), "factor"),
        (lambda x: x.solarize(0.5), "255"),
        (lambda x: x.hue(0.6), "factor"),
        (lambda x: x.color_jitter(hue=0.7), "hue"),
        (lambda x: x.grayscale(2), "num_output_channels"),
        (lambda x: x.gaussian_blur(4), "odd"),
        (lambda x: x.rand_augment(magnitude=31), "magnitude"),
        (lambda x: x.auto_augment("mnist"), "svhn"),
        (lambda x: x.normalize(0.5, 0), "std"),
        (lambda x: x.normalize(124, 58), "255"),
        (lambda x: x.normalize("mean", 1), "constants"),
        (lambda x: x.normalize(0.5, 1, dtype="float64"), "bfloat16"),
        (lambda x: x.normalize(0.5, 1).random_flip(), "normalize"),
        (lambda x: x.encode_jpeg(101), "quality"),
    ],
)
def test_a_wrong_constant_fails_at_its_method(step, word):
    with pytest.raises(af.InvalidError, match=rf"{word}\b"):
        step(start())


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: start().resize(True), "size"),
        (lambda: start().resize({8, 9}), "size"),
        (lambda: start().resize([[8, 9]]), "size"),
        (lambda: start().resize(8, interpolation=InterpolationMode.BICUBIC), "interpolation"),
        (lambda: start().rotate(8, expand="no"), "expand"),
        (lambda: af.image.decode(b"\x89PNG"), "column"),
        (lambda: af.image.decode("image", boxes=[[0, 0, 1, 1]]), "boxes"),
        (lambda: af.image.decode("image", boxes="boxes", per_box=[af.col("labels")]), "per_box"),
    ],
)
def test_a_wrong_kind_of_object_is_a_type_error(make, word):
    with pytest.raises(af.ArgumentTypeError, match=word):
        make()


@pytest.mark.parametrize(
    "chain",
    [
        lambda: start().random_crop(60),
        lambda: start().normalize([0.5, 0.5], [1, 1]),
        lambda: start().pad(1, fill=(1, 2)),
    ],
)
def test_a_step_that_does_not_suit_the_image_is_an_error(chain):
    with pytest.raises((af.InvalidError, af.DataError)):
        computed(copies(picture()), chain())
