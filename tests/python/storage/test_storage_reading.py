"""What is read from S3 is what is read from a disk, and only what is needed is fetched."""

import gzip
import json
import os
import pickle
import struct

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import records_support
from formats.test_token_files import documents, write_megatron
from image_support import encoded, picture, save
from storage_support import PAGE
from support import ids, run, write, write_ipc


def table(start=0, rows=400):
    numbers = np.arange(start, start + rows)
    return pa.table({"id": numbers, "text": [f"row {n} " * (n % 40 + 1) for n in numbers], "score": numbers / 4})


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows.to_pylist()).encode()


def shards(suffix, write_one):
    def build(folder):
        for nth in range(3):
            write_one(folder / f"{nth}{suffix}", table(400 * nth))
        return folder, {}

    return build


def idx(folder):
    for name, array in (("images-idx3", picture(50, 4, channels=6)), ("labels-idx1", np.arange(50, dtype="u1"))):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        save(folder / f"train-{name}-ubyte", header + array.tobytes())
    return folder / "train-images-idx3-ubyte", {}


def pictures(folder, labelled=False):
    names = [f"{['cat', 'dog/deep', 'Zebra'][nth % 3]}/{nth}.png" for nth in range(24)]
    for nth, name in enumerate(names):
        save(folder / name, encoded(picture(6, 7, seed=nth)))
    if labelled:
        (folder / "metadata.csv").write_text("file_name,size\n" + "".join(f"{name},{len(name)}\n" for name in names))
    return folder, {}


def raw(folder):
    return save(folder / "tokens.bin", np.arange(60_000, dtype="u2").tobytes()), {"dtype": "uint16", "row_length": 100}


def records(format):
    return lambda folder: (records_support.write_shards(format, folder, payload_bytes=2000)[0], {})


SOURCES = {
    "parquet": shards(".parquet", lambda path, rows: write(path, rows, 150)),
    "parquet-pages": shards(
        ".parquet", lambda path, rows: pq.write_table(rows, path, write_page_index=True, data_page_size=2000)
    ),
    "arrow": shards(".arrow", lambda path, rows: write(path, rows, 150)),
    "arrow-stream": shards(".arrows", lambda path, rows: write(path, rows, 150)),
    "arrow-zstd": shards(".arrow", lambda path, rows: write_ipc(path, rows, rows=150, compression="zstd")),
    "csv": shards(".csv", lambda path, rows: pyarrow.csv.write_csv(rows, path)),
    "json": shards(".jsonl", lambda path, rows: save(path, lines(rows))),
    "json-gzip": shards(".jsonl.gz", lambda path, rows: save(path, gzip.compress(lines(rows)))),
    "text": shards(".txt", lambda path, rows: path.write_text("\n".join(rows["text"].to_pylist()))),
    "npy": shards(".npy", lambda path, rows: np.save(path, np.outer(rows["id"], np.arange(20)))),
    "npz": shards(".npz", lambda path, rows: np.savez(path, id=rows["id"], score=rows["score"])),
    "megatron": lambda folder: (write_megatron(folder / "corpus", documents(count=2000)), {}),
    "raw": raw,
    "idx": idx,
    "pictures": pictures,
    "pictures-metadata": lambda folder: pictures(folder, labelled=True),
} | {format: records(format) for format in records_support.FORMATS}


def rows_of(dataset):
    return dataset.to_arrow().to_pylist()


def batches(loader):
    return [batch.to_pylist() for batch in loader]


