"""Masking by its rates, which are checked to five standard deviations."""

import math
import pickle

import arrowfeed as af
import numpy as np
import pytest
from language_support import BERT, dataset_of, from_hub
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [f"w{number}" for number in range(500)]
MASK = SPECIAL.index("[MASK]")


@pytest.fixture(scope="module")
def tokenizer():
    vocabulary = {token: index for index, token in enumerate([*SPECIAL, "##a", "##b", *WORDS])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def masked(dataset, tokenizer, **options):
    (column,) = dataset.schema.names
    return dataset.map(out=af.text.mask_tokens(column, tokenizer, **options)).select("out").unnest("out")


def arrays(dataset):
    table = dataset.to_arrow()
    return np.array(table["input_ids"].to_pylist()), np.array(table["labels"].to_pylist())


def assert_rate(hits, rate):
    assert abs(hits.mean() - rate) <= 5 * math.sqrt(rate * (1 - rate) / hits.size)


@pytest.mark.parametrize(("options", "rate"), [({}, 0.15), ({"probability": 0.4}, 0.4), ({"probability": 1}, 1)])
def test_rates(options, rate, tokenizer):
    original = np.array([tokenizer.encode(" ".join(WORDS[:50]) + " [SEP] " + " ".join(WORDS[50:100])).ids] * 1000)
    ids, labels = arrays(masked(dataset_of(ids=original.tolist()), tokenizer, **options))
    chosen, is_special = labels != -100, original < len(SPECIAL)
    assert not chosen[is_special].any()
    assert (labels[chosen] == original[chosen]).all()
    assert (ids[~chosen] == original[~chosen]).all()
    assert_rate(chosen[~is_special], rate)
    for place in (1, 50, -2):
        assert_rate(chosen[:, place], rate)
    assert_rate(chosen[:, 1:51:2] & chosen[:, 2:51:2], rate**2)
    is_random = chosen & (ids != MASK) & (ids != original)
    assert_rate(ids[chosen] == MASK, 0.8)
    assert_rate(is_random[chosen], 0.1)
    assert_rate(ids[chosen] == original[chosen], 0.1)
    assert len(set(ids[is_random])) > 400
    assert ids.min() >= 0
    assert ids.max() < tokenizer.get_vocab_size()


def test_probability_zero_changes_nothing(tokenizer):
    rows = masked(af.from_dict({"text": ["w1 w2a", ""]}), tokenizer, probability=0)
    assert list(rows) == [
        {"input_ids": [2, 8, 9, 5, 3], "labels": [-100] * 5},
        {"input_ids": [2, 3], "labels": [-100] * 2},
    ]


@pytest.mark.parametrize("given", ["text", "ids"])
def test_whole_words(given, tokenizer):
    text = " ".join(f"{word}ab" for word in WORDS[:20])
    column = [text if given == "text" else tokenizer.encode(text).ids] * 500
    _, labels = arrays(masked(af.from_dict({given: column}), tokenizer, whole_word=True))
    pieces = (labels[:, 1:-1] != -100).reshape(500, 20, 3)
    assert (pieces.all(axis=2) == pieces.any(axis=2)).all()
    assert_rate(pieces[:, :, 0], 0.15)


@pytest.mark.parametrize("name", [BERT, "FacebookAI/roberta-base"])
def test_whole_words_of_real_tokenizers(name):
    text = "Unbelievably tokenised antidisestablishment words go here"
    encoding, mask = from_hub(name).encode(text), from_hub(name).token_to_id("[MASK]" if name == BERT else "<mask>")
    ids, labels = arrays(masked(af.from_dict({"text": [text] * 200}), name, probability=0.5, whole_word=True))
    chosen = labels != -100
    assert (np.where(chosen, labels, ids) == encoding.ids).all()
    assert (ids == mask).any()
    assert not chosen[:, [0, -1]].any()
    for place in range(1, len(encoding) - 2):
        is_one_word = encoding.word_ids[place] == encoding.word_ids[place + 1]
        assert (chosen[:, place] == chosen[:, place + 1]).all() == is_one_word


def test_draws_follow_the_row_the_epoch_and_the_seed(tokenizer):
    dataset = masked(af.from_dict({"text": [" ".join(WORDS[:200])] * 64}), tokenizer)

    def epoch(rows, size, number=0, **options):
        loader = rows.batch(size, pad={"input_ids": 0}).loader(**options)
        loader.set_epoch(number)
        batches = list(loader)
        assert (batches[0]["input_ids"].dtype, batches[0]["labels"].dtype) == (np.int32, np.int64)
        return [tuple(row) for batch in batches for row in batch["labels"].tolist()]

    first = epoch(dataset, 8)
    assert epoch(pickle.loads(pickle.dumps(dataset)), 5, threads=1) == first
    assert epoch(dataset.skip(10), 8) == first[10:]
    assert len({*first, *epoch(dataset, 8, 1), *epoch(dataset, 8, seed=1)}) == 3 * 64


def test_packed_rows_are_masked_anew(tokenizer):
    packed = dataset_of(input_ids=[[2, *range(7, 37), 3]] * 8).pack(64).select("input_ids")
    loader = masked(packed, tokenizer).batch(4, pad={"input_ids": 0}).loader()
    (first,), (second,) = loader, loader
    assert first["labels"].shape == (4, 64)
    assert (first["labels"] != second["labels"]).any()


def test_in_a_map_string(tokenizer, tmp_path):
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    texts = af.from_dict({"text": [" ".join(f"{word}a" for word in WORDS[:30])] * 4})
    by_string = texts.map(out=f"mask_tokens(text, '{tmp_path}', probability => 0.5, whole_word => true)")
    by_call = texts.map(out=af.text.mask_tokens("text", tmp_path, probability=0.5, whole_word=True))
    assert list(by_string) == list(by_call)


def test_one_expression_used_twice_is_one_draw(tokenizer):
    drawn = af.text.mask_tokens("text", tokenizer)
    texts = af.from_dict({"text": [" ".join(WORDS[:100])] * 4})
    ids, labels = arrays(texts.map(input_ids=drawn.struct.field("input_ids"), labels=drawn.struct.field("labels")))
    assert (ids == MASK).any()
    assert (labels[ids == MASK] != -100).all()


def test_what_is_refused(tokenizer):
    texts = af.from_dict({"text": ["w1"]})
    with pytest.raises(af.InvalidError, match="random"):
        masked(texts, tokenizer).pack(8)
    with pytest.raises(af.InvalidError, match="random"):
        masked(texts, tokenizer).cache()
    with pytest.raises(af.InvalidError, match="mask"):
        masked(texts, Tokenizer(models.WordLevel({"?": 0}, unk_token="?")))
    with pytest.raises(af.Error, match="weight"):
        masked(af.from_dict({"weight": [0.5]}), tokenizer)
    for probability in (-0.1, 15, math.nan, "0.15", True):
        with pytest.raises(af.InvalidError, match="probability"):
            masked(texts, tokenizer, probability=probability)
