"""A store that breaks off, stalls, refuses or changes: the rows are right or there is an error, and no secret shows."""

import dataclasses
import json
import socket

import arrowfeed as af
import pytest
from storage_support import KEY, SECRET, Answer, refusal
from support import epoch_ids, write

ROWS = list(range(40_000))


@pytest.fixture
def url(s3, tmp_path):
    return s3.upload(write(tmp_path / "rows.arrow", {"id": ROWS}), "data/rows.arrow")


def opened(s3, url, **options):
    """With only its two ends fetched, and an empty log."""
    rows = s3.open(url, storage_options=options)
    s3.requests.clear()
    return rows


def ids(rows):
    """Through a loader, which fetches all that is missing of so small a file in one request."""
    return epoch_ids(rows.batch(len(ROWS)).loader())


def cut(at, stalls=False):
    return lambda answer: dataclasses.replace(answer, cut_at=at, stalls=stalls)


@pytest.mark.parametrize("stalls", [False, True])
def test_a_broken_body_goes_on_from_its_last_byte(s3, url, stalls):
    rows = opened(s3, url, timeout=1 if stalls else 30)
    s3.fail(cut(50_001, stalls), times=2)
    assert ids(rows) == ROWS
    (start, end), *later = (own.range for own in s3.requests)
    assert later == [(start + 50_001, end), (start + 100_002, end)]


