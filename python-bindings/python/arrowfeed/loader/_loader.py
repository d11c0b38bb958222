"""The loader that a training loop iterates over."""

from __future__ import annotations

import itertools
import json
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from .. import _arguments, _calls, _in_memory, _native, _reading
from .._dataset_base import DatasetBase
from .._errors import InvalidError
from .._ragged import Ragged
from . import _collate, _frameworks, _handoff, _lightning, _ranks
from ._finishing import FinishedEpoch, Finisher, PendingState
from ._options import LoaderOptions

if TYPE_CHECKING:
    from .._pickling import Pickled
    from ..dataset._dataset import Dataset


class Loader:
    """Batches prepared ahead of the trainer on a pool of threads. Made by `Dataset.loader`.

    Each `iter(loader)` starts the next epoch, from 0, unless `set_epoch` or `load_state_dict` said where to start.
    Batches stay valid after the loader is gone. A pickled loader goes on from its `state_dict`, and looks for its
    ranks anew unless they were given.
    """

    def __init__(self, dataset: DatasetBase, options: LoaderOptions) -> None:
        """Private: call `Dataset.loader`."""
        self._dataset = dataset
        self._options = options
        framework = options.framework
        self._uploads = dataset._native.device() is not None and not options.on_host
        if framework == "arrow" and (self._uploads or options.pin_memory):
            raise InvalidError('framework="arrow" gives ordinary memory; choose another for to_device or pin_memory')
        if framework == "cupy" and not self._uploads:
            raise InvalidError('framework="cupy" needs batches on a GPU; call to_device("cuda") after batch')

        schema = dataset.schema
        self._pinned = self._convert = convert_batch = None
        if self._uploads:
            # A missing framework fails here, and not at the first batch.
            _frameworks.imported(framework)
        else:
            self._pinned = _handoff.TorchPinned() if options.pin_memory and framework == "torch" else None
            self._convert = self._pinned or _frameworks.array_converter(framework)
            convert_batch = _frameworks.batch_converter(framework, schema)
        self._convert_column = partial(_collate.convert_column, schema=schema, convert=self._convert)
        self._finish = Finisher(convert_batch, options.transform)
        self._needs_python = self._finish.is_needed or (framework != "arrow" and _collate.may_refuse(schema))
        self._pending = PendingState()
        self._unstarted: weakref.WeakSet[_UnstartedIterator] = weakref.WeakSet()

        self._group = self._find_group()
        self._awaits_group = options.rank is None and self._group is None and _ranks.is_awaiting_group()
        self._native = self._native_loader((0, 1) if self._awaits_group else self._group)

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
        self._forget_iterators()

    def __iter__(self) -> Iterator[Any]:
        # `chain` calls `iter` on its argument only when the first batch is asked for, and runs no Python after that.
        return itertools.chain(_UnstartedIterator(self._begin(), self._unstarted))

    def _begin(self) -> Iterator[Any]:
        self._unstarted.clear()
        native = self._current()
        batches: _native.Scan | _native.ArrayEpoch
        if self._options.framework == "arrow":
            batches = native.arrow_epoch(None)
        else:
            batches = native.array_epoch(Ragged, self._convert_column, **self._delivery())
        self._pending = PendingState()
        # The native iterator is handed over bare where it can be, so that no Python runs for each batch.
        return FinishedEpoch(native, batches, self._finish, self._pending) if self._needs_python else batches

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
        self._forget_iterators()
        _lightning.align_batch_count(self)

    def batch_at(self, step: int, epoch: int = 0) -> Any:
        """This rank's batch at any step of an unbroken epoch, with the same draws. It does not move the state."""
        epoch = _arguments.integer("epoch", epoch)
        native = self._current()
        step = _arguments.position("step", step, native.len(), "steps")
        if self._options.framework == "arrow":
            batch = native.arrow_at(step, epoch)
        else:
            batch = native.arrays_at(step, Ragged, self._convert_column, epoch, **self._delivery())
        return self._finish(lambda: batch, partial(native.key_at, step, epoch))

    def lineage(self, epoch: int = 0) -> Dataset:
        """The `step`, `rank`, `file` and `row` of every source row that an unbroken epoch uses, on all ranks.

        `file` is null for data in memory and for the results of queries and `flat_map`.
        """
        epoch = _arguments.integer("epoch", epoch)
        native = self._current()
        options = self._options.without_delivery(native.ranks(), on_host=True)
        options.framework = "arrow"
        return self._as_dataset(_calls.attach(native.lineage(epoch), _lineage, self._dataset, options, epoch))

    def errors(self) -> Dataset:
        """The `file`, `row` and `reason` of each row that `on_error="replace"` has met so far in this loader."""
        return self._as_dataset(_in_memory.from_table(_reading.scan_all(self._native.errors())))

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
        rank, world_size = self._native.ranks()
        epoch = self._native.next_epoch()
        return f"Loader({self._options.framework!r}, rank={rank}, world_size={world_size}, next_epoch={epoch})"

    def _as_dataset(self, native: _native.Dataset) -> Dataset:
        return cast("Dataset", self._dataset._wrap(native))

    def _forget_iterators(self) -> None:
        """After the position has been set, earlier iterators no longer count for the state or follow `Sampler`."""
        self._unstarted.clear()
        self._pending = PendingState()

    def _state(self) -> str:
        return self._pending.state or self._native.state()

    def _extent(self) -> tuple[int, int]:
        """An epoch's length and a batch's size in the unit of `position`: rows, or batches after `batch_by_tokens`."""
        by_tokens, _ = self._dataset._native.batching_flags() or (False, False)
        if by_tokens:
            return self._dataset._native.len(), 1
        return self.state_dict()["rows"], self._dataset._native.batch_size() or 1

    def _steps_left(self) -> int:
        """The batches that this rank has still to get in the epoch, whatever steps led to its state."""
        rank, world_size = self._current().ranks()
        end, size = self._extent()
        whole, rest = divmod(end - int(self.state_dict()["position"]), size * world_size)
        _, drops_last = self._dataset._native.batching_flags() or (False, False)
        min_rows = {"drop": world_size, "pad": 1, "uneven": rank + 1}[self._options.remainder]
        return whole + (rest >= min_rows and not drops_last)

    def _current(self) -> _native.Loader:
        """The native loader. A process group may have begun since it was made, and then each rank would read all."""
        group = self._find_group()
        if group not in (None, self._group) or self._awaits_group:
            if group != self._native.ranks():
                native = self._native_loader(group)
                native.load_state(self._state())
                # A look at one batch does not count as the start of the epoch.
                native.set_epoch(self._native.next_epoch())
                self._native = native
            self._group, self._awaits_group = group, False
        return self._native

    def _find_group(self) -> _ranks.Ranks | None:
        """The ranks of a framework's process group, unless the options state some."""
        return _ranks.of_group() if self._options.rank is None else None

    def _native_loader(self, group: _ranks.Ranks | None) -> _native.Loader:
        if self._dataset._native.device() is not None:
            _handoff.offer_libraries()
        allocator = self._pinned and self._pinned.allocate
        return self._options.native_loader(self._dataset, group=group, pinned_allocator=allocator)


