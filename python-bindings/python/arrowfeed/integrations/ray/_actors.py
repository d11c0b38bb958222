"""The Ray actors that make a loader's batches."""

from __future__ import annotations

import atexit
import collections
import os
import pickle
import threading
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ... import _native
from ..._errors import InvalidError
from . import _cluster

# Makes the native loader that answers, given its threads.
MakeLoader = Callable[[int], _native.Loader]


def attach(loader: _native.Loader, make: MakeLoader, threads: int | None) -> None:
    """Has `loader` get its batches from actors, which start with its first and end with it."""
    pickled_make = _cluster.message(make)
    _cluster.connect()
    shares = _shares(*loader.ranks(), threads)
    loader.ask_elsewhere(_Actors(pickled_make, shares).ask, len(shares), sum(shares.values()))
    # Handlers run last to first, and our threads must have left Ray before its own shuts it down.
    atexit.unregister(_native.shut_down)
    atexit.register(_native.shut_down)


def _shares(rank: int, world_size: int, threads: int | None) -> dict[str, int]:
    """This rank's threads on each node. The ranks divide the CPUs so that each needs few nodes."""
    nodes, here = _cluster.nodes_with_cpus(), ray.get_runtime_context().get_node_id()
    # The nodes that train have no CPUs to spare. Without GPUs to tell by, only a lone rank knows which they are.
    others = [node for node in nodes if world_size > 1 or node["NodeID"] != here] or nodes
    chosen = [node for node in others if not node["Resources"].get("GPU")] or others
    cpus = [node["NodeID"] for node in chosen for _ in range(int(node["Resources"]["CPU"]))]
    start, end = (len(cpus) * border // world_size for border in (rank, rank + 1))
    return collections.Counter(cpus[(start + nth) % len(cpus)] for nth in range(threads or max(end - start, 1)))


class _Maker:
    """Keeps nothing but a loader, so Ray can start it again on any node."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._loader: _native.Loader | None = None
        self._lock = threading.Lock()

    def answer(self, shared: list[Any], question: list[int]) -> Any:
        return _cluster.guarded(lambda: self._loaded(shared).answer(question))

    def _loaded(self, shared: list[Any]) -> _native.Loader:
        with self._lock:
            if self._loader is None:
                make: MakeLoader = pickle.loads(ray.get(shared[0]))
                self._loader = make(self._threads)
            return self._loader


# They reserve no CPUs. If they did, a second loader, for validation, would wait for ever for those of the first.
# Ray ignores the node that an actor prefers unless it reserves something, hence the memory.
_Actor = ray.remote(num_cpus=0, memory=2**20, max_restarts=-1, max_task_retries=_cluster.RETRIES)(_Maker)


class _Actors:
    def __init__(self, pickled_make: bytes, shares: dict[str, int]) -> None:
        self._pickled_make, self._shares = pickled_make, shares
        self._actors: dict[str, Any] = {}
        self._shared: list[Any] = []
        self._asked = dict.fromkeys(shares, 0)
        self._lock = threading.Lock()
        self._process = os.getpid()

    def ask(self, question: list[int]) -> Any:
        """The answer of the least busy actor. It runs on the native loader's threads."""
        if self._process != os.getpid():
            raise InvalidError("Ray does not work in a forked process; make the loader in a spawned one")
        with self._lock:
            self._actors = self._actors or self._start()
            node = min(self._shares, key=lambda node: self._asked[node] / self._shares[node])
            self._asked[node] += 1
        try:
            answer = self._actors[node].answer.remote(self._shared, question)
            while not ray.wait([answer], timeout=0.2)[0]:
                _native.check_cancelled()
            return _cluster.result(answer)
        finally:
            with self._lock:
                self._asked[node] -= 1

    def _start(self) -> dict[str, Any]:
        self._shared = [ray.put(self._pickled_make)]
        return {
            node: _Actor.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True), max_concurrency=threads + 1
            ).remote(threads)
            for node, threads in self._shares.items()
        }
