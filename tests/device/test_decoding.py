"""JPEG files that the GPU decodes give the CPU's crops and draws, and nearly its pixels."""

import os
import pickle
from pathlib import Path

import arrowfeed as af
import numpy as np
import pytest
from driver import IS_REAL
from PIL import Image
from support import MEAN, STD, assert_same, downloaded, encoded, jpegs, photo

# Grey levels: the largest and the mean difference from the CPU. A resize adds 1, or 2 if it is bicubic. The CUDA cores
# and the stand-in each round the inverse DCT in their own way.
LARGEST, AVERAGE = 4, 0.2
CHAINS = {
    "whole": lambda x: x,
    "crop": lambda x: x.crop(3, 5, 41, 37),
    "crops": lambda x: x.center_crop(60).random_crop((33, 47)).random_flip(),
    "flip first": lambda x: x.random_flip().random_crop(40),
    "beyond the edge": lambda x: x.random_crop(90, padding=4, pad_if_needed=True, padding_mode="reflect"),
    "training": lambda x: x.random_resized_crop(48).random_flip(),
    "crop of a crop": lambda x: x.random_crop(56).random_resized_crop(24, interpolation="bicubic"),
    "validation": lambda x: x.resize(40).center_crop(32),
    "unequal": lambda x: x.resize(30, max_size=35).pad(2).random_vertical_flip(),
    "sometimes": lambda x: x.random_resized_crop(32, p=0.5).rotate(30, interpolation="bilinear", p=0.5),
    "colours": lambda x: x.color_jitter(0.1, 0.1, 0.1, p=0.8).resize((20, 30)),
}


def on(device, **options):
    return af.image.decode("file", device=device, **options)


