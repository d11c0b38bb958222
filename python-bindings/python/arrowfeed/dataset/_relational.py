"""The dataframe verbs. Each reads epoch 0, runs once on first use, and has one order at any number of threads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from .. import _arguments
from .._errors import InvalidError
from ..expr import _expr
from ..expr._expr import Expr, by_output_name, col, flattened
from ._mapping import MappingVerbs, native_expr

if TYPE_CHECKING:
    from typing_extensions import Self


class RelationalVerbs(MappingVerbs):
    """The part of `Dataset` that needs more than one row at a time."""

    __slots__ = ()

    def sort(self, *by: str | Expr | Sequence[str | Expr], descending: bool | Sequence[bool] = False) -> Self:
        """Sorts by column names or expressions. Nulls go last, and ties to the earlier row."""
        exprs = [_key("sort", key) for key in flattened(by)]
        each = list(descending) if isinstance(descending, Sequence) else [descending] * len(exprs)
        if len(each) != len(exprs):
            raise InvalidError(f"descending has {len(each)} values for {len(exprs)} keys; give one, or one for each")
        keys = [(key._build(), _arguments.flag("descending", flag)) for key, flag in zip(exprs, each, strict=True)]
        return self._wrap(self._native.sort(keys))

    def distinct(self, on: str | Sequence[str] | None = None) -> Self:
        """Keeps the first of the rows that are equal, in all columns or in those of `on`."""
        return self._then("distinct", None if on is None else _arguments.names("on", on))

    def join(
        self,
        other: Self,
        on: str | Sequence[str],
        *,
        right_on: str | Sequence[str] | None = None,
        how: Literal["inner", "left", "right", "full", "semi", "anti"] = "inner",
    ) -> Self:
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
        pairs = list(zip(left, right, strict=True))
        return self._wrap(self._native.join(other._native, pairs, _arguments.string("how", how)))

    def group_by(self, /, *keys: str | Expr | Sequence[str | Expr], **named_keys: str | Expr) -> GroupBy[Self]:
        """Groups the rows that are equal in these columns or expressions. Without any, all rows are one group."""
        exprs = [_key("group_by", key) for key in flattened(keys)]
        exprs += [_key("group_by", key).alias(name) for name, key in named_keys.items()]
        return GroupBy(self, by_output_name("group_by", exprs))

    def _aggregate(self, keys: list[str], columns: dict[str, Expr | str]) -> Self:
        built = [(name, native_expr(each)) for name, each in columns.items()]
        return self._wrap(self._native.aggregate(keys, built))

    def explode(self, column: str) -> Self:
        """A row for each item of a list column, with the other columns. An empty or null list gives no row."""
        return self._then("explode", _arguments.string("column", column))

    def unnest(self, column: str, *, prefix: str = "") -> Self:
        """Replaces a struct column by its fields, with `prefix` before their names."""
        column, prefix = _arguments.string("column", column), _arguments.string("prefix", prefix)
        return self._then("unnest", {"column": column, "prefix": prefix})


_Dataset = TypeVar("_Dataset", bound=RelationalVerbs)


class GroupBy(Generic[_Dataset]):
    """Groups that wait for their aggregates."""

    def __init__(self, dataset: _Dataset, keys: dict[str, Expr]) -> None:
        """Private: use `Dataset.group_by`."""
        self._dataset = dataset
        self._keys = keys

    def agg(self, /, *aggregates: Expr | Sequence[Expr], **named: Expr | str) -> _Dataset:
        """A row for each group, in the order of their first rows.

        An aggregate is an expression such as `col("n").sum()`, named by its keyword, alias or column, or a
        keyword with SQL, such as `n="count(*)"`. An expression without an aggregate gives a list of its values.
        """
        unnamed = []
        for each in flattened(aggregates):
            if not isinstance(each, Expr):
                expected = 'an expression (SQL needs a name, as in n="count(*)")'
                raise _arguments.wrong_type("an unnamed aggregate", expected, each)
            unnamed.append(each)
        by_output_name("agg", [*map(col, self._keys), *unnamed, *map(col, named)])
        given: dict[str, Expr | str] = {**{each._name: each for each in unnamed}, **named}
        # A computed key gets its name last, since the aggregates may read a column of that name.
        hidden = {name: f"(key {name})" for name, key in self._keys.items() if not key._is_column(name)}
        columns = {name: _as_aggregate(name, each, self._keys.keys() - hidden) for name, each in given.items()}
        if not hidden:
            return self._dataset._aggregate(list(self._keys), columns)
        keyed = self._dataset.map(**{hidden[name]: self._keys[name] for name in hidden})
        groups = keyed._aggregate([hidden.get(name, name) for name in self._keys], columns)
        return groups._then("rename", [(old, new) for new, old in hidden.items()])

    def len(self, name: str = "len") -> _Dataset:
        """A row for each group, with its number of rows."""
        return self.agg(_expr.len().alias(name))


def _key(verb: str, key: object) -> Expr:
    if not isinstance(key, str | Expr):
        raise _arguments.wrong_type(f"each key of {verb}()", "a column name or an expression", key)
    return col(key) if isinstance(key, str) else key


def _as_aggregate(name: str, value: object, keys: Iterable[str]) -> Expr | str:
    if isinstance(value, str):
        return value
    if not isinstance(value, Expr):
        raise _arguments.wrong_type(f"the aggregate {name!r}", "an expression or a SQL string", value)
    return value._aggregate("per_group", name, sorted(keys))