FAULTS = {
    "503": refusal(503, "SlowDown"),
    "500": refusal(500, "InternalError"),
    "429": refusal(429),
    "expired": refusal(400, "ExpiredToken"),
    "hang-up": Answer(0, {}),
    "silence": Answer(0, {}, stalls=True),
    "no-body": cut(0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_request_is_retried(s3, url, fault):
    kinds = [lambda own: own.method == "HEAD", lambda own: "list-type" in own.query, lambda own: own.range]
    for when in kinds:
        s3.fail(FAULTS[fault], when=when)
    assert ids(s3.open(s3.url("data"), storage_options={"timeout": 0.5 if fault == "silence" else 30})) == ROWS
    assert [times for _, times, _ in s3.faults] == [0, 0, 0]


@pytest.mark.parametrize(
    ("fault", "requests", "message"),
    [
        (FAULTS["503"], 3, "HTTP 503, SlowDown.*raise retries"),
        (FAULTS["expired"], 3, "ExpiredToken.*check the credentials"),
        (FAULTS["hang-up"], 3, "check the network"),
        (FAULTS["silence"], 3, "timed out"),
        (cut(0), 3, "check the network"),
        (cut(10), 5, "check the network"),
    ],
)
def test_retries_are_bounded_and_the_dataset_outlives_the_failure(s3, url, fault, requests, message):
    rows = opened(s3, url, retries=2, timeout=0.5 if message == "timed out" else 30)
    s3.fail(fault, times=None)
    with pytest.raises(af.StorageError, match=message) as caught:
        ids(rows)
    assert url in str(caught.value)
    # Reading ahead may fail first, and then the read itself.
    assert len(s3.requests) in (requests, 2 * requests)
    s3.faults.clear()
    assert ids(rows) == ROWS


def test_a_failure_of_the_store_is_no_bad_row(s3, url, tmp_path):
    rows = opened(s3, url, retries=0)
    s3.fail(FAULTS["503"], times=None)
    with pytest.raises(af.StorageError, match="503"):
        list(rows.batch(10_000).loader(on_error="replace"))
    with pytest.raises(af.StorageError, match="503"):
        rows.write_parquet(tmp_path / "copy.parquet", on_error="skip")


@pytest.mark.parametrize("change", ["same size", "shorter", "removed", "within a body"])
def test_an_object_that_changes_is_an_error(s3, url, tmp_path, change):
    rows = opened(s3, url)

    def replace(answer=None):
        s3.upload(
            write(tmp_path / "new.arrow", {"id": ROWS[:: -100 if change == "shorter" else -1]}), "data/rows.arrow"
        )
        return answer and cut(50_000)(answer)

    if change == "within a body":
        s3.fail(replace)
    elif change == "removed":
        s3.client.delete_object(Bucket=s3.bucket, Key="data/rows.arrow")
    else:
        replace()
    with pytest.raises(af.StorageError, match=r"rows\.arrow.*has changed.*open the dataset again"):
        ids(rows)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_replaced_object_is_not_read_from_the_cache(s3, tmp_path, suffix):
    for values in ([1, 2, 3], [4, 5, 6]):
        af.from_dict({"id": values}).write_csv(tmp_path / "rows.csv")
        write(tmp_path / "rows.parquet", {"id": values})
        assert ids(s3.open(s3.upload(tmp_path / f"rows.{suffix}")).cache()) == values


def test_a_wrong_range_is_an_error(s3, url):
    rows = opened(s3, url, retries=1)

    def shift(answer):
        answer.headers["Content-Range"] = (
            f"bytes 0-{len(answer.body) - 1}/{answer.headers['Content-Range'].split('/')[1]}"
        )
        return answer

    s3.fail(shift, times=None)
    with pytest.raises(af.StorageError, match=r"rows\.arrow"):
        ids(rows)


def test_no_secret_shows(s3, url, cache, capfd):
    secrets = [KEY, SECRET, "dummy-session-token"]
    rows = opened(s3, url, token=secrets[2], retries=0)
    shown = []
    for status in (400, 403, 404, 503):
        s3.fail(refusal(status, "Failure", " ".join(secrets)), times=None)
        with pytest.raises(af.Error) as caught:
            ids(rows)
        shown.append(f"{caught.value!r} {caught.value} {vars(caught.value)} {caught.value.__cause__}")
        s3.faults.clear()
    chain = rows.map(next="id + 1").cache().shuffle(0).batch(10_000)
    loader = chain.loader()
    assert len(list(loader)) == 4
    shown += [repr(rows), chain.explain(), repr(loader), json.dumps(loader.state_dict()), *capfd.readouterr()]
    shown += [str(loader.lineage()[0]), *map(str, cache.rglob("*"))]
    shown += [path.read_bytes().decode("latin-1") for path in cache.rglob("*") if path.is_file()]
    assert [secret for secret in secrets if any(secret in text for text in shown)] == []


def test_what_is_missing(s3, url):
    for key in ("data/other.arrow", "dat", "data/*.csv", "data/rows.{arrow,csv}"):
        with pytest.raises(af.NotFoundError, match=f"{s3.bucket}/dat.*check the path"):
            s3.open(s3.url(key))
    with pytest.raises(af.NotFoundError, match=r"s3://absent/x.*NoSuchBucket.*check the URL"):
        s3.open("s3://absent/x")


def test_denied_access(s3, url):
    s3.fail(refusal(403, "InvalidAccessKeyId"), times=None)
    with pytest.raises(af.StorageError, match=r"rows\.arrow.*denied.*InvalidAccessKeyId.*check the credentials"):
        s3.open(url)


def test_a_folder_opens_where_its_own_key_is_denied(s3, url):
    s3.fail(refusal(403, "AccessDenied"), times=None, when=lambda own: own.key == "data")
    assert ids(s3.open(s3.url("data"))) == ROWS


def test_an_endpoint_where_nothing_listens(s3, url):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options = {"endpoint_url": f"http://127.0.0.1:{unused.getsockname()[1]}", "retries": 1, "timeout": 1}
        with pytest.raises(af.StorageError, match="check the network and the endpoint"):
            s3.open(url, storage_options=options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"secrett": SECRET}, "secrett.*no option"),
        ({"retries": -1}, "retries.*number"),
        ({"timeout": "long"}, "timeout.*number"),
        ({"endpoint_url": "127.0.0.1"}, "starts with https://"),
        ({"token": f"{SECRET}\n{SECRET}"}, "characters"),
        ({"unsigned_payload": SECRET}, "settings will not do"),
        ({"secret": [SECRET]}, "must be text"),
        ({"profile": "absent"}, "no AWS profile"),
    ],
)
def test_bad_options(s3, url, options, message):
    with pytest.raises(af.InvalidError, match=message) as caught:
        s3.open(url, storage_options=options)
    assert SECRET not in str(caught.value)
    assert s3.requests == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"s3://{KEY}:{SECRET}@bucket/x", "go in storage_options"),
        (f"s3://bucket/x?secret={SECRET}", "go in storage_options"),
        ("s3:///x", "names no bucket"),
        ("s3://bucket/a//b", "a key cannot have"),
        ("ftp://127.0.0.1/x", "may start with s3://"),
    ],
)
def test_bad_urls(s3, source, message):
    with pytest.raises(af.InvalidError, match=message) as caught:
        s3.open(source)
    assert SECRET not in str(caught.value)


