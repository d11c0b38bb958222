"""The Hugging Face Hub on loopback: one repository, its API, and a second host that holds the bytes of its files."""

import hashlib
import json
import re
import urllib.parse

from storage_support import Answer, Server, content

REPOSITORY = "hf://datasets/owner/name"


class Cdn(Server):
    """Serves what the Hub redirects to. A signature holds until `epoch` is raised, for its range if it has one."""

    def __init__(self):
        super().__init__()
        self.blobs, self.epoch = {}, 0

    def sign(self, blob, span):
        self.blobs[name := hashlib.sha256(blob).hexdigest()] = blob
        return f"{self.endpoint}/{name}?" + urllib.parse.urlencode({"epoch": self.epoch, "range": span or ""})

    def answer(self, request, body):
        is_good = request.query["epoch"] == str(self.epoch) and request.query["range"] in ("", request.headers["Range"])
        return content(request, self.blobs[request.key]) if is_good else Answer(403, {})


class Hub(Server):
    """`owner/name`, as a dataset and as a model. With a `cdn`, files are redirected there."""

    def __init__(self):
        super().__init__()
        self.branches, self.commits = {}, {}
        self.page_size, self.cdn, self.signs_ranges = 2, None, False

    def push(self, branch, files):
        """A number stands for a CSV file with that one id. Gives the commit."""
        self.branches[branch] = commit = f"{len(self.commits):040}"
        self.commits[commit] = {
            path: own if isinstance(own, bytes) else f"id\n{own}\n".encode() for path, own in files.items()
        }
        return commit

    def calls(self, verb):
        return [own for own in self.requests if f"/{verb}/" in own.target]

    def answer(self, request, body):
        route = self.prefix + r"/(?:api/)?(?:datasets/|models/)?owner/name/(\w+)/([^/?]+)/?([^?]*).*"
        if not (found := re.fullmatch(route, request.target)):
            return Answer(404, {"X-Error-Code": "RepoNotFound"})
        verb, revision, path = map(urllib.parse.unquote, found.groups())
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return Answer(404, {"X-Error-Code": "RevisionNotFound"})
        if verb == "revision":
            return Answer(200, {}, json.dumps({"sha": commit}).encode())
        answer = (self.resolve if verb == "resolve" else self.tree)(request, self.commits[commit], path)
        answer = answer or Answer(404, {"X-Error-Code": "EntryNotFound"})
        # Some mirrors state it only where huggingface_hub looks for it.
        answer.headers["X-Repo-Commit"] = commit if request.method == "HEAD" else None
        return answer

    def resolve(self, request, files, path):
        if path in files and self.cdn:
            return Answer(302, {"Location": self.cdn.sign(files[path], self.signs_ranges and request.headers["Range"])})
        return content(request, files[path]) if path in files else None

    def tree(self, request, files, path):
        start = path and f"{path}/"
        if not (names := sorted(name for name in files if name.startswith(start))):
            return None
        names = [name for name in names if request.query["recursive"] == "true" or "/" not in name[len(start) :]]
        items = [{"type": "directory", "path": f"{start}folder", "oid": "0"}] + [
            {"type": "file", "path": name, "size": len(files[name]), "oid": hashlib.sha1(files[name]).hexdigest()}
            for name in names
        ]
        at = int(request.query.get("cursor", 0))
        end = at + self.page_size
        link = f'<{self.endpoint}{request.target.split("&")[0]}&cursor={end}>; rel="next"'
        return Answer(200, {"Link": link if items[end:] else None}, json.dumps(items[at:end]).encode())


def point_at(hub, home, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint)
    monkeypatch.setenv("HF_HOME", str(home))
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.delenv(name, raising=False)
