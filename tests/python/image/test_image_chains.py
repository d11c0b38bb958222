"""A chain gives the same pixels however it is run: fused, step by step, from SQL, pickled or cached."""

import pickle

import arrowfeed as af
import numpy as np
import pytest
from image_support import MEAN, STD, assert_close, assert_equal_rows, computed, copies, encoded, picture, start
from support import entries, run


@pytest.fixture(scope="module")
def files():
    """Sizes that end within a block, in each layout of JPEG that a decoder treats differently."""
    kinds = [{"subsampling": sampling} for sampling in (0, 1, 2)]
    kinds += [{"progressive": True}, {"restart_marker_blocks": 3}, {"restart_marker_rows": 1}]
    contents = [encoded(picture(67 + seed, 99 - 5 * seed, seed=seed), "JPEG", **x) for seed, x in enumerate(kinds)]
    contents += [encoded(picture(50, 41, channels=1), "JPEG"), encoded(picture(45, 52))]
    return af.from_dict({"image": contents * 2})


CHAINS = {
    "training": [
        lambda x: x.random_resized_crop(16),
        lambda x: x.random_flip(),
        lambda x: x.normalize(MEAN, STD),
    ],
    "validation": [
        lambda x: x.resize(24),
        lambda x: x.center_crop(17),
        lambda x: x.normalize(MEAN, STD, layout="HWC", dtype="float16"),
    ],
    "small crops": [lambda x: x.random_crop(9), lambda x: x.vertical_flip(), lambda x: x.horizontal_flip()],
    "crops of crops": [
        lambda x: x.crop(17, 15, 40, 40),
        lambda x: x.random_flip(),
        lambda x: x.random_crop(20, padding=3),
        lambda x: x.resize([9, 30], interpolation="bicubic"),
    ],
    "flips before resizing": [
        lambda x: x.horizontal_flip(),
        lambda x: x.resize([21, 33], interpolation="nearest"),
        lambda x: x.random_vertical_flip(),
        lambda x: x.random_resized_crop(12, interpolation="lanczos"),
    ],
    "colours before a crop": [lambda x: x.contrast(1.5), lambda x: x.equalize(), lambda x: x.center_crop(10)],
    "everything": [
        lambda x: x.resize(20, p=0.5),
        lambda x: x.rotate(af.random.uniform(-30, 30), expand=True),
        lambda x: x.random_resized_crop(14),
        lambda x: x.color_jitter(0.3, 0.3, 0.3, 0.1),
        lambda x: x.rand_augment(),
        lambda x: x.gaussian_noise(),
        lambda x: x.random_erasing(),
    ],
}


@pytest.mark.parametrize("name", CHAINS)
def test_fused_equals_unfused(files, name):
    *most, last = CHAINS[name]
    fused = af.image.decode("image")
    # No optimisation can see through the cache.
    unfused = files.map(image=fused).cache()
    for step in most:
        fused, unfused = step(fused), unfused.map(image=step(start()))
    for epoch in (0, 1):
        assert_equal_rows(computed(files, last(fused), epoch), computed(unfused, last(start()), epoch))


DECODE = "image_decode(image)"
QUERIES = {
    "image_decode(image, mode => 'L')": lambda _: af.image.decode("image", mode="L"),
    f"image_resize({DECODE}, 20, max_size => 25)": lambda x: x.resize(20, max_size=25),
    f"image_resize({DECODE}, [9, 12], interpolation => 'bicubic')": lambda x: x.resize(
        [9, 12], interpolation="bicubic"
    ),
    f"image_crop({DECODE}, -1, 2, 13, 14)": lambda x: x.crop(-1, 2, 13, 14),
    f"image_rotate({DECODE}, angle => -20.5, expand => true, fill => [1, 2, 3])": lambda x: x.rotate(
        -20.5, expand=True, fill=(1, 2, 3)
    ),
    f"image_rotate({DECODE}, random_uniform(-9, 9))": lambda x: x.rotate(af.random.uniform(-9, 9)),
    f"image_center_crop({DECODE}, [n, 8])": lambda x: x.center_crop(["n", 8]),
    f"image_invert({DECODE}, p => 0.5)": lambda x: x.invert(p=0.5),
    f"image_color_jitter({DECODE}, 0.4, hue => [-0.1, 0.2])": lambda x: x.color_jitter(0.4, hue=(-0.1, 0.2)),
    f"image_auto_augment({DECODE}, 'svhn')": lambda x: x.auto_augment("svhn"),
    f"image_random_erasing({DECODE}, value => 'random')": lambda x: x.random_erasing(value="random"),
    f"image_normalize(image_random_flip(image_random_resized_crop({DECODE}, 8, scale => [0.2, 1])), 0.5, 0.25)": (
        lambda x: x.random_resized_crop(8, scale=(0.2, 1)).random_flip().normalize(0.5, 0.25)
    ),
    f"image_encode_png(image_resize({DECODE}, 8))": lambda x: x.resize(8).encode_png(),
}


