"""What cannot fit in memory is an error and never a signal, and memory does not grow with the rows."""

import sys

import pytest
from support import run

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
    "strata": "one.repeat(10**13).split([0.5, 0.5], stratify='x')[0].batch(1)",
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
    reads = ["one.repeat(10**12)[:10**11]", "one.repeat(10**12).to_arrow()", "one.repeat(10**12)['x']"]
    assert all("not enough memory" in message for message in refusals(reads))
