"""Protobuf's text format, in which Triton's config.pbtxt is written. It is read without a schema."""

import codecs
import re
from pathlib import Path
from typing import Any, NoReturn

from ..._errors import DataError

# Each field has a list of values, as any may be repeated. A value is a `Message`, or the text of a word or a string.
Message = dict[str, list[Any]]

_TOKEN = re.compile(r"""\s+|\#[^\n]*|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+]+(?:(?<=\d[eE])-\d+)?|.)""")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(.))")
_ESCAPED = {b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_CLOSING = {"{": "}", "<": ">"}
# Protobuf itself refuses deeper nesting.
_MAX_DEPTH = 100


def quoted(text: str) -> str:
    """A string that reads back as `text`, whatever is in it."""

    def escaped(character: str) -> str:
        if character in '"\\':
            return f"\\{character}"
        return character if character.isprintable() else "".join(f"\\{byte:03o}" for byte in character.encode())

    return f'"{"".join(map(escaped, text))}"'


def read(path: Path) -> Message:
    """The message in a file, as any editor may have saved it."""
    content = path.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # A comment may be in any encoding.
    return _Parser(content.decode("utf-16" if is_wide else "utf-8-sig", "replace"), path).message("", 0)


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self._text = text
        self._path = path
        self._tokens = (found for found in _TOKEN.finditer(text) if found[1])
        self._token, self._start = "", 0
        self._advance()

    def message(self, end: str, depth: int) -> Message:
        """The fields up to `end`, which is "" for the end of the file."""
        if depth > _MAX_DEPTH:
            self._fail("less nesting")
        fields: Message = {}
        while not self._skip(end):
            values = fields.setdefault(self._word(f"a field's name or {end}" if end else "a field's name"), [])
            self._skip(":")
            if self._skip("["):
                while not self._skip("]"):
                    values.append(self._value(depth))
                    self._skip(",")
            else:
                values.append(self._value(depth))
            if not self._skip(","):
                self._skip(";")
        return fields

    def _value(self, depth: int) -> Message | str:
        if self._token in _CLOSING:
            return self.message(_CLOSING[self._advance()], depth + 1)
        pieces = []
        # Strings side by side are one.
        while len(self._token) > 1 and self._token[0] in "\"'":
            pieces.append(_ESCAPE.sub(_unescaped, self._advance()[1:-1].encode()))
        if pieces:
            return b"".join(pieces).decode(errors="replace")
        return ("-" if self._skip("-") else "") + self._word("a value")

    def _word(self, expected: str) -> str:
        if not re.match(r"[\w.+]", self._token):
            self._fail(expected)
        return self._advance()

    def _skip(self, token: str) -> bool:
        is_next = self._token == token
        if is_next:
            self._advance()
        return is_next

    def _advance(self) -> str:
        token, found = self._token, next(self._tokens, None)
        self._token, self._start = (found[1], found.start()) if found else ("", len(self._text))
        return token

    def _fail(self, expected: str) -> NoReturn:
        line = self._text.count("\n", 0, self._start) + 1
        found = repr(self._token[:40]) if self._token else "the end of the file"
        raise DataError(f"{self._path}, line {line}: expected {expected}, but found {found}", file=str(self._path))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, other = escape.groups()
    if code_point:
        return chr(min(int(code_point[1:], 16), 0x10FFFF)).encode(errors="replace")
    if other:
        return _ESCAPED.get(other, other)
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) % 256])
