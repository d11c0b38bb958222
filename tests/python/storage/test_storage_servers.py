"""Web servers, and mocks of Google Cloud Storage and Azure."""

import dataclasses
import datetime
import hashlib
import ipaddress
import re
import ssl
import sys
import urllib.parse

import arrowfeed as af
import pytest
import records_support
from storage_support import SECRET, Answer, Server, Web, content
from support import ids, numbers, write

pytestmark = pytest.mark.usefixtures("no_credentials")

ROWS = list(range(40_000))


@pytest.fixture
def web(tmp_path):
    write(tmp_path / "rows.arrow", {"id": ROWS})
    with Web(tmp_path) as server:
        yield server


def changing(**headers):
    return lambda answer: dataclasses.replace(answer, headers=answer.headers | headers)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_web_server(web, tmp_path, ranges):
    web.ranges = ranges
    for nth in range(2):
        write(tmp_path / f"{nth:02}.parquet", {"id": [nth]})
    assert ids(af.open(f"{web.endpoint}/{{00..01}}.parquet")) == [0, 1]
    assert ids(af.open(f"{web.endpoint}/rows.arrow").shuffle(0)) == ids(numbers(len(ROWS)).shuffle(0))
    # One to find the file; without ranges, one more to find its size and one for all of it.
    assert ranges or sum(own.key == "rows.arrow" for own in web.requests) == 3
    with pytest.raises(af.NotFoundError, match=r"/absent\.csv.*404"):
        af.open(f"{web.endpoint}/absent.csv")
    with pytest.raises(af.InvalidError, match="cannot be listed"):
        af.open(f"{web.endpoint}/*.parquet")


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("at", [0, 5000])
def test_a_cut_body_without_a_tag_is_retried(web, ranges, at):
    web.ranges = ranges

    def untagged(answer):
        return dataclasses.replace(answer, headers=answer.headers | {"ETag": None})

    web.fail(untagged, times=1 if ranges else 2)
    web.fail(lambda answer: dataclasses.replace(untagged(answer), cut_at=at), times=3)
    web.fail(untagged, times=None)
    assert ids(af.open(f"{web.endpoint}/rows.arrow")) == ROWS
    assert web.faults[1][1] == 0


def test_an_empty_file_among_others(web, tmp_path):
    (tmp_path / "a.txt").write_text("")
    (tmp_path / "b.txt").write_text("b")
    assert af.open(f"{web.endpoint}/{{a,b}}.txt")["text"].to_pylist() == ["b"]


def test_a_file_of_unknown_length_is_refused(web):
    web.ranges = False
    web.fail(changing(**{"Content-Length": None, "Connection": "close"}), times=None)
    with pytest.raises(af.StorageError, match="how long the file is; download it"):
        af.open(f"{web.endpoint}/rows.arrow")


class Echo(Server):
    """Each URL holds itself as text. All have one tag, as the files of a server that tags by time and size may."""

    def answer(self, request, body):
        return content(request, request.target.encode(), tag="same")


@pytest.mark.parametrize("path", ["a%20b/c%25d.txt", "a%2Fb/c.txt", "o/a%2Bb.txt", "a+b.txt", "a//b.txt", "get/?a=%2F"])
def test_a_url_is_requested_as_it_is_written(path):
    with Echo() as server:
        assert af.open(f"{server.endpoint}/{path}", format="text")[0] == {"text": f"/{path}"}


def test_a_query_chooses_the_content_but_a_signature_does_not():
    with Echo() as server:
        for target in ("/a.txt?part=1&X-Amz-Signature=1", "/a.txt?part=2&X-Amz-Signature=1"):
            assert af.open(server.endpoint + target)[0] == {"text": target}
        assert af.open(f"{server.endpoint}/a.txt?part=2&X-Amz-Signature=2")[0] == {"text": target}


