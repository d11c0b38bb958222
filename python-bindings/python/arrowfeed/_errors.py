"""The exceptions: each is an `Error`, and also the built-in that a caller would expect."""


class Error(Exception):
    """Any failure of arrowfeed.

    Attributes:
        file: The file at fault, if known.
        row: The row at fault, counted from 0 within its file, if known.
        column: The column that was being read or computed, if known.
    """

    # Pickle calls the class with the message alone, and then restores the attributes.
    def __init__(
        self, message: str, *, file: str | None = None, row: int | None = None, column: str | None = None
    ) -> None:
        super().__init__(message)
        self.file = file
        self.row = row
        self.column = column

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return str(self.args[0])


class NotFoundError(Error, FileNotFoundError):
    """A file, folder or tokenizer does not exist."""


class ColumnError(Error, KeyError):
    """No column has the given name."""


class RowIndexError(Error, IndexError):
    """A row number is out of range."""


class InvalidError(Error, ValueError):
    """An argument, a column's type or the order of the verbs is wrong."""


class ArgumentTypeError(InvalidError, TypeError):
    """An argument is the wrong kind of Python object."""


class DataError(Error, ValueError):
    """A file or a value is damaged, or uses a feature that cannot be read."""


class TooLargeError(Error, ValueError):
    """One array would pass Arrow's 2 GiB limit."""


class FunctionError(Error, ValueError):
    """Your function raised `__cause__`, or returned something that does not fit its schema."""


class StorageError(Error, OSError):
    """The operating system refused, or the disk or the cache is full."""


class DeviceError(Error, RuntimeError):
    """There is no such GPU, it is out of memory, or its driver failed."""


class CancelledError(Error):
    """The work was cancelled."""


class InternalError(Error, RuntimeError):
    """A bug in arrowfeed or in a library under it."""


class RowFailure(Exception):
    """Tells the native module which row of a batch failed. It is raised from the real exception."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index


_BY_KIND: dict[str, type[Error]] = {
    "NotFound": NotFoundError,
    "Column": ColumnError,
    "Index": RowIndexError,
    "Invalid": InvalidError,
    "Data": DataError,
    "TooLarge": TooLargeError,
    "Function": FunctionError,
    "Io": StorageError,
    "Device": DeviceError,
    "Interrupted": CancelledError,
}


def from_native(kind: str, message: str, file: str | None, row: int | None, column: str | None) -> Error:
    """The exception for a failure of the native module, whose message already names the place."""
    return _BY_KIND.get(kind, InternalError)(message, file=file, row=row, column=column)
