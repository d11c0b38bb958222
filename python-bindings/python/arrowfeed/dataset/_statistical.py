"""The verbs that summarise a dataset, name its classes and draw from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .. import _arguments
from .._dataset_base import DatasetBase
from ..expr._expr import Expr
from ._mapping import native_expr

if TYPE_CHECKING:
    from typing_extensions import Self


class StatisticalVerbs(DatasetBase):
    """The part of `Dataset` that is about the distribution of its rows."""

    __slots__ = ()

    def describe(self) -> Self:
        """Statistics of each column, computed now, in rows that the column `statistic` names.

        Numbers and booleans get `count`, `null_count`, `mean`, `std` (of a sample), `min`, `25%`, `50%`, `75%`
        (exact, interpolated) and `max`. Other columns get, as text, those that apply.
        """
        return self._wrap(self._native.describe())

    def split(self, fractions: Iterable[float], *, seed: int = 0, stratify: str | None = None) -> list[Self]:
        """Divides the rows at random into disjoint parts, which keep their order and are the same in every epoch.

        Args:
            fractions: The share of each part, such as `[0.9, 0.1]`. They must add up to 1.
            seed: Decides which rows go to which part.
            stratify: A column whose every value, null included, is shared out in those fractions, to within a row.
        """
        fractions = _arguments.sequence("fractions", "a list with a share for each part, such as [0.9, 0.1]", fractions)
        shares = [_arguments.number("each fraction", each) for each in fractions]
        stratify = None if stratify is None else _arguments.string("stratify", stratify)
        return [self._wrap(part) for part in self._native.split(shares, _arguments.seed(seed), stratify)]

    def sample(self, n: int, *, weights: Expr | str | None = None, replace: bool = False, seed: int = 0) -> Self:
        """Draws `n` rows in a random order, anew in each epoch.

        Args:
            n: The rows in an epoch. Without `replace`, at most those of the dataset.
            weights: An expression or SQL string for each row's relative chance: finite, not negative and not null.
            replace: Whether a row may be drawn more than once in an epoch.
            seed: Together with the epoch, decides the rows.
        """
        n, replace, seed = _arguments.integer("n", n), _arguments.flag("replace", replace), _arguments.seed(seed)
        if weights is not None and not isinstance(weights, Expr | str):
            raise _arguments.wrong_type("weights", "an expression or a SQL string, such as a column's name", weights)
        return self._wrap(self._native.sample(n, None if weights is None else native_expr(weights), replace, seed))

    def encode_labels(self, column: str, *, names: Sequence[str] | None = None) -> Self:
        """Replaces the strings of a column by int64 classes, counted from 0. Nulls stay null.

        Args:
            column: The column of strings. With `names`, also classes that have names already, which are renumbered.
            names: The name of each class, such as a training set's `label_names`. Any other string is an error
                when its row is read. By default, the column's strings in sorted order, which takes a pass now.
        """
        column = _arguments.string("column", column)
        return self._wrap(
            self._native.encode_labels(column, None if names is None else _arguments.strings("names", names))
        )

    def label_names(self, column: str) -> list[str]:
        """The name of each class of a column from `encode_labels`, or of a Hugging Face `ClassLabel`.

        The classes may be in lists, or in a member of a struct, as in `"objects.category"`.
        """
        return self._native.label_names(_arguments.string("column", column))
