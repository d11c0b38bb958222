"""`Expr.list` and `Expr.struct`: functions of nested values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _arguments
from ._tree import Namespace, Node, column

if TYPE_CHECKING:
    from ._expr import Expr


class ListNamespace(Namespace):
    """Functions of the list in each row. Positions count from 0, and a null list gives null."""

    _prefix = "list"

    def __getitem__(self, index: int) -> Expr:
        return self.get(index)

    # Python would otherwise iterate by index, without end.
    __iter__ = None

    def len(self) -> Expr:
        """The number of items, nulls included."""
        return self._call("len")

    def get(self, index: int | Expr, *, null_on_oob: bool = False) -> Expr:
        """The item at `index`, from the end if it is negative. One beyond the list is an error unless `null_on_oob`."""
        place = index if isinstance(index, Node) else _arguments.integer("index", index, least=-(2**63))
        return self._call("get", place, null_on_oob=null_on_oob)

    def first(self) -> Expr:
        """The first item, or null."""
        return self._call("first")

    def last(self) -> Expr:
        """The last item, or null."""
        return self._call("last")

    def slice(self, offset: int, length: int | None = None) -> Expr:
        """`length` items, by default the rest, from `offset`, which counts from the end if it is negative."""
        return self._call("slice", offset, length)

    def head(self, n: int = 5) -> Expr:
        """The first `n` items."""
        return self._call("head", n)

    def tail(self, n: int = 5) -> Expr:
        """The last `n` items."""
        return self._call("tail", n)

    def contains(self, item: object) -> Expr:
        """Whether the list holds the item, which may be None."""
        return self._call("contains", item)

    def count_matches(self, element: object) -> Expr:
        """How often the list holds the item, which may be None."""
        return self._call("count_matches", element)

    def join(self, separator: str, *, ignore_nulls: bool = True) -> Expr:
        """The texts with `separator` between them. A null item is left out, or else makes the result null."""
        return self._call("join", separator, ignore_nulls=ignore_nulls)

    def sum(self) -> Expr:
        """The sum of the numbers, which is 0 of none."""
        return self._call("sum")

    def mean(self) -> Expr:
        """The mean of the numbers, as float64."""
        return self._call("mean")

    def min(self) -> Expr:
        """The least item. It is NaN only if all items are."""
        return self._call("min")

    def max(self) -> Expr:
        """The greatest item. It is NaN only if all items are."""
        return self._call("max")

    def sort(self, *, descending: bool = False, nulls_last: bool = False) -> Expr:
        """The items in order, with the nulls first unless `nulls_last`."""
        return self._call("sort", descending=descending, nulls_last=nulls_last)

    def reverse(self) -> Expr:
        """The items from last to first."""
        return self._call("reverse")

    def unique(self, *, maintain_order: bool = True) -> Expr:
        """The first of each set of equal items. Their order is kept, whatever `maintain_order` says."""
        _arguments.flag("maintain_order", maintain_order)
        return self._call("unique")

    def n_unique(self) -> Expr:
        """The number of different items, of which null is one."""
        return self._call("n_unique")

    def drop_nulls(self) -> Expr:
        """The items that are not null."""
        return self._call("drop_nulls")

    def concat(self, other: object) -> Expr:
        """The items, followed by those of another list: an expression, a column's name, or a Python list."""
        return self._call("concat", column(other) if isinstance(other, str) else other)


class StructNamespace(Namespace):
    """Functions of the struct in each row."""

    _prefix = "struct"

    def __getitem__(self, name: str) -> Expr:
        return self.field(name)

    def field(self, name: str) -> Expr:
        """The field of exactly this name, which is null where the struct is."""
        return self._call("field", name)
