"""The GPU's operators give the CPU's results from the same draws."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from support import MEAN, STD, assert_as_on_the_cpu, assert_same, downloaded, image, pictures

CORNERS = [(0, 0), (25, 0), (25, 20), (0, 20)]
EXACT = {
    "flips": lambda x: x.horizontal_flip().random_vertical_flip().random_flip().vertical_flip(p=0.5),
    "crop": lambda x: x.crop(af.col("label") - 2, 20, 9, 11),
    "center_crop": lambda x: x.center_crop((30, 7)),
    "random_crop": lambda x: x.random_crop((24, 12), padding=(1, 3), fill=77),
    "pad_if_needed": lambda x: x.random_crop(30, pad_if_needed=True, padding_mode="edge"),
    "reflect": lambda x: x.pad((60, 1, 2, 50), padding_mode="reflect"),
    "symmetric": lambda x: x.pad(45, padding_mode="symmetric"),
    "crop_sometimes": lambda x: x.random_crop((21, 26), padding=4, p=0.5),
    "nearest": lambda x: x.resize((9, 40), interpolation="nearest"),
    "nearest_exact": lambda x: x.random_resized_crop(17, interpolation="nearest_exact"),
    "rotate": lambda x: x.rotate(af.random.uniform(-180, 180), fill=9, p=0.7),
    "rotate_smoothly": lambda x: x.random_rotation(40, interpolation="bilinear", fill=200),
    "affine": lambda x: x.affine(angle=20, translate=(3, -2), scale=1.3, shear=(5, 10), interpolation="bilinear"),
    "random_affine": lambda x: x.random_affine(30, translate=(0.2, 0.2), scale=(0.5, 2), shear=15),
    "perspective": lambda x: x.perspective(CORNERS, [(3, 2), (20, 4), (24, 18), (1, 15)]).random_perspective(),
    "many": lambda x: x.pad(5).rotate(10).crop(1, 2, 9, 9).random_flip().pad(9).random_rotation(50),
    "normalize": lambda x: x.normalize(0.4, 0.3),
    "channels_last": lambda x: x.random_flip().normalize(0.4, 0.3, layout="HWC"),
    "half": lambda x: x.normalize(0.5, 0.001, dtype="float16"),
    "tiny_halves": lambda x: x.normalize(0.5, 9000, dtype="float16"),
    "huge_halves": lambda x: x.normalize(0.5, 0.000005, dtype="float16"),
}
COLOURS = {
    "brightness": lambda x: x.brightness(af.random.uniform(0, 3), p=0.7),
    "contrast": lambda x: x.contrast(af.random.uniform(0, 3), p=0.7),
    "saturation": lambda x: x.saturation(af.random.uniform(0, 3)),
    "hue": lambda x: x.hue(af.random.uniform(-0.5, 0.5)),
    "color_jitter": lambda x: x.color_jitter(0.5, 0.5, 0.5, 0.2, p=0.8),
    "some_jitter": lambda x: x.color_jitter(contrast=0.5, hue=0.1).random_flip(),
}


def after_upload(rows, **columns):
    return lambda moved: moved(rows.shuffle(4).batch(5)).map(**columns)


@pytest.mark.parametrize("channels", [0, 1, 3, 4])
@pytest.mark.parametrize("name", EXACT)
def test_exact_steps(driver, name, channels):
    assert_as_on_the_cpu(driver, after_upload(pictures(channels=channels), image=EXACT[name](image())))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", COLOURS)
def test_colours_are_exact(driver, name, channels):
    assert_as_on_the_cpu(driver, after_upload(pictures(channels=channels), image=COLOURS[name](image())))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("interpolation", "levels"), [("bilinear", 1), ("bicubic", 2), ("lanczos", 2)])
@pytest.mark.parametrize("size", [(7, 9), (50, 33), (21, 5), 16])
def test_resizing_is_within_its_tolerance(driver, size, interpolation, levels, channels):
    resized = image().resize(size, interpolation=interpolation)
    cropped = image().random_resized_crop(size, interpolation=interpolation)
    pipeline = after_upload(pictures(channels=channels), resized=resized, cropped=cropped)
    assert_as_on_the_cpu(driver, pipeline, tolerance=levels)


def test_a_training_recipe_with_statistics_for_each_channel(driver):
    steps = image().random_resized_crop(16).random_flip().normalize(MEAN, STD)
    assert_as_on_the_cpu(driver, after_upload(pictures(), image=steps), tolerance=1.001 / 255 / min(STD))


def test_bfloat16_has_the_cpus_bits(driver):
    pipeline = after_upload(pictures(), image=image().normalize(MEAN, STD, dtype="bfloat16"))
    batch = pipeline(lambda batches: batches.to_device("cuda")).loader().batch_at(0)
    expected = pipeline(lambda batches: batches).loader("arrow").batch_at(0)["image"].to_numpy_ndarray()
    assert batch["image"].dtype == "bfloat16"
    assert_same(downloaded(driver, [batch["image"]]), [expected])


@pytest.mark.parametrize("mixing", [af.image.mixup, af.image.cutmix, af.image.mixup_or_cutmix])
@pytest.mark.parametrize(
    "steps",
    [
        lambda x: x.random_flip(),
        lambda x: x.normalize(MEAN, STD),
        lambda x: x.normalize(MEAN, STD, layout="HWC", dtype="float16"),
    ],
)
def test_mixing(driver, mixing, steps):
    def pipeline(moved):
        batches = moved(pictures(41).map(image=steps(image())).shuffle().batch(4))
        mixed = mixing("image", "label", num_classes=5, smoothing=0.1, p=0.8)
        return batches.map(mixed=mixed, hot=af.image.one_hot("label", 6)).select("mixed", "hot").unnest("mixed")

    assert_as_on_the_cpu(driver, pipeline, tolerance=1e-7)


def test_a_wrong_label_or_parameter_names_its_row():
    batches = pictures().batch(6).to_device("cuda")
    with pytest.raises(af.DataError, match=r"row 3.*a label must be from 0 to 2, not 3"):
        list(batches.map(label=af.image.one_hot("label", 3)).loader())
    with pytest.raises(af.DataError, match=r'row 0, column "image": factor of brightness must be'):
        list(batches.map(image=image().brightness(af.col("label") - 1)).loader())


def extremes(name):
    if name == "bool":
        return np.array([True, False, True])
    if name.startswith("float"):
        own = np.finfo(name)
        return np.array([own.min, own.max, own.smallest_subnormal, -own.tiny, -0.0, 1.5, np.inf, np.nan], name)
    return np.array([np.iinfo(name).min, np.iinfo(name).max, 0, 1, 77], name)


TYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
TYPES += ["float16", "float32", "float64"]


@pytest.mark.parametrize("source", TYPES)
def test_casts_that_cannot_fail_run_and_the_others_are_refused(driver, source):
    values = extremes(source)
    batches = af.from_dict({"n": values}).batch(8).to_device("cuda")
    for target in TYPES[source != "bool" :]:
        only_rounds = values.dtype.kind in "iu" and target in ("float32", "float64")
        if np.can_cast(source, target) or only_rounds:
            assert_same(downloaded(driver, batches.cast(n=target).loader()), [{"n": values.astype(target)}])
        else:
            with pytest.raises(af.InvalidError, match="only widens numbers; move it before to_device"):
                batches.cast(n=target)


@pytest.mark.parametrize("pad", [None, {"ids": 1}])
def test_lists_and_tensors_are_widened(driver, pad):
    ids = pa.array([list(range(row)) for row in range(12)], pa.list_(pa.uint16()))
    rows = af.from_dict({"ids": ids, "image": np.arange(72, dtype=np.uint8).reshape(12, 2, 3)})
    assert_as_on_the_cpu(driver, lambda moved: moved(rows.batch(5, pad=pad)).cast(ids="int64", image="float32"))


@pytest.mark.parametrize(
    "between",
    [
        lambda rows: rows,
        lambda rows: rows.filter("label > 0").shuffle(1).rename(image="x").rename(x="image"),
        lambda rows: rows.shuffle(1).limit(9).repeat(2),
        lambda rows: rows.sample(20, weights="label", replace=True),
        lambda rows: rows.split([0.7, 0.3], stratify="label")[0],
    ],
)
def test_a_last_normalize_moves_after_the_upload(driver, between):
    batches = between(pictures().map(image=image().random_crop(16).normalize(MEAN, STD))).batch(4)
    assert "image: upload uint8, then normalize" in batches.to_device("cuda").explain()
    assert_as_on_the_cpu(driver, lambda moved: moved(batches))


def test_bytes_cross_the_bus_once_for_two_views(driver, stand_in):
    views = {name: image().random_crop(60).normalize(MEAN, STD) for name in ("first", "second")}
    batches = pictures(16, 64, 64).batch(16).to_device("cuda").map(**views).select("first", "second")
    assert [batch["first"].shape for batch in batches.loader()] == [(16, 3, 60, 60)]
    assert 1 <= stand_in.count("uploaded bytes") / (16 * 64 * 64 * 3) < 1.05


@pytest.mark.parametrize(
    "batches",
    [
        pictures().map(image=image().normalize(MEAN, STD).random_erasing()).batch(4),
        pictures().map(image=image().normalize(MEAN, STD)).cache().batch(4),
        pictures()
        .map(image=image().normalize(MEAN, STD))
        .batch(4)
        .map(mixed=af.image.mixup("image", "label", num_classes=5)),
    ],
)
def test_a_normalize_that_is_not_last_stays(driver, batches):
    assert "image: upload float32" in batches.to_device("cuda").explain()
    assert_as_on_the_cpu(driver, lambda moved: moved(batches))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gaussian_blur cannot", lambda batches: batches.map(image=image().random_flip().gaussian_blur(3))),
        ("random_erasing cannot", lambda batches: batches.map(image=image().normalize(0, 1).random_erasing())),
        ("encode_png cannot", lambda batches: batches.map(image=image().encode_png())),
        ("decode cannot", lambda batches: batches.map(image=af.image.decode("file").resize((4, 4)))),
        ("resize gives images of unequal", lambda batches: batches.map(image=image().resize(9, p=0.5))),
        (r"label \+ 1 cannot", lambda batches: batches.map(label="label + 1")),
        ("abs cannot", lambda batches: batches.map(label="abs(label)")),
        ("lambda.* cannot", lambda batches: batches.map(lambda row: {"label": 0})),
    ],
)
def test_any_other_operator_is_refused_by_name(name, change):
    batches = pictures().map(file=image().encode_png()).batch(4).to_device("cuda")
    with pytest.raises(af.InvalidError, match=f"{name}.*move it before to_device"):
        change(batches)
