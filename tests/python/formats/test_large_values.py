"""Parquet values that are large enough to be decoded one by one, against what pyarrow wrote."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shuffle_support import assert_taken, epoch_order
from shuffle_support import no_warnings as no_warnings
from support import bytes_under, numbers

ROWS = 360
INDEXED = "by an index of its values"


@pytest.fixture(scope="module")
def columns():
    """About 18 MB each. As in photos, little of it compresses. Some values span Snappy blocks, and some repeat."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(30_000, 80_000, ROWS)
    sizes[::50], sizes[1::50], sizes[2::50] = 200_000, 0, 3
    photos = [rng.bytes(size) for size in sizes]
    photos[3::20] = [photo[:9000] + b"again and " * 2000 + photo[29_000:] for photo in photos[3::20]]
    photos[4::60] = [photos[4]] * len(photos[4::60])
    nulls = (np.arange(ROWS) % 29 == 7) | (np.arange(ROWS) >= ROWS - 2)
    binary = pa.array(photos, mask=nulls)
    text = [(np.frombuffer(photo, "u1") >> 1).tobytes() + "é".encode() for photo in photos]
    paths = pa.array([f"{row}.jpg" if row % 5 else None for row in range(ROWS)])
    no_image = pa.array(np.arange(ROWS) % 31 == 0)
    return {
        "binary": binary,
        "required": pa.array(photos, pa.large_binary()),
        "text": pa.array(text, mask=nulls).cast(pa.string()),
        "image": pa.StructArray.from_arrays([binary, paths], ["bytes", "path"], mask=no_image),
        "path first": pa.StructArray.from_arrays([paths, binary], ["path", "bytes"], mask=no_image),
    }


def written(path, column, **options):
    schema = pa.schema([("id", pa.int64()), pa.field("value", column.type, nullable=column.null_count > 0)])
    table = pa.table([np.arange(len(column)), column], schema=schema)
    pq.write_table(table, path, **{"data_page_size": 4_000_000, "write_batch_size": 90} | options)
    return table


PLAIN = {"use_dictionary": False}
V2 = {"data_page_version": "2.0"}
ALL_CODED = {"dictionary_pagesize_limit": 1 << 30}
CASES = {
    "a dictionary and then plain pages": ("binary", {}),
    "only a dictionary": ("binary", ALL_CODED | V2),
    "no nulls, uncompressed": ("required", PLAIN | {"compression": "none", "write_page_checksum": True}),
    "text, v2 pages": ("text", PLAIN | V2 | {"write_page_index": True}),
    "a struct, with checksums": ("image", {"write_page_checksum": True, "row_group_size": 170}),
    "a struct, v2 pages, uncompressed": ("path first", PLAIN | V2 | {"compression": "none"}),
}


@pytest.mark.parametrize("case", CASES)
def test_values_are_the_same_in_order_and_shuffled(case, columns, tmp_path, cache):
    name, options = CASES[case]
    table = written(tmp_path / "a.parquet", columns[name], **options)
    rows = af.open(tmp_path / "a.parquet")
    assert_taken(list(rows.batch(50).loader("arrow")), table, np.arange(ROWS))
    picks = [ROWS - 1, 0, 7, 7, 31, 90, 89, 170, 51]
    assert_taken(rows.gather(picks).to_arrow().to_batches(), table, picks)

    batched = rows.shuffle(0).batch(32)
    assert INDEXED in batched.explain()
    assert_taken(list(batched.loader("arrow", threads=2)), table, epoch_order(numbers(ROWS).shuffle(0)))
    assert 0 < bytes_under(cache) < table.nbytes / 100


def test_files_that_cannot_be_indexed_may_be_among_the_others(columns, tmp_path):
    delta = PLAIN | {"column_encoding": {"value": "DELTA_LENGTH_BYTE_ARRAY"}}
    parts = [(0, 40, {"compression": "zstd"}), (40, 310, PLAIN), (310, ROWS, delta)]
    paths = [tmp_path / f"{nth}.parquet" for nth in range(len(parts))]
    table = pa.concat_tables(
        written(path, columns["binary"][start:end], **options)
        for path, (start, end, options) in zip(paths, parts, strict=True)
    )
    batched = af.open(paths).shuffle(0).batch(32)
    assert INDEXED in batched.explain()
    assert_taken(list(batched.loader("arrow")), table, epoch_order(numbers(ROWS).shuffle(0)))


def overwrite(path, value, new):
    """Overwrites a part of `value`, which the file holds as it is."""
    with path.open("r+b") as file:
        file.seek(file.read().index(value[100:140]))
        file.write(new)


@pytest.mark.parametrize(
    ("name", "options"), [("binary", {"write_page_checksum": True}), ("text", {})], ids=["checksum", "not UTF-8"]
)
def test_a_damaged_value_is_an_error_that_names_its_file(name, options, columns, tmp_path):
    path = tmp_path / "a.parquet"
    table = written(path, columns[name], compression="none", **PLAIN | options)
    overwrite(path, columns[name][10].as_buffer().to_pybytes(), b"\xff" * 8)
    rows = af.open(path)
    assert INDEXED in rows.shuffle(0).batch(32).explain()
    for read in (rows, rows.shuffle(0)):
        with pytest.raises(af.DataError, match=r"a\.parquet"):
            list(read.batch(32).loader("arrow"))
    assert_taken(list(rows.skip(300).batch(32).loader("arrow")), table, np.arange(300, ROWS))
