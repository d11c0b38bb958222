"""Contact sheets, from Python and from the command line, and thumbnails in a notebook."""

import base64
import re

import arrowfeed as af
import numpy as np
import PIL.Image
import pytest
from image_support import MEAN, STD, by_pillow, encoded, save
from project.test_command_line import failure, output_of
from support import numbers

COLOURS = [(200, 30, 40), (20, 180, 60), (50, 70, 220), (230, 210, 10), (120, 10, 160)]


@pytest.fixture
def photos(tmp_path):
    """A folder with a plain picture of each colour, twice as wide as high."""
    for row, colour in enumerate(COLOURS):
        save(tmp_path / f"photos/{row}.png", encoded(np.full((20, 40, 3), colour, np.uint8)))
    return af.open(tmp_path / "photos")


def areas(path, colours=COLOURS, most=2):
    """How many pixels of the sheet have each colour."""
    sheet = by_pillow(path.read_bytes()).astype(int)
    return [int((np.abs(sheet - colour).max(axis=-1) <= most).sum()) for colour in colours]


@pytest.mark.parametrize(
    "chain",
    [
        lambda x: af.col("image"),
        lambda x: x,
        lambda x: x.normalize(MEAN, STD),
        lambda x: x.resize([10, 20]).normalize(MEAN, STD, layout="HWC", dtype="bfloat16"),
    ],
    ids=["files", "pixels", "normalised", "bfloat16"],
)
def test_a_sheet_shows_the_first_rows_in_their_own_colours_and_shape(photos, tmp_path, chain):
    rows = photos.map(image=chain(af.image.decode("image")))
    for shown in (rows, rows.batch(2)):
        shown.preview(tmp_path / "sheet.png", rows=3, size=32)
        assert areas(tmp_path / "sheet.png") == [32 * 16] * 3 + [0, 0]


def test_the_extension_chooses_the_format_and_column_the_images(photos, tmp_path):
    rows = photos.map(negative=af.image.decode("image").invert())
    rows.preview(tmp_path / "new/sheet.jpg", column="negative", size=64)
    assert PIL.Image.open(tmp_path / "new/sheet.jpg").format == "JPEG"
    assert min(areas(tmp_path / "new/sheet.jpg", 255 - np.array(COLOURS), most=10)) > 64 * 32 / 2


@pytest.mark.parametrize("form", ["xyxy", "xywh"])
@pytest.mark.parametrize("unnested", [False, True])
def test_boxes_and_masks_are_drawn_where_they_are(tmp_path, unnested, form):
    mask = np.zeros((1, 1, 64, 64), np.uint8)
    mask[..., 20:30, 44:52] = 1
    box = [40, 10, 60, 40] if form == "xyxy" else [40, 10, 20, 30]
    rows = af.from_dict({"image": np.full((1, 64, 64, 3), 77, np.uint8), "boxes": [[box]], "masks": mask})
    chain = af.image.from_array("image", boxes="boxes", box_format=form, masks="masks").horizontal_flip()
    rows = rows.map(sample=chain).select("sample")
    (rows.unnest("sample") if unnested else rows).preview(tmp_path / "sheet.png", size=64)
    is_plain = (by_pillow((tmp_path / "sheet.png").read_bytes()) == 77).all(axis=-1)
    top, left = np.argwhere(is_plain).min(axis=0)
    is_drawn = ~is_plain[top : top + 64, left : left + 64]
    y, x = is_drawn.nonzero()
    np.testing.assert_allclose([x.min(), y.min(), x.max() + 1, y.max() + 1], [4, 10, 24, 40], atol=2)
    assert is_drawn[20:30, 12:20].all() and not is_drawn[32:36, 12:20].any()


def test_what_cannot_be_previewed(photos, tmp_path):
    with pytest.raises(af.InvalidError, match="image"):
        numbers(3).preview(tmp_path / "sheet.png")
    with pytest.raises(af.ColumnError, match="picture"):
        photos.preview(tmp_path / "sheet.png", column="picture")
    with pytest.raises(af.InvalidError, match="(?i)png"):
        photos.preview(tmp_path / "sheet.pdf")
    with pytest.raises(af.InvalidError, match="rows"):
        photos.preview(tmp_path / "sheet.png", rows=0)
    assert not list(tmp_path.glob("sheet*"))


def test_the_command(photos, tmp_path):
    folder, sheet, same = tmp_path / "photos", tmp_path / "sheet.png", tmp_path / "same.png"
    text = "image_random_rotation(image_decode(image), 45)"
    output_of("preview", folder, "-o", sheet, "--rows", 2, "--seed", 3, "--size", 48, "--image", text)
    photos.shuffle(3).map(image=text).preview(same, rows=2, size=48)
    assert np.count_nonzero(areas(sheet)) == 2 and sheet.read_bytes() == same.read_bytes()
    assert "image_blur" in failure("preview", folder, "-o", sheet, "--image", "image_blur(image)")
    (folder / "empty.png").touch()
    assert "empty.png" in failure("preview", folder, "-o", sheet)


def thumbnails(dataset):
    found = re.findall(r'<img [^>]*src="data:image/\w+;base64,([^"]+)"', dataset._repr_html_())
    return [by_pillow(base64.b64decode(text)) for text in found]


def test_a_notebook_shows_thumbnails(photos):
    for rows in (photos, photos.map(image=af.image.decode("image").random_flip().normalize(MEAN, STD))):
        np.testing.assert_allclose([each.mean(axis=(0, 1)) for each in thumbnails(rows)], COLOURS, atol=4)


def test_a_notebook_survives_a_bad_file(photos, tmp_path):
    save(tmp_path / "photos/1.png", b"<b>no picture</b>")
    rows = af.open(tmp_path / "photos")
    assert len(thumbnails(rows)) == 4 and "<b>no" not in rows._repr_html_()
    assert "path" in rows.map(image=af.image.decode("image"))._repr_html_()
