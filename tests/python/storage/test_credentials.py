"""Credentials go only to the hosts that the caller names, and never over plain http beyond this machine."""

import contextlib

import arrowfeed as af
import pytest
from storage_support import KEY, SECRET, Answer, Handler, Server, Web, content
from support import ids

pytestmark = pytest.mark.usefixtures("no_credentials")

TOKEN = {"token": SECRET}


def has_secret(server):
    return any(SECRET in f"{request.target} {request.headers}" for request in server.requests)


@pytest.fixture
def servers(tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    with Web(tmp_path) as ours, Web(tmp_path) as other:
        yield ours, other


def opened(*servers, **options):
    return af.open([f"{server.endpoint}/a.csv" for server in servers], storage_options=options or None)


@pytest.fixture
def saved(tmp_path, servers):
    def save(dataset):
        dataset.save_plan(tmp_path / "plan.json")
        for server in servers:
            server.requests.clear()
        return tmp_path / "plan.json"

    return save


@pytest.mark.parametrize("options", [{}, TOKEN], ids=["saved without", "saved with"])
def test_a_plan_gets_a_token_only_for_a_named_host(servers, saved, options):
    ours, _ = servers
    plan = saved(opened(ours, **options))
    with pytest.raises(af.InvalidError, match=rf'hosts=\["{ours.endpoint}"\]'):
        af.load_plan(plan, storage_options=TOKEN)
    assert not ours.requests
    for host in (ours.endpoint, f"{ours.endpoint}/", ours.endpoint.upper()):
        assert ids(af.load_plan(plan, storage_options=TOKEN, hosts=[host])) == [1]
    assert has_secret(ours)


def test_another_port_scheme_or_name_is_another_host(servers, saved):
    ours, other = servers
    plan = saved(opened(ours, **TOKEN))
    near = [ours.endpoint.replace("http", "https"), ours.endpoint.replace("127.0.0.1", "localhost"), ours.endpoint[:-1]]
    for host in (other.endpoint, *near):
        with pytest.raises(af.InvalidError, match="hosts="):
            af.load_plan(plan, storage_options=TOKEN, hosts=[host])
    assert not ours.requests


def test_a_public_source_beside_a_private_one_gets_no_token(servers, saved):
    ours, other = servers
    plan = saved(af.concat([opened(ours, **TOKEN), opened(other)]))
    assert ids(af.load_plan(plan, storage_options=TOKEN, hosts=[ours.endpoint])) == [1, 1]
    assert has_secret(ours) and not has_secret(other)


def test_one_source_on_two_hosts_needs_both(servers, saved):
    ours, other = servers
    plan = saved(opened(ours, other, **TOKEN))
    with pytest.raises(af.InvalidError, match=other.endpoint):
        af.load_plan(plan, storage_options=TOKEN, hosts=[ours.endpoint])
    assert not other.requests
    assert ids(af.load_plan(plan, storage_options=TOKEN, hosts=[ours.endpoint, other.endpoint])) == [1, 1]


def test_options_without_a_secret_need_no_host(servers, saved):
    assert ids(af.load_plan(saved(opened(servers[0], retries=1)), storage_options={"retries": 2, "timeout": 9})) == [1]


def test_an_endpoint_names_the_host_of_buckets_only(servers, saved):
    ours, other = servers
    ours.prefix = "/bucket"
    options = {"endpoint_url": ours.endpoint, "access_key_id": KEY, "secret_access_key": SECRET, "token": SECRET}
    plan = saved(af.open("s3://bucket/a.csv", storage_options=options))
    assert ids(af.load_plan(plan, storage_options=options)) == [1]
    with pytest.raises(af.InvalidError, match="hosts="):
        af.load_plan(saved(opened(other)), storage_options=options)
    assert not other.requests


def test_a_bucket_is_a_host(servers, saved, monkeypatch):
    ours, _ = servers
    ours.prefix = "/bucket"
    monkeypatch.setenv("AWS_ENDPOINT_URL", ours.endpoint)
    keys = {"access_key_id": KEY, "secret_access_key": SECRET}
    plan = saved(af.open("s3://bucket/a.csv", storage_options=keys))
    for hosts in ([], ["s3://buck"], ["gs://bucket"]):
        with pytest.raises(af.InvalidError, match=r'hosts=\["s3://bucket"\]'):
            af.load_plan(plan, storage_options=keys, hosts=hosts)
    with pytest.raises(af.InvalidError, match="is no host"):
        af.load_plan(plan, storage_options=keys, hosts=["bucket"])
    assert not ours.requests
    assert ids(af.load_plan(plan, storage_options=keys, hosts=["s3://bucket"])) == [1]


class TunnelHandler(Handler):
    def do_CONNECT(self):
        """The tunnel ends here, so the request within it is served as the connection's next."""
        self.send_response_only(200)
        self.end_headers()
        self.close_connection = False


class Proxy(Server):
    """Answers for every host, with one CSV file."""

    def __init__(self):
        super().__init__()
        self.server.RequestHandlerClass = TunnelHandler

    def answer(self, request, body):
        return content(request, b"id\n1\n") if request.key.endswith("a.csv") else Answer(404, {})


@pytest.fixture
def proxy(no_credentials, monkeypatch):
    """All requests land here. `remote` is a URL that is not of loopback, and that no name server knows."""
    with Proxy() as server:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, server.endpoint)
        server.remote = f"http://store{server.server.server_port}.invalid"
        yield server


