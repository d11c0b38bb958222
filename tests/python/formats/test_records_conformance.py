"""What every record format must do, mapped and not."""

import json
import os
import pickle
import shutil
from typing import NamedTuple

import arrowfeed as af
import pyarrow as pa
import pytest
from records_support import COLUMNS, FORMATS, write_shards
from support import assert_lists, shuffle_order

ROWS = 61


class Case(NamedTuple):
    format: str
    folder: os.PathLike
    rows: list
    mmap: bool

    def open(self, **options):
        return af.open(self.folder, mmap=self.mmap, **options)

    @property
    def key(self):
        """A small column that differs in every row."""
        return COLUMNS[self.format][0] or COLUMNS[self.format][1]

    def keys(self, rows):
        return [self.rows[row][self.key] for row in rows]


@pytest.fixture(scope="module", params=FORMATS)
def shards(request, tmp_path_factory):
    return request.param, *write_shards(request.param, tmp_path_factory.mktemp("shards"), ROWS, 4, payload_bytes=2200)


@pytest.fixture(params=[True, False], ids=["mapped", "unmapped"])
def case(request, shards):
    return Case(*shards, request.param)


def rows_of(batches):
    return [row for batch in batches for row in batch.to_pylist()]


def test_length_schema_and_order(case):
    dataset = case.open()
    assert len(dataset) == ROWS
    for column, is_right in zip(
        COLUMNS[case.format], (pa.types.is_integer, pa.types.is_string, pa.types.is_binary), strict=True
    ):
        assert column is None or is_right(dataset.schema.field(column).type)
    dataset.to_arrow().validate(full=True)
    assert_lists(list(dataset), case.rows)
    assert_lists(list(case.open(format=case.format.split("-")[0])), case.rows)
    assert_lists(list(pickle.loads(pickle.dumps(dataset))), case.rows)


def test_indexing(case):
    dataset = case.open()
    assert [dataset[0], dataset[31], dataset[-1]] == [case.rows[0], case.rows[31], case.rows[-1]]
    assert dataset[14:33].to_pylist() == case.rows[14:33]
    assert dataset[[60, 3, 3, 17]].to_pylist() == [case.rows[row] for row in (60, 3, 3, 17)]
    assert dataset[5:5].num_rows == 0


def test_shuffles_are_exact(case):
    assert_lists(list(case.open().shuffle(5)), [case.rows[row] for row in shuffle_order(ROWS, 5)])
    windowed = list(case.open().shuffle(5, window="20kB"))
    assert windowed != case.rows
    assert_lists(sorted(windowed, key=lambda row: row[case.key]), case.rows)


def test_filter_select_and_sql(case):
    dataset, (last,), payload = case.open(), case.keys([40]), COLUMNS[case.format][2]
    assert_lists(list(dataset.filter(af.col(case.key) < last)), case.rows[:40])
    assert_lists(
        list(dataset.filter(af.col(case.key) >= last).select(payload)),
        [{payload: row[payload]} for row in case.rows[40:]],
    )
    query = f'select "{case.key}" from records where "{case.key}" > {last!r} order by 1 desc'
    assert af.sql(query, records=dataset)[case.key].to_pylist() == case.keys(range(60, 40, -1))


@pytest.mark.parametrize("world_size", [2, 5])
def test_ranks_partition_the_rows(case, world_size):
    batches = case.open().shuffle(1).batch(4)
    loaders = [batches.loader("arrow", rank=r, world_size=world_size, remainder="uneven") for r in range(world_size)]
    assert_lists(sorted((row for own in loaders for row in rows_of(own)), key=lambda row: row[case.key]), case.rows)


def test_resume_at_every_step_after_the_files_have_moved(case, tmp_path):
    moved = case._replace(folder=shutil.copytree(case.folder, tmp_path / "moved"))
    loader, later = case.open().shuffle(2).batch(16).loader("arrow"), moved.open().shuffle(2).batch(16)
    steps = [(batch, json.dumps(loader.state_dict())) for _ in range(2) for batch in loader]
    for step in (0, 1, 2, 4, 5, 6):
        resumed = later.loader("arrow")
        resumed.load_state_dict(json.loads(steps[step][1]))
        assert_lists(rows_of(resumed), rows_of(batch for batch, _ in steps[step + 1 : step // 4 * 4 + 4]))


def test_lineage_names_files_and_their_rows(case):
    lineage = case.open().batch(8).loader("arrow").lineage().to_arrow().to_pydict()
    assert len(set(lineage["file"])) == 4
    assert lineage["row"] == [*range(16), *range(14), *range(16), *range(15)]


def test_other_content_of_the_same_name_is_indexed_anew(case, tmp_path):
    for seed in (1, 2):
        folder, rows = write_shards(case.format, tmp_path / "new", 9, 2, seed=seed)
        shutil.copytree(folder, tmp_path / "opened", dirs_exist_ok=True)
        shutil.rmtree(folder)
        assert_lists(list(af.open(tmp_path / "opened", mmap=case.mmap)), rows)


def test_a_stated_type_is_cast_to_and_an_unknown_column_refused(case):
    stated, cast = (pa.binary(), str.encode) if case.key == "key" else (pa.int16(), int)
    column = case.open(types={case.key: stated})[case.key]
    assert (column.type, column.to_pylist()) == (stated, [cast(key) for key in case.keys(range(ROWS))])
    with pytest.raises(af.ColumnError, match="absent"):
        case.open(types={"absent": "string"})


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs /proc")
def test_nothing_is_mapped_unless_that_is_allowed(case, tmp_path):
    dataset = af.open(shutil.copytree(case.folder, tmp_path / "watched"), mmap=case.mmap)
    assert len(list(dataset)) == ROWS
    with open("/proc/self/maps") as maps:
        is_mapped = str(tmp_path / "watched") in maps.read()
    assert is_mapped == case.mmap or (case.mmap and case.format.endswith(("gzip", "zstd")))
