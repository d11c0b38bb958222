"""The lazy dataset and its verbs."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any, Literal, SupportsIndex, overload

import numpy as np
import pyarrow as pa

from . import _arguments, _collate, _functions, _inference, _native, _reading, _recipe
from ._arguments import PathLike
from ._arrays import to_rows
from ._errors import InvalidError, RowIndexError
from ._expr import Expr, as_expr
from ._fingerprint import Fingerprint
from ._functions import Function
from ._loader import Loader
from ._ragged import Ragged
from ._relational import RelationalVerbs

_COMPRESSIONS = ("snappy", "zstd", "lz4", "gzip", "brotli", "none")
_CACHING_VERBS = ("cache", "filter", "pack")
# Python objects are many times the size of their Arrow values, so few exist at once.
_ROWS_AT_A_TIME = 256


class Dataset(RelationalVerbs):
    """Rows in a defined order: immutable, lazy and picklable. Made by `open`, `from_arrow` or `from_dict`.

    Each verb returns a new dataset and does its work only when rows are read. A wrong column name or type
    fails at the verb that names it. Pickling sends paths and the plan, and is refused on arrival if a file
    has changed; only data that was in memory travels.
    """

    __slots__ = ("__weakref__", "_fingerprints", "_native", "_recipe")

    def __init__(
        self, native: _native.Dataset, recipe: _recipe.Recipe, fingerprints: frozenset[Fingerprint] = frozenset()
    ) -> None:
        """Private: call `open`, `from_arrow` or `from_dict`."""
        self._native = native
        self._recipe = recipe
        self._fingerprints = fingerprints

    def _then(self, native: _native.Dataset, verb: str, /, *arguments: object, **options: object) -> Dataset:
        """The result of a verb, with the call that makes it again after pickling."""
        if verb in _CACHING_VERBS:
            self._will_cache()
        return Dataset(native, self._recipe.then(_recipe.Step(verb, arguments, options)), self._fingerprints)

    def _will_cache(self) -> None:
        for fingerprint in self._fingerprints:
            fingerprint.names_results = True

    def _using(self, fingerprint: Fingerprint) -> Dataset:
        return Dataset(self._native, self._recipe, self._fingerprints | {fingerprint})

    def filter(
        self, condition: Expr | str | Callable[[dict[str, Any]], Any], *, inputs: Sequence[str] | None = None
    ) -> Dataset:
        """Keeps the rows for which the condition is true. Later verbs never see the others.

        Args:
            condition: An expression, a SQL string, or a function from a row's dict to a bool.
            inputs: The columns that a function is given. By default all are read, which is slow on wide data.
        """
        if isinstance(condition, Expr | str):
            if inputs is not None:
                raise InvalidError("inputs= is only for a function: an expression reads just the columns it names")
            return self._then(self._native.filter(_built(condition)), "filter", condition)
        if not callable(condition):
            raise _arguments.wrong_type("a condition", "an expression, a SQL string or a function", condition)
        names = self._inputs(inputs)
        fingerprint = Fingerprint(condition, "filter")
        adapter = _functions.checked(_functions.row_filter(condition), fingerprint)
        native = self._native.filter_function(adapter, _functions.name_of(condition), names, fingerprint.digest)
        return self._using(fingerprint)._then(native, "filter", condition, inputs=names)

    @overload
    def map(
        self,
        function: Function,
        /,
        *,
        batched: bool = False,
        inputs: Sequence[str] | None = None,
        schema: pa.Schema | Mapping[str, Any] | None = None,
    ) -> Dataset: ...

    @overload
    def map(self, /, **columns: Expr | str | float) -> Dataset: ...

    def map(self, function: Function | None = None, /, **keywords: Any) -> Dataset:
        """Adds or replaces columns. Only the columns and rows that are read are computed.

        `map(name=expression, ...)` takes expressions, SQL strings and constant numbers.

        `map(function)` merges the dict that the function returns for a row's dict into that row. It runs on
        several threads, in any order. A result that does not fit the schema is an error, never a silent cast.

        Args:
            function: The function, if no columns are named.
            batched: Whether it takes a `pyarrow.RecordBatch`, and returns a batch or dict of the same length.
            inputs: The columns that it is given; by default, all.
            schema: The columns that it returns, as a `pyarrow.Schema` or a dict of types. Without this, it is
                tried on the first rows now.
        """
        if function is not None:
            if unknown := sorted(keywords.keys() - {"batched", "inputs", "schema"}):
                raise InvalidError(
                    f"map(function) has no option {unknown[0]}=; give named columns a map() of their own"
                )
            return self._map_function(function, **keywords)
        if not keywords:
            raise InvalidError("map() needs a function, or columns such as map(y='x + 1')")
        for name, value in keywords.items():
            if callable(value):
                raise InvalidError(
                    f"{name}= takes an expression; for a function, use map(lambda row: {{{name!r}: ...}})"
                )
            if _is_many(value):
                raise InvalidError(
                    f"{name}= takes an expression, not a value for each row: give such a column to from_dict(). "
                    f"To put this whole {type(value).__name__} in every row, write {name}=af.lit(...)"
                )
        columns = {name: value if isinstance(value, str) else as_expr(value) for name, value in keywords.items()}
        native = self._native.map([(name, _built(value)) for name, value in columns.items()])
        return self._then(native, "map", **columns)

    def _map_function(
        self, function: Function, batched: bool = False, inputs: Sequence[str] | None = None, schema: Any = None
    ) -> Dataset:
        if not callable(function):
            raise _arguments.wrong_type("map()'s unnamed argument", "a function (or write map(name=...))", function)
        batched, names = _arguments.flag("batched", batched), self._inputs(inputs)
        # Before the trial, which may change state that the function keeps.
        fingerprint = Fingerprint(function, "batches" if batched else "rows")
        if schema is None:
            output = _inference.output_schema(self._native, function, names, batched)
        elif not len(output := _arguments.schema("schema", schema)):
            raise InvalidError("schema must name the columns that the function returns, but is empty")
        adapter = _functions.checked(
            (_functions.batch_map if batched else _functions.row_map)(function, output), fingerprint
        )
        native = self._native.map_function(adapter, _functions.name_of(function), names, output, fingerprint.digest)
        return self._using(fingerprint)._then(native, "map", function, batched=batched, inputs=names, schema=output)

    def _inputs(self, inputs: Sequence[str] | None) -> list[str]:
        schema = self.schema
        names = list(dict.fromkeys(_arguments.names("inputs", schema.names if inputs is None else inputs)))
        _arguments.require_columns(names, schema)
        return names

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
        seed, size = _arguments.integer("seed", seed, most=2**64 - 1), _arguments.size("window", window)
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

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._native.schema()

    def __len__(self) -> int:
        """The rows, or the batches after `batch`. The first call runs any filter."""
        return self._native.len()

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, key: str | slice | Iterable[int]) -> Any: ...

    def __getitem__(self, key: Any) -> Any:
        """Reads from epoch 0.

        `ds[i]` is a dict, `ds[a:b]` and `ds[[i, j]]` are a `pyarrow.Table`, and `ds["name"]` is a
        `pyarrow.ChunkedArray`.
        """
        is_batched = self._native.batch_size() is not None
        if isinstance(key, str):
            _arguments.require_columns([key], self.schema)
            return (self if is_batched else self.select(key)).to_arrow().column(key)
        if isinstance(key, slice):
            positions = range(len(self))
            try:
                key = positions[key]
            except (TypeError, ValueError):
                raise InvalidError("a slice must be of integers, with a step that is not 0") from None
        if isinstance(key, Iterable) and getattr(key, "ndim", 1) != 0:
            return _reading.take(self._native, key)
        index, length = _arguments.integer("an index", key, least=-(2**127), most=2**127), len(self)
        if not -length <= index < length:
            raise RowIndexError(f"index {index} is out of range for {length} {'batches' if is_batched else 'rows'}")
        if is_batched:
            other = partial(_collate.other, schema=self.schema)
            return self._native.loader(None, None).arrays_at(index % length, Ragged, other)
        (batch,) = (batch for batch in self._native.take(_arguments.indices([index], self._native.len)) if len(batch))
        return to_rows(batch)[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Epoch 0, as dicts of Python values, or of NumPy arrays after `batch`."""
        if self._native.batch_size() is not None:
            return iter(self.loader())
        return (
            row
            for chunk in self._native.scan()
            for start in range(0, chunk.num_rows, _ROWS_AT_A_TIME)
            for row in to_rows(chunk.slice(start, _ROWS_AT_A_TIME))
        )

    def head(self, n: int = 5) -> pa.Table:
        """The first `n` rows."""
        return _reading.head(self._native, _arguments.integer("head", n))

    def explain(self, analyze: bool = False) -> str:
        """Says which rows are read in what order, how each column is read, and what will be cached.

        Args:
            analyze: Whether to run the plan too, and add what was measured.
        """
        return self._native.explain(_arguments.flag("analyze", analyze))

    def to_arrow(self) -> pa.Table:
        """All rows of epoch 0."""
        return _reading.table(self._native, self._native.scan())

    def to_pandas(self) -> Any:
        """All rows of epoch 0 as a pandas frame. Integers with nulls stay integers."""
        return self.to_arrow().to_pandas(integer_object_nulls=True)

    def to_polars(self) -> Any:
        """All rows of epoch 0 as a Polars frame."""
        return importlib.import_module("polars").from_arrow(self.to_arrow(), rechunk=False)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams epoch 0 to any library that takes the Arrow PyCapsule interface."""
        schema = self.schema
        reader = pa.RecordBatchReader.from_batches(schema, _reading.in_schema(self._native.scan(), schema))
        return reader.__arrow_c_stream__(requested_schema)

    def write_parquet(self, path: PathLike, *, compression: str | None = "snappy") -> None:
        """Writes epoch 0 as Parquet that is cheap to shuffle. The file appears whole or not at all.

        Args:
            path: The file, which is replaced if it exists.
            compression: "snappy", "zstd", "lz4", "gzip", "brotli" or "none".
        """
        codec = _arguments.choice("compression", "none" if compression is None else compression, _COMPRESSIONS)
        self._native.write_parquet(_arguments.path("path", path), codec)

    def write_arrow(self, path: PathLike) -> None:
        """Writes epoch 0 as an Arrow IPC file. The file appears whole or not at all."""
        self._native.write_arrow(_arguments.path("path", path))

    def __repr__(self) -> str:
        # No length, since that may take a pass over the data.
        columns = ", ".join(f"{field.name}: {field.type}" for field in self.schema)
        size = self._native.batch_size()
        return f"Dataset({columns}{'' if size is None else f'; batches of {size}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _recipe.replay, (_recipe.dumps(self._recipe),)

    def __copy__(self) -> Dataset:
        return self

    def __deepcopy__(self, memo: object) -> Dataset:
        return self


def _built(expression: Expr | str) -> _native.Expr | str:
    return expression if isinstance(expression, str) else expression._build()


def _is_many(value: object) -> bool:
    is_one = isinstance(value, str | bytes | bytearray | Mapping | pa.Scalar) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Sized) and not is_one


def _pad_value(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise _arguments.wrong_type(f'the padding of "{name}"', "a number", value)
    if isinstance(value, int | np.integer) and float(value) != int(value):
        raise InvalidError(f'the padding of "{name}" must be within 2**53 of zero, not {value}')
    return float(value)
