"""A namespace's entries in a bucket, and the order of writes. See docs/reference/format.md."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import ENTRY_ID, SHA256, Manifest
from warmstart_core.store.bucket import Bucket, reaching, read_small, write_small
from warmstart_core.store.nearest import nearest_key
from warmstart_core.util.deadline import thread_pool
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import Readable

# Long enough to outlast a rollout; short enough that an entry blamed by chance comes back.
QUARANTINE_SECONDS = 24 * 3600
_WRITERS = 8


class Signer(Protocol):
    def sign(self, manifest: Manifest) -> bytes: ...

    def check(self, manifest: Manifest, signature: bytes | None) -> None:
        """Raises CacheError unless one of our keys made the signature for this manifest."""


class BucketStore:
    def __init__(self, bucket: Bucket, namespace: str, signer: Signer | None = None) -> None:
        self._bucket, self._namespace, self._signer = bucket, namespace, signer

    def lookup(self, launch_key: str) -> Manifest:
        return self._current(launch_key)

    def _current(self, launch_key: str) -> Manifest:
        entry_id = self.pointed_at(launch_key)
        if entry_id is None:
            raise CacheError(Reason.NO_ENTRY, f"no entry for launch key {launch_key[:12]}")
        if not ENTRY_ID.fullmatch(entry_id):
            raise CacheError(Reason.CORRUPT_ENTRY, "the launch key's pointer is malformed")
        self.refuse_quarantined(entry_id)
        manifest = self.manifest(entry_id)
        if manifest.launch_key != launch_key:
            raise _misplaced(entry_id)
        return manifest

    def find(self, graph_signature: str) -> Manifest:
        return having_graph(graph_signature, self.key_of_graph(graph_signature), self.lookup)

    def nearest(self, inputs: dict[str, Any]) -> Manifest:
        def inputs_of(launch_key: str) -> dict[str, Any]:
            return self._current(launch_key).inputs  # not lookup, which may count as a use

        return self._current(nearest_key(self._bucket, self._namespace, inputs, inputs_of))

    def key_of_graph(self, graph_signature: str) -> str | None:
        """Only a hint, which the entry itself must bear out."""
        hint = read_small(self._bucket, layout.graph(self._namespace, graph_signature)) or b""
        launch_key = hint.decode(errors="replace").strip()
        return launch_key if SHA256.fullmatch(launch_key) else None

    def manifest(self, entry_id: str) -> Manifest:
        data = self._read(entry_id, layout.MANIFEST)
        if data is None:
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry_id} has no manifest")
        manifest = Manifest.decode(data)
        if (manifest.namespace, manifest.id) != (self._namespace, entry_id):
            raise _misplaced(entry_id)
        if self._signer:
            self._signer.check(manifest, self._read(entry_id, layout.MANIFEST_SIGNATURE))
        return manifest

    def blob_size(self, entry_id: str, sha256: str) -> int:
        with self._reaching_blob(sha256):
            return self._bucket.size(self._name(entry_id, layout.blob(sha256)))

    @contextmanager
    def open_blob(self, entry_id: str, sha256: str) -> Iterator[Readable]:
        with self._reaching_blob(sha256):
            opened = self._bucket.open(self._name(entry_id, layout.blob(sha256)))
        with opened as content:
            yield content

    def put_blob(self, entry_id: str, sha256: str, content: Readable, size: int) -> None:
        with reaching(self._bucket):
            self._bucket.put(self._name(entry_id, layout.blob(sha256)), content)

    def commit(self, manifest: Manifest) -> None:
        for blob in manifest.blobs:
            if (size := self.blob_size(manifest.id, blob.sha256)) != blob.size:
                message = f"blob {blob.sha256[:12]} has {size} bytes, not {blob.size}"
                raise CacheError(Reason.CORRUPT_ENTRY, message)
        data = manifest.encode()
        if self._read(manifest.id, layout.MANIFEST) not in (None, data):
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {manifest.id} exists and cannot change")
        if self._signer:
            self._write(manifest.id, layout.MANIFEST_SIGNATURE, self._signer.sign(manifest))
        self._write(manifest.id, layout.MANIFEST, data)
        self.point_at(manifest)
        names = {layout.graph(self._namespace, graph.signature) for graph in manifest.graphs}
        hint = f"{manifest.launch_key}\n".encode()
        with thread_pool(_WRITERS) as pool:  # a vision tower has dozens on each rank
            list(pool.map(lambda name: write_small(self._bucket, name, hint), names))

    def sign_anew(self, entry_id: str) -> bool:
        """Whether an older key had signed it. What none of our keys signed is never adopted."""
        assert self._signer
        signature = self._signer.sign(self.manifest(entry_id))
        if is_old := self._read(entry_id, layout.MANIFEST_SIGNATURE) != signature:
            self._write(entry_id, layout.MANIFEST_SIGNATURE, signature)
        return is_old

    def pointed_at(self, launch_key: str) -> str | None:
        pointer = read_small(self._bucket, layout.pointer(self._namespace, launch_key))
        return None if pointer is None else pointer.decode(errors="replace").strip()

    def point_at(self, manifest: Manifest) -> None:
        pointer = layout.pointer(self._namespace, manifest.launch_key)
        write_small(self._bucket, pointer, f"{manifest.id}\n".encode())

    def note_use(self, entry_id: str) -> None:
        self._write(entry_id, layout.USED, b"\n")

    def claim(self, holder: str, launch_key: str) -> None:
        write_small(self._bucket, layout.claim(self._namespace, holder, launch_key), b"\n")

    def quarantine(self, entry_id: str, why: str) -> None:
        note = {"until": time.time() + QUARANTINE_SECONDS, "why": why}
        self._write(entry_id, layout.QUARANTINE, json.dumps(note).encode())

    def try_writing(self) -> None:
        """As an entry's part, so that retention sweeps one that could not be removed."""
        entry_id = uuid.uuid4().hex
        self.note_use(entry_id)
        with reaching(self._bucket):
            self._bucket.delete(self._name(entry_id, layout.USED))

    def send_report(self, report: bytes) -> None:
        """Only a service has metrics to keep."""

    def refuse_quarantined(self, entry_id: str) -> None:
        data = self._read(entry_id, layout.QUARANTINE)
        if data is None:
            return
        try:
            note = json.loads(data)
            expired, why = note["until"] < time.time(), note["why"]
        except (ValueError, TypeError, KeyError, RecursionError):
            expired, why = False, "its note is unreadable"
        if not expired:
            raise CacheError(Reason.QUARANTINED, f"entry {entry_id} is quarantined: {why}")

    def _name(self, entry_id: str, part: str) -> str:
        return layout.in_entry(self._namespace, entry_id, part)

    def _read(self, entry_id: str, part: str) -> bytes | None:
        return read_small(self._bucket, self._name(entry_id, part))

    def _write(self, entry_id: str, part: str, data: bytes) -> None:
        write_small(self._bucket, self._name(entry_id, part), data)

    @contextmanager
    def _reaching_blob(self, sha256: str) -> Iterator[None]:
        with reaching(self._bucket):
            try:
                yield
            except FileNotFoundError:
                raise CacheError(Reason.CORRUPT_ENTRY, f"blob {sha256[:12]} is missing") from None


def having_graph(
    graph_signature: str, launch_key: str | None, lookup: Callable[[str], Manifest]
) -> Manifest:
    try:
        if launch_key and (manifest := lookup(launch_key)).has_graph(graph_signature):
            return manifest
    except CacheError as error:
        if error.reason is not Reason.QUARANTINED:
            raise
    raise CacheError(Reason.NO_ENTRY, f"no entry has the graph {graph_signature[:12]}")


def _misplaced(entry_id: str) -> CacheError:
    message = f"entry {entry_id} was stored for another namespace or launch key"
    return CacheError(Reason.CORRUPT_ENTRY, message)
