"""The Ray actors that make a loader's batches."""

from __future__ import annotations

import atexit
import collections
import os
import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ... import _native
from ..._dataset_base import DatasetBase
from ..._errors import DataError, InvalidError
from ...loader._options import LoaderOptions
from . import _cluster

# Makes an actor's native loader, given its threads.
_MakeLoader = Callable[[int], _native.Loader]


class RayLoaderOptions(LoaderOptions):
    """The options of a loader with `engine="ray"`."""

    def native_loader(self, dataset: DatasetBase, **native_options: Any) -> _native.Loader:
        """A loader that gets its batches from actors, which start with its first batch and end with it."""
        loader = super().native_loader(dataset, role="asks", **native_options)
        # The framework only matters after the upload, and the other nodes may lack it.
        options = self.without_delivery(loader.ranks(), on_host=self.on_host)
        # Only a pickle that is made within the Ray job lets its actors share the results of functions without a key.
        _cluster.connect()
        pickled_make = _cluster.dumps_with_secrets(partial(_actor_loader, dataset, options, loader.state()))
        shares = _shares(*loader.ranks(), self.threads)
        loader.ask_elsewhere(_ActorPool(pickled_make, shares).ask, len(shares), sum(shares.values()))
        # Handlers run last to first, and our threads must have left Ray before its own handler shuts it down.
        atexit.unregister(_native.shut_down)
        atexit.register(_native.shut_down)
        return loader


def _actor_loader(dataset: DatasetBase, options: LoaderOptions, state: str, threads: int) -> _native.Loader:
    loader = replace(options, threads=threads).native_loader(dataset, role="answers")
    try:
        loader.load_state(state)
    except InvalidError as error:
        raise DataError(
            f"a Ray node has other rows than this machine ({error}); if a filter or a query can give "
            'different results, store them first with cache(engine="ray")'
        ) from None
    return loader


def _shares(rank: int, world_size: int, threads: int | None) -> dict[str, int]:
    """This rank's threads on each node. The ranks divide the CPUs so that each needs few nodes."""
    nodes = _cluster.nodes_with_cpus()
    here = ray.get_runtime_context().get_node_id()
    # The nodes that train have no CPUs to spare. Without GPUs to tell by, only a lone rank knows which they are.
    others = [node for node in nodes if world_size > 1 or node["NodeID"] != here] or nodes
    chosen = [node for node in others if not node["Resources"].get("GPU")] or others
    cpus = [node["NodeID"] for node in chosen for _ in range(int(node["Resources"]["CPU"]))]
    start, end = (len(cpus) * border // world_size for border in (rank, rank + 1))
    return collections.Counter(cpus[(start + nth) % len(cpus)] for nth in range(threads or max(end - start, 1)))


class _BatchActor:
    """The actor that makes batches. It keeps nothing but a loader, so Ray can start it again on any node."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._loader: _native.Loader | None = None
        self._lock = threading.Lock()

    def answer(self, shared: list[Any], request: list[int]) -> Any:
        return _cluster.catch_failure(lambda: self._loaded(shared).answer(request))

    def _loaded(self, shared: list[Any]) -> _native.Loader:
        with self._lock:
            if self._loader is None:
                make: _MakeLoader = pickle.loads(ray.get(shared[0]))
                self._loader = make(self._threads)
            return self._loader


# Actors reserve no CPUs. If they did, a second loader, for validation, would wait for ever for the first one's.
# Ray ignores the node that an actor prefers unless it reserves something, hence the memory.
_RemoteBatchActor = ray.remote(num_cpus=0, memory=2**20, max_restarts=-1, max_task_retries=_cluster.MAX_RETRIES)(
    _BatchActor
)


class _ActorPool:
    """One actor on each node that has a share of a rank's threads."""

    def __init__(self, pickled_make: bytes, shares: dict[str, int]) -> None:
        self._pickled_make = pickled_make
        self._shares = shares
        self._actors: dict[str, Any] = {}
        self._shared: list[Any] = []
        self._in_flight = dict.fromkeys(shares, 0)
        self._lock = threading.Lock()
        self._process = os.getpid()

    def ask(self, request: list[int]) -> Any:
        """The answer of the least busy actor. It runs on the native loader's threads."""
        if self._process != os.getpid():
            raise InvalidError("Ray does not work in a forked process; make the loader in a spawned one")
        with self._lock:
            self._actors = self._actors or self._start()
            node = min(self._shares, key=lambda node: self._in_flight[node] / self._shares[node])
            self._in_flight[node] += 1
        try:
            answer = self._actors[node].answer.remote(self._shared, request)
            while not ray.wait([answer], timeout=0.2)[0]:
                _native.check_cancelled()
            return _cluster.result(answer)
        finally:
            with self._lock:
                self._in_flight[node] -= 1

    def _start(self) -> dict[str, Any]:
        self._shared = [ray.put(self._pickled_make)]
        return {
            node: _RemoteBatchActor.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True), max_concurrency=threads + 1
            ).remote(threads)
            for node, threads in self._shares.items()
        }