@pytest.mark.parametrize("name", SOURCES)
def test_every_format_reads_as_it_does_locally(s3, tmp_path, name):
    (folder := tmp_path / "data").mkdir()
    source, options = SOURCES[name](folder)
    url = str(source).replace(str(folder), s3.upload(folder))
    local, remote = af.open(source, **options), s3.open(url, **options)
    assert remote.schema == local.schema
    assert rows_of(af.open(source, mmap=False, **options).shuffle(1)) == rows_of(local.shuffle(1))
    if "path" in local.schema.names:
        paths = [path.replace(str(folder), s3.url("data")) for path in local["path"].to_pylist()]
        assert remote["path"].to_pylist() == paths
        local, remote = local.drop("path"), remote.drop("path")
    # The shuffle comes first, while nothing is in the cache.
    assert rows_of(remote.shuffle(1)) == rows_of(local.shuffle(1))
    assert rows_of(remote) == rows_of(local)
    assert len(remote) >= 24

    def loader(dataset, rank):
        return dataset.shuffle(2).batch(len(local) // 8).loader("arrow", rank=rank, world_size=2)

    first, resumed = loader(remote, 0), loader(pickle.loads(pickle.dumps(remote)), 1)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert batches(resumed) == batches(loader(local, 1))[1:]


@pytest.mark.parametrize("name", ["parquet", "parquet-pages", "arrow", "arrow-zstd", "csv", "npz"])
def test_filters_and_sql(s3, tmp_path, access, name):
    SOURCES[name](tmp_path)
    remote = s3.open(s3.upload(tmp_path))
    assert ids(remote.filter("id % 7 = 0 and score > 110")) == list(range(441, 1200, 7))
    assert rows_of(af.sql("select sum(id) as total from t where score < 150", t=remote)) == [{"total": 179_700}]
    assert remote[[1199, 0, 450]]["id"].to_pylist() == [1199, 0, 450]


@pytest.mark.parametrize("name", ["parquet", "arrow", "megatron", "raw"])
def test_an_unmapped_file_that_is_cut_is_an_error(tmp_path, name):
    source, options = SOURCES[name](tmp_path)
    rows = af.open(source, mmap=False, **options)
    for path in tmp_path.iterdir():
        os.truncate(path, 10)
    with pytest.raises(af.StorageError, match="has changed since it was opened"):
        rows.to_arrow()


def test_a_state_moves_from_a_disk_to_a_store(s3, tmp_path):
    SOURCES["parquet"](tmp_path)
    here, there = (own.shuffle(0).batch(100) for own in (af.open(tmp_path), s3.open(s3.upload(tmp_path))))
    first, resumed = here.loader("arrow"), there.loader("arrow")
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert batches(resumed) == batches(here.loader("arrow"))[1:]


def test_coco_is_refused_and_not_taken_for_plain_json(s3):
    content = {"images": [{"id": 0, "file_name": "0.png"}], "categories": []}
    with pytest.raises(af.InvalidError, match="COCO is read from a disk only"):
        s3.open(s3.put("instances.json", json.dumps(content).encode()))


def test_remote_metadata_cannot_name_a_local_file(s3, tmp_path):
    s3.put("d/a.png", encoded(picture()))
    s3.put("d/metadata.csv", f"file_name\n{save(tmp_path / 'own.png', encoded(picture()))}\n".encode())
    with pytest.raises(af.NotFoundError, match="no file .* beside it"):
        s3.open(s3.url("d"))


def test_a_forked_child_reads(s3, tmp_path):
    script = """
        import json, os, sys
        import arrowfeed as af
        rows = af.open(sys.argv[1], storage_options=json.loads(sys.argv[2]))
        assert rows[0]["id"] == 0
        if os.fork() == 0:
            os._exit(rows[1199]["id"] != 1199)
        print(os.wait()[1], rows[600]["id"])
    """
    SOURCES["arrow"](tmp_path)
    assert run(script, s3.upload(tmp_path), json.dumps(s3.options), ARROWFEED_CACHE_LIMIT="0").stdout == "0 600\n"


def put_rows(s3, tmp_path, *keys):
    """Each object has one row, whose `id` is its place in `keys`."""
    for nth, key in enumerate(keys):
        s3.upload(write(tmp_path / "one.parquet", {"id": [nth]}), key)


NAMES = ["d/a.parquet", "d/a/z.parquet", "d/b1.parquet", "d/b2.parquet", "d/c/e/f.parquet", "d2/g.parquet"]


def test_folders_globs_and_braces_match_as_on_a_disk(s3, tmp_path):
    for nth, name in enumerate(
        [*NAMES, "d/.hidden.parquet", "d/_temporary/h.parquet", "e/b[1].parquet", "e/b1.parquet"]
    ):
        (tmp_path / "r" / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / "r" / name, {"id": [nth]})
    save(tmp_path / "r/d/_SUCCESS", b"")
    url = s3.upload(tmp_path / "r")
    for marker in ("r/", "r/d/", "r/d/a/", "r/d/empty/", "r/d2/empty/"):
        s3.put(marker, b"")
    patterns = "d d/ d/*.parquet d/b?.parquet d/b[2-9].parquet d/**/*.parquet d*/g.parquet d/[ac] */a/* d2/* d?"
    for pattern in [*patterns.split(), "d/b{1..2}.parquet", "{d2,d/c}", "e/b[1].parquet", ""]:
        assert ids(s3.open(f"{url}/{pattern}")) == ids(af.open(f"{tmp_path}/r/{pattern}")), pattern
    assert ids(s3.open([f"{url}/d2", tmp_path / "r/d/a"])) == [5, 1]


def test_a_glob_does_not_list_the_folders_that_it_rules_out(s3, tmp_path):
    put_rows(s3, tmp_path, "top.parquet", "train-a/x.parquet", "other/y.parquet")
    assert ids(s3.open(s3.url("t*"))) == [0, 1]
    listings = [(own.query.get("prefix", ""), "delimiter" in own.query) for own in s3.requests if not own.key]
    assert listings == [("", True), ("train-a/", False)]


@pytest.mark.parametrize("name", ["a b", "100%", "a%20b", "a+b&c=d", "данные ☃", "a#b", "it's~(x),y;z@"])
def test_odd_keys(s3, tmp_path, name):
    put_rows(s3, tmp_path, f"{name}/{name}.parquet")
    for key in (f"{name}/{name}.parquet", name, f"{name}/*.parquet"):
        assert ids(s3.open(s3.url(key))) == [0]


def test_partitions(s3, tmp_path):
    put_rows(
        s3, tmp_path, *(f"t/year={year}/city={city}/0.parquet" for year in (2023, 2024) for city in ("a%2Fb", "c"))
    )
    assert s3.open(s3.url("t")).to_arrow().to_pydict() == {
        "id": [0, 1, 2, 3],
        "year": [2023, 2023, 2024, 2024],
        "city": ["a/b", "c"] * 2,
    }
    assert ids(s3.open(s3.url("t/year=202?/city=c/*.parquet"))) == [1, 3]


def test_a_listing_is_read_to_its_last_page(s3):
    for nth in range(2 * PAGE + 1):
        s3.put(f"many/{nth:04}.txt", str(nth).encode())
    assert s3.open(s3.url("many"))["text"].to_pylist() == [str(nth) for nth in range(2 * PAGE + 1)]
    assert sum("list-type" in own.query for own in s3.requests) == 3


COLUMN = 400_000


@pytest.fixture(params=["parquet", "arrow"])
def wide(request, s3, tmp_path):
    """Two files, each of five chunks of five columns, and the bytes of a column's chunk."""
    rng, rows = np.random.default_rng(0), COLUMN // 8
    for nth in range(2):
        columns = {"id": np.arange(5 * rows) + 5 * rows * nth} | {name: rng.random(5 * rows) for name in "abcd"}
        path = tmp_path / f"{nth}.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.table(columns), path, row_group_size=rows, use_dictionary=False, compression="none")
        else:
            write(path, columns, rows)
    return s3.upload(tmp_path)


def test_only_the_chosen_column_is_fetched_and_only_once(s3, tmp_path, wide):
    rows = s3.open(wide)
    assert len(rows) == 500_000
    assert s3.bytes_read() < COLUMN
    s3.requests.clear()
    assert rows.select("b").to_arrow() == af.open(tmp_path).select("b").to_arrow()
    assert 9 * COLUMN < s3.bytes_read() < 11 * COLUMN
    assert len(s3.requests) <= 30
    s3.requests.clear()
    assert s3.open(wide).select("b").to_arrow().num_rows == 500_000
    assert s3.reads() == []


@pytest.mark.parametrize("wide", ["parquet"], indirect=True)
@pytest.mark.parametrize("way", ["filter", "sql"])
def test_a_filter_fetches_only_the_row_groups_that_can_match(s3, tmp_path, wide, way):
    rows, condition = s3.open(wide), "id >= 310000 and id < 310010"
    s3.requests.clear()
    kept = (
        rows.filter(condition).select("c") if way == "filter" else af.sql(f"select c from t where {condition}", t=rows)
    )
    assert kept["c"].to_pylist() == af.open(tmp_path)[310_000:310_010]["c"].to_pylist()
    assert {own.key.rsplit("/")[-1] for own in s3.requests} == {"1.parquet"}
    assert len(s3.requests) <= 3
    assert s3.bytes_read() < 2.3 * COLUMN


def test_a_filter_on_a_partition_fetches_nothing_of_the_others(s3, tmp_path):
    for language in ("de", "en"):
        s3.upload(write(tmp_path / "one.parquet", {"id": np.arange(100_000)}), f"t/language={language}/0.parquet")
    rows = s3.open(s3.url("t"))
    s3.requests.clear()
    assert ids(rows.filter("language = 'en'")) == list(range(100_000))
    assert {own.key for own in s3.requests} == {"t/language=en/0.parquet"}
