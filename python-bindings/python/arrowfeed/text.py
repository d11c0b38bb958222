"""Operators on text."""

from __future__ import annotations

import os
from typing import Any

from . import _arguments, _native
from ._expr import Expr, col

__all__ = ["tokenize"]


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
    text = column if isinstance(column, Expr) else col(column)
    options = (
        _arguments.flag("special_tokens", special_tokens),
        None if append is None else _arguments.string("append", append),
        None if max_length is None else _arguments.integer("max_length", max_length, least=1),
    )
    expr = Expr(f"tokenize({text})", "tokenize", text, _Tokenizer(_load(tokenizer)), *options)
    # Options that do not suit the tokenizer fail here, not at a later verb.
    expr._build()
    return expr


class _Tokenizer:
    """Pickles by content, since the file may be absent or different where it is unpickled."""

    def __init__(self, native: _native.Tokenizer) -> None:
        self._native = native

    def _build(self) -> _native.Tokenizer:
        return self._native

    def __getstate__(self) -> str:
        return self._native.to_json()

    def __setstate__(self, json: str) -> None:
        self._native = _native.Tokenizer.from_json(json)


def _load(tokenizer: Any) -> _native.Tokenizer:
    if isinstance(tokenizer, str | os.PathLike):
        return _native.Tokenizer.load(_arguments.path("tokenizer", tokenizer))
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        expected = "a path, a Hub name, a tokenizers.Tokenizer or a fast transformers tokenizer"
        raise _arguments.wrong_type("tokenizer", expected, tokenizer)
    return _native.Tokenizer.from_json(backend.to_str())
