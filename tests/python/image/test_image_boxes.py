"""Boxes and masks follow the geometry as torchvision's `tv_tensors` do."""

import io
import json

import arrowfeed as af
import numpy as np
import PIL.Image
import pyarrow as pa
import pycocotools.mask
import pytest
import torch
from image_support import (
    assert_alike,
    assert_close,
    assert_equal_rows,
    computed,
    copies,
    encoded,
    one_thread,  # noqa: F401
    picture,
    save,
    start,
    to_torch,
)
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms import v2

from image.test_image_steps import AFFINE, CORNERS, MOVED, by_torchvision, named

pytestmark = pytest.mark.usefixtures("one_thread")

BOXES = np.array([[4, 3, 20, 17], [25.5, 10.25, 48, 35], [0, 0, 50, 37], [1, 30, 6, 36], [44, 1, 49, 4]], np.float32)
LABELS = [10, 11, 12, 13, 14]

CASES = [
    ("resize", {"size": 20}),
    ("resize", {"size": [60, 31]}),
    ("crop", {"top": 8, "left": 10, "height": 20, "width": 30}),
    ("crop", {"top": -5, "left": 19, "height": 20, "width": 40}),
    ("center_crop", {"size": 21}),
    ("center_crop", {"size": [45, 58]}),
    ("pad", {"padding": [1, 2, 3, 4], "fill": 0}),
    ("horizontal_flip", {}),
    ("vertical_flip", {}),
    ("rotate", {"angle": 31}),
    ("rotate", {"angle": 90, "expand": True}),
    *(("affine", {name: value for name, value in options.items() if name != "fill"}) for options in AFFINE),
    ("perspective", {"startpoints": CORNERS, "endpoints": MOVED}),
    ("perspective", {"startpoints": MOVED, "endpoints": CORNERS}),
    ("invert", {}),
]


def filled(boxes, height=37, width=50):
    """A mask for each box."""
    masks = np.zeros((len(boxes), height, width), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, np.array(boxes, int), strict=True):
        mask[top:bottom, left:right] = 1
    return masks


def scene(count=1, boxes=BOXES, **columns):
    masks = np.repeat(filled(BOXES)[None], count, axis=0)
    return copies(picture(), count, boxes=[boxes.tolist()] * count, labels=[LABELS] * count, masks=masks, **columns)


def follow(**options):
    return start(boxes="boxes", per_box=["labels"], masks="masks", **options)


@pytest.mark.parametrize(("name", "options"), named(CASES))
def test_boxes_and_masks_move_as_in_torchvision(name, options):
    boxes = tv_tensors.BoundingBoxes(BOXES.copy(), format="XYXY", canvas_size=(37, 50))
    theirs = {"boxes": boxes, "masks": tv_tensors.Mask(filled(BOXES))}
    if name != "invert":
        theirs = {key: by_torchvision(name, options, value) for key, value in theirs.items()}
    theirs = v2.Compose([v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()])(
        theirs | {"labels": torch.tensor(LABELS)}
    )
    [plain] = computed(scene(), getattr(start(), name)(**options))
    for form in ("xyxy", "xywh", "cxcywh"):
        given = box_convert(torch.from_numpy(BOXES), "xyxy", form).numpy()
        ours = computed(scene(boxes=given), getattr(follow(box_format=form), name)(**options))
        assert list(ours) == ["image", "boxes", "labels", "masks"]
        assert ours["labels"][0].tolist() == theirs["labels"].tolist()
        assert ours["boxes"][0].dtype == np.float32
        np.testing.assert_allclose(ours["boxes"][0], box_convert(theirs["boxes"].data, "xyxy", form), atol=1e-3)
        assert_close(ours["masks"][0][..., None], theirs["masks"].numpy()[..., None], 0, 0.002)
        assert_close(ours["image"][0], plain)


@pytest.mark.parametrize(
    "chain",
    [
        lambda x: x.random_resized_crop([40, 44], scale=(0.2, 1), interpolation="nearest").random_flip(),
        lambda x: x.random_crop(30, padding=6).random_vertical_flip(),
        lambda x: x.random_zoom_out(side_range=(1, 2)).random_iou_crop().random_flip(),
        lambda x: x.random_affine(0, translate=(0.3, 0.3), scale=(0.8, 1.2)),
    ],
)
def test_pixels_boxes_and_masks_share_each_draw(chain):
    boxes = [[4, 3, 20, 17], [27, 12, 46, 33]]
    masks = filled(boxes)
    columns = {"boxes": [boxes] * 30, "labels": [[0, 1]] * 30, "masks": np.repeat(masks[None], 30, axis=0)}
    ours = computed(copies(np.ascontiguousarray(masks.transpose(1, 2, 0)), 30, **columns), chain(follow()))
    checked = 0
    for image, *targets in zip(*ours.values(), strict=True):
        for box, label, mask in zip(*targets, strict=True):
            np.testing.assert_array_equal(mask, image[..., label])
            if mask.any():
                y, x = mask.nonzero()
                np.testing.assert_allclose(box, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.01)
                checked += 1
    assert checked > 30


