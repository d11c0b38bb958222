"""The features of Hugging Face's datasets come through every way of opening, every verb and every writer."""

import functools
import json
import pickle
from pathlib import Path

import arrowfeed as af
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import storage_support
from datasets import Array2D, Array3D, Array5D, ClassLabel, Json, List, Value

NAMES = {"label": ["neg", "pos"], "tags": ["O", "B", "I"], "objects.kind": ["cat", "owl"], "meta.lang": ["en", "pl"]}
COUNT = 6
GRIDS = np.arange(COUNT * 6, dtype=np.float32).reshape(COUNT, 2, 3)


@functools.cache
def corpus():
    features = datasets.Features(
        id=Value("int64"),
        label=ClassLabel(names=NAMES["label"]),
        grid=Array2D((2, 3), "float32"),
        tags=List(ClassLabel(names=NAMES["tags"])),
        steps=Array3D((None, 2, 1), "int16"),
        objects=List({"kind": ClassLabel(names=NAMES["objects.kind"]), "area": Value("float64")}),
        meta={"lang": ClassLabel(names=NAMES["meta.lang"]), "mask": Array2D((1, 2), "bool")},
        extra=Json(),
        text=Value("string"),
    )
    rows = [
        {
            "id": n,
            "label": n % 3 - 1,
            "grid": GRIDS[n].tolist(),
            "tags": [n % 3] * (n % 4),
            "steps": [[[n], [step]] for step in range(n % 3 + 1)],
            "objects": [{"kind": n % 2, "area": 1.5}],
            "meta": {"lang": n % 2, "mask": [[True, n > 2]]},
            "extra": {"n": [n, "x", 2.0][n % 3]},
            "text": "abcdef"[n],
        }
        for n in range(COUNT)
    ]
    return datasets.Dataset.from_list(rows, features), rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    corpus()[0].to_parquet(folder / "a.parquet")
    corpus()[0].save_to_disk(folder / "saved", num_shards=2)
    return folder


SOURCES = {
    "parquet": lambda folder: af.open(folder / "a.parquet"),
    "saved": lambda folder: af.open(folder / "saved"),
    "memory": lambda folder: af.from_arrow(corpus()[0]),
}


def assert_whole(rows, *, like=None):
    theirs, expected = corpus()
    assert {path: rows.label_names(path) for path in NAMES} == NAMES
    rows = rows.select(*theirs.column_names)
    got = list(rows)
    assert got and got == [expected[row["id"]] for row in got]
    batch = next(iter(rows.select("id", "grid").batch(3).loader()))
    np.testing.assert_array_equal(batch["grid"], GRIDS[batch["id"]], strict=True)
    back = rows.to_huggingface()
    assert back.features == theirs.features
    assert list(back) == got


def reopened(rows, path):
    getattr(rows, f"write_{path.suffix[1:]}")(path)
    return af.open(path)


def through_a_plan(rows, path):
    rows.save_plan(path)
    return af.load_plan(path)