def test_a_signed_url_of_s3(s3, tmp_path):
    s3.upload(write(tmp_path / "a+b=c.parquet", {"id": ROWS}))
    url = s3.client.generate_presigned_url("get_object", {"Bucket": s3.bucket, "Key": "a+b=c.parquet"})
    assert ids(af.open(url)) == ROWS


def test_a_server_that_denies_what_it_lacks(web, tmp_path):
    _, expected = records_support.write_shards("recordio", tmp_path, shards=1)
    web.fail(Answer(403, {}), times=None, when=lambda own: not own.key.endswith(".rec"))
    assert len(af.open(f"{web.endpoint}/part-00000.rec")) == len(expected)


def test_a_token_is_not_passed_on_and_no_secret_shows(web, tmp_path):
    with Web(tmp_path) as front:
        front.fail(Answer(302, {"Location": f"{web.endpoint}/rows.arrow"}), times=None)
        url = f"{front.endpoint}/rows.arrow?sig={SECRET}"
        rows = af.open(url, storage_options={"token": SECRET, "retries": 0})
        assert {own.headers["Authorization"] for own in front.requests} == {f"Bearer {SECRET}"}
        assert {own.headers["Authorization"] for own in web.requests} == {None}
        web.fail(Answer(403, {}, SECRET.encode()), times=None)
        shown = [repr(rows), rows.explain()]
        for fails in (rows.to_arrow, lambda: af.open(url.replace("//", f"//user:{SECRET}@"))):
            with pytest.raises(af.StorageError, match="denied") as caught:
                fails()
            shown.append(f"{caught.value} {vars(caught.value)}")
        assert SECRET not in " ".join(shown)


def test_a_token_is_not_passed_on_through_further_redirects(web, tmp_path):
    with Web(tmp_path) as front:
        front.fail(Answer(302, {"Location": f"{web.endpoint}/moved"}), times=None)
        web.fail(Answer(302, {"Location": "/rows.arrow"}), times=None, when=lambda own: own.key == "moved")
        assert len(af.open(f"{front.endpoint}/rows.arrow", storage_options={"token": SECRET})) == len(ROWS)
    assert {own.headers["Authorization"] for own in web.requests} == {None}


