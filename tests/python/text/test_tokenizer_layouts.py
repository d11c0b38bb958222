"""The files and objects of `tokenizers` 1.0, which runs in a child process since transformers needs 0.23."""

import json
import subprocess
import sys
from pathlib import Path

import arrowfeed as af
import pytest
import tokenizer_support as shapes
from support import assert_lists
from tokenizer_support import FAST, with_exact_scores

SHAPES = list(shapes.fast_shapes(40, seed=1))
TEXTS = shapes.texts(100)


def run_with_tokenizers_1(program, *arguments):
    """Gives what the program prints, as JSON."""
    folder = Path(sys.prefix) / "tokenizers-1"
    if not folder.is_dir():
        pytest.skip("tokenizers 1.0 is not installed beside 0.23; scripts/test installs it")
    start = f"import json, sys; sys.path.insert(0, {str(folder)!r}); import tokenizers as tk\n"
    start += "assert tk.__version__.startswith('1.')\n"
    done = subprocess.run([sys.executable, "-c", start + program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The files of SHAPES, after 1.0 has loaded and saved them."""
    folder = tmp_path_factory.mktemp("layouts")
    paths = [folder / f"{nth}.json" for nth in range(len(SHAPES))]
    for path, shape in zip(paths, SHAPES, strict=True):
        path.write_text(shape.json())
    run_with_tokenizers_1("for path in sys.argv[1:]: tk.Tokenizer.from_file(path).save(path)\nprint(0)", *paths)
    return paths


@pytest.mark.parametrize("nth", range(len(SHAPES)), ids=[shape.name for shape in SHAPES])
def test_a_saved_file_gives_the_ids_of_the_original(nth, saved):
    original, content = json.loads(SHAPES[nth].json()), json.loads(saved[nth].read_text(encoding="utf-8"))
    assert content["version"] == "2.0"
    if original["model"]["type"] == "Unigram":
        original["model"]["vocab"] = content["model"]["vocab"]  # Loading has moved some scores by one bit.
    reference, seconds = with_exact_scores(json.dumps(original)), TEXTS[::-1]
    rows = af.from_dict({"text": TEXTS, "second": seconds})
    alone = rows.map(ids=af.text.tokenize("text", saved[nth]))
    assert_lists(alone["ids"].to_pylist(), [encoding.ids for encoding in reference.encode_batch(TEXTS)])
    assert FAST in alone.explain()
    pairs = rows.map(pair=af.text.encode("text", saved[nth], pair="second", offsets=True))["pair"].to_pylist()
    expected = reference.encode_batch(list(zip(TEXTS, seconds, strict=True)))
    assert_lists(
        [(pair["input_ids"], pair["token_type_ids"]) for pair in pairs], [(own.ids, own.type_ids) for own in expected]
    )
    # The new layout has no place for trim_offsets.
    if "trim_offsets" not in json.dumps(original["post_processor"]):
        assert_lists([list(map(tuple, pair["offsets"])) for pair in pairs], [own.offsets for own in expected])


OBJECTS = """
import pickle
import arrowfeed as af

def made(pre_tokenizer, piece_normalizer=None):
    words = ["?", "a", "b", " a", "▁a", "▁b", "##a", "1", "##1", "-", " "]
    tokenizer = tk.Tokenizer(tk.models.WordPiece({word: nth for nth, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer, tokenizer.piece_normalizer = pre_tokenizer, piece_normalizer
    tokenizer.add_tokens(["new"])
    tokenizer.add_special_tokens(["<end>"])
    return tokenizer

def outcome(given):
    try:
        rows = af.from_dict({"text": texts}).map(ids=af.text.tokenize("text", given))
        return pickle.loads(pickle.dumps(rows))["ids"].to_pylist()
    except af.Error as error:
        return str(error)

cuts, texts = tk.pre_tokenizers, ["a b", "aa-b new<end>a", "a11 " + "a" * 200, ""]
tokenizers = {
    "plain": made(cuts.Whitespace()),
    "prefix": made(cuts.Digits(), tk.piece_normalizers.PrefixSpace()),
    "oniguruma": made(cuts.Split(tk.Regex("[- ]", syntax="oniguruma"), "removed")),
    "fancy": made(cuts.Split(tk.Regex("a$"), "removed")),
}
print(json.dumps({
    name: [[each.ids for each in own.compile().encode_batch(texts)], outcome(own), outcome(own.compile())]
    for name, own in tokenizers.items()
}))
"""


def test_editable_and_compiled_objects():
    outcomes = run_with_tokenizers_1(OBJECTS)
    # In the other dialect of patterns, `$` also matches before every line end.
    _, *refusals = outcomes.pop("fancy")
    assert all("oniguruma" in refusal for refusal in refusals)
    for name, (expected, editable, compiled) in outcomes.items():
        assert editable == compiled == expected, name
