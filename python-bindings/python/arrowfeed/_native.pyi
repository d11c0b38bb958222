"""The private native module. Every call that can wait frees the GIL and hears Ctrl-C.

A failure is raised as `arrowfeed._errors.from_native(kind, message, file, row, column)`, with the
exception of a user's function as its `__cause__`. The kinds are "NotFound", "Column", "Index",
"Invalid", "Data", "TooLarge", "Function", "Io", "Interrupted" and "Internal". Warnings and progress
go to `arrowfeed._console.warn(message)` and `arrowfeed._console.progress(text)`, from any thread.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, final

import pyarrow as pa

__version__: str
OPTIMISED: bool

_Pairs = list[tuple[str, str]] | None
_Padding = tuple[list[tuple[str, float]], int | None, int, bool, _Pairs, _Pairs]

def check_cancelled() -> None:
    """Raises, inside a user's function, once its work is no longer wanted."""

def release_in_waits(lock: object | None) -> object | None:
    """Has this thread's native waits begin with `lock.release()` and end with `lock.acquire()`. Returns the last."""

def shut_down() -> None:
    """Cancels all work and briefly waits for workers to leave Python. For `atexit`."""

def offer_ffmpeg(folder: str) -> None:
    """Names a folder of FFmpeg's libraries that is tried before the system's."""

def run_command_line(arguments: list[str]) -> int:
    """Runs the `arrowfeed` command, whose name is the first argument, and gives its exit code."""

@final
class Tokenizer:
    @staticmethod
    def load(path_or_name: str) -> Tokenizer: ...
    @staticmethod
    def from_json(text: str) -> Tokenizer: ...
    def to_json(self) -> str: ...
    def settings(self, for_chats: bool) -> str:
        """JSON of `chat_template` and the named special tokens, read on first use from beside the tokenizer's file."""

    def with_settings(self, json: str) -> Tokenizer:
        """Takes JSON in the layout of tokenizer_config.json."""

@final
class Expr:
    @staticmethod
    def column(name: str) -> Expr: ...
    @staticmethod
    def literal(one_value: pa.RecordBatch) -> Expr: ...
    @staticmethod
    def plain(value: bool | int | float | str | None) -> Expr: ...
    @staticmethod
    def data_type(one_field: pa.Schema) -> Expr:
        """A type, as the argument of a function."""

    @staticmethod
    def function(name: str, *arguments: Expr) -> Expr:
        """A call of a function of the crate's `expr` module, such as "str_head". Its options are literals."""

    @staticmethod
    def parameters(function: str) -> list[tuple[str, str, bool, bool]]:
        """The name and kind of each parameter, and whether it is optional, and whether it is repeated."""

    @staticmethod
    def check_options(function: str, arguments: list[Expr]) -> None: ...
    @staticmethod
    def check_size(depth: int, operations: int) -> None: ...
    def name(self) -> str:
        """What the result is called where no keyword names it."""

def operator(name: str, names: list[str], values: list[object], tokenizer: Tokenizer | None) -> Expr:
    """A call of an operator or a step. A value is a word, a number, an expression, or a list of those."""

def operators_json() -> str:
    """The parameters of every operator and step."""

def random_bits() -> Expr:
    """A random uint64 for each row."""

# A function is given a batch of its `inputs` and returns as many rows, of exactly its `output` schema.
# To have a row named it raises `arrowfeed._errors.RowFailure(index)` from the real exception.
# What is cached from it goes by its key. With a `run_id`, that lasts only while a process uses it, and the key only
# tells functions of one name apart under a later `cache(key=)`.
_Function = Callable[[pa.RecordBatch], pa.RecordBatch]

