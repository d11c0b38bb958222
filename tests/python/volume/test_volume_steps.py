"""Steps on volumes against NumPy and PyTorch, with labels that follow."""

import json

import arrowfeed as af
import numpy as np
import pytest
import torch
from image_support import assert_equal_rows, assert_share, computed, one_thread  # noqa: F401
from plans.test_golden import GOLDEN

SHAPE = (5, 6, 7)
COUNTING = np.arange(1, 211, dtype=np.int16).reshape(SHAPE)
NOISE = np.random.default_rng(0).normal(50, 20, (3, *SHAPE)).astype(np.float32)
GEOMETRY = {
    "crop": (lambda x: x.crop([1, 2, 3], [2, 3, 4]), lambda a: a[1:3, 2:5, 3:7]),
    "crop the last axes": (lambda x: x.crop([1, 2], [3, 2]), lambda a: a[:, 1:4, 2:4]),
    "crop named axes": (lambda x: x.crop([1, 2], [3, 2], axes=[-1, 0]), lambda a: a[2:4, :, 1:4]),
    "crop outside": (lambda x: x.crop([-1, 4, 0], 4), lambda a: np.pad(a, 2)[1:5, 6:10, 2:6]),
    "center_crop": (lambda x: x.center_crop([2, 9, 3]), lambda a: np.pad(a[1:3, :, 2:5], [(0, 0), (1, 2), (0, 0)])),
    "pad": (lambda x: x.pad(2), lambda a: np.pad(a, 2)),
    "pad a pair": (lambda x: x.pad((1, 2)), lambda a: np.pad(a, (1, 2))),
    "edge": (
        lambda x: x.pad([(1, 0), (0, 2), (3, 1)], mode="edge"),
        lambda a: np.pad(a, [(1, 0), (0, 2), (3, 1)], "edge"),
    ),
    "reflect": (lambda x: x.pad(13, mode="reflect"), lambda a: np.pad(a, 13, "reflect")),
    "symmetric": (lambda x: x.pad(13, mode="symmetric"), lambda a: np.pad(a, 13, "symmetric")),
    "flip": (lambda x: x.flip([0, -1]), lambda a: a[::-1, :, ::-1]),
    "transpose": (lambda x: x.transpose([2, 0, 1]), lambda a: a.transpose(2, 0, 1)),
    "nearest": (
        lambda x: x.resize([9, 4, 7], interpolation="nearest"),
        lambda a: by_torch(a, [9, 4, 7], "nearest-exact"),
    ),
    "many": (
        lambda x: x.flip(1).transpose([1, 2, 0]).crop(1, 3).pad(1, mode="edge").flip(2),
        lambda a: np.pad(a[:, ::-1].transpose(1, 2, 0)[1:4, 1:4, 1:4], 1, "edge")[..., ::-1],
    ),
}

pytestmark = pytest.mark.usefixtures("one_thread")


def by_torch(array, size, mode, **options):
    made = torch.nn.functional.interpolate(torch.tensor(array).double()[None, None], size, mode=mode, **options)
    return (made.round() if array.dtype.kind in "iu" else made)[0, 0].numpy().astype(array.dtype)


def start(**options):
    return af.volume.from_array("volume", **options)


def copies(volume, count=1, **others):
    return af.from_dict({name: np.stack([own] * count) for name, own in {"volume": volume, **others}.items()})


def changed(volume, chain):
    return computed(copies(volume), chain)[0]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32", "float64"])
@pytest.mark.parametrize("case", GEOMETRY)
def test_geometry_moves_the_volume_and_its_labels(case, dtype):
    steps, reference = GEOMETRY[case]
    volume = COUNTING.astype(dtype)
    made = computed(copies(volume, 2, labels=COUNTING), steps(start(labels="labels")))
    assert_equal_rows([*made["volume"], *made["labels"]], [reference(volume)] * 2 + [reference(COUNTING)] * 2)


@pytest.mark.parametrize("axis", [0, -1])
def test_steps_pass_over_the_channels_which_labels_may_lack(axis):
    rows = copies(np.stack([COUNTING, -COUNTING], axis), 8, labels=COUNTING, one=np.expand_dims(COUNTING, axis))
    for labels in ("labels", "one"):
        chain = start(labels=labels, channel_axis=axis).random_crop(4).random_flip().pad(1).transpose([3, 1, 2, 0])
        made = computed(rows, chain)
        first, second = np.moveaxis(made["volume"], 1 if axis else -1, 0)
        assert_equal_rows([first, -second], [made["labels"].reshape(8, 6, 6, 6)] * 2)


