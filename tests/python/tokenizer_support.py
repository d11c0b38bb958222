"""Generated tokenizers and texts. A shape is the contents of a tokenizer.json, with the engine that should run it."""

import array
import base64
import functools
import itertools
import json
import random
import struct
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tokenizers import Tokenizer, models, pre_tokenizers

FAST, REFERENCE = "tokenizers 1.0", "tokenizers 0.23"

# The splitting patterns of the model families, from their shared parts.
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = CONTRACTION + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES


def cased_pattern(ending, digits, tail, without=""):
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + without + "]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + without + "]"
    words = f"{LEAD}{upper}*{lower}+{ending}|{LEAD}{upper}+{lower}*{ending}"
    return "|".join([words, digits, r" ?[^\s\p{L}\p{N}]+" + tail, SPACES])


O200K = cased_pattern(CONTRACTION + "?", r"\p{N}{1,3}", r"[\r\n/]*")
TEKKEN = cased_pattern("", r"\p{N}", r"[\r\n/]*")
KIMI = r"[\p{Han}]+|" + cased_pattern(CONTRACTION + "?", r"\p{N}{1,3}", r"[\r\n]*", r"&&[^\p{Han}]")
# DeepSeek's file has the line ends themselves in its last pattern, not their escapes.
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    (r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+""" + "|")
    + (r" ?[\p{P}\p{S}]+[\r\n]*|" + SPACES),
]
DEEPSEEK[2] = DEEPSEEK[2].replace(r"\r\n", "\r\n")


def with_exact_scores(content):
    """`Tokenizer.from_str` reads some scores of a Unigram model one bit off, and so breaks ties unlike transformers."""
    tokenizer, model = Tokenizer.from_str(content), json.loads(content)["model"]
    if isinstance(model["vocab"], list):
        scored = [tuple(entry) for entry in model["vocab"]]
        tokenizer.model = models.Unigram(scored, model["unk_id"], model.get("byte_fallback", False))
    return tokenizer


def part(kind, **fields):
    return {"type": kind, **fields}


def byte_level(prefix=False, regex=True):
    return part("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return part("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def metaspace(scheme="always", cut=True):
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=cut)


def chain(*members):
    return part("Sequence", pretokenizers=list(members))


def by_pattern(*patterns, **options):
    return chain(*(split(pattern, **options) for pattern in patterns), byte_level(regex=False))


def normalizers(*members):
    return part("Sequence", normalizers=list(members))


def replace(old, new, kind="String"):
    return part("Replace", pattern={kind: old}, content=new)


def bert_normalizer(clean=True, chinese=True, accents=None, lower=True):
    return part(
        "BertNormalizer", clean_text=clean, handle_chinese_chars=chinese, strip_accents=accents, lowercase=lower
    )


def precompiled(rules):
    """SentencePiece's character map: a double-array trie, here with a block of 256 units for each node."""
    keys = {old.encode(): new.encode() for old, new in rules.items()}
    nodes = sorted({key[:length] for key in keys for length in range(len(key) + 1)})
    blocks = {node: 256 * (nth + 1) for nth, node in enumerate(nodes)}
    units, replacements = [blocks[b""] << 10] + [0] * (256 * len(nodes) + 255), b""
    for node in nodes[1:]:
        at = blocks[node[:-1]] ^ node[-1]
        units[at] = (at ^ blocks[node]) << 10 | (node in keys) << 8 | node[-1]
        if node in keys:
            units[blocks[node]] = 1 << 31 | len(replacements)
            replacements += keys[node] + b"\0"
    packed = struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements
    return part("Precompiled", precompiled_charsmap=base64.b64encode(packed).decode())


def template(single, pair):
    def pieces(words):
        return [
            {"Sequence" if word in "AB" else "SpecialToken": {"id": word, "type_id": int(word == "B")}}
            for word in words.split()
        ]

    ids = {"<s>": [1], "</s>": [2], "both": [2, 1]}
    tokens = {name: {"id": name, "ids": own, "tokens": [name] * len(own)} for name, own in ids.items()}
    return part("TemplateProcessing", single=pieces(single), pair=pieces(pair), special_tokens=tokens)


def added(content, *flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"content": content, **{name: name in flags for name in names}}


# Texts

WORDS = [
    *("the", "The", "THE", "cat", "a", "A", "I", "camelCase", "HTTPServer", "it", "we", "aaaa", "ab", "ba"),
    *("'s", "'S", "'t", "'re", "'RE", "'ve", "'m", "'ll", "'lL", "'d", "'", "''", "\u2019s", "'\u017f", "'\u212a"),
    *("1", "12", "123", "12345", "1234567", "3.14", "²", "½", "٣٤", "Ⅷ", "〇", "〡", "一二", "①"),
    *(" ", " ", " ", " ", " ", "  ", "   ", "\t", "\n", "\n\n", "\r\n", "\r", " \n", "\n ", "\x0b", "\x0c", "\x1c"),
    *("\x85", "\xa0", "\u1680", "\u180e", "\u2003", "\u2028", "\u3000", "\u200b", "\u200d", "\ufeff", "\xad"),
    *(".", ",", "...", "!?", "/", "//", "-", "_", "$", "+", "(", '"', "#", "##", "`", "。", "—", "€", "▁", "▁▁", "Ġ"),
    *("é", "e\u0301", "\u0301", "\u0323\u0307", "\u0345", "\u20dd", "İ", "ß", "ẞ", "ΟΔΟΣ", "ǅ", "ʰ", "ﬁ", "Ａ", "¨"),
    *(
        "中",
        "中文",
        "々",
        "龦",
        "𠀀",
        "かな",
        "カー",
        "・",
        "\u3099",
        "한",
        "\u1112\u1161",
        "Привет",
        "عربي",
        "हिन्दी",
        "ไทย",
    ),
    *("😀", "👩‍👧", "❤️", "🇮🇳", "\x00", "\x01", "\x7f", "\ufffd", "\ue000", "\u0378", "\U0010ffff"),
    *("<s>", "</s>", "<unk>", "<mask>", "<MASK>", "<m", "<mask>x", "<0x41>", "</w>", "<｜end▁｜>"),
]


def texts(count, seed=0):
    """Every word alone, long runs, and mixtures. Those of few words repeat them across the engine's 64-byte blocks."""
    draw = random.Random(seed)
    runs = [word * length for word in ("a", " ", "\n", "7", ".", "中", "Ab") for length in (63, 130)]
    mixtures = []
    for _ in range(count):
        words = draw.sample(WORDS, draw.choice([3, 6, len(WORDS)])) + draw.choice([[], [" "], [" ", "<mask>", "<s>"]])
        mixtures.append("".join(draw.choices(words, k=draw.choice([2, 3, 5, 12, 50]))))
    return ["", *dict.fromkeys(WORDS), *runs, "ab" * 1500, *mixtures]


# Models, whose tokens cross the places where words are cut, so that a wrong cut gives other ids.

SPECIAL = ["<unk>", "<s>", "</s>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())


def numbered(tokens):
    return {token: nth for nth, token in enumerate(dict.fromkeys(tokens))}


@functools.cache
def samples(as_bytes):
    mixtures = [text[:40] for text in texts(300, seed=1) if text]
    if as_bytes:
        spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        return [spell.pre_tokenize_str(text)[0][0] for text in mixtures]
    # Some letters stay unknown.
    mixtures = [text.translate(dict.fromkeys(map(ord, "文😀ß7"), "a")) for text in mixtures]
    return mixtures + [text.replace(" ", "▁") for text in mixtures if " " in text]


@functools.cache
def merges(as_bytes, prefix, suffix):
    """The symbols and the merges that come of joining neighbours at random."""
    draw, pairs = random.Random(2), {}
    words = [[word[0], *(prefix + mark for mark in word[1:])] for word in samples(as_bytes)]
    words = [[*word[:-1], word[-1] + suffix] for word in words]
    letters = ALPHABET if as_bytes else sorted({mark for word in samples(False) for mark in word})
    symbols = [start + letter + end for start in ("", prefix) for end in ("", suffix) for letter in letters]
    for word in draw.choices(words, k=2500):
        if len(word) > 1:
            at = draw.randrange(len(word) - 1)
            pair = (word[at], word[at + 1])
            word[at : at + 2] = [pairs.setdefault(pair, pair[0] + pair[1][len(prefix) :])]
    return [*symbols, *pairs.values()], [list(pair) for pair in pairs]


def bpe(as_bytes, *, more=(), without=(), **options):
    prefix, suffix = options.get("continuing_subword_prefix") or "", options.get("end_of_word_suffix") or ""
    tokens, pairs = merges(as_bytes, prefix, suffix)
    fallback = BYTE_TOKENS if options.get("byte_fallback") else []
    # No merge makes "camelCase", so only ignore_merges finds it.
    every = [*SPECIAL, *fallback, *tokens, "camelCase", *more]
    vocabulary = numbered(token for token in every if not any(gone in token for gone in without))
    pairs = [pair for pair in pairs if not any(gone in "".join(pair) for gone in without)]
    return part("BPE", vocab=vocabulary, merges=pairs, **options)


@functools.cache
def pieces():
    counts = Counter(
        word[at : at + size] for word in samples(False) for size in (1, 2, 3, 4) for at in range(len(word))
    )
    return [piece for piece, count in counts.items() if count > 3 or len(piece) == 1]


def word_piece(prefix="##", longest=100):
    vocabulary = numbered([*SPECIAL, *pieces(), *(prefix + piece for piece in pieces())])
    options = {"continuing_subword_prefix": prefix, "max_input_chars_per_word": longest}
    return part("WordPiece", vocab=vocabulary, unk_token="<unk>", **options)


def unigram(byte_fallback=False):
    """The scores are a few 32-bit floats, so that many ways to cut a word are tied, unless a score is misread."""
    draw, tokens = random.Random(3), numbered([*SPECIAL, *(BYTE_TOKENS if byte_fallback else []), *pieces()])
    scores = array.array("f", [-draw.uniform(1, 14) for _ in range(12)])
    scored = [[token, draw.choice(scores)] for token in tokens]
    return part("Unigram", vocab=scored, unk_id=0, byte_fallback=byte_fallback)


def word_level():
    return part("WordLevel", vocab=numbered([*SPECIAL, *WORDS, *pieces()]), unk_token="<unk>")


# The components that the fast engine runs, by name.

BYTE_MODELS = {
    "bytes": lambda: bpe(True, continuing_subword_prefix="", end_of_word_suffix="", dropout=None),
    "bytes, whole words": lambda: bpe(True, ignore_merges=True),
    "bytes, some missing": lambda: bpe(True, without=["ā", "ç", "7"]),
    "bytes, some unknown": lambda: bpe(True, without=["ā", "ç", "7"], unk_token="<unk>"),
    "bytes, some fused": lambda: bpe(True, without=["ā", "ç", "7"], unk_token="<unk>", fuse_unk=True),
    "bytes, suffix": lambda: bpe(True, end_of_word_suffix="</w>"),
    "bytes, prefix": lambda: bpe(True, continuing_subword_prefix="##"),
}
TEXT_MODELS = {
    "BPE": lambda: bpe(False),
    "BPE, unknown": lambda: bpe(False, unk_token="<unk>"),
    "BPE, fused": lambda: bpe(False, unk_token="<unk>", fuse_unk=True, ignore_merges=True),
    "BPE, fallback": lambda: bpe(False, unk_token="<unk>", fuse_unk=True, byte_fallback=True),
    "BPE, fallback but for tab": lambda: bpe(False, byte_fallback=True, without=["<0x09>"]),
    "BPE, suffix": lambda: bpe(False, unk_token="<unk>", end_of_word_suffix="</w>"),
    "BPE, affixes": lambda: bpe(False, byte_fallback=True, continuing_subword_prefix="##", end_of_word_suffix="</w>"),
    "WordPiece": word_piece,
    "WordPiece, short": lambda: word_piece("", 5),
    "Unigram": unigram,
    "Unigram, fallback": lambda: unigram(byte_fallback=True),
    "WordLevel": word_level,
}
PATTERNS = {"GPT-2": GPT2, "Llama 3": LLAMA3, "Qwen 2": QWEN2, "Qwen 3.5": QWEN35, "o200k": O200K, "tekken": TEKKEN}
BYTE_SPLITS = {
    "ByteLevel": byte_level(),
    "ByteLevel, prefix": byte_level(prefix=True),
    "ByteLevel, uncut": byte_level(regex=False),
    "ByteLevel, prefix, uncut": chain(byte_level(prefix=True, regex=False)),
    "each digit": chain(part("Digits", individual_digits=True), byte_level()),
    "runs of digits": chain(part("Digits", individual_digits=False), byte_level()),
    **{name: by_pattern(pattern) for name, pattern in PATTERNS.items()},
    **{f"{name}, inverted": by_pattern(pattern, behavior="Removed", invert=True) for name, pattern in PATTERNS.items()},
    "DeepSeek": by_pattern(*DEEPSEEK),
}
TEXT_SPLITS = {
    "uncut": None,
    **{name: part(name) for name in ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")},
    **{
        f"Metaspace, {scheme}{'' if cut else ', uncut'}": metaspace(scheme, cut)
        for scheme in ("always", "first", "never")
        for cut in (True, False)
    },
    "Metaspace, old": part("Metaspace", replacement="▁", add_prefix_space=True, str_rep="▁"),
    "T5": chain(part("WhitespaceSplit"), metaspace()),
    "Gemma": split(" ", "MergedWithPrevious", kind="String"),
}
NORMALIZERS = {
    "as it is": None,
    "empty": normalizers(),
    **{name: part(name) for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents")},
    "BERT uncased": bert_normalizer(),
    "BERT cased": bert_normalizer(lower=False),
    "BERT accents": bert_normalizer(clean=False, accents=False),
    "BERT unspaced": bert_normalizer(chinese=False, accents=True, lower=False),
    "Llama 2": normalizers(part("Prepend", prepend="▁"), replace(" ", "▁")),
    "Replace": normalizers(replace("''", '"'), replace("aa", ""), replace(".", " . ")),
    "Precompiled": precompiled({"ﬁ": "fi", "Ａ": "A", "e\u0301": "é", "\x01": "", "\n": " ", "▁": " ", "¨": " \u0308"}),
    "several": normalizers(part("NFKD"), normalizers(part("StripAccents"), part("Lowercase"))),
}
FRAMES = {
    "bare": None,
    "offsets only": byte_level(prefix=True),
    "BertProcessing": part("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    "RobertaProcessing": part(
        "RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2], trim_offsets=True, add_prefix_space=False
    ),
    "template": template("both A </s>", "<s> A </s> B both"),
    "empty template": template("A", "A B"),
    "Llama 3 frame": part("Sequence", processors=[byte_level(), template("<s> A", "<s> A <s> B")]),
}
ADDED = {
    "none added": [],
    **{
        "+".join(["added", *flags]): [
            added("<s>", "special"),
            added("<mask>", *flags),
            added("<m"),
            added("cat", *flags),
        ]
        for count in range(5)
        for flags in itertools.combinations(["lstrip", "rstrip", "normalized", "special"], count)
    },
    "added spaces": [added("  ", "normalized"), added("   ", "normalized"), added("\n"), added("<mask>", "lstrip")],
    "added letters": [added("中", "normalized"), added("é", "normalized"), added("The", "normalized"), added("▁▁")],
}


class Shape(NamedTuple):
    name: str
    json: Callable[[], str]
    engine: str


def tokenizer_json(model, pre_tokenizer=None, normalizer=None, post_processor=None, tokens=()):
    vocabulary = model["vocab"] if isinstance(model["vocab"], dict) else numbered(token for token, _ in model["vocab"])
    new_ids = itertools.count(len(vocabulary))
    tokens = [{"id": vocabulary.get(token["content"]) or next(new_ids), **token} for token in tokens]
    components = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "post_processor": post_processor}
    return json.dumps({"version": "1.0", "added_tokens": tokens, **components, "decoder": None, "model": model})


def fast_shapes(count, seed=0):
    """Random combinations. Each table is dealt like a pack of cards, so every component soon has its turn."""
    draw = random.Random(seed)

    def dealt(table):
        while True:
            yield from draw.sample(list(table.items()), len(table))

    kinds = [(dealt(BYTE_MODELS), dealt(BYTE_SPLITS)), (dealt(TEXT_MODELS), dealt(TEXT_SPLITS))]
    cleanings, frames, additions = dealt(NORMALIZERS), dealt(FRAMES), dealt(ADDED)
    for makers, splits in itertools.islice(itertools.cycle(kinds), count):
        model, cut = next(makers), next(splits)
        cleaning = ("as it is", None) if "first" in cut[0] else next(cleanings)
        names, (make, *components) = zip(model, cut, cleaning, next(frames), next(additions), strict=True)
        yield Shape(" / ".join(names), functools.partial(made_of, make, *components), FAST)


def made_of(make_model, *components):
    return tokenizer_json(make_model(), *components)


def shuffled_merges(as_bytes):
    """A merge may come before the merges that make its halves, and some are listed twice."""
    model, draw = bpe(as_bytes), random.Random(4)
    pairs = model["merges"] + model["merges"][::7]
    return model | {"merges": draw.sample(pairs, len(pairs))}


def renumbered(model, number):
    return model | {"vocab": {token: number(nth) for token, nth in model["vocab"].items()}}


def untyped(model):
    """As the oldest files have it: no type, and each merge as one string."""
    model = {key: value for key, value in model.items() if key != "type"}
    return model | ({"merges": [" ".join(pair) for pair in model["merges"]]} if "merges" in model else {})


def edge_shapes():
    """The odd files that the fast engine still runs, and the near misses that it must leave to the reference."""
    cuts, letters = BYTE_MODELS["bytes, suffix"], TEXT_MODELS["BPE, affixes"]
    strip, lower, mask = part("Strip", strip_left=True, strip_right=False), part("Lowercase"), added("<mask>")
    raw, bare, t5 = "<｜end▁｜>", (None, None), TEXT_SPLITS["T5"]
    fast = {
        **{f"every cut, {name}": (cuts, cut) for name, cut in BYTE_SPLITS.items()},
        **{f"every cut, {name}": (letters, cut) for name, cut in TEXT_SPLITS.items()},
        "shuffled merges of bytes": (lambda: shuffled_merges(True), byte_level(regex=False)),
        "shuffled merges of letters": (lambda: shuffled_merges(False), None),
        "gaps between ids": (lambda: renumbered(bpe(True), lambda nth: 3 * nth), byte_level()),
        "an empty token": (lambda: bpe(True, more=[""]), byte_level()),
        "untyped BPE": (lambda: untyped(bpe(True)), byte_level()),
        "untyped WordPiece": (lambda: untyped(word_piece()), part("BertPreTokenizer")),
        "untyped Unigram": (lambda: untyped(unigram()), t5),
        "an added token spelt raw": (lambda: bpe(True, more=[raw]), byte_level(), *bare, [added(raw, "special")]),
        "added tokens under Metaspace": (unigram, t5, lower, None, [added("<MASK>", "normalized"), added("(")]),
    }
    near_misses = {
        "two digits": LLAMA3.replace("{1,3}", "{1,2}"),
        "all digits": LLAMA3.replace("{1,3}", "+"),
        "cased contractions": LLAMA3.replace("?i:", "?:"),
        "o200k with one digit": O200K.replace("{1,3}", ""),
        "GPT-2 without lookahead": GPT2.replace(r"\s+(?!\S)|", ""),
        "Kimi": KIMI,
    }
    reference = {
        **{name: (cuts, by_pattern(pattern)) for name, pattern in near_misses.items()},
        "a known pattern, removed": (cuts, by_pattern(LLAMA3, behavior="Removed")),
        "a known pattern, merged": (cuts, by_pattern(GPT2, behavior="MergedWithNext")),
        "a known pattern as a string": (cuts, by_pattern(GPT2, kind="String")),
        "DeepSeek and one more": (cuts, by_pattern(*DEEPSEEK, "a")),
        "DeepSeek and GPT-2": (cuts, chain(*map(split, DEEPSEEK), byte_level())),
        "a prefix for each piece": (cuts, chain(split(QWEN2), byte_level(prefix=True, regex=False))),
        "digits after bytes": (cuts, chain(byte_level(), part("Digits", individual_digits=True))),
        "Punctuation": (letters, part("Punctuation", behavior="Contiguous")),
        "T5 without a prefix": (unigram, chain(part("WhitespaceSplit"), metaspace("never"))),
        "Strip before the first prefix": (letters, metaspace("first"), strip),
        "a removal before the first prefix": (letters, metaspace("first"), NORMALIZERS["BERT cased"]),
        "Replace by a pattern": (unigram, metaspace(), replace(" {2,}", " ", kind="Regex")),
        "Replace of nothing": (letters, None, replace("", "-")),
        "WordPiece of bytes": (word_piece, byte_level()),
        "a raw line end": (lambda: bpe(True, more=["\n"]), byte_level()),
        "an added raw line end": (lambda: bpe(True, more=["\n"]), byte_level(), *bare, [added("\n", "special")]),
        "spaces spelt both ways": (lambda: bpe(True, more=["  ", "ĠĠ"]), byte_level(), *bare, [added("  ", "special")]),
        "raw whole words": (lambda: bpe(True, more=[raw], ignore_merges=True), byte_level(), *bare, [added(raw)]),
        "bytes with a fallback": (lambda: bpe(True, without=["7"], byte_fallback=True), byte_level()),
        "tokens that share an id": (lambda: renumbered(bpe(True), lambda nth: nth // 2), byte_level()),
        "a piece listed twice": (lambda: unigram() | {"vocab": [*unigram()["vocab"], ["a", -0.25]]}, t5),
        "an unknown option": (lambda: bpe(True, novelty=True), byte_level()),
        "single words": (cuts, byte_level(), *bare, [added("aa", "single_word"), added("ab", "single_word")]),
        "spaces that two tokens take": (cuts, byte_level(), *bare, [added("<mask>", "rstrip"), added(" ")]),
        "a token of a new letter": (cuts, byte_level(), part("NFKC"), None, [added("\u32ff", "normalized")]),
        "a token listed twice": (cuts, byte_level(), *bare, [added("<mask>", "special"), mask]),
        "nested frames": (cuts, byte_level(), None, part("Sequence", processors=[FRAMES["Llama 3 frame"]])),
    }
    for engine, table in ((FAST, fast), (REFERENCE, reference)):
        for name, components in table.items():
            yield Shape(name, functools.partial(made_of, *components), engine)
