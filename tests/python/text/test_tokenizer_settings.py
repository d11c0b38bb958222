"""The settings of a transformers tokenizer that change ids: each is honoured or refused, in an object and a folder."""

import json
import pickle

import arrowfeed as af
import pytest
import tokenizer_support as shapes
import transformers
from tokenizers import Tokenizer, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

TEXTS = ["The cat<s> a </s>", "é <mask> we <new> it<other>", "中文 THE 12345 camelCase, it's the cat we ab", " a", ""]
TEMPLATE = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
SPECIAL = [shapes.added(token, "special") for token in ("<s>", "</s>", "<mask>")]


def backend(**options):
    frame = shapes.template("<s> A </s>", "<s> A </s> B </s>")
    return Tokenizer.from_str(
        shapes.tokenizer_json(shapes.bpe(True, **options), shapes.byte_level(), None, frame, SPECIAL)
    )


def plain(kind=PreTrainedTokenizerFast, **settings):
    named = {"bos_token": "<s>", "eos_token": "</s>", "mask_token": "<mask>"}
    return kind(tokenizer_object=backend(), chat_template=TEMPLATE, **named, **settings)


def bytes_class(name, **settings):
    model = shapes.bpe(True)
    return getattr(transformers, name)(vocab=model["vocab"], merges=list(map(tuple, model["merges"])), **settings)


def bert(**settings):
    return transformers.BertTokenizer(vocab=shapes.word_piece()["vocab"], unk_token="<unk>", **settings)


def nllb(**settings):
    model = shapes.bpe(False)
    return transformers.NllbTokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])), **settings)


def whisper(**settings):
    tokens = ["<|startoftranscript|>", "<|en|>", "<|zh|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    return bytes_class("WhisperTokenizer", extra_special_tokens=tokens, **settings)


def changed(tokenizer, **attributes):
    for name, value in attributes.items():
        setattr(tokenizer, name, value)
    return tokenizer


def mapped(expression):
    return af.from_dict({"text": TEXTS}).map(out=expression)


def ids(tokenizer, **options):
    return mapped(af.text.tokenize("text", tokenizer, **options))["out"].to_pylist()


def saved(tokenizer, folder, **config):
    """The tokenizer's folder, with these entries put in its tokenizer_config.json."""
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | config))
    return folder


OBJECTS = {
    "split_special_tokens": lambda: plain(split_special_tokens=True),
    "split_special_tokens, set later": lambda: changed(plain(), split_special_tokens=True),
    "split_special_tokens, unset later": lambda: changed(plain(split_special_tokens=True), split_special_tokens=False),
    "truncation_side": lambda: plain(truncation_side="left"),
    "add_bos_token": lambda: plain(add_bos_token=True),
    "add_eos_token, set later": lambda: changed(plain(), add_eos_token=True),
    "extra_special_tokens": lambda: plain(extra_special_tokens=["<new>"]),
    "add_prefix_space": lambda: bytes_class("GPT2Tokenizer", add_prefix_space=True),
    "do_lower_case": lambda: bert(do_lower_case=False),
    "legacy": lambda: transformers.LlamaTokenizer(vocab=shapes.bpe(False)["vocab"], merges=[], legacy=True),
    "src_lang": lambda: changed(nllb(), src_lang="fra_Latn"),
    "language": lambda: whisper(language="zh", task="translate"),
}


@pytest.mark.parametrize("given_as", ["object", "folder"])
@pytest.mark.parametrize("name", OBJECTS)
def test_ids_are_those_of_a_call(name, given_as, tmp_path):
    given = tokenizer = OBJECTS[name]()
    if given_as == "folder":
        given = saved(tokenizer, tmp_path)
        tokenizer = AutoTokenizer.from_pretrained(given)
    whole, cut = ids(given), ids(given, max_length=8)
    assert whole == tokenizer(TEXTS)["input_ids"]
    assert cut == tokenizer(TEXTS, truncation=True, max_length=8)["input_ids"]


def test_a_tokenizer_left_in_target_mode_reads_source_text():
    tokenizer = nllb(src_lang="eng_Latn", tgt_lang="fra_Latn")
    tokenizer.set_tgt_lang_special_tokens("fra_Latn")
    assert ids(tokenizer) == tokenizer(TEXTS)["input_ids"]


def test_the_settings_of_a_bare_tokenizer():
    tokenizer = changed(backend(), encode_special_tokens=True)
    tokenizer.enable_truncation(8, direction="left")
    assert ids(tokenizer, max_length=8) == [encoding.ids for encoding in tokenizer.encode_batch(TEXTS)]


@pytest.mark.parametrize("settings", [{"split_special_tokens": True}, {"truncation_side": "left"}], ids=str)
def test_every_operator_follows_the_settings(settings):
    tokenizer, chats = plain(**settings), [[{"role": "user", "content": text}] for text in TEXTS]
    cut, seconds = {"truncation": True, "max_length": 9}, [text + "a" for text in TEXTS]
    rows = af.from_dict({"text": TEXTS, "second": seconds, "messages": chats}).map(
        pair=af.text.encode("text", tokenizer, pair="second", max_length=9),
        chat=af.text.chat("messages", tokenizer, train_on="all", max_length=9),
        masked=af.text.mask_tokens("text", tokenizer, probability=0),
    )
    expected = {
        "pair": tokenizer(TEXTS, seconds, **cut)["input_ids"],
        "chat": tokenizer.apply_chat_template(chats, return_dict=True, **cut)["input_ids"],
        "masked": tokenizer(TEXTS)["input_ids"],
    }
    assert {name: [row[name]["input_ids"] for row in rows] for name in expected} == expected


