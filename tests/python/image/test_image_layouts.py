"""The kinds of TIFF, BMP and NETPBM that their crates read only with help. Most are built here from known pixels."""

import io
import itertools
import struct

import arrowfeed as af
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from image.test_image_formats import classes, decode, pillow, sample, save

BITS, COMPRESSION, PHOTOMETRIC, FILL_ORDER, ROWS_PER_STRIP = 258, 259, 262, 266, 278
PLANAR, PREDICTOR, COLOUR_MAP, EXTRA_SAMPLES = 284, 317, 320, 338
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def blocks(height, width, channels):
    """Flat stretches, as in a mask, which LZW gives long codes."""
    values = np.random.default_rng(0).integers(0, 256, (height // 9 + 1, width // 13 + 1, channels), np.uint8)
    return values.repeat(9, 0).repeat(13, 1)[:height, :width]


def only_strip(image, compression):
    content = save(image, "TIFF", compression=compression)
    tags = Image.open(io.BytesIO(content)).tag_v2
    return content[tags[273][0] :][: tags[279][0]]


def tiff(height, width, chunks, tags, order="<"):
    offsets = list(itertools.accumulate(map(len, chunks), initial=8))
    places = (324, 325) if 322 in tags else (273, 279)
    tags = {256: width, 257: height, PHOTOMETRIC: 1, places[0]: offsets[:-1], places[1]: [*map(len, chunks)]} | tags
    body, entries = b"".join(chunks), b""
    for tag, values in sorted(tags.items()):
        values = np.atleast_1d(values)
        kind, code = (3, "u2") if values.max() < 2**16 else (4, "u4")
        data = values.astype(order + code).tobytes()
        if len(data) > 4:
            body, data = body + data, struct.pack(order + "I", 8 + len(body))
        entries += struct.pack(order + "HHI4s", tag, kind, len(values), data)
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(tags)) + entries + bytes(4)


def tiled(pixels, tags, is_planar=False, order="<", side=16):
    """With LZW and the horizontal predictor."""
    height, width, channels = pixels.shape
    padded = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)])
    chunks = []
    for plane in np.dsplit(padded, channels) if is_planar else [padded]:
        for top, left in itertools.product(range(0, height, side), range(0, width, side)):
            tile = np.diff(plane[top : top + side, left : left + side], axis=1, prepend=pixels.dtype.type(0))
            stored = tile.astype(tile.dtype.newbyteorder(order)).reshape(side, -1).view(np.uint8)
            chunks.append(only_strip(Image.fromarray(stored), "tiff_lzw"))
    layout = {BITS: [8 * pixels.itemsize] * channels, 277: channels, 322: side, 323: side, PLANAR: 1 + is_planar}
    return tiff(height, width, chunks, layout | {COMPRESSION: 5, PREDICTOR: 2} | tags, order)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (4, np.uint8), (5, np.uint16)])
def test_tiles_overhang_the_image_and_further_bands_are_left_out(channels, dtype, is_planar, order):
    pixels = blocks(37, 41, channels)
    stored = pixels if dtype == np.uint8 else pixels.astype(dtype) << 8 | 7
    tags = {PHOTOMETRIC: 2} | ({EXTRA_SAMPLES: [0] * (channels - 3)} if channels > 3 else {})
    assert_array_equal(decode(tiled(stored, tags, is_planar, order)), pixels[..., :3])


@pytest.mark.parametrize("width", [1, 15, 17, 40])
def test_a_tiled_palette_gives_colours_or_indices(width):
    indices, colours = blocks(32, width, 1), np.random.default_rng(1).integers(0, 256, (256, 3))
    content = tiled(indices, {PHOTOMETRIC: 3, COLOUR_MAP: colours.T.ravel() * 257})
    assert_array_equal(decode(content), colours[indices[..., 0]])
    assert_array_equal(classes(content), indices[..., 0])


def test_samples_of_12_bits():
    values = np.random.default_rng(0).integers(0, 4096, (4, 5))
    rows = np.packbits((values[..., None] >> np.arange(11, -1, -1) & 1).reshape(4, -1), axis=1)
    assert_array_equal(decode(tiff(4, 5, [rows.tobytes()], {BITS: 12, 277: 1}), "L")[..., 0], values >> 4)


def test_a_predictor_does_not_apply_to_plain_pixels():
    pixels = blocks(20, 30, 1)
    assert_array_equal(decode(tiff(20, 30, [pixels.tobytes()], {BITS: 8, PREDICTOR: 2}), "L"), pixels)