@pytest.mark.parametrize("text", QUERIES)
def test_sql_equals_python(text):
    rows = af.from_dict({"image": [encoded(picture(14, 19, seed=n)) for n in range(6)], "n": range(3, 9)})
    assert_equal_rows(computed(rows, text), computed(rows, QUERIES[text](af.image.decode("image"))))


def test_a_query_filters_by_the_header_and_keeps_the_tensor_type(files):
    query = "select image_resize(image_decode(image), [5, 6]) as small from files where image_info(image)['width'] < 60"
    [ours] = af.sql(query, files=files).batch(99)
    narrow = files.filter(af.image.info("image").struct["width"] < 60)
    assert ours["small"].shape == (4, 5, 6, 3)
    assert_equal_rows(ours["small"], computed(narrow, af.image.decode("image").resize([5, 6])))


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (f"image_resize({DECODE})", "size"),
        (f"image_resize({DECODE}, 8, sides => 3)", "max_size"),
        (f"image_hue({DECODE}, 2)", "factor"),
        ("image_decode(image, mode => 'CMYK')", "RGBA"),
    ],
)
def test_a_mistake_in_sql_is_named(files, text, word):
    with pytest.raises(af.InvalidError, match=word):
        files.map(image=text)


def test_a_chain_prints_what_was_stated():
    chain = af.image.decode("image").resize("side", interpolation="bilinear").random_flip(0.25).encode_png()
    assert repr(chain) == "image.decode(col('image')).resize(size='side').random_flip(p=0.25).encode_png()"
    assert not isinstance(chain, af.image.Image)


def test_a_chain_is_not_changed_by_a_later_step():
    base = start().center_crop(8)
    base.invert()
    assert_close(computed(copies(picture(8, 8)), base)[0], picture(8, 8))


def test_a_pickled_chain_takes_more_steps_and_a_pickled_dataset_keeps_its_draws(files):
    crop = af.image.decode("image").random_resized_crop(8).rotate(af.random.uniform(0, 90))
    assert_equal_rows(computed(files, pickle.loads(pickle.dumps(crop)).invert()), 255 - computed(files, crop))
    views = files.map(a=crop, b=crop.invert()).shuffle(1).batch(16)
    [before], [after] = views, pickle.loads(pickle.dumps(views))
    assert_equal_rows(after["a"], before["a"])
    assert_equal_rows(after["b"], 255 - before["a"])


def test_the_cache_tells_every_option_apart(tmp_path, cache):
    (tmp_path / "a.png").write_bytes(encoded(picture()))
    files, decode = af.open(tmp_path), af.image.decode
    chains = [
        decode("image").resize(8),
        decode("image").resize(9),
        decode("image").resize(8, interpolation="bicubic"),
        decode("image").center_crop(8),
        decode("image", mode="L").resize(8),
        decode("image").resize(8).invert(),
        decode("image").invert().resize(8).normalize(0.5, 1),
        decode("image").invert().resize(8).normalize(1, 0.5),
    ]
    for chain in chains:
        assert_equal_rows(computed(files.map(image=chain).cache(), af.col("image")), computed(files, chain))
    known = entries(cache)
    assert len(known) >= len(chains)
    script = """
        import sys, arrowfeed as af
        af.open(sys.argv[1]).map(image=af.image.decode("image").resize(8).invert()).cache().to_arrow()
    """
    run(script, tmp_path)
    assert entries(cache) == known


def test_a_function_may_apply_a_chain_to_its_row(cache):
    def total_of(chain):
        def total(row):
            return {"total": int(np.sum(af.from_dict({"image": [row["image"]]}).map(x=chain)[0]["x"]))}

        return copies(picture(4, 4)).map(total, schema={"total": "int64"}).select("total").cache()[0]["total"]

    plain = int(picture(4, 4).sum())
    assert [total_of(start()), total_of(start().invert())] == [plain, 255 * 48 - plain]
