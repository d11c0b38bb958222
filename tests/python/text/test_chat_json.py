"""JSON reaches Python and a chat template as it was written, against `json.loads` and jinja2."""

import json
import pickle
import random

import arrowfeed as af
import jinja2
import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# No template shows the order of a message's own keys, so this one asks for each by name.
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}\n<{{ m.role }}>"
    "{% for key in ['content', 'name', 'refusal', 'tool_calls'] %}"
    "{% if key in m %} {{ key }}={{ m[key] | tojson }}{% endif %}{% endfor %}{% endfor %}"
)
SYSTEM = {"role": "system", "content": "Be brief."}
SEEDS = range(8)
# Each is a way in which the rows of a dataset may differ. With few at once, some parts still fit a struct.
QUIRKS = ("numbers", "kinds", "nulls", "absent", "order", "nested", "parts", "null members", "absent members")


class Chats:
    """Makes random rows of `id`, `messages` and `tools`."""

    def __init__(self, seed, quirks=None):
        self.rng = random.Random(seed)
        self.quirks = set(self.rng.sample(QUIRKS, (1, 2, 4, len(QUIRKS))[seed % 4]) if quirks is None else quirks)

    def does(self, quirk):
        return quirk in self.quirks and self.rng.random() < 0.3

    def value(self, usual, depth):
        if self.does("nulls"):
            return None
        if self.does("kinds"):
            return self.rng.choice(["3", "null", '{"a": 1}', 'é "𝄞"\n', True, 7, [], {}])
        if depth < 2 and self.does("nested"):
            return [self.object(depth + 1), [self.value(1, depth + 1), self.value(2, depth + 1)]]
        if isinstance(usual, int) and self.does("numbers"):
            return self.rng.choice([3.0, 2.5, -1e-07, 1e22, 2**63, -(2**53) - 1])
        return usual

    def object(self, depth=0):
        usual = {"city": "Oslo", "days": self.rng.randrange(9), "hours": [1, 2]}
        pairs = [(key, self.value(value, depth)) for key, value in usual.items() if not self.does("absent")]
        return dict(pairs[::-1] if self.does("order") else pairs)

    def message(self, role):
        message = {"role": role, "content": self.rng.choice(["Hello", "3", "null", ""])}
        if self.does("parts"):
            message["content"] = [{"type": "image"}, {"type": "text", "text": "What is it?"}]
        if role == "assistant" and self.rng.random() < 0.6:
            functions = [{"name": "weather", "arguments": self.object()} for _ in range(self.rng.randint(1, 2))]
            message["tool_calls"] = [{"type": "function", "function": function} for function in functions]
            if self.does("null members"):
                message["content"] = None
            elif self.does("absent members"):
                del message["content"]
        if "null members" in self.quirks and not self.does("absent members"):
            message["refusal"] = self.rng.choice([None, "No."])
        if self.does("absent members"):
            message["name"] = "Ada"
        return message

    def rows(self, count, start=0):
        def row(index):
            roles = ["user", "assistant"] * self.rng.randint(1, 2)
            functions = [{"name": "weather", "parameters": self.object()} for _ in range(self.rng.randint(0, 2))]
            tools = [{"type": "function", "function": function} for function in functions]
            return {"id": index, "messages": list(map(self.message, roles)), "tools": tools}

        return list(map(row, range(start, start + count)))


def plain_rows(count, text="Hi"):
    messages = [{"role": "user", "content": text}, {"role": "assistant", "content": "Hello"}]
    return [{"id": index, "messages": messages, "tools": []} for index in range(count)]


def calling(*arguments):
    def row(index, given):
        call = {"type": "function", "function": {"name": "f", "arguments": given}}
        return {"id": index, "messages": [{"role": "assistant", "content": "", "tool_calls": [call]}], "tools": []}

    return [row(index, given) for index, given in enumerate(arguments)]


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def as_text(rows):
    """Unlike `==`, this tells 3 from 3.0, and one order of keys from another."""
    return [json.dumps([row["tools"], [sorted(each.items()) for each in row["messages"]]]) for row in rows]