@pytest.fixture
def secure(tmp_path):
    """A web server with TLS, whose certificate is the file `certificate`."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day, pem = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(1), serialization.Encoding.PEM
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(hosts, False)
    (tmp_path / "certificate").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    plainly = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "key").write_bytes(key.private_bytes(pem, *plainly))
    context, web = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Web(tmp_path)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    web.server.socket = context.wrap_socket(web.server.socket, server_side=True)
    write(tmp_path / "rows.arrow", {"id": ROWS})
    web.endpoint = web.endpoint.replace("http", "https", 1)
    with web:
        yield web


def test_https_checks_the_certificate(secure, tmp_path, monkeypatch):
    url = f"{secure.endpoint}/rows.arrow"
    with pytest.raises(af.StorageError, match="certificate"):
        af.open(url, storage_options={"retries": 0})
    assert ids(af.open(url, storage_options={"allow_invalid_certificates": True})) == ROWS
    if sys.platform == "linux":
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        assert ids(af.open(url)) == ROWS


def test_s3_trusts_the_bundle_of_the_aws_settings(secure, tmp_path, no_credentials, monkeypatch):
    def length():
        options = {"endpoint_url": secure.endpoint, "anonymous": True, "retries": 0}
        return len(af.open("s3://bucket/rows.arrow", storage_options=options))

    secure.prefix = "/bucket"
    with pytest.raises(af.StorageError, match="certificate"):
        length()
    (no_credentials / "config").write_text(f"[default]\nca_bundle = {tmp_path / 'certificate'}\n")
    assert length() == len(ROWS)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "rows.arrow"))
    with pytest.raises(af.InvalidError, match=r"rows\.arrow.*no file of PEM certificates.*AWS_CA_BUNDLE"):
        length()
    (no_credentials / "config").unlink()
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "certificate"))
    assert length() == len(ROWS)


class Azure(Server):
    """The container `box`. A page of a listing has one blob."""

    prefix = "/box"

    def __init__(self):
        super().__init__()
        self.blobs, self.blocks = {}, {}

    def answer(self, request, body):
        key, query = request.key, request.query
        if query.get("comp") == "list":
            names = sorted(name for name in self.blobs if name.startswith(query.get("prefix", "")))
            names = [name for name in names if name >= query.get("marker", "")]
            page = "".join(map(self.describe, names[:1]))
            later = "".join(f"<NextMarker>{name}</NextMarker>" for name in names[1:2])
            return Answer(200, {}, f"<EnumerationResults><Blobs>{page}</Blobs>{later}</EnumerationResults>".encode())
        if query.get("comp") == "batch":
            return self.delete(body.decode())
        if query.get("comp") == "block":
            self.blocks[query["blockid"]] = body
        elif query.get("comp") == "blocklist":
            self.blobs[key] = b"".join(self.blocks[own] for own in re.findall("<Uncommitted>(.*?)<", body.decode()))
        elif request.method == "PUT":
            self.blobs[key] = body
        else:
            return content(request, self.blobs[key]) if key in self.blobs else Answer(404, {})
        return Answer(201, {"ETag": '"written"'})

    def describe(self, name):
        return (
            f"<Blob><Name>{name}</Name><Properties><Last-Modified>Tue, 01 Sep 2020 00:00:00 GMT</Last-Modified>"
            f"<Etag>{hashlib.md5(self.blobs[name]).hexdigest()}</Etag><Content-Type>a/b</Content-Type>"
            f"<Content-Length>{len(self.blobs[name])}</Content-Length></Properties></Blob>"
        )

    def delete(self, batch):
        parts = ""
        for nth, key in enumerate(re.findall(r"DELETE /box/([^ ?]+)", batch)):
            del self.blobs[urllib.parse.unquote(key)]
            parts += (
                f"--end\r\nContent-Type: application/http\r\nContent-ID: {nth}\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n\r\n"
            )
        return Answer(202, {"Content-Type": "multipart/mixed; boundary=end"}, f"{parts}--end--\r\n".encode())


def round_trip(root, options):
    for name, rows, size in (("large.arrow", 1_100_000, None), ("parts", 30_000, 100_000)):
        numbers(rows).write_arrow(f"{root}/{name}", max_file_size=size, storage_options=options)
        assert af.open(f"{root}/{name}", storage_options=options).to_arrow() == numbers(rows).to_arrow()


def test_azure(monkeypatch):
    def signed(url="az://box/parts", **options):
        azure.requests.clear()
        assert len(af.open(url, storage_options=options)) == 30_000
        return {own.query.get("sig") or own.headers["Authorization"].split(":")[0] for own in azure.requests}

    with Azure() as azure:
        # Even if the endpoint were lost, no request would leave this machine.
        monkeypatch.setenv("HTTPS_PROXY", azure.endpoint)
        round_trip("az://box", {"account_name": "own", "account_key": "ZHVtbXk=", "endpoint_url": azure.endpoint})
        settings = f"DefaultEndpointsProtocol=http;AccountName=shared;AccountKey=ZHVtbXk=;BlobEndpoint={azure.endpoint}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", settings)
        assert signed() == {"SharedKey shared"}
        assert signed("abfss://box@named.dfs.core.windows.net/parts") == {"SharedKey named"}
        assert signed(sas_token="sv=1&sig=dummy") == {"dummy"}


def test_google_cloud_storage(s3):
    """Its XML interface is that of S3, so moto stands in for it."""
    signed = s3.answer

    def answer(request, body):
        assert request.headers["Authorization"] == "Bearer dummy"
        request.headers.replace_header("Authorization", "AWS4-HMAC-SHA256 Credential=dummy/1/us-east-1/s3/aws4_request")
        return signed(request, body)

    s3.answer = answer
    round_trip(f"gs://{s3.bucket}", {"endpoint_url": s3.endpoint, "token": "dummy"})
