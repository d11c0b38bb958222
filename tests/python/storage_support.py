"""Stores on loopback: moto's S3 behind a proxy, and a web server. Each logs its requests and can be made to fail."""

import contextlib
import hashlib
import http.client
import http.server
import os
import re
import subprocess
import sys
import threading
import time
import urllib.parse
import uuid
from dataclasses import dataclass
from pathlib import Path

KEY, SECRET = "DUMMYKEYID", "dummy-secret-key"
# The keys in a page of a listing. S3 has 1,000, which would take moto long to store.
PAGE = 50

# It ends when its input closes, so it cannot outlive the tests.
MOTO = """
import logging, sys
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from threading import Thread
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
"""


@dataclass
class Request:
    method: str
    #: The path and the query, as they were sent.
    target: str
    #: The decoded path, without the server's `prefix`.
    key: str
    query: dict
    headers: http.client.HTTPMessage
    #: The first byte asked for, and the one after the last.
    range: tuple[int, int] | None
    status: int = 0
    #: The bytes of the answer's body.
    sent: int = 0


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes = b""
    #: The connection is closed after so many bytes of the body, and `stalls` keeps it open and silent instead.
    cut_at: int | None = None
    stalls: bool = False


def refusal(status, code="Failure", message=""):
    """An error as S3 words it."""
    return Answer(status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


def content(request, body, *, ranges=True, tag=None):
    """The answer of a store that holds `body`."""
    headers = {"ETag": f'"{tag or hashlib.md5(body).hexdigest()}"', "Last-Modified": "Tue, 01 Sep 2020 00:00:00 GMT"}
    if not (ranges and request.range):
        return Answer(200, headers, body)
    start, end = request.range[0], min(request.range[1], len(body))
    if start >= len(body):
        return Answer(416, {"Content-Range": f"bytes */{len(body)}"})
    return Answer(206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(body)}"}, body[start:end])


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        own, url = self.server.owner, urllib.parse.urlsplit(self.path)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        key = urllib.parse.unquote(url.path).removeprefix(own.prefix).removeprefix("/")
        query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        span = asked and (int(asked[1]), int(asked[2]) + 1)
        request = Request(self.command, self.path, key, query, self.headers, span)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(own.latency)
        answer = own.answer_with_faults(request, body)
        sent = b"" if self.command == "HEAD" else answer.body[: answer.cut_at]
        request.status, request.sent = answer.status, len(sent)
        own.requests.append(request)
        self.close_connection = answer.cut_at is not None or not answer.status
        if answer.status:
            self.send_response_only(answer.status)
            for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(sent)
        if answer.stalls:
            own.closed.wait()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def handle(self):
        # A client may hang up once it has what it needs.
        with contextlib.suppress(ConnectionError):
            super().handle()


class Server:
    """A context that serves what `answer` gives. `requests` is its log, and `latency` delays each by seconds."""

    prefix = ""

    def __init__(self):
        self.requests, self.faults, self.latency = [], [], 0
        self.closed, self.lock = threading.Event(), threading.Lock()
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket.listen(256)
        self.server.owner = self
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.server.shutdown()
        self.server.server_close()

    def answer(self, request, body):
        raise NotImplementedError

    def fail(self, fault, *, times=1, when=lambda request: True):
        """Spoils the next requests for which `when` holds; all of them, if `times` is None.

        `fault` is an `Answer` to give instead (status 0 for none at all), or a function that changes the true one.
        """
        self.faults.append([fault, sys.maxsize if times is None else times, when])

    def answer_with_faults(self, request, body):
        with self.lock:
            due = next((own for own in self.faults if own[1] and own[2](request)), [None, 0])
            due[1] -= 1
        if isinstance(due[0], Answer):
            return due[0]
        answer = self.answer(request, body)
        return due[0](answer) if due[0] else answer

    def reads(self):
        """The requests that brought bytes of objects."""
        return [own for own in self.requests if own.method == "GET" and own.key and own.status in (200, 206)]

    def bytes_read(self):
        return sum(own.sent for own in self.reads())


class Web(Server):
    """Serves a folder."""

    def __init__(self, folder, *, ranges=True):
        super().__init__()
        self.folder, self.ranges = Path(folder), ranges

    def answer(self, request, body):
        path = self.folder / request.key
        return content(request, path.read_bytes(), ranges=self.ranges) if path.is_file() else Answer(404, {})


@contextlib.contextmanager
def moto():
    """Gives the port of a new S3 server."""
    environment = os.environ | {"MOTO_S3_DEFAULT_MAX_KEYS": str(PAGE)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", MOTO], env=environment, **pipes) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def direct_client(port):
    """A boto3 client that goes past the proxy."""
    import boto3

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1", **keys)


class S3(Server):
    """A new bucket behind a proxy. `options` lead arrowfeed to the proxy; the methods here go past it."""

    def __init__(self, port, client):
        super().__init__()
        self.port, self.client, self.bucket = port, client, f"bucket{uuid.uuid4().hex[:12]}"
        self.prefix = f"/{self.bucket}"
        self.options = {"endpoint_url": self.endpoint, "access_key_id": KEY, "secret_access_key": SECRET}
        client.create_bucket(Bucket=self.bucket)

    def answer(self, request, body):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(request.method, request.target, body, dict(request.headers))
            response = connection.getresponse()
            dropped = ("connection", "transfer-encoding")
            headers = {name.title(): value for name, value in response.getheaders() if name.lower() not in dropped}
            return Answer(response.status, headers, response.read())

    def url(self, key=""):
        return f"s3://{self.bucket}/{key}"

    def put(self, key, body):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=body)
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def upload(self, path, key=None):
        """Copies a file or a folder to `key`, by default its name, and gives its URL."""
        path = Path(path)
        key = key or path.name
        if path.is_file():
            return self.put(key, path.read_bytes())
        for file in filter(Path.is_file, path.rglob("*")):
            self.put(f"{key}/{file.relative_to(path).as_posix()}", file.read_bytes())
        return self.url(key)

    def open(self, source, **options):
        """`af.open` through the proxy. `storage_options` are added to the usual ones."""
        import arrowfeed as af

        return af.open(source, **options | {"storage_options": self.options | options.get("storage_options", {})})
