"""Bringing one revision of a hub model into the cache."""

import io
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from warmstart_agent.engine.hub_models import HubModel, in_hub_cache
from warmstart_agent.weights.chunking import Chunker
from warmstart_agent.weights.hub import Hub, Listed
from warmstart_agent.weights.lookup import commit_of, find
from warmstart_agent.weights.selection import INDEX, Selection, indexed_files, select
from warmstart_core.formats.manifest import COMMIT, Blob, Manifest, ModelFile, new_weights_id
from warmstart_core.formats.report import now
from warmstart_core.formats.weights import of_commit, of_revision
from warmstart_core.store import Store
from warmstart_core.util.deadline import checkpoint
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import megabytes, say
from warmstart_core.util.retry import for_seconds, retrying

_LEASE_SECONDS, _PROGRESS_SECONDS, _LOOK_SECONDS = 60, 10, 1
_LONGEST_PAUSE_SECONDS = 15

T = TypeVar("T")


@dataclass
class Push:
    """After a failure, `commit` and `size` say as much as was found out."""

    store: Store
    namespace: str
    hub: Hub
    model: HubModel
    patience: float  # for each step whose trouble may pass
    download_dir: object = None  # vLLM's. What is there already is not read from the hub again.
    trusts_pods: bool = False  # or what a serving pod has published is copied again
    commit: str = ""
    size: int = 0

    def run(self) -> None:
        self._resolve()
        if entry := self._stored():
            say(f"{self._title} is there already")
        else:
            entry = self._upload_in_turn()
        self.size = _whole_size(entry)
        if self.model.revision != self.commit and self._known_commit() != self.commit:
            named = self._manifest(of_revision(self.model.name, self.model.revision))
            self._patiently(partial(self.store.commit, named))

    @property
    def _title(self) -> str:
        return f"{self.model.name} at commit {self.commit[:12]}"

    def _resolve(self) -> None:
        """If the cache has an answer to fall back on, nobody is kept waiting for the hub's."""
        if COMMIT.fullmatch(self.model.revision):
            self.commit = self.model.revision
            return
        try:
            self.commit = self.hub.resolve(self.model)
        except CacheError as error:
            self.commit = self._known_commit()
            if self.commit and (entry := self._stored()):
                self.size = _whole_size(entry)
                raise CacheError(error.reason, f"{error}; the cache keeps {self._title}") from None
            self.commit = self._patiently(partial(self.hub.resolve, self.model))

    def _known_commit(self) -> str:
        return self._if_there(partial(commit_of, self.store, self.model, self.trusts_pods)) or ""

    def _stored(self) -> Manifest | None:
        model = replace(self.model, revision=self.commit)
        return self._if_there(partial(find, self.store, model, self.trusts_pods))

    def _if_there(self, look: Callable[[], T]) -> T | None:
        try:
            return self._patiently(look)
        except CacheError as error:
            if error.is_transient or error.reason is Reason.ACCESS_DENIED:
                raise
            return None

    def _upload_in_turn(self) -> Manifest:
        with self._turn() as renew:
            if entry := self._stored():
                say(f"{self._title} has been copied by another push")
                return entry
            selection = self._select()
            self.size = sum(file.size for file in selection.files)
            draft = self._manifest(of_commit(self.model.name, self.commit))
            self._patiently(partial(self.store.check_room, draft.id, self.size))
            if parent := self._parent(draft):
                try:
                    return self._upload(draft, selection, parent, renew)
                except CacheError as error:
                    if error.reason is not Reason.CORRUPT_ENTRY:
                        raise
                    say(f"cannot build on entry {parent.id}: {error}")
            return self._upload(draft, selection, None, renew)

    @contextmanager
    def _turn(self) -> Iterator[Callable[[], object]]:
        key = digest(of_commit(self.model.name, self.commit))
        lease = partial(self.store.lease, key, uuid.uuid4().hex)
        if not self._patiently(partial(lease, _LEASE_SECONDS)):
            say(f"waiting for another push of {self._title}")
            while not self._patiently(partial(lease, _LEASE_SECONDS)):
                time.sleep(_LOOK_SECONDS)
                checkpoint()
        try:
            yield partial(lease, _LEASE_SECONDS)
        finally:
            with suppress(CacheError):
                lease(0)

    def _select(self) -> Selection:
        listed = self._patiently(partial(self.hub.files, self.model.name, self.commit))
        indexes = (self._read(file, 0, file.size) for file in listed if file.name == INDEX)
        selection = select(listed, next(map(indexed_files, indexes), ()))
        if not any(f.name.endswith((".safetensors", ".bin", ".pt")) for f in selection.files):
            message = "it has no weights in safetensors' or PyTorch's format"
            raise CacheError(Reason.UNSUPPORTED_COMMAND, message)
        return selection

    def _parent(self, draft: Manifest) -> Manifest | None:
        with suppress(CacheError):
            nearest, _ = self.store.nearest(draft.inputs)
            if nearest.files and (self.trusts_pods or not nearest.by_serving_pod):
                return nearest
        return None

    def _upload(
        self,
        draft: Manifest,
        selection: Selection,
        parent: Manifest | None,
        renew: Callable[[], object],
    ) -> Manifest:
        blobs = _unchanged(selection, parent) if parent else {}
        draft = replace(draft, parent=parent.id if parent and blobs else "")
        new = [file for file in selection.files if file.name not in blobs]
        wanted, done, told = sum(file.size for file in new), 0, time.monotonic()

        def put(blob: Blob, content: Callable[[], io.BytesIO]) -> None:
            self._patiently(
                lambda: self.store.put_blob(draft.id, blob.sha256, content(), blob.size)
            )

        def copied(size: int) -> None:
            nonlocal done, told
            done += size
            if time.monotonic() - told >= _PROGRESS_SECONDS:
                told = time.monotonic()
                say(f"copied {megabytes(done)} of {megabytes(wanted)}")
                with suppress(CacheError):
                    renew()

        say(f"copying {megabytes(wanted)} of {self._title}")
        blobs |= Chunker(self._read, put, selection.shards, self.size).copy(new, copied)
        files = [
            ModelFile(f.name, f.oid, [b.sha256 for b in blobs[f.name]], f.name in selection.shards)
            for f in selection.files
        ]
        every = list(dict.fromkeys(blob for file in files for blob in blobs[file.name]))
        entry = replace(
            draft, blobs=every, files=files, has_other_format=selection.has_other_format
        )
        self._patiently(partial(self.store.commit, entry))
        say(f"entry {entry.id} has {self._title}, {megabytes(self.size)}")
        return entry

    def _read(self, file: Listed, offset: int, size: int) -> bytes:
        with suppress(OSError):
            snapshot = in_hub_cache(replace(self.model, revision=self.commit), self.download_dir)
            with (snapshot / file.name).open("rb") as local:
                if os.fstat(local.fileno()).st_size == file.size:
                    return os.pread(local.fileno(), size, offset)
        place = (self.model.name, self.commit, file.name)
        return bytes(self._patiently(partial(self.hub.read, *place, offset, size)))

    def _manifest(self, inputs: dict[str, Any]) -> Manifest:
        place = (new_weights_id(), self.namespace, digest(inputs), inputs)
        return Manifest(*place, now(), [], [], [], {}, "", commit=self.commit)

    def _patiently(self, step: Callable[[], T]) -> T:
        def tell(error: CacheError) -> None:
            say(f"{error}; trying again for up to {self.patience:g} s")

        return retrying(step, for_seconds(self.patience), _LONGEST_PAUSE_SECONDS, tell)


def _unchanged(selection: Selection, parent: Manifest) -> dict[str, list[Blob]]:
    blobs = {blob.sha256: blob for blob in parent.blobs}
    known = {(file.oid, file.is_shard): file.chunks for file in parent.files}
    return {
        file.name: [blobs[chunk] for chunk in chunks]
        for file in selection.files
        if (chunks := known.get((file.oid, file.name in selection.shards)))
    }


def _whole_size(entry: Manifest) -> int:
    sizes = {blob.sha256: blob.size for blob in entry.blobs}
    return sum(sizes[chunk] for file in entry.files for chunk in file.chunks)
