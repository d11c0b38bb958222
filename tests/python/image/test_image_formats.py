"""Every image format against Pillow: whole files, windows, masks, and damaged files."""

import contextlib
import io
import struct
import zlib

import arrowfeed as af
import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import public_files

SUFFIXES = ["jpg", "png", "webp", "tif", "tiff", "bmp", "gif", "pbm", "pgm", "ppm", "jp2", "j2k"]
FILES = public_files(*(f"images/**/*.{suffix}" for suffix in SUFFIXES))
MODES = ["RGB", "L", "RGBA"]

# A part of a file's name, and the words that its refusal has to hold.
REFUSED = {
    "x12_": "12-bit JPEG",
    "_dnl": "DNL",
    "lossless_huffman": "lossless JPEG",
    "fax3": "Group 3 fax TIFF",
    "bmp/rgba32abf": "BMP image is damaged or not supported",
    "int16_zstd": "no grey level",
}
LOSSY = ["lossy", "cat-3113513", "ycbc.j", "quad-tile.jpg", "tiled-jpeg"]
# Channels of 5 or 6 bits are rounded here, and cut off in Pillow.
ROUNDED = ["_R5_", "rgb16"]

# A Pillow mode, a format and its options.
KINDS = {
    "jpeg-444": ("RGB", "JPEG", {"subsampling": 0, "quality": 96}),
    "jpeg-422": ("RGB", "JPEG", {"subsampling": 1, "quality": 100}),
    "jpeg-420": ("RGB", "JPEG", {"subsampling": 2, "optimize": True}),
    "jpeg-coarse": ("RGB", "JPEG", {"quality": 5}),
    "jpeg-restarts": ("RGB", "JPEG", {"restart_marker_blocks": 3}),
    "jpeg-grey": ("L", "JPEG", {"quality": 100, "optimize": True}),
    "jpeg-cmyk": ("CMYK", "JPEG", {}),
    "jpeg-progressive": ("RGB", "JPEG", {"progressive": True}),
    "png": ("RGBA", "PNG", {}),
    "png-palette": ("P", "PNG", {"transparency": 3}),
    "webp-lossy": ("RGBA", "WEBP", {}),
    "webp-lossless": ("RGB", "WEBP", {"lossless": True}),
    "tiff": ("RGB", "TIFF", {}),
    "tiff-lzw": ("RGB", "TIFF", {"compression": "tiff_lzw", "tiffinfo": {317: 2}}),
    "tiff-16-bit": ("I;16", "TIFF", {"compression": "tiff_adobe_deflate", "tiffinfo": {317: 2}}),
    "tiff-float": ("F", "TIFF", {"compression": "tiff_adobe_deflate", "tiffinfo": {317: 3}}),
    "tiff-packbits": ("LA", "TIFF", {"compression": "packbits"}),
    "tiff-fax": ("1", "TIFF", {"compression": "group4"}),
    "tiff-palette": ("P", "TIFF", {"compression": "tiff_lzw"}),
    "bmp-palette": ("P", "BMP", {}),
    "bmp": ("RGB", "BMP", {}),
    "bmp-1-bit": ("1", "BMP", {}),
    "gif": ("P", "GIF", {}),
    "ppm": ("RGB", "PPM", {}),
    "pbm": ("1", "PPM", {}),
    "jpeg2000": ("RGB", "JPEG2000", {}),
}
JPEG_KINDS = [kind for kind in KINDS if kind.startswith("jpeg-")]


def decode(content, mode="RGB", window=None, **options):
    image = af.image.decode("image", mode=mode, **options)
    dataset = af.from_dict({"image": [content]}).map(image=image.crop(*window) if window else image)
    return next(iter(dataset.batch(1)))["image"][0]


def info(content):
    return af.from_dict({"image": [content]}).map(info=af.image.info("image")).to_arrow()["info"][0].as_py()


def classes(mask):
    picture = save(Image.new("L", Image.open(io.BytesIO(mask)).size), "PNG")
    dataset = af.from_dict({"image": [picture], "mask": [mask]}).map(image=af.image.decode("image", masks="mask"))
    return next(iter(dataset.batch(1)))["image"]["masks"][0]


def pillow(content, mode="RGB"):
    image = Image.open(io.BytesIO(content))
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        values, key = np.array(image), image.info.get("transparency")
        alpha = np.where(values == key, 0, 255)
        image = Image.fromarray(np.dstack([values >> 8, alpha]).astype(np.uint8))
    return np.atleast_3d(np.array(image.convert(mode)))


