"""The lazy dataset, with the verbs that choose columns and order rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from .. import _arguments, _calls, _native
from .._errors import InvalidError
from .._secrets import Access
from ..functions._adapters import name_of
from ..loader._finishing import Transform
from ..loader._loader import Loader
from ..loader._options import LoaderOptions
from ._batching import BatchingVerbs
from ._exports import Exports
from ._mapping import MappingVerbs
from ._readers import Readers
from ._relational import RelationalVerbs
from ._statistical import StatisticalVerbs
from ._writers import Writers

if TYPE_CHECKING:
    from .._pickling import Pickled


class Dataset(RelationalVerbs, MappingVerbs, StatisticalVerbs, Readers, Exports, BatchingVerbs, Writers):
    """Rows in a defined order: immutable, lazy and picklable. Made by `open` or a `from_` function.

    Each verb returns a new dataset and does its work only when rows are read. A wrong column name or type
    fails at the verb that names it. Pickling sends paths and the plan, and is refused on arrival if a file
    has changed; only data that was in memory travels.
    """

    __slots__ = ()

    def select(self, *columns: str | Iterable[str]) -> Dataset:
        """Keeps these columns, in this order."""
        return self._then("select", _arguments.names("select()", columns))

    def drop(self, *columns: str | Iterable[str]) -> Dataset:
        """Removes these columns."""
        return self._then("drop", _arguments.names("drop()", columns))

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Dataset:
        """Renames columns, all at once: `rename({"old": "new"})` or `rename(old="new")`."""
        given = _arguments.by_name("rename()", {} if names is None else names) | more
        pairs = [(old, _arguments.string(f'the new name of "{old}"', new)) for old, new in given.items()]
        return self._then("rename", pairs)

    def cast(self, types: pa.Schema | Mapping[str, Any] | None = None, /, **more: Any) -> Dataset:
        """Changes the types of columns: `cast({"x": pyarrow.int32()})` or `cast(x="int32")`.

        A number type that is asked of lists or tensors is meant for their values.
        """
        first = _arguments.schema("cast()", {} if types is None else types)
        fields = pa.schema([*first, *_arguments.schema("cast()", more)])
        return self._wrap(self._native.cast(fields))

    def shuffle(self, seed: int = 0, *, window: str | int | None = None) -> Dataset:
        """An exact permutation of all rows, new in each epoch, in constant memory.

        Args:
            seed: Together with the epoch, decides the order.
            window: A size such as "1GB", for slow storage: shuffles blocks, then rows within that many bytes.
        """
        return self._wrap(self._native.shuffle(_arguments.seed(seed), _arguments.size("window", window)))

    def limit(self, n: int) -> Dataset:
        """Keeps the first `n` rows of epoch 0. After a `shuffle`, later epochs reorder those same rows."""
        return self._then("limit", _arguments.integer("limit", n))

    def skip(self, n: int) -> Dataset:
        """Leaves out the first `n` rows of epoch 0, so it never shares a row with `limit(n)`."""
        return self._then("skip", _arguments.integer("skip", n))

    def gather(self, indices: Iterable[int]) -> Dataset:
        """Keeps the rows at these positions of epoch 0, in this order. Negative ones count from the end."""
        positions = _arguments.indices(indices, self._native.len)
        return self._wrap(self._native.gather(positions))

    def repeat(self, n: int) -> Dataset:
        """The rows `n` times over. Each copy is another epoch of the input, so it is shuffled anew."""
        return self._then("repeat", _arguments.integer("repeat", n))

    def shard(self, *, index: int, count: int) -> Dataset:
        """Keeps every `count`-th row of each epoch, from the one at `index`.

        A loader divides rows among ranks by itself, so after this it must be told its `rank` and `world_size`.
        """
        options = {"index": _arguments.integer("index", index), "count": _arguments.integer("count", count, least=1)}
        return self._then("shard", options)

    def cache(
        self,
        *,
        key: str | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        engine: Literal["local", "ray"] = "local",
        storage: _arguments.PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """Computes the rows once, on first use, and maps the result from `$ARROWFEED_CACHE`.

        Other processes and later runs find it again, until a source, an option or a key changes. What your own
        functions computed is kept for another run only under a key, here or on the function's verb.

        Args:
            key: Names this version of the functions before it that have no key of their own. Change it whenever
                their results would change: with their code, their variables or the files that they read.
            on_error: "skip" leaves out the rows that cannot be computed, and warns with their number and places.
            engine: "ray" computes the rows now, on a Ray cluster whose nodes all see `$ARROWFEED_CACHE` or `storage`.
                After a failure, the same call does only the missing parts.
            storage: With Ray, a shared folder or a URL to keep the result in. Nothing there is ever evicted,
                so functions need a key.
            storage_options: For such a URL, as in `open`.
        """
        key = None if key is None else _arguments.string("key", key)
        lazy = self._then("cache", {"key": key, "on_error": _arguments.raise_or_skip(on_error)})
        if not _arguments.is_ray(engine):
            if storage is not None or storage_options is not None:
                raise InvalidError('storage= is for engine="ray"; on one machine, set ARROWFEED_CACHE')
            return lazy
        from ..integrations.ray import _jobs

        secrets = _arguments.storage_options(storage_options) or []
        folder = None if storage is None else _arguments.path("storage", storage)
        unkeyed = lazy._user_functions(only_unkeyed=True)
        if folder is not None and unkeyed:
            raise InvalidError(
                f"storage= keeps the rows for other runs, but the function {name_of(unkeyed[0].function)} has no key "
                'that they could find them by; name its version, as in cache(key="v1")'
            )
        native, results = _jobs.cache(lazy, folder, secrets)
        access = Access([folder] if folder else [], secrets)
        ids = [function.id.value for function in unkeyed]
        return Dataset(_calls.attach(native, _with_shared_caches, results, access, ids, inputs=[lazy._native]))

    def loader(
        self,
        framework: Literal["numpy", "torch", "jax", "tensorflow", "paddle", "cupy", "arrow"] = "numpy",
        *,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "pad", "uneven"] = "drop",
        seed: int | None = None,
        threads: int | None = None,
        prefetch: str | int | None = None,
        pin_memory: bool = False,
        on_error: Literal["raise", "replace"] = "raise",
        transform: Transform | None = None,
        engine: Literal["local", "ray"] = "local",
    ) -> Loader:
        """This rank's batches, prepared ahead on a pool of threads. Their order does not depend on the threads.

        Each step takes the next `world_size * size` rows of the epoch, and rank r gets the r-th part.

        Args:
            framework: "arrow" yields a `pyarrow.RecordBatch`. The others yield a dict of their arrays, which you own,
                with strings as lists, unpadded lists as `Ragged` and structs as dicts. After `to_device` the arrays
                are on the GPU, and the default gives `cuda.Array`, for any `from_dlpack`.
            rank: The data-parallel rank. By default that of an initialised `torch.distributed`, else `$RANK`, else 0.
            world_size: The number of such ranks, found likewise. After `shard`, both must be given.
            remainder: For the fewer than `world_size` rows that an epoch leaves over: "drop" them; "pad" with
                repeated rows, which a column `is_padding` marks; or give them to the first ranks, "uneven".
            seed: Drives random operators. By default the seed of the last `shuffle`, else 0.
            threads: For the batches, and for the passes that they need. By default, this process's share of the cores.
            prefetch: How much to prepare ahead: a size such as "64MB", or a number of bytes. While the trainer has to
                wait, each thread may have a batch in the making, however large.
            pin_memory: Puts the arrays in page-locked memory, for your own copies to a GPU. `to_device` needs none.
            on_error: "replace" lets a fixed other row stand in for a bad one; see `Loader.errors`.
            transform: `transform(batch, rng)` runs last, on the caller's thread, and returns what is yielded.
            engine: "ray" has actors on the other nodes of a Ray cluster make the same batches. `threads` is then
                their total for this rank, by default its share of those nodes' CPUs.
        """
        make_options = LoaderOptions
        if _arguments.is_ray(engine):
            from ..integrations.ray import _actors

            make_options = _actors.RayLoaderOptions
        options = make_options(
            framework, rank, world_size, remainder, seed, threads, prefetch, on_error, pin_memory, transform
        )
        return Loader(self, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (_calls.dumps(self._native),)

    def __copy__(self) -> Dataset:
        return self

    def __deepcopy__(self, memo: object) -> Dataset:
        return self


def _unpickled(pickled: Pickled) -> Dataset:
    return Dataset(_calls.loads(pickled))


def _with_shared_caches(lazy: _native.Dataset, results: str, access: Access, ids: list[str]) -> _native.Dataset:
    """After pickling, reads what Ray has cached, and does not ask Ray again.

    `ids` are those that the functions without a key had. In another run they differ, so it computes its own rows.
    """
    if ids != [function.id.value for function in Dataset(lazy)._user_functions(only_unkeyed=True)]:
        return lazy
    return lazy.with_shared_caches(results, access.options or [])
