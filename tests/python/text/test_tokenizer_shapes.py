"""Generated tokenizers against Python's `tokenizers` 0.23: the proof behind the fast engine's list of shapes."""

import json
import unicodedata

import arrowfeed as af
import pytest
import tokenizer_support as shapes
from support import assert_lists
from tokenizer_support import FAST, REFERENCE, part, with_exact_scores

COMBINATIONS, EDGES = list(shapes.fast_shapes(80)), list(shapes.edge_shapes())


def check(folder, content, texts, engine, *, split_special_tokens=False):
    (folder / "tokenizer.json").write_text(content)
    (folder / "tokenizer_config.json").write_text(json.dumps({"split_special_tokens": split_special_tokens}))
    reference = with_exact_scores(content)
    reference.encode_special_tokens = split_special_tokens
    expected = [encoding.ids for encoding in reference.encode_batch_fast(texts)]
    rows = af.from_dict({"text": texts}).map(ids=af.text.tokenize("text", folder))
    assert_lists(list(zip(texts, rows["ids"].to_pylist(), strict=True)), list(zip(texts, expected, strict=True)))
    assert [name for name in (FAST, REFERENCE) if name in rows.explain()] == [engine]


@pytest.mark.parametrize("nth", range(len(COMBINATIONS)), ids=[shape.name for shape in COMBINATIONS])
def test_combinations_of_the_allowed_components(nth, tmp_path):
    check(tmp_path, COMBINATIONS[nth].json(), shapes.texts(300, seed=nth), FAST, split_special_tokens=nth % 3 == 0)


def test_every_allowed_component_is_in_a_combination():
    used = {name for shape in COMBINATIONS for name in shape.name.split(" / ")}
    tables = [shapes.BYTE_MODELS, shapes.TEXT_MODELS, shapes.BYTE_SPLITS, shapes.TEXT_SPLITS]
    assert used == {name for table in (*tables, shapes.NORMALIZERS, shapes.FRAMES, shapes.ADDED) for name in table}


@pytest.mark.parametrize("shape", EDGES, ids=lambda shape: shape.name)
def test_the_edges_of_the_list(shape, tmp_path):
    check(tmp_path, shape.json(), shapes.texts(500), shape.engine)


def characters(*, assigned_only):
    """The first two planes, where scripts are added. The uniform blocks and the other planes are sampled."""
    uniform = [(0x3400, 0x9FFF), (0xAC00, 0xD7A3), (0xE000, 0xF8FF)]
    uniform += [(0x13460, 0x160FF), (0x17000, 0x1AFEF), (0x20000, 0x10FFFF)]
    starts, ends = [0, *(last + 1 for _, last in uniform)], [first for first, _ in uniform]
    codes = [code for start, end in zip(starts, ends, strict=False) for code in range(start, end)]
    codes += [code for first, last in uniform for code in (*range(first, last, 499), last)]
    left_out = {"Cs", "Cn"} if assigned_only else {"Cs"}
    return [chr(code) for code in codes if unicodedata.category(chr(code)) not in left_out]


# Each context puts a character beside every class that the component tells apart. Marks of a low and a high combining
# class show how it is ordered and composed.
AMONG_MARKS, AMONG_CLASSES = "a{0}\u0334{0}\u0301{0}{0}", "a{0}A{0}a.{0}1{0} a'{0}a"
UNICODE = {
    "NFC, Qwen 3.5": (part("NFC"), shapes.BYTE_SPLITS["Qwen 3.5"], AMONG_MARKS + ".{0}1"),
    "NFKD": (part("NFKD"), None, AMONG_MARKS),
    "o200k": (None, shapes.BYTE_SPLITS["o200k"], AMONG_CLASSES),
    "DeepSeek": (None, shapes.BYTE_SPLITS["DeepSeek"], "a{0}.{0}1{0} "),
    "Whitespace": (part("StripAccents"), part("Whitespace"), "a{0}."),
    "BERT's punctuation": (None, part("BertPreTokenizer"), "a{0}a"),
    "BERT's normalizer": (shapes.bert_normalizer(), None, "a{0}\U0001d165{0}"),
    "Digits": (None, shapes.BYTE_SPLITS["each digit"], "a {0}a"),
}


@pytest.mark.parametrize("name", UNICODE)
def test_all_of_unicode(name, tmp_path):
    """The engines have tables of different Unicode versions. One character to a text, so that none hides another."""
    normalizer, cut, context = UNICODE[name]
    as_bytes = "ByteLevel" in json.dumps(cut)
    # Without merges, the ids spell out every byte and the end of every word.
    tokens = [mark + end for mark in shapes.ALPHABET for end in ("", "_")] if as_bytes else shapes.BYTE_TOKENS
    model = part("BPE", vocab=shapes.numbered(tokens), merges=[], end_of_word_suffix="_", byte_fallback=not as_bytes)
    # Case and digits come from Rust's own tables, so for the newest characters they depend on the compiler's version.
    marks = characters(assigned_only=name in {"BERT's normalizer", "Digits"})
    check(tmp_path, shapes.tokenizer_json(model, cut, normalizer), [context.format(mark) for mark in marks], FAST)
