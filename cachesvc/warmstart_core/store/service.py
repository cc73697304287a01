"""A namespace's entries behind the cache service."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import urlencode

from warmstart_core.formats.manifest import MAX_MANIFEST_BYTES, Manifest
from warmstart_core.store import ANSWER_SECONDS, SEARCH_SECONDS, BlobUrls
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import Readable
from warmstart_core.util.records import from_json

HOLDER_HEADER = "Warmstart-Holder"
_COMMIT_SECONDS = 600  # the service checks each of up to 10,000 blobs


class ServiceStore:
    def __init__(
        self, client: HttpClient, namespace: str, answer_seconds: float = ANSWER_SECONDS
    ) -> None:
        self._client, self._base = client, f"namespaces/{namespace}"
        self._answer_seconds = answer_seconds

    def lookup(self, launch_key: str) -> Manifest:
        return self._manifest_at(f"keys/{launch_key}")

    def find(self, graph_signature: str) -> Manifest:
        return self._manifest_at(f"graphs/{graph_signature}")

    def nearest(self, inputs: dict[str, Any]) -> tuple[Manifest, int]:
        found = self._client.call("POST", f"{self._base}/nearest", inputs, SEARCH_SECONDS)
        return Manifest.decode(json.dumps(found).encode()), _number(found, "alike")

    def manifest(self, entry_id: str) -> Manifest:
        return self._manifest_at(f"entries/{entry_id}/manifest")

    def open_blob(
        self, entry_id: str, sha256: str, followers: Sequence[str] = ()
    ) -> AbstractContextManager[Readable]:
        query = f"?{urlencode({'then': followers}, doseq=True)}" if followers else ""
        return self._get(f"entries/{entry_id}/blobs/{sha256}{query}")

    def blob_urls(self, entry_id: str, digests: Sequence[str], afresh: bool) -> BlobUrls:
        path, asked = f"{self._base}/entries/{entry_id}/urls", {"blobs": digests, "afresh": afresh}
        try:
            return from_json(BlobUrls, self._client.call("POST", path, asked, ANSWER_SECONDS))
        except ValueError:
            raise CacheError(Reason.CACHE_UNAVAILABLE, "the service's URLs are malformed") from None

    def check_room(self, entry_id: str, size: int) -> None:
        path = f"{self._base}/entries/{entry_id}/room"
        self._client.call("PUT", path, {"size": size}, _COMMIT_SECONDS)

    def progress(self, entry_id: str) -> bytes:
        with self._get(f"entries/{entry_id}/progress") as content:
            return content.read(MAX_MANIFEST_BYTES)

    def note_progress(self, entry_id: str, note: bytes) -> None:
        self._client.put(f"{self._base}/entries/{entry_id}/progress", note, len(note))

    def put_blob(self, entry_id: str, sha256: str, content: Readable, size: int) -> None:
        self._client.put(f"{self._base}/entries/{entry_id}/blobs/{sha256}", content, size)

    def commit(self, manifest: Manifest) -> None:
        data = manifest.encode()
        self._client.put(
            f"{self._base}/entries/{manifest.id}/manifest", data, len(data), _COMMIT_SECONDS
        )

    def lease(self, launch_key: str, publisher: str, seconds: float) -> bool:
        path, asked = f"{self._base}/keys/{launch_key}/lease", {"publisher": publisher}
        answer = self._client.call("PUT", path, asked | {"seconds": seconds}, SEARCH_SECONDS)
        return bool(answer == {"granted": True})

    def quarantine(self, entry_id: str, why: str) -> None:
        data = why.encode()
        self._client.put(f"{self._base}/entries/{entry_id}/quarantine", data, len(data))

    def quarantine_key(self, launch_key: str, why: str) -> None:
        data = why.encode()
        self._client.put(f"{self._base}/keys/{launch_key}/quarantine", data, len(data))

    def rung(self, group_key: str) -> int:
        path = f"{self._base}/keys/{group_key}/rung"
        return _number(self._client.call("GET", path, None, ANSWER_SECONDS), "rung")

    def set_rung(self, group_key: str, rung: int) -> None:
        path = f"{self._base}/keys/{group_key}/rung"
        self._client.call("PUT", path, {"rung": rung}, ANSWER_SECONDS)

    def try_writing(self) -> None:
        self._client.put(f"{self._base}/probe", b"", 0)

    def send_report(self, report: bytes) -> None:
        self._client.put(f"{self._base}/reports", report, len(report))

    def _manifest_at(self, path: str) -> Manifest:
        with self._get(path) as content:
            return Manifest.decode(content.read(MAX_MANIFEST_BYTES + 1))

    def _get(self, path: str) -> AbstractContextManager[Readable]:
        return self._client.get(f"{self._base}/{path}", self._answer_seconds)


def _number(answer: object, name: str) -> int:
    value = answer.get(name) if isinstance(answer, dict) else None
    return value if isinstance(value, int) else 0
