"""Chains whose epochs would silently be empty, all alike, or against their own filter are refused."""

import itertools
import json

import arrowfeed as af
import pytest
from support import ids, numbers


def epoch(batches, number):
    return [int(value) for batch in batches.loader().epoch(number) for value in batch["id"]]


@pytest.mark.parametrize(
    ("drop_last", "ranks", "remedy"), [(True, 1, "drop_last"), (True, 2, "drop_last"), (False, 4, "pad")]
)
def test_an_epoch_must_have_a_step(drop_last, ranks, remedy):
    with pytest.raises(af.InvalidError, match=f"all 3 rows.*{remedy}"):
        numbers(3).batch(8, drop_last=drop_last).loader(rank=0, world_size=ranks).batch_at(0)


def test_no_rows_give_no_steps():
    assert list(numbers(3).filter("id > 5").batch(8, drop_last=True).loader()) == []


def test_a_filter_cannot_follow_a_shuffled_shard():
    rows = numbers(8)
    with pytest.raises(af.InvalidError, match="filter before shard"):
        rows.shuffle(0).shard(index=0, count=2).map(double="id * 2").filter("double > 0")
    assert ids(rows.shard(index=0, count=2).shuffle(0).filter("id > 0").sort("id")) == [2, 4, 6]


def test_a_query_does_not_freeze_a_shuffle():
    result = af.sql("select id from t", t=numbers(50).shuffle(0))
    with pytest.raises(af.InvalidError, match="shuffle after the query"):
        result.map(double="id * 2").batch(10)
    assert epoch(result.shuffle(1).batch(10), 0) != epoch(result.shuffle(1).batch(10), 1)
    assert epoch(result.sort("id").batch(10), 1) == list(range(50))


def test_a_query_does_not_freeze_draws():
    result = af.sql("select * from t", t=numbers(50).map(noise=af.random.uniform()))
    with pytest.raises(af.InvalidError, match="noise.*draw after the query"):
        result.shuffle(0).batch(10)


READS = {
    "table": lambda rows: rows.to_arrow(),
    "loader": lambda rows: list(rows.shuffle(0).batch(4).loader()),
    "indexing": lambda rows: rows[0],
}


@pytest.mark.parametrize("read", READS)
def test_a_function_that_changes_its_answer_cannot_slip_past_a_filter(read):
    def scored():
        calls = {row: itertools.count() for row in range(20)}
        return numbers(20).map(lambda row: {"seen": next(calls[row["id"]])}, schema={"seen": "int64"})

    with pytest.raises(af.InvalidError, match=r"cache\(\) between"):
        READS[read](scored().filter("seen = 0"))
    assert scored().cache().filter("seen = 0").to_arrow()["seen"].to_pylist() == [0] * 20


def test_a_file_that_a_table_names_is_never_quoted(tmp_path):
    (tmp_path / "key").write_text("hunter2 and more")
    rows = af.from_dict({"file": [{"bytes": None, "path": str(tmp_path / "key")}]})
    for operator in (af.image.decode, af.image.info, af.audio.decode):
        with pytest.raises(af.DataError, match="none of the formats") as caught:
            rows.map(decoded=operator("file")).to_arrow()
        assert "hunter2" not in str(caught.value)


def test_metadata_names_only_media_outside_its_folder(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for path in (folder / "a.png", folder / "b.png", tmp_path / "c.png", tmp_path / "key"):
        path.write_bytes(path.name.encode())

    def opened(name):
        lines = [json.dumps({"file_name": own}) for own in ("a.png", "b.png", name)]
        (folder / "metadata.jsonl").write_text("\n".join(lines))
        return af.open(folder)

    assert sorted(opened("../c.png").to_arrow()["image"].to_pylist()) == [b"a.png", b"b.png", b"c.png"]
    for name in ("../key", "..\\key", str(tmp_path / "key")):
        with pytest.raises(af.InvalidError, match="outside this folder"):
            opened(name)