def assert_close(actual, expected, scale=1.0):
    assert type(actual) is type(expected)
    assert len(actual) == len(expected)
    for own, other in zip(actual, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        difference = np.abs(own.astype(float) - other) / scale
        assert difference.max() <= LARGEST
        assert difference.mean() <= AVERAGE


def assert_as_on_the_cpu(driver, rows, chain, scale=1.0, **options):
    def batches(device):
        return rows.map(image=chain(on(device, **options))).select("image").shuffle(1).batch(5)

    on_gpu, on_cpu = batches("cuda").to_device("cuda").loader(), batches("cpu").loader()
    for _ in range(2):
        for actual, expected in zip(downloaded(driver, on_gpu), on_cpu, strict=True):
            assert_close(actual["image"], expected["image"], scale)


@pytest.mark.parametrize("backend", ["", "cores"])
@pytest.mark.parametrize("name", CHAINS)
def test_chains_on_files_of_unequal_sizes(driver, name, backend, monkeypatch):
    monkeypatch.setenv("ARROWFEED_NVJPEG_BACKEND", backend)
    assert_as_on_the_cpu(driver, jpegs(), CHAINS[name])


def test_other_modes_and_normalised(driver):
    assert_as_on_the_cpu(driver, jpegs(), CHAINS["training"], mode="L")
    assert_as_on_the_cpu(driver, jpegs(), CHAINS["crops"], mode="RGBA")
    for layout in ("CHW", "HWC"):
        chain = lambda x, layout=layout: x.random_resized_crop(32).normalize(MEAN, STD, layout=layout)  # noqa: E731
        assert_as_on_the_cpu(driver, jpegs(), chain, scale=1.001 / 255 / min(STD))


def test_the_crop_goes_to_the_decoder_and_no_pixel_is_uploaded(stand_in):
    batches = jpegs().map(image=on("cuda").random_crop(50).center_crop((20, 30)).resize(9)).batch(12).to_device("cuda")
    assert "image: decode JPEG, then random_crop, then center_crop, then resize" in batches.explain()
    assert [batch["image"].shape for batch in batches.loader()] == [(12, 9, 13, 3)]
    assert stand_in.count("decoded images") == 12
    assert stand_in.count("decoded pixels") <= 12 * 48 * 48
    assert stand_in.count("uploaded bytes") < 12 * 20 * 30 * 3 / 2
    assert stand_in.count("cuLaunchKernel") == 3


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(photo(70, 90), exif=exif)


OTHERS = {
    "progressive": lambda: encoded(photo(70, 90), progressive=True),
    "cmyk": lambda: encoded(photo(70, 90).convert("CMYK")),
    "rgb": lambda: encoded(photo(70, 90), keep_rgb=True),
    "png": lambda: encoded(photo(70, 90), "PNG"),
    "without an end marker": lambda: encoded(photo(70, 90))[:-2],
    "turned": turned,
    "grey with a subsampling": lambda: encoded(photo(70, 90).convert("L"), subsampling=2),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_files_go_through_the_cpu(driver, controls, name):
    rows = af.from_dict({"file": [encoded(photo(64, 80)), OTHERS[name](), encoded(photo(75, 64))]})
    batches = rows.map(image=on("cuda", exif=True).random_crop(50).random_flip()).select("image").batch(3)
    [batch] = downloaded(driver, batches.to_device("cuda").loader())
    assert_close(batch["image"], batches[0]["image"])
    assert_same(batch["image"][1], batches[0]["image"][1])
    assert controls is None or controls.count("decoded images") == 2


@pytest.mark.filterwarnings("ignore:.*nvJPEG does not take")
@pytest.mark.parametrize("fails_late", [False, True])
def test_a_file_that_nvjpeg_refuses_goes_through_the_cpu(driver, stand_in, fails_late):
    refused = jpegs()[3]["file"]
    stand_in.jpeg.status = lambda file, is_decoding: 4 * (file == refused and is_decoding == fails_late)
    batches = jpegs().map(image=on("cuda").center_crop(40)).select("image").batch(12)
    [batch] = downloaded(driver, batches.to_device("cuda").loader())
    assert_close(batch["image"], batches[0]["image"])
    assert stand_in.count("decoded images") == 11


def test_a_decoder_that_fails_is_an_error(stand_in):
    stand_in.jpeg.status = lambda file, is_decoding: 6 * is_decoding
    with pytest.raises(af.DeviceError, match=r"nvJPEG could not decode a batch \(status 6\)"):
        list(jpegs().map(file=on("cuda")).batch(12).to_device("cuda").loader())


def with_a_hole(file):
    return file[:1000] + bytes(len(file) - 1002) + file[-2:]


def without_a_restart(file):
    at = file.index(b"\xff\xd2", file.index(b"\xff\xda"))
    return file[:at] + file[file.index(b"\xff\xd3", at) :]


DAMAGED = {
    "cut short": lambda: encoded(photo(70, 90))[:-300],
    "out of order": lambda: without_a_restart(encoded(photo(70, 90), restart_marker_blocks=2)),
    "data ends before": lambda: with_a_hole(encoded(photo(70, 90))),
    "not an image": lambda: b"<html>",
}


@pytest.mark.parametrize("problem", DAMAGED)
def test_a_damaged_file_is_named_or_replaced(driver, problem):
    rows = af.from_dict({"file": [encoded(photo(64, 80)), DAMAGED[problem](), encoded(photo(75, 64))]})
    batches = rows.map(file=on("cuda").resize((16, 16))).batch(3)
    with pytest.raises(af.DataError, match=f'row 1, column "file": .*{problem}'):
        list(batches.to_device("cuda").loader())
    with pytest.warns(match="replaced"):
        [batch] = downloaded(driver, batches.to_device("cuda").loader(on_error="replace"))
        assert_close(batch["file"], batches.loader(on_error="replace").batch_at(0)["file"])


def test_a_null_and_an_image_that_is_too_large():
    rows = af.from_dict({"file": [encoded(photo(64, 80)), None]}).batch(2).to_device("cuda")
    with pytest.raises(af.DataError, match=r"row 1.*a null has no place"):
        list(rows.map(file=on("cuda")).loader())
    with pytest.raises(af.DataError, match=r"row 0.*more than the limit of 6000"):
        list(rows.map(file=on("cuda", max_pixels=6000).resize(100)).loader())


def test_files_named_by_their_path(driver, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded(photo(64, 80)))
    stored = [{"bytes": None, "path": str(path)}, {"bytes": encoded(photo(70, 66)), "path": None}]
    assert_as_on_the_cpu(driver, af.from_dict({"file": stored}), CHAINS["training"])


@pytest.mark.parametrize("place", ["before", "after"])
def test_later_maps_run_on_the_gpu_too(driver, place):
    def batches(device):
        rows = jpegs().shuffle().batch(4)
        rows = rows.to_device(device) if place == "after" else rows
        rows = rows.map(image=on(device).random_resized_crop(24)).map(image=af.image.from_array("image").random_flip())
        rows = rows.map(mixed=af.image.cutmix("image", "label", num_classes=5)).select("mixed").unnest("mixed")
        return rows.to_device(device) if place == "before" else rows

    assert "decode JPEG, then random_resized_crop, then random_flip, then mix" in batches("cuda").explain()
    for actual, expected in zip(downloaded(driver, batches("cuda").loader()), batches("cpu"), strict=True):
        (pixels, labels), (expected_pixels, expected_labels) = actual.values(), expected.values()
        assert_close(pixels, expected_pixels)
        assert_same(labels, expected_labels, 1e-7)


def test_sql_saved_plans_and_pickles_keep_the_device(tmp_path):
    jpegs().write_parquet(tmp_path / "files.parquet")
    rows = af.open(tmp_path / "files.parquet")
    for chain in (on("cuda").resize((8, 8)), "image_resize(image_decode(file, device => 'cuda'), [8, 8])"):
        batches = rows.map(image=chain).batch(4).to_device("cuda")
        batches.save_plan(tmp_path / "plan.json")
        for same in (batches, af.load_plan(tmp_path / "plan.json"), pickle.loads(pickle.dumps(batches))):
            assert "image: decode JPEG, then resize" in same.explain()


def test_a_state_serves_either_decoder():
    on_gpu, on_cpu = (
        jpegs().map(file=on(device).random_resized_crop(8)).shuffle().batch(4).to_device(device).loader()
        for device in ("cuda", "cpu")
    )
    next(iter(on_gpu))
    on_cpu.load_state_dict(on_gpu.state_dict())
    assert len(list(on_cpu)) == 2


def test_a_gpu_without_the_hardware_decodes_on_its_cores(driver, stand_in):
    batches = jpegs().map(file=on("cuda").center_crop(40)).batch(12)
    [batch] = downloaded(driver, batches.to_device("cuda:1").loader(), device=1)
    assert_close(batch["file"], batches[0]["file"])
    assert stand_in.count("decoded images") == 12


def test_decoded_images_are_not_overwritten_before_their_kernels_run(driver):
    batches = jpegs().repeat(8).map(file=on("cuda").random_crop(40).random_flip()).shuffle().batch(4)
    loader = batches.to_device("cuda", ahead=8).loader()
    kept = [loader.batch_at(step) for step in range(len(batches))]
    for actual, expected in zip(downloaded(driver, kept), batches, strict=True):
        assert_close(actual["file"], expected["file"])


SMALL = on("cuda").resize((8, 8))


@pytest.mark.parametrize(
    ("message", "make"),
    [
        (
            "gaussian_blur cannot run on the GPU; drop that step",
            lambda rows: rows.map(x=SMALL.gaussian_blur(3)).batch(2),
        ),
        ("lambda.* cannot run on the GPU", lambda rows: rows.map(x=SMALL).map(lambda row: {"y": row["x"]}).batch(2)),
        (
            "in the chain of decode",
            lambda rows: rows.map(x=on("cuda")).map(x=af.image.from_array("x").resize(4)).batch(2),
        ),
        ("cannot be padded", lambda rows: rows.map(x=on("cuda")).batch(2, pad={"x": 0})),
        ("decode after that", lambda rows: af.mix([rows.map(x=SMALL)] * 2, [1, 1]).batch(2)),
        (
            "decode after that",
            lambda rows: af.sql("select image_decode(file, device => 'cuda') from t", t=rows).batch(2),
        ),
        ("does not decode with boxes or masks", lambda rows: rows.map(x=on("cuda", masks="file"))),
        ('must be "cpu" or "cuda", not "cuda:1"; to_device chooses', lambda rows: rows.map(x=on("cuda:1"))),
    ],
)
def test_what_would_fall_back_to_the_cpu_is_refused(message, make):
    with pytest.raises(af.InvalidError, match=message):
        make(jpegs()).to_device("cuda")


def test_a_loader_without_a_gpu_says_that_it_decodes_on_the_cpu():
    with pytest.warns(match="runs on the CPU, as no to_device names a GPU"):
        assert jpegs().map(x=SMALL).batch(2).loader().batch_at(0)["x"].shape == (2, 8, 8, 3)


def test_preloading_is_refused():
    with pytest.raises(af.InvalidError, match="preload decodes each file only once"):
        jpegs().map(x=SMALL).batch(2).to_device("cuda", preload=True)


@pytest.mark.skipif(not os.environ.get("ARROWFEED_TEST_DATA"), reason="ARROWFEED_TEST_DATA is not set")
@pytest.mark.parametrize("backend", ["hardware", "cores"])
@pytest.mark.parametrize("chain", [lambda x: x, lambda x: x.random_crop(23, pad_if_needed=True)], ids=["whole", "crop"])
def test_public_files(chain, backend, monkeypatch):
    monkeypatch.setenv("ARROWFEED_NVJPEG_BACKEND", backend)
    paths = sorted(Path(os.environ["ARROWFEED_TEST_DATA"]).rglob("*.jp*g"))
    assert paths
    rows = af.from_dict({"file": [path.read_bytes() for path in paths]}).batch(1)
    on_gpu, on_cpu = (rows.map(file=chain(on(own))).to_device(own).loader() for own in ("cuda", "cpu"))
    for step, path in enumerate(paths):
        try:
            expected = on_cpu.batch_at(step)["file"]
        except af.DataError:
            with pytest.raises(af.DataError):
                on_gpu.batch_at(step)
            continue
        difference = np.abs(on_gpu.batch_at(step)["file"].to_numpy().astype(int) - expected)
        assert difference.max() <= (1 if IS_REAL and backend == "hardware" else LARGEST), path
