"""What arrowfeed adds to DataFusion's SQL: `tokenize`, the length of a list, and checked integers."""

import collections
import pickle

import arrowfeed as af
import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

TEXTS = ["the cat sat on the mat", "", None, "die Katze saß auf der Matte", "猫坐在垫子上", "it's a café"] * 50
LANGS = ["en", "en", "de", "de", "zh", None] * 50


@pytest.fixture
def docs():
    return af.from_dict({"text": TEXTS, "lang": LANGS})


@pytest.fixture
def reference():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=280, special_tokens=["<s>", "<eos>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(filter(None, TEXTS), trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


@pytest.fixture
def path(reference, tmp_path):
    reference.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


@pytest.mark.parametrize(
    ("options", "adjust"),
    [
        ("", lambda ids: ids),
        (", special_tokens => false", lambda ids: ids[1:]),
        (", append => '<eos>'", lambda ids: [*ids, 1]),
        (", max_length => 4", lambda ids: ids[:4]),
        (", max_length => 4, append => '<eos>', special_tokens => false", lambda ids: [*ids[1:4], 1]),
    ],
)
def test_tokenize_gives_the_ids_of_the_tokenizers_package(options, adjust, docs, reference, path):
    expected = [None if text is None else adjust(reference.encode(text).ids) for text in TEXTS]
    call = f"tokenize(text, '{path}'{options})"
    for result in (af.sql(f"select {call} ids from docs", docs=docs), docs.map(ids=call)):
        assert result.schema.field("ids").type.value_type == pa.int32()
        assert result["ids"].to_pylist() == expected


@pytest.mark.parametrize("threads", "127")
def test_tokens_are_counted_by_language(threads, docs, reference, path, monkeypatch):
    monkeypatch.setenv("ARROWFEED_THREADS", threads)
    expected = collections.Counter()
    for text, lang in zip(TEXTS, LANGS, strict=True):
        expected[lang] += 0 if text is None else len(reference.encode(text).ids)
    total = f"sum(length(tokenize(text, '{path}')))"
    for result in (
        af.sql(f"select lang, {total} n from docs group by lang", docs=docs),
        docs.group_by("lang").agg(n=total),
        docs.group_by("lang").agg(n=af.text.tokenize("text", path).list.len().sum()),
    ):
        assert [(row["lang"], row["n"]) for row in pickle.loads(pickle.dumps(result))] == list(expected.items())


def test_tokenize_in_a_condition(docs, reference, path):
    expected = [text for text in TEXTS if text is not None and len(reference.encode(text).ids) > 12]
    assert 0 < len(expected) < 250
    condition = f"length(tokenize(text, '{path}')) > 12"
    assert docs.filter(condition)["text"].to_pylist() == expected
    assert af.sql(f"select text from docs where {condition}", docs=docs)["text"].to_pylist() == expected


def test_two_calls_with_other_options_stay_apart(docs, reference, path):
    query = f"select sum(length(tokenize(text, '{path}'))) a, sum(length(tokenize(text, '{path}', max_length => 2))) b"
    lengths = [len(reference.encode(text).ids) for text in TEXTS if text is not None]
    expected = {"a": sum(lengths), "b": sum(min(length, 2) for length in lengths)}
    assert list(af.sql(f"{query} from docs", docs=docs)) == [expected]


def test_a_changed_tokenizer_file_gives_new_ids(docs, reference, path):
    query = f"select tokenize(text, '{path}') ids from docs"
    before = af.sql(query, docs=docs).cache()[0]["ids"]
    reference.add_tokens(["cat sat"])
    reference.save(str(path))
    assert af.sql(query, docs=docs).cache()[0]["ids"] == reference.encode(TEXTS[0]).ids != before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("text", "tokenize"),
        ("text, lang", "literal"),
        ("text, '{path}', append => lang", "literal"),
        ("text, '{path}', append => '<nope>'", "<nope>"),
        ("text, '{path}', longest => 3", "max_length"),
        ("text, '{path}', max_length => -1", "max_length"),
        ("text, '{path}.missing.json'", "missing.json"),
    ],
)
def test_a_wrong_tokenize_fails_at_the_call(arguments, message, docs, path):
    with pytest.raises(af.Error, match=message):
        af.sql(f"select tokenize({arguments.format(path=path)}) from docs", docs=docs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("image_resize(image_decode(text), " + "[" * 20_000 + "1" + "]" * 20_000 + ")", "nest deeper"),
        ("image_invert(" * 2000 + "image_decode(text)" + ")" * 2000, "nest deeper"),
        ("a(" * 20_000, "nest deeper"),
        ("a(]" * 20_000, "not valid SQL"),
    ],
    ids=["lists", "steps", "unclosed", "mismatched"],
)
def test_brackets_without_end_are_refused_at_once(call, message, docs):
    with pytest.raises(af.InvalidError, match=message):
        af.sql(f"select {call} from docs", docs=docs)