VERBS = {
    "none": lambda rows, _: rows,
    "rename": lambda rows, _: rows.rename(label="a", grid="b").rename(a="label", b="grid"),
    "filter": lambda rows, _: rows.filter("label <> 0 and array_has(tags, 2)"),
    "expression": lambda rows, _: rows.map(more="id + 1"),
    "function": lambda rows, _: rows.map(lambda row: {**row, "more": 1}),
    "batched function": lambda rows, _: rows.map(lambda batch: batch, batched=True),
    "flat_map": lambda rows, _: rows.flat_map(lambda row: [row, row]),
    "shuffle": lambda rows, _: rows.shuffle(1),
    "sort": lambda rows, _: rows.sort("label"),
    "distinct": lambda rows, _: af.concat([rows, rows]).distinct(),
    "join": lambda rows, _: rows.drop("tags", "grid").join(rows.select("id", "tags", "grid"), on="id", how="full"),
    "explode": lambda rows, _: rows.map(pair="[1, 2]").explode("pair"),
    "concat": lambda rows, _: af.concat([rows.select("id").limit(0), rows, rows.shuffle(1)]),
    "mix": lambda rows, _: af.mix([rows, rows.skip(2)], weights=[1, 2]),
    "cache": lambda rows, _: rows.map(more="id + 1").cache().shuffle(1),
    "sql": lambda rows, _: af.sql("select * from t where id < 2 union all select * from t", t=rows),
    "pickle": lambda rows, _: pickle.loads(pickle.dumps(rows.skip(1))),
    "plan": lambda rows, folder: through_a_plan(rows, folder / "plan.json"),
    "pyarrow": lambda rows, _: af.from_arrow(rows.drop().to_arrow()),
    "parquet": lambda rows, folder: reopened(rows.map(more="1"), folder / "a.parquet"),
    "arrow": lambda rows, folder: reopened(rows.map(more="1"), folder / "a.arrow"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_in_and_out_of_order(source, folder, access):
    assert list(SOURCES[source](folder)) == corpus()[1]
    assert_whole(SOURCES[source](folder).shuffle(2))


def test_remote_files(folder):
    with storage_support.Web(folder) as web:
        for name in ("a.parquet", "saved/data-00000-of-00002.arrow"):
            assert_whole(af.open(f"{web.endpoint}/{name}").gather([2, 0]))


@pytest.mark.parametrize("verb", VERBS)
def test_features_survive(verb, folder, tmp_path):
    assert_whole(VERBS[verb](SOURCES["memory" if verb in ("pickle", "plan") else "parquet"](folder), tmp_path))


def test_saved_arrays_stay_mapped(folder):
    assert "decoded" not in af.open(folder / "saved").shuffle(0).explain()


def test_classes_keep_their_names_outside_their_lists_and_structs(folder):
    rows = af.open(folder / "a.parquet")
    assert rows.explode("tags").label_names("tags") == rows.map(one="tags[1]").label_names("one") == NAMES["tags"]
    assert rows.explode("objects").unnest("objects").label_names("kind") == NAMES["objects.kind"]
    assert rows.unnest("meta").label_names("lang") == NAMES["meta.lang"]
    assert rows.map(lambda row: {"y": row["label"]}).label_names("y") == NAMES["label"]
    with pytest.raises(af.InvalidError, match=r"objects\.kind"):
        rows.label_names("objects")


def test_lists_of_classes_are_padded_and_arrays_too(folder):
    batch = next(iter(af.open(folder / "a.parquet").batch(3, pad={"tags": -100, "steps": 0}).loader()))
    assert batch["tags"].tolist() == [[-100, -100], [1, -100], [2, 2]]
    assert batch["steps"].shape == (3, 3, 2, 1)


REPLACEMENTS = {
    "sum": lambda rows: rows.map(label="label + 1"),
    "negation": lambda rows: rows.map(label="-label"),
    "sql": lambda rows: af.sql("select 1 - label as label from t", t=rows),
    "sql negation": lambda rows: af.sql("select max(-label) as label from t", t=rows),
    "aggregate": lambda rows: af.sql("select sum(label) as label from t", t=rows),
    "text": lambda rows: af.sql("select cast(label as varchar) as label from t", t=rows),
    "function": lambda rows: rows.map(lambda row: {"label": 1 - row["label"]}),
    "alike at first": lambda rows: rows.map(lambda row: {"label": {-1: -1, 0: 0, 1: 1, 2: 0}[row["label"]]}),
    "batched": lambda rows: rows.map(lambda batch: {"label": batch["label"].to_numpy() + 1}, batched=True),
    "list": lambda rows: rows.map(lambda row: {"label": [tag + 1 for tag in row["tags"]]}),
    "cast of a list": lambda rows: rows.map(label="tags").cast(label="int32"),
}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_new_values_have_no_names(replacement, folder):
    with pytest.raises(af.InvalidError, match="no label names"):
        REPLACEMENTS[replacement](af.open(folder / "a.parquet")).label_names("label")


def test_the_old_spellings_of_lists():
    label = {"_type": "ClassLabel", "names": ["a", "b"]}
    features = {
        "tags": {"_type": "Sequence", "feature": label},
        "spans": {"_type": "Sequence", "feature": {"kind": label}},
        "items": [{"kind": label}],
        "stale": label,
    }
    columns = {"tags": [[1]], "spans": [{"kind": [1]}], "items": [[{"kind": 1}]], "stale": ["b"]}
    rows = af.from_arrow(pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}))
    assert [rows.label_names(path) for path in ("tags", "spans.kind", "items.kind")] == [["a", "b"]] * 3
    assert rows.encode_labels("stale").label_names("stale") == ["b"]


