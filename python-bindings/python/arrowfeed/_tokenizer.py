"""A tokenizer as an argument of an expression."""

from __future__ import annotations

import json
import os
from typing import Any

from . import _arguments, _native
from ._errors import InvalidError

# Texts that show a change of case, spacing, accents, digits or length made outside the backend.
_PROBES = (
    "",
    "Hello, World! It's 12345.",
    "  two  spaces\tand\r\nlines \n",
    "naïve cafe\u0301 ﬁ 中文，😀",  # noqa: RUF001
    "a long text " * 400,
)
_USE_A_FUNCTION = "call it in a Python function given to map"


class Tokenizer:
    """Pickles by content, since the files may be absent or different where it is unpickled."""

    def __init__(self, given: Any, *, needs_settings: bool = False) -> None:
        """`needs_settings` keeps an object's chat template and named special tokens, which plain ids do without."""
        self._needs_settings = needs_settings
        if isinstance(given, str | os.PathLike):
            self._native = _native.Tokenizer.load(_arguments.path("tokenizer", given))
            return
        backend = getattr(given, "backend_tokenizer", given)
        if not (hasattr(backend, "to_str") or _is_compiled(backend)):
            expected = "a path, a Hub name, a tokenizers.Tokenizer or a fast transformers tokenizer"
            raise _arguments.wrong_type("tokenizer", expected, given)
        _refuse_sampling(backend)
        if backend is not given:
            # The call also brings the backend up to date, with the source language and split_special_tokens.
            _refuse_other_ids(given, backend)
        settings = _id_settings(given, backend) | (_chat_settings(given) if needs_settings else {})
        native = _native.Tokenizer.from_json(_json_of(backend))
        self._native = native.with_settings(json.dumps(settings, sort_keys=True))

    def _build(self) -> _native.Tokenizer:
        return self._native

    def __getstate__(self) -> tuple[str, str]:
        return self._native.to_json(), self._native.settings(self._needs_settings)

    def __setstate__(self, state: tuple[str, str]) -> None:
        content, settings = state
        self._needs_settings = False
        self._native = _native.Tokenizer.from_json(content).with_settings(settings)


def _is_compiled(backend: object) -> bool:
    return (type(backend).__module__.partition(".")[0], type(backend).__name__) == ("tokenizers", "CompiledTokenizer")


def _json_of(backend: Any) -> str:
    if _is_compiled(backend):
        # A compiled tokenizer of tokenizers 1.0 gives its JSON only to pickle.
        _, (content,) = backend.__reduce__()
        return str(content, "utf-8")
    try:
        return str(backend.to_str())
    except Exception as error:  # tokenizers raises no narrower type for a component written in Python.
        raise InvalidError(f"this tokenizer cannot be saved as JSON ({error}); {_USE_A_FUNCTION}") from error


def _refuse_sampling(backend: Any) -> None:
    """BPE's dropout and Unigram's alpha draw from a generator that no seed controls."""
    for option in ("dropout", "alpha"):
        if getattr(getattr(backend, "model", None), option, None):
            raise InvalidError(
                f"this tokenizer's {option} gives random ids that no seed can repeat; "
                f"set its model's {option} to None, or {_USE_A_FUNCTION}"
            )


def _refuse_other_ids(tokenizer: Any, backend: Any) -> None:
    """Only the backend is run, so a transformers class must add nothing of its own to a call."""
    name = type(tokenizer).__name__
    for text in (*_PROBES, " x ".join(_named_tokens(tokenizer).values())):
        try:
            called = tokenizer(text, verbose=False)["input_ids"]
        except Exception as error:
            if _ids_or_none(backend, text) is None:
                continue  # Both fail, as a vocabulary without an unknown token may.
            raise InvalidError(f"{name} cannot be called with a text alone ({error}); {_USE_A_FUNCTION}") from error
        # A plain call turns the backend's truncation and padding off.
        if (
            backend.truncation
            or backend.padding
            or not isinstance(called, list)
            or called != _ids_or_none(backend, text)
        ):
            raise InvalidError(
                f"{name} gives other ids than its backend_tokenizer, as for {text[:40]!r}; {_USE_A_FUNCTION}"
            )


def _ids_or_none(backend: Any, text: str) -> list[int] | None:
    try:
        return list(backend.encode(text).ids)
    except Exception:
        return None


def _named_tokens(tokenizer: Any) -> dict[str, str]:
    tokens = getattr(tokenizer, "special_tokens_map", {})
    return {name: str(token) for name, token in tokens.items() if not isinstance(token, list)}


def _id_settings(tokenizer: Any, backend: Any) -> dict[str, object]:
    """The settings that change ids and are not in the JSON, under their names in tokenizer_config.json."""
    settings: dict[str, object] = {"split_special_tokens": bool(getattr(backend, "encode_special_tokens", False))}
    if hasattr(tokenizer, "truncation_side"):
        settings["truncation_side"] = tokenizer.truncation_side
    return settings


def _chat_settings(tokenizer: Any) -> dict[str, object]:
    """What a transformers tokenizer holds now, which may differ from its files, as in tokenizer_config.json."""
    settings: dict[str, object] = {**_named_tokens(tokenizer)}
    template = getattr(tokenizer, "chat_template", None)
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    if template is not None:
        settings["chat_template"] = template
    return settings
