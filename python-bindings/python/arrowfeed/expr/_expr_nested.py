"""`Expr.list` and `Expr.struct`: functions of nested values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa

from .. import _arguments
from ._expr_str import position
from ._expr_tree import (
    Node,
    as_column,
    as_expr,
    call,
    case,
    convert,
    exactly_like,
    inexact_advice,
    is_whole,
    refusing,
    renamed,
    stand_in,
    type_starts,
    unless_null,
)

if TYPE_CHECKING:
    from ._expr import Expr


class ListNamespace:
    """Functions of the list in each row. Positions count from 0, and a null list gives null."""

    def __init__(self, items: Expr) -> None:
        """Private: use `Expr.list`."""
        self._items = items

    def _as(self, name: str, given: Iterable[object], result: Node) -> Expr:
        return self._items._method(f"list.{name}", given, result)

    def _item(self) -> Expr:
        """An expression with the type of the items."""
        return call("array_element", stand_in(self._items), 1)

    def len(self) -> Expr:
        """The number of items, nulls included."""
        return self._as("len", [], convert(call("array_length", self._items), pa.int64()))

    def get(self, index: int | Expr, *, null_on_oob: bool = False) -> Expr:
        """The item at `index`, from the end if it is negative. One beyond the list is an error unless `null_on_oob`."""
        if isinstance(index, Node):
            place = case((index >= 0, index + 1), otherwise=index)
        else:
            place = as_expr(position("index", index) + (index >= 0))
        item = call("array_element", self._items, place)
        if not _arguments.flag("null_on_oob", null_on_oob):
            advice = "the index of list.get() is out of bounds; give null_on_oob=True for a null"
            item = refusing(self.len() < abs(place), advice, item)
        return self._as("get", [index], item)

    def __getitem__(self, index: int) -> Expr:
        return self.get(index)

    # Python would otherwise iterate by index, without end.
    __iter__ = None

    def first(self) -> Expr:
        """The first item, or null."""
        return self._as("first", [], self.get(0, null_on_oob=True))

    def last(self) -> Expr:
        """The last item, or null."""
        return self._as("last", [], self.get(-1, null_on_oob=True))

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` items, by default the rest, from `offset`, which counts from the end if it is negative."""
        start = position("offset", offset)
        count = 2**30 - 1 if length is None else _arguments.integer("length", length, most=2**30 - 1)
        # DataFusion's bounds are inclusive, and count from 1 or back from -1.
        first, last = (start + 1, start + count) if start >= 0 else (start, min(start + count - 1, -1))
        return self._as("slice", [offset, length], call("array_slice", self._items, first, last))

    def head(self, n: int = 5) -> Expr:
        """The first `n` items."""
        return self._as("head", [n], self.slice(0, _arguments.integer("n", n)))

    def tail(self, n: int = 5) -> Expr:
        """The last `n` items."""
        return self._as("tail", [n], self.slice(-_arguments.integer("n", n), n))

    def contains(self, item: object) -> Expr:
        """Whether the list holds the item, which may be None."""
        found = call("array_position", self._items, item).is_not_null()
        return self._as("contains", [item], unless_null(self._items, found))

    def count_matches(self, element: object) -> Expr:
        """How often the list holds the item, which may be None."""
        return self._as("count_matches", [element], call("array_positions", self._items, element).list.len())

    def join(self, separator: str, *, ignore_nulls: bool = True) -> Expr:
        """The texts with `separator` between them. A null item is left out, or else makes the result null."""
        text = call("array_to_string", self._items, _arguments.string("separator", separator))
        if not _arguments.flag("ignore_nulls", ignore_nulls):
            text = case((self.drop_nulls().list.len() == self.len(), text))
        return self._as("join", [separator], text)

    def sum(self) -> Expr:
        """The sum of the numbers, which is 0 of none."""
        total = unless_null(self._items, call("coalesce", call("array_sum", self._items), 0.0))
        # Integers of both signs may be rounded on the way to a small sum. Other lists are spared the further passes.
        least, most = (call(function, self._items) * 1.0 for function in ("array_min", "array_max"))
        is_large = (most > 0) & (call("greatest", -least, most) * self.len() >= 2.0**53)
        may_cancel = case((is_whole(self._item()), case((least < 0, is_large))))
        total = refusing(may_cancel, inexact_advice("list.sum()"), total)
        return self._as("sum", [], exactly_like(total, self._item() * 1, "list.sum()"))

    def mean(self) -> Expr:
        """The mean of the numbers, as float64."""
        return self._as("mean", [], call("array_avg", self._items))

    def min(self) -> Expr:
        """The least item. It is NaN only if all items are."""
        return self._as("min", [], self._extreme("array_min"))

    def max(self) -> Expr:
        """The greatest item. It is NaN only if all items are."""
        return self._as("max", [], self._extreme("array_max"))

    def _extreme(self, function: str) -> Expr:
        numbers = self._items
        for nan in ("NaN", "-NaN"):
            numbers = call("array_remove_all", numbers, call("try_cast_to_type", nan, self._item()))
        of_floats = case((type_starts(self._item(), "Float"), call(function, numbers)))
        return call("coalesce", of_floats, call(function, self._items))

    def sort(self, *, descending: bool = False, nulls_last: bool = False) -> Expr:
        """The items in order, with the nulls first unless `nulls_last`."""
        order = "DESC" if _arguments.flag("descending", descending) else "ASC"
        nulls = "NULLS LAST" if _arguments.flag("nulls_last", nulls_last) else "NULLS FIRST"
        return self._as("sort", [], call("array_sort", self._items, order, nulls))

    def reverse(self) -> Expr:
        """The items from last to first."""
        return self._as("reverse", [], call("array_reverse", self._items))

    def unique(self, *, maintain_order: bool = True) -> Expr:
        """The first of each set of equal items. Their order is kept, whatever `maintain_order` says."""
        _arguments.flag("maintain_order", maintain_order)
        return self._as("unique", [], call("array_distinct", self._items))

    def n_unique(self) -> Expr:
        """The number of different items, of which null is one."""
        return self._as("n_unique", [], self.unique().list.len())

    def drop_nulls(self) -> Expr:
        """The items that are not null."""
        return self._as("drop_nulls", [], call("array_compact", self._items))

    def concat(self, other: object) -> Expr:
        """The items, followed by those of another list: an expression, a column's name, or a Python list."""
        more = as_column(other)
        both = case((self._items.is_not_null() & more.is_not_null(), call("array_concat", self._items, more)))
        return self._as("concat", [other], both)


class StructNamespace:
    """Functions of the struct in each row."""

    def __init__(self, struct: Expr) -> None:
        """Private: use `Expr.struct`."""
        self._struct = struct

    def field(self, name: str) -> Expr:
        """The field of exactly this name, which is null where the struct is."""
        value = call("get_field", self._struct, _arguments.string("name", name))
        return renamed(value, f"{self._struct}.struct.field({name!r})", name)

    def __getitem__(self, name: str) -> Expr:
        return self.field(name)
