"""After a kill or a full disk, an output or a cache is as it was or is whole, and the next run succeeds."""

import shutil
import subprocess
from pathlib import Path

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from crash_support import can_mount, with_own_mounts
from support import HANG, command, ids, linux_only, run, write, write_ipc

pytestmark = linux_only
needs_mounts = pytest.mark.skipif(not can_mount(), reason="cannot mount a small tmpfs in a private namespace")

ENDINGS = {
    "parquet": "parquet",
    "arrow": "arrow",
    "jsonl": "jsonl",
    "csv": "csv",
    "tfrecord": "tfrecord",
    "webdataset": "tar",
}

WRITING = """
import pathlib, shutil, sys
import arrowfeed as af, numpy as np

folder, writer, ending = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3]

def rows(count):
    draws = np.random.default_rng(count)
    return af.from_dict(dict(cls=np.arange(count), txt=["x" + draws.bytes(500).hex() for _ in range(count)]))

OLD, NEW = rows(50), rows(300)

def targets():
    for name, options in ((f"rows.{ending}", {}), ("rows", dict(max_file_size="50kB"))):
        for exists in (False, True):
            def store(rows):
                getattr(rows, f"write_{writer}")(folder / name, **options)

            def reset():
                for path in folder.iterdir():
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                if exists:
                    store(OLD)

            yield name, store, reset, OLD["txt"].to_pylist() if exists else None

def shown(name):
    '''The rows of the target, which must also be all that a listing of the folder around it finds.'''
    visible = [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    if not visible:
        try:
            af.open(folder / "**" / f"*.{ending}")
        except af.NotFoundError:
            return None
    assert visible == [name]
    own, listed = (af.open(source)["txt"].to_pylist() for source in (folder / name, folder / "**" / f"*.{ending}"))
    assert own == listed
    return own
"""

KILLED_WRITER = """
from crash_support import kills

new = NEW["txt"].to_pylist()
for name, store, reset, old in targets():
    for _ in kills(lambda: store(NEW), reset, seed=f"{name} {old is None}"):
        assert shown(name) in (old, new), name
    store(NEW)
    assert shown(name) == new, name
"""

FULL_WRITER = """
import subprocess, pytest
from crash_support import mounting

subprocess.run(mounting(folder, "4m"), check=True)
for name, store, reset, old in targets():
    reset()
    before = sorted(folder.rglob("*"))
    (folder / ".filler").write_bytes(bytes(shutil.disk_usage(folder).free - 150_000))
    with pytest.raises(af.StorageError, match="the disk is full") as raised:
        store(NEW)
    assert raised.value.file == str(folder / name)
    (folder / ".filler").unlink()
    assert sorted(folder.rglob("*")) == before
    assert shown(name) == old, name
    store(NEW)
    assert shown(name) == NEW["txt"].to_pylist(), name
"""


@pytest.fixture(autouse=True)
def scripts_find_their_support(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])


def run_with_own_mounts(script, *arguments):
    done = subprocess.run(with_own_mounts(command(script, *arguments)), capture_output=True, text=True, timeout=HANG)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize("writer", ENDINGS)
def test_a_killed_writer_leaves_the_old_rows_or_the_new(writer, tmp_path):
    run(WRITING + KILLED_WRITER, tmp_path, writer, ENDINGS[writer])


@needs_mounts
@pytest.mark.parametrize("writer", ENDINGS)
def test_a_writer_that_fills_the_disk_says_so_and_changes_nothing(writer, tmp_path):
    run_with_own_mounts(WRITING + FULL_WRITER, tmp_path, writer, ENDINGS[writer])


ROWS = 5000
# For each kind of entry: its source, and the dataset that builds it.
BUILDS = {
    "map": ("rows.arrow", "af.open(source).map(id='id + 0', text='trim(text)').cache()"),
    "parsed": ("rows.jsonl", "af.open(source)"),
    "unpacked": ("rows.tar.gz", "af.open(source).rename(dict(cls='id', txt='text'))"),
    "decoded": ("packed.arrow", "af.open(source)"),
    "index": ("rows.parquet", "af.open(source).filter('id % 3 != 0')"),
}

