"""Operators on text.

Each takes the name of a column or another expression, and gives null for a null. A `tokenizer` is the path of a
`tokenizer.json` or of its folder, a name on the Hugging Face Hub, a `tokenizers.Tokenizer`, or a fast tokenizer of
`transformers`. Padding and truncation stored in it are ignored.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _arguments, _operators
from ._errors import ArgumentTypeError, InvalidError
from ._tokenizer import Tokenizer as _Tokenizer
from .expr._expr import Expr, lit

__all__ = ["chat", "encode", "mask_tokens", "normalize", "remove_stop_words", "tokenize"]


def tokenize(
    column: str | Expr,
    tokenizer: Any,
    *,
    special_tokens: bool = True,
    append: str | None = None,
    max_length: int | None = None,
) -> Expr:
    """Each text as a list of int32 token ids. Padding and truncation stored in the tokenizer are ignored.

    Args:
        column: The name of a text column, or an expression that gives text.
        tokenizer: The path of a `tokenizer.json` or of its folder, a name on the Hugging Face Hub, a
            `tokenizers.Tokenizer`, or a fast tokenizer of `transformers`.
        special_tokens: Whether to add the tokens that the tokenizer puts around a text, such as `[CLS]`.
        append: A token to end each text with, such as `"<|endoftext|>"`.
        max_length: The most ids to keep of each text.

    Raises:
        Error: If the tokenizer cannot be found or read, or lacks the `append` token.
    """
    tokenizer = _Tokenizer(tokenizer)
    return _operators.call("tokenize", locals())


def encode(
    column: str | Expr,
    tokenizer: Any,
    *,
    pair: str | Expr | None = None,
    max_length: int | None = None,
    truncation: Literal["longest_first", "only_first", "only_second"] = "longest_first",
    stride: int | None = None,
    offsets: bool = False,
) -> Expr:
    """Each text, or pair of texts, as a struct of `input_ids` and `token_type_ids`, for `unnest`.

    Args:
        column: The name of a text column, or an expression that gives text.
        tokenizer: As for `tokenize`.
        pair: The column or expression of the second text.
        max_length: The most ids to keep, special tokens included.
        truncation: Which text of a pair is cut.
        stride: Keeps what is cut: the result is a list of windows, for `explode`, that overlap by this many
            tokens. It needs `max_length`.
        offsets: Adds `offsets`, each token's start and end in the characters of its text, and `sequence_ids`,
            which is 0 in the first text, 1 in the second and null on special tokens.
    """
    tokenizer = _Tokenizer(tokenizer)
    return _operators.call("encode_text", locals())


def chat(
    column: str | Expr,
    tokenizer: Any,
    *,
    template: str | None = None,
    tools: str | Expr | Sequence[Mapping[str, Any]] | None = None,
    train_on: Literal["assistant", "last", "all"] = "assistant",
    max_length: int | None = None,
) -> Expr:
    """Each conversation, rendered by the chat template, as a struct of `input_ids` and `labels`, for `unnest`.

    The ids are those of `apply_chat_template`. The labels are the same ids, and -100 where there is nothing to
    learn. A conversation whose assistant turns cannot be found, or that has no label left, is an error.

    Args:
        column: Lists of structs with `role` and `content`, or the same as JSON text.
        tokenizer: As for `tokenize`.
        template: The text of a Jinja template, in place of the tokenizer's own.
        tools: A list of JSON schemas for all rows, or the column or expression that has each row's.
        train_on: "assistant" labels each assistant turn through its end-of-turn token, "last" only the last
            of them, and "all" every token.
        max_length: The most ids to keep, from the start.
    """
    tools = None if tools is None else _tools(tools)
    tokenizer = _Tokenizer(tokenizer, needs_settings=True)
    return _operators.call("chat", locals())


def mask_tokens(column: str | Expr, tokenizer: Any, *, probability: float = 0.15, whole_word: bool = False) -> Expr:
    """BERT's masking, drawn anew in each epoch, as a struct of `input_ids` and `labels`, for `unnest`.

    Of the chosen tokens, 80% become the mask token, 10% a random token, and 10% stay. Their labels are the
    original ids, and the others are -100. Special tokens are never chosen.

    Args:
        column: Text, or lists of token ids.
        tokenizer: As for `tokenize`. It must have a mask token.
        probability: The chance that a token is chosen.
        whole_word: Whether the pieces of a word are chosen together.
    """
    tokenizer = _Tokenizer(tokenizer, needs_settings=True)
    return _operators.call("mask_tokens", locals())


def normalize(column: str | Expr, form: Literal["NFC", "NFD", "NFKC", "NFKD"] = "NFC") -> Expr:
    """Each text in a Unicode normal form. The K forms also replace ligatures, full-width letters and the like."""
    return _operators.call("normalize", locals())


def remove_stop_words(column: str | Expr, words: Iterable[str] | None = None) -> Expr:
    """Each text without these whole words, in any case, and without the space after each.

    Args:
        column: The name of a text column, or an expression that gives text.
        words: By default, a short list of English words.
    """
    if words is not None:
        # Sorted, since the order of a set differs between processes and would change the key in the cache.
        words = sorted(_arguments.strings("words", list(words) if isinstance(words, set | frozenset) else words))
    return _operators.call("remove_stop_words", locals())


def _tools(tools: object) -> Expr:
    if isinstance(tools, str | Expr):
        return _operators.column("tools", tools)
    if not isinstance(tools, list | tuple):
        raise _arguments.wrong_type("tools", "a list of JSON schemas, a column name or an expression", tools)
    for tool in tools:
        if not isinstance(tool, Mapping):
            advice = "; for a function, give transformers.utils.get_json_schema(function)" if callable(tool) else ""
            raise ArgumentTypeError(f"each of tools must be a dict, not {type(tool).__name__}{advice}")
    try:
        # As text, since Arrow would give every schema the keys of all the others.
        return lit(json.dumps([dict(tool) for tool in tools], allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InvalidError(f"tools must hold only JSON values: {error}") from None
