"""Token ids against Python's `tokenizers`."""

import csv
import functools
import gzip
import json
import pickle
from pathlib import Path

import arrowfeed as af
import pyarrow as pa
import pytest
from huggingface_hub import hf_hub_download
from support import assert_lists, entries
from tokenizer_support import FAST, with_exact_scores
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
NAMES = [GPT2, BERT, "google-t5/t5-small", "FacebookAI/xlm-roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"]

AWKWARD = [
    *("", " ", "\n", "  two  spaces  ", "tab\tand\r\nlines\u2028", "\x00nul\x7f", "\ufeffmark", "no\u00a0break"),
    *("Hello, world! It's 1234567.89", "naïve cafe\u0301 İstanbul ẞ ﬁ ①", "👩‍👩‍👧 🇮🇳", "中文 العربية हिन्दी"),
    *("a<|endoftext|>b", "[CLS] x [MASK] [SEP]", "<s> x <mask></s>", "<extra_id_0> <unk>", "<|im_start|>user"),
    *("a" * 500, "word " * 1500, "-------", "1333333333"),
]


@functools.cache
def reference(name):
    try:
        return with_exact_scores(Path(hf_hub_download(name, "tokenizer.json")).read_text(encoding="utf-8"))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def encode(tokenizer, texts, **options):
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, **options)]


def tokenize(texts, tokenizer, **options):
    dataset = af.from_dict({"text": texts}).map(ids=af.text.tokenize("text", tokenizer, **options))
    return dataset["ids"].to_pylist()


