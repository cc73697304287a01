"""The stored layout and its write order, the same in a folder and in S3. See docs/format.md."""

import io
import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from warmstart_agent.errors import CacheError, Reason, cause
from warmstart_agent.manifest import ENTRY_ID, MAX_MANIFEST_BYTES, Manifest
from warmstart_agent.store import Readable

# Long enough to outlast a rollout; short enough that an entry blamed by chance comes back.
QUARANTINE_SECONDS = 24 * 3600


class Bucket(Protocol):
    """Named objects. Methods raise FileNotFoundError for a missing one and OSError on trouble."""

    def open(self, name: str) -> AbstractContextManager[Readable]: ...

    def size(self, name: str) -> int: ...

    def put(self, name: str, content: Readable) -> None:
        """The object appears whole, or not at all if `content` raises."""


class BucketStore:
    def __init__(self, bucket: Bucket, namespace: str) -> None:
        self._bucket = bucket
        self._namespace = namespace

    def lookup(self, launch_key: str) -> Manifest:
        pointer = self._read(self._pointer(launch_key))
        if pointer is None:
            raise CacheError(Reason.NO_ENTRY, f"no entry for launch key {launch_key[:12]}")
        entry_id = pointer.decode(errors="replace").strip()
        if not ENTRY_ID.fullmatch(entry_id):
            raise CacheError(Reason.CORRUPT_ENTRY, "the launch key's pointer is malformed")
        self._refuse_quarantined(entry_id)
        manifest = self.manifest(entry_id)
        found = (manifest.namespace, manifest.launch_key, manifest.id)
        if found != (self._namespace, launch_key, entry_id):
            message = f"entry {entry_id} was stored for another namespace or launch key"
            raise CacheError(Reason.CORRUPT_ENTRY, message)
        return manifest

    def manifest(self, entry_id: str) -> Manifest:
        data = self._read(self._in_entry(entry_id, "manifest.json"))
        if data is None:
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry_id} has no manifest")
        return Manifest.decode(data)

    @contextmanager
    def open_blob(self, entry_id: str, sha256: str) -> Iterator[Readable]:
        with self._reaching_blob(sha256):
            opened = self._bucket.open(self._in_entry(entry_id, f"blobs/{sha256}"))
        with opened as content:
            yield content

    def put_blob(self, entry_id: str, sha256: str, content: Readable, size: int) -> None:
        with self._reaching():
            self._bucket.put(self._in_entry(entry_id, f"blobs/{sha256}"), content)

    def commit(self, manifest: Manifest) -> None:
        for blob in manifest.blobs:
            with self._reaching_blob(blob.sha256):
                size = self._bucket.size(self._in_entry(manifest.id, f"blobs/{blob.sha256}"))
            if size != blob.size:
                message = f"blob {blob.sha256[:12]} has {size} bytes, not {blob.size}"
                raise CacheError(Reason.CORRUPT_ENTRY, message)
        name, data = self._in_entry(manifest.id, "manifest.json"), manifest.encode()
        if self._read(name) not in (None, data):
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {manifest.id} exists and cannot change")
        self._write(name, data)
        self._write(self._pointer(manifest.launch_key), f"{manifest.id}\n".encode())

    def quarantine(self, entry_id: str, why: str) -> None:
        note = {"until": time.time() + QUARANTINE_SECONDS, "why": why}
        self._write(self._in_entry(entry_id, "quarantine.json"), json.dumps(note).encode())

    def probe(self) -> None:
        """Raises CacheError if the bucket cannot be read."""
        self._read(self._pointer("0" * 64))

    def _refuse_quarantined(self, entry_id: str) -> None:
        data = self._read(self._in_entry(entry_id, "quarantine.json"))
        if data is None:
            return
        try:
            note = json.loads(data)
            expired, why = note["until"] < time.time(), note["why"]
        except (ValueError, TypeError, KeyError):
            expired, why = False, "its note is unreadable"
        if not expired:
            raise CacheError(Reason.QUARANTINED, f"entry {entry_id} is quarantined: {why}")

    def _pointer(self, launch_key: str) -> str:
        return f"v1/{self._namespace}/keys/{launch_key}"

    def _in_entry(self, entry_id: str, name: str) -> str:
        return f"v1/{self._namespace}/entries/{entry_id}/{name}"

    def _read(self, name: str) -> bytes | None:
        with self._reaching():
            try:
                with self._bucket.open(name) as content:
                    return content.read(MAX_MANIFEST_BYTES + 1)
            except FileNotFoundError:
                return None

    def _write(self, name: str, data: bytes) -> None:
        with self._reaching():
            self._bucket.put(name, io.BytesIO(data))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot use {self._bucket}: {cause(error)}"
            raise CacheError(Reason.CACHE_UNAVAILABLE, message) from error

    @contextmanager
    def _reaching_blob(self, sha256: str) -> Iterator[None]:
        with self._reaching():
            try:
                yield
            except FileNotFoundError:
                raise CacheError(Reason.CORRUPT_ENTRY, f"blob {sha256[:12]} is missing") from None