@pytest.mark.parametrize(
    ("name", "options"), named([("rotate", {"angle": -62, "expand": True}), ("center_crop", {"size": [44, 57]})])
)
def test_boxes_stay_on_their_pixels_where_torchvisions_slip(name, options):
    ours = computed(scene(), getattr(follow(), name)(**options))
    boxes = tv_tensors.BoundingBoxes(BOXES.copy(), format="XYXY", canvas_size=(37, 50))
    np.testing.assert_allclose(ours["boxes"][0], by_torchvision(name, options, boxes), atol=1)
    mask = by_torchvision(name, options, tv_tensors.Mask(filled(BOXES)[0])).numpy()
    middle = np.argwhere(mask).mean(axis=0)[::-1] + 0.5
    np.testing.assert_allclose(ours["boxes"][0][0].reshape(2, 2).mean(axis=0), middle, atol=0.1)


def test_the_iou_crop_has_the_distribution_of_torchvisions():
    boxes = np.delete(BOXES, 2, axis=0)

    def features(shape, kept):
        return [*shape, len(kept), *np.mean(kept, axis=0)]

    torch.manual_seed(0)
    transform = v2.Compose([v2.RandomIoUCrop(trials=8), v2.SanitizeBoundingBoxes(labels_getter=None)])
    sample = to_torch(picture(channels=1)), tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(37, 50))
    theirs = [transform(*sample) for _ in range(500)]
    rows = copies(picture(channels=1), 2000, boxes=[boxes.tolist()] * 2000)
    ours = computed(rows, start(boxes="boxes").random_iou_crop(trials=8))
    assert_alike(
        [features(image.shape[:2], kept) for image, kept in zip(ours["image"], ours["boxes"], strict=True)],
        [features(image.shape[1:], kept.numpy()) for image, kept in theirs],
        slack=1e-3,
    )


def test_the_iou_crop_ends_when_no_rectangle_can_suit():
    rows = copies(picture(), 2, boxes=[[], [[0.0, 0.0, 1.0, 1.0]]])
    ours = computed(rows, start(boxes="boxes").random_iou_crop(sampler_options=[0.9]))
    assert_equal_rows(ours["image"], [picture()] * 2)


def test_an_image_may_lose_all_its_boxes():
    ours = computed(scene(), follow().crop(100, 100, 5, 6))
    assert (ours["boxes"][0].shape, ours["labels"][0].shape, ours["masks"][0].shape) == ((0, 4), (0,), (0, 5, 6))


def test_items_of_any_type_go_with_their_boxes():
    rows = scene(names=[["a", "b", "c", "d", None]], tags=[[{"x": x} for x in range(5)]])
    row = rows.map(out=start(boxes="boxes", per_box=["names", "tags"]).crop(0, 22, 37, 28))[0]["out"]
    assert (row["names"], row["tags"]) == (["b", "c", None], [{"x": 1}, {"x": 2}, {"x": 4}])


def test_sql_takes_boxes_and_masks():
    text = "image_from_array(image, boxes => boxes, per_box => [labels], masks => masks)"
    ours, expected = (
        scene(4).map(x=x)["x"].to_pylist() for x in (f"image_random_crop({text}, 15)", follow().random_crop(15))
    )
    assert ours == expected


def test_a_file_of_classes_keeps_its_palette_indices():
    classes, file = filled(BOXES).sum(axis=0, dtype=np.uint8) * 7, io.BytesIO()
    paletted = PIL.Image.fromarray(classes)
    paletted.putpalette(picture(16, 16).tobytes())
    paletted.save(file, "PNG")
    rows = af.from_dict({"image": [encoded(picture())] * 2, "classes": [file.getvalue(), encoded(classes)]})
    ours = computed(rows, af.image.decode("image", masks="classes").resize([20, 70]).pad(2, fill=200).invert())
    theirs = v2.Compose([v2.Resize([20, 70]), v2.Pad(2)])(tv_tensors.Mask(classes))
    assert list(ours) == ["image", "masks"]
    assert_equal_rows(ours["masks"], [theirs.numpy()] * 2)


