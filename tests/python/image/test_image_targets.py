"""Masks, boxes and their items stay with their pixels, however they are stored."""

import json

import arrowfeed as af
import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from plan_support import noise, written


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_file_is_turned_with_its_image(orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    file = written(PIL.Image.fromarray(noise(4, 6)).save, "PNG", exif=exif)
    rows = af.from_dict({"i": [file], "m": [file]})
    sample = rows.map(sample=af.image.decode("i", exif=True, masks="m"))[0]["sample"]
    np.testing.assert_array_equal(sample["masks"], np.asarray(sample["image"])[..., 0])


def test_a_null_box_is_not_made_of_what_lies_under_it():
    inner = pa.FixedSizeListArray.from_arrays(pa.array([0.0, 0, 2, 2, 1, 1, 5, 5]), 4, mask=pa.array([False, True]))
    rows = af.from_dict({"i": noise(1, 8, 8, 3), "boxes": pa.ListArray.from_arrays([0, 2], inner)})
    with pytest.raises(af.DataError, match="null"):
        rows.map(sample=af.image.from_array("i", boxes="boxes")).to_arrow()


def test_the_items_of_boxes_may_be_a_tensor():
    rows = af.from_dict({"i": noise(1, 8, 8, 3), "boxes": [[[0.0, 0, 2, 2], [1, 1, 5, 5]]], "kind": np.array([[4, 5]])})
    sample = rows.map(sample=af.image.from_array("i", boxes="boxes", per_box=["kind"]))[0]["sample"]
    assert list(sample["kind"]) == [4, 5]


def test_a_folder_of_masks_is_not_taken_for_the_pictures_of_a_coco_file(tmp_path):
    for folder in ("annotations", "images"):
        (tmp_path / folder).mkdir()
        PIL.Image.fromarray(noise(4, 6)).save(tmp_path / folder / "0.png")
    content = {"images": [{"id": 0, "file_name": "0.png"}], "annotations": [], "categories": []}
    (tmp_path / "annotations.json").write_text(json.dumps(content))
    with pytest.raises(af.InvalidError, match="pass images="):
        af.open(tmp_path / "annotations.json")
    assert "images" in af.open(tmp_path / "annotations.json", images=tmp_path / "images")[0]["path"]
