"""Datasets on a mock of the Hugging Face Hub: what is found, and how much of the Hub's quotas that takes."""

import arrowfeed as af
import numpy as np
import pytest
from hub_support import REPOSITORY, Cdn, Hub, point_at
from storage_support import SECRET, Answer, Web
from support import ids, numbers, write


@pytest.fixture
def hub(no_credentials, monkeypatch):
    with Hub() as server:
        point_at(server, no_credentials, monkeypatch)
        server.push("main", {"a.csv": 0, "data/b c.csv": 1, "data/d.csv": 2, "data/e/f.csv": 3, ".gitattributes": 9})
        server.push("refs/convert/parquet", {"default/a.csv": 4})
        yield server


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("", [0, 1, 2, 3]),
        ("/data/", [1, 2, 3]),
        ("/data/*.csv", [1, 2]),
        ("/**/f.csv", [3]),
        ("/a.csv", [0]),
        ("@main/data/b c.csv", [1]),
        ("@refs%2Fconvert%2Fparquet/default", [4]),
        ("@refs/convert/parquet/default/a.csv", [4]),
    ],
)
def test_the_hub(hub, rest, expected):
    hub.fail(Answer(503, {}))
    assert ids(af.open(REPOSITORY + rest)) == expected


def test_a_push_to_the_hub_changes_only_what_is_opened_later(hub):
    lines = "x" * 100_000 + "\n"
    hub.commits[hub.branches["main"]]["long.txt"] = (lines + "old\n" + lines).encode()
    before = af.open(f"{REPOSITORY}/long.txt")
    hub.push("main", {})
    hub.commits[hub.branches["main"]]["long.txt"] = (lines + "new\n" + lines).encode()
    assert (before[1], af.open(f"{REPOSITORY}/long.txt")[1]) == ({"text": "old"}, {"text": "new"})


def test_the_token_of_the_hub(hub, no_credentials, monkeypatch):
    def sent(**options):
        hub.requests.clear()
        af.open(f"{REPOSITORY}/a.csv", storage_options=options)
        return {own.headers["Authorization"] for own in hub.requests}

    (no_credentials / "token").write_text("stored\n")
    assert sent() == sent(token=True) == {"Bearer stored"}
    monkeypatch.setenv("HF_TOKEN", "variable")
    assert (sent(), sent(token="own")) == ({"Bearer variable"}, {"Bearer own"})
    assert sent(token=False) == sent(anonymous=True) == {None}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert (sent(), sent(token=True), sent(token="own")) == ({None}, {"Bearer variable"}, {"Bearer own"})


def test_what_the_hub_lacks(hub, monkeypatch):
    for url in ("hf://datasets/owner/other", f"{REPOSITORY}@absent"):
        with pytest.raises(af.NotFoundError, match="HF_TOKEN"):
            af.open(url)
    with pytest.raises(af.NotFoundError, match=r"absent/a\.csv.*check the path"):
        af.open(f"{REPOSITORY}/absent/a.csv")
    with pytest.raises(af.InvalidError, match="named as in"):
        af.open("hf://datasets/name")
    with pytest.raises(af.InvalidError, match="can be written to"):
        numbers(1).write_csv(f"{REPOSITORY}/a.csv")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(af.StorageError, match="HF_HUB_OFFLINE"):
        af.open(REPOSITORY)


@pytest.mark.parametrize("pattern", ["data/{000..039}.csv", "{000..039}/a.csv", "{000..039}", "{000..039}/*.csv"])
def test_a_brace_pattern_is_listed_once_at_one_commit(hub, pattern):
    def push(start):
        hub.push("main", {name.format(n): start + n for n in range(40) for name in ("data/{:03}.csv", "{:03}/a.csv")})

    push(0)
    hub.page_size = 1000
    hub.fail(lambda answer: push(100) or answer)
    assert ids(af.open(f"{REPOSITORY}/{pattern}")) == list(range(40))
    assert (len(hub.calls("revision")), len(hub.calls("tree"))) == (1, 1)


