"""Makes a Hugging Face `Dataset` of a table, sharing its memory."""

import contextlib
import importlib
import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ._arrays import is_tensor
from ._errors import InvalidError


def dataset(table: pa.Table, label_names: Callable[[str], list[str]]) -> Any:
    """The dataset. `label_names` gives a column's classes, or fails if it has none."""
    datasets = importlib.import_module("datasets")
    features = {}
    for index, field in enumerate(table.schema):
        if is_tensor(field.type):
            table = table.set_column(index, field.name, _as_lists(table.column(index)))
        try:
            # The schema's metadata comes along, so an `Image` or `Audio` read from its files stays one.
            features.update(datasets.Features.from_arrow_schema(table.select([index]).schema))
        except ValueError as error:
            message = f'Hugging Face has no type for "{field.name}", which is {field.type}; cast or drop it'
            raise InvalidError(message, column=field.name) from error
        if field.type == pa.int64():
            with contextlib.suppress(InvalidError):
                features[field.name] = datasets.ClassLabel(names=label_names(field.name))
    info = datasets.DatasetInfo(features=datasets.Features(features))
    # Left to itself it would hash all the rows, or take the fingerprint of the dataset that they were read from.
    return datasets.Dataset(table, info=info, fingerprint=uuid.uuid4().hex[:16])


def _as_lists(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tensors as nested lists of fixed sizes, over the same values."""
    shape, size = column.type.shape, column.type.storage_type.list_size
    chunks = []
    for chunk in column.chunks or [column.combine_chunks()]:
        values = chunk.storage.values.slice(chunk.offset * size, len(chunk) * size)
        for length in reversed(shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, length)
        mask = chunk.is_null() if chunk.null_count else None
        chunks.append(pa.FixedSizeListArray.from_arrays(values, shape[0] if shape else 1, mask=mask))
    return pa.chunked_array(chunks)
