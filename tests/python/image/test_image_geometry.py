"""Resizing at hard edges, and boxes under warps so steep that the horizon crosses them."""

import arrowfeed as af
import numpy as np
import PIL.Image
import pytest


def first(rows, chain):
    return rows.map(result=chain).select("result").batch(len(rows)).loader().batch_at(0)["result"]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(51, 68), (160, 210), (30, 200), (150, 20), (75, 40), (11, 99)], ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_hard_edges_are_resized_as_by_pillow(interpolation, size, mode):
    blocks = np.random.default_rng(0).integers(0, 2, (25, 33, len(mode)), np.uint8) * 255
    pixels = blocks.repeat(3, axis=0).repeat(3, axis=1)
    [ours] = first(
        af.from_dict({"image": pixels[None]}), af.image.from_array("image").resize(size, interpolation=interpolation)
    )
    # Each pass clips, so their order shows. torchvision takes the width first, and Pillow 13 chooses by the sizes.
    (height, width), resampling = size, PIL.Image.Resampling[interpolation.upper()]
    theirs = PIL.Image.fromarray(pixels.squeeze()).resize((width, 75), resampling).resize((width, height), resampling)
    assert np.abs(ours.astype(int) - np.atleast_3d(theirs)).max() <= 2


SIDE = 96
CORNERS = [[0, 0], [SIDE, 0], [SIDE, SIDE], [0, SIDE]]
TRAPEZOID = [[38, 40], [58, 40], [SIDE, SIDE], [0, SIDE]]
BOXES = [[40, 0, 56, 90], [20, 10, 50, 70], [44, 50, 60, 80], [0, 0, SIDE, SIDE], [42, 20, 54, 60], [0, 0, 10, 10]]


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("box", BOXES, ids=str)
def test_a_box_that_crosses_the_horizon_is_around_its_mask(box, turns):
    """The trapezoid's sides meet within the image, so stretching it to a square puts the horizon at y = 25."""
    points, corners = np.array(TRAPEZOID), np.reshape(box, (2, 2))
    for _ in range(turns):
        points, corners = (np.stack([SIDE - own[:, 1], own[:, 0]], axis=1) for own in (points, corners))
    (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[top:bottom, left:right] = 1
    columns = {"image": np.zeros((1, SIDE, SIDE, 3), np.uint8), "boxes": np.float32([[[left, top, right, bottom]]])}
    rows = af.from_dict(columns | {"masks": mask[None]})
    chain = af.image.from_array("image", boxes="boxes", masks="masks")
    result = first(rows, chain.perspective(np.roll(points, turns, axis=0).tolist(), CORNERS))
    ys, xs = np.nonzero(np.squeeze(result["masks"][0]))
    around = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]] if len(xs) else np.zeros((0, 4))
    np.testing.assert_allclose(result["boxes"][0], around, atol=1.5)


def test_boxes_hold_their_masks_under_the_steepest_random_perspective():
    count, mask = 200, np.zeros((SIDE, SIDE), np.uint8)
    mask[4:60, 10:80] = 1
    rows = af.from_dict(
        {
            "image": np.zeros((count, SIDE, SIDE, 1), np.uint8),
            "boxes": np.float32([[[10, 4, 80, 60]]] * count),
            "masks": np.stack([mask] * count),
        }
    )
    result = first(rows, af.image.from_array("image", boxes="boxes", masks="masks").random_perspective(1.0, p=1.0))
    for boxes, warped in zip(result["boxes"], result["masks"], strict=True):
        ys, xs = np.nonzero(np.squeeze(warped))
        if len(xs) > 20:
            [[left, top, right, bottom]] = boxes
            assert left - 1 <= xs.min() and top - 1 <= ys.min() and xs.max() <= right and ys.max() <= bottom