@pytest.mark.parametrize("rows", [67, 2**32 - 1])
@pytest.mark.parametrize("fill_order", [1, 2])
@pytest.mark.parametrize("photometric", [0, 1])
def test_group_4_fax_as_scanners_write_it(photometric, fill_order, rows):
    strip = only_strip(Image.open(io.BytesIO(sample("pbm"))), "group4")
    strip = strip.translate(REVERSED_BITS) if fill_order == 2 else strip
    tags = {COMPRESSION: 4, PHOTOMETRIC: photometric, FILL_ORDER: fill_order, ROWS_PER_STRIP: rows}
    content = tiff(67, 91, [strip], tags)
    assert_array_equal(decode(content), pillow(content))


@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr", "CMYK"])
def test_jpeg_in_tiff(mode):
    image = Image.fromarray(blocks(67, 91, 3)).convert(mode)
    content = save(image, "TIFF", compression="jpeg", strip_size=4000)
    assert np.abs(decode(content).astype(int) - pillow(content)).mean() < 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tiff(8, 8, [bytes(64)], {BITS: 8, 322: 2**20, 323: 2**20}), "its tiles have"),
        (lambda: tiff(8, 8, [sample("jpeg-grey")], {BITS: 8, COMPRESSION: 7}), "wrong size"),
        (lambda: tiff(8, 8, [bytes(64)], {COMPRESSION: 3}), "Group 3 fax TIFF is not supported"),
        (lambda: tiff(8, 8, [bytes(64)], {BITS: [5, 6, 5], 277: 3}), "not supported.*bits per sample"),
        (lambda: sample("bmp", 1, 70_000), "not supported.*65535.*convert"),
    ],
)
def test_what_is_not_read_is_named(make, words):
    with pytest.raises(af.DataError, match=words):
        decode(make())


def bmp(bits, compression, data, colours=3, offset=None):
    """Of 4x2 pixels. Two colours are equal, so that no index can be told from its colour."""
    palette = (b"\1\2\3\0" * 2 + b"\7\10\11\0" * (colours - 2))[: 4 * colours]
    info = struct.pack("<IiiHHI12xI4x", 40, 4, 2, 1, bits, compression, colours)
    return b"BM" + struct.pack("<8xI", offset or 54 + len(palette)) + info + palette + data


@pytest.mark.parametrize(
    "content",
    [
        bmp(8, 0, b"\2\2\0\0\1\0\2\1"),
        bmp(8, 0, b"\2\2\0\0\1\0\2\1", offset=54),
        bmp(4, 0, b"\x22\0\0\0\x10\x21\0\0"),
        bmp(2, 0, b"\xa0\0\0\0\x49\0\0\0"),
        bmp(8, 1, b"\2\2\0\0\0\4\1\0\2\1\0\1"),
        bmp(4, 2, b"\2\x22\0\0\0\4\x10\x21\0\1"),
    ],
    ids=["8 bits", "an offset without the palette", "4 bits", "2 bits", "runs of 8 bits", "runs of 4 bits"],
)
def test_a_bmp_with_a_palette_gives_colours_or_indices(content):
    indices = np.array([[1, 0, 2, 1], [2, 2, 0, 0]])
    assert_array_equal(decode(content), np.array([[3, 2, 1], [3, 2, 1], [9, 8, 7]])[indices])
    mask = af.from_dict({"image": [b"P5 4 2 255 12345678"], "mask": [content]})
    [batch] = mask.map(image=af.image.decode("image", masks="mask")).batch(1)
    assert_array_equal(batch["image"]["masks"][0], indices)


@pytest.mark.parametrize("white", [1, 20, 255, 1000])
@pytest.mark.parametrize("kind", [2, 5])
def test_a_pgm_gives_its_values_as_a_mask_whatever_its_maximum(kind, white):
    values = np.arange(24).reshape(4, 6) % (white + 1)
    data = values.astype(">u2" if white > 255 else "u1").tobytes()
    data = " ".join(map(str, values.flat)).encode() if kind == 2 else data
    content = b"P%d\n# A comment\n6 4\n%d\n" % (kind, white) + data
    assert_array_equal(classes(content), values)
    assert_array_equal(decode(content), pillow(content))
    with pytest.raises(af.DataError, match="cut short"):
        decode(content[:-5])


@pytest.mark.parametrize("order", "<>")
def test_an_orientation_may_have_32_bits(order):
    start = b"II" if order == "<" else b"MM"
    exif = b"Exif\0\0" + start + struct.pack(order + "HIHHHIII", 42, 8, 1, 274, 4, 1, 3, 0)
    content = sample("jpeg-444", exif=exif)
    assert_array_equal(decode(content, exif=True), decode(content)[::-1, ::-1])
