"""Delta tables give their live files, and Iceberg and Hudi tables are refused. The logs follow Delta's protocol."""

import json
import urllib.parse

import arrowfeed as af
import pyarrow as pa
import pytest
from folder_support import lay_out, names_in
from support import write

OLD, KEPT, NEW, ORPHAN = (f"k={key}/part-00000-{nth}a-b-c000.parquet" for nth, key in enumerate(["a", "b c", "a", "a"]))
PROTOCOL = {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}
STRINGS = pa.map_(pa.string(), pa.string())
CHECKPOINT = pa.schema(
    {
        "add": pa.struct({"path": pa.string(), "partitionValues": STRINGS, "size": pa.int64()}),
        "remove": pa.struct({"path": pa.string()}),
        "metaData": pa.struct({"id": pa.string(), "configuration": STRINGS}),
        "protocol": pa.struct({"minReaderVersion": pa.int32(), "minWriterVersion": pa.int32()}),
    }
)


def action(verb, name, **more):
    return {verb: {"path": urllib.parse.quote(name, safe="/="), **more}}


def commit(table, version, *actions):
    lay_out(table, "", {f"_delta_log/{version:020}.json": "".join(json.dumps(own) + "\n" for own in actions)})


@pytest.fixture
def table(tmp_path):
    table = lay_out(tmp_path / "lake" / "table", ",".join([OLD, KEPT, NEW, ORPHAN]))
    commit(table, 0, PROTOCOL, action("add", OLD), action("add", KEPT))
    commit(table, 1, {"commitInfo": {"operation": "UPDATE"}}, action("add", NEW), action("remove", OLD))
    return table


@pytest.fixture(params=["disk", "store"])
def opener(request, tmp_path):
    """Opens a path from the folder `lake`."""
    if request.param == "disk":
        return lambda path: af.open(tmp_path / "lake" / path)
    s3 = request.getfixturevalue("s3")
    return lambda path: s3.open(f"{s3.upload(tmp_path / 'lake')}/{path}")


def test_only_live_files_are_read_however_they_are_reached(table, opener):
    for path in ("", "table", "table/*", "table/*/*.parquet", "**/*.parquet"):
        assert names_in(opener(path)) == [NEW, KEPT], path
    assert opener("table")["k"].to_pylist() == ["a", "b c"]
    for path in ("table/k=a", "table/k=a/*.parquet"):
        assert names_in(opener(path)) == [NEW], path
    assert names_in(opener(f"table/{OLD}")) == [OLD]


def test_an_export_within_a_table_opens(table):
    af.open(table).write_parquet(table / "export", max_file_size="1MB")
    assert names_in(af.open(table / "export")) == names_in(af.open(table)) == [NEW, KEPT]


def test_a_link_to_a_partition_is_refused(table, tmp_path):
    (tmp_path / "part").symlink_to(table / "k=a")
    with pytest.raises(af.InvalidError, match="Delta table.*k=a instead"):
        af.open(tmp_path / "part")
    (tmp_path / "whole").symlink_to(table)
    assert names_in(af.open(tmp_path / "whole")) == [NEW, KEPT]


@pytest.mark.parametrize(("folder", "path"), [(".", "."), (".", "*/*.parquet"), ("k=a", ".."), ("..", "./table")])
def test_a_relative_path_to_a_table(folder, path, table, monkeypatch):
    monkeypatch.chdir(table / folder)
    assert names_in(af.open(path)) == [NEW, KEPT]


@pytest.mark.parametrize("parts", [[""], [f".{nth:010}.{2:010}" for nth in (1, 2)]])
def test_a_checkpoint_stands_for_the_commits_before_it(parts, table):
    state = [PROTOCOL, action("remove", OLD), action("add", NEW), action("add", KEPT, partitionValues=[("k", "b c")])]
    for nth, part in enumerate(parts):
        rows = pa.Table.from_pylist(state[nth :: len(parts)], CHECKPOINT)
        write(table / "_delta_log" / f"{1:020}.checkpoint{part}.parquet", rows)
    (table / "_delta_log" / f"{0:020}.json").unlink()
    commit(table, 2, action("remove", NEW), action("add", OLD))
    assert names_in(af.open(table)) == [OLD, KEPT]


def test_partition_values_may_be_in_the_log_alone(tmp_path):
    lay_out(tmp_path / "table", "x1/a.parquet, y2/b.parquet")
    values = {"x1/a.parquet": "7", "y2/b.parquet": None}
    commit(tmp_path / "table", 0, *(action("add", name, partitionValues={"n": n}) for name, n in values.items()))
    assert af.open(tmp_path / "table")["n"].to_pylist() == [7, None]


@pytest.mark.parametrize(
    ("version", "change", "words"),
    [
        (2, action("add", NEW, deletionVector={"storageType": "u", "cardinality": 1}), "deletion vectors"),
        (2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        (2, {"protocol": {"minReaderVersion": 3, "readerFeatures": ["catalogManaged"]}}, "catalogManaged"),
        (2, {"add": {"path": "s3://elsewhere/a.parquet"}}, "outside its folder"),
        (2, action("add", "gone.parquet"), r"gone\.parquet.*Delta log lists"),
        (2, {"add": 3}, "Delta log is damaged"),
        (3, PROTOCOL, r"lacks 0+2\.json"),
    ],
)
def test_a_delta_table_that_would_be_misread_is_refused(version, change, words, table):
    commit(table, version, change)
    with pytest.raises(af.Error, match=words):
        af.open(table)


@pytest.mark.parametrize(
    ("name", "marker", "data"),
    [("Iceberg", "metadata/00001-ab.metadata.json", "data/k=a"), ("Hudi", ".hoodie/hoodie.properties", "k=a")],
)
def test_other_tables_are_refused_by_name(name, marker, data, opener, tmp_path):
    lay_out(tmp_path / "lake" / "table", f"{marker}, {data}/00000-0-1a-2b.parquet")
    for path in ("", "table", f"table/{data}", "table/**/*.parquet"):
        with pytest.raises(af.InvalidError, match=f"{name}.*from_arrow"):
            opener(path)
