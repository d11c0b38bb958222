"""Rows go to Ray Data and come back, on a real cluster."""

import os
import pickle
import time
import uuid

import arrowfeed as af
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from arrowfeed.integrations.ray._data_types import from_ray_types, to_ray_types
from image_support import encoded, picture
from support import assert_lists, bytes_under, ids, numbers, run, write


@pytest.fixture
def ray_data(ray_cluster):
    import ray.data

    context = ray.data.DataContext.get_current()
    # The default is for hundreds of cores.
    context.default_hash_shuffle_parallelism = 2
    return ray.data


def of_blocks(ray_data, *blocks):
    """A Ray Dataset in which each of these is a block with types of its own."""
    return ray_data.range(len(blocks), override_num_blocks=len(blocks)).map_batches(
        lambda batch: blocks[batch["id"][0]], batch_size=None
    )


def varied(rows=40):
    """Has the types that Ray Data or pyarrow under it cannot work with as they are."""
    words = [None if row % 11 == 3 else f"word {row % 7}, too long to lie in a view" for row in range(rows)]
    columns = {
        "id": range(rows),
        "key": pa.array([f"key {row * 3 % 5}" for row in range(rows)]).dictionary_encode(),
        "view": pa.array(words, pa.string_view()),
        "tokens": pa.array([None if row == 5 else [row] * (row % 4) for row in range(rows)], pa.list_view(pa.int32())),
        "words": pa.array([[word] * 2 for word in words], pa.list_(pa.string_view())),
        "meta": pa.array([{"word": w, "n": 1} for w in words], pa.struct({"word": pa.string_view(), "n": pa.int8()})),
        "tensor": np.arange(rows * 6, dtype=np.float32).reshape(rows, 2, 3),
        "image": [encoded(picture(2 + row % 3, 3, seed=row)) for row in range(rows)],
    }
    return af.from_dict(columns).map(image=af.image.decode("image"))


def test_workers_compute_epoch_0_in_order(ray_data, tmp_path):
    def noted(row):
        return {"process": os.getpid()}

    write(tmp_path / "rows.parquet", {"id": range(3000)}, 500)
    parts = [af.open(tmp_path / "rows.parquet").filter("id % 3 != 0").shuffle(4), numbers(1000)]
    rows = af.mix(parts, [2, 1]).map(noise=af.random.normal())
    in_ray = rows.map(noted, inputs=["id"]).to_ray()
    assert (in_ray.count(), in_ray.schema().names) == (len(rows), [*rows.schema.names, "process"])
    assert in_ray.size_bytes() == pytest.approx(rows.to_arrow().nbytes + 8 * len(rows), rel=0.2)

    back = af.from_ray(in_ray)
    assert back.drop("process").to_arrow().equals(rows.to_arrow())
    assert os.getpid() not in back["process"].to_pylist()
    assert [row["id"] for row in in_ray.limit(7).take_all()] == ids(rows)[:7]
    assert ids(pickle.loads(pickle.dumps(back))) == ids(rows)


def test_a_worker_unpickles_once_and_copies_no_file(ray_data, ray_cluster, tmp_path):
    class Marker:
        def __init__(self):
            self.made = uuid.uuid4().hex

        def __reduce__(self):
            return Marker, ()

        def __call__(self, batch):
            return {"process": [os.getpid()] * len(batch), "made": [self.made] * len(batch)}

    write(tmp_path / "rows.parquet", {"id": range(16_000), "text": [f"{row:0900}" for row in range(16_000)]}, 1000)
    before = bytes_under(ray_cluster.cache)
    in_ray = af.open(tmp_path / "rows.parquet").map(Marker(), batched=True).to_ray().materialize()
    assert in_ray.num_blocks() > 8
    assert bytes_under(ray_cluster.cache) - before < 2**20
    back = af.from_ray(in_ray)
    assert ids(back) == list(range(16_000))
    assert len(back.distinct(["process", "made"])) == len(back.distinct(["process"]))


