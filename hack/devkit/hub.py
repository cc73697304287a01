"""A model hub for tests and benchmarks, which the hub's own client can use too.

It needs only the standard library, so that a pod can run it: hub.py PORT MODEL FOLDER.
"""

import hashlib
import json
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

_MODEL = r"(?P<model>[^/]+/[^/]+)"
_INFO = re.compile(f"/api/models/{_MODEL}(/(?P<part>revision|tree)/(?P<revision>[^/]+))?")
_FILE = re.compile(f"(?P<cdn>/cdn)?/{_MODEL}/resolve/(?P<revision>[^/]+)/(?P<name>.+)")
_LARGE = (".safetensors", ".bin", ".pt", ".onnx")


@dataclass(frozen=True)
class _File:
    path: Path
    oid: str

    @staticmethod
    def of(path: Path) -> "_File":
        with path.open("rb") as file:
            if path.suffix in _LARGE:
                return _File(path, hashlib.file_digest(file, "sha256").hexdigest())
            content = file.read()
        return _File(path, hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest())

    def listed(self, name: str) -> dict[str, Any]:
        size = self.path.stat().st_size
        entry = {"type": "file", "path": name, "size": size, "oid": self.oid[:40]}
        large = {"lfs": {"oid": self.oid, "size": size, "pointerSize": 134}}
        return entry | (large if self.path.suffix in _LARGE else {})


class Hub(ThreadingHTTPServer):
    """Set `status` to answer everything with that, and `token` to gate every model."""

    tls = None
    page = 4  # of a listing
    request_queue_size = 128

    def __init__(self, port: int = 0, host: str = "127.0.0.1") -> None:
        super().__init__((host, port), _Handler)
        self.port, self.status, self.token = self.server_port, 0, ""
        self.url = f"http://127.0.0.1:{self.port}"
        self.revisions: dict[tuple[str, str], tuple[str, dict[str, _File]]] = {}
        # Given the method, the path and the range. It may wait, or give a status and headers.
        self.before: Callable[[str, str, str], tuple[int, dict[str, str]] | None] = lambda *_: None
        self.requests: list[str] = []
        self.sent: Counter[str] = Counter()  # bytes, by file
        self.tokens_at_the_cdn: list[str] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def publish(self, model: str, folder: Path, branch: str = "main") -> str:
        """Returns the commit. The files are served from where they are."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(folder)): _File.of(path) for path in paths}
        commit = hashlib.sha1(str({n: f.oid for n, f in files.items()}).encode()).hexdigest()
        self.revisions[model, commit] = self.revisions[model, branch] = (commit, files)
        return commit


class _Handler(BaseHTTPRequestHandler):
    server: Hub
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(self.path)
        route = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        shown = self.headers.get("Authorization", "")
        if path.startswith("/cdn/"):
            if self.path.partition("?range=")[2] not in ("", self.headers.get("Range")):
                return self._answer(403)
            hub.tokens_at_the_cdn += filter(None, [shown])
        elif hub.token and shown != f"Bearer {hub.token}":
            return self._answer(401, {"X-Error-Message": "Access to the model is restricted."})
        if instead := hub.before(self.command, self.path, self.headers.get("Range", "")):
            return self._answer(*instead)
        if hub.status:
            return self._answer(hub.status)
        found = route and hub.revisions.get((route["model"], unquote(route["revision"] or "main")))
        if not (route and found):
            return self._answer(404, {"X-Error-Code": "RepoNotFound"})
        if route.re is _FILE:
            return self._file(route, *found)
        return self._describe(route, *found)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _describe(self, route: re.Match[str], commit: str, files: dict[str, _File]) -> None:
        if route["part"] != "tree":
            siblings = [{"rfilename": name} for name in files]
            info = {"id": route["model"], "sha": commit, "siblings": siblings}
            return self._answer(200, {}, json.dumps(info).encode())
        first, headers = int(self.path.partition("cursor=")[2] or 0), {}
        is_recursive = "recursive=true" in self.path.lower()
        files = {name: files[name] for name in files if is_recursive or "/" not in name}
        if first + self.server.page < len(files):
            query = f"recursive={is_recursive}&cursor={first + self.server.page}"
            following = f"http://{self.headers['Host']}{route[0]}?{query}"
            headers["Link"] = f'<{following}>; rel="next"'
        page = [file.listed(name) for name, file in files.items()][first:][: self.server.page]
        return self._answer(200, headers, json.dumps(page).encode())

    def _file(self, route: re.Match[str], commit: str, files: dict[str, _File]) -> None:
        name, headers = unquote(route["name"]), {"X-Repo-Commit": commit}
        if not (file := files.get(name)):
            return self._answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        size, host = file.path.stat().st_size, self.headers["Host"]
        if file.path.suffix in _LARGE and not route["cdn"]:  # under another name, as a CDN is
            headers |= {"X-Linked-Etag": f'"{file.oid}"', "X-Linked-Size": str(size)}
            elsewhere = f"http://{host.replace('127.0.0.1', 'localhost')}/cdn{route[0]}"
            elsewhere += f"?range={self.headers.get('Range', '')}"  # the real one signs for it too
            return self._answer(302, headers | {"Location": elsewhere})
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        first, last = (int(wanted[1]), int(wanted[2] or size)) if wanted else (0, size)
        count = min(last + 1, size) - first
        if wanted:
            headers["Content-Range"] = f"bytes {first}-{first + count - 1}/{size}"
        headers |= {"ETag": f'"{file.oid}"', "Content-Length": str(count)}
        self._answer(HTTPStatus.PARTIAL_CONTENT if wanted else HTTPStatus.OK, headers)
        if self.command == "GET" and count:
            self.server.sent[name] += count
            with file.path.open("rb") as content, suppress(OSError):
                self.connection.sendfile(content, first, count)
        return None

    def _answer(
        self, status: int, headers: dict[str, str] | None = None, body: bytes = b""
    ) -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    served = Hub(int(sys.argv[1]), "")
    print(served.publish(sys.argv[2], Path(sys.argv[3])), flush=True)
    served.serve_forever()
