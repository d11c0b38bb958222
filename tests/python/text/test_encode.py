"""Pairs, windows and offsets against Python's `tokenizers`."""

import json
import pickle

import arrowfeed as af
import pyarrow as pa
import pytest
from language_support import BERT, from_hub
from support import assert_lists
from tokenizers import Tokenizer

# Byte-level, with trimmed offsets and two separators between a pair; and Unigram, with a normaliser.
ROBERTA, T5 = "FacebookAI/roberta-base", "google-t5/t5-small"
AWKWARD = ["", " ", "  two  spaces ", "naïve cafe\u0301 İstanbul ﬁ ①", "👩‍👩‍👧 中文", "[SEP] </s> x", "a " * 40]


@pytest.fixture(scope="module")
def xquad(data):
    """A question and its paragraph, from every eighth article in four scripts."""
    files = sorted((data / "text/xquad").glob("*.json"))
    articles = [article for file in files for article in json.loads(file.read_bytes())["data"][::8]]
    pairs = [(each["qas"][0]["question"], each["context"]) for article in articles for each in article["paragraphs"]]
    assert len(pairs) == 120
    return pairs


def as_struct(encoding, offsets):
    struct = {"input_ids": encoding.ids, "token_type_ids": encoding.type_ids}
    places = {"offsets": [list(span) for span in encoding.offsets], "sequence_ids": encoding.sequence_ids}
    return struct | places if offsets else struct


def expected(name, inputs, max_length=None, truncation="longest_first", stride=None, offsets=False):
    tokenizer = Tokenizer.from_str(from_hub(name).to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max_length:
        tokenizer.enable_truncation(max_length, stride=stride or 0, strategy=truncation)
    encodings = tokenizer.encode_batch(inputs)
    if stride is None:
        return [as_struct(encoding, offsets) for encoding in encodings]
    return [[as_struct(window, offsets) for window in (first, *first.overflowing)] for first in encodings]


def encoded(name, inputs, **options):
    if isinstance(inputs[0], tuple):
        columns = {"first": [first for first, _ in inputs], "second": [second for _, second in inputs]}
        options["pair"] = "second"
    else:
        columns = {"first": inputs}
    return af.from_dict(columns).map(out=af.text.encode("first", name, **options))["out"].to_pylist()


@pytest.mark.parametrize("name", [BERT, ROBERTA, T5])
def test_xquad_in_windows_with_offsets(name, xquad):
    options = {"max_length": 256, "truncation": "only_second", "stride": 32, "offsets": True}
    wanted = expected(name, xquad, **options)
    assert max(map(len, wanted)) > 1
    assert_lists(encoded(name, xquad, **options), wanted)


@pytest.mark.parametrize(
    "options",
    [{}, {"offsets": True}, {"max_length": 24}, {"max_length": 25, "offsets": True}],
    ids=str,
)
def test_xquad_pairs(options, xquad):
    assert_lists(encoded(BERT, xquad[::3], **options), expected(BERT, xquad[::3], **options))


def test_only_first_cuts_the_first_text(xquad):
    pairs, options = [pair[::-1] for pair in xquad[::3]], {"max_length": 128, "truncation": "only_first"}
    assert_lists(encoded(BERT, pairs, **options), expected(BERT, pairs, **options))


@pytest.mark.parametrize("name", [BERT, ROBERTA])
@pytest.mark.parametrize("options", [{}, {"max_length": 8, "stride": 0}, {"max_length": 8, "stride": 5}], ids=str)
def test_awkward_single_texts(name, options):
    assert_lists(encoded(name, AWKWARD, offsets=True, **options), expected(name, AWKWARD, offsets=True, **options))


def test_awkward_pairs():
    pairs = [(first, second) for first in AWKWARD for second in AWKWARD]
    assert_lists(encoded(BERT, pairs, max_length=16, offsets=True), expected(BERT, pairs, max_length=16, offsets=True))


def test_windows_become_padded_batches():
    text = "the quick brown fox jumps over the lazy dog"
    windows = af.from_dict({"text": [text]}).map(window=af.text.encode("text", BERT, max_length=8, stride=2))
    rows = windows.explode("window").unnest("window")
    assert rows.schema.field("input_ids").type.value_type == pa.int32()
    (batch,) = rows.batch(9, pad={"input_ids": 0, "token_type_ids": 0})
    first, second = (window["input_ids"] for window in expected(BERT, [text], max_length=8, stride=2)[0])
    assert batch["input_ids"].tolist() == [first, [*second, 0]]
    assert batch["text"] == [text, text]


def test_a_null_gives_null_and_the_plan_pickles():
    dataset = af.from_dict({"a": ["x", None, "x"], "b": ["Y", "y", None]})
    dataset = dataset.map(out=af.text.encode("a", BERT, pair=af.col("b").str.to_lowercase()))
    assert pickle.loads(pickle.dumps(dataset))["out"].to_pylist() == [*expected(BERT, [("x", "y")]), None, None]


def test_in_sql():
    pairs = [("Who?", "the quick brown fox jumps over the lazy dog")]
    table = af.from_dict({"q": [pairs[0][0]], "c": [pairs[0][1]]})
    options = "max_length => 10, truncation => 'only_second', stride => 1, offsets => true"
    query = f"select encode_text(q, '{BERT}') as one, encode_text(q, '{BERT}', pair => c, {options}) as many from t"
    assert af.sql(query, t=table)[0] == {
        "one": expected(BERT, ["Who?"])[0],
        "many": expected(BERT, pairs, 10, "only_second", 1, True)[0],
    }


def test_a_question_that_leaves_no_room_names_its_row():
    pairs = [("a", "b c d e f g h"), ("a " * 20, "b c d e f g h")]
    with pytest.raises(af.DataError) as caught:
        encoded(BERT, pairs, max_length=8, truncation="only_second")
    assert caught.value.row == 1


def test_a_stride_that_a_window_cannot_hold_is_a_plain_error():
    with pytest.raises((af.DataError, af.InvalidError), match="stride"):
        encoded(BERT, [("a b c d", "b c d e f g h")], max_length=10, truncation="only_second", stride=4)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"stride": 2}, "max_length"),
        ({"max_length": 8, "stride": 8}, "stride"),
        ({"max_length": 1}, "max_length"),
        ({"truncation": True}, "truncation"),
        ({"offsets": "yes"}, "offsets"),
        ({"pair": "count"}, "needs text"),
        ({"pair": "absent"}, "absent"),
    ],
    ids=str,
)
def test_bad_arguments_fail_at_the_call(options, named):
    with pytest.raises(af.Error, match=named):
        af.from_dict({"text": ["a"], "count": [1]}).map(out=af.text.encode("text", BERT, **options))
