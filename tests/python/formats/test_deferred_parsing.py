"""With `types=` for all of `columns=`, CSV and JSON are not parsed until their rows are needed."""

import functools
import json
import pickle
import random

import arrowfeed as af
import plan_support
import pyarrow as pa
import pytest
from plan_support import VERBS, loader_of
from storage_support import Web
from support import bytes_under, columns_of, entries
from text_support import COMPRESSORS, csv_text, json_lines, save

TYPES = {"text": pa.string(), "id": pa.int32()}
STATED = {"columns": list(TYPES), "types": TYPES}


@functools.cache
def rows_of(count, letters):
    """Random text, which stays long when it is compressed."""
    rng = random.Random(0)
    return [{"id": nth, "other": 1, "text": f'é,\n"{rng.randbytes(letters // 2).hex()}'} for nth in range(count)]


def wanted(rows):
    return [{name: row[name] for name in TYPES} for row in rows]


LAYOUTS = {
    "csv": ("a.csv", lambda rows: csv_text([rows[0], *(row.values() for row in rows)]), {}),
    "utf-16": ("a.csv", lambda rows: LAYOUTS["csv"][1](rows).encode("utf-16"), {}),
    "lines": ("a.jsonl", json_lines, {}),
    "pretty": ("a.json", lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows), {}),
    "array": ("a.json", json.dumps, {}),
    "field": ("a.json", lambda rows: json.dumps({"version": 1, "data": rows}), {"field": "data"}),
    "keyed": ("a.json", lambda rows: json.dumps(dict(enumerate(rows))), {"field": "*"}),
}


def assert_only_the_start_is_read(dataset, rows, cache, capsys):
    """The end of its files must be damaged, so that a pass fails."""
    assert dataset.schema == pa.schema(TYPES)
    assert dataset.head(3).to_pylist() == wanted(rows[:3])
    assert dataset.map(twice="id * 2").select("twice").head(2).to_pydict() == {"twice": [0, 2]}
    assert pickle.loads(pickle.dumps(dataset)).limit(2).to_arrow().to_pylist() == wanted(rows[:2])
    assert dataset.skip(2).head(1).to_pylist() == wanted(rows[2:3])
    dataset.show(2)
    assert rows[1]["text"][4:12] in capsys.readouterr().out
    for text in (repr(dataset), dataset._repr_html_(), dataset.explain(), repr(dataset.shuffle(0).filter("id > 1"))):
        assert "text" in text
    assert bytes_under(cache) < 10_000
    for _ in range(2):
        with pytest.raises(af.DataError):
            len(dataset)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_look_makes_no_pass(layout, tmp_path, cache, capsys):
    (name, write, options), rows = LAYOUTS[layout], rows_of(300, 1000)
    dataset = af.open(save(tmp_path / name, write(rows)[:-9]), **STATED, **options)
    assert_only_the_start_is_read(dataset, rows, cache, capsys)


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_a_look_unpacks_only_the_start(codec, tmp_path, cache, capsys):
    rows = rows_of(300, 1000)
    path = save(tmp_path / f"a.jsonl.{codec}", COMPRESSORS[codec](json_lines(rows).encode())[:-9])
    assert_only_the_start_is_read(af.open(path, **STATED), rows, cache, capsys)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz"])
def test_a_look_downloads_only_the_start(name, tmp_path, no_credentials):
    rows = rows_of(1000, 5000)
    content = LAYOUTS["csv"][1](rows) if name == "a.csv" else COMPRESSORS["gz"](json_lines(rows).encode())
    path = save(tmp_path / name, content)
    with Web(tmp_path) as web:
        dataset = af.open(f"{web.endpoint}/{name}", **STATED)
        assert dataset.head(3).to_pylist() == wanted(rows[:3])
        assert "text" in repr(dataset)
        assert web.bytes_read() < path.stat().st_size / 4
        assert dataset[-1] == wanted(rows)[-1]


def test_a_look_at_a_folder_reads_only_its_first_files(tmp_path):
    rows = rows_of(30, 20)
    for row in rows:
        save(tmp_path / f"shard={row['id'] + 10}/a.jsonl", json_lines([row]))
    save(tmp_path / "shard=99/a.jsonl", "{")
    dataset = af.open(tmp_path, columns=["shard", "id"], types=TYPES, file_column="file")
    assert dataset.head(2).to_pylist() == [
        {"shard": 10 + nth, "id": nth, "file": str(tmp_path / f"shard={10 + nth}/a.jsonl")} for nth in range(2)
    ]
    with pytest.raises(af.DataError, match="shard=99"):
        len(dataset)


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(("layout", "bad"), [("csv", '1,1,"x" y\n'), ("lines", '{"id": \n')])
def test_a_look_passes_over_bad_lines(layout, bad, tmp_path):
    (name, write, _), rows = LAYOUTS[layout], rows_of(300, 1000)
    first, rest = write(rows).split("\n", 1)
    path = save(tmp_path / name, COMPRESSORS["gz"](f"{first}\n{bad}{rest}".encode())[:-9])
    assert af.open(path, on_error="skip", **STATED).head(3).to_pylist() == wanted(rows[:3])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_head_of_any_length_is_the_start_of_the_table(layout, tmp_path):
    (name, write, options), rows = LAYOUTS[layout], rows_of(300, 1000)
    dataset = af.open(save(tmp_path / name, write(rows)), **STATED, **options)
    for count in (0, 30, 31, 32, 60, 61, 62, 63, 64, 300, 301):
        assert dataset.head(count).to_pylist() == wanted(rows[:count])


