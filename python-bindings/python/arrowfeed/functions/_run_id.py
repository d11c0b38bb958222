"""Identifiers that hold within one run: a process, the workers that it starts, and its Ray job.

A function without a key is cached under such an identifier. Workers then find what their parent has computed, and a
run that loads the same pickle from a checkpoint does not.
"""

from __future__ import annotations

import multiprocessing.context
import os
import sys
import uuid
from typing import Any, NamedTuple

# Random names of the processes that this one was forked from, and lastly its own. A later run may reuse a pid.
_PROCESS_IDS = [uuid.uuid4()]
os.register_at_fork(after_in_child=lambda: _PROCESS_IDS.append(uuid.uuid4()))


class RunScopedId:
    """A random identifier. Unpickled in another run, it has another value."""

    def __init__(self, value: str | None = None) -> None:
        self.value = value or uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        is_for_child = multiprocessing.context.get_spawning_popen() is not None
        return _unpickled, (self.value, _PROCESS_IDS[-1], is_for_child, _ray_job())


class _RayJob(NamedTuple):
    job: str
    # Every cluster numbers its jobs from one, but names its nodes at random.
    node: str


def _unpickled(value: str, sender: uuid.UUID, is_for_child: bool, job: _RayJob | None) -> RunScopedId:
    if is_for_child or sender in _PROCESS_IDS or _is_current(job):
        return RunScopedId(value)
    # The new value is derived, not random: two branches of one dataset are unpickled apart, and share its results.
    return RunScopedId(uuid.uuid5(_PROCESS_IDS[-1], value).hex)


def _ray_job() -> _RayJob | None:
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return _RayJob(context.get_job_id(), context.get_node_id())


def _is_current(job: _RayJob | None) -> bool:
    if job is None or (current := _ray_job()) is None or current.job != job.job:
        return False
    return current.node == job.node or any(node["NodeID"] == job.node for node in sys.modules["ray"].nodes())
