"""The loader that a training loop iterates over."""

from __future__ import annotations

import itertools
import json
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _arguments, _native, _reading
from .._errors import DataError, InvalidError, RowIndexError
from .._ragged import Ragged
from ..dataset._recipe import Recipe
from ..integrations import _lightning
from . import _collate, _frameworks, _handoff, _ranks
from ._finishing import FinishedEpoch, Finisher, Transform, Undelivered

if TYPE_CHECKING:
    from .._pickling import Pickled
    from ..dataset._dataset import Dataset


class Options(NamedTuple):
    """The checked arguments of `Dataset.loader`."""

    framework: str
    ranks: _ranks.Ranks | None
    remainder: str
    seed: int | None
    threads: int | None
    prefetch: str | None
    on_error: str
    transform: Transform | None
    pin_memory: bool = False
    # Whether to take no notice of `to_device`.
    on_host: bool = False
    on_ray: bool = False


def checked(
    framework: str = "numpy",
    *,
    rank: int | None = None,
    world_size: int | None = None,
    remainder: str = "drop",
    seed: int | None = None,
    threads: int | None = None,
    prefetch: str | int | None = None,
    pin_memory: bool = False,
    on_error: str = "raise",
    transform: Transform | None = None,
    engine: str = "local",
) -> Options:
    """Fails on the first argument that is wrong."""
    if transform is not None and not callable(transform):
        raise _arguments.wrong_type("transform", "a function of a batch and a generator", transform)
    return Options(
        framework=_arguments.choice("framework", framework, _frameworks.NAMES),
        ranks=_ranks.given(rank, world_size),
        remainder=_arguments.choice("remainder", remainder, ("drop", "pad", "uneven")),
        seed=None if seed is None else _arguments.seed(seed),
        threads=None if threads is None else _arguments.integer("threads", threads, least=1, most=4096),
        prefetch=_arguments.size("prefetch", prefetch),
        on_error=_arguments.choice("on_error", on_error, ("raise", "replace")),
        transform=transform,
        pin_memory=_arguments.flag("pin_memory", pin_memory),
        on_ray=_arguments.is_ray(engine),
    )


