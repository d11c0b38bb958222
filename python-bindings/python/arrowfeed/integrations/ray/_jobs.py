"""Hands the tasks of a write or a cache to Ray. The native module says what they are, and which are missing."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
from typing import Any

import ray

from ... import _native
from ..._dataset_base import DatasetBase
from . import _cluster

# This many tasks fill a large cluster, and are still few enough to cancel at once.
_MAX_IN_FLIGHT = 8192


def write(dataset: DatasetBase, path: str, format: str, options: dict[str, Any]) -> None:
    """Writes a folder of parts. The arguments are those of the native writer."""
    task = _task_for(dataset)
    pickled = _cluster.dumps_with_secrets(dataset)
    with contextlib.closing(_native.Job.write(dataset._native, path, format, **options)) as job:
        _run(job, task, (pickled, path, format, options))


def cache(
    dataset: DatasetBase, folder: str | None, storage_options: list[tuple[str, str]]
) -> tuple[_native.Dataset, str]:
    """Computes the cache that `dataset` ends in. Gives it with its results, and where other processes find those."""
    task = _task_for(dataset)
    pickled = _cluster.dumps_with_secrets(dataset)
    with contextlib.closing(_native.Job.cache(dataset._native, folder, storage_options)) as job:
        _run(job, task, (pickled, "", "arrow", {"storage_options": storage_options}))
        return job.finish(dataset._native)


def _task_for(dataset: DatasetBase) -> Any:
    """The task for the dataset's workers. It also joins the Ray job, which must come before pickling."""
    _cluster.connect()
    ids = sorted(function.id.value for function in dataset._user_functions())
    if not ids:
        return _task
    # Ray keeps workers for each environment. One from before a module was edited would still have its old code.
    name = hashlib.sha256("".join(ids).encode()).hexdigest()
    return _task.options(runtime_env={"env_vars": {"ARROWFEED_FUNCTIONS": name}})


def _run(job: _native.Job, task: Any, worker_arguments: tuple[Any, ...]) -> None:
    # Ray does not resolve a reference inside a list, so a worker fetches it for its first task only.
    shared = [ray.put(worker_arguments)]
    while (stage := job.next_stage()) is not None:
        brief, missing = stage
        missing.reverse()
        pending: list[Any] = []
        try:
            while missing or pending:
                while missing and len(pending) < _MAX_IN_FLIGHT:
                    pending.append(task.remote(shared, brief, missing.pop()))
                done, pending = ray.wait(pending, timeout=0.5)
                for reference in done:
                    _cluster.result(reference)
                    job.advance()
        finally:
            # A worker that was only interrupted could stay stuck in the user's function, and hold up the next job.
            for reference in pending:
                ray.cancel(reference, force=True)


@functools.lru_cache(maxsize=1)
def _worker(arguments: Any) -> _native.Worker:
    pickled, path, format, options = ray.get(arguments)
    return _native.Worker(pickle.loads(pickled)._native, path, format, **options)


def _do_part(shared: list[Any], brief: str, part: int) -> _cluster.Failure | None:
    return _cluster.catch_failure(lambda: _worker(shared[0]).run(brief, part))


_task = ray.remote(num_cpus=1, max_retries=_cluster.MAX_RETRIES, name="arrowfeed")(_do_part)
