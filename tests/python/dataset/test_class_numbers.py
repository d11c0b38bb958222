"""A number means one class throughout a dataset, however its parts numbered them."""

import json
import pickle

import arrowfeed as af
import pyarrow as pa
import pytest
from support import write


def labelled(names, classes):
    """Each class as a column, in a list and in a struct, described as datasets describes a `ClassLabel`."""
    label = {"_type": "ClassLabel", "names": names}
    features = {"label": label, "tags": {"_type": "List", "feature": label}, "meta": {"kind": label}}
    numbers = [names.index(name) if name in names else name for name in classes]
    columns = {"label": numbers, "tags": [[own] * 2 for own in numbers], "meta": [{"kind": own} for own in numbers]}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def classes_of(rows):
    names = rows.label_names("label")
    assert rows.label_names("tags") == rows.label_names("meta.kind") == names
    assert all(row["tags"] == [row["label"]] * 2 and row["meta"]["kind"] == row["label"] for row in rows)
    return [own if own is None or own < 0 else names[own] for own in rows["label"].to_pylist()]


@pytest.fixture(params=["parquet", "arrow", "concat"])
def combine(request, tmp_path):
    def combine(*tables):
        suffix = request.param.replace("concat", "parquet")
        paths = [write(tmp_path / f"part-{index}.{suffix}", table) for index, table in enumerate(tables)]
        return af.concat(map(af.open, paths)) if request.param == "concat" else af.open(paths)

    return combine


def test_other_orders_and_subsets_are_renumbered(combine, access):
    parts = [(["c", "a"], ["a", "c", -1]), (["a", "b", "c"], ["b", None, "a"]), (["c", "b", "a"], ["c", -100, "c"])]
    rows, expected = combine(*(labelled(*part) for part in parts)), [own for _, part in parts for own in part]
    assert rows.label_names("label") == ["a", "b", "c"]
    assert classes_of(rows) == expected
    assert classes_of(rows.gather([8, 0, 3, 1])) == ["c", "a", "b", "c"]
    # By its statistics, neither the first file nor the last has a 2.
    assert classes_of(rows.filter("label = 2")) == ["c"] * 3


def test_a_written_file_does_not_describe_other_classes(combine, tmp_path):
    rows = combine(labelled(["b"], ["b"]), labelled(["a", "b"], ["a"]))
    rows.write_arrow(tmp_path / "out.arrow")
    assert classes_of(af.open(tmp_path / "out.arrow")) == ["b", "a"]
    assert b"huggingface" not in (pa.ipc.open_file(tmp_path / "out.arrow").schema.metadata or {})


def test_a_part_without_names_does_not_hide_a_difference(combine):
    rows = combine(pa.table({"label": [-1]}), labelled(["a", "b"], ["a"]), labelled(["b", "a"], ["a"]))
    assert rows["label"].to_pylist() == [-1, 0, 0]


def test_mix_renumbers():
    parts = [af.from_arrow(labelled(names, ["a"] * 4)) for names in (["a", "b"], ["b", "a"])]
    assert set(classes_of(af.mix(parts, weights=[1, 1]))) == {"a"}


def test_names_that_may_be_synonyms_are_refused(combine):
    with pytest.raises(af.InvalidError, match=r'"label".*"positive".*"pos".*encode_labels.*cast'):
        combine(labelled(["neg", "pos"], ["pos"]), labelled(["negative", "positive"], ["positive"]))


def test_both_remedies_work():
    parts = [af.from_arrow(labelled(names, names)) for names in (["a", "b"], ["c", "a"])]
    plain = {"label": "int64", "tags": "int64", "meta": pa.struct({"kind": pa.int64()})}
    assert af.concat(part.cast(**plain) for part in parts)["label"].to_pylist() == [0, 1, 0, 1]
    for path in ("label", "tags", "meta.kind"):
        parts = [part.encode_labels(path, names=["c", "b", "a"]) for part in parts]
    for rows in (af.concat(parts), af.sql("select * from a union all select * from b", a=parts[0], b=parts[1])):
        assert classes_of(pickle.loads(pickle.dumps(rows))) == ["a", "b", "c", "a"]


@pytest.mark.parametrize(
    "query",
    [
        "select tags from a union all select tags from b",
        "select meta from a union all select meta from b",
        "select a.label from a join b on a.label = b.label",
        "select coalesce(a.tags, b.tags) as tags from a, b",
    ],
)
def test_sql_does_not_mix_numberings(query):
    a, b = (af.from_arrow(labelled(names, names)) for names in (["a", "b"], ["b", "a"]))
    with pytest.raises(af.InvalidError, match="other names"):
        af.sql(query, a=a, b=b)


def test_a_class_that_cannot_be_renumbered_is_named(combine):
    with pytest.raises(af.DataError, match=r'part-1.*"label".*class 7'):
        combine(labelled(["a", "b"], ["a"]), labelled(["b", "a"], [7]))["label"].to_pylist()


def test_renumbering_needs_every_name_that_is_used():
    rows = af.from_arrow(labelled(["a", "b"], ["b", "a"]))
    assert rows.limit(1).encode_labels("label", names=["b"])["label"].to_pylist() == [0]
    with pytest.raises(af.DataError, match='row 1.*"a" is not among'):
        list(rows.encode_labels("label", names=["b"]))
    with pytest.raises(af.InvalidError, match="names="):
        rows.encode_labels("label")