@final
class Dataset:
    @staticmethod
    def open(sources: list[str], **options: object) -> Dataset:
        """The options are those of `arrowfeed.open`, with names in lists and `storage_options` as pairs."""

    @staticmethod
    def from_batches(batches: Iterator[pa.RecordBatch]) -> Dataset:
        """Stores the batches in the cache as they come. Their schemas are merged, as by `concat`."""

    @staticmethod
    def from_arrow(has_arrow_c_stream: object) -> Dataset: ...
    @staticmethod
    def call(verb: str, options_as_json: str, inputs: Sequence[Dataset]) -> Dataset: ...
    def attach(self, call: object, inputs: Sequence[Dataset]) -> Dataset:
        """The same dataset, whose pickle holds `call` and `inputs` in the place of its last call."""

    def attachments(self, only_unkeyed: bool) -> list[Any]:
        """The attached calls. With `only_unkeyed`, those are left out that a `cache` with a key follows."""

    def pickle(self) -> tuple[str, list[Any]]:
        """The plan as JSON, and the attached calls that it names by their places."""

    @staticmethod
    def unpickle(json: str, remake: Callable[[int, list[Dataset]], Dataset]) -> Dataset: ...
    @staticmethod
    def mix(datasets: list[Dataset], weights: list[float], rows: int | None) -> Dataset: ...
    def filter(self, condition: Expr | str, on_error: str = "raise") -> Dataset: ...
    def filter_function(
        self,
        function: _Function,
        name: str,
        inputs: list[str],
        key: str | None,
        on_error: str = "raise",
        run_id: str | None = None,
    ) -> Dataset:
        """The function returns one boolean column."""

    def map(self, columns: list[tuple[str, Expr | str]]) -> Dataset: ...
    def map_function(
        self,
        function: _Function,
        name: str,
        inputs: list[str],
        output: pa.Schema,
        key: str | None,
        run_id: str | None = None,
    ) -> Dataset: ...
    def cast(self, fields: pa.Schema) -> Dataset: ...
    def sort(self, keys_and_descending: list[tuple[Expr, bool]]) -> Dataset: ...
    def join(self, right: Dataset, on: list[tuple[str, str]], how: str) -> Dataset: ...
    def aggregate(self, keys: list[str], columns: list[tuple[str, Expr | str]]) -> Dataset: ...
    def flat_map_function(
        self,
        function: _Function,
        name: str,
        inputs: list[str],
        output: pa.Schema,
        key: str | None,
        run_id: str | None = None,
    ) -> Dataset:
        """The function may return any number of rows, and they are the whole result."""

    def describe(self) -> Dataset: ...
    def split(self, fractions: list[float], seed: int, stratify: str | None) -> list[Dataset]: ...
    def sample(self, count: int, weights: Expr | str | None, replace: bool, seed: int) -> Dataset: ...
    def encode_labels(self, column: str, names: list[str] | None) -> Dataset: ...
    def label_names(self, column: str) -> list[str]: ...
    def shuffle(self, seed: int, window: str | None) -> Dataset: ...
    def gather(self, uint64_indices: pa.RecordBatch) -> Dataset: ...
    def pack(
        self,
        length: int,
        shift: bool,
        mode: str = "split",
        pad_id: int = 0,
        overflow: str = "error",
        counts: str | None = None,
    ) -> Dataset: ...
    def batch(
        self,
        size: int,
        drop_last: bool,
        padding: _Padding,
        flatten: bool = False,
        by_tokens: tuple[str, int] | None = None,
    ) -> Dataset:
        """`by_tokens` is a column and a budget; `size` then caps the rows of a batch."""

    def schema(self) -> pa.Schema: ...
    def batch_size(self) -> int | None: ...
    def batching_flags(self) -> tuple[bool, bool] | None: ...
    @staticmethod
    def load_plan(path: str, storage_options: _Pairs, hosts: list[str]) -> Dataset: ...
    @staticmethod
    def plan_from_json(json: str, storage_options: _Pairs, hosts: list[str]) -> Dataset: ...
    def with_shared_caches(self, results: str, storage: list[tuple[str, str]]) -> Dataset: ...
    def save_plan(self, path: str) -> None: ...
    def plan_to_json(self) -> str: ...
    def varies_by_epoch(self) -> bool: ...
    def source_fingerprint(self) -> str:
        """Changes when a file that was opened changes."""

    def len(self) -> int:
        """Rows, or batches after `batch`."""

    def take(self, uint64_indices: pa.RecordBatch, epoch: int = 0) -> list[pa.RecordBatch]:
        """Rows of that epoch. After `batch`, one record batch for each index."""

    def scan(self) -> Scan:
        """Epoch 0 in chunks; after `batch`, its batches. Does not wait for an unshuffled filter's index."""

    def explain(self, analyze: bool) -> str: ...
    def explain_plans(self) -> str: ...
    def show(self, rows: int, width: int) -> str: ...
    def glance(self, html: bool, width: int) -> str:
        """For `repr` and notebooks: the columns, and the first rows if they are cheap to read. It never fails."""

    def write(self, path: str, format: str, **options: object) -> None:
        """The format is "parquet", "arrow", "json" (JSON Lines), "csv", "tfrecord" or "webdataset"."""

    def preview(self, path: str, rows: int, column: str | None, size: int) -> None: ...
    def loader(
        self,
        threads: int | None,
        prefetch_bytes: str | None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str | None = None,
        seed: int | None = None,
        on_error: str | None = None,
        pin_memory: bool = False,
        pinned_allocator: Callable[[int], tuple[int, object]] | None = None,
        group: tuple[int, int] | None = None,
        narrow: bool = False,
        role: str | None = None,
        on_host: bool = False,
    ) -> Loader:
        """Without `rank` and `world_size`, RANK and WORLD_SIZE count.

        `narrow` uploads 64 bits in 32, and `on_host` takes no notice of `to_device`.
        """

    def device(self) -> str | None: ...

@final
class Job:
    @staticmethod
    def write(dataset: Dataset, path: str, format: str, **options: Any) -> Job: ...
    @staticmethod
    def cache(dataset: Dataset, folder: str | None, storage: list[tuple[str, str]]) -> Job: ...
    def next_stage(self) -> tuple[str, list[int]] | None:
        """Ends a stage whose parts are done. Gives the next one's brief and missing parts, or publishes."""

    def advance(self) -> None: ...
    def finish(self, dataset: Dataset) -> tuple[Dataset, str]:
        """The dataset with its caches, and the `results` for `Dataset.with_shared_caches`."""

    def close(self) -> None: ...

