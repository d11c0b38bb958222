"""Work that no delivered row needs is never done. Each test counts."""

import arrowfeed as af
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import epoch_ids, ids, write

ROWS = 1000


@pytest.fixture(params=["arrow", "parquet"])
def source(request, tmp_path):
    table = {"id": range(ROWS), "text": [f"row {row}" for row in range(ROWS)]}
    return af.open(write(tmp_path / f"a.{request.param}", table, rows=128))


def counted(dataset, name="double"):
    """Adds a column of twice the id, and gives the list of the ids that it has been computed for."""
    seen = []

    def double(row):
        seen.append(row["id"])
        return {name: row["id"] * 2}

    return dataset.map(double, inputs=["id"], schema=pa.schema([(name, pa.int64())])), seen


def test_planning_and_counting_compute_nothing(source):
    mapped, seen = counted(source)
    planned = mapped.filter("id % 2 = 0").shuffle(0).batch(10)
    assert "double" in planned.schema.names
    assert "double" in planned.explain()
    assert len(planned) == 50
    assert seen == []


def test_an_unused_map_never_runs(source):
    mapped, seen = counted(source)
    assert ids(mapped.select("id")) == list(range(ROWS))
    assert ids(mapped.drop("double").cache()) == list(range(ROWS))
    assert mapped.map(double="id + 1")[3]["double"] == 4
    assert len(mapped["text"]) == ROWS
    assert seen == []


@pytest.mark.parametrize(
    ("narrow", "count"),
    [
        pytest.param(lambda rows: rows.limit(7), 7, id="limit"),
        pytest.param(lambda rows: rows.skip(990), 10, id="skip"),
        pytest.param(lambda rows: rows.gather([900, 3, 500]), 3, id="gather"),
        pytest.param(lambda rows: rows.filter("id % 100 = 1"), 10, id="filter"),
        pytest.param(lambda rows: rows.shuffle(1).limit(9), 9, id="shuffle-limit"),
        pytest.param(lambda rows: rows.filter("id > 500").shuffle(1).skip(3).limit(9), 9, id="chain"),
        pytest.param(lambda rows: af.concat([rows, rows]).skip(998).limit(4), 4, id="concat"),
    ],
)
def test_a_map_runs_once_on_each_row_delivered(source, narrow, count):
    mapped, seen = counted(source)
    table = narrow(mapped).to_arrow()
    assert table.num_rows == count
    assert table["double"].to_pylist() == [2 * row for row in table["id"].to_pylist()]
    assert sorted(seen) == sorted(table["id"].to_pylist())


def test_indexing_computes_only_its_rows(source):
    mapped, seen = counted(source)
    assert mapped[700]["double"] == 1400
    assert mapped[10:12]["double"].to_pylist() == [20, 22]
    assert sorted(seen) == [10, 11, 700]


def test_a_loader_computes_only_its_rows(source):
    mapped, seen = counted(source)
    delivered = epoch_ids(mapped.shuffle(0).limit(50).batch(8).loader())
    assert len(delivered) == 50
    assert sorted(seen) == sorted(delivered)


def test_a_filter_computes_only_the_maps_that_it_names(source):
    mapped, needed = counted(source, "needed")
    mapped, other = counted(mapped, "other")
    assert len(mapped.filter("needed < 20")) == 10
    assert sorted(needed) == list(range(ROWS))
    assert other == []


def test_a_filter_runs_once_for_all_epochs_and_sees_only_surviving_rows(source):
    seen = []

    def keep(row):
        seen.append(row["id"])
        return row["id"] % 20 == 0

    loader = source.filter("id % 10 = 0").filter(keep).shuffle(0).batch(16).loader()
    for _ in range(2):
        assert sorted(epoch_ids(loader)) == list(range(0, ROWS, 20))
    assert sorted(seen) == list(range(0, ROWS, 10))


def test_a_guard_protects_later_expressions():
    guarded = af.from_dict({"text": ["1", "x", "30"]}).filter("text != 'x'")
    assert guarded.filter("cast(text as int) > 5")["text"].to_pylist() == ["30"]
    assert guarded.map(number="cast(text as int)")["number"].to_pylist() == [1, 30]


def test_a_function_gets_only_its_inputs(source):
    mapped = source.map(lambda row: {"keys": ",".join(row)}, inputs=["text"])
    assert mapped[0] == {"id": 0, "text": "row 0", "keys": "text"}


def test_columns_that_are_not_named_are_not_read(tmp_path, access):
    """The bytes of `text` are destroyed, so that any read of them fails."""
    path = write(tmp_path / "a.parquet", {"id": range(ROWS), "text": [f"row {row}" for row in range(ROWS)]})
    chunk = pq.read_metadata(path).row_group(0).column(1)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    filtered = af.open(path).filter("id % 4 = 0")
    assert len(filtered) == 250
    assert sorted(ids(filtered.shuffle(0).select("id"))) == list(range(0, ROWS, 4))
    with pytest.raises(af.Error, match=r"a\.parquet"):
        filtered.to_arrow()
