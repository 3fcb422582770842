"""A hub on loopback, with as much of its protocol as a download needs."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_API = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(/(?P<route>revision|tree)/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/(?P<route>resolve)/(?P<revision>[^/]+)/(?P<name>.+)")


class Hub(ThreadingHTTPServer):
    lists_commits = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.revisions = {}, {}

    def push(self, repo, folder=None, files=(), branch="main"):
        """Returns the commit."""
        found = (each for each in Path(folder).rglob("*") if each.is_file()) if folder else ()
        files = {str(each.relative_to(folder)): each.read_bytes() for each in found} | dict(files)
        commit = hashlib.sha1(repr((repo, len(self.commits))).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions |= {(repo, branch): commit, (repo, commit): commit}
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        if not (asked := _API.fullmatch(path) or _FILE.fullmatch(path)):
            return self._send(404, b"")
        repo, revision = asked["repo"], unquote(asked["revision"] or "main")
        if not (commit := self.server.revisions.get((repo, revision))):
            is_known = (repo, "main") in self.server.revisions
            return self._send(404, b"", {"X-Error-Code": "RevisionNotFound" if is_known else "RepoNotFound"})
        files = self.server.commits[commit]
        if asked["route"] == "resolve":
            content = files[unquote(asked["name"])]
            return self._send(200, content, {"X-Repo-Commit": commit, "ETag": _id_of(content)})
        if asked["route"] != "tree":
            return self._send(200, json.dumps({"id": repo, "sha": commit}).encode())
        if revision == commit and not self.server.lists_commits:
            return self._send(404, b"")
        tree = [
            {"type": "file", "path": n, "size": len(each), "oid": _id_of(each)} for n, each in files.items()
        ]
        return self._send(200, json.dumps(tree).encode())

    do_HEAD = do_GET

    def _send(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def _id_of(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def local_hub(monkeypatch, cache):
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{hub.server_port}"
        for name, value in {
            "constants.ENDPOINT": url,
            "hf_api.api.endpoint": url,
            "constants.HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "constants.HF_HUB_CACHE": str(cache / "first node"),
            "constants.HF_HUB_OFFLINE": False,
            "utils._cache_assets.HF_ASSETS_CACHE": cache / "assets",
        }.items():
            monkeypatch.setattr(f"huggingface_hub.{name}", value)
        hub.use_another_node = lambda: monkeypatch.setattr(
            "huggingface_hub.constants.HF_HUB_CACHE", str(cache / "second node")
        )
        hub.go_out_of_reach = lambda: monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        try:
            yield hub
        finally:
            hub.shutdown()
