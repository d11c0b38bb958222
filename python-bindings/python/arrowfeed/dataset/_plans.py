"""Loading saved plans."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import _arguments, _calls, _native
from .._arguments import PathLike
from .._errors import DataError
from .._secrets import Access
from ._dataset import Dataset


def load_plan(
    path: PathLike, *, storage_options: Mapping[str, Any] | None = None, hosts: Sequence[str] = ()
) -> Dataset:
    """The dataset that `Dataset.save_plan` saved, in Python or in Rust, over its sources as they are now.

    Unlike unpickling, it runs no code from the file.

    Args:
        path: The file.
        storage_options: For the plan's URLs, as in `open`. They are never saved, as they may be secrets.
        hosts: Where the credentials among them may be sent, such as "s3://bucket" or "https://example.org". For
            buckets, an `endpoint_url` among the options does as well.
    """
    options = _arguments.storage_options(storage_options)
    named = list(_arguments.names("hosts", hosts))
    native = _native.Dataset.load_plan(_arguments.path("path", path), options, named)
    access = Access(named, options)
    return Dataset(_calls.attach(native, _unpickled, _PickledAsJson(native), access, native.source_fingerprint()))


class _PickledAsJson:
    """Is unpickled as the text of the plan, whose file may be gone or on another machine by then."""

    def __init__(self, native: _native.Dataset) -> None:
        self._native = native

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self._native.plan_to_json(),)


def _unpickled(json: str, access: Access, fingerprint: str) -> _native.Dataset:
    native = _native.Dataset.plan_from_json(json, access.options, access.sources)
    if native.source_fingerprint() != fingerprint:
        raise DataError("a source has changed since the pickled dataset's plan was loaded; load it again")
    return native
