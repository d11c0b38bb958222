"""JSON Lines, arrays and documents, against Python's json module."""

import json
import pickle
import random

import arrowfeed as af
import pyarrow as pa
import pytest
from support import assert_lists, shuffle_order, values
from text_support import load, refusal, save, without_nulls

ROWS = [{"id": 1, "text": 'a "b" }\n{ ], \\'}, {"id": 2, "text": "é\u2028𝄞"}]
FIRST, SECOND = (json.dumps(row, ensure_ascii=False) for row in ROWS)

LAYOUTS = {
    "lines": f"{FIRST}\n{SECOND}\n",
    "no-last-newline": f"{FIRST}\n{SECOND}",
    "crlf": f"{FIRST}\r\n{SECOND}\r\n",
    "blank-lines": f"\n{FIRST}\n \t\n\r\n  {SECOND}  \n\n",
    "mark": f"\ufeff{FIRST}\n{SECOND}\n",
    "concatenated": FIRST + SECOND,
    "pretty-values": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array": json.dumps(ROWS),
    "pretty-array": "\n" + json.dumps(ROWS, indent="\t") + "\n",
    "array-of-lines": f"[\n{FIRST},\n{SECOND}\n]",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.jsonl"


def lines_of(*texts):
    return "".join(f'{{"item": {text}}}\n' for text in texts)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.ndjson"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, name, tmp_path):
    assert load(tmp_path / name, LAYOUTS[layout]).to_pylist() == ROWS


@pytest.mark.parametrize("content", ["", "\n", "[]", " [\n] "])
def test_no_rows(content, path):
    assert len(af.open(save(path, content))) == 0


@pytest.mark.parametrize(
    ("content", "expected"),
    [('["a", null]', ["a", None]), ("1\n2\n", [1, 2]), ("[1, 2]\n[3]\n", [[1, 2], [3]]), ("[[1], []]", [[1], []])],
)
def test_rows_that_are_not_objects(content, expected, path):
    assert load(path, content).to_pydict() == {"value": expected}


def test_field_takes_the_rows_out_of_a_document(path):
    document = {"about": {"data": [0]}, "note": '"data": [', "data": ROWS, "version": 1}
    content = json.dumps(document, indent=1)
    assert load(path, content).to_pylist() == [document]
    assert list(pickle.loads(pickle.dumps(af.open(path, field="data")))) == ROWS


@pytest.mark.parametrize("content", ['{"rows": []}', '{"items": 5}', "[1]"])
def test_a_field_that_holds_no_rows(content, path):
    with pytest.raises(af.Error, match="field=|items"):
        load(path, content, field="items")


NAN, INFINITY = float("nan"), float("inf")
TYPES = {
    "bool": (["true", "false", "null"], pa.bool_(), [True, False, None]),
    "int": ([str(-(2**63)), str(2**63 - 1), "null"], pa.int64(), [-(2**63), 2**63 - 1, None]),
    "uint": (["1", str(2**64 - 1)], pa.uint64(), [1, 2**64 - 1]),
    "twenty-digits": (["1", "98765432109876543210"], pa.string(), ["1", "98765432109876543210"]),
    "negative-and-huge": (["-1", str(2**64 - 1)], pa.string(), ["-1", str(2**64 - 1)]),
    "huge-and-float": (["0.5", str(2**53 + 1)], pa.string(), ["0.5", str(2**53 + 1)]),
    "late-float": (["5"] * 3000 + ["5.7"], pa.float64(), [5] * 3000 + [5.7]),
    "floats": (["1.0", "-0.0", "1E+2", "5e-324"], pa.float64(), [1, -0.0, 100, 5e-324]),
    "not-finite": (["NaN", "Infinity", "-Infinity"], pa.float64(), [NAN, INFINITY, -INFINITY]),
    "text-stays-text": (['"NA"', '"null"', '"001"', '""'], pa.string(), ["NA", "null", "001", ""]),
    "dates-stay-text": (['"2024-01-31"'], pa.string(), ["2024-01-31"]),
    "escapes": ([r'"\"\\\/\b\f\n\r\t\u0000\u00E9\ud834\udd1e"'], pa.string(), ['"\\/\b\f\n\r\t\0é𝄞']),
    "always-null": (["null", "null"], pa.null(), [None, None]),
    "empty-lists": (["[]", "null"], pa.list_(pa.null()), [[], None]),
    "late-items": (["[]", "[null]", "[1]", "[2.5]"], pa.list_(pa.float64()), [[], [None], [1], [2.5]]),
    "empty-objects": (["{}", "null"], pa.struct([]), [{}, None]),
    "late-fields": (
        ["null", "{}", '{"b": 1}', '{"a": ["x"], "b": 2}'],
        pa.struct([("b", pa.int64()), ("a", pa.list_(pa.string()))]),
        [None, {}, {"b": 1}, {"a": ["x"], "b": 2}],
    ),
}


@pytest.mark.parametrize("case", TYPES)
def test_types(case, path):
    texts, kind, expected = TYPES[case]
    column = load(path, lines_of(*texts))["item"]
    assert column.type == kind
    assert values(column) == values(pa.array(expected, kind))


def test_keys_are_literal_and_the_last_of_a_repeat_wins(path):
    content = '{"a.b": 1, "A": 2, "a": 3, "": 4, "\\u0061": 5, "s": {"x": [1], "x": [2, 3]}}'
    assert load(path, content).to_pylist() == [json.loads(content)]


def test_an_empty_object_is_a_row(path):
    assert load(path, '{}\n{"a": 1}\n{}\n').to_pydict() == {"a": [None, 1, None]}


def test_files_match_by_name_at_every_depth(tmp_path):
    save(tmp_path / "a.jsonl", '{"n": 5, "late": null, "deep": [{"x": 1}]}\n')
    save(tmp_path / "b.jsonl", "")
    save(tmp_path / "c.json", '[{"deep": [{"y": "s", "x": 2}], "late": "here", "n": 5.7, "new": true}]')
    assert list(af.open(tmp_path)) == [
        {"n": 5, "late": None, "deep": [{"x": 1, "y": None}], "new": None},
        {"n": 5.7, "late": "here", "deep": [{"x": 2, "y": "s"}], "new": True},
    ]


@pytest.mark.parametrize(("first", "other"), [('"x"', "1"), ("1", "true"), ("[1]", '"x"'), ('{"a":1}', "[1]")])
def test_a_conflict_names_its_place_and_a_remedy_that_works(first, other, path):
    content = lines_of(first, "null", other, first)
    assert 'types={"item": pyarrow.string()}' in refusal(path, content, line=3, column="item")
    texts = ["x" if text == '"x"' else text for text in (first, None, other, first)]
    assert load(path, content, types={"item": pa.string()})["item"].to_pylist() == texts


def test_a_nested_conflict_is_named_and_settled_by_its_path(path):
    content = lines_of('{"a": {"b": "x"}, "n": 1}', '{"a": {"b": 1.50}, "n": 2}')
    refusal(path, content, line=2, column="item.a.b")
    column = load(path, content, types={"item.a.b": pa.string()})["item"]
    assert column.to_pylist() == [{"a": {"b": "x"}, "n": 1}, {"a": {"b": "1.50"}, "n": 2}]


def test_a_conflict_between_files_names_the_later_one(tmp_path):
    save(tmp_path / "a.jsonl", lines_of("1", "2", "3"))
    save(tmp_path / "b.jsonl", lines_of("null", '"x"'))
    with pytest.raises(af.DataError, match=r"b\.jsonl.*line 2\b") as raised:
        af.open(tmp_path)
    assert raised.value.column == "item"


@pytest.mark.parametrize(
    ("text", "kind"), [("7", pa.int8()), ("7", pa.float32()), ("null", pa.int64()), ("[1, 2]", pa.list_(pa.int32()))]
)
def test_types_force_a_column(text, kind, path):
    assert load(path, lines_of(text), types={"item": kind})["item"].combine_chunks() == pa.array(
        [json.loads(text)], kind
    )


@pytest.mark.parametrize(("text", "kind"), [("5.7", pa.int64()), ("300", pa.int8()), ('"x"', pa.float64())], ids=str)
def test_a_value_that_does_not_fit_its_forced_type(text, kind, path):
    refusal(path, lines_of("1", text), types={"item": kind}, line=2, column="item")


INVALID = [
    *('{"a": 1,}', '{"a" 1}', "{a: 1}", "{'a': 1}", '{"a": 1 "b": 2}', '{"a": 1}}', '{"a": 1]', '{"a": 1} x'),
    *('{"a": }', '{"a": 01}', '{"a": 1.}', '{"a": -}', '{"a": +1}', '{"a": 1e}', '{"a": nul}', '{"a": None}'),
    *('{"b": [1,]}', '{"b": [1 2]}', '{"b": truex}', r'{"b": "\x"}', r'{"b": "\u12"}', '{"b": "open}', "// note"),
]


@pytest.mark.parametrize("text", INVALID)
def test_invalid_json_names_its_line(text, path):
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)
    refusal(path, f'{{"a": 1}}\r\n\r\n{text}\r\n{{"a": 1}}\r\n', line=3)


