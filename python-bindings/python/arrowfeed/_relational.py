"""The dataframe verbs. Each reads epoch 0, runs once on first use, and has one order at any number of threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from . import _arguments, _native
from ._errors import InvalidError
from ._expr import Expr, col

if TYPE_CHECKING:
    from ._dataset import Dataset


class RelationalVerbs:
    """The part of `Dataset` that needs more than one row at a time."""

    __slots__ = ()

    def _query(
        self, make: Callable[[_native.Dataset], _native.Dataset], verb: str, /, *given: Any, **named: Any
    ) -> Dataset:
        dataset = cast("Dataset", self)
        dataset._will_cache()
        return dataset._then(make(dataset._native), verb, *given, **named)

    def sort(self, *by: str | Expr, descending: bool | Sequence[bool] = False) -> Dataset:
        """Sorts by column names or expressions. Nulls go last, and ties to the earlier row."""
        each = list(descending) if isinstance(descending, Sequence) else [descending] * len(by)
        if len(each) != len(by):
            raise InvalidError(f"descending has {len(each)} values for {len(by)} keys; give one, or one for each")
        exprs = [key if isinstance(key, Expr) else col(key) for key in by]
        keys = [(key._build(), _arguments.flag("descending", flag)) for key, flag in zip(exprs, each, strict=True)]
        return self._query(lambda rows: rows.sort(keys), "sort", *by, descending=each)

    def distinct(self, on: str | Sequence[str] | None = None) -> Dataset:
        """Keeps the first of the rows that are equal, in all columns or in those of `on`."""
        names = None if on is None else _arguments.names("on", on)
        return self._query(lambda rows: rows.distinct(names), "distinct", names)

    def join(
        self,
        other: Dataset,
        on: str | Sequence[str],
        *,
        right_on: str | Sequence[str] | None = None,
        how: Literal["inner", "left", "right", "full", "semi", "anti"] = "inner",
    ) -> Dataset:
        """Matches rows on equal keys, in the order of the left row and then the right. Nulls match nothing.

        The right keys, which are named like `on` unless `right_on` is given, are left out. Other right columns
        whose names are taken end in `_right`.
        """
        if not isinstance(other, RelationalVerbs):
            raise _arguments.wrong_type("the other side of join()", "an arrowfeed Dataset", other)
        left = _arguments.names("on", on)
        right = left if right_on is None else _arguments.names("right_on", right_on)
        if len(left) != len(right):
            raise InvalidError(f"on names {len(left)} columns but right_on {len(right)}; give as many of each")
        pairs, kind = list(zip(left, right, strict=True)), _arguments.string("how", how)
        other._will_cache()
        return self._query(
            lambda rows: rows.join(other._native, pairs, kind), "join", other, left, right_on=right, how=how
        )

    def group_by(self, *keys: str) -> GroupBy:
        """Groups the rows that are equal in these columns. Without any, all rows are one group."""
        return GroupBy(self, [_arguments.string("each key of group_by()", key) for key in keys])

    def _aggregate(self, keys: list[str], columns: dict[str, str]) -> Dataset:
        pairs = [(name, _arguments.string(f"the aggregate {name!r}", sql)) for name, sql in columns.items()]
        return self._query(lambda rows: rows.aggregate(keys, pairs), "_aggregate", keys, columns)

    def explode(self, column: str) -> Dataset:
        """A row for each item of a list column, with the other columns. An empty or null list gives no row."""
        name = _arguments.string("column", column)
        return self._query(lambda rows: rows.explode(name), "explode", name)

    def unnest(self, column: str, *, prefix: str = "") -> Dataset:
        """Replaces a struct column by its fields, with `prefix` before their names."""
        dataset = cast("Dataset", self)
        native = dataset._native.unnest(_arguments.string("column", column), _arguments.string("prefix", prefix))
        return dataset._then(native, "unnest", column, prefix=prefix)


class GroupBy:
    """Groups that wait for their aggregates."""

    def __init__(self, dataset: RelationalVerbs, keys: list[str]) -> None:
        """Private: use `Dataset.group_by`."""
        self._dataset = dataset
        self._keys = keys

    def agg(self, /, **columns: str) -> Dataset:
        """A row for each group, in the order of their first rows, with SQL aggregates such as `n="count(*)"`."""
        return self._dataset._aggregate(self._keys, columns)
