"""Datasets from files."""

import glob
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from .. import _arguments, _calls, _native
from .._arguments import PathLike
from .._errors import DataError, InvalidError
from .._secrets import Access, redacted
from ._dataset import Dataset


def open(
    source: PathLike | Iterable[PathLike],
    *,
    split: str | None = None,
    config: str | None = None,
    columns: Sequence[str] | None = None,
    file_column: str | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    skip_blank_lines: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    null_values: str | Sequence[str] | None = None,
    types: pa.Schema | Mapping[str, Any] | None = None,
    field: str | None = None,
    dtype: Any = None,
    row_length: int | None = None,
    images: PathLike | None = None,
    per_file: bool | None = None,
    arrays: Sequence[str] | None = None,
    mmap: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Opens files of Arrow, Parquet, NumPy, tokens, records, CSV, JSON or text, or of media, from a disk or a store.

    The rows of Arrow and Parquet are not read. CSV and JSON are parsed now, with types that fit all their rows,
    and large files are kept in the cache. They and text may be compressed with gzip, zstd, xz or bzip2. What an
    option would say is found from the files; where they can be read in two ways, the error names the option that
    settles it.
    Folders named `key=value` become columns.

    Args:
        source: A file, folder or glob, or a list of those. Files of a folder or glob are taken in sorted order.
            `{000..099}` stands for those numbers. A URL starts with s3://, gs://, az://, hdfs://, https:// or hf://.
        split: The split of a folder or Hub repository, found as `datasets.load_dataset` finds it: from the README's
            `configs`, or else from names such as `train-*` and `val/`. "train+test" joins two, and "all" reads all.
        config: One of the configurations that the README declares.
        columns: The columns to read, in this order. Other columns of CSV and JSON are not parsed. If `types` covers
            them all, the files are not parsed until their rows are needed, and `head` parses only their start.
        file_column: The name of a column to add, with the path of each row's file.
        on_error: With "skip", bad lines of CSV, JSON Lines and text are left out, and a warning counts them.
        format: "arrow", "parquet", "csv" (also TSV), "json" (lines or an array), "text", which gives one row
            for each line in the column `text`, or "megatron" or "raw", which give `input_ids`. "folder" gives
            each file's `path`, a `label` from its subfolder or the columns of a `metadata.csv` or `metadata.jsonl`,
            and its bytes as `image`, `audio` or `video`. "idx" gives `image` and `label`. "coco" gives each
            image of an annotation file, with its `boxes`, `labels` and `segmentation`. "numpy" gives a column
            for each array of .npz files, or `array` for .npy. "tfrecord", "webdataset", "recordio", "lmdb",
            "mindrecord" and "mds" are indexed once, and then read in place.
        encoding: The character encoding of CSV, JSON or text, such as "windows-1251". The default is UTF-8. A
            byte-order mark outranks both.
        separator: The character between the cells of CSV.
        quote: The character that quotes a cell of CSV, or "" for no quoting.
        escape: The character before a quote that is text in a cell of CSV. Spark writes a backslash.
        header: Whether the first row of CSV names the columns. Without one they are `column_1` and so on.
        names: The names of the columns of CSV that has no header. With `header=True`, they replace it. For a
            folder of images, the classes in their order.
        skip_rows: How many rows to leave out at the top of CSV.
        skip_blank_lines: Whether the empty lines in CSV of one column are left out, or are nulls.
        decimal: The decimal mark of CSV, "." or ",".
        day_first: Whether 01/02/2024 in CSV is the first of February.
        null_values: The cells of CSV that mean null, in any column. By default, "NA", "null" and the like do,
            but not in a column of text.
        types: The types of some columns of CSV, JSON or records, or of partition keys, as in `{"zip": "string"}`.
        field: The key that holds the rows, in JSON that is one object. With "*", each of its values is a row, and
            with "" it is one row itself. For LMDB, the name of a database.
        dtype: The type of a raw file's tokens: uint8, uint16, int16, int32, uint32 or int64, by name or from NumPy.
        row_length: The tokens in each row of a raw file; 2,048 by default. `pack` ignores these borders.
        images: The folder of a COCO file's images. By default it is looked for in the usual places.
        per_file: Whether each NumPy file is one row, with its `path`. By default the rows lie along the first axis.
        arrays: The arrays of .npz files to read; by default all.
        mmap: With False, local files are read and never mapped: for network file systems, and files that others
            may cut.
        storage_options: Settings of the store of a URL, such as `endpoint_url`, `region`, `profile`, `anonymous`,
            `access_key_id` and `secret_access_key`. They outrank the environment. No pickle holds the keys.

    Raises:
        NotFoundError: If a source matches no file.
        DataError: If a file is damaged, cut short or ambiguous.
        InvalidError: If an option does not apply to the format.
    """
    if isinstance(source, Mapping):
        raise InvalidError("open() gives one dataset, and takes no dict; open the files of each split by themselves")
    is_one = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    given: Any = [source] if is_one else source
    sources = [_absolute(_arguments.path("source", each)) for each in given]
    options: dict[str, tuple[object, Callable[[str, Any], object]]] = {
        "split": (split, _arguments.string),
        "config": (config, _arguments.string),
        "columns": (columns, _arguments.names),
        "file_column": (file_column, _arguments.string),
        "on_error": (_arguments.raise_or_skip(on_error), _arguments.string),
        "format": (format, _arguments.string),
        "encoding": (encoding, _arguments.string),
        "separator": (separator, _arguments.string),
        "quote": (quote, _arguments.string),
        "escape": (escape, _arguments.string),
        "header": (header, _arguments.flag),
        "names": (names, _arguments.strings),
        "skip_rows": (skip_rows, _arguments.integer),
        "skip_blank_lines": (skip_blank_lines, _arguments.flag),
        "decimal": (decimal, lambda what, value: _arguments.choice(what, value, (".", ","))),
        "day_first": (day_first, _arguments.flag),
        "null_values": (null_values, _null_values),
        "types": (types, _arguments.schema),
        "field": (field, _arguments.string),
        "dtype": (dtype, _token_type),
        "row_length": (
            row_length,
            lambda what, value: _arguments.integer(what, value, least=1, most=_arguments.MAX_INT32),
        ),
        "images": (images, lambda what, value: str(Path(_arguments.path(what, value)).absolute())),
        "mmap": (mmap, _arguments.flag),
        "per_file": (per_file, _arguments.flag),
        "arrays": (arrays, _arguments.names),
    }
    checked = {name: check(name, value) for name, (value, check) in options.items() if value is not None}
    access = Access(sources, _arguments.storage_options(storage_options))
    native = _open_files(access, checked, None)
    return Dataset(_calls.attach(native, _open_files, access, checked, native.source_fingerprint()))


def _null_values(what: str, values: object) -> list[str]:
    if isinstance(values, set | frozenset):
        # The order of a set differs between processes, and would change the key in the cache.
        values = sorted(values, key=str)
    return [values] if isinstance(values, str) else _arguments.strings(what, values)


def _token_type(what: str, value: Any) -> str:
    try:
        # The text of a dtype shows its byte order, which its `name` does not.
        name = str(value if isinstance(value, pa.DataType) else np.dtype(value))
    except (TypeError, ValueError):
        name = value
    return _arguments.choice(what, name, ("uint8", "uint16", "int16", "int32", "uint32", "int64"))


def _absolute(source: str) -> str:
    """An absolute source: files are mapped lazily and reopened after pickling, when the working folder may differ."""
    if "://" in source or os.path.isabs(source):
        return source
    is_pattern = glob.escape(source) != source and not os.path.exists(source)
    return str(Path(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), source))


def _open_files(access: Access, options: dict[str, Any], expected_fingerprint: str | None) -> _native.Dataset:
    sources = access.sources
    native = _native.Dataset.open(sources, storage_options=access.options, **options)
    if expected_fingerprint is not None and expected_fingerprint != native.source_fingerprint():
        others = f" or one of {len(sources) - 1} other sources" if len(sources) > 1 else ""
        first = redacted(sources[0])
        raise DataError(
            f"{first}{others} has changed since the pickled dataset was opened; open it again",
            file=None if others else first,
        )
    return native