def save(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sample(kind, height=67, width=91, **more):
    """A gradient that gets noisier to the right, so that blocks range from nearly empty to full."""
    mode, name, options = KINDS[kind]
    y, x, channel = np.indices((height, width, 4))
    noise = np.random.default_rng(0).normal(size=y.shape) * x * 90 / width
    image = Image.fromarray((y * 2 + channel * 40 + noise).clip(0, 255).astype(np.uint8))
    if mode == "I;16":
        image = Image.fromarray(np.array(image).view(np.uint16)[..., 0])
    elif mode == "F":
        image = image.convert("L")
    elif mode not in ("RGBA", "LA"):
        image = image.convert("RGB")
    return save(image.convert(mode), name, **options, **more)


def assert_close(actual, expected, tolerance=0):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() <= tolerance


def windows(height, width, count):
    rng = np.random.default_rng(0)
    yield from [(0, 0, 1, 1), (height - 1, width - 1, 1, 1)]
    for _ in range(count):
        top, left = int(rng.integers(height)), int(rng.integers(width))
        yield top, left, int(rng.integers(height - top)) + 1, int(rng.integers(width - left)) + 1


def assert_windows(content, spans, mode="RGB"):
    whole = decode(content, mode)
    for top, left, height, width in spans:
        assert_close(decode(content, mode, (top, left, height, width)), whole[top : top + height, left : left + width])


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_the_transparent_grey_of_a_png_is_a_stored_value(bits):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    values = np.arange(1 << bits, dtype=np.uint8)
    row = np.packbits(np.unpackbits(values[:, None], axis=1)[:, -bits:])
    for key in (0, 1, values[-1]):
        chunks = [
            chunk(b"IHDR", struct.pack(">IIB4x", len(values), 1, bits)),
            chunk(b"tRNS", struct.pack(">H", key)),
            chunk(b"IDAT", zlib.compress(b"\0" + row.tobytes())),
            chunk(b"IEND", b""),
        ]
        alpha = decode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks), "RGBA")[0, :, 3]
        assert alpha.tolist() == np.where(values == key, 0, 255).tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FILES)
def test_a_public_file_decodes_as_in_pillow(data, name):
    content = (data / name).read_bytes()
    if words := next((words for part, words in REFUSED.items() if part in name), None):
        with pytest.raises(af.DataError, match=words):
            decode(content)
        return
    try:
        expected = {mode: pillow(content, mode) for mode in MODES}
    except (OSError, ValueError):
        with contextlib.suppress(af.DataError):
            decode(content)
        return
    is_lossy = name.endswith(".jpg") or (not name.endswith(".png") and any(part in name for part in LOSSY))
    for mode in MODES:
        if any(part in name for part in ROUNDED):
            assert np.abs(decode(content, mode).astype(int) - expected[mode]).max() <= 1
        else:
            assert_close(decode(content, mode), expected[mode], tolerance=1 if is_lossy else 0)
    height, width, _ = expected["RGB"].shape
    kind = Image.open(io.BytesIO(content)).format.lower().replace("ppm", "netpbm")
    assert info(content) == {"format": kind, "width": width, "height": height}
    if name.endswith(".jpg"):
        assert_windows(content, windows(height, width, 2))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_written_file_and_its_windows_decode_as_in_pillow(kind, mode):
    content = sample(kind)
    assert_close(decode(content, mode), pillow(content, mode), 1 if kind in ("jpeg-progressive", "webp-lossy") else 0)
    assert_windows(content, windows(67, 91, 5), mode)


@pytest.mark.parametrize("kind", JPEG_KINDS)
def test_windows_at_the_edges_of_blocks(kind):
    edges = [15, 16, 17]
    assert_windows(sample(kind), [(start, start, size, size) for start in edges for size in [1, *edges, 48]])


@pytest.mark.parametrize("kind", ["jpeg-420", "jpeg-progressive", "png", "tiff"])
def test_a_very_wide_image(kind):
    content = sample(kind, 2, 20_000 if kind.startswith("jpeg") else 70_000)
    assert_close(decode(content), pillow(content), 1)


@pytest.mark.parametrize("kind", ["jpeg-420", "jpeg-progressive"])
def test_harmless_oddities_of_jpeg(kind):
    content = sample(kind)
    tables = content.index(b"\xff\xdb")
    for odd in [
        content + b"trailing \xff\xda bytes",
        content[:tables] + b"\0stray\xff\xff" + content[tables:],
        content[:-2] + b"\0\0\0\xff\xff\xd9",
    ]:
        assert_close(decode(odd), decode(content))


def test_a_jpeg_without_huffman_tables_or_end_marker():
    content = sample("jpeg-444")
    bare = content[: content.index(b"\xff\xc4")] + content[content.index(b"\xff\xda") : -2]
    assert_close(decode(bare), pillow(content))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpeg-444", "png", "webp-lossless", "tiff"])
