"""Images of fixed and varying shape, and bfloat16, on their way to rows, functions, files and frameworks."""

import importlib.util
import pickle
import sys

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
import torch
from image_support import assert_equal_rows, computed, encoded, picture, start
from support import run

IMAGES = [picture(4, 6), picture(5, 3), picture(4, 6, seed=1)]
LISTS = [image.tolist() for image in IMAGES]


@pytest.fixture
def files():
    return af.from_dict({"image": list(map(encoded, IMAGES)), "boxes": [[[0.0, 0.0, 2.0, 3.0]], [], []]})


@pytest.fixture
def varying(files):
    return files.map(image=af.image.decode("image")).select("image")


@pytest.fixture
def halves(files):
    """bfloat16 of fixed and of varying shape, as columns and in a struct. Each is `(value - 100) / 4`, exactly."""
    options = {"mean": 100 / 255, "std": 4 / 255, "layout": "HWC", "dtype": "bfloat16"}
    plain, boxed = af.image.decode("image"), af.image.decode("image", boxes="boxes")
    chains = {"fixed": plain.crop(0, 0, 4, 3), "varying": plain, "nested": boxed}
    return files.map(**{name: chain.normalize(**options) for name, chain in chains.items()}).select(*chains)


def assert_halves(row, index):
    expected = (IMAGES[index] - 100.0) / 4
    for values, part in ((row["fixed"], 3), (row["varying"], None), (row["nested"]["image"], None)):
        if isinstance(values, torch.Tensor):
            assert values.dtype == torch.bfloat16
            values = values.float()
        np.testing.assert_allclose(np.asarray(values, float), expected[:4, :3] if part else expected, atol=1e-4)


def test_a_known_shape_is_a_fixed_tensor_with_named_dimensions(files):
    decode = af.image.decode("image")
    schema = files.map(a=decode.resize([2, 5]), b=decode.center_crop(2).normalize(0, 1), c=decode.resize(2)).schema
    assert schema.field("a").type == pa.fixed_shape_tensor(pa.uint8(), [2, 5, 3], ["H", "W", "C"])
    assert schema.field("b").type == pa.fixed_shape_tensor(pa.float32(), [3, 2, 2], ["C", "H", "W"])
    assert b"arrow.variable_shape_tensor" in pa.schema([schema.field("c")]).serialize().to_pybytes()


def test_a_batch_is_stacked_if_its_shapes_agree(varying):
    [unequal], [equal] = varying.batch(3).loader("torch"), varying.gather([0, 2]).batch(3).loader("torch")
    assert isinstance(unequal["image"], list) and [image.tolist() for image in unequal["image"]] == LISTS
    assert equal["image"].dtype == torch.uint8 and equal["image"].tolist() == LISTS[::2]


def test_writing_to_a_batch_changes_no_other(varying):
    loader = varying.cache().batch(3).loader()
    for [batch] in [loader] * 2:
        assert_equal_rows(batch["image"], IMAGES)
        for image in batch["image"]:
            image[:] = 0


def test_rows_have_nested_lists(varying, files):
    assert [row["image"] for row in varying] == LISTS and varying[-2]["image"] == LISTS[1]
    assert varying.to_huggingface()["image"][:] == LISTS
    assert [row["image"].tolist() for row in varying.to_torch().__getitems__([1, 0])] == LISTS[1::-1]
    assert varying.to_torch()[2]["image"].tolist() == LISTS[2]
    boxed = af.image.decode("image", boxes="boxes")
    rows = files.map(whole=boxed, corner=boxed.crop(0, 0, 2, 2))
    assert rows[0]["whole"] == {"image": LISTS[0], "boxes": [[0, 0, 2, 3]]}
    assert rows[1]["corner"] == {"image": IMAGES[1][:2, :2].tolist(), "boxes": []}
    assert rows.to_torch()[1]["whole"]["image"].tolist() == LISTS[1]


def test_a_function_may_sit_between_two_chains(varying):
    turned = varying.map(lambda row: {"image": np.rot90(np.array(row["image"], np.uint8))})
    assert_equal_rows(computed(turned, start().invert()), [255 - np.rot90(image) for image in IMAGES])