@pytest.mark.parametrize("escape", [r"\ud834", r"\udd1e", r"\ud834\u0041"])
def test_a_lone_surrogate(escape, path):
    assert "surrogate" in refusal(path, lines_of('"x"', f'"{escape}"'), line=2)


def test_an_error_in_an_array_names_its_line(path):
    refusal(path, '[\n {\n  "a": 1\n },\n {\n  "a": oops\n }\n]', line=6)
    refusal(path, '[\n {"a": 1}\n {"a": 2}\n]', line=3)


@pytest.mark.parametrize("options", [{}, {"field": "data"}], ids=["array", "field"])
def test_a_file_cut_anywhere_is_an_error(options, path):
    content = json.dumps({"data": ROWS} if options else ROWS)
    for end in range(1, len(content)):
        refusal(path, content[:end], **options)


def test_a_cut_last_line_is_an_error(path):
    for end in range(1, len(FIRST)):
        refusal(path, f"{SECOND}\n{FIRST[:end]}", line=2)


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")], ids=["lists", "objects"])
def test_the_limit_on_nesting(opening, closing, path):
    def nested(depth):
        return lines_of(opening * depth + "1" + closing * depth)

    assert load(path, nested(47)).to_pylist() == [json.loads(nested(47))]
    for depth in (49, 200_000):
        assert "48" in refusal(path, nested(depth), line=1)


