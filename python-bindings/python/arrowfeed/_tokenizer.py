"""A tokenizer as an argument of an expression."""

from __future__ import annotations

import json
import os
from typing import Any

from . import _arguments, _native


class Tokenizer:
    """Pickles by content, since the files may be absent or different where it is unpickled."""

    def __init__(self, given: Any, *, needs_settings: bool = False) -> None:
        """The settings are the chat template and the named special tokens. Reading them may take a download."""
        self._needs_settings = needs_settings
        if isinstance(given, str | os.PathLike):
            self._native = _native.Tokenizer.load(_arguments.path("tokenizer", given))
            return
        backend = getattr(given, "backend_tokenizer", given)
        if not hasattr(backend, "to_str"):
            expected = "a path, a Hub name, a tokenizers.Tokenizer or a fast transformers tokenizer"
            raise _arguments.wrong_type("tokenizer", expected, given)
        self._native = _native.Tokenizer.from_json(backend.to_str())
        if needs_settings and backend is not given:
            self._native = self._native.with_settings(_settings_of(given))

    def _build(self) -> _native.Tokenizer:
        return self._native

    def __getstate__(self) -> tuple[str, str | None]:
        return self._native.to_json(), self._native.settings() if self._needs_settings else None

    def __setstate__(self, state: tuple[str, str | None]) -> None:
        content, settings = state
        native = _native.Tokenizer.from_json(content)
        self._native = native if settings is None else native.with_settings(settings)
        self._needs_settings = settings is not None


def _settings_of(tokenizer: Any) -> str:
    """What a transformers tokenizer holds now, which may differ from its files, as in tokenizer_config.json."""
    tokens = getattr(tokenizer, "special_tokens_map", {})
    settings: dict[str, object] = {name: str(token) for name, token in tokens.items() if not isinstance(token, list)}
    template = getattr(tokenizer, "chat_template", None)
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    if template is not None:
        settings["chat_template"] = template
    return json.dumps(settings, sort_keys=True)
