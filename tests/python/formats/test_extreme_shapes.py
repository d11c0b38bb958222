"""Tables of very many columns, and rows that are far larger than the others."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from support import linux_only, run


def wide_table(columns, rows):
    values = np.random.default_rng(0).random((columns, rows), "float32")
    table = pa.table({f"c{column}": values[column] for column in range(columns)})
    nested = [{"ids": [row] * (row % 3), "name": None if row % 5 else str(row)} for row in range(rows)]
    return table.add_column(columns // 2, "nested", pa.array(nested))


@pytest.mark.parametrize(("name", "save"), [("a.parquet", pq.write_table), ("a.feather", feather.write_feather)])
def test_narrow_columns_share_entries_of_the_cache(name, save, tmp_path, cache):
    table = wide_table(1000, 4500)
    save(table, tmp_path / name)
    order = af.from_dict({"row": np.arange(len(table))}).shuffle(0).to_arrow()["row"]
    shuffled = af.open(tmp_path / name).shuffle(0)
    assert next(iter(shuffled.batch(64).loader("arrow"))).to_pydict() == table.take(order[:64]).to_pydict()
    assert 1 < len(list(cache.glob("entries/*/"))) < 20
    assert "not there yet" not in af.open(tmp_path / name).shuffle(0).explain()


def test_wide_files_match_their_columns_by_name(tmp_path):
    first = wide_table(300, 10)
    second = first.select(first.column_names[:0:-1]).append_column("extra", pa.array(range(10)))
    pq.write_table(first, tmp_path / "0.parquet")
    pq.write_table(second, tmp_path / "1.parquet")
    expected = pa.concat_tables([first, second], promote_options="default")
    assert af.open(tmp_path).to_arrow().to_pylist() == expected.to_pylist()


PEAK = """
import re, sys, threading, time
import arrowfeed as af

peak = 0
def watch():
    global peak
    while True:
        peak = max(peak, int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024)
        time.sleep(0.005)
threading.Thread(target=watch, daemon=True).start()
rows = af.open(sys.argv[1])
print(eval(sys.argv[2]), peak)
"""


@linux_only
@pytest.mark.parametrize("one_row_group", [False, True])
@pytest.mark.parametrize(
    "count",
    [
        "len(rows.filter('length(s) > 5'))",
        "len(rows.filter('length(s) > 5').cache())",
        "af.sql('select count(*) as n from rows where length(s) > 5', rows=rows)[0]['n']",
        "af.sql('select sum(length(s) / 1000000) as n from rows', rows=rows)[0]['n']",
    ],
    ids=["filter", "cache", "where", "sum"],
)
def test_long_rows_after_short_ones_are_decoded_a_few_at_a_time(count, one_row_group, tmp_path):
    parts = [pa.table({"s": ["a"] * 1_000_000})] * 2 + [pa.table({"s": ["b" * 1_000_000] * 10})] * 40
    options = {"compression": "zstd", "use_dictionary": False, "write_batch_size": 8}
    with pq.ParquetWriter(tmp_path / "a.parquet", parts[0].schema, **options) as writer:
        for part in [pa.concat_tables(parts)] if one_row_group else parts:
            writer.write_table(part, row_group_size=len(part))
    kept, peak_mib = map(int, run(PEAK, tmp_path / "a.parquet", count, ARROWFEED_THREADS="2").stdout.split())
    assert kept == 400
    assert peak_mib < 300


LIMITED = """
import resource, sys
import arrowfeed as af

used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 1_000_000_000,) * 2)
try:
    next(iter(af.open([sys.argv[1]] * 40).batch(40).loader("arrow")))
except af.Error as error:
    print(error)
"""


@linux_only
def test_a_batch_whose_values_do_not_fit_in_memory_is_an_error(tmp_path):
    row = pa.table({"s": ["a" * 50_000_000]})
    pq.write_table(row, tmp_path / "a.parquet", compression="zstd", write_statistics=False)
    assert "not enough memory" in run(LIMITED, tmp_path / "a.parquet", ARROWFEED_THREADS="2").stdout
