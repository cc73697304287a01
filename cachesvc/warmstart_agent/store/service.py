"""The client of the cache service."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import SplitResult

from warmstart_agent.errors import CacheError, Reason, cause
from warmstart_agent.manifest import MAX_MANIFEST_BYTES, Manifest
from warmstart_agent.store import CHUNK, Readable

# For one socket operation. Callers put a deadline on each whole step.
_SILENCE_SECONDS = 30


class ServiceStore:
    def __init__(self, url: SplitResult, namespace: str) -> None:
        self._url = url
        self._base = f"{url.path.rstrip('/')}/v1/namespaces/{namespace}"

    def lookup(self, launch_key: str) -> Manifest:
        with self._request("GET", f"keys/{launch_key}") as response:
            return Manifest.decode(response.read(MAX_MANIFEST_BYTES + 1))

    @contextmanager
    def open_blob(self, entry_id: str, sha256: str) -> Iterator[Readable]:
        with self._request("GET", f"entries/{entry_id}/blobs/{sha256}") as response:
            yield response

    def put_blob(self, entry_id: str, sha256: str, content: Readable, size: int) -> None:
        self._put(f"entries/{entry_id}/blobs/{sha256}", content, size)

    def commit(self, manifest: Manifest) -> None:
        data = manifest.encode()
        self._put(f"entries/{manifest.id}/manifest", data, len(data))

    def quarantine(self, entry_id: str, why: str) -> None:
        data = why.encode()
        self._put(f"entries/{entry_id}/quarantine", data, len(data))

    def _put(self, path: str, body: Readable | bytes, size: int) -> None:
        with self._request("PUT", path, body, size):
            pass

    @contextmanager
    def _request(
        self, method: str, path: str, body: Readable | bytes | None = None, size: int = 0
    ) -> Iterator[HTTPResponse]:
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        headers = {} if body is None else {"Content-Length": str(size)}
        with closing(connect(self._url.netloc, timeout=_SILENCE_SECONDS, blocksize=CHUNK)) as link:
            try:
                link.request(method, f"{self._base}/{path}", body, headers)
                response = link.getresponse()
                if response.status not in (200, 204):
                    raise self._refusal(response)
            except (OSError, HTTPException) as error:
                raise self._unavailable(cause(error)) from error
            try:
                yield response
            except (ConnectionError, TimeoutError, HTTPException) as error:
                # Any other OSError is the caller's own, such as a full disk.
                raise self._unavailable(cause(error)) from error

    def _refusal(self, response: HTTPResponse) -> CacheError:
        try:
            document = json.loads(response.read(CHUNK))
            return CacheError(Reason(document["reason"]), str(document["message"]))
        except (ValueError, TypeError, KeyError):
            return self._unavailable(f"it answered {response.status} {response.reason}")

    def _unavailable(self, why: str) -> CacheError:
        message = f"cannot use the cache service at {self._url.geturl()}: {why}"
        return CacheError(Reason.CACHE_UNAVAILABLE, message)
