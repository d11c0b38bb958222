"""HDFS, on a real cluster. We read what Hadoop's client puts, and it reads what we write."""

import json
import pickle
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import arrowfeed as af
import hdfs_support
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import ids, numbers, read_ipc, run, shuffle_order, write, write_ipc

TABLE = pa.table({"id": np.arange(3000), "text": [f"row {n}" for n in range(3000)]})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with hdfs_support.cluster(tmp_path_factory.mktemp("hdfs")) as started:
        yield started


@pytest.fixture(autouse=True)
def superuser(monkeypatch):
    for name in ("HADOOP_CONF_DIR", "HADOOP_HOME", "HADOOP_TOKEN_FILE_LOCATION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HADOOP_USER_NAME", "hdfs")


@pytest.fixture
def folder(cluster):
    """The URL of a folder that does not exist yet."""
    return f"{cluster.url}/{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def large(cluster, tmp_path_factory):
    """The URL of an Arrow file of four blocks, with 400,000 ids."""
    local = tmp_path_factory.mktemp("large") / "large.arrow"
    write_ipc(local, pa.table({"id": np.arange(400_000)}))
    url = cluster.put(local, f"{cluster.url}/large.arrow")
    assert len(cluster.block_files(url)) == 4
    return url


@pytest.fixture
def closed_address():
    """A port that is ours, and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def silent_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_format_is_read(cluster, folder, tmp_path):
    pq.write_table(TABLE, tmp_path / "a b.parquet", row_group_size=500)
    write_ipc(tmp_path / "100%25 é.arrow", TABLE)
    pyarrow.csv.write_csv(TABLE, tmp_path / "a+b#c.csv")
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in TABLE.to_pylist()))
    cluster.put(tmp_path, folder)
    for local in tmp_path.iterdir():
        assert af.open(f"{folder}/{local.name}").to_arrow().to_pydict() == TABLE.to_pydict(), local.name


def test_folders_globs_and_partitions(cluster, folder, tmp_path):
    for year in range(2020, 2025):
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table({"id": [year - 2020]}), tmp_path / f"year={year}" / "part-0.parquet")
    # What Spark, and a killed writer of ours, leave behind.
    (tmp_path / "year=2025").mkdir()
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "year=2020" / ".part-1.parquet.tmp.1").write_bytes(b"PAR1")
    cluster.put(tmp_path, folder)
    assert af.open(folder).to_arrow().to_pydict() == {"id": [0, 1, 2, 3, 4], "year": list(range(2020, 2025))}
    assert ids(af.open(f"{folder}/").filter("year > 2022")) == [3, 4]
    assert ids(af.open(f"{folder}/year=202[13]/*.parquet")) == [1, 3]
    assert ids(af.open(f"{folder}/**/*.parquet")) == [0, 1, 2, 3, 4]
    assert ids(af.open(f"{folder}/year={{2021..2022}}/part-0.parquet")) == [1, 2]


def test_a_file_of_several_blocks_is_shuffled_and_pickled(large, access):
    rows = af.open(large).shuffle(seed=3)
    expected = list(shuffle_order(400_000, 3))
    assert [rows[nth]["id"] for nth in range(20)] == expected[:20]
    assert ids(pickle.loads(pickle.dumps(rows))) == expected


def test_a_pickle_opens_in_another_process(large, tmp_path):
    (tmp_path / "rows").write_bytes(pickle.dumps(af.open(large)))
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[399_999]['id'])"
    assert run(script, tmp_path / "rows").stdout == "399999\n"


def test_forked_children_read_beside_their_parent(large):
    # A process that shared a connection to the DataNode would hang, or get another's rows.
    script = """
        import os, sys, threading
        import arrowfeed as af
        rows = af.open(sys.argv[1], storage_options={"retries": 0, "timeout": 600})

        def is_right(start):
            return all(rows[nth]["id"] == nth for nth in range(start, 400_000, 20_011))

        def keep_reading():
            while not done.is_set():
                outcomes.append(is_right(0))

        done, outcomes = threading.Event(), [is_right(0)]
        reader = threading.Thread(target=keep_reading)
        for child in range(6):
            if child == 3:
                reader.start()
            if os.fork() == 0:
                os._exit(not is_right(3000 * child))
        statuses = {os.wait()[1] for _ in range(6)}
        done.set()
        reader.join()
        print(statuses, set(outcomes), is_right(1))
    """
    done = run(script, large, ARROWFEED_CACHE_LIMIT="0", PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (done.stdout, done.stderr) == ("{0} {True} True\n", "")


@pytest.mark.parametrize(
    "name", ["parquet.parquet", "arrow.arrow", "jsonl.jsonl.gz", "csv.csv", "tfrecord.tfrecord", "webdataset.tar"]
)
def test_a_written_file_and_folder_are_as_on_a_disk(cluster, folder, tmp_path, name):
    rows = af.from_dict({"id": np.arange(300), "text": [f"{n} " * 100 for n in range(300)]})
    writer, extension = name.split(".", 1)
    (tmp_path / "local").mkdir()
    for root in (tmp_path / "local", folder):
        getattr(rows, f"write_{writer}")(f"{root}/a b%20.{extension}")
        getattr(rows, f"write_{writer}")(f"{root}/parts", max_file_size=300_000 if extension == "tar" else 80_000)
    assert contents(cluster.get(folder, tmp_path / "copy")) == contents(tmp_path / "local")


def test_a_large_file_replaces_a_small_one(cluster, folder, tmp_path):
    numbers(3).write_arrow(f"{folder}/rows.arrow")
    numbers(1_200_000).write_arrow(f"{folder}/rows.arrow")
    assert cluster.names(folder) == ["rows.arrow"]
    copy = cluster.get(f"{folder}/rows.arrow", tmp_path / "copy")
    assert np.array_equal(read_ipc(copy)["id"], np.arange(1_200_000))


def test_a_folder_is_replaced_only_with_overwrite(cluster, folder, tmp_path):
    (tmp_path / "old" / "year=2020" / "month=1").mkdir(parents=True)
    pq.write_table(TABLE, tmp_path / "old" / "year=2020" / "month=1" / "rows.parquet")
    cluster.put(tmp_path / "old", folder)
    rows = af.open(folder).filter("id < 10").select("id")
    with pytest.raises(af.InvalidError, match="overwrite=True"):
        rows.write_parquet(folder, max_file_size="1MB")
    rows.write_parquet(folder, max_file_size="1MB", overwrite=True)
    assert cluster.names(folder) == ["part-00000.parquet"]
    assert pq.read_table(cluster.get(folder, tmp_path / "new")).to_pydict() == {"id": list(range(10))}


def test_writing_keeps_one_connection_to_the_namenode(cluster, folder):
    numbers(1).write_csv(f"{folder}/first.csv")
    before = cluster.connections()
    for nth in range(3):
        numbers(1).write_csv(f"{folder}/{nth}.csv")
    assert cluster.connections() <= before


@pytest.mark.parametrize("change", ["replaced", "cut", "removed"])
def test_a_file_that_changes_while_open_is_an_error(cluster, folder, tmp_path, monkeypatch, change):
    monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    url = cluster.put(write(tmp_path / "rows.arrow", {"id": np.arange(100_000)}), f"{folder}/rows.arrow")
    rows = af.open(url)
    if change == "removed":
        cluster.shell("-rm", url)
    else:
        cluster.put(write(tmp_path / "new.arrow", {"id": -np.arange(100_000 if change == "replaced" else 5)}), url)
    with pytest.raises(af.StorageError, match=r"rows\.arrow.*changed since it was opened"):
        rows[50_000]
    if change != "removed":
        assert af.open(url)[1]["id"] == -1


def test_the_cluster_may_be_named_by_hadoops_settings(cluster, large, tmp_path, monkeypatch, closed_address):
    settings = {
        "dfs.ha.namenodes.lake": "down,up",
        "dfs.namenode.rpc-address.lake.down": closed_address,
        "dfs.namenode.rpc-address.lake.up": cluster.address,
        "fs.viewfs.mounttable.view.linkFallback": "hdfs://lake/",
        "fs.defaultFS": "hdfs://lake",
    }
    in_order = {"dfs.client.failover.random.order.lake": False, "retries": 0}
    assert af.open("hdfs://lake/large.arrow", storage_options=settings | in_order)[7]["id"] == 7
    properties = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>" for name, value in settings.items()
    )
    (tmp_path / "core-site.xml").write_text(f"<configuration>{properties}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    for root in ("hdfs://lake", "hdfs://", "viewfs://view"):
        assert af.open(f"{root}/large.arrow")[7]["id"] == 7


def test_wrong_settings_are_named(cluster, large):
    with pytest.raises(af.InvalidError, match=r'"user".*HADOOP_USER_NAME'):
        af.open(large, storage_options={"user": "guest"})
    with pytest.raises(af.InvalidError, match="HADOOP_USER_NAME"):
        af.open(f"hdfs://guest@{cluster.address}/large.arrow")
    with pytest.raises(af.InvalidError, match=r"fs\.defaultFS.*hdfs://host:port"):
        af.open("hdfs:///large.arrow")


def test_what_is_missing_is_not_found(folder, large):
    for url in (f"{folder}/rows.parquet", folder, f"{folder}/*.csv", f"{large}/rows.csv"):
        with pytest.raises(af.NotFoundError) as caught:
            af.open(url)
        assert url in str(caught.value)
        assert "HTTP" not in str(caught.value)


def test_permissions_are_those_of_the_user(cluster, folder, tmp_path, monkeypatch):
    url = cluster.put(write(tmp_path / "rows.parquet", TABLE), f"{folder}/rows.parquet")
    cluster.shell("-chmod", "600", url)
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    with pytest.raises(af.StorageError, match=r"rows\.parquet.*denied.*user=guest, access=READ.*HADOOP_USER_NAME"):
        af.open(url)
    with pytest.raises(af.StorageError, match=r"new\.csv.*denied.*user=guest, access=WRITE") as caught:
        numbers(1).write_csv(f"{folder}/new.csv")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("count", [1, 1_200_000])
def test_a_refused_write_leaves_nothing(cluster, folder, count):
    cluster.shell("-mkdir", "-p", f"{folder}/taken.arrow", f"{folder}/full")
    cluster.set_space_quota(f"{folder}/full", 10)
    with pytest.raises(af.InvalidError, match=r"taken\.arrow.*a folder has this name"):
        numbers(count).write_arrow(f"{folder}/taken.arrow")
    with pytest.raises(af.StorageError, match=r"rows\.arrow.*quota"):
        numbers(count).write_arrow(f"{folder}/full/rows.arrow")
    assert cluster.names(folder) == ["full", "taken.arrow"]
    assert cluster.names(f"{folder}/full") == []


def test_a_file_cannot_be_a_folder(large):
    with pytest.raises(af.Error, match="a file, not a folder"):
        numbers(1).write_csv(f"{large}/rows.csv")


def test_a_namenode_that_is_down_or_silent_is_named(closed_address, silent_address):
    with pytest.raises(af.StorageError, match=rf"{closed_address}.*cannot be reached.*refused"):
        af.open(f"hdfs://{closed_address}/rows.csv", storage_options={"retries": 0})
    with pytest.raises(af.StorageError, match=rf"{silent_address}.*no answer in 0\.2 s"):
        numbers(1).write_csv(f"hdfs://{silent_address}/rows.csv", storage_options={"retries": 0, "timeout": 0.2})


def test_a_large_write_starts_again_after_an_outage(cluster, folder, tmp_path):
    cluster.shell("-mkdir", folder)
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(numbers(1_200_000).write_arrow, f"{folder}/rows.arrow")
        while not (cluster.names(folder) or writing.done()):
            time.sleep(0.005)
        cluster.set_safe_mode(True)
        try:
            with pytest.raises(af.StorageError, match=r"not ready.*safe mode"):
                numbers(1).write_csv(f"{folder}/rows.csv", storage_options={"retries": 2})
        finally:
            cluster.set_safe_mode(False)
        writing.result()
    copy = cluster.get(f"{folder}/rows.arrow", tmp_path / "copy")
    assert np.array_equal(read_ipc(copy)["id"], np.arange(1_200_000))


def test_a_damaged_block_is_an_error(cluster, folder, tmp_path):
    url = cluster.put(write(tmp_path / "rows.parquet", TABLE), f"{folder}/rows.parquet")
    (block,) = cluster.block_files(url)
    block.write_bytes(bytes(block.stat().st_size))
    with pytest.raises(af.StorageError, match=r"rows\.parquet.*DataNodes keep failing.*fsck"):
        af.open(url, storage_options={"retries": 0})