def test_the_fill_is_for_the_volume_alone():
    made = computed(copies(COUNTING, labels=COUNTING), start(labels="labels").pad(1, fill=-1000))
    assert_equal_rows(
        [*made["volume"], *made["labels"]], [np.pad(COUNTING, 1, constant_values=own) for own in (-1000, 0)]
    )


@pytest.mark.parametrize("size", [[3], [20], [4, 11], [1, 2], [9, 4, 12], [2, 6, 3]])
@pytest.mark.parametrize(("dtype", "most"), [("float32", 1e-4), ("float64", 1e-10), ("int16", 1)])
def test_resize_is_torchs_interpolate(size, dtype, most):
    volume = NOISE[(0,) * (4 - len(size))].astype(dtype)
    labels = (volume % 7).astype(np.uint8)
    made = computed(copies(volume, labels=labels), start(labels="labels").resize(size))
    expected = by_torch(volume, size, ["linear", "bilinear", "trilinear"][len(size) - 1])
    np.testing.assert_allclose(made["volume"][0], expected, rtol=0, atol=most, strict=True)
    assert_equal_rows(made["labels"], [by_torch(labels, size, "nearest-exact")])


def test_antialiasing_is_torchs():
    expected = by_torch(NOISE[0, 0], [2, 9], "bilinear", antialias=True)
    np.testing.assert_allclose(changed(NOISE[0, 0], start().resize([2, 9], antialias=True)), expected, atol=1e-4)


def test_cast_rounds():
    values = np.float32([-0.4, 0.5, 1.5, 254.6, 255.4])
    assert_equal_rows([changed(values, start().cast(np.uint8))], [np.uint8([0, 0, 2, 255, 255])])
    assert_equal_rows([changed(COUNTING, start().clip(max=127).cast("int8"))], [COUNTING.clip(max=127).astype(np.int8)])
    values = np.float64([0.1, np.inf, np.nan])
    assert_equal_rows([changed(values, start().cast("float16"))], [values.astype(np.float16)])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float32(-3), "uint8"),
        (np.float32(255.6), "uint8"),
        (np.float32(np.nan), "int16"),
        (np.float32(np.inf), "int32"),
        (np.int16(128), "int8"),
        (np.int16(-1), "uint16"),
        (np.int32(70_000), "float16"),
        (np.float64(1e39), "float32"),
    ],
    ids=str,
)
def test_cast_refuses_a_value_out_of_range(value, dtype):
    with pytest.raises(af.DataError, match=f"does not fit {dtype}; clip first"):
        changed(np.array([0, value], value.dtype), start().cast(dtype))


def test_clip_keeps_the_type():
    values = np.float32([-3, 0.5, 1.5, 254.6, 1e9, np.nan])
    for own in (values, COUNTING):
        assert_equal_rows(
            [changed(own, start().clip(1, 99)), changed(own, start().clip(max=9))], [own.clip(1, 99), own.clip(max=9)]
        )


def test_normalize():
    def standard(values, axes=None):
        return (values - values.mean(axes, keepdims=True)) / values.std(axes, keepdims=True)

    last, sparse = np.moveaxis(NOISE, 0, -1), NOISE * (NOISE > 50)
    without_zeros = np.zeros_like(sparse)
    without_zeros[sparse != 0] = standard(sparse[sparse != 0])
    for volume, chain, expected in [
        (COUNTING, start().normalize(), standard(COUNTING)),
        (NOISE, start(channel_axis=0).normalize(), standard(NOISE, (1, 2, 3))),
        (last, start(channel_axis=-1).normalize([1, 2, 3], 4), (last - [1, 2, 3]) / 4),
        (sparse, start().normalize(nonzero=True), without_zeros),
        (np.ones(SHAPE), start().normalize(), np.zeros(SHAPE)),
    ]:
        np.testing.assert_allclose(changed(volume, chain), expected.astype(np.float32), atol=1e-5, strict=True)


def test_a_random_crop_comes_from_anywhere():
    crops = computed(copies(COUNTING, 600), start().random_crop([4, 4, 4]))
    corners = [np.unravel_index(crop[0, 0, 0] - 1, SHAPE) for crop in crops]
    assert_equal_rows(crops, [COUNTING[z : z + 4, y : y + 4, x : x + 4] for z, y, x in corners])
    assert set(corners) == set(np.ndindex(2, 3, 4))
    assert_share([x == 3 for _, _, x in corners], 1 / 4)


