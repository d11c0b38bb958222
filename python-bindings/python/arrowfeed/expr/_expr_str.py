"""`Expr.str`: functions of text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa

from .. import _arguments
from .._errors import InvalidError
from . import _expr_regex
from ._expr_tree import Node, call, case, convert, convert_like, unless_null

if TYPE_CHECKING:
    from ._expr import Expr

# Unicode's White_Space. DataFusion would strip only the space.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def position(what: str, value: object) -> int:
    """An index or offset, which counts from the end if it is negative."""
    return _arguments.integer(what, value, least=-(2**30), most=2**30)


def _text(what: str, value: object) -> object:
    return value if isinstance(value, Node) else _arguments.string(what, value)


def _pattern(pattern: str, literal: bool) -> str:
    text = _arguments.string("pattern", pattern)
    return _expr_regex.escape(text) if _arguments.flag("literal", literal) else text


class StrNamespace:
    """Functions of text. Positions count characters from 0, and a null gives null."""

    def __init__(self, text: Expr) -> None:
        """Private: use `Expr.str`."""
        self._text = text

    def _as(self, name: str, given: Iterable[object], result: Node) -> Expr:
        return self._text._method(f"str.{name}", given, result)

    def len_chars(self) -> Expr:
        """The number of code points."""
        return self._as("len_chars", [], convert(call("character_length", self._text), pa.int64()))

    def len_bytes(self) -> Expr:
        """The number of bytes in UTF-8."""
        return self._as("len_bytes", [], convert(call("octet_length", self._text), pa.int64()))

    def to_lowercase(self) -> Expr:
        """The text in lower case."""
        return self._as("to_lowercase", [], call("lower", self._text))

    def to_uppercase(self) -> Expr:
        """The text in upper case."""
        return self._as("to_uppercase", [], call("upper", self._text))

    def contains(self, pattern: str | Expr, *, literal: bool = False) -> Expr:
        """Whether a regular expression matches anywhere, or with `literal`, whether the text occurs."""
        wanted = _text("pattern", pattern)
        if _arguments.flag("literal", literal):
            return self._as("contains", [pattern], call("contains", self._text, wanted))
        regex = _expr_regex.for_search(wanted) if isinstance(wanted, str) else wanted
        return self._as("contains", [pattern], call("regexp_like", self._text, regex))

    def contains_any(self, patterns: Iterable[str]) -> Expr:
        """Whether any of these texts occurs. They are not regular expressions."""
        if isinstance(patterns, str) or not isinstance(patterns, Iterable):
            raise _arguments.wrong_type("patterns", "a list of strings", patterns)
        # Sorted, since the order of a set differs between processes, and would change the plan's fingerprint.
        choices = sorted(_pattern(pattern, True) for pattern in patterns)
        found = self.contains("|".join(choices)) if choices else unless_null(self._text, False)
        return self._as("contains_any", [choices], found)

    def starts_with(self, prefix: str | Expr) -> Expr:
        """Whether the text starts so."""
        return self._as("starts_with", [prefix], call("starts_with", self._text, _text("prefix", prefix)))

    def ends_with(self, suffix: str | Expr) -> Expr:
        """Whether the text ends so."""
        return self._as("ends_with", [suffix], call("ends_with", self._text, _text("suffix", suffix)))

    def count_matches(self, pattern: str, *, literal: bool = False) -> Expr:
        """The number of matches that do not overlap."""
        return self._as("count_matches", [pattern], call("regexp_count", self._text, _pattern(pattern, literal)))

    def extract(self, pattern: str, group_index: int = 1) -> Expr:
        """A group of the first match, or null. Group 0 is the whole match."""
        index = _arguments.integer("group_index", group_index)
        groups = call("regexp_match", self._text, _expr_regex.with_one_group(_pattern(pattern, False), index))
        return self._as("extract", [pattern, index], call("array_element", groups, 1))

    def replace(self, pattern: str, value: str, *, literal: bool = False) -> Expr:
        """Replaces the first match. Unless `literal`, `$1` and `${name}` in `value` are groups, and `$$` is `$`."""
        return self._as("replace", [pattern, value], self._replaced(pattern, value, literal))

    def replace_all(self, pattern: str, value: str, *, literal: bool = False) -> Expr:
        """Replaces every match, as `replace` does the first."""
        return self._as("replace_all", [pattern, value], self._replaced(pattern, value, literal, "g"))

    def _replaced(self, pattern: str, value: str, literal: bool, *flags: str) -> Expr:
        regex = _pattern(pattern, literal)
        new = _expr_regex.replacement(_arguments.string("value", value), literal=literal)
        return call("regexp_replace", self._text, regex, new, *flags)

    def strip_chars(self, characters: str | None = None) -> Expr:
        """Removes any of these characters, by default white space, from both ends."""
        return self._stripped("strip_chars", "btrim", characters)

    def strip_chars_start(self, characters: str | None = None) -> Expr:
        """Removes any of these characters, by default white space, from the start."""
        return self._stripped("strip_chars_start", "ltrim", characters)

    def strip_chars_end(self, characters: str | None = None) -> Expr:
        """Removes any of these characters, by default white space, from the end."""
        return self._stripped("strip_chars_end", "rtrim", characters)

    def _stripped(self, name: str, function: str, characters: str | None) -> Expr:
        chosen = _WHITESPACE if characters is None else _arguments.string("characters", characters)
        return self._as(name, [characters], call(function, self._text, chosen))

    def strip_prefix(self, prefix: str) -> Expr:
        """Removes this text from the start, if it is there."""
        regex = "^" + _expr_regex.escape(_arguments.string("prefix", prefix))
        return self._as("strip_prefix", [prefix], self._replaced(regex, "", False))

    def strip_suffix(self, suffix: str) -> Expr:
        """Removes this text from the end, if it is there."""
        regex = _expr_regex.escape(_arguments.string("suffix", suffix)) + "$"
        return self._as("strip_suffix", [suffix], self._replaced(regex, "", False))

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` characters, by default the rest, from `offset`, which counts from the end if it is negative."""
        start = position("offset", offset)
        count = [] if length is None else [_arguments.integer("length", length, most=2**30)]
        first = start + 1 if start >= 0 else self.len_chars() + (start + 1)
        return self._as("slice", [offset, length], call("substr", self._text, first, *count))

    def head(self, n: int) -> Expr:
        """The first `n` characters, or all but the last `-n`."""
        return self._as("head", [n], call("left", self._text, position("n", n)))

    def tail(self, n: int) -> Expr:
        """The last `n` characters, or all but the first `-n`."""
        return self._as("tail", [n], call("right", self._text, position("n", n)))

    def pad_start(self, length: int, fill_char: str = " ") -> Expr:
        """Fills a shorter text up to `length` characters, at the start."""
        return self._as("pad_start", [length, fill_char], self._padded("lpad", length, fill_char))

    def pad_end(self, length: int, fill_char: str = " ") -> Expr:
        """Fills a shorter text up to `length` characters, at the end."""
        return self._as("pad_end", [length, fill_char], self._padded("rpad", length, fill_char))

    def _padded(self, function: str, length: int, fill_char: str) -> Expr:
        if len(_arguments.string("fill_char", fill_char)) != 1:
            raise InvalidError(f"fill_char must be one character, not {fill_char!r}")
        # DataFusion would cut a longer text.
        wanted = call("greatest", self.len_chars(), _arguments.integer("length", length, most=2**30))
        return call(function, self._text, wanted, fill_char)

    def split(self, by: str) -> Expr:
        """The list of the parts between the occurrences of `by`, which is not a pattern. "" splits into characters."""
        if not _arguments.string("by", by):
            return self._as("split", [by], call("string_to_array", self._text, pa.scalar(None, pa.string())))
        parts = call("string_to_array", self._text, by)
        # DataFusion finds no part in an empty text.
        return self._as("split", [by], case((self._text == "", convert_like([""], parts)), otherwise=parts))

    def to_integer(self, *, strict: bool = True) -> Expr:
        """The decimal number as int64. Other text is an error, or null with `strict=False`."""
        return self._as("to_integer", [], convert(self._text, pa.int64(), strict=_arguments.flag("strict", strict)))

    def to_date(self, format: str = "%Y-%m-%d") -> Expr:
        """The date, written in this `strftime` format. Other text is an error."""
        return self._as("to_date", [format], self._parsed("to_date", format))

    def to_datetime(self, format: str) -> Expr:
        """The timestamp in microseconds, written in this `strftime` format. With `%z` or a final `%Z` it is in UTC."""
        parsed = self._parsed("to_timestamp_micros", format)
        has_zone = re.search(r"%(\+|[:#]*z|Z$)", format.replace("%%", ""))
        return self._as("to_datetime", [format], convert(parsed, pa.timestamp("us", "UTC" if has_zone else None)))

    def _parsed(self, function: str, format: str) -> Expr:
        # These functions do not read dictionaries.
        return call(function, convert(self._text, pa.string()), _arguments.string("format", format))