def assert_mask(ours, segmentation):
    """Run lengths are exact. Of a polygon, a pixel whose centre is within a third of a pixel of an edge may differ."""
    points = np.argwhere(ours != by_pycocotools(segmentation, *ours.shape))[:, None, ::-1] + 0.5
    if isinstance(segmentation, dict):
        assert not len(points)
        return
    rings = [np.reshape(polygon, (-1, 2)) for polygon in segmentation]
    starts, edges = np.vstack(rings), np.vstack([np.roll(ring, -1, axis=0) - ring for ring in rings])
    along = np.clip(((points - starts) * edges).sum(axis=-1) / np.maximum((edges**2).sum(axis=-1), 1e-9), 0, 1)
    assert (np.linalg.norm(points - starts - along[..., None] * edges, axis=-1).min(axis=1) < 1 / 3).all()


def by_pycocotools(segmentation, height, width):
    if isinstance(segmentation, list):
        segmentation = pycocotools.mask.merge(pycocotools.mask.frPyObjects(segmentation, height, width))
    elif isinstance(segmentation["counts"], list):
        segmentation = pycocotools.mask.frPyObjects(segmentation, height, width)
    return pycocotools.mask.decode(segmentation)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_polygons_are_filled_as_by_pycocotools(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [[rng.uniform(-5, 55, 2 * rng.integers(3, 8)).round(2).tolist() for _ in range(n)] for n in [1, 2] * 10]
    annotations = [
        {"id": id_, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "segmentation": shape}
        for id_, shape in enumerate(shapes)
    ]
    images = [{"id": 1, "file_name": "a.png", "width": 50, "height": 37}]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "thing"}]}
    save(tmp_path / "images/a.png", encoded(picture()))
    rows = af.open(save(tmp_path / "instances.json", json.dumps(content).encode()))
    [ours] = computed(rows, af.image.decode("image", boxes="boxes", masks="segmentation"))["masks"]
    for mask, shape in zip(ours, shapes, strict=True):
        assert_mask(mask, shape)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_public_coco_masks(data):
    folder = data / "detection/dali-pixelwise"
    content = json.loads((folder / "instances.json").read_text())
    chain = af.image.decode("image", boxes="boxes", per_box=["labels"], masks="segmentation")
    ours = computed(af.open(folder / "instances.json"), chain)
    for image, labels, masks in zip(content["images"], ours["labels"], ours["masks"], strict=True):
        shapes = [each["segmentation"] for each in content["annotations"] if each["image_id"] == image["id"]]
        # The source's own masks have a channel for each class.
        reference = np.array(PIL.Image.open((folder / "pixelwise_masks" / image["file_name"]).with_suffix(".png")))
        for label, mask, shape in zip(labels, masks, shapes, strict=True):
            assert_mask(mask, shape)
            stored, theirs = reference[..., label - 1] > 0, by_pycocotools(shape, *mask.shape)
            assert (mask != stored).mean() < (theirs != stored).mean() + 0.001 < 0.02


@pytest.mark.parametrize("policy", ["rand_augment", "trivial_augment", "auto_augment"])
def test_policies_refuse_boxes_and_masks(policy):
    for options in ({"boxes": "boxes"}, {"masks": "masks"}):
        with pytest.raises(af.InvalidError, match=policy):
            getattr(start(**options), policy)()


@pytest.mark.parametrize("chain", [lambda: start().random_iou_crop(), lambda: start(per_box=["labels"])])
def test_what_needs_boxes_says_so(chain):
    with pytest.raises(af.InvalidError, match="boxes"):
        chain()


@pytest.mark.parametrize(
    ("column", "values", "word"),
    [
        ("boxes", [[[0, 0, 5, 5]], [[0, 0, 5]]], "box"),
        ("boxes", [[[0, 0, 5, 5]], [[0, 0, 5, None]]], "box"),
        ("labels", [[1], [1, 2]], "labels"),
        ("masks", [np.zeros((1, 37, 50), np.uint8), np.zeros((1, 9, 50), np.uint8)], "mask"),
        ("masks", [np.zeros((1, 37, 50), np.uint8), np.zeros((2, 37, 50), np.uint8)], "mask"),
    ],
)
def test_targets_that_do_not_fit_name_their_row(column, values, word):
    columns = {"boxes": [[[0, 0, 5, 5]]] * 2, "labels": [[1]] * 2, "masks": np.zeros((2, 1, 37, 50), np.uint8)}
    with pytest.raises(af.DataError, match=word) as raised:
        computed(copies(picture(), 2, **columns | {column: values}), follow().center_crop(30))
    assert raised.value.row == 1


def test_unnested_columns_batch_as_the_struct_does():
    chain = follow().random_iou_crop().resize([16, 16]).normalize(0.5, 0.5)
    rows = scene(6).map(sample=chain).select("sample").unnest("sample")
    assert rows.schema.field("boxes").type.value_type.value_type == pa.float32()
    [flat], nested = rows.batch(6), computed(scene(6), chain)
    assert flat["image"].shape == (6, 3, 16, 16) and isinstance(flat["boxes"], af.Ragged)
    for name, values in flat.items():
        assert_equal_rows(values, nested[name])
