"""Chains whose epochs would silently be empty, all alike, or against their own filter are refused."""

import functools
import itertools
import json

import arrowfeed as af
import pytest
from support import ids, numbers


def epoch(batches, number):
    loader = batches.loader()
    loader.set_epoch(number)
    return [int(value) for batch in loader for value in batch["id"]]


@pytest.mark.parametrize(
    ("drop_last", "ranks", "remedy"), [(True, 1, "drop_last"), (True, 2, "drop_last"), (False, 4, "pad")]
)
def test_an_epoch_must_have_a_step(drop_last, ranks, remedy):
    with pytest.raises(af.InvalidError, match=f"no step.*{remedy}"):
        numbers(3).batch(8, drop_last=drop_last).loader(rank=0, world_size=ranks).batch_at(0)


def test_a_pack_must_give_a_step():
    with pytest.raises(af.InvalidError, match="no step.*pack"):
        list(af.from_dict({"input_ids": [[1, 2, 3]]}).pack(8).batch(1).loader())


def test_no_rows_give_no_steps():
    batches = numbers(3).batch(8, drop_last=True)
    assert (len(batches), batches.to_arrow().num_rows, list(batches)) == (0, 0, [])
    assert list(numbers(3).filter("id > 5").batch(8, drop_last=True).loader()) == []


def test_a_filter_cannot_follow_a_shuffled_shard():
    rows = numbers(8)
    with pytest.raises(af.InvalidError, match="filter before shard"):
        rows.shuffle(0).shard(index=0, count=2).map(double="id * 2").filter("double > 0")
    with pytest.raises(af.InvalidError, match="cache before shard"):
        rows.shuffle(0).shard(index=0, count=2).cache(on_error="skip")
    assert ids(rows.shard(index=0, count=2).shuffle(0).filter("id > 0").sort("id")) == [2, 4, 6]


def test_a_query_does_not_freeze_a_shuffle():
    result = af.sql("select id from t", t=numbers(50).shuffle(0))
    with pytest.raises(af.InvalidError, match="shuffle after the query"):
        result.map(double="id * 2").batch(10)
    assert epoch(result.shuffle(1).batch(10), 0) != epoch(result.shuffle(1).batch(10), 1)
    assert epoch(result.sort("id").batch(10), 1) == list(range(50))
    assert epoch(af.sql("select id from t order by id", t=numbers(5).shuffle(0)).batch(2), 1) == list(range(5))


@pytest.mark.parametrize(
    "between", [lambda mix: mix.shard(index=0, count=3), lambda mix: af.sql("select * from t", t=mix)]
)
def test_a_shard_sees_a_mix_through_what_keeps_its_pattern(between):
    with pytest.raises(af.InvalidError, match="of the mix"):
        between(af.mix([numbers(60), numbers(60)], [1, 1])).shard(index=0, count=2)


@pytest.mark.parametrize(
    "batch", [lambda rows: rows.batch(1, pad={"input_ids": 0}), lambda rows: rows.batch_by_tokens("input_ids", 8)]
)
def test_padding_adds_no_mask_that_would_join_packed_documents(batch):
    packed = af.from_dict({"input_ids": [[1, 2, 3, 4], [5, 6, 7]]}).pack(8, mode="fit")
    assert sorted(batch(packed).loader().batch_at(0)) == ["input_ids", "labels", "position_ids"]


def test_a_skipping_write_may_rightly_keep_nothing(tmp_path):
    rows = af.from_dict({"text": ["1", "x", "2"]}).filter("cast(text as int) > 5")
    with pytest.warns(match="skipped 1 bad row"):
        rows.write_parquet(tmp_path / "none.parquet", on_error="skip")
    assert len(af.open(tmp_path / "none.parquet")) == 0


def test_a_data_loader_cannot_repeat_the_first_epoch():
    assert numbers(4).__getitems__([3, 1]) == [numbers(4)[3], numbers(4)[1]]
    with pytest.raises(af.InvalidError, match="to_torch"):
        numbers(4).shuffle(0).__getitems__([3, 1])


def below(limit):
    return lambda row: row["id"] < limit


def is_below(row, limit):
    return row["id"] < limit


class Below:
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, row):
        return row["id"] < self.limit


NAMESAKES = {
    "lambdas": (lambda row: row["id"] < 2, lambda row: row["id"] <= 2),
    "closures": (below(2), below(3)),
    "partials": (functools.partial(is_below, limit=2), functools.partial(is_below, limit=3)),
    "objects": (Below(2), Below(3)),
    "methods": (Below(2).__call__, Below(3).__call__),
}


@pytest.mark.parametrize("kind", NAMESAKES)
def test_one_key_does_not_join_functions_of_one_name(tmp_path, kind):
    numbers(5).write_parquet(tmp_path / "rows.parquet")
    rows = af.open(tmp_path / "rows.parquet")
    for function, expected in zip(NAMESAKES[kind], ([0, 1], [0, 1, 2]), strict=True):
        assert ids(rows.filter(function, key="v1").cache()) == expected
        assert ids(rows.filter(function).cache(key="v1")) == expected


def chats(tmp_path, name, *arguments):
    calls = [{"function": {"name": "f", "arguments": own}} for own in arguments]
    rows = [{"messages": [{"role": "assistant", "content": "", "tool_calls": [call]}]} for call in calls]
    (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
    return af.open(tmp_path / name), json.dumps(rows)


def test_a_union_does_not_change_chats(tmp_path):
    (whole, _), (real, _) = chats(tmp_path, "a.jsonl", {"x": 3}), chats(tmp_path, "b.jsonl", {"x": 2.5})
    with pytest.raises(af.InvalidError, match="concat"):
        af.sql("select * from a union all select * from b", a=whole, b=real)
    assert len(af.sql("select * from a union all select * from a", a=whole)) == 2


def test_chats_come_back_from_pandas_as_written(tmp_path):
    rows, written = chats(tmp_path, "a.jsonl", {"x": 3, "y": None}, {"y": 1, "x": 2.5})
    assert json.dumps(list(af.from_arrow(rows.to_pandas()))) == written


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

    with pytest.raises(af.DataError, match=r"cache\(\) between"):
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
