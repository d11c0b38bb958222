"""Unicode normalisation against `unicodedata`, and stop words against `re`."""

import json
import pickle
import re
import unicodedata

import arrowfeed as af
import pytest
from support import assert_lists

AWKWARD = [
    "",
    "plain",
    "cafe\u0301 café",
    "ﬁ ① Ｆｕｌｌ ㎏ \u212b",
    "한글 \u1112\u1161\u11ab",
    "q\u0307\u0323",
    "\u00a0\x00",
]


def applied(texts, expression):
    dataset = af.from_dict({"text": texts}).map(out=expression)
    return pickle.loads(pickle.dumps(dataset))["out"].to_pylist()


@pytest.fixture(scope="module")
def questions(data):
    files = sorted((data / "text/xquad").glob("*.json"))
    articles = [article for file in files for article in json.loads(file.read_bytes())["data"]]
    return [each["qas"][0]["question"] for article in articles for each in article["paragraphs"]]


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms(form, questions):
    texts = AWKWARD + questions
    expected = [*(unicodedata.normalize(form, text) for text in texts), None]
    assert_lists(applied([*texts, None], af.text.normalize("text", form)), expected)
    assert_lists(applied([*texts, None], f"normalize(text, '{form}')"), expected)


def test_the_default_form_is_nfc():
    assert applied(["ﬁe\u0301"], af.text.normalize("text")) == applied(["ﬁe\u0301"], "normalize(text)") == ["ﬁé"]


def test_stop_words_in_real_questions(questions):
    texts, words = [text for text in questions if text.isascii() and "'" not in text], {"the", "What", "of", "in"}
    assert len(texts) > 200
    expected = [re.sub(rf"\b({'|'.join(words)})\b ?", "", text, flags=re.IGNORECASE) for text in texts]
    assert_lists(applied(texts, af.text.remove_stop_words("text", words)), expected)


def test_stop_words_are_whole_words_in_any_case():
    texts = ["ÜBER theme, the bathe", "thé cat", "the", "", None]
    assert applied(texts, af.text.remove_stop_words("text", ["über", "the"])) == [
        "theme, bathe",
        "thé cat",
        "",
        "",
        None,
    ]
    assert applied(texts, af.text.remove_stop_words("text", [])) == texts


def test_the_default_stop_words():
    texts = af.from_dict({"text": ["The cat is in a hat"]})
    assert texts.map(out=af.text.remove_stop_words("text"))[0]["out"] == "cat hat"
    assert af.sql("select remove_stop_words(normalize(text, 'NFKC')) as out from t", t=texts)[0]["out"] == "cat hat"


def test_bad_arguments_fail_at_the_call():
    dataset = af.from_dict({"text": ["a"], "count": [1]})
    with pytest.raises(af.InvalidError, match="NFKC"):
        af.text.normalize("text", "NFX")
    with pytest.raises(af.InvalidError, match="NFKC"):
        dataset.map(out="normalize(text, 'NFX')")
    with pytest.raises(af.InvalidError, match="list of strings"):
        af.text.remove_stop_words("text", "the")
    for operator in (af.text.normalize, af.text.remove_stop_words):
        with pytest.raises(af.Error, match="count"):
            dataset.map(out=operator("count"))