def word_tokenizer(*words):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(("?", *words))}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def parsed(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8", newline="") as file:
        if ".jsonl" in path.suffixes:
            return [json.loads(line) for line in file]
        if path.suffix == ".json":
            return json.load(file)
        return list(csv.reader(file)) if path.suffix == ".csv" else file.read().split("\n")


@pytest.fixture(scope="module")
def corpus(data):
    paths = [
        path for path in sorted((data / "text").rglob("*")) if path.suffix in {".json", ".jsonl", ".gz", ".csv", ".txt"}
    ]
    texts = list(dict.fromkeys(text for path in paths for text in strings_in(parsed(path))))
    for first, last in ("\u4e00\u9fff", "\u0621\u064a", "\u0905\u0939"):  # Chinese, Arabic and Hindi
        assert any(first <= text[:1] <= last for text in texts)
    return texts


@pytest.mark.parametrize("name", NAMES)
def test_every_public_text(name, corpus):
    expected = encode(reference(name), corpus)
    actual = tokenize(corpus, name)
    assert_lists(list(zip(actual, corpus, strict=True)), list(zip(expected, corpus, strict=True)), name)


@pytest.mark.parametrize("name", NAMES)
def test_awkward_texts_with_each_option(name):
    tokenizer = reference(name)
    cut = with_exact_scores(tokenizer.to_str())
    cut.enable_truncation(8)
    table = (
        af.from_dict({"text": AWKWARD})
        .map(
            special=af.text.tokenize("text", name),
            plain=af.text.tokenize("text", name, special_tokens=False),
            cut=af.text.tokenize("text", name, max_length=8),
        )
        .to_arrow()
    )
    assert table["special"].type.value_type == pa.int32()
    assert_lists(table["special"].to_pylist(), encode(tokenizer, AWKWARD))
    assert_lists(table["plain"].to_pylist(), encode(tokenizer, AWKWARD, add_special_tokens=False))
    assert_lists(table["cut"].to_pylist(), encode(cut, AWKWARD))


@pytest.mark.parametrize("name", NAMES)
def test_popular_tokenizers_run_on_the_fast_engine(name):
    reference(name)
    assert FAST in af.from_dict({"text": ["a"]}).map(ids=af.text.tokenize("text", name)).explain()


def test_a_byte_level_vocabulary_with_a_raw_newline():
    vocabulary = {token: index for index, token in enumerate(["\n", *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    assert tokenize(["a\nb"], tokenizer) == encode(tokenizer, ["a\nb"])


def test_append_ends_every_row():
    expected = [[*ids, 50256] for ids in encode(reference(GPT2), AWKWARD)]
    assert_lists(tokenize(AWKWARD, GPT2, append="<|endoftext|>"), expected)


def test_max_length_counts_the_appended_token():
    assert tokenize(["a a a a a", "a"], word_tokenizer("a", "end"), append="end", max_length=3) == [[1, 1, 2], [1, 2]]


def test_stored_padding_and_truncation_are_ignored(tmp_path):
    stored = Tokenizer.from_str(reference(BERT).to_str())
    stored.enable_padding(length=16)
    stored.enable_truncation(4)
    stored.save(str(tmp_path / "tokenizer.json"))
    assert_lists(tokenize(AWKWARD, tmp_path), encode(reference(BERT), AWKWARD))


@pytest.mark.parametrize("given_as", ["path", "string", "folder", "object"])
def test_ways_to_name_a_tokenizer(given_as, tmp_path):
    tokenizer, path = word_tokenizer("a", "b"), tmp_path / "tokenizer.json"
    tokenizer.save(str(path))
    given = {"path": path, "string": str(path), "folder": tmp_path, "object": tokenizer}[given_as]
    assert tokenize(["b a c"], given) == [[2, 1, 0]]


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.utf8())]
)
def test_every_string_type_and_null(kind):
    dataset = af.from_arrow(pa.table({"text": pa.array(["a", None, "", "b a"], kind)}))
    tokens = dataset.map(ids=af.text.tokenize("text", word_tokenizer("a", "b")))
    assert tokens["ids"].to_pylist() == [[1], None, [], [2, 1]]


def test_an_expression_as_input_and_pickling():
    dataset = af.from_dict({"text": ["A B"]}).map(text="lower(text)")
    dataset = dataset.map(ids=af.text.tokenize(af.col("text"), word_tokenizer("a", "b")))
    assert pickle.loads(pickle.dumps(dataset))[0] == {"text": "a b", "ids": [1, 2]}


def test_the_cache_follows_the_tokenizer_and_its_options(tmp_path, cache):
    (tmp_path / "a.txt").write_text("a b a\n")
    path = tmp_path / "tokenizer.json"

    def cached(words, **options):
        word_tokenizer(*words).save(str(path))
        return af.open(tmp_path / "a.txt").map(ids=af.text.tokenize("text", path, **options)).cache()[0]["ids"]

    assert cached("ab") == [1, 2, 1]
    first = entries(cache)
    assert cached("ab") == [1, 2, 1]
    assert entries(cache) == first
    assert cached("ba") == [2, 1, 2]
    assert cached("ab", max_length=2) == [1, 2]
    assert cached("ab", append="b") == [1, 2, 1, 2]


def test_bad_arguments_fail_at_the_call(tmp_path):
    dataset = af.from_dict({"text": ["a"], "count": [1]})
    with pytest.raises(af.Error, match="count"):
        dataset.map(ids=af.text.tokenize("count", word_tokenizer("a")))
    with pytest.raises(af.Error, match="<stop>"):
        dataset.map(ids=af.text.tokenize("text", word_tokenizer("a"), append="<stop>"))
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        dataset.map(ids=af.text.tokenize("text", tmp_path / "absent.json"))
    (tmp_path / "cut.json").write_text(word_tokenizer("a").to_str()[:40])
    with pytest.raises(af.Error, match=r"cut\.json"):
        dataset.map(ids=af.text.tokenize("text", tmp_path / "cut.json"))


def test_a_panic_in_the_tokenizer_names_its_row(tmp_path):
    """The engine panics when a pattern backtracks too often."""
    tokenizer = word_tokenizer("b")
    tokenizer.normalizer = normalizers.Replace(Regex("(a+)+$"), "b")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    rows = af.from_dict({"text": ["b", "a" * 40 + "!", "a"]}).map(ids=af.text.tokenize("text", tmp_path))
    with pytest.raises(af.DataError, match="retry-limit") as raised:
        rows.to_arrow()
    assert raised.value.row == 1
    assert rows[2]["ids"] == [1]


@pytest.mark.parametrize("pattern", ["[0-9][0-9][0-9]", r"\p{N}{1,3}", r" ?[^(\s|[.,!?])]+"])
def test_a_split_pattern_that_the_fast_engine_lacks(pattern):
    tokenizer = Tokenizer(models.BPE({mark: nth for nth, mark in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    text = "Hello, wörld 12345!"
    rows = af.from_dict({"text": [text]}).map(ids=af.text.tokenize("text", tokenizer))
    assert rows[0]["ids"] == tokenizer.encode(text).ids