@pytest.mark.parametrize("given_as", ["object", "folder"])
def test_pickles_plans_and_the_cache_keep_the_settings(given_as, tmp_path):
    (tmp_path / "a.txt").write_text(TEXTS[0] + "\n")
    seen = []
    for nth, settings in enumerate([{}, {"split_special_tokens": True}, {"truncation_side": "left"}]):
        tokenizer = plain(**settings)
        given = tokenizer if given_as == "object" else saved(tokenizer, tmp_path / str(nth))
        expression = af.text.tokenize("text", given, max_length=7)
        rows = af.open(tmp_path / "a.txt").map(ids=expression)
        rows.save_plan(tmp_path / f"{nth}.json")
        copies = [
            af.open(tmp_path / "a.txt").map(ids=pickle.loads(pickle.dumps(expression))),
            pickle.loads(pickle.dumps(rows)),
            af.load_plan(tmp_path / f"{nth}.json"),
            rows.cache(),
        ]
        expected = tokenizer(TEXTS[0], truncation=True, max_length=7)["input_ids"]
        assert [copy[0]["ids"] for copy in copies] == [expected] * len(copies)
        assert expected not in seen
        seen.append(expected)


def token(content, *flags):
    return {"__type": "AddedToken", **shapes.added(content, *flags)}


CONFIGS = {
    "a token that the file lacks": (plain, {"added_tokens_decoder": {"99999": shapes.added("<new>", "lstrip")}}),
    "other flags": (plain, {"added_tokens_decoder": {"1": shapes.added("</s>", "lstrip", "special")}}),
    "named tokens": (plain, {"pad_token": token("<other>", "special"), "sep_token": "<new>"}),
    "a list of tokens": (plain, {"additional_special_tokens": ["<other>", "<new>"]}),
    "do_lower_case": (bert, {"do_lower_case": False}),
    "strip_accents": (bert, {"strip_accents": False}),
    "tokenize_chinese_chars": (bert, {"tokenize_chinese_chars": False}),
    "add_prefix_space": (lambda: bytes_class("GPT2Tokenizer"), {"add_prefix_space": True}),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_that_overrides_the_file(name, tmp_path):
    make, config = CONFIGS[name]
    expected = AutoTokenizer.from_pretrained(saved(make(), tmp_path, **config))(TEXTS)["input_ids"]
    assert expected != make()(TEXTS)["input_ids"]
    assert ids(tmp_path) == expected


def test_a_config_is_not_for_a_file_of_another_name(tmp_path):
    backend().save(str(tmp_path / "other.json"))
    expected = ids(tmp_path / "other.json")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": "e"}))
    assert ids(tmp_path / "other.json") == expected
    assert ids((tmp_path / "other.json").rename(tmp_path / "tokenizer.json")) != expected


def test_the_older_files_of_tokens(tmp_path):
    saved(plain(), tmp_path)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<new>": len(plain())}))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"pad_token": "<other>"}))
    assert ids(tmp_path) == AutoTokenizer.from_pretrained(tmp_path)(TEXTS)["input_ids"] != plain()(TEXTS)["input_ids"]


def test_settings_that_transformers_ignores(tmp_path):
    saved(plain(), tmp_path, add_bos_token=False, add_eos_token=False, add_prefix_space=True, model_max_length=4)
    assert ids(tmp_path) == AutoTokenizer.from_pretrained(tmp_path)(TEXTS)["input_ids"] == plain()(TEXTS)["input_ids"]


@pytest.mark.parametrize(
    ("make", "key", "value"),
    [
        (nllb, "src_lang", "fra_Latn"),
        (whisper, "language", "zh"),
        (whisper, "task", "translate"),
        (whisper, "predict_timestamps", True),
        (plain, "fix_mistral_regex", True),
        (plain, "fast_tokenizer_files", ["tokenizer.4.0.json"]),
    ],
)
def test_a_config_that_only_transformers_can_apply_is_refused(make, key, value, tmp_path):
    with pytest.raises(af.Error, match=key):
        ids(saved(make(), tmp_path, **{key: value}))


@pytest.mark.parametrize("given_as", ["object", "file"])
def test_dropout_is_refused(given_as, tmp_path):
    tokenizer = backend(dropout=0.1)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(af.Error, match="dropout"):
        ids(tokenizer if given_as == "object" else tmp_path)


def test_sampling_of_a_unigram_model_is_refused():
    tokenizer = Tokenizer.from_str(shapes.tokenizer_json(shapes.unigram()))
    tokenizer.model.alpha = 0.1
    with pytest.raises(af.Error, match="alpha"):
        ids(tokenizer)


class Lowering(PreTrainedTokenizerFast):
    def _encode_plus(self, text, **options):
        return super()._encode_plus(text.lower(), **options)


class Cutting(PreTrainedTokenizerFast):
    def __call__(self, text, **options):
        return super().__call__(text, truncation=True, max_length=100_000, **options)


class Unframed(PreTrainedTokenizerFast):
    def __call__(self, text, **options):
        return super().__call__(text, add_special_tokens=False, **options)


@pytest.mark.parametrize("kind", [Lowering, Cutting, Unframed])
def test_a_class_with_a_call_of_its_own_is_refused(kind):
    with pytest.raises(af.Error, match=f"{kind.__name__} gives other ids.*Python function"):
        ids(plain(kind))


def test_a_class_that_needs_more_than_text_is_refused():
    with pytest.raises(af.Error, match="LayoutLMv3Tokenizer cannot be called with a text alone"):
        ids(bytes_class("LayoutLMv3Tokenizer"))


def test_a_component_written_in_python_is_refused():
    tokenizer = changed(backend(), pre_tokenizer=pre_tokenizers.PreTokenizer.custom(object()))
    with pytest.raises(af.Error, match="cannot be saved as JSON"):
        ids(tokenizer)
