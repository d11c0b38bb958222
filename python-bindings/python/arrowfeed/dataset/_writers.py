"""Writing a dataset to files."""

from collections.abc import Mapping
from typing import Any, Literal

from .. import _arguments
from .._arguments import PathLike
from .._dataset_base import DatasetBase

_OnError = Literal["raise", "skip"]
_Engine = Literal["local", "ray"]
_Storage = Mapping[str, Any] | None
_PARQUET_CODECS = ("snappy", "zstd", "lz4", "gzip", "brotli", "none")
_FILE_CODECS = ("gzip", "zstd", "none")


class Writers(DatasetBase):
    """The part of `Dataset` that stores epoch 0. A file or folder appears whole or not at all."""

    __slots__ = ()

    def write_parquet(
        self,
        path: PathLike,
        *,
        compression: str | None = "snappy",
        max_file_size: str | int | None = None,
        overwrite: bool = False,
        on_error: _OnError = "raise",
        storage_options: _Storage = None,
        engine: _Engine = "local",
    ) -> None:
        """Writes epoch 0 as Parquet that is cheap to shuffle. The file appears whole or not at all.

        Args:
            path: The file, which is replaced if it exists.
            compression: "snappy", "zstd", "lz4", "gzip", "brotli" or "none".
            max_file_size: A size such as "500MB". Makes `path` a folder of files `part-00000.parquet` and so on,
                each of at most about that size.
            overwrite: Whether such a folder replaces any other, with all that is in it. By default it replaces only
                one that arrowfeed wrote in this format.
            on_error: "skip" leaves out the rows that cannot be computed, and warns with their number and places.
            storage_options: For a `path` in s3://, gs:// or az://, as in `open`.
                There, a folder must be new, unless `overwrite` is set.
            engine: "ray" does the work on a Ray cluster, whose nodes must all reach the sources and `path`. That
                is then always a folder of parts, with a `_manifest.json`. After a failure, the same call does only
                the missing parts.
        """
        compression = "none" if compression is None else compression
        self._write(path, "parquet", compression, max_file_size, overwrite, on_error, storage_options, engine)

    def write_arrow(
        self,
        path: PathLike,
        *,
        max_file_size: str | int | None = None,
        overwrite: bool = False,
        on_error: _OnError = "raise",
        storage_options: _Storage = None,
        engine: _Engine = "local",
    ) -> None:
        """Writes epoch 0 as uncompressed Arrow IPC. The arguments are those of `write_parquet`."""
        self._write(path, "arrow", None, max_file_size, overwrite, on_error, storage_options, engine)

    def write_jsonl(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        max_file_size: str | int | None = None,
        overwrite: bool = False,
        on_error: _OnError = "raise",
        storage_options: _Storage = None,
        engine: _Engine = "local",
    ) -> None:
        """Writes epoch 0 as JSON Lines. NaN and infinities are written as Python's `json` does, and bytes as hex.

        Args:
            path: The file, which appears whole or not at all.
            compression: "gzip", "zstd" or "none". By default, what `.gz` or `.zst` at the end of `path` says.

        The other arguments are those of `write_parquet`.
        """
        self._write(path, "json", compression, max_file_size, overwrite, on_error, storage_options, engine)

    def write_csv(
        self,
        path: PathLike,
        *,
        separator: str | None = None,
        escape_formulas: bool | None = None,
        compression: str | None = None,
        max_file_size: str | int | None = None,
        overwrite: bool = False,
        on_error: _OnError = "raise",
        storage_options: _Storage = None,
        engine: _Engine = "local",
    ) -> None:
        """Writes epoch 0 as CSV with a header. A null is an empty cell, and a list or struct is JSON text.

        Args:
            path: The file, which appears whole or not at all.
            separator: By default a comma, or a tab if `path` ends in `.tsv`.
            escape_formulas: Whether to put `'` before text that a spreadsheet would run as a formula. Until this
                is given either way, such text is an error.
            compression: "gzip", "zstd" or "none". By default, what `.gz` or `.zst` at the end of `path` says.

        The other arguments are those of `write_parquet`.
        """
        separator = None if separator is None else _arguments.string("separator", separator)
        escape = None if escape_formulas is None else _arguments.flag("escape_formulas", escape_formulas)
        self._write(
            path, "csv", compression, max_file_size, overwrite, on_error, storage_options, engine, separator, escape
        )

    def write_tfrecord(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        max_file_size: str | int | None = None,
        overwrite: bool = False,
        on_error: _OnError = "raise",
        storage_options: _Storage = None,
        engine: _Engine = "local",
    ) -> None:
        """Writes epoch 0 as TFRecord, with an `Example` for each row. The arguments are those of `write_jsonl`.

        Integers and booleans become int64, and tensors flat lists. Lists of lists make it a `SequenceExample`. A null
        is left out. float64 is refused, as the format would round it. `compression` may be "gzip".
        """
        self._write(path, "tfrecord", compression, max_file_size, overwrite, on_error, storage_options, engine)

    def write_webdataset(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        max_file_size: str | int | None = None,
        overwrite: bool = False,
        on_error: _OnError = "raise",
        storage_options: _Storage = None,
        engine: _Engine = "local",
    ) -> None:
        """Writes epoch 0 as a tar file, with a member for each value. The arguments are those of `write_jsonl`.

        The keys are the column `__key__`, or else the rows' numbers. A member ends in its column's name, and where that
        would not tell a reader the type, also in .txt for text, .cls for integers, .npy for tensors, or .json.
        """
        self._write(path, "webdataset", compression, max_file_size, overwrite, on_error, storage_options, engine)

    def save_plan(self, path: PathLike) -> None:
        """Saves the sources, verbs, operators and tokenizers as one JSON file, for `load_plan` in Python or Rust.

        Files are saved by their absolute paths, and rows in memory as they are. `storage_options` are left out. The
        file holds no code, so a dataset with a Python function is refused: pickle that instead.
        """
        self._native.save_plan(_arguments.path("path", path))

    def preview(self, path: PathLike, *, rows: int = 16, column: str | None = None, size: int = 256) -> None:
        """Writes a contact sheet of the first images of epoch 0, with their boxes and masks and not normalised.

        Audio shows as its waveform or its features, and a video as four of its frames.

        Args:
            path: The file, whose extension chooses PNG or JPEG.
            rows: How many images to show.
            column: The column of files, tensors, samples or structs with an `image`. By default it is found.
            size: The side of each image's cell, in pixels.
        """
        self._native.preview(
            _arguments.path("path", path),
            _arguments.integer("rows", rows, least=1),
            None if column is None else _arguments.string("column", column),
            _arguments.integer("size", size, least=1, most=_arguments.MAX_INT32),
        )

    def _write(
        self,
        path: PathLike,
        format: str,
        compression: object,
        max_file_size: object,
        overwrite: object,
        on_error: object,
        storage_options: object,
        engine: object,
        separator: str | None = None,
        escape_formulas: bool | None = None,
    ) -> None:
        if compression is not None:
            _arguments.choice("compression", compression, _PARQUET_CODECS if format == "parquet" else _FILE_CODECS)
        options: dict[str, Any] = {
            "compression": compression,
            "max_file_size": _arguments.size("max_file_size", max_file_size),
            "overwrite": _arguments.flag("overwrite", overwrite),
            "separator": separator,
            "escape_formulas": escape_formulas,
            "on_error": _arguments.raise_or_skip(on_error),
            "storage_options": _arguments.storage_options(storage_options),
        }
        if _arguments.is_ray(engine):
            from ..integrations.ray import _jobs

            _jobs.write(self, _arguments.path("path", path), format, options)
        else:
            self._native.write(_arguments.path("path", path), format, **options)
