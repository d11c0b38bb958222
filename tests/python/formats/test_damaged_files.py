"""A cut or damaged file gives an error that names it, or well-formed data; never a crash or a hang."""

import arrowfeed as af
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import run, write, write_ipc

TABLE = pa.table(
    {
        "id": range(60),
        "text": [None if row % 7 == 0 else f"é{row}" * (row % 5) for row in range(60)],
        "tokens": [list(range(row % 4)) for row in range(60)],
    }
)

WRITERS = {
    "file": lambda path: write_ipc(path, TABLE, rows=25),
    "stream": lambda path: write_ipc(path, TABLE, rows=25, stream=True),
    "compressed": lambda path: write_ipc(path, TABLE, rows=25, compression="lz4"),
    "parquet": lambda path: pq.write_table(TABLE, path, row_group_size=40, store_schema=False),
    "parquet-plain": lambda path: pq.write_table(
        TABLE, path, compression="none", use_dictionary=False, write_page_index=True, store_schema=False
    ),
}

# In a child, so that an abort fails one test; the last line of its output says which damage did it.
SWEEP = """
    import os, pathlib, random, sys
    import arrowfeed as af

    path, kind = pathlib.Path(sys.argv[1]), sys.argv[2]
    format = "parquet" if kind.startswith("parquet") else "arrow"
    good, rng, failures = path.read_bytes(), random.Random(0), 0
    rows = af.open(path).to_arrow().to_pylist()
    size = len(good)
    cases = [("cut", at, 0) for at in [0, 4, 8, size - 8, size - 1, *rng.sample(range(size), 25)]]
    cases += [("flip", at, 0xFF) for at in [*range(12), *range(size - 12, size)]]
    cases += [("flip", at, rng.choice([0x01, 0x40, 0x80, 0xFF])) for at in rng.sample(range(size), 130)]
    for number, (damage, at, mask) in enumerate(cases):
        print(damage, at, mask, flush=True)
        content = bytearray(good[:at] if damage == "cut" else good)
        if damage == "flip":
            content[at] ^= mask
        copy = path.with_name(f"damaged-{number}")
        copy.write_bytes(content)
        os.environ["ARROWFEED_CACHE_LIMIT"] = "0" if number % 3 == 2 else "1GB"
        try:
            dataset = af.open(copy, format=format)
            table = (dataset.shuffle(0) if damage == "flip" and number % 3 else dataset).to_arrow()
        except af.Error as error:
            assert copy.name in str(error), error
            failures += 1
            continue
        table.validate(full=True)
        assert table.num_rows == len(dataset)
        if damage == "cut":
            # Only a stream may end early, and only between two messages.
            assert kind == "stream" and table.num_rows in (0, 25, 50, 60)
            assert table.to_pylist() == rows[: table.num_rows]
    assert failures > 25
"""


@pytest.mark.parametrize("kind", WRITERS)
def test_cuts_and_flipped_bytes(kind, tmp_path):
    WRITERS[kind](tmp_path / "good")
    assert "panicked" not in run(SWEEP, tmp_path / "good", kind).stderr


@pytest.mark.parametrize("suffix", ["arrow", "arrows", "parquet"])
def test_a_cut_file_among_good_ones_is_named(suffix, tmp_path):
    write(tmp_path / f"a.{suffix}", TABLE)
    cut = write(tmp_path / f"b.{suffix}", TABLE)
    cut.write_bytes(cut.read_bytes()[:-100])
    with pytest.raises(af.Error, match=cut.name) as raised:
        af.open(tmp_path).to_arrow()
    assert str(raised.value.file) == str(cut)


@pytest.mark.parametrize(("suffix", "at"), [("arrow", -10), ("arrows", 4), ("parquet", -8)])
def test_a_length_field_is_checked_against_the_file(suffix, at, tmp_path):
    path = write(tmp_path / f"a.{suffix}", TABLE)
    content = bytearray(path.read_bytes())
    content[at : at + 4] = (2**31 - 1).to_bytes(4, "little")
    path.write_bytes(content)
    with pytest.raises(af.Error, match=path.name):
        af.open(path)


def test_a_panic_in_the_parquet_reader_names_its_file(tmp_path):
    """It panics on a column of negative size. The footer has the size twice, as a zigzag number after its tag."""
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"id": [1]}), path, compression="none", use_dictionary=False, write_statistics=False)
    size = 2 * pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    path.write_bytes(path.read_bytes().replace(bytes([0x16, size, 0x16, size]), bytes([0x16, size, 0x16, size + 1])))
    assert pq.read_metadata(path).row_group(0).column(0).total_compressed_size < 0
    with pytest.raises(af.DataError) as raised:
        af.open(path).to_arrow()
    assert raised.value.file == str(path)


@pytest.mark.parametrize("shuffle", [False, True])
def test_values_are_validated_on_first_use_not_at_open(shuffle, tmp_path):
    path = write(tmp_path / "a.arrow", {"id": range(4), "text": ["one", "two", "three", "MARK"]}, rows=2)
    path.write_bytes(path.read_bytes().replace(b"MARK", b"\xff\xfe\xfd\xfc"))
    dataset = af.open(path)
    assert len(dataset) == 4
    assert dataset[0] == {"id": 0, "text": "one"}
    with pytest.raises(af.Error, match=r"a\.arrow") as raised:
        (dataset.shuffle(0) if shuffle else dataset).to_arrow()
    assert raised.value.column == "text"
