"""What cannot fit in memory is an error and never a signal, and memory does not grow with the rows."""

import sys
import time

import numpy as np
import pyarrow as pa
import pytest
from support import HANG, run, started, wait_for_file, write_ipc
from tokenizer_support import part, tokenizer_json, word_level

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

IMPOSSIBLE = {
    "batch": "one.repeat(10**10).batch(10**9)",
    "batch whose slots alone fit": "one.repeat(10**10).batch(6 * 10**7)",
    "sample": "one.sample(10**12, replace=True).batch(10**11)",
    "weighted sample": "one.sample(10**12, replace=True, weights='x').batch(10**11)",
    "wide rows": "af.from_dict({'x': np.zeros((1, 10**6))}).repeat(1000).batch(1000)",
    "pack": "lists.repeat(10**4).pack(10**9).batch(1)",
    "pack of whole documents": "lists.pack(10**9, mode='fit').batch(1)",
    "pad_to": "lists.batch(1, pad={'t': 0}, pad_to=10**9)",
    "pad_multiple": "lists.batch(1, pad={'t': 0}, pad_multiple=10**9)",
    "batch by tokens": "lists.repeat(10**12).batch_by_tokens('t', 10**6)",
    "bins": "lists.repeat(10**12).pack(10**6, mode='fit').batch(1)",
    "weights": "one.repeat(10**13).sample(1, weights='x').batch(1)",
}

UNDER_A_CAP = """
    import resource, sys, numpy as np, arrowfeed as af
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    one, lists = af.from_dict({"x": [1]}), af.from_dict({"t": [list(range(10**5))]})
    for expression in sys.argv[1:]:
        print(expression, file=sys.stderr, flush=True)
        try:
            eval(expression)
        except af.Error as error:
            print(str(error).splitlines()[0])
        else:
            sys.exit("it was not refused")
    assert next(iter(one.batch(1).loader()))["x"] == [1]
"""


def refusals(expressions):
    done = run(UNDER_A_CAP, *expressions, ARROWFEED_THREADS="2")
    assert "panicked" not in done.stderr
    return done.stdout.splitlines()


def test_an_impossible_batch_or_index_is_an_error():
    messages = refusals(f"next(iter({dataset}.loader()))" for dataset in IMPOSSIBLE.values())
    for case, message in zip(IMPOSSIBLE, messages, strict=True):
        assert "not enough memory" in message or "2 GiB" in message, case


def test_an_impossible_read_is_an_error():
    assert "not enough memory" in refusals(["one.repeat(10**12)[:35_000_000]"])[0]


def test_a_text_too_long_to_tokenize_is_an_error(tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(tokenizer_json(word_level(), part("Whitespace")))
    text = "af.from_dict({'t': ['a ' * 30_000_000]})"
    calls = (f"{text}.map(t=af.text.{name}('t', {str(path)!r}))[0]" for name in ("encode", "tokenize"))
    assert ["tokenizing one text needs" in message for message in refusals(calls)] == [True, True]


def test_a_clip_too_long_for_a_step_is_an_error():
    """The padded clip takes 600 MB, and each step needs as much again at least twice."""
    clip = "af.audio.from_array('a', rate=16_000, max_samples=10**9).pad_or_trim(150_000_000)"
    steps = ("trim_silence()", "resample(16_100)", "time_stretch(1.1)")
    calls = (f"af.from_dict({{'a': [[0.5] * 1000]}}).map(a={clip}.{step}).to_arrow()" for step in steps)
    assert ["not enough memory" in message for message in refusals(calls)] == [True] * 3


WATCHING = r"""
    import re, sys, threading, time, numpy as np, pyarrow as pa, arrowfeed as af
    seen = [0]
    def look():
        seen[0] = max(seen[0], int(re.search(r"RssAnon:\s+(\d+)", open("/proc/self/status").read())[1]) // 1024)
        return seen[0]
    def watch():
        while look():
            time.sleep(0.002)
    threading.Thread(target=watch, daemon=True).start()
    exec(sys.argv[1])
    before = look()
    exec(sys.argv[2])
    print(look() - before)
"""


def growth(setup, work):
    """The MiB by which `work` raises the private memory of a new process. Mapped files do not count."""
    return int(run(WATCHING, setup, work, ARROWFEED_THREADS="2").stdout)


@pytest.mark.parametrize(
    "chain",
    [
        "select('t').batch_by_tokens('t', 4096)",
        "select('t').pack(1024, mode='fit').batch(8)",
        "select('x').sample(100, weights='x', replace=True).batch(8)",
        "select('x').sample(4_000_000, weights='x').batch(8)",
    ],
)
def test_an_index_takes_no_private_memory_for_each_row(chain):
    """An index of 4 bytes a row would take 31 MiB."""
    setup = "rows = af.from_dict({'x': range(1, 101), 't': [[1]] * 100}).repeat(80_000)"
    assert growth(setup, f"next(iter(rows.{chain}.loader('arrow')))") < 25


def test_a_stratified_split_takes_no_private_memory_for_each_row():
    """The rows are stored, since a split would move beneath a repeat."""
    setup = "rows = af.from_dict({'x': np.tile(np.arange(100, dtype=np.int8), 80_000)})"
    assert growth(setup, "next(iter(rows.split([0.9, 0.1], stratify='x')[0].batch(8).loader('arrow')))") < 25


ENLARGING = "rows.map(lambda row: {'b': bytes(200_000)}, schema={'b': pa.binary()})"


@pytest.mark.parametrize(
    "work",
    [
        f"{ENLARGING}.write_parquet(folder + '/a.parquet')",
        f"sum(1 for row in {ENLARGING})",
        f"len({ENLARGING}.map(b='substr(md5(b), 1, 2)').filter('length(b) > 1'))",
        f"af.sql('select count(b) from t', t={ENLARGING}).to_arrow()",
        "len(rows.flat_map(lambda row: [{'b': bytes(20_000)}] * 10, schema={'b': pa.binary()}))",
    ],
    ids=["write", "iterate", "filter", "query", "flat_map"],
)
def test_steps_are_sized_by_the_bytes_that_they_put_out(work, tmp_path):
    """The 3,000 rows grow from 8 bytes to 200 kB each, which is 570 MiB in all."""
    setup = f"folder, rows = {str(tmp_path)!r}, af.from_dict({{'n': np.arange(3000)}}); rows[0]"
    assert growth(setup, work) < 200


def test_a_second_process_waits_for_an_index_and_shares_it(tmp_path):
    script = """
        import os, sys, time, arrowfeed as af
        folder, role = sys.argv[1:]
        def even(row):
            if row["id"] == 0:
                open(f"{folder}/{role}-called", "w").close()
                while not os.path.exists(f"{folder}/go"):
                    time.sleep(0.01)
            return row["id"] % 2 == 0
        rows = af.open(f"{folder}/rows.arrow").filter(even, key="v1")
        open(f"{folder}/{role}-ready", "w").close()
        print(len(rows))
    """
    write_ipc(tmp_path / "rows.arrow", pa.table({"id": np.arange(400_000)}))
    with started(script, tmp_path, "first") as first:
        wait_for_file(tmp_path / "first-called", first)
        with started(script, tmp_path, "second") as second:
            wait_for_file(tmp_path / "second-ready", second)
            time.sleep(0.5)  # Room to start a build of its own, which it must not.
            (tmp_path / "go").touch()
            assert [process.communicate(timeout=HANG)[0] for process in (first, second)] == ["200000\n"] * 2
    assert not (tmp_path / "second-called").exists()