def test_a_sort_keeps_every_type(ray_data):
    rows = varied()
    back = af.from_ray(rows.to_ray().sort(["key", "id"], descending=[False, True]))
    assert_lists(list(back), sorted(rows, key=lambda row: (row["key"], -row["id"])))
    assert back.schema.field("tensor").type == rows.schema.field("tensor").type
    resized = back.map(image=af.image.from_array("image").resize((4, 4))).select("image")
    assert next(iter(resized.batch(8)))["image"].shape == (8, 4, 4, 3)


def test_a_join_equals_duckdbs(ray_data):
    rows = varied()
    names = pa.table({"key": pa.array(["key 0", "key 2", "key 2", "key 9"], pa.string_view()), "name": list("abcd")})
    joined = rows.to_ray().join(af.from_arrow(names).to_ray(), "inner", num_partitions=2, on=("key",))
    keys = rows.select("id", "key").to_arrow()  # noqa: F841
    pairs = duckdb.sql("select id, name from keys join names using (key) order by all").fetchall()
    back = af.from_ray(joined)
    assert_lists(sorted(back, key=lambda row: (row["id"], row["name"])), [rows[i] | {"name": n} for i, n in pairs])


def test_a_group_by_equals_duckdbs(ray_data):
    rows = varied().drop("image")
    keys = rows.select("id", "key").to_arrow()  # noqa: F841
    sums = af.from_ray(rows.to_ray().groupby("key").sum("id"))
    expected = duckdb.sql("select key::text, sum(id) from keys group by key order by 1").fetchall()
    assert sorted(tuple(row.values()) for row in sums) == expected


def test_ray_sees_tensors_as_arrays(ray_data):
    rows = varied(6).select("tensor", "image")
    rows = rows.map(half=af.image.from_array("image").resize((2, 2)).normalize([0.5] * 3, [0.5] * 3, dtype="bfloat16"))
    # On the way, they become NumPy's arrays and then Ray's own tensors.
    back = af.from_ray(rows.to_ray().map(lambda row: row | {"shapes": str([row[name].shape for name in row])}))
    assert back[1]["shapes"] == "[(2, 3), (3, 3, 3), (3, 2, 2)]"
    assert_lists(list(back.drop("shapes")), list(rows))


def test_blocks_come_in_order_though_the_first_is_slowest(ray_data):
    def slow_at_first(batch):
        time.sleep(1.0 if batch["id"][0] == 0 else 0.0)
        return batch

    in_ray = ray_data.range(60, override_num_blocks=6).map_batches(slow_at_first, batch_size=None)
    assert ids(af.from_ray(in_ray)) == list(range(60))
    assert not in_ray.context.execution_options.preserve_order


def test_blocks_of_different_types_are_widened(ray_data):
    blocks = [
        {"n": np.array([1, 2]), "image": np.zeros((2, 2, 2), np.uint8), "ids": np.array([[1, 2], [3, 4]])},
        {"n": np.array([0.5]), "image": np.ones((1, 1, 3), np.uint8), "ids": np.array([[5]])},
        {"n": np.array([3, 4]), "image": [np.ones((1, 1), np.uint8), np.ones((2, 1), np.uint8)], "ids": [[6], [7, 8]]},
    ]
    back = af.from_ray(of_blocks(ray_data, *blocks))
    assert back["n"].to_pylist() == [1, 2, 0.5, 3, 4]
    assert back["ids"].to_pylist() == [[1, 2], [3, 4], [5], [6], [7, 8]]
    images = next(iter(back.select("image").batch(5)))["image"]
    assert [image.tolist() for image in images] == [image.tolist() for block in blocks for image in block["image"]]


def test_pandas_blocks(ray_data):
    frames = [
        pd.DataFrame({"n": [1, 2], "text": [None, None], "grid": list(np.ones((2, 2, 2)))}, index=[7, 8]),
        pd.DataFrame({"n": [np.nan, 4], "text": ["a", None], "grid": list(np.zeros((2, 2, 2)))}),
    ]
    back = af.from_ray(of_blocks(ray_data, *frames))
    assert back.schema.names == ["n", "text", "grid"]
    assert back.schema.field("grid").type == pa.fixed_shape_tensor(pa.float64(), [2, 2])
    assert [(row["n"], row["text"], row["grid"][1][1]) for row in back] == [
        (1, None, 1),
        (2, None, 1),
        (None, "a", 0),
        (4, None, 0),
    ]