def identities(s3):
    """The key, the region and the token of each request since the last call."""
    scopes = [(own.headers["Authorization"].split("=")[1].split("/"), own.headers) for own in s3.requests]
    s3.requests.clear()
    return {(scope[0], scope[2], headers["X-Amz-Security-Token"]) for scope, headers in scopes}


@pytest.fixture
def aws(s3, no_credentials, monkeypatch):
    """The folder of the AWS settings. Even a wrong choice among them leads only to the proxy."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3.endpoint)
    (no_credentials / "config").write_text("[default]\nregion = home-1\n[profile work]\nregion = work-1\n")
    keys = "[{0}]\naws_access_key_id = {0}\naws_secret_access_key = a/b+c\n"
    (no_credentials / "credentials").write_text(keys.format("default") + keys.format("work"))
    return no_credentials


def test_options_outrank_the_environment_which_outranks_profiles(s3, url, aws, monkeypatch):
    def used(**options):
        assert len(af.open(url, storage_options=options)) == len(ROWS)
        (identity,) = identities(s3)
        return identity

    assert used() == ("default", "home-1", None)
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert used() == ("work", "work-1", None)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "DEFAULT_REGION"):
        monkeypatch.setenv(f"AWS_{name}", "variable")
    assert used() == ("variable", "variable", "variable")
    monkeypatch.setenv("AWS_REGION", "first")
    assert used(profile="default") == ("default", "first", None)
    assert used(key="own\n", secret="own", client_kwargs={"region_name": "own-1"}) == ("own", "own-1", None)


def test_anonymous_requests_are_not_signed(s3, url, aws):
    s3.client.put_object_acl(Bucket=s3.bucket, Key="data/rows.arrow", ACL="public-read")
    assert ids(af.open(url, storage_options={"anonymous": True})) == ROWS
    assert {own.headers["Authorization"] for own in s3.requests} == {None}


def test_without_credentials(s3, url, aws):
    (aws / "credentials").unlink()
    with pytest.raises(af.StorageError, match=r"no credentials were found.*anonymous"):
        af.open(url)
    assert s3.requests == []


def test_an_expired_token_is_renewed_by_the_profile(s3, url, aws):
    def issue(token):
        (aws / "issued").write_text(json.dumps({"AccessKeyId": KEY, "SecretAccessKey": SECRET, "SessionToken": token}))

    (aws / "config").write_text(f"[profile program]\ncredential_process = cat {aws / 'issued'}\n")
    with pytest.raises(af.StorageError, match=r"gave no credentials.*log in again"):
        af.open(url, storage_options={"profile": "program"})
    issue("old")
    rows = af.open(url, storage_options={"profile": "program"})
    issue("new")
    s3.fail(FAULTS["expired"], times=None, when=lambda own: own.headers["X-Amz-Security-Token"] == "old")
    assert ids(rows) == ROWS
    assert {token for _, _, token in identities(s3)} == {"old", "new"}
