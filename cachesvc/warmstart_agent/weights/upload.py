"""Making an entry of weights from the files that a push has chosen."""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from warmstart_agent.weights.chunking import Chunker, Read
from warmstart_agent.weights.hub import Listed
from warmstart_agent.weights.progress import Progress
from warmstart_core.formats.manifest import Blob, Manifest, ModelFile
from warmstart_core.store import Store
from warmstart_core.util.deadline import Task, checkpoint
from warmstart_core.util.errors import CacheError
from warmstart_core.util.log import megabytes, say

_LOOK_SECONDS, _TELL_SECONDS = 0.05, 10
_BYTES_FOR_A_SECONDS_PAUSE = 100e9  # between two notes of progress, which grow with it


@dataclass
class Upload:
    store: Store
    files: list[Listed]
    shards: set[str]
    read: Read
    read_locally: Callable[[Listed, int, int], bytes | None]
    patiently: Callable[[Callable[[], Any]], Any]
    renew_turn: Callable[[], object]
    _done: int = 0

    def run(self, draft: Manifest, parent: Manifest | None, title: str) -> Manifest:
        blobs = self._unchanged(parent) if parent else {}
        draft = replace(draft, parent=parent.id if parent and blobs else "")
        new, total = [f for f in self.files if f.name not in blobs], sum(f.size for f in self.files)
        progress, wanted = Progress(self.store, draft.id), sum(file.size for file in new)
        progress.save()  # so that making room spares what is there
        self.patiently(partial(self.store.check_room, draft.id, wanted))
        earlier = f", of which an earlier push left {megabytes(progress.size)}"
        say(f"copying {megabytes(wanted)} of {title}{earlier if progress.size else ''}")
        put, read_back = partial(self._put, draft.id), partial(self._read_back, draft.id)
        self._done, keeping = 0, Task(partial(self._keep_up, progress, wanted))
        try:
            chunker = Chunker(self.read, put, self.shards, total, progress, read_back)
            blobs |= chunker.copy(new, self._count)
        except CacheError:
            progress.save()
            raise
        finally:
            keeping.cancel()
        files = [
            ModelFile(f.name, f.oid, [b.sha256 for b in blobs[f.name]], f.name in self.shards)
            for f in self.files
        ]
        every = list(dict.fromkeys(blob for file in files for blob in blobs[file.name]))
        entry = replace(draft, blobs=every, files=files)
        self.patiently(partial(self.store.commit, entry))
        say(f"entry {entry.id} has {title}, {megabytes(total)}")
        return entry

    def _count(self, size: int) -> None:
        self._done += size

    def _keep_up(self, progress: Progress, wanted: int) -> None:
        saved = told = time.monotonic()
        while True:
            time.sleep(_LOOK_SECONDS)
            checkpoint()
            if time.monotonic() - saved > progress.size / _BYTES_FOR_A_SECONDS_PAUSE:
                progress.save()
                saved = time.monotonic()
            if saved - told > _TELL_SECONDS:
                told = saved
                say(f"copied {megabytes(self._done)} of {megabytes(wanted)}")
                with suppress(CacheError):
                    self.renew_turn()

    def _put(self, entry_id: str, blob: Blob, content: Callable[[], io.BytesIO]) -> None:
        self.patiently(lambda: self.store.put_blob(entry_id, blob.sha256, content(), blob.size))

    def _read_back(self, entry_id: str, file: Listed, offset: int, size: int, sha256: str) -> bytes:
        if local := self.read_locally(file, offset, size):
            return local  # the commit checks that the blob is there
        with suppress(CacheError, OSError), self.store.open_blob(entry_id, sha256) as content:
            return content.read(size)
        return b""

    def _unchanged(self, parent: Manifest) -> dict[str, list[Blob]]:
        blobs = {blob.sha256: blob for blob in parent.blobs}
        known = {(file.oid, file.is_shard): file.chunks for file in parent.files}
        return {
            file.name: [blobs[chunk] for chunk in chunks]
            for file in self.files
            if (chunks := known.get((file.oid, file.name in self.shards)))
        }
