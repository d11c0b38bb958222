"""Patterns and replacements for Rust's `regex` crate, which both DataFusion and Polars use."""

import re

from .._errors import InvalidError

_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$#&\-~]")
# A `]` that comes first in a class is a member of it.
_TOKEN = re.compile(r"\\.|\[\^?\]?|\(\?P?<[^>=!]+>|\(\??|.", re.DOTALL)
_VERBOSE = re.compile(r"\(\?[a-zA-Z]*x")


def escape(text: str) -> str:
    """The pattern that matches just this text. `re.escape` writes escapes that Rust refuses."""
    return _SPECIAL.sub(r"\\\g<0>", text)


def for_search(pattern: str) -> str:
    """The pattern for `regexp_like`, which turns a plain one into a LIKE and there forgets to escape a backslash."""
    return f"(){pattern}" if "\\" in pattern else pattern


def replacement(value: str, *, literal: bool) -> str:
    """`value` for `regexp_replace`, in which `$1` is a group unless `literal`, and a backslash is only itself."""
    # DataFusion takes a backslash and a digit for a group. One that does not exist is empty, and parts the two.
    return re.sub(r"\\(?=\d)", r"\\${no such group}", value.replace("$", "$$") if literal else value)


def with_one_group(pattern: str, index: int) -> str:
    """The pattern in which only group `index` captures, or none for 0.

    `regexp_match` leaves out the groups that took no part in a match, so the place of one among several is unknown.
    """
    if _VERBOSE.search(pattern) and "#" in pattern:
        raise InvalidError("a pattern to extract with cannot hold (?x) comments; leave them out")
    tokens, groups, open_classes = [], 0, 0
    for token in _TOKEN.findall(pattern):
        if token.startswith("["):
            open_classes += 1
        elif open_classes:
            open_classes -= token == "]"
        elif token == "(" or (token.startswith("(") and token.endswith(">")):
            groups += 1
            token = "(" if groups == index else "(?:"
        tokens.append(token)
    if index > groups:
        raise InvalidError(
            f"the pattern {pattern!r} has no group {index}; put the part to extract in parentheses, "
            "or give group_index=0 for the whole match"
        )
    return "".join(tokens)
