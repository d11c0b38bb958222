"""`Expr.str`: functions of text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .. import _arguments
from ._tree import Namespace, Node

if TYPE_CHECKING:
    from ._expr import Expr


def _text(what: str, value: object) -> object:
    return value if isinstance(value, Node) else _arguments.string(what, value)


class StrNamespace(Namespace):
    """Functions of text. Positions count characters from 0, and a null gives null."""

    _prefix = "str"

    def len_chars(self) -> Expr:
        """The number of code points."""
        return self._call("len_chars")

    def len_bytes(self) -> Expr:
        """The number of bytes in UTF-8."""
        return self._call("len_bytes")

    def to_lowercase(self) -> Expr:
        """The text in lower case."""
        return self._call("to_lowercase")

    def to_uppercase(self) -> Expr:
        """The text in upper case."""
        return self._call("to_uppercase")

    def contains(self, pattern: str | Expr, *, literal: bool = False) -> Expr:
        """Whether a regular expression matches anywhere, or with `literal`, whether the text occurs."""
        return self._call("contains", _text("pattern", pattern), literal=literal)

    def contains_any(self, patterns: Iterable[str]) -> Expr:
        """Whether any of these texts occurs. They are not regular expressions."""
        if isinstance(patterns, str) or not isinstance(patterns, Iterable):
            raise _arguments.wrong_type("patterns", "a list of strings", patterns)
        # Sorted, since the order of a set differs between processes, and would change the plan's fingerprint.
        return self._call("contains_any", sorted(patterns, key=str))

    def starts_with(self, prefix: str | Expr) -> Expr:
        """Whether the text starts so."""
        return self._call("starts_with", _text("prefix", prefix))

    def ends_with(self, suffix: str | Expr) -> Expr:
        """Whether the text ends so."""
        return self._call("ends_with", _text("suffix", suffix))

    def count_matches(self, pattern: str, *, literal: bool = False) -> Expr:
        """The number of matches that do not overlap."""
        return self._call("count_matches", pattern, literal=literal)

    def extract(self, pattern: str, group_index: int = 1) -> Expr:
        """A group of the first match, or null. Group 0 is the whole match."""
        return self._call("extract", pattern, group_index)

    def replace(self, pattern: str, value: str, *, literal: bool = False) -> Expr:
        """Replaces the first match. Unless `literal`, `$1` and `${name}` in `value` are groups, and `$$` is `$`."""
        return self._call("replace", pattern, value, literal=literal)

    def replace_all(self, pattern: str, value: str, *, literal: bool = False) -> Expr:
        """Replaces every match, as `replace` does the first."""
        return self._call("replace_all", pattern, value, literal=literal)

    def strip_chars(self, characters: str | None = None) -> Expr:
        """Removes any of these characters, by default white space, from both ends."""
        return self._call("strip_chars", characters)

    def strip_chars_start(self, characters: str | None = None) -> Expr:
        """Removes any of these characters, by default white space, from the start."""
        return self._call("strip_chars_start", characters)

    def strip_chars_end(self, characters: str | None = None) -> Expr:
        """Removes any of these characters, by default white space, from the end."""
        return self._call("strip_chars_end", characters)

    def strip_prefix(self, prefix: str) -> Expr:
        """Removes this text from the start, if it is there."""
        return self._call("strip_prefix", prefix)

    def strip_suffix(self, suffix: str) -> Expr:
        """Removes this text from the end, if it is there."""
        return self._call("strip_suffix", suffix)

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` characters, by default the rest, from `offset`, which counts from the end if it is negative."""
        return self._call("slice", offset, length)

    def head(self, n: int) -> Expr:
        """The first `n` characters, or all but the last `-n`."""
        return self._call("head", n)

    def tail(self, n: int) -> Expr:
        """The last `n` characters, or all but the first `-n`."""
        return self._call("tail", n)

    def pad_start(self, length: int, fill_char: str = " ") -> Expr:
        """Fills a shorter text up to `length` characters, at the start."""
        return self._call("pad_start", length, fill_char)

    def pad_end(self, length: int, fill_char: str = " ") -> Expr:
        """Fills a shorter text up to `length` characters, at the end."""
        return self._call("pad_end", length, fill_char)

    def split(self, by: str) -> Expr:
        """The list of the parts between the occurrences of `by`, which is not a pattern. "" splits into characters."""
        return self._call("split", by)

    def to_integer(self, *, strict: bool = True) -> Expr:
        """The decimal number as int64. Other text is an error, or null with `strict=False`."""
        return self._call("to_integer", strict=strict)

    def to_date(self, format: str = "%Y-%m-%d") -> Expr:
        """The date, written in this `strftime` format. Other text is an error."""
        return self._call("to_date", format)

    def to_datetime(self, format: str) -> Expr:
        """The timestamp in microseconds, written in this `strftime` format. With `%z` or a final `%Z` it is in UTC."""
        return self._call("to_datetime", format)