def test_exif_orientation_is_applied_only_on_request(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content, stored = sample(kind, exif=exif), decode(sample(kind))
    turned = stored.swapaxes(0, 1) if orientation > 4 else stored
    turned = turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    assert_close(decode(content), stored)
    assert_close(decode(content, exif=True), turned)


@pytest.mark.parametrize("kind", ["png-palette", "gif", "tiff-palette", "bmp-palette", "bmp-1-bit", "pbm"])
def test_a_mask_holds_the_stored_values(kind):
    mask = sample(kind)
    assert_close(classes(mask), np.array(Image.open(io.BytesIO(mask))).astype(np.uint8))


def test_a_mask_may_be_deep_or_rgb_while_its_values_are_classes():
    values = np.arange(12, dtype=np.uint8).reshape(3, 4)
    for kind in ["PNG", "TIFF"]:
        assert_close(classes(save(Image.fromarray(values.astype(np.uint16)), kind)), values)
        assert_close(classes(save(Image.fromarray(values).convert("RGB"), kind)), values)
        with pytest.raises(af.DataError, match="value 300"):
            classes(save(Image.fromarray(values.astype(np.uint16) + 300), kind))
    with pytest.raises(af.DataError, match="in colour"):
        classes(sample("png"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_an_error_whatever_the_window(kind):
    content = sample(kind)
    for length in [24, len(content) // 10, len(content) // 2, len(content) - 40]:
        for window in [None, (0, 0, 1, 1)]:
            with pytest.raises(af.DataError, match="cut short"):
                decode(content[:length], window=window)


def test_the_end_of_a_thumbnail_is_not_the_end_of_the_file():
    thumbnail, content = b"Exif\0\0" + sample("jpeg-420", 8, 8), sample("jpeg-444")
    both = content[:2] + b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail + content[2:]
    assert_close(decode(both), pillow(content))
    with pytest.raises(af.DataError, match="cut short"):
        decode(both[:-100], window=(0, 0, 1, 1))


@pytest.mark.parametrize("kind", ["jpeg-444", "jpeg-restarts"])
def test_an_end_marker_does_not_mend_a_cut_jpeg(kind):
    with pytest.raises(af.DataError):
        decode(sample(kind)[:-100] + b"\xff\xd9")


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_gives_pixels_or_a_data_error(kind):
    content, rng = sample(kind), np.random.default_rng(0)
    for reach in [64, 700, len(content)] * 10:
        damaged = bytearray(content)
        damaged[rng.integers(min(reach, len(content)))] ^= 1 << int(rng.integers(8))
        with contextlib.suppress(af.DataError):
            assert decode(bytes(damaged), max_pixels=1_000_000).shape[2] == 3


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html><body>404", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1", "AVIF"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"BMW makes cars, and motorcycles as well", "not an image"),
        (b"P1 is the first of our priorities", "not an image"),
    ],
)
def test_what_is_not_an_image_is_named(content, words):
    with pytest.raises(af.DataError, match=words):
        decode(content)


@pytest.mark.parametrize("side", [5, 7, 9, 357, 359])
def test_a_row_of_tiff_may_start_with_a_code_longer_than_itself(side):
    content = save(Image.new("L", (side, side), 0), "TIFF", compression="tiff_lzw")
    np.testing.assert_array_equal(decode(content), np.zeros((side, side, 3)))


def test_a_row_of_an_interlaced_gif_may_too():
    image = Image.new("L", (28, 28))
    ImageDraw.Draw(image).ellipse((1, 1, 10, 14), fill=1)
    content = save(image, "GIF", interlace=True)
    np.testing.assert_array_equal(decode(content), pillow(content))


def test_a_mask_in_which_white_is_zero_is_not_inverted():
    stored = np.eye(8, dtype=np.uint8) * 3
    black, white = (struct.pack("<HHIH", 262, 3, 1, photometric) for photometric in (1, 0))
    content = save(Image.fromarray(stored), "TIFF").replace(black, white)
    np.testing.assert_array_equal(decode(content)[..., 0], 255 - stored)
    np.testing.assert_array_equal(classes(content), stored)


def grey_tiff(value, dtype):
    pixels = np.array([[0, value], [7, 255]], dtype)
    if dtype != np.int16:
        return save(Image.fromarray(pixels), "TIFF")
    # Tag 339 is the sample format, and 2 is "signed".
    return save(Image.fromarray(pixels.view(np.uint16)), "TIFF", tiffinfo={339: 2})


@pytest.mark.parametrize(
    ("dtype", "values"), [(np.int16, [-1, 256]), (np.int32, [-1, 70_000]), (np.float32, [0.5, -1, 256, np.nan])]
)
def test_a_tiff_without_a_natural_white_must_hold_bytes(dtype, values):
    def grey(value):
        rows = af.from_dict({"image": [grey_tiff(value, dtype)]}).map(image=af.image.decode("image"))
        return rows.batch(1).loader().batch_at(0)["image"][0][..., 0].tolist()

    assert grey(200) == [[0, 200], [7, 255]]
    for value in values:
        with pytest.raises(af.DataError, match="no grey level from 0 to 255"):
            grey(value)
