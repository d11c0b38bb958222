"""The lazy dataset, with the verbs that choose columns, order rows and batch them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from . import _arguments, _recipe
from ._errors import InvalidError
from ._loader import Loader
from ._mapping import MappingVerbs
from ._readers import Readers
from ._relational import RelationalVerbs
from ._statistical import StatisticalVerbs
from ._writers import Writers


class Dataset(MappingVerbs, RelationalVerbs, StatisticalVerbs, Readers, Writers):
    """Rows in a defined order: immutable, lazy and picklable. Made by `open` or a `from_` function.

    Each verb returns a new dataset and does its work only when rows are read. A wrong column name or type
    fails at the verb that names it. Pickling sends paths and the plan, and is refused on arrival if a file
    has changed; only data that was in memory travels.
    """

    __slots__ = ()

    def select(self, *columns: str | Iterable[str]) -> Dataset:
        """Keeps these columns, in this order."""
        names = _arguments.names("select()", columns)
        return self._then(self._native.select(names), "select", names)

    def drop(self, *columns: str | Iterable[str]) -> Dataset:
        """Removes these columns."""
        names = _arguments.names("drop()", columns)
        return self._then(self._native.drop(names), "drop", names)

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Dataset:
        """Renames columns, all at once: `rename({"old": "new"})` or `rename(old="new")`."""
        given = _arguments.by_name("rename()", {} if names is None else names) | more
        pairs = [(old, _arguments.string(f'the new name of "{old}"', new)) for old, new in given.items()]
        return self._then(self._native.rename(pairs), "rename", given)

    def cast(self, types: pa.Schema | Mapping[str, Any] | None = None, /, **more: Any) -> Dataset:
        """Changes the types of columns: `cast({"x": pyarrow.int32()})` or `cast(x="int32")`."""
        first = _arguments.schema("cast()", {} if types is None else types)
        fields = pa.schema([*first, *_arguments.schema("cast()", more)])
        return self._then(self._native.cast(fields), "cast", fields)

    def shuffle(self, seed: int = 0, *, window: str | int | None = None) -> Dataset:
        """An exact permutation of all rows, new in each epoch, in constant memory.

        Args:
            seed: Together with the epoch, decides the order.
            window: A size such as "1GB", for slow storage: shuffles blocks, then rows within that many bytes.
        """
        seed, size = _arguments.seed(seed), _arguments.size("window", window)
        return self._then(self._native.shuffle(seed, size), "shuffle", seed, window=size)

    def limit(self, n: int) -> Dataset:
        """Keeps the first `n` rows of epoch 0. After a `shuffle`, later epochs reorder those same rows."""
        n = _arguments.integer("limit", n)
        return self._then(self._native.limit(n), "limit", n)

    def skip(self, n: int) -> Dataset:
        """Leaves out the first `n` rows of epoch 0, so it never shares a row with `limit(n)`."""
        n = _arguments.integer("skip", n)
        return self._then(self._native.skip(n), "skip", n)

    def gather(self, indices: Iterable[int]) -> Dataset:
        """Keeps the rows at these positions of epoch 0, in this order. Negative ones count from the end."""
        positions = _arguments.indices(indices, self._native.len)
        return self._then(self._native.gather(positions), "gather", positions.column(0))

    def repeat(self, n: int) -> Dataset:
        """The rows `n` times over. Each copy is another epoch of the input, so it is shuffled anew."""
        n = _arguments.integer("repeat", n)
        return self._then(self._native.repeat(n), "repeat", n)

    def pack(self, length: int, *, mode: Literal["split"] = "split", pad_id: int = 0, shift: bool = False) -> Dataset:
        """Packs the list columns, in step, into rows of `length`.

        Adds `position_ids`, which restart at each document and row, and `labels`, which are -100 there.

        Args:
            length: The number of tokens in each row.
            mode: "split" joins the documents, cuts them into rows, and drops the last part-row.
            pad_id: The token that fills a short row. "split" never leaves one.
            shift: Whether `labels` are the next tokens, for a model that does not shift them itself.
        """
        _arguments.choice("mode", mode, ("split",))
        _arguments.integer("pad_id", pad_id, least=-(2**31), most=2**31 - 1)
        length, shift = _arguments.integer("length", length, least=1, most=2**31 - 1), _arguments.flag("shift", shift)
        return self._then(self._native.pack(length, shift), "pack", length, shift=shift)

    def batch(
        self,
        size: int,
        *,
        drop_last: bool = False,
        pad: Mapping[str, float] | None = None,
        pad_to: int | None = None,
        pad_multiple: int = 1,
        pad_side: Literal["right", "left"] = "right",
        masks: Mapping[str, str] | None = None,
    ) -> Dataset:
        """Groups rows into batches. After this, `len` and indices count batches.

        Args:
            size: The rows in each batch.
            drop_last: Whether to leave out a last batch that is short.
            pad: List columns to pad, each with its value, as in `{"input_ids": 0}`. `labels` is padded with -100.
            pad_to: The length to pad to; by default, the longest in the batch.
            pad_multiple: Rounds that length up to a multiple of this.
            pad_side: Where the padding goes.
            masks: New columns, each with the padded column that it masks. The default is `attention_mask`
                for `input_ids`.
        """
        size = _arguments.integer("the batch size", size, least=1)
        values = _arguments.by_name("pad", {} if pad is None else pad)
        masked = None if masks is None else _arguments.by_name("masks", masks)
        native = self._native.batch(
            size,
            _arguments.flag("drop_last", drop_last),
            [(name, _pad_value(name, value)) for name, value in values.items()],
            None if pad_to is None else _arguments.integer("pad_to", pad_to, least=1, most=2**31 - 1),
            _arguments.integer("pad_multiple", pad_multiple, least=1, most=2**31 - 1),
            _arguments.choice("pad_side", pad_side, ("right", "left")) == "left",
            None if masked is None else [(new, _arguments.string("a masked column", of)) for new, of in masked.items()],
        )
        padding = {"pad": values, "pad_to": pad_to, "pad_multiple": pad_multiple, "pad_side": pad_side}
        return self._then(native, "batch", size, drop_last=drop_last, masks=masked, **padding)

    def cache(self, *, key: str | None = None) -> Dataset:
        """Computes the rows once, on first use, and maps the result from `$ARROWFEED_CACHE`.

        Other processes and later runs find it again, until a source, an option, a function or something that
        the function uses changes. A function is fingerprinted when it is given to `map` or `filter`, so do not
        change what it uses after that. Assigning to one of its variables makes the read fail; a change within an
        object, or in a file that the function itself reads, is not noticed.

        Args:
            key: Names the result where a function cannot be fingerprinted, which would otherwise keep it to
                this process. Change the key when you change that function.
        """
        key = None if key is None else _arguments.string("key", key)
        return self._then(self._native.cache(key), "cache", key=key)

    def loader(
        self,
        framework: Literal["numpy", "torch", "arrow"] = "numpy",
        *,
        threads: int | None = None,
        prefetch: str | int | None = None,
    ) -> Loader:
        """The batches, prepared ahead on a pool of threads. Their order does not depend on the threads.

        Args:
            framework: "numpy" and "torch" yield a dict of arrays that you own and may write to, with strings as
                lists, unpadded lists as `Ragged` and structs as dicts. "arrow" yields a `pyarrow.RecordBatch`.
            threads: By default, the cores that this process may use.
            prefetch: How much to prepare ahead: a size such as "64MB", or a number of bytes.
        """
        return Loader(self, framework, threads, prefetch)

    def __reduce__(self) -> tuple[Any, ...]:
        return _recipe.replay, (_recipe.dumps(self._recipe),)

    def __copy__(self) -> Dataset:
        return self

    def __deepcopy__(self, memo: object) -> Dataset:
        return self


def _pad_value(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise _arguments.wrong_type(f'the padding of "{name}"', "a number", value)
    if isinstance(value, int | np.integer) and float(value) != int(value):
        raise InvalidError(f'the padding of "{name}" must be within 2**53 of zero, not {value}')
    return float(value)
