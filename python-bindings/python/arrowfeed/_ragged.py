"""Rows of unequal length."""

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ._errors import RowIndexError


class Ragged:
    """A batch of unpadded lists: row `i` is `values[offsets[i] : offsets[i + 1]]`.

    Attributes:
        values: The elements of all rows, one after another, as an array of the loader's framework.
        offsets: Where each row starts, and where the last one ends, as int64.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values = values
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Any:
        """One row, as a view of `values`."""
        row, rows = operator.index(row), len(self)
        if not -rows <= row < rows:
            raise RowIndexError(f"row {row} is out of range for {rows} rows")
        row %= rows
        return self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]

    def __iter__(self) -> Iterator[Any]:
        # TensorFlow's tensors alone have no `tolist`.
        offsets = self.offsets if hasattr(self.offsets, "tolist") else self.offsets.numpy()
        return (self.values[start:end] for start, end in pairwise(offsets.tolist()))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"