@final
class Worker:
    def __new__(cls, dataset: Dataset, path: str, format: str, **options: Any) -> Worker: ...
    def run(self, brief: str, part: int) -> None: ...

@final
class Compiled:
    def __new__(cls, schema: pa.Schema, seed: int | None, columns: list[tuple[str, Expr | str]]) -> Compiled: ...
    @staticmethod
    def load(path: str) -> Compiled: ...
    @staticmethod
    def from_json(json: str) -> Compiled: ...
    def save(self, path: str) -> None: ...
    def to_json(self) -> str: ...
    def unnest(self, name: str, prefix: str) -> Compiled: ...
    def pad(self, padding: _Padding) -> Compiled: ...
    def input_schema(self) -> pa.Schema: ...
    def schema(self) -> pa.Schema: ...
    def arrow(self, batch: pa.RecordBatch) -> pa.RecordBatch: ...
    def arrays(
        self,
        batch: pa.RecordBatch,
        convert: Callable[[Any], Any] | None,
        ragged: Callable[[Any, Any], Any],
        other: Callable[[pa.Array], Any],
    ) -> dict[str, Any]: ...

@final
class Scan:
    def __iter__(self) -> Scan: ...
    def __next__(self) -> pa.RecordBatch: ...
    def last_key(self) -> int:
        """`key_at` of the batch delivered last."""

@final
class Loader:
    def len(self) -> int: ...
    def ranks(self) -> tuple[int, int]: ...
    def set_epoch(self, epoch: int) -> None: ...
    def next_epoch(self) -> int: ...
    def state(self) -> str:
        """As JSON."""

    def load_state(self, json: str) -> None: ...
    def arrow_epoch(self, epoch: int | None) -> Scan:
        """None starts the next epoch. A number goes to `set_epoch` first."""

    def array_epoch(
        self,
        ragged: Callable[[Any, Any], Any],
        other: Callable[[pa.Array], Any],
        convert: Callable[[Any], Any] | None = None,
        gpu: int | None = None,
        copier: object = None,
    ) -> ArrayEpoch:
        """Numbers, booleans, tensors and padded lists become `convert(a writable NumPy array)`.

        Unpadded lists of those become `ragged(values, int64 offsets)`, both converted, and strings and
        bytes become lists. Tensors of varying shape are one array if the batch's agree, else a list of arrays, and a
        struct with tensors is a dict. bfloat16 comes as uint16. Any other column becomes `other(column)`.

        `gpu` is what "cuda" means. With a `copier`, which is a `TorchCopier`, arrays on a GPU go through that.
        """

    def arrow_at(self, step: int, epoch: int) -> pa.RecordBatch: ...
    def arrays_at(
        self,
        step: int,
        ragged: Callable[[Any, Any], Any],
        other: Callable[[pa.Array], Any],
        epoch: int = 0,
        convert: Callable[[Any], Any] | None = None,
        gpu: int | None = None,
        copier: object = None,
    ) -> dict[str, Any]: ...
    def ask_elsewhere(self, ask: Callable[[list[int]], Any], processes: int, threads: int) -> None:
        """For the role "asks". `ask` gives what `answer` gives, and is called on several threads."""

    def answer(self, question: list[int]) -> tuple[Any, str]:
        """For the role "answers": the bytes of a batch, and its bad rows."""

    def key_at(self, step: int, epoch: int) -> int:
        """Seeds the generator of `transform`."""

    def lineage(self, epoch: int) -> Dataset: ...
    def errors(self) -> Dataset: ...
    def stats(self) -> tuple[int, float, list[tuple[str, float]], int, int]:
        """Batches delivered, seconds waited, and seconds in each stage (summed over threads), slowest first."""

@final
class ArrayEpoch:
    def __iter__(self) -> ArrayEpoch: ...
    def __next__(self) -> dict[str, Any]: ...
    def last_key(self) -> int:
        """`key_at` of the batch delivered last."""

def offer_cuda_libraries(folders: list[str]) -> None: ...
def device_count() -> int: ...

class Array:
    """A column of a batch on a GPU. Give it to any `from_dlpack`, which shares its memory and waits for its upload."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    def wait(self) -> None:
        """Blocks until the values are there."""

    def use_on_any_stream(self) -> None:
        """Has its memory freed rather than used again, as `__dlpack__` does, so that any work may outlast it."""

    def _for_a_copy(self) -> Array:
        """The same array, for a consumer that reads it only on the stream that it names."""

    def _release_streams(self) -> None:
        """Says that the streams given to `__dlpack__` have queued all their work on it."""

    def to_numpy(self) -> Any:
        """A copy on the host, with bfloat16 as its bits. After `__dlpack__`, it waits for the whole GPU."""

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __len__(self) -> int: ...
