"""What a process does while a store is at work or silent: it decodes elsewhere, hears Ctrl-C, and can end."""

import gzip
import signal
import subprocess
import threading

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from storage_support import KEY, SECRET, Answer, Web
from support import HANG, linux_only, run, started, write, write_ipc


@pytest.fixture
def web(tmp_path, no_credentials):
    with Web(tmp_path) as server:
        yield server


@linux_only
def test_the_threads_that_fetch_do_not_decode(web, tmp_path):
    """The files are tiny and unpack to much, so nearly all of the processor's work is decoding."""
    table = pa.table({"text": [f"x{row:0999}" for row in range(20_000)]})
    pq.write_table(table, tmp_path / "a.parquet", compression="brotli", compression_level=1, use_dictionary=False)
    write_ipc(tmp_path / "a.arrow", table, compression="zstd")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"text":"%s"}\n' % (b"x" * 1000) * 20_000))
    write(tmp_path / "small.arrow", {"text": ["x"]})
    script = """
        import pathlib, sys, time
        import arrowfeed as af

        def fetching():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            own = [task for task in tasks if (task / "comm").read_text() == "arrowfeed-io\\n"]
            assert own
            return sum(int((task / "schedstat").read_text().split()[0]) for task in own)

        def note_thread(batch):
            threads.add(pathlib.Path("/proc/thread-self/comm").read_text().strip())
            return dict(text=batch["text"])

        threads = set()
        af.open(f"{sys.argv[1]}/small.arrow").to_arrow()
        for name in ("a.parquet", "a.arrow", "a.jsonl.gz"):
            before = fetching(), time.process_time_ns()
            rows = af.open(f"{sys.argv[1]}/{name}").map(note_thread, batched=True, schema=dict(text="string"))
            assert sum(len(batch) for batch in rows.shuffle(0).batch(5000).loader("arrow")) == 20_000
            print((fetching() - before[0]) / (time.process_time_ns() - before[1]))
        assert threads and "arrowfeed-io" not in threads
    """
    shares = [float(share) for share in run(script, web.endpoint).stdout.split()]
    assert max(shares) < 0.25, shares


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_opening_fetches_only_the_ends_of_a_file(web, tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", {"x": np.random.default_rng(0).random(4_000_000)}, rows=1_000_000)
    rows = af.open(f"{web.endpoint}/{path.name}")
    assert (len(rows), rows.schema.names) == (4_000_000, ["x"])
    assert 0 < web.bytes_read() < path.stat().st_size / 10


SILENT = f"""
import signal, sys, threading
import arrowfeed as af

signal.signal(signal.SIGINT, signal.default_int_handler)
url, patient = sys.argv[1] + "/a.arrow", dict(timeout=3600)
bucket = patient | dict(endpoint_url=sys.argv[1], access_key_id="{KEY}", secret_access_key="{SECRET}", region="x")
rows = af.open(url, storage_options=patient)
loader = rows.shuffle(0).batch(1000).loader()
print(flush=True)
sys.stdin.readline()
"""

WAITS = {
    "open": "af.open(url + '.csv', storage_options=patient)",
    "listing": "af.open('s3://bucket/*.arrow', storage_options=bucket)",
    "row": "rows[list(range(0, len(rows), 5000))]",
    "loader": "list(loader)",
    "query": "af.sql('select sum(id) from rows', rows=rows).to_arrow()",
    "upload": "af.from_dict(dict(id=[1])).write_arrow('s3://bucket/a.arrow', storage_options=bucket)",
    "tokenizer": "af.text.tokenize('text', 'nobody/nothing')",
}


def fall_silent(web, process):
    """Lets the script go on once the store has stopped answering, and waits for its next request."""
    asked = threading.Event()
    assert process.stdout.readline(), process.stderr.read()
    web.fail(Answer(0, {}, stalls=True), times=None, when=lambda request: asked.set() or True)
    print(file=process.stdin, flush=True)
    assert asked.wait(HANG)


@pytest.fixture
def stored(web, tmp_path, monkeypatch, no_credentials):
    monkeypatch.setenv("HF_ENDPOINT", web.endpoint)
    monkeypatch.setenv("HF_HOME", str(no_credentials))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    write(tmp_path / "a.arrow", {"id": np.arange(4_000_000)})


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_for_a_silent_store(web, stored, wait):
    with started(SILENT + WAITS[wait], web.endpoint, stdin=subprocess.PIPE) as process:
        fall_silent(web, process)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=15)[1]


def test_a_script_ends_while_its_iterator_waits_for_a_silent_store(web, stored):
    script = SILENT + "threading.Thread(target=list, args=[loader], daemon=True).start()\nsys.stdin.readline()"
    with started(script, web.endpoint, stdin=subprocess.PIPE) as process:
        fall_silent(web, process)
        errors = process.communicate("\n", timeout=15)[1]
    assert process.returncode == 0, errors
