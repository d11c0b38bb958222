"""Feeds model training from memory-mapped Arrow and Parquet, with exact shuffles.

import arrowfeed as af

corpus = (
    af.open("corpus/*.parquet")
    .filter("length(text) > 200")
    .map(input_ids=af.text.tokenize("text", "openai-community/gpt2", append="<|endoftext|>"))
    .select("input_ids")
    .shuffle(seed=0)
    .pack(1024)
    .batch(8)
)
for batch in corpus.loader(framework="torch"):
    ...
"""

from . import _exit, _native, audio, cuda, image, random, text, video, volume
from ._errors import (
    ArgumentTypeError,
    CancelledError,
    ColumnError,
    DataError,
    DeviceError,
    Error,
    FunctionError,
    InternalError,
    InvalidError,
    NotFoundError,
    RowIndexError,
    StorageError,
    TooLargeError,
)
from ._ragged import Ragged
from .dataset._combining import concat, mix, sql
from .dataset._compiled import Compiled, compile, load_compiled
from .dataset._dataset import Dataset
from .dataset._opening import open
from .dataset._plans import load_plan
from .dataset._sources import from_arrow, from_dict, from_iter, from_ray
from .expr._expr import Expr, coalesce, col, concat_arr, concat_str, len, lit, struct, when
from .loader._loader import Loader

__version__: str = _native.__version__

__all__ = [
    "ArgumentTypeError",
    "CancelledError",
    "ColumnError",
    "Compiled",
    "DataError",
    "Dataset",
    "DeviceError",
    "Error",
    "Expr",
    "FunctionError",
    "InternalError",
    "InvalidError",
    "Loader",
    "NotFoundError",
    "Ragged",
    "RowIndexError",
    "StorageError",
    "TooLargeError",
    "audio",
    "coalesce",
    "col",
    "compile",
    "concat",
    "concat_arr",
    "concat_str",
    "cuda",
    "from_arrow",
    "from_dict",
    "from_iter",
    "from_ray",
    "image",
    "len",
    "lit",
    "load_compiled",
    "load_plan",
    "mix",
    "open",
    "random",
    "sql",
    "struct",
    "text",
    "video",
    "volume",
    "when",
]

# A worker that is inside a user's function while the interpreter is torn down would crash it.
_exit.after_all_handlers(_native.shut_down)
