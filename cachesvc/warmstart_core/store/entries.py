"""A namespace's entries in a bucket, and the order of writes. See docs/reference/format.md."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from warmstart_core import legacy
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import ENTRY_ID, SHA256, Blob, Manifest, holds_weights
from warmstart_core.formats.weights import of_commit
from warmstart_core.store import BlobUrls
from warmstart_core.store.bucket import Bucket, reaching, read_small, read_word, write_small
from warmstart_core.store.lease import take_lease
from warmstart_core.store.loans import Homes, Loans
from warmstart_core.store.nearest import nearest_key, newest_keys
from warmstart_core.store.pointers import Pointers
from warmstart_core.store.verdicts import Verdicts
from warmstart_core.util.deadline import thread_pool
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import Readable

_WRITERS = 8

T = TypeVar("T")


class Signer(Protocol):
    def sign(self, manifest: Manifest) -> bytes: ...

    def check(self, manifest: Manifest, signature: bytes | None) -> None:
        """Raises CacheError unless one of our keys made the signature for this manifest."""


class BucketStore:
    def __init__(self, bucket: Bucket, namespace: str, signer: Signer | None = None) -> None:
        self._bucket, self._namespace, self._signer = bucket, namespace, signer
        self.pointers, self.verdicts = Pointers(bucket, namespace), Verdicts(bucket, namespace)
        self.loans = Loans(bucket, namespace)

    def lookup(self, launch_key: str) -> Manifest:
        return self._current(launch_key)

    def _current(self, launch_key: str) -> Manifest:
        manifest = self.named_by(launch_key)
        self.refuse_quarantined(manifest)
        return manifest

    def named_by(self, launch_key: str) -> Manifest:
        """Quarantined or not."""
        entry_id = self.pointers.current(launch_key)
        if entry_id is None:
            self.verdicts.check_open(launch_key)
            gone = read_word(self._bucket, layout.expiry(self._namespace, launch_key))
            absent = f"no entry for launch key {launch_key[:12]}"
            raise CacheError(Reason.NO_ENTRY, f"{absent} ({gone[:200]})" if gone else absent)
        if not ENTRY_ID.fullmatch(entry_id):
            raise CacheError(Reason.CORRUPT_ENTRY, "the launch key's pointer is malformed")
        manifest = self.manifest(entry_id)
        if manifest.launch_key != launch_key:
            raise _misplaced(entry_id)
        return manifest

    def find(self, graph_signature: str) -> Manifest:
        return having_graph(graph_signature, self.key_of_graph(graph_signature), self.lookup)

    def nearest(self, inputs: dict[str, Any]) -> tuple[Manifest, int]:
        def inputs_of(launch_key: str) -> dict[str, Any]:
            return self._current(launch_key).inputs  # not lookup, which may count as a use

        candidates = newest_keys(self._bucket, self._namespace, lambda key, _: inputs_of(key))
        launch_key, alike = nearest_key(self._namespace, inputs, candidates)
        return self._current(launch_key), alike

    def key_of_graph(self, graph_signature: str) -> str | None:
        """Only a hint, which the entry itself must bear out."""
        launch_key = read_word(self._bucket, layout.graph(self._namespace, graph_signature)) or ""
        return launch_key if SHA256.fullmatch(launch_key) else None

    def manifest(self, entry_id: str) -> Manifest:
        data = self._read(entry_id, layout.MANIFEST)
        if data is None:
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry_id} has no manifest")
        manifest = self.decode(data)
        if (manifest.namespace, manifest.id) != (self._namespace, entry_id):
            raise _misplaced(entry_id)
        if self._signer:
            self._signer.check(manifest, self._read(entry_id, layout.MANIFEST_SIGNATURE))
        return manifest

    def decode(self, data: bytes) -> Manifest:
        return Manifest.decode(data)

    def homes(self, entry_id: str) -> Homes:
        return self.loans.homes(entry_id)

    def blob_size(self, entry_id: str, sha256: str) -> int:
        return self._at_home(entry_id, sha256, self._bucket.size)

    def _at_home(self, entry_id: str, sha256: str, use: Callable[[str], T]) -> T:
        with self._reaching_blob(sha256):
            try:
                return use(self._name(entry_id, layout.blob(sha256)))
            except FileNotFoundError:
                if not (home := self.homes(entry_id).get(sha256)):
                    raise
                return use(self._name(home, layout.blob(sha256)))

    @contextmanager
    def open_blob(
        self, entry_id: str, sha256: str, followers: Sequence[str] = ()
    ) -> Iterator[Readable]:
        with self._at_home(entry_id, sha256, self._bucket.open) as content:
            yield content

    def blob_urls(self, entry_id: str, digests: Sequence[str], afresh: bool) -> BlobUrls:
        return BlobUrls()

    def check_room(self, entry_id: str, size: int) -> None:
        """Only a service has quotas."""

    def progress(self, entry_id: str) -> bytes:
        return self._read(entry_id, layout.PROGRESS) or b""

    def note_progress(self, entry_id: str, note: bytes) -> None:
        self._write(entry_id, layout.PROGRESS, note)

    def put_blob(self, entry_id: str, sha256: str, content: Readable, size: int) -> None:
        with reaching(self._bucket):
            self._bucket.put(self._name(entry_id, layout.blob(sha256)), content)

    def commit(self, manifest: Manifest) -> None:
        Manifest.decode(manifest.encode())  # or it would publish what nobody can read
        seen = self.pointers.verified(manifest.launch_key)  # first: a later one must win
        self._check_welcome(manifest)
        homes = self._take_from_parent(manifest)
        with thread_pool(_WRITERS) as pool:  # weights have thousands
            list(pool.map(partial(self._check_size, manifest.id, homes), manifest.blobs))
        data = manifest.encode()
        if self._read(manifest.id, layout.MANIFEST) not in (None, data):
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {manifest.id} exists and cannot change")
        if self._signer:
            self._write(manifest.id, layout.MANIFEST_SIGNATURE, self._signer.sign(manifest))
        self._write(manifest.id, layout.MANIFEST, data)
        self.pointers.point_at(manifest, seen)
        if holds_weights(manifest.id):
            with reaching(self._bucket):
                self._bucket.delete(self._name(manifest.id, layout.PROGRESS))
        if manifest.is_verified and not manifest.parent:
            self.verdicts.reopen(manifest.launch_key)
        names = {layout.graph(self._namespace, signature) for signature in manifest.signatures}
        hint = f"{manifest.launch_key}\n".encode()
        with thread_pool(_WRITERS) as pool:  # a vision tower has dozens on each rank
            list(pool.map(lambda name: write_small(self._bucket, name, hint), names))

    def _check_size(self, entry_id: str, homes: Homes, blob: Blob) -> None:
        if (size := self.blob_size(homes.get(blob.sha256, entry_id), blob.sha256)) != blob.size:
            message = f"blob {blob.sha256[:12]} has {size} bytes, not {blob.size}"
            raise CacheError(Reason.CORRUPT_ENTRY, message)

    def _take_from_parent(self, manifest: Manifest) -> Homes:
        """The blobs that were not uploaded. Those that cannot be linked are borrowed."""
        if not manifest.parent:
            return {}
        folder, parents, homes = self._name(manifest.id, ""), self.loans.homes(manifest.parent), {}
        with reaching(self._bucket):
            present = {one.name.removeprefix(folder) for one in self._bucket.list(folder)}
            lacking = [
                one.sha256 for one in manifest.blobs if layout.blob(one.sha256) not in present
            ]
            for sha256 in dict.fromkeys(lacking):
                home, part = parents.get(sha256, manifest.parent), layout.blob(sha256)
                if not self._bucket.link(self._name(home, part), folder + part):
                    homes[sha256] = home
        is_addition = lacking and not holds_weights(manifest.id)  # whose parent is another commit's
        if is_addition and self.pointers.current(manifest.launch_key) not in (
            manifest.parent,
            manifest.id,
        ):
            message = f"entry {manifest.parent} was replaced while it was being added to"
            raise CacheError(Reason.NO_ENTRY, message)
        if homes and self._read(manifest.id, layout.MANIFEST) is None:  # or it cannot change
            self.loans.borrow(manifest.id, homes)
        return homes

    def _check_welcome(self, manifest: Manifest) -> None:
        if manifest.by_serving_pod:
            self.check_open_to_pods(manifest.launch_key, manifest.id)
        self.verdicts.check(manifest)
        current = None if manifest.is_verified else if_there(self._current, manifest.launch_key)
        if current and current.id not in (manifest.id, manifest.parent, manifest.repairs):
            check_replaceable(current)

    def check_open_to_pods(self, launch_key: str, entry_id: str = "") -> None:
        """A serving pod may have been taken over, so not even a verdict of its own opens a key."""
        current = if_there(self.named_by, launch_key)
        if current is None or current.id == entry_id:
            return
        if holds_weights(current.id):
            inputs = of_commit(current.model or "", current.commit)
            if self.pointers.current(digest(inputs)):  # or it names a commit that has gone
                message = f"a serving pod cannot replace entry {current.id}, which is of weights"
                raise CacheError(Reason.UNTRUSTED, message)
        elif current.is_prewarmed:
            message = f"a serving pod cannot change entry {current.id}, since a prewarm made it"
            raise CacheError(Reason.UNTRUSTED, message)

    def lease(self, launch_key: str, publisher: str, seconds: float) -> bool:
        if seconds:
            self.verdicts.check_open(launch_key)
        name = layout.lease(self._namespace, launch_key)
        return take_lease(self._bucket, name, publisher, seconds)

    def sign_anew(self, entry_id: str) -> bool:
        """Whether an older key had signed it. What none of our keys signed is never adopted."""
        assert self._signer
        signature = self._signer.sign(self.manifest(entry_id))
        if is_old := self._read(entry_id, layout.MANIFEST_SIGNATURE) != signature:
            self._write(entry_id, layout.MANIFEST_SIGNATURE, signature)
        return is_old

    def note_use(self, entry_id: str) -> None:
        """A reader may go on after its entry was removed, and must leave nothing behind."""
        with reaching(self._bucket), suppress(FileNotFoundError):
            self._bucket.size(self._name(entry_id, layout.MANIFEST))
            self._write(entry_id, layout.USED, b"\n")

    def claim(self, holder: str, launch_key: str) -> None:
        write_small(self._bucket, layout.claim(self._namespace, holder, launch_key), b"\n")

    def quarantine(self, entry_id: str, why: str) -> None:
        self.verdicts.condemn(self.manifest(entry_id), why)

    def quarantine_key(self, launch_key: str, why: str) -> None:
        self.verdicts.close(launch_key, why)

    def rung(self, group_key: str) -> int:
        return self.verdicts.rung(group_key)

    def set_rung(self, group_key: str, rung: int) -> None:
        self.verdicts.set_rung(group_key, rung)

    def try_writing(self) -> None:
        """As an entry's part, so that retention sweeps one that could not be removed."""
        entry_id = uuid.uuid4().hex
        self._write(entry_id, layout.USED, b"\n")
        with reaching(self._bucket):
            self._bucket.delete(self._name(entry_id, layout.USED))

    def send_report(self, report: bytes) -> None:
        """Only a service has metrics to keep."""

    def refuse_quarantined(self, entry: Manifest) -> None:
        self.verdicts.check(entry)
        if why := legacy.quarantined_for(self._read(entry.id, legacy.QUARANTINE_NOTE)):
            raise CacheError(Reason.QUARANTINED, f"entry {entry.id} is quarantined: {why}")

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


def check_replaceable(current: Manifest) -> None:
    """By an entry that no prewarm has verified."""
    if current.is_protected:
        message = f"only a prewarm can replace entry {current.id}, since one has verified it"
        raise CacheError(Reason.UNTRUSTED, message)


def check_not_a_pods(entry: Manifest) -> None:
    """For a prewarm, whose token may do more than that of whoever published the entry."""
    if entry.by_serving_pod:
        message = f"a serving pod published entry {entry.id}, and a prewarm runs none of those"
        raise CacheError(Reason.UNVERIFIED, message)


def if_there(get: Callable[[str], Manifest], name: str) -> Manifest | None:
    """Only trouble that may pass is raised."""
    try:
        return get(name)
    except CacheError as error:
        if error.is_transient:
            raise
        return None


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