@pytest.mark.parametrize(
    ("pattern", "most"), [("small/{0..7}.csv", 4), ("small", 2), ("small/*.csv", 2), ("large/{000..007}", 16)]
)
def test_a_large_repository_is_not_listed_for_a_small_part(hub, pattern, most):
    hub.push("main", {f"large/{n:03}/a.csv": n for n in range(500)} | {f"small/{n}.csv": n for n in range(8)})
    hub.page_size = 10
    assert ids(af.open(f"{REPOSITORY}/{pattern}")) == list(range(8))
    assert len(hub.calls("tree")) <= most


def test_a_mirror_with_api_in_its_path_is_listed_to_the_end(hub, monkeypatch):
    hub.prefix = "/artifactory/api/huggingfaceml/remote"
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint + hub.prefix)
    assert ids(af.open(f"{REPOSITORY}/data")) == [1, 2, 3]


def test_a_link_to_another_host_is_not_followed(hub, tmp_path):
    with Web(tmp_path) as other:
        hub.endpoint = other.endpoint
        assert ids(af.open(f"{REPOSITORY}/data")) == [1, 2, 3]
        assert not other.requests


def test_a_listing_that_breaks_off_is_asked_for_again(hub):
    hub.fail(Answer(200, {}, b"[" * 100, cut_at=10), when=lambda own: "/tree/" in own.target)
    assert ids(af.open(f"{REPOSITORY}/data")) == [1, 2, 3]


def test_a_proxy_in_the_options_serves_the_listing_too(hub, tmp_path):
    with Web(tmp_path) as proxy, pytest.raises(af.NotFoundError):
        af.open(REPOSITORY, storage_options={"proxy_url": proxy.endpoint})
    assert proxy.requests and not hub.requests


ROWS = 1_000_000


@pytest.fixture
def redirected(hub, tmp_path, monkeypatch):
    """An open file of many ranges, whose bytes are on another host."""
    monkeypatch.setenv("HF_TOKEN", SECRET)
    hub.push("main", {"a.arrow": write(tmp_path / "a.arrow", {"id": np.arange(ROWS)}).read_bytes()})
    with Cdn() as hub.cdn:
        yield lambda: af.open(f"{REPOSITORY}/a.arrow")
        assert {own.headers["Authorization"] for own in hub.requests} == {f"Bearer {SECRET}"}
        assert {own.headers["Authorization"] for own in hub.cdn.requests} == {None}


@pytest.mark.parametrize(("event", "resolves"), [(None, 1), ("expires", 2), ("signed for one range", 2)])
def test_a_redirect_is_kept_for_later_ranges(hub, redirected, event, resolves):
    hub.signs_ranges = event == "signed for one range"
    rows = redirected()
    hub.cdn.epoch += event == "expires"
    assert rows.to_arrow()["id"].to_numpy().tolist() == list(range(ROWS))
    assert len(hub.cdn.reads()) > 5
    assert len(hub.calls("resolve")) == resolves


def test_the_token_stays_behind_through_further_redirects(hub, redirected):
    hub.cdn.fail(Answer(307, {"Location": hub.cdn.sign(hub.commits[hub.branches["main"]]["a.arrow"], None)}))
    assert len(redirected()) == ROWS


def test_a_host_that_denies_every_redirect_is_an_error(hub, redirected):
    hub.cdn.fail(Answer(403, {}), times=None)
    with pytest.raises(af.StorageError, match=r"a\.arrow.*denied") as caught:
        redirected()
    assert "epoch" not in str(caught.value)


def test_a_circle_of_redirects_is_an_error(hub):
    hub.fail(Answer(302, {"Location": "/again"}), times=None)
    with pytest.raises(af.StorageError, match="too many redirects"):
        af.open(REPOSITORY)