SIGNED = {"access_key_id": KEY, "secret_access_key": "only signs"}
IN_THE_CLEAR = {
    "bearer": lambda host: (f"{host}/a.csv", TOKEN),
    "capitals": lambda host: (f"{host.upper()}/a.csv", TOKEN),
    "password": lambda host: (host.replace("//", f"//user:{SECRET}@") + "/a.csv", {}),
    "token as user": lambda host: (host.replace("//", f"//{SECRET}@") + "/a.csv", {}),
    "endpoint's password": lambda host: (
        "s3://bucket/a.csv",
        {"endpoint_url": host.replace("//", f"//user:{SECRET}@"), "anonymous": True},
    ),
    "s3 session": lambda host: ("s3://bucket/a.csv", {"endpoint_url": host} | SIGNED | TOKEN),
    "google": lambda host: ("gs://bucket/a.csv", {"endpoint_url": host} | TOKEN),
    "azure": lambda host: ("az://box/a.csv", {"endpoint_url": host, "account_name": "own"} | TOKEN),
    "azure sas": lambda host: (
        "az://box/a.csv",
        {"endpoint_url": host, "account_name": "own", "sas_token": f"sig={SECRET}"},
    ),
}


@pytest.mark.parametrize("name", IN_THE_CLEAR)
def test_no_secret_goes_over_plain_http(proxy, name):
    url, options = IN_THE_CLEAR[name](proxy.remote)
    with pytest.raises(af.InvalidError, match="unencrypted") as raised:
        af.open(url, storage_options=options | {"retries": 0})
    assert not proxy.requests
    assert SECRET not in str(raised.value)


def test_no_secret_is_written_over_plain_http(proxy):
    with pytest.raises(af.InvalidError, match="unencrypted"):
        options = {"endpoint_url": proxy.remote, "retries": 0} | SIGNED | TOKEN
        af.from_dict({"id": [1]}).write_csv("s3://bucket/a.csv", storage_options=options)
    assert not proxy.requests


def test_plain_http_serves_what_gives_no_secret_away(proxy):
    assert ids(af.open(f"{proxy.remote}/a.csv")) == [1]
    for options in (SIGNED, {"anonymous": True}):
        assert ids(af.open("s3://bucket/a.csv", storage_options={"endpoint_url": proxy.remote} | options)) == [1]


HUB_READERS = {
    "dataset": lambda: af.open("hf://datasets/owner/name/a.csv"),
    "tokenizer": lambda: af.text.tokenize("text", "owner/name"),
}


@pytest.fixture
def hub(proxy, no_credentials, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(no_credentials))
    monkeypatch.setenv("HF_TOKEN", SECRET)
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return proxy


@pytest.mark.parametrize("reader", HUB_READERS)
@pytest.mark.parametrize("case", ["loopback", "remote", "disabled"])
def test_the_stored_token_of_the_hub(hub, monkeypatch, reader, case):
    monkeypatch.setenv("HF_ENDPOINT", hub.remote if case == "remote" else hub.endpoint)
    if case == "disabled":
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    with contextlib.suppress(af.NotFoundError):
        HUB_READERS[reader]()
    assert hub.requests
    assert has_secret(hub) == (case == "loopback")


@pytest.mark.parametrize("token", [True, SECRET])
def test_a_token_that_is_asked_for_is_refused_at_a_plain_mirror(hub, monkeypatch, token):
    monkeypatch.setenv("HF_ENDPOINT", hub.remote)
    with pytest.raises(af.InvalidError, match="unencrypted"):
        af.open("hf://datasets/owner/name/a.csv", storage_options={"token": token})
    assert not hub.requests
