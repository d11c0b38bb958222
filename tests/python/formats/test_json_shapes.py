"""JSON whose keys or types vary, and documents with a row under each key."""

import json
import random
import re

import arrowfeed as af
import pyarrow as pa
import pytest
from support import assert_lists, values
from text_support import json_lines, load, refusal, save, without_nulls

NAN = float("nan")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.json"


@pytest.mark.parametrize("value", ["text", True, [1], {"a": 1}], ids=str)
def test_nan_among_other_values_is_null(value, path):
    rows = [{"item": own, "items": [own], "meta": {"item": own}} for own in (NAN, value, NAN)]
    expected = [{"item": own, "items": [own], "meta": {"item": own}} for own in (None, value, None)]
    assert load(path, json_lines(rows)).to_pylist() == expected


@pytest.mark.parametrize(
    ("items", "stated", "expected"),
    [
        ([1, NAN, None], None, [1.0, NAN, None]),
        ([NAN, None], None, [NAN, None]),
        ([1, NAN], pa.float32(), [1.0, NAN]),
        ([1, NAN], pa.int64(), [1, None]),
        (["NaN", NAN], pa.string(), ["NaN", None]),
    ],
    ids=str,
)
def test_nan_stays_only_among_floats(items, stated, expected, path):
    table = load(path, json_lines({"item": item} for item in items), types={"item": stated} if stated else None)
    assert values(table["item"]) == values(pa.array(expected))


SPARSE = {
    "map": lambda nth: {"id": nth, "votes": {f"user{nth % 2000}": 1}},
    "map-of-records": lambda nth: {"id": nth, "votes": {f"user{nth}": {"up": True, "at": nth}}},
    "maps-in-a-list": lambda nth: {"id": nth, "votes": [{f"user{nth}": 1}, {f"user{nth + 1}": 2.5}]},
    "map-in-a-struct": lambda nth: {"meta": {"id": nth, "votes": {f"user{nth}": "x"}}},
    "map-of-maps": lambda nth: {"votes": {f"day{nth % 50}": {f"user{nth // 50}": 1}}},
    "several-small-maps": lambda nth: {f"map{own}": {f"k{nth % 45}": 1} for own in range(8)},
    "values-of-all-types": lambda nth: {"extra": {f"key{nth // 2}": [1, "x"][nth % 2]}},
    "over-10000-keys": lambda nth: {"counts": {f"word{6 * nth + own}": own for own in range(6)}},
}


@pytest.mark.parametrize("case", SPARSE)
def test_keys_that_are_data_take_memory_in_step_with_the_file(case, path):
    rows = [SPARSE[case](nth) for nth in range(2000)]
    dataset = af.open(save(path, json_lines(rows)))
    assert dataset.to_arrow().get_total_buffer_size() < 30 * path.stat().st_size
    assert_lists(without_nulls(list(dataset)), rows)


def test_a_map_leaves_the_members_beside_it_typed(path):
    table = load(path, json_lines(SPARSE["map-in-a-struct"](nth) for nth in range(2000)))
    assert table["meta"].type == pa.struct({"id": pa.int64(), "votes": pa.json_()})


def test_a_null_among_maps_is_a_null(path):
    rows = [{"votes": None}, {}, *(SPARSE["map"](nth) for nth in range(2000))]
    assert len(af.open(save(path, json_lines(rows))).filter("votes is null")) == 2


def test_optional_keys_stay_a_struct(path):
    table = load(path, json_lines({"meta": {f"k{nth % 20}": nth}} for nth in range(10_000)))
    assert table["meta"].type == pa.struct({f"k{nth}": pa.int64() for nth in range(20)})


def test_long_rows_may_have_many_rare_keys(path):
    rows = [{"text": "x" * 200, f"k{nth % 200}": nth} for nth in range(1000)]
    assert_lists(without_nulls(load(path, json_lines(rows)).to_pylist()), rows)


@pytest.mark.parametrize("keys", [1, 6], ids=["sparse", "over-10000-keys"])
def test_rows_whose_own_keys_are_data_need_columns(keys, path):
    content = json_lines({"id": nth} | {f"k{nth}-{own}": 1 for own in range(keys)} for nth in range(2000))
    assert "columns=" in refusal(path, content)
    table = load(path, content, columns=["k1-0", "id"])
    assert table.to_pydict() == {"k1-0": [None, 1] + [None] * 1998, "id": list(range(2000))}


def random_value(rng, depth):
    """Of a type that mostly follows from the depth, so that conflicts lie at every level."""
    if depth == 0 or rng.random() < 0.03:
        return rng.choice([1, "x", True, None, [1], {"a": 1}])
    if depth == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {key: random_value(rng, depth - 1) for key in rng.sample(["a", "b.c", 'd "é"'], 2)}


def is_kept(got, written):
    """Whether `got` is what was written, or holds parts of it as their JSON text."""
    if isinstance(got, str) and not isinstance(written, str):
        return json.loads(got) == written
    if isinstance(got, dict):
        return written.keys() <= got.keys() and all(is_kept(item, written.get(key)) for key, item in got.items())
    if isinstance(got, list):
        return all(is_kept(*pair) for pair in zip(got, written, strict=True))
    return (type(got), got) == (type(written), written)


