"""Quotas and outages are waited out aloud, and a wrong address is not. `storage::retry` tests the long schedules."""

import signal
import socket
import subprocess
import warnings

import arrowfeed as af
import pytest
from hub_support import REPOSITORY, Hub, point_at
from storage_support import KEY, SECRET, Answer, Web, refusal
from support import ids, numbers, started, write

pytestmark = pytest.mark.usefixtures("no_credentials")

ROWS = list(range(40_000))
STORES = {
    "web": lambda host: (f"{host}/box/a.arrow", {}),
    "s3": lambda host: ("s3://box/a.arrow", {"endpoint_url": host, "key": KEY, "secret": SECRET}),
    "google": lambda host: ("gs://box/a.arrow", {"endpoint_url": host, "token": "dummy"}),
    "azure": lambda host: ("az://box/a.arrow", {"endpoint_url": host, "account_name": "own", "anonymous": True}),
}


@pytest.fixture
def web(tmp_path):
    write(tmp_path / "a.arrow", {"id": ROWS})
    with Web(tmp_path) as server:
        server.prefix = "/box"
        yield server


def opened(host, store, **more):
    url, options = STORES[store](host)
    return af.open(url, storage_options=options | more)


@pytest.mark.parametrize("store", STORES)
def test_retry_after_is_waited_for_and_said(web, store):
    web.fail(Answer(429, {"Retry-After": 1}))
    with pytest.warns(UserWarning, match=r"://.* \(HTTP 429\); waiting 1 s.*6 minutes") as said:
        assert ids(opened(web.endpoint, store)) == ROWS
    assert len(said) == 1


@pytest.mark.parametrize("verb", ["revision", "tree", "resolve"])
def test_a_quota_of_the_hub_is_waited_for(no_credentials, monkeypatch, verb):
    with Hub() as hub:
        point_at(hub, no_credentials, monkeypatch)
        hub.push("main", {"a.csv": 7})
        hub.fail(Answer(429, {"RateLimit": '"api";r=0;t=0'}), when=lambda own: f"/{verb}/" in own.target)
        with pytest.warns(UserWarning, match="waiting 1 s"):
            assert ids(af.open(f"{REPOSITORY}/a.csv")) == [7]


def test_a_store_that_has_answered_is_waited_for_when_it_is_gone(web):
    """The warning comes at the point where a server that never answered is given up."""
    rows = opened(web.endpoint, "s3")
    with pytest.warns(UserWarning, match="s3://box is not available.*waiting") as said:
        web.fail(Answer(0, {}), times=None, when=lambda _: not said.list)
        assert ids(rows) == ROWS


def test_a_server_that_never_answered_is_given_up_without_a_word():
    with socket.socket() as unused, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(af.StorageError, match="check the network and the endpoint"):
            opened(f"http://127.0.0.1:{unused.getsockname()[1]}", "s3", timeout=1)
    assert not said


@pytest.mark.parametrize("answer", [Answer(429, {"Retry-After": 86_400}), Answer(501, {})])
def test_what_no_wait_would_mend_fails_at_once(web, answer):
    web.fail(answer, times=None)
    with pytest.raises(af.StorageError, match=str(answer.status)):
        opened(web.endpoint, "web")
    assert len(web.requests) == 1


def test_a_transfer_that_moves_goes_on_without_limit(web):
    rows = opened(web.endpoint, "web")
    web.fail(lambda answer: Answer(answer.status, answer.headers, answer.body, cut_at=4000), times=None)
    assert ids(rows) == ROWS
    assert len(web.requests) > 60


def test_a_failure_within_a_successful_answer_is_retried(s3):
    s3.fail(refusal(200, "InternalError"), when=lambda own: own.method == "POST" and "uploadId" in own.query)
    numbers(1_100_000).write_arrow(s3.url("a.arrow"), storage_options=s3.options)
    assert (s3.faults[0][1], s3.keys()) == (0, ["a.arrow"])


def test_ctrl_c_ends_the_wait_for_a_quota(web):
    web.fail(Answer(429, {"Retry-After": 300}), times=None)
    script = """
        import signal, sys
        import arrowfeed as af

        signal.signal(signal.SIGINT, signal.default_int_handler)
        af.open(sys.argv[1] + "/box/a.arrow")
    """
    with started(script, web.endpoint, stdin=subprocess.PIPE) as process:
        assert "waiting 300 s" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=15)[1]
    assert len(web.requests) == 1