class Loader:
    """Batches prepared ahead of the trainer on a pool of threads. Made by `Dataset.loader`.

    Each `iter(loader)` starts the next epoch, from 0, unless `set_epoch` or `load_state_dict` said where to start.
    Batches stay valid after the loader is gone. A pickled loader goes on from its `state_dict`, and looks for its
    ranks anew unless they were given.
    """

    def __init__(self, dataset: Dataset, options: Options) -> None:
        """Private: call `Dataset.loader`."""
        self._dataset = dataset
        self._options = options
        framework, uploads = options.framework, dataset._native.device() is not None and not options.on_host
        if framework == "arrow" and (uploads or options.pin_memory):
            raise InvalidError('framework="arrow" gives ordinary memory; choose another for to_device or pin_memory')
        if framework == "cupy" and not uploads:
            raise InvalidError('framework="cupy" needs batches on a GPU; call to_device("cuda") after batch')
        self._uploads = uploads
        if uploads and framework != "numpy":
            _frameworks.imported(framework)
        self._pinned = _handoff.TorchPinned() if options.pin_memory and framework == "torch" and not uploads else None
        self._convert = None if uploads else self._pinned or _frameworks.array_converter(framework)
        self._other = partial(_collate.other, schema=dataset.schema, convert=self._convert)
        whole = None if uploads else _frameworks.batch_converter(framework, dataset.schema)
        self._finish = Finisher(whole, options.transform)
        may_refuse = options.framework != "arrow" and _collate.may_refuse(dataset.schema)
        self._is_bare = not (self._finish.is_needed or may_refuse)
        self._undelivered = Undelivered()
        self._unasked: weakref.WeakSet[_Unasked] = weakref.WeakSet()
        self._group = None if options.ranks else _ranks.of_group()
        self._awaits_group = not (options.ranks or self._group) and _ranks.is_awaiting_group()
        group = (0, 1) if self._awaits_group else self._group
        self._native = _native_loader(dataset, options, group, self._pinned)

    @property
    def rank(self) -> int:
        """Which part of each step this loader gives."""
        return self._current().ranks()[0]

    @property
    def world_size(self) -> int:
        """The number of ranks that share each step."""
        return self._current().ranks()[1]

    @property
    def sampler(self) -> Sampler:
        """Has `set_epoch`, for trainers such as Lightning that look for it there."""
        return Sampler(self)

    @property
    def batch_sampler(self) -> None:
        """None. Lightning reads it from whatever has a `sampler`."""

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the one that the next `iter(loader)` starts. The epoch of a loaded state keeps its position."""
        self._native.set_epoch(_arguments.integer("epoch", epoch))
        self._unasked.clear()
        self._undelivered = Undelivered()

    def __iter__(self) -> Iterator[Any]:
        # A chain asks for its iterator with the first batch, and runs no Python after that.
        return itertools.chain(_Unasked(self._begin(), self._unasked))

    def _begin(self) -> Iterator[Any]:
        self._unasked.clear()
        native = self._current()
        batches: _native.Scan | _native.ArrayEpoch
        if self._options.framework == "arrow":
            batches = native.arrow_epoch(None)
        else:
            batches = native.array_epoch(Ragged, self._other, **self._delivery())
        self._undelivered = Undelivered()
        # The native iterator is handed over bare where it can be, so that no Python runs for each batch.
        return batches if self._is_bare else FinishedEpoch(native, batches, self._finish, self._undelivered)

    def _delivery(self) -> dict[str, Any]:
        """How arrays get to the framework. As for a `DataLoader`, its current GPU is read when an epoch begins."""
        framework = self._options.framework
        if not self._uploads:
            return {"convert": self._convert, "gpu": _handoff.current_gpu(framework) if self._pinned else None}
        return {
            "gpu": _handoff.current_gpu(framework),
            "convert": _handoff.device_converter(framework),
            "copier": _handoff.TorchCopier() if framework == "torch" else None,
        }

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        return self._current().len()

    def state_dict(self) -> dict[str, Any]:
        """Where training has got to: a small JSON-safe dict, the same on every rank after the same step.

        It counts the batches that were delivered, not those that were prepared ahead.
        """
        state: dict[str, Any] = json.loads(self._state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next `iter(loader)` go on from `state`, at once and with no replay.

        The world size, the batch size, the threads and the paths of the files may all have changed.

        Raises:
            InvalidError: If the state is of other data, another order or another seed. It names the difference.
        """
        if not isinstance(state, Mapping):
            raise _arguments.wrong_type("the state", "the dict that state_dict() gave", state)
        try:
            # Some checkpoint formats bring integers back as NumPy's.
            text = json.dumps(dict(state), default=operator.index)
        except (TypeError, ValueError) as error:
            raise InvalidError(f"this is not a state that state_dict() gave: {error}") from None
        self._native.load_state(text)
        self._unasked.clear()
        self._undelivered = Undelivered()
        _lightning.align_batch_count(self)

    def batch_at(self, step: int, epoch: int = 0) -> Any:
        """This rank's batch at any step of an unbroken epoch, with the same draws. It does not move the state."""
        native, epoch = self._current(), _arguments.integer("epoch", epoch)
        step, steps = _arguments.integer("step", step, least=-(2**127), most=2**127), native.len()
        if not -steps <= step < steps:
            raise RowIndexError(f"step {step} is out of range for an epoch of {steps} steps")
        step %= steps
        if self._options.framework == "arrow":
            batch = native.arrow_at(step, epoch)
        else:
            batch = native.arrays_at(step, Ragged, self._other, epoch, **self._delivery())
        return self._finish(lambda: batch, partial(native.key_at, step, epoch))

    def lineage(self, epoch: int = 0) -> Dataset:
        """The `step`, `rank`, `file` and `row` of every source row that an unbroken epoch uses, on all ranks.

        `file` is null for data in memory and for the results of queries and `flat_map`.
        """
        native, epoch = self._current(), _arguments.integer("epoch", epoch)
        options = self._options._replace(
            framework="arrow", ranks=native.ranks(), transform=None, pin_memory=False, on_host=True, on_ray=False
        )
        return type(self._dataset)(native.lineage(epoch), Recipe(_lineage, (self._dataset, options, epoch)))

    def errors(self) -> Dataset:
        """The `file`, `row` and `reason` of each row that `on_error="replace"` has met so far in this loader."""
        from ..dataset._sources import from_arrow

        native = self._native.errors()
        return from_arrow(_reading.table(native, native.scan()))

    def stats(self) -> dict[str, Any]:
        """Where the time has gone since the loader was made.

        Returns:
            A dict of `batches`, the number delivered; `waited_seconds`, which the trainer spent waiting for them;
            `stages`, the seconds in each stage summed over threads, slowest first; and `slowest`, that stage's name.
            With `to_device` or `pin_memory` there are also `pinned_bytes`, and `copied_bytes`, the part of them that
            had to be copied into pinned memory rather than being made there.
        """
        batches, waited, in_native, pinned, copied = self._native.stats()
        seconds = dict(in_native)
        for stage, more in self._finish.seconds.items():
            seconds[stage] = seconds.get(stage, 0.0) + more
            waited += more
        stages = dict(sorted(seconds.items(), key=lambda stage: -stage[1]))
        slowest = next((stage for stage, spent in stages.items() if spent), None)
        moved = {"pinned_bytes": pinned, "copied_bytes": copied} if "upload" in stages else {}
        return {"batches": batches, "waited_seconds": waited, "slowest": slowest, "stages": stages, **moved}

    def __reduce__(self) -> tuple[Any, ...]:
        from .. import _pickling

        try:
            options = _pickling.dumps(self._options)
        except Exception as error:
            raise InvalidError(f"the loader's transform cannot be pickled ({error})") from error
        return _unpickled, (self._dataset, options, self._state())

    def __repr__(self) -> str:
        (rank, world_size), epoch = self._native.ranks(), self._native.next_epoch()
        return f"Loader({self._options.framework!r}, rank={rank}, world_size={world_size}, next_epoch={epoch})"

    def _state(self) -> str:
        return self._undelivered.state or self._native.state()

    def _extent(self) -> tuple[int, int]:
        """An epoch's length and a batch's size in the unit of `position`: rows, or batches after `batch_by_tokens`."""
        by_tokens, _ = self._dataset._native.batching_flags() or (False, False)
        if by_tokens:
            return len(self._dataset), 1
        return self.state_dict()["rows"], self._dataset._native.batch_size() or 1

    def _steps_left(self) -> int:
        """The batches that this rank has still to get in the epoch, whatever steps led to its state."""
        (rank, world_size), (end, size) = self._current().ranks(), self._extent()
        whole, rest = divmod(end - int(self.state_dict()["position"]), size * world_size)
        _, drops_last = self._dataset._native.batching_flags() or (False, False)
        fewest_for_a_step = {"drop": world_size, "pad": 1, "uneven": rank + 1}[self._options.remainder]
        return whole + (rest >= fewest_for_a_step and not drops_last)

    def _current(self) -> _native.Loader:
        """The native loader. A process group may have begun since it was made, and then each rank would read all."""
        group = None if self._options.ranks else _ranks.of_group()
        if group not in (None, self._group) or self._awaits_group:
            if group != self._native.ranks():
                native = _native_loader(self._dataset, self._options, group, self._pinned)
                native.load_state(self._state())
                # A look at one batch does not count as the start of the epoch.
                native.set_epoch(self._native.next_epoch())
                self._native = native
            self._group, self._awaits_group = group, False
        return self._native


