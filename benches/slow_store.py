"""Serves a folder as an S3 bucket on loopback, with a delay before every answer. It prints its port.

Its arguments are the folder, the delay in seconds, and the bytes a second that all answers share.

It costs almost no CPU, which a full server would take from the clients that are being measured. `GET /sent` gives
the bytes of objects sent so far.
"""

import contextlib
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

ROOT, DELAY, BANDWIDTH = Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
sent: list[int] = []


class Link:
    lock, free_at = threading.Lock(), 0.0

    @classmethod
    def wait_to_carry(cls, size: int) -> None:
        with cls.lock:
            now = time.monotonic()
            until = cls.free_at = max(now, cls.free_at) + size / BANDWIDTH
        if until > now:
            time.sleep(until - now)


class Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        """Silent."""

    def begin(self, status: int, length: int, **headers: str) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(length)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def say(self, status: int, text: str) -> None:
        self.begin(status, len(text))
        if self.command == "GET":
            self.wfile.write(text.encode())

    def list_keys(self, prefix: str) -> None:
        sizes = {str(path.relative_to(ROOT)): path.stat().st_size for path in ROOT.rglob("*") if path.is_file()}
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{size}</Size><ETag>1</ETag>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for key, size in sorted(sizes.items())
            if key.startswith(prefix)
        )
        self.say(200, f"<ListBucketResult>{entries}</ListBucketResult>")

    def send_object(self, path: Path) -> None:
        size, wanted = path.stat().st_size, self.headers["Range"]
        first, last = wanted.removeprefix("bytes=").split("-") if wanted else ("0", "")
        start, end = int(first), min(int(last or size) + 1, size)
        part = {"Content_Range": f"bytes {start}-{end - 1}/{size}"} if wanted else {}
        self.begin(206 if wanted else 200, end - start, ETag="1", Last_Modified="Wed, 01 Jan 2020 00:00:00 GMT", **part)
        if self.command == "GET":
            sent.append(end - start)
            Link.wait_to_carry(end - start)
            with path.open("rb") as file, contextlib.suppress(ConnectionError):
                self.connection.sendfile(file, start, end - start)

    def do_GET(self) -> None:
        time.sleep(DELAY)
        url = urlsplit(self.path)
        path = ROOT / url.path.removeprefix("/bucket").lstrip("/")
        if url.path == "/sent":
            self.say(200, str(sum(sent)))
        elif "list-type" in url.query:
            self.list_keys(parse_qs(url.query).get("prefix", [""])[0])
        elif path.is_file():
            self.send_object(path)
        else:
            self.say(404, "")

    do_HEAD = do_GET


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 1024
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    print(server.server_port, flush=True)
    server.serve_forever()