def test_a_share_of_crops_holds_the_foreground():
    labels = np.zeros(SHAPE, np.uint8)
    chain = start(labels="labels").random_crop(2, foreground=0.4)
    assert not computed(copies(COUNTING, 20, labels=labels), chain)["labels"].any()
    labels[4, 0, 6] = 3
    assert_share(computed(copies(COUNTING, 600, labels=labels), chain)["labels"].any(axis=(1, 2, 3)), 0.4 + 0.6 / 120)


def test_each_axis_flips_by_a_draw_of_its_own():
    firsts = computed(copies(COUNTING, 600), start().random_flip([0, 2], p=0.3))[:, 0, 0, 0]
    z, y, x = np.array(np.unravel_index(firsts - 1, SHAPE)) > 0
    assert not y.any()
    for hits, chance in ((z, 0.3), (x, 0.3), (z & x, 0.09)):
        assert_share(hits, chance)


def test_the_draws_are_those_of_earlier_releases():
    rows = copies(COUNTING, 8, labels=(COUNTING % 31 == 0).astype(np.uint8))
    chains = {
        "random_crop": start(labels="labels").random_crop(2),
        "foreground": start(labels="labels").random_crop(2, foreground=0.5),
        "random_flip": start(labels="labels").random_flip(),
        "p": start(labels="labels").flip(0, p=0.5),
    }
    drawn = {
        name: [computed(rows, own, epoch)["volume"][:, 0, 0, 0].tolist() for epoch in (0, 1)]
        for name, own in chains.items()
    }
    assert drawn == json.loads((GOLDEN / "volumes.json").read_text())


def test_sql_equals_python():
    rows = copies(COUNTING, 6, labels=COUNTING)
    text = "volume_random_crop(volume_from_array(volume, labels => labels), [3, 4], foreground => 0.5)"
    made = computed(rows, f"volume_normalize(volume_random_flip(volume_resize({text}, 5)))")
    expected = computed(
        rows, start(labels="labels").random_crop([3, 4], foreground=0.5).resize(5).random_flip().normalize()
    )
    assert_equal_rows(list(made.values()), list(expected.values()))


def test_nested_lists_nulls_and_parameters_from_columns():
    rows = af.from_dict({"volume": [[[1, 2], [3, 4]], None, [[5, 6, 7]]], "width": [1, 1, 2]})
    made = rows.map(x=start().flip(1).crop(0, "width", axes=1))
    assert [row["x"] for row in made] == [[[2], [4]], None, [[7, 6]]]


@pytest.mark.parametrize("shape", [(4, 6, 7), (5, 6, 8)])
@pytest.mark.parametrize("steps", [lambda x: x, lambda x: x.random_crop([2, 2]), lambda x: x.resize(SHAPE)])
def test_labels_of_another_shape_are_a_bad_row(shape, steps):
    with pytest.raises(af.DataError, match=r"row 0.*labels have the shape"):
        computed(copies(COUNTING, labels=np.zeros(shape, np.uint8)), steps(start(labels="labels")))


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        (lambda: start().flip(3), "no axis 3"),
        (lambda: start().flip([0, -3]), "twice"),
        (lambda: start().center_crop([1, 2, 3, 4]), "4 axes"),
        (lambda: start().transpose([1, 0]), "each of the 3 axes"),
        (lambda: start().pad([1, 2, 3]), "pair"),
        (lambda: start().pad(1, fill=0.5), "int16"),
        (lambda: start().pad(10**6), "too large"),
        (lambda: start().clip(2, 1), "at most"),
        (lambda: start().normalize([1, 2]), "channel_axis"),
        (lambda: start().random_crop(2, foreground=0.5), "needs labels"),
        (lambda: af.volume.decode("volume"), "from_array"),
    ],
)
def test_a_mistake_fails_before_any_row_is_read(chain, words):
    with pytest.raises(af.InvalidError, match=words):
        copies(COUNTING).map(x=chain())


def test_negative_zero_is_background():
    labels = np.full((8, 16, 16), -0.0, np.float32)
    labels[:, 3, 12] = 1
    patch = af.volume.from_array("ct", labels="mask").random_crop(4, foreground=1)
    rows = af.from_dict({"ct": labels, "mask": labels}).map(patch=patch)
    assert [np.sum(row["patch"]["labels"]) for row in rows] == [1] * 8