def arrays(feature, values):
    type_ = feature()
    return pa.table({"x": pa.ExtensionArray.from_storage(type_, pa.array(values, type_.storage_type))})


ARRAYS = {
    "nulls": (Array2D((1, 2), "int8"), [None, [[1, 2]], None, [[3, None]]]),
    "varying": (Array2D((None, 2), "float64"), [[], None, [[1.0, 2.0], [3.0, 4.0]]]),
    "varying booleans": (Array2D((None, 1), "bool"), [[[True]], [[False], [True]]]),
    "five": (Array5D((1, 2, 1, 1, 2), "uint8"), np.arange(8).reshape(2, 1, 2, 1, 1, 2).tolist()),
    "text": (Array2D((1, 1), "string"), [[["a"]], [["b"]]]),
}


@pytest.mark.parametrize("case", ARRAYS)
def test_arrays_are_written_as_they_were_read(case, tmp_path):
    feature, values = ARRAYS[case]
    table = arrays(feature, values)
    rows = af.from_arrow(table)
    assert [row["x"] for row in rows] == values
    assert rows.to_huggingface().features["x"] == feature
    rows.write_parquet(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").equals(table)
    rows.write_jsonl(tmp_path / "a.jsonl")
    assert [json.loads(line)["x"] for line in (tmp_path / "a.jsonl").read_text().splitlines()] == values


def test_arrays_are_lists_again_after_a_cast_and_in_pandas(folder):
    rows, expected = af.open(folder / "a.parquet").select("grid", "steps"), corpus()[1]
    lists = rows.cast(grid=pa.list_(pa.list_(pa.float64())), steps=pa.list_(pa.list_(pa.list_(pa.int16()))))
    for got in (lists.to_arrow().to_pydict(), rows.to_pandas().to_dict("list")):
        assert got == {name: [row[name] for row in expected] for name in ("grid", "steps")}


def test_no_rows_keep_their_features(folder):
    back = af.open(folder / "a.parquet").drop("steps").limit(0).to_huggingface()
    assert back.features == {name: own for name, own in corpus()[0].features.items() if name != "steps"}


def test_arrays_in_a_list_stay_lists():
    features = datasets.Features(x=List(Array2D((1, 2), "int32")))
    rows = af.from_arrow(datasets.Dataset.from_dict({"x": [[[[1, 2]], [[3, 4]]]]}, features))
    assert rows.to_huggingface().features == features
    assert list(rows.explode("x").map(n="1").cache()) == [{"x": [[1, 2]], "n": 1}, {"x": [[3, 4]], "n": 1}]


def test_arrays_of_several_shapes_are_lists(tmp_path):
    values = [[[1, 2]], [[3], [4]], [[5], []]]
    tables = [arrays(Array2D((1, 2), "int64"), values[:1]), arrays(Array2D((2, 1), "int64"), values[1:2])]
    for index, table in enumerate([*tables, pa.table({"x": values[2:]})]):
        pq.write_table(table, tmp_path / f"{index}.parquet")
    for rows in (af.open(tmp_path), af.concat(map(af.open, sorted(tmp_path.iterdir())))):
        assert [row["x"] for row in rows] == values


def test_an_array_of_the_wrong_shape_is_named(tmp_path):
    pq.write_table(arrays(Array2D((2, 2), "int8"), [[[1, 2, 3], [4]]]), tmp_path / "a.parquet")
    with pytest.raises(af.DataError, match=r'a\.parquet.*"x".*shape \[2,2\]'):
        list(af.open(tmp_path))


def resumable(folder):
    rows = {name: open_(folder) for name, open_ in SOURCES.items()}
    plans = {name: own.shuffle(1) for name, own in rows.items()}
    plans["window"] = rows["memory"].shuffle(1, window=500)
    plans["copy"] = af.from_arrow(rows["memory"].to_arrow()).shuffle(1, window=500_000)
    plans["without json"] = rows["parquet"].drop("extra").sort("label")
    return {name: plan.select("id").batch(2) for name, plan in plans.items()}


@pytest.mark.parametrize("version", ["1", "2"])
def test_states_from_when_arrays_were_lists(version, folder):
    stored = json.loads((Path(__file__).parents[1] / "golden/states-of-features.json").read_text())
    for name, plan in resumable(folder).items():
        loader = plan.loader()
        loader.load_state_dict(stored[name][version])
        assert [batch["id"].tolist() for batch in loader] == stored[name]["rest"], name