@pytest.mark.parametrize("seed", range(20))
def test_one_remedy_settles_all_conflicts(seed, path):
    rng = random.Random(seed)
    rows = [
        {name: random_value(rng, rng.choice([depth] * 30 + [0])) for depth, name in enumerate("wxyz")}
        for _ in range(20)
    ]
    remedy = re.search(r"types=(\{.*\})", refusal(path, json_lines(rows)))[1]
    assert is_kept(list(af.open(path, types=eval(remedy, {"pyarrow": pa}))), rows)


def test_the_remedy_covers_conflicts_in_later_files(tmp_path):
    for nth, row in enumerate([{"a": 1, "b": 1}, {"a": "x"}, {"b": "x"}]):
        save(tmp_path / f"{nth}.jsonl", json_lines([row]))
    with pytest.raises(af.DataError, match=re.escape('{"a": pyarrow.string(), "b": pyarrow.string()}')):
        af.open(tmp_path)


RECORDS = {f'id "{nth}": é': {"question": f"q{nth}", "tags": ["x"] * (nth % 3)} for nth in range(300)}


@pytest.mark.parametrize("style", [{}, {"indent": 2, "separators": (" ,", " : "), "ensure_ascii": False}], ids=str)
def test_records_under_their_ids(style, path):
    content = json.dumps(RECORDS, **style)
    message = refusal(path, content)
    assert 'field="*"' in message
    assert 'field=""' in message
    assert load(path, content, field="*").to_pylist() == [{"key": key, **row} for key, row in RECORDS.items()]
    assert load(path, content, field="").to_pylist() == [RECORDS]


KEYED = {
    "texts": [{f"id{nth}": "x" for nth in range(300)}],
    "with-a-null": [RECORDS | {"last": None}],
    "with-a-version": [{"version": 1} | RECORDS],
    "two-files": [RECORDS, RECORDS],
    "over-10000-keys": [{f"id{nth}": {} for nth in range(10_001)}],
    "pandas": [{"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}],
    "pandas-shuffled": [{"a": {"7": 1, "1": 2}, "b": {"7": "x", "1": "y"}}],
    "pandas-shards": [{"a": {"0": 1, "1": 2}}] * 2,
    "pandas-long": [{"a": dict.fromkeys(map(str, range(10_001)), 1)}],
}


@pytest.mark.parametrize("case", KEYED)
def test_a_keyed_document_is_not_taken_for_one_row(case, tmp_path):
    for nth, document in enumerate(KEYED[case]):
        save(tmp_path / f"{nth}.json", json.dumps(document))
    with pytest.raises(af.DataError, match="field="):
        af.open(tmp_path)


def test_a_record_in_each_file_is_a_row(tmp_path):
    rows = [{"id": nth, "text": "x", "meta": {"a": 1}, "source": {"b": 2}} for nth in range(3)]
    for row in rows:
        save(tmp_path / f"{row['id']}.json", json.dumps(row, indent=1))
    assert list(af.open(tmp_path)) == rows


UNDER_KEYS = {
    "values": ('{"a": [1], "b": null}', {}, {"key": ["a", "b"], "value": [[1], None]}),
    "none": ("{}", {}, {"key": []}),
    "repeated": ('{"a": 1, "a": 2}', {}, {"key": ["a", "a"], "value": [1, 2]}),
    "without-keys": ('{"a": {"x": 1, "y": 2}}', {"columns": ["y"]}, {"y": [2]}),
    "keys-last": ('{"a": {"x": 1, "y": 2}}', {"columns": ["y", "key"]}, {"y": [2], "key": ["a"]}),
    "typed-keys": ('{"7": {"x": 1}}', {"types": {"key": pa.int64()}}, {"key": [7], "x": [1]}),
    "own-key": ('{"a": {"key": 1}}', {}, {"_key": ["a"], "key": [1]}),
    "own-key-by-name": ('{"a": {"key": 1}}', {"columns": ["key", "_key"]}, {"key": [1], "_key": ["a"]}),
}


@pytest.mark.parametrize("case", UNDER_KEYS)
def test_rows_under_keys(case, path):
    content, options, expected = UNDER_KEYS[case]
    assert load(path, content, field="*", **options).to_pydict() == expected


def test_rows_under_keys_across_pieces(path):
    records = {f"id{nth}": {"text": f'"}}, "id{nth}": {{' + "x" * 2000} for nth in range(2200)}
    assert_lists(
        load(path, json.dumps(records), field="*").to_pylist(), [{"key": key, **records[key]} for key in records]
    )


@pytest.mark.parametrize("content", ["[1]", '{"a": 1}\n{"b": 2}'])
def test_rows_under_keys_need_one_object(content, path):
    assert "one JSON object" in refusal(path, content, field="*")


def test_a_keyed_document_cut_anywhere_is_an_error(path):
    content = '{"a": {"x": 12}, "b": {"x": 3}}'
    for end in range(1, len(content)):
        refusal(path, content[:end], field="*")