@pytest.mark.parametrize(("opening", "closing"), [("(", ")"), ("abs(", ")"), ("cast(", " as bigint)")])
def test_brackets_nest_up_to_their_limit(opening, closing):
    rows = af.from_dict({"n": [7]})
    for use in (lambda text: rows.map(n=text), lambda text: af.sql(f"select {text} as n from rows", rows=rows)):
        assert use(opening * 45 + "n" + closing * 45)[0] == {"n": 7}
        with pytest.raises(af.InvalidError, match="limit of 45 levels"):
            use(opening * 60 + "n" + closing * 60)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("select (", ") as n"), ("select n from rows where n in (", ")"), ("with a as (", ") select n from a")],
)
def test_subqueries_nest_up_to_their_limit(opening, closing):
    rows = af.from_dict({"n": [7]})
    assert af.sql(opening * 12 + "select 7 as n" + closing * 12, rows=rows)[0] == {"n": 7}
    with pytest.raises(af.InvalidError, match="limit of 12 levels"):
        af.sql(opening * 13 + "select 7 as n" + closing * 13, rows=rows)
    assert af.sql("select n from (" * 20 + "select 7 as n" + ")" * 20)[0] == {"n": 7}


@pytest.mark.parametrize(
    "query",
    [
        "select x + 1 y from t",
        "select -2 - x y from t",
        "select x * x y from t",
        "select x from t where x + x < 0",
        "select max(x + 1) y from t",
        "select x from t order by x * 2",
        "select count(*) n from t group by x + 1",
        "select a.x from t a join t b on a.x + 1 = b.x",
        "select max(x + 1) over () y from t",
        "select 9223372036854775807 + 1 y from t",
    ],
)
def test_integer_overflow_is_an_error(query):
    with pytest.raises(af.Error, match=r"(?i)overflow"):
        af.sql(query, t=af.from_dict({"x": [1, 2**63 - 1]})).to_arrow()


@pytest.mark.parametrize(
    "verb", [lambda t: t.sort(af.col("x") + 1), lambda t: t.group_by().agg((af.col("x") * 2).max())]
)
def test_integer_overflow_is_an_error_in_the_verbs(verb):
    with pytest.raises(af.Error, match=r"(?i)overflow"):
        verb(af.from_dict({"x": [1, 2**63 - 1]})).to_arrow()


def test_the_largest_integer_is_no_overflow():
    t = af.from_dict({"x": [2**63 - 2, 2**63 - 1, None]})
    query = "select x + 1 y from t where x < 9223372036854775807 or x is null"
    assert af.sql(query, t=t)["y"].to_pylist() == [2**63 - 1, None]


@pytest.mark.parametrize(
    ("values", "lengths"),
    [
        (pa.array([[10, None, 30], [], None]), [3, 0, None]),
        (pa.array([["é"], [], None], pa.large_list(pa.string())), [1, 0, None]),
        (pa.array([[1.5, 2.5], None], pa.list_(pa.float32(), 2)), [2, None]),
        (pa.array([[[1, 2], [3]], None]), [2, None]),
        (pa.array(["é中", "", None]), [2, 0, None]),
        (pa.array(["é".encode(), b"\xff", None]), [2, 1, None]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_length_counts_items_characters_or_bytes(values, lengths):
    t = af.from_dict({"v": values})
    assert af.sql("select length(v) n from t", t=t)["n"].to_pylist() == lengths
    assert af.sql("select (select max(length(v)) from t) n", t=t)[0] == {"n": lengths[0]}
    assert t.group_by().agg(n="max(length(v))")[0] == {"n": lengths[0]}