class Sampler:
    """Stands where a `DataLoader` has its sampler."""

    def __init__(self, loader: Loader) -> None:
        """Private: use `Loader.sampler`."""
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """As `Loader.set_epoch`. It also holds for an iterator that has not been asked for a batch yet.

        That is how a `DataLoader` behaves, and Lightning relies on it: its first `iter` comes before `set_epoch`.
        """
        loader, epoch = self._loader, _arguments.integer("epoch", epoch)
        epoch = _lightning.load_skipped_states(epoch)
        for unasked in list(loader._unasked):
            loader._native.load_state(loader._state())
            unasked.begin = loader._begin
        loader.set_epoch(epoch)


class _Unasked:
    """A loader's newest iterator, which can be exchanged until it is first asked for a batch."""

    def __init__(self, batches: Iterator[Any], listed: weakref.WeakSet[_Unasked]) -> None:
        self.begin: Callable[[], Iterator[Any]] = lambda: batches
        self._listed = listed
        listed.add(self)

    def __iter__(self) -> Iterator[Any]:
        self._listed.discard(self)
        return self.begin()


def _native_loader(
    dataset: Dataset, options: Options, group: _ranks.Ranks | None, pinned: _handoff.TorchPinned | None
) -> _native.Loader:
    """`group` has the ranks of a process group, for options that give none."""
    if dataset._native.device() is not None:
        _handoff.offer_libraries()
    more = {"group": group, "pinned_allocator": pinned and pinned.allocate}
    if not options.on_ray:
        return _built(dataset, options, **more)
    from ..integrations.ray import _actors, _cluster

    loader = _built(dataset, options, role="asks", **more)
    # The framework only matters after the upload, and the other nodes may lack it.
    theirs = options._replace(framework="numpy", transform=None, pin_memory=False, ranks=loader.ranks())
    # Only a pickle that is made within the Ray job lets its actors share the results of functions without a key.
    _cluster.connect()
    _actors.attach(loader, partial(_answering, dataset, theirs, loader.state()), options.threads)
    return loader


def _answering(dataset: Dataset, options: Options, state: str, threads: int) -> _native.Loader:
    loader = _built(dataset, options._replace(threads=threads), role="answers")
    try:
        loader.load_state(state)
    except InvalidError as error:
        raise DataError(
            f"a Ray node has other rows than this machine ({error}); if a filter or a query can give "
            'different results, store them first with cache(engine="ray")'
        ) from None
    return loader


def _built(dataset: Dataset, options: Options, **more: Any) -> _native.Loader:
    rank, world_size = options.ranks or (None, None)
    return dataset._native.loader(
        options.threads,
        options.prefetch,
        rank=rank,
        world_size=world_size,
        remainder=options.remainder,
        seed=options.seed,
        on_error=options.on_error,
        pin_memory=options.pin_memory,
        narrow=_frameworks.narrows(options.framework),
        on_host=options.on_host,
        **more,
    )


def on_host(dataset: Dataset, loader_options: Mapping[str, Any] | None = None) -> Loader:
    """A loader of NumPy arrays, even after `to_device`. By default it gives all rows, whatever the ranks."""
    options = checked(
        **({"rank": 0, "world_size": 1, "remainder": "uneven"} if loader_options is None else loader_options)
    )
    return Loader(dataset, options._replace(on_host=True))


def _lineage(dataset: Dataset, options: Options, epoch: int) -> Dataset:
    return Loader(dataset, options).lineage(epoch)


def _unpickled(dataset: Dataset, options: Pickled, state: str) -> Loader:
    loader = Loader(dataset, options.load())
    loader._native.load_state(state)
    return loader