@pytest.mark.parametrize("options", [{"separator": ","}, {"header": False}, {"decimal": ","}], ids=str)
def test_csv_options_do_not_apply(options, path):
    with pytest.raises(af.InvalidError) as raised:
        load(path, LAYOUTS["lines"], **options)
    assert next(iter(options)) in str(raised.value).replace(str(path), "")


def random_maker(rng, depth):
    """A function that makes values of one random type, with nulls and with members absent or out of order."""
    kind = rng.choice(["bool", "int", "float", "text"] + ["list", "object"] * depth)
    if kind == "list":
        item = random_maker(rng, depth - 1)
    if kind == "object":
        members = {f'{index} "é"': random_maker(rng, depth - 1) for index in range(rng.randint(1, 4))}
    make = {
        "bool": lambda: rng.random() < 0.5,
        "int": lambda: rng.randint(-(2**63), 2**63 - 1),
        "float": lambda: rng.choice([rng.randrange(100), rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)]),
        "text": lambda: "".join(rng.choices('ab "\\/{}[],:\n\r\t\0é中𝄞\u2028', k=rng.randrange(12))),
        "list": lambda: [item() for _ in range(rng.randrange(4))],
        "object": lambda: {key: members[key]() for key in rng.sample(list(members), rng.randint(0, len(members)))},
    }[kind]
    return lambda: None if rng.random() < 0.15 else make()


@pytest.mark.parametrize("seed", range(40))
def test_random_files_read_as_the_json_module_reads_them(seed, path):
    rng = random.Random(seed)
    makers = {name: random_maker(rng, 3) for name in "abc"}
    rows = [{name: make() for name, make in makers.items()} for _ in range(rng.randint(1, 100))]
    style = {"ensure_ascii": rng.random() < 0.5, "indent": rng.choice([None, None, 1])}
    content = json.dumps(rows, **style) if seed % 2 else "\n".join(json.dumps(row, **style) for row in rows)
    dataset, expected = af.open(save(path, content)), without_nulls(rows)
    assert_lists(without_nulls(list(dataset)), expected)
    assert_lists(without_nulls(list(dataset.shuffle(seed))), [expected[row] for row in shuffle_order(len(rows), seed)])