@pytest.fixture
def opened(tmp_path):
    def open_(*files, **options):
        folder = tmp_path / f"source-{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for index, rows in enumerate(files):
            (folder / f"{index}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return af.open(folder, **options)

    return open_


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Asserts that the template, and Python, get these rows from a dataset."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    path = str(tmp_path_factory.mktemp("tokenizer") / "tokenizer.json")
    tokenizer.save(path)
    chat = af.text.chat("messages", path, template=TEMPLATE, tools="tools", train_on="all")
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = environment.from_string(TEMPLATE)

    def check(dataset, rows):
        rendered = [tokenizer.decode(row["chat"]["input_ids"]) for row in dataset.map(chat=chat).select("chat")]
        assert rendered == [template.render(row) for row in rows]
        assert as_text(dataset) == as_text(rows)

    return check


@pytest.fixture(params=["open", "from_dict", "from_iter"])
def source(request, opened):
    makers = {
        "open": lambda rows: opened(rows[: len(rows) // 2], rows[len(rows) // 2 :]),
        "from_dict": lambda rows: af.from_dict(columns(rows)),
        "from_iter": lambda rows: af.from_iter(iter(rows)),
    }
    return makers[request.param]


@pytest.mark.parametrize("seed", SEEDS)
def test_sources_and_verbs(seed, source, check):
    rows = Chats(seed).rows(24)
    dataset = source(rows)
    check(dataset, rows)
    check(pickle.loads(pickle.dumps(dataset)), rows)
    check(af.concat([dataset, dataset]).cache(), rows * 2)
    check(dataset.sort("id", descending=True), rows[::-1])
    shuffled = dataset.shuffle(seed)
    check(shuffled, [rows[row["id"]] for row in shuffled.select("id")])


@pytest.mark.parametrize("writer", ["write_parquet", "write_arrow", "write_jsonl"])
def test_writing_and_reopening(writer, source, check, tmp_path):
    for index, rows in enumerate([*(Chats(seed).rows(12) for seed in SEEDS), calling({}, {})]):
        getattr(source(rows), writer)(tmp_path / f"out-{index}")
        check(af.open(tmp_path / f"out-{index}"), rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_functions(seed, source, check):
    # A function is tried on the first rows, and these say nothing of the others.
    rows = plain_rows(20) + Chats(seed).rows(24, start=20)
    dataset = source(rows)

    def with_system(row):
        return {**row, "messages": [SYSTEM, *row["messages"]]}

    def with_system_later(row):
        return with_system(row) if row["id"] >= 20 else row

    check(dataset.map(lambda row: row), rows)
    check(dataset.map(lambda batch: batch, batched=True), rows)
    check(dataset.flat_map(lambda row: [row, with_system(row)]), [x for row in rows for x in (row, with_system(row))])
    for edit in (with_system, with_system_later):
        check(dataset.map(edit), list(map(edit, rows)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_function_that_makes_chats(seed, check):
    rows = Chats(seed, QUIRKS).rows(16)
    check(af.from_dict({"id": range(16)}).map(lambda row: rows[row["id"]]), rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_concat_of_chats_from_different_sources(seed, opened, check):
    parts = [Chats(seed + 13 * nth).rows(4) for nth in range(3)]
    datasets = [opened(parts[0]), opened(parts[1]), af.from_dict(columns(parts[2]))]
    check(af.concat(datasets[:2]), parts[0] + parts[1])
    check(af.concat(datasets[::-1]), parts[2] + parts[1] + parts[0])


@pytest.mark.parametrize(
    "arguments",
    [
        [{"a": 1, "b": 2}, {"b": 1, "a": 2}],
        [{"a": 3}, {"a": 2.5}],
        [{"a": 1}, {"a": None}],
        [{"a": 1}, '{"a": 1}'],
    ],
    ids=["order", "numbers", "null", "text"],
)
def test_concat_of_two_calls(arguments, opened, check):
    rows = calling(*arguments)
    check(af.concat([opened([row]) for row in rows]), rows)


@pytest.mark.parametrize("seed", range(4))
def test_pieces_of_a_large_file_that_differ(seed, opened, check):
    first, last = Chats(seed, ()).rows(8), Chats(seed).rows(24)
    filler = plain_rows(9, "x" * 2**20)
    for head, tail in ((first, last), (last, first)):
        for dataset in (opened(head + filler + tail), af.from_iter(head + filler + tail)):
            check(dataset.gather([*range(len(head)), *range(len(dataset) - len(tail), len(dataset))]), head + tail)


@pytest.mark.parametrize(
    "values",
    [
        [random.Random(seed).uniform(-1, 1) * 10.0 ** (3 * seed - 300) for seed in range(200)],
        [10**30, -(2**64), 1],
    ],
    ids=["digits", "large integers"],
)
def test_numbers_keep_their_digits(values, source, check):
    rows = calling(*({"a": value, "b": None} for value in values))
    check(source(rows), rows)


def test_a_number_that_json_lacks_names_its_row(source, check):
    rows = calling({"a": 1, "b": None}, {"a": float("nan")})
    with pytest.raises(af.DataError, match=r"row \d.*not JSON"):
        check(source(rows), rows)


def test_results_that_are_bare_numbers(source, check):
    rows = [{"id": 0, "messages": [{"role": "tool", "content": number}], "tools": []} for number in (3, 2.5)]
    check(source(rows), rows)


def test_arguments_that_look_like_a_message(source, check):
    rows = calling({"role": "admin", "content": "x"}, {"role": "guest"})
    check(source(rows), rows)


@pytest.mark.parametrize("key", ["parameters", "input_schema"])
def test_tools_without_a_function(key, source, check):
    rows = [{**plain_rows(1)[0], "tools": [{"name": "f", key: {"default": value}}]} for value in (1, 2.5, None)]
    check(source(rows), rows)


def test_the_json_feature_of_datasets(check, tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = Chats(0, set(QUIRKS) - {"numbers"}).rows(12) + calling({"a": 3}, {"a": 2.5}, {"a": 3.0})
    as_json = datasets.List(datasets.Json())
    for index, messages in enumerate([as_json, datasets.Json()]):
        features = datasets.Features(id=datasets.Value("int64"), messages=messages, tools=as_json)
        theirs = datasets.Dataset.from_dict(columns(rows), features=features)
        assert as_text(theirs) == as_text(rows)
        theirs.save_to_disk(tmp_path / f"saved-{index}")
        theirs.to_parquet(tmp_path / f"{index}.parquet")
        for ours in (
            af.from_arrow(theirs),
            af.open(tmp_path / f"saved-{index}"),
            af.open(tmp_path / f"{index}.parquet"),
        ):
            check(ours, rows)
        edited = af.from_arrow(theirs).map(lambda row: {"messages": [SYSTEM, *row["messages"]]})
        check(edited, [{**row, "messages": [SYSTEM, *row["messages"]]} for row in rows])


def test_plain_chats_and_other_data_keep_their_types():
    data = {
        "plain": [[SYSTEM], [SYSTEM, {"role": "assistant", "content": None}]],
        "weighted": [[{**SYSTEM, "weight": 1}], [{**SYSTEM, "weight": 0.5, "name": "Ada"}, SYSTEM]],
        "images": [[{"content": [{"bytes": b"\xff", "type": "image"}], "role": "user"}]] * 2,
        "cast": [[{"role": "lead", "age": 3}], [{"role": "extra", "age": 2.5}]],
        "frames": [[{"function": "main", "line": None}], [{"function": "run", "line": 1}]],
        "layers": [[{"name": "conv", "parameters": 3}], [{"name": "norm", "parameters": None}]],
        "job": [{"arguments": {"a": 3}}, {"arguments": {"a": 2.5}}],
    }
    table = pa.table(data)
    rows = [{name: values[index] for name, values in data.items()} for index in range(2)]
    made = af.from_dict({"id": [0, 1]}).map(lambda row: rows[row["id"]]).drop("id")
    for dataset in (af.from_dict(data), af.from_iter(rows), af.from_arrow(table).map(lambda row: row), made):
        assert dataset.to_arrow().equals(table)
        assert list(dataset.select("cast", "frames", "layers", "job")) == table.select(range(3, 7)).to_pylist()


def test_bytes_in_late_rows_keep_their_member_a_struct():
    text, image = {"type": "text", "text": "x" * 2**20}, {"type": "image", "bytes": b"\xff"}
    rows = [{"messages": [{"role": "user", "content": [part]}]} for part in [text] * 17 + [image]]
    for dataset in (af.from_dict(columns(rows)), af.from_iter(rows)):
        assert list(dataset) == list(dataset.map(lambda row: {"messages": row["messages"][:1]})) == rows


def test_a_chat_within_a_struct(source):
    rows = [{"pair": {"chosen": row["messages"], "score": 1}} for row in calling({"a": 3}, {"b": None, "a": 2.5})]
    dataset = source(rows)
    for each in (dataset, dataset.map(lambda row: {"pair": {**row["pair"], "score": 1}})):
        assert json.dumps(list(each)) == json.dumps(rows)


def test_roles_stay_a_field(source):
    roles = source(calling({"a": 3}, {"a": 2.5})).explode("messages").select("messages").unnest("messages")
    assert roles.to_arrow()["role"].to_pylist() == ["assistant"] * 2


VALUES = [{"b": 3, "a": None}, [2.5, 3], "3", None]


def json_columns():
    texts = pa.array([None if value is None else json.dumps(value) for value in VALUES])
    marked = pa.field("inner", pa.string(), metadata={"ARROW:extension:name": "arrow.json"})
    within = pa.StructArray.from_arrays([texts], fields=[marked])
    return af.from_arrow(pa.table([texts, within], pa.schema([marked.with_name("top"), ("struct", within.type)])))


def test_rows_have_json_parsed():
    expected = [{"top": value, "struct": {"inner": value}} for value in VALUES]
    dataset = json_columns()
    assert list(dataset) == [dataset[index] for index in range(4)] == list(dataset.map(lambda row: row)) == expected
    assert list(dataset.filter(lambda row: row["top"] == "3")) == [expected[2]]


def test_batches_have_json_parsed(opened):
    assert next(iter(json_columns().batch(4).loader())) == {"top": VALUES, "struct": {"inner": VALUES}}
    rows = calling({"a": 3}, {"a": 2.5, "b": None})
    assert next(iter(opened(rows).select("messages").batch(2).loader())) == {"messages": columns(rows)["messages"]}


def test_torch_items_have_json_parsed(opened):
    pytest.importorskip("torch")
    assert json_columns().to_torch()[0] == {"top": VALUES[0], "struct": {"inner": VALUES[0]}}
    rows = calling({"a": 3}, {"a": 2.5, "b": None})
    assert opened(rows).select("messages").to_torch()[1] == {"messages": rows[1]["messages"]}


def test_an_edited_json_column_stays_json():
    def edit(row):
        return {"top": {**row["top"], "c": np.float32(0.5)} if isinstance(row["top"], dict) else row["top"]}

    assert [row["top"] for row in json_columns().map(edit)] == [{**VALUES[0], "c": 0.5}, *VALUES[1:]]


def test_text_that_is_not_json_is_an_error_that_names_its_column():
    field = pa.field("meta", pa.string(), metadata={"ARROW:extension:name": "arrow.json"})
    with pytest.raises(af.DataError, match=r'"meta".*\{oops'):
        af.from_arrow(pa.table([["{oops"]], pa.schema([field])))[0]


@pytest.mark.skipif(not hasattr(pa, "json_"), reason="pyarrow 18 has no json_")
def test_a_stated_json_type(opened):
    rows, types = [{"x": value} for value in VALUES], {"x": pa.json_()}
    ids = af.from_dict({"id": range(4)})
    assert list(ids.map(lambda row: rows[row["id"]], schema=types).select("x")) == rows
    assert list(af.from_iter(rows, types=types)) == rows
    with pytest.raises(af.Error, match="does not fit"):
        list(ids.map(lambda row: {"x": b"bytes"}, schema=types))
    assert list(opened(rows, types=types)) == rows


def test_a_later_message_that_does_not_fit_is_refused_with_the_remedy():
    rows = plain_rows(20) + calling({"a": 3})
    with pytest.raises(af.Error, match=r"pyarrow\.list_\(pyarrow\.json_\(\)\)"):
        list(af.from_dict({"n": range(21)}).map(lambda row: {"messages": rows[row["n"]]["messages"]}))


def test_a_batched_function_that_returns_lists(opened, check):
    def through_lists(batch):
        return {"messages": batch["messages"].to_pylist()}

    rows = calling({"a": 1}, {"b": 2})
    check(opened(rows).map(through_lists, batched=True), rows)
    with pytest.raises(af.FunctionError, match="cannot be told from text"):
        opened(calling({"a": 3}, {"a": 2.5})).map(through_lists, batched=True)