BUILDING = """
import os, pathlib, shutil, sys
import arrowfeed as af, pyarrow as pa

source, cache = sys.argv[1], pathlib.Path(os.environ["ARROWFEED_CACHE"])

def build():
    batches = eval(sys.argv[2]).select("id", "text").shuffle(0).batch(1000).loader("arrow")
    return pa.Table.from_batches(batches)

def reset():
    shutil.rmtree(cache / "entries", ignore_errors=True)

def is_small_index(path):
    index = path / "index"
    return len(path.name) == 32 and index.exists() and index.stat().st_size < 2**20

def stored():
    # A small index is kept only if it was slow to build, which depends on how busy the machine is.
    return sorted(path.suffix for path in cache.glob("entries/*") if path.is_dir() and not is_small_index(path))
"""

KILLED_BUILDER = """
from crash_support import forked, kills

answer = cache / "answer.arrows"

def note():
    with pa.ipc.new_stream(answer, (table := build()).schema) as writer:
        writer.write_table(table)

def check():
    assert build() == pa.ipc.open_stream(answer).read_all()

forked(note)
whole = stored()
assert whole
for _ in kills(build, reset, seed=source):
    forked(check)
    assert stored() == whole, (whole, os.listdir(cache / "entries"))
"""

FULL_BUILDER = """
import subprocess, pytest
from crash_support import mounting

subprocess.run(mounting(cache, "40m"), check=True)
(cache / "filler").write_bytes(bytes(shutil.disk_usage(cache).free - 500_000))
try:
    cramped = build()
except af.StorageError as error:
    assert "ARROWFEED_CACHE" in str(error) or ("the disk is full" in str(error) and str(cache) in str(error)), error
    cramped = None
assert "draft" not in "".join(stored())
(cache / "filler").unlink()
again = build()
reset()
assert again == build()
assert cramped in (None, again)
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each is large enough to go through the cache rather than stay in memory."""
    folder = tmp_path_factory.mktemp("sources")

    def table(width):
        return pa.table({"id": np.arange(ROWS), "text": [f"x{row * 7919 % ROWS:0{width}}" for row in range(ROWS)]})

    write(folder / "rows.arrow", table(1000), rows=500)
    write_ipc(folder / "packed.arrow", table(4000), rows=500, compression="zstd")
    pq.write_table(table(4000), folder / "rows.parquet", use_dictionary=False, row_group_size=500)
    af.from_arrow(table(1000)).write_jsonl(folder / "rows.jsonl")
    af.from_arrow(table(4000)[:1200].rename_columns(["cls", "txt"])).write_webdataset(folder / "rows.tar.gz")
    return folder


@pytest.mark.parametrize("kind", BUILDS)
def test_a_build_after_a_killed_one_gives_the_right_rows_and_clears_up(kind, sources):
    name, dataset = BUILDS[kind]
    run(BUILDING + KILLED_BUILDER, sources / name, dataset)


@needs_mounts
@pytest.mark.parametrize("kind", BUILDS)
def test_a_build_on_a_full_disk_does_without_it_or_says_so(kind, sources):
    name, dataset = BUILDS[kind]
    run_with_own_mounts(BUILDING + FULL_BUILDER, sources / name, dataset)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("nth", [1, 2, 3])
def test_a_kill_at_any_rename_leaves_a_folder(nth, tmp_path):
    script = "import sys, arrowfeed as af; af.from_dict(dict(id=[1])).write_arrow(sys.argv[1], max_file_size='1MB')"
    run(script, tmp_path / "rows")
    calls = "rename,renameat,renameat2"
    tracer = ["strace", "-f", "-e", f"trace={calls}", "-e", f"inject={calls}:error=EIO:signal=KILL:when={nth}"]
    subprocess.run([*tracer, *command(script, tmp_path / "rows")], capture_output=True, timeout=HANG)
    assert ids(af.open(tmp_path / "rows")) == [1]