class Sampler:
    """Stands where a `DataLoader` has its sampler."""

    def __init__(self, loader: Loader) -> None:
        """Private: use `Loader.sampler`."""
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """As `Loader.set_epoch`. It also holds for an iterator that has not been asked for a batch yet.

        That is how a `DataLoader` behaves, and Lightning relies on it: its first `iter` comes before `set_epoch`.
        """
        loader = self._loader
        epoch = _lightning.load_skipped_states(_arguments.integer("epoch", epoch))
        for unstarted in list(loader._unstarted):
            loader._native.load_state(loader._state())
            unstarted.begin = loader._begin
        loader.set_epoch(epoch)


class _UnstartedIterator:
    """A loader's newest iterator, which can be exchanged until it is first asked for a batch."""

    def __init__(self, batches: Iterator[Any], listed: weakref.WeakSet[_UnstartedIterator]) -> None:
        self.begin: Callable[[], Iterator[Any]] = lambda: batches
        self._listed = listed
        listed.add(self)

    def __iter__(self) -> Iterator[Any]:
        self._listed.discard(self)
        return self.begin()


def _lineage(dataset: DatasetBase, options: LoaderOptions, epoch: int) -> _native.Dataset:
    return Loader(dataset, options).lineage(epoch)._native


def _unpickled(dataset: DatasetBase, options: Pickled, state: str) -> Loader:
    loader = Loader(dataset, options.load())
    loader._native.load_state(state)
    return loader