@pytest.mark.parametrize("shift", range(5))
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl"])
def test_a_number_that_the_sample_cuts_is_no_row(name, shift, tmp_path):
    numbers = [10**shift, *range(10**17, 10**17 + 3500)]
    lines = "".join(f"{number}\n" for number in numbers)
    content = {"a.csv": f"value\n{lines}", "a.json": str(numbers).replace(" ", ""), "a.jsonl": lines}[name]
    # The first sample is 64 KiB, and ends in the last of these rows or just after it.
    count = (64 << 10) // 19 + 1
    dataset = af.open(save(tmp_path / name, content), columns=["value"], types={"value": pa.int64()})
    assert dataset.head(count)["value"].to_pylist() == numbers[:count]


def test_a_head_follows_the_quoting_of_the_whole_file(tmp_path):
    content = 'text\tid\n"Yes"\t1\n' + f"{'x' * 1000}\t2\n" * 100 + '"No" he said\t3\n'
    dataset = af.open(save(tmp_path / "a.tsv", content), **STATED)
    assert dataset.head(1).to_pylist() == dataset.to_arrow().to_pylist()[:1] == [{"text": '"Yes"', "id": 1}]


def test_a_column_that_is_not_stated_needs_a_pass(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines(rows_of(300, 1000))[:-9])
    with pytest.raises(af.DataError, match="line 300"):
        af.open(path, columns=["id", "other"], types=TYPES)


def test_a_file_that_changes_before_it_is_parsed(tmp_path):
    path = save(tmp_path / "a.jsonl", json_lines(rows_of(300, 1000)))
    dataset = af.open(path, **STATED)
    save(path, json_lines(rows_of(30, 20)))
    with pytest.raises(af.Error, match="changed"):
        len(dataset)


def test_a_large_file_is_parsed_once_for_all_its_users(tmp_path, cache):
    rows = rows_of(1000, 5000)
    dataset = af.open(save(tmp_path / "a.jsonl", json_lines(rows)), **STATED)
    copy = pickle.loads(pickle.dumps(dataset))
    assert entries(cache) == []
    assert dataset[-1] == copy[-1] == wanted(rows)[-1]
    assert len(entries(cache)) == 1


def behaviour(dataset):
    loader = loader_of(dataset)
    epochs = [[(columns_of(batch), loader.state_dict()) for batch in loader] for _ in range(2)]
    return dataset.schema, len(dataset), epochs


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    """The table of `plan_support`, of which a first sample holds only one row, and the types of its columns."""
    table = plan_support.table("plain")
    table = table.set_column(table.schema.get_field_index("messages"), "messages", pa.array(["x"] * 4))
    lines = (json.dumps(row | {"unread": "x" * 40_000}, default=str) + "\n" for row in table.to_pylist())
    return save(tmp_path_factory.mktemp("padded") / "a.jsonl", "".join(lines)), table.schema


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("verb", [verb for verb in VERBS if not verb.startswith("from_")])
def test_every_verb_gives_what_it_gives_on_a_parsed_file(verb, padded, monkeypatch):
    path, types = padded
    all_but_id = types.remove(0)
    monkeypatch.setattr(plan_support, "rows", lambda: af.open(path, types=all_but_id, columns=types.names))
    expected = behaviour(VERBS[verb]())
    monkeypatch.setattr(plan_support, "rows", lambda: af.open(path, types=types, columns=types.names))
    VERBS[verb]().explain()
    assert behaviour(VERBS[verb]()) == expected


def resumed(dataset, eager):
    """The rest of an epoch that was begun on the parsed file."""
    first, second = (loader_of(own.shuffle(1, window="20kB")) for own in (eager, dataset))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    return [batch.to_pylist() for batch in second], second.state_dict()


USES = {
    "index": lambda rows, _: (rows[-1], rows[100:103].to_pylist()),
    "column": lambda rows, _: rows["id"].to_pylist(),
    "iterate": lambda rows, _: list(rows),
    "export": lambda rows, _: pa.table(rows).to_pylist(),
    "head-of-a-filter": lambda rows, _: rows.filter("id > 290").head(2).to_pylist(),
    "head-after-a-skip": lambda rows, _: rows.skip(200).limit(50).skip(10).head(2).to_pylist(),
    "head-of-a-shuffle": lambda rows, _: rows.shuffle(1).head(2).to_pylist(),
    "limit-then-shuffle": lambda rows, _: list(rows.limit(40).shuffle(1, window="5kB")),
    "window": lambda rows, _: list(rows.shuffle(1, window="20kB")),
    "function": lambda rows, _: list(rows.map(lambda row: {"id": row["id"] + 1})),
    "flat_map": lambda rows, _: list(rows.flat_map(lambda row: [{"n": row["id"]}] * (row["id"] % 3))),
    "random": lambda rows, _: list(rows.map(draw=af.random.uniform()).limit(5)),
    "count": lambda rows, _: list(af.sql("select count(*) as n from t", t=rows)),
    "sql": lambda rows, _: list(af.sql("select a.id from t a join t b on a.id = 2 * b.id order by 1 desc", t=rows)),
    "rank": lambda rows, _: [own["id"].tolist() for own in rows.batch(7).loader(rank=1, world_size=2)],
    "state": resumed,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("layout", ["csv", "lines"])
def test_the_first_use_gives_what_it_gives_on_a_parsed_file(layout, use, tmp_path):
    name, write, _ = LAYOUTS[layout]
    path = save(tmp_path / name, write(rows_of(300, 1000)))
    eager = af.open(path, columns=list(TYPES), types={"id": TYPES["id"]})
    assert USES[use](af.open(path, **STATED), eager) == USES[use](eager, eager)
