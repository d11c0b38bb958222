"""Keeps keys, tokens and signed URLs out of pickles, which end up in checkpoints.

A pickle holds a handle in their place, and the process keeps what the handle stands for. Only the channels by which
multiprocessing and Ray reach their own workers carry the values.
"""

from __future__ import annotations

import hmac
import itertools
import os
import re
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from ._errors import InvalidError

Options = list[tuple[str, str]] | None

REMEDY = (
    "open the same source with its keys in this process first, and keep it open while unpickling; "
    "or pass the dataset as an argument through multiprocessing or Ray, which carry its keys"
)

_ENDPOINTS = frozenset({"endpoint_url", "endpoint", "aws_endpoint_url", "aws_endpoint"})
# Any other option counts as a secret, since a store's client accepts many that this module does not know.
_HARMLESS = _ENDPOINTS | {
    *("region", "region_name", "aws_region", "profile", "account_name", "requester_pays"),
    *("anonymous", "anon", "allow_http", "retries", "timeout"),
}
# These say who reads, and not from where or how, so the environment's credentials can take their place.
_CREDENTIALS = frozenset(
    {
        *("access_key_id", "secret_access_key", "session_token", "key", "secret", "token"),
        *("aws_access_key_id", "aws_secret_access_key", "aws_session_token"),
        *("service_account", "service_account_key", "account_key", "sas_token"),
    }
)
# Only a web URL can hold a secret: `open` refuses a password or a query in any other.
_WEB_URL = re.compile(r"(https?:/+)(?:[^/]*@)?([^?]*)", re.IGNORECASE)

# Equal secrets get one handle, so pickling them often takes no more memory. The salt stops guessing from a handle.
_SALT = os.urandom(32)
# A pickle may outlive its dataset, so what was pickled or received is kept until the process ends.
_by_handle: dict[str, Access] = {}
_living: weakref.WeakValueDictionary[int, Access] = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


class Access:
    """Sources, with the storage options that were given for them. Pickling leaves out the secrets of both.

    Attributes:
        lacks_keys: Whether it came from a pickle without its keys, and so relies on the environment's.
    """

    __slots__ = ("__weakref__", "lacks_keys", "options", "sources")

    def __init__(self, sources: Sequence[str], options: Options, lacks_keys: bool = False) -> None:
        self.sources = list(sources)
        self.options = options
        self.lacks_keys = lacks_keys
        if not lacks_keys:
            _living[next(_serial_numbers)] = self
        if self.has_secrets():
            # Imported late, as it is slow to import. A pickler copies the table of reducers when it is made.
            from multiprocessing.reduction import ForkingPickler

            ForkingPickler.register(Access, Access.reduce_with_secrets)

    def has_secrets(self) -> bool:
        """Whether a pickle leaves out any part of it."""
        return self._public_sources() != self.sources or any(itertools.starmap(_is_secret, self.options or ()))

    def reduce_without_secrets(self) -> tuple[Any, ...]:
        """As `__reduce__`, for a pickle that may be stored."""
        if not self.has_secrets():
            return Access, (self.sources, self.options, self.lacks_keys)
        public = [option for option in self.options or () if not _is_secret(*option)]
        withheld = [name for name, value in self.options or () if _is_secret(name, value)]
        return _restore, (self._keep(), self._public_sources(), public, withheld)

    def reduce_with_secrets(self) -> tuple[Any, ...]:
        """As `__reduce__`, for a message to a worker."""
        if not self.has_secrets():
            return self.reduce_without_secrets()
        return _receive, (self._keep(), self.sources, self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduce_with_secrets() if _is_ray_sending() else self.reduce_without_secrets()

    def _public_sources(self) -> list[str]:
        return [redacted(source) for source in self.sources]

    def _handle(self) -> str:
        return hmac.digest(_SALT, ascii((self.sources, self.options)).encode(), "sha256").hex()

    def _keep(self) -> str:
        handle = self._handle()
        _by_handle.setdefault(handle, self)
        return handle


def redacted(source: str) -> str:
    """A path or a URL, without any password or query."""
    match = _WEB_URL.match(source)
    return match[1] + match[2] if match else source


def _is_secret(name: str, value: str) -> bool:
    return name.lower() not in _HARMLESS or redacted(value.strip()) != value.strip()


def _is_ray_sending() -> bool:
    """Whether Ray is serializing an argument, a result or the value of a `put` on this thread.

    Ray's public `register_serializer` would also apply to `ray.cloudpickle`, with which Tune writes its files.
    """
    worker = getattr(sys.modules.get("ray._private.worker"), "global_worker", None)
    try:
        return bool(worker and worker.connected and worker.get_serialization_context().is_in_band_serialization())
    except AttributeError:
        # A Ray with other internals gets no secrets, and its worker's error says so.
        return False


def _receive(handle: str, sources: list[str], options: Options) -> Access:
    return _by_handle.setdefault(handle, Access(sources, options))


def _restore(handle: str, sources: list[str], public: list[tuple[str, str]], withheld: list[str]) -> Access:
    """Finds the secrets that a pickle left out, or something safe to use in their place."""
    if handle in _by_handle:
        return _by_handle[handle]
    # `valuerefs` copies at once, while other threads may be opening datasets.
    newest_first = (reference() for reference in reversed(_living.valuerefs()))
    alike = [access for access in newest_first if access and sources and access._public_sources() == sources]
    if alike:
        # It brings its own endpoint too, so its keys go only where this process has already sent them.
        return next((access for access in alike if access._handle() == handle), alike[0])
    if _environment_will_do(sources, public, withheld):
        return Access(sources, public, lacks_keys=True)
    place = sources[0] if sources else "a saved plan"
    lacking = f"the storage options {withheld}" if withheld else "a URL's password or query"
    raise InvalidError(f"{place}: this dataset was opened with {lacking}, which no pickle holds; {REMEDY}")


def _environment_will_do(sources: list[str], public: list[tuple[str, str]], withheld: list[str]) -> bool:
    """The environment's credentials must not go to a server for which the user chose other ones."""
    names_a_server = any(map(_WEB_URL.match, sources)) or any(name.lower() in _ENDPOINTS for name, _ in public)
    return bool(sources) and not names_a_server and all(name.lower() in _CREDENTIALS for name in withheld)
