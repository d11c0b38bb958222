"""What the jobs and the loaders on Ray share. It is imported on first use, as it imports Ray."""

import copyreg
import io
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import ray

from ... import _pickling
from ..._errors import Error, InvalidError, StorageError
from ..._secrets import Access

_Result = TypeVar("_Result")
# How often one piece of work may lose its worker. Without a bound, a row that kills its process would never end.
MAX_RETRIES = 5


class Failure(NamedTuple):
    """An error on its way to the driver. Ray would wrap it in a class of its own, and lose its cause."""

    error: Error
    pickled_cause: bytes | None
    cause_traceback: str


class _RemoteTraceback(Exception):
    """Shows where a function failed on a worker."""


def connect() -> None:
    """Joins or starts a cluster as Ray's own libraries do, unless the user has."""
    if not ray.is_initialized():
        ray.init()


def nodes_with_cpus() -> list[dict[str, Any]]:
    """The living nodes that can run work, in the same order in every process."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    if not nodes:
        raise InvalidError('no node of the Ray cluster has a CPU; add one, or leave out engine="ray"')
    return sorted(nodes, key=lambda node: str(node["NodeID"]))


def dumps_with_secrets(value: object) -> bytes:
    """Pickles a value with its secrets, which a worker needs. The bytes are for `ray.put` alone."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dispatch_table = {**copyreg.dispatch_table, Access: Access.reduce_with_secrets}
    pickler.dump(value)
    return file.getvalue()


def catch_failure(work: Callable[[], _Result]) -> _Result | Failure:
    """On a worker, the result of `work`, or its error as a value for `result` to raise."""
    try:
        return work()
    except Error as error:
        cause = error.__cause__
        if cause is None:
            return Failure(error, None, "")
        try:
            pickled = _pickling.dumps(cause).data
        except Exception:
            pickled = None
        return Failure(error, pickled, "".join(traceback.format_exception(cause)))


def result(reference: Any) -> Any:
    """What a finished task gave. Its failure is raised as it would have been here."""
    try:
        outcome = ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise InvalidError(
            f"a Ray worker cannot load the dataset ({error.cause!r}); "
            "install the same packages on all nodes, with the modules that your functions come from"
        ) from error
    except ray.exceptions.RayError as error:
        raise StorageError(
            f"Ray has given up on a piece of work ({type(error).__name__}); "
            "if its workers keep dying, look in their logs for a crash or a lack of memory"
        ) from error
    if isinstance(outcome, Failure):
        raise outcome.error from _cause(outcome)
    return outcome


def _cause(failure: Failure) -> BaseException | None:
    if not failure.cause_traceback:
        return None
    where = _RemoteTraceback(f"on a Ray worker:\n{failure.cause_traceback}")
    try:
        cause: BaseException = pickle.loads(failure.pickled_cause or b"")
    except Exception:
        return where
    cause.__cause__ = where
    return cause
