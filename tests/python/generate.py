"""Seeded random tables, and random ways to store them."""

import decimal
import math

import pyarrow as pa

LETTERS = "abcdefghij klmnop é中𝄞"

LEAVES = [
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint32(), pa.uint64()),
    *(pa.float32(), pa.float64(), pa.string(), pa.large_string(), pa.binary(), pa.binary(5)),
    *(pa.decimal128(7, 2), pa.decimal128(30, 4), pa.date32(), pa.timestamp("us", "UTC")),
]


def random_type(rng, depth=2):
    shape = rng.choice(["leaf", "list", "list", "large_list", "struct", "map"]) if depth else "leaf"
    if shape == "leaf":
        return rng.choice(LEAVES)
    if shape == "struct":
        return pa.struct([(f"f{index}", random_type(rng, depth - 1)) for index in range(rng.randint(1, 3))])
    inner = random_type(rng, depth - 1)
    if shape == "map":
        return pa.map_(pa.string(), inner)
    return pa.list_(inner) if shape == "list" else pa.large_list(inner)


def random_value(rng, kind, nulls):
    """A Python value of an Arrow type; at every depth, a share `nulls` of them are null."""
    types = pa.types
    if types.is_null(kind) or rng.random() < nulls:
        return None
    length = rng.choice([0, 0, 1, 2, 3, 7])
    if types.is_dictionary(kind):
        return rng.choice(["red", "green", "blue", ""])
    if types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    if types.is_map(kind):
        return [(f"k{index}", random_value(rng, kind.item_type, nulls)) for index in range(length)]
    if types.is_nested(kind):
        return [random_value(rng, kind.value_type, nulls) for _ in range(getattr(kind, "list_size", length))]
    if types.is_boolean(kind):
        return rng.random() < 0.5
    if types.is_integer(kind):
        low = -(2 ** (kind.bit_width - 1)) if types.is_signed_integer(kind) else 0
        high = low + 2**kind.bit_width - 1
        return rng.choice([low, high, rng.randint(0, 9), rng.randint(low, high)])
    if types.is_floating(kind):
        return rng.choice([math.nan, math.inf, -0.0]) if rng.random() < 0.1 else rng.uniform(-1e3, 1e3)
    if types.is_decimal(kind):
        digits = rng.randint(1 - 10**kind.precision, 10**kind.precision - 1)
        return decimal.Decimal(f"{digits}e-{kind.scale}")
    if types.is_temporal(kind):
        return rng.randint(0, 80_000)
    if types.is_fixed_size_binary(kind):
        return rng.randbytes(kind.byte_width)
    # Lengths on both sides of a vector register and of an inline view.
    length = rng.choice([0, 1, 12, 13, 31, 32, 33, rng.randint(0, 200)])
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return rng.randbytes(length)
    return "".join(rng.choices(LETTERS, k=length))


def random_column(rng, kind, rows, nulls):
    items = [random_value(rng, kind, nulls) for _ in range(rows)]
    if rng.random() < 0.3:  # Few distinct values: long dictionary runs.
        items = rng.choices(items[:5], k=rows)
    if nulls and rng.random() < 0.5:  # Whole pages of nulls.
        start, stop = sorted(rng.randint(0, rows) for _ in range(2))
        items[start:stop] = [None] * (stop - start)
    return pa.array(items, kind)


def random_table(rng, rows, kinds):
    """An `id` that counts from 0, and a column of each type. Some without nulls are declared non-nullable."""
    fields, columns = [pa.field("id", pa.int64())], [pa.array(range(rows), pa.int64())]
    for index, kind in enumerate(kinds):
        column = random_column(rng, kind, rows, rng.choice([0, 0, 0.1, 0.6]))
        fields.append(pa.field(f"c{index}", kind, nullable=column.null_count > 0 or rng.random() < 0.5))
        columns.append(column)
    return pa.table(columns, schema=pa.schema(fields))


def random_slices(rng, table, count):
    """`count` uneven slices that make up the table; some may be empty."""
    cuts = [0, *sorted(rng.randint(0, table.num_rows) for _ in range(count - 1)), table.num_rows]
    return [table.slice(cuts[index], cuts[index + 1] - cuts[index]) for index in range(count)]


def encodings_for(kind):
    if pa.types.is_boolean(kind):
        return ["PLAIN", "RLE"]
    if pa.types.is_integer(kind):
        return ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"]
    if pa.types.is_floating(kind):
        return ["PLAIN", "BYTE_STREAM_SPLIT"]
    if kind in (pa.string(), pa.large_string(), pa.binary()):
        return ["PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]
    return ["PLAIN"]


def parquet_options(rng, schema):
    """Arguments for `pyarrow.parquet.write_table`."""
    options = {
        "compression": rng.choice(["none", "snappy", "snappy", "zstd", "lz4", "gzip", "brotli"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "data_page_size": rng.choice([1, 200, 4096, 1 << 20]),
        "write_batch_size": rng.choice([3, 16, 100, 1024]),
        "write_page_index": rng.random() < 0.5,
        "write_statistics": rng.random() < 0.8,
        "write_page_checksum": rng.random() < 0.3,
        "row_group_size": rng.choice([37, 200, 1 << 20]),
    }
    values = rng.choice(["dictionary", "fallback", "plain", "encoded"])
    options["use_dictionary"] = values in ("dictionary", "fallback")
    if values == "fallback":
        options["dictionary_pagesize_limit"] = rng.choice([64, 1024])
    if values == "encoded":
        flat = [field for field in schema if not pa.types.is_nested(field.type)]
        options["column_encoding"] = {field.name: rng.choice(encodings_for(field.type)) for field in flat}
    return options