def test_pickled_objects_are_refused_by_name(ray_data):
    with pytest.raises(af.InvalidError, match='column "thing" holds pickled Python objects.*drop_columns') as caught:
        af.from_ray(ray_data.range(2).map(lambda row: row | {"thing": range(3)}))
    assert caught.value.column == "thing"


def test_no_rows(ray_data):
    rows = varied(4)
    back = af.from_ray(rows.limit(0).to_ray())
    assert len(back) == 0
    assert back.schema == af.from_ray(rows.to_ray()).schema
    assert len(af.from_ray(ray_data.range(4).filter(lambda row: False))) == 0
    assert list(af.from_ray(ray_data.from_items([]))) == []


def test_a_bad_row_is_named(ray_data):
    images = af.from_dict({"image": [encoded(picture(2, 2))] * 99 + [b"no picture"]})
    in_ray = images.map(image=af.image.decode("image")).to_ray()
    with pytest.raises(af.DataError, match="row 99"):
        af.from_ray(in_ray)


NESTED = {
    "runs": pa.RunEndEncodedArray.from_arrays([2, 3, 5], pa.array(["a", None, "b"])),
    "dictionary of views": pa.DictionaryArray.from_arrays([1, 0, None, 1, 0], pa.array(["a", "b"], pa.string_view())),
    "map": pa.array([[("a", b"1")], [], None, [("b", None), ("c", b"2")], []], pa.map_(pa.string(), pa.binary_view())),
    "fixed": pa.array([["a"], ["b"], None, [None], ["c"]], pa.list_(pa.string_view(), 1)),
    "deep": pa.array(
        [[], [{"a": ["x"]}, None], None, [{"a": None}], []], pa.large_list(pa.struct({"a": pa.list_(pa.string_view())}))
    ),
}


@pytest.mark.parametrize("name", NESTED)
def test_slices_with_nulls_become_plain_types(name):
    batch = pa.record_batch({"x": NESTED[name]}).slice(1, 3)
    plain = to_ray_types(batch)
    assert plain.take([0, 1, 2]).to_pylist() == batch.to_pylist()
    assert not any(word in str(plain.schema) for word in ("view", "dictionary", "run_end"))


def test_null_tensors_stay_null(ray_data):
    images = af.from_dict({"x": [encoded(picture(2, 2)), None, encoded(picture(3, 2))]}).map(x=af.image.decode("x"))
    (batch,) = images.to_arrow().combine_chunks().to_batches()
    assert list(af.from_arrow(from_ray_types(to_ray_types(batch.slice(1))))) == list(images)[1:]
    type_ = ray_data.extensions.ArrowTensorTypeV2((1, 2), pa.int8())
    fixed = pa.record_batch({"x": type_.wrap_array(pa.array([[0, 0], None, [1, 2]], type_.storage_type))})
    assert list(af.from_arrow(from_ray_types(fixed.slice(1)))) == [{"x": None}, {"x": [[1, 2]]}]


def test_wrong_arguments(ray_data):
    with pytest.raises(af.InvalidError, match=r"call to_ray\(\) before batch\(\)"):
        varied(4).batch(2).to_ray()
    with pytest.raises(af.ArgumentTypeError, match="must be a Ray Dataset, not list"):
        af.from_ray([{"id": 1}])


def test_a_missing_ray_says_how_to_get_it():
    script = """
import sys
import arrowfeed as af
assert "ray" not in sys.modules
sys.modules["ray"] = None
for call in af.from_dict({"id": [1]}).to_ray, lambda: af.from_ray(None):
    try:
        call()
    except af.InvalidError as error:
        assert 'pip install "ray[data]"' in str(error)
    else:
        sys.exit("there was no error")
"""
    run(script)