def test_images_pass_through_a_function_and_a_pickle(varying, files):
    boxed = files.map(image=af.image.decode("image", boxes="boxes").center_crop(3)).select("image")
    for rows in (varying, boxed):
        passed = rows.map(lambda row: row | {"n": 1})
        for again in (passed, pickle.loads(pickle.dumps(passed)), rows.map(lambda batch: batch, batched=True)):
            assert again.select("image").to_arrow().equals(rows.to_arrow())
    assert list(pickle.loads(pickle.dumps(af.from_arrow(varying.to_arrow())))) == list(varying)


def test_a_function_may_return_a_tensor_of_varying_shape(varying):
    tops = varying.map(lambda row: {"image": np.array(row["image"], np.uint8)[:2]}, schema=varying.schema)
    assert_equal_rows(computed(tops, af.col("image")), [image[:2] for image in IMAGES])
    with pytest.raises(af.FunctionError, match="does not fit"):
        varying.map(lambda row: {"image": row["image"][0]}, schema=varying.schema).to_arrow()


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_types_survive_a_file(halves, tmp_path, suffix):
    getattr(halves, f"write_{suffix}")(tmp_path / f"rows.{suffix}")
    again = af.open(tmp_path / f"rows.{suffix}")
    assert_halves(again.to_torch()[1], 1)
    [batch] = again.gather([1, 0]).batch(2).loader("torch")
    assert_halves(
        {"fixed": batch["fixed"][1], "varying": batch["varying"][1], "nested": {"image": batch["nested"]["image"][1]}},
        0,
    )


def test_bfloat16_is_floats_in_rows_and_stays_through_other_verbs(halves):
    assert_halves(halves[1], 1)
    assert_halves(halves.to_torch()[1], 1)
    exported = halves.drop("nested").to_huggingface()[1]
    assert_halves(exported | {"nested": halves[1]["nested"]}, 1)
    for again in (halves.cache(), halves.map(lambda row: row), halves.map(lambda batch: batch, batched=True)):
        assert_halves(again.to_torch()[2], 2)
    flat = halves.select("nested").unnest("nested").rename(image="pixels").batch(1)
    assert flat.to_torch()[0]["pixels"].dtype == torch.bfloat16
    copied = halves.map(lambda row: {"copy": row["fixed"]})[0]
    assert copied["copy"] == copied["fixed"]


def test_numpy_needs_ml_dtypes_for_bfloat16(halves, monkeypatch):
    [batch] = halves.batch(3)
    assert [x.dtype.name for x in (batch["fixed"], batch["varying"][0], batch["nested"]["image"][0])] == [
        "bfloat16"
    ] * 3
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(af.InvalidError, match="pip install ml_dtypes"):
        halves.batch(3).loader()
    assert halves.batch(3).loader("torch").batch_at(0)["fixed"].dtype == torch.bfloat16
    assert halves.batch(3).loader("arrow").batch_at(0)["fixed"].type.value_type == pa.uint16()


SCRIPT = """
import pickle, sys
import numpy as np

framework, rows = sys.argv[1], pickle.loads(open(sys.argv[2], "rb").read())
module, expected = __import__(framework), list(rows)
to_float = (lambda x: x.astype("float32")) if framework != "tensorflow" else lambda x: module.cast(x, "float32")

def check(values, row):
    assert type(values).__module__.startswith(framework) and "bfloat16" in str(values.dtype), values
    assert np.asarray(to_float(values)).tolist() == row

[batch] = rows.batch(3).loader(framework)
for index, row in enumerate(expected):
    check(batch["fixed"][index], row["fixed"])
    check(batch["varying"][index], row["varying"])
    check(batch["nested"]["image"][index], row["nested"]["image"])

if framework == "tensorflow":
    for ours, row in zip(rows.to_tensorflow(), expected, strict=True):
        check(ours["fixed"], row["fixed"])
        check(ours["varying"], row["varying"])
        check(ours["nested"]["image"], row["nested"]["image"])
    ragged = [to_float(batch["varying"]).to_list() for batch in rows.batch(2).to_tensorflow()]
    assert ragged[0] + ragged[1] == [row["varying"] for row in expected]
print("checked")
"""


@pytest.mark.parametrize("framework", ["jax", "tensorflow", "paddle"])
def test_other_frameworks(halves, tmp_path, framework):
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"{framework} is not installed")
    (tmp_path / "rows.pickle").write_bytes(pickle.dumps(halves))
    assert run(SCRIPT, framework, tmp_path / "rows.pickle").stdout.endswith("checked\n")
