"""A file that cannot be decoded is named or replaced, and never becomes grey pixels."""

import struct
import zlib

import arrowfeed as af
import numpy as np
import pytest
from image_support import assert_equal_rows, computed, copies, encoded, picture, save, start
from support import write

JPEG, PNG = encoded(picture(64, 64), "JPEG"), encoded(picture(64, 64))
BAD = {
    "empty": b"",
    "text": b"<html>404 Not Found</html>",
    "cut JPEG header": JPEG[:30],
    "cut JPEG": JPEG[: len(JPEG) * 3 // 4],
    "cut PNG": PNG[: len(PNG) * 3 // 4],
}
CHAINS = {
    "whole": lambda: af.image.decode("image"),
    # The damage is below these rows, which a decoder could give without meeting it.
    "top": lambda: af.image.decode("image").crop(0, 0, 8, 8),
}


def folder(path, bad):
    for row in range(6):
        save(path / f"{row}.jpg", bad if row == 4 else encoded(picture(16, 16, seed=row), "JPEG"))
    return af.open(path)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_names_its_path_and_row(tmp_path, kind, chain):
    with pytest.raises(af.DataError, match=r"4\.jpg.*row 4|row 4.*4\.jpg") as raised:
        computed(folder(tmp_path, BAD[kind]).shuffle(1), CHAINS[chain]())
    assert (raised.value.file, raised.value.row) == (str(tmp_path / "4.jpg"), 4)


def test_bad_bytes_in_parquet_name_the_file_and_row(tmp_path):
    path = write(tmp_path / "part.parquet", {"image": [PNG, PNG, BAD["text"]]}, rows=2)
    for expression in (af.image.decode("image"), af.image.info("image")):
        with pytest.raises(af.DataError, match="part.parquet") as raised:
            computed(af.open(path).shuffle(0), expression)
        assert raised.value.row == 2


@pytest.mark.parametrize("kind", BAD)
def test_another_row_replaces_a_bad_one(tmp_path, kind):
    files = folder(tmp_path, BAD[kind])
    good, chain = files.gather([0, 1, 2, 3, 5]), af.image.decode("image").resize([8, 8]).normalize(0.5, 0.5)
    expected = dict(zip(good["path"].to_pylist(), computed(good, chain), strict=True))
    loader = files.map(image=chain).batch(6).loader(on_error="replace")
    with pytest.warns(UserWarning):
        [batch] = loader
    assert len(batch["path"]) == 6
    assert_equal_rows(batch["image"], [expected[path] for path in batch["path"]])
    [error] = loader.errors()
    assert (error["file"], error["row"]) == (str(tmp_path / "4.jpg"), 4)


def test_a_filter_a_cache_and_a_writer_skip_bad_files(tmp_path):
    files, small = folder(tmp_path / "photos", BAD["text"]), af.image.decode("image").resize(4)
    with pytest.warns(UserWarning, match=r"4\.jpg"):
        assert len(files.filter(af.image.info("image").struct["width"] > 8, on_error="skip")) == 5
    with pytest.warns(UserWarning, match=r"4\.jpg"):
        assert len(files.map(image=small).cache(on_error="skip")) == 5
    with pytest.warns(UserWarning, match=r"4\.jpg"):
        files.map(image=small.encode_jpeg()).write_parquet(tmp_path / "small.parquet", on_error="skip")
    assert len(af.open(tmp_path / "small.parquet")) == 5


def claiming(side):
    """Small files whose headers claim a square of this side."""
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    frame, bmp = JPEG.index(b"\xff\xc0") + 5, encoded(picture(), "BMP")
    return [
        PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:],
        JPEG[:frame] + struct.pack(">HH", side, side) + JPEG[frame + 4 :],
        bmp[:18] + struct.pack("<ii", side, side) + bmp[26:],
        b"P6 %d %d 255 abc" % (side, side),
    ]


@pytest.mark.parametrize("content", claiming(60_000), ids=["png", "jpeg", "bmp", "netpbm"])
def test_a_header_that_claims_too_many_pixels_is_refused(content):
    rows = af.from_dict({"image": [content]})
    assert rows.map(info=af.image.info("image"))[0]["info"]["width"] == 60_000
    for chain in CHAINS.values():
        with pytest.raises(af.DataError, match="max_pixels"):
            computed(rows, chain())


def test_the_limit_is_adjustable():
    rows = af.from_dict({"image": [JPEG]})
    assert computed(rows, af.image.decode("image", max_pixels=64 * 64)).shape == (1, 64, 64, 3)
    with pytest.raises(af.DataError, match="max_pixels"):
        computed(rows, af.image.decode("image", max_pixels=64 * 64 - 1))


def test_a_step_that_would_make_a_huge_image_is_an_error():
    rows = copies(picture(), side=[1_000_000])
    for chain in (start().resize("side"), start().pad("side"), start().center_crop("side")):
        with pytest.raises((af.DataError, af.TooLargeError)):
            computed(rows, chain)


@pytest.mark.parametrize(
    "values", [[[1, 2], [3]], [[1, 256]], [[1, -1]], [[1, None]], [[]]], ids=["uneven", "high", "low", "null", "empty"]
)
def test_lists_that_are_no_image_name_their_row(values):
    with pytest.raises(af.DataError) as raised:
        computed(af.from_dict({"image": [[[1, 2]], values]}), start())
    assert raised.value.row == 1


@pytest.mark.parametrize(
    ("values", "make", "word"),
    [
        (["a.png"], af.image.decode, "bytes"),
        (picture()[None], af.image.decode, "from_array"),
        ([PNG], af.image.from_array, "decode"),
        (np.zeros((1, 4, 4, 3), np.float32), af.image.from_array, "uint8"),
        (np.zeros((1, 3, 8, 8), np.uint8), af.image.from_array, "channels"),
    ],
    ids=["text", "pixels", "bytes", "floats", "channels first"],
)
def test_a_column_of_the_wrong_type_fails_at_the_map(values, make, word):
    with pytest.raises(af.InvalidError, match=word):
        af.from_dict({"image": values}).map(image=make("image"))


def test_null_gives_null_and_a_batch_says_what_to_do():
    for chain in (af.image.decode("image"), af.image.decode("image").resize([2, 2]).normalize(0, 1)):
        rows = af.from_dict({"image": [None, PNG, None]}).map(image=chain)
        assert [row["image"] is None for row in rows] == [True, False, True]
        with pytest.raises(af.DataError, match="null.*filter"):
            list(rows.batch(3))
