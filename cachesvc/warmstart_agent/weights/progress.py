"""What a push has uploaded so far, noted in its entry so that the next can go on from there.

Anyone who may publish can write that note. So it only says where to look: each chunk is read back,
and each whole file must still have the hub's digest.
"""

import json
from contextlib import suppress

from warmstart_agent.weights.hub import Listed
from warmstart_core.formats.manifest import SHA256
from warmstart_core.store import Store
from warmstart_core.util.errors import CacheError
from warmstart_core.util.records import from_json


class Progress:
    def __init__(self, store: Store, entry_id: str) -> None:
        self._store, self._entry_id = store, entry_id
        self._chunks: dict[str, str] = {}
        with suppress(CacheError, ValueError):
            noted = json.loads(store.progress(entry_id))
            found = from_json(dict[str, str], noted)
            self._chunks = {span: one for span, one in found.items() if SHA256.fullmatch(one)}
        self._saved = 0

    @property
    def size(self) -> int:
        sizes = (span.rpartition(" ")[2] for span in self._chunks)
        return sum(int(size) for size in sizes if size.isdecimal())

    def digest_of(self, file: Listed, offset: int, size: int) -> str:
        return self._chunks.get(f"{file.oid} {offset} {size}", "")

    def add(self, file: Listed, offset: int, size: int, sha256: str) -> None:
        self._chunks[f"{file.oid} {offset} {size}"] = sha256

    def save(self) -> None:
        if len(chunks := self._chunks.copy()) != self._saved:
            with suppress(CacheError):  # as from an older service
                self._store.note_progress(self._entry_id, json.dumps(chunks).encode())
                self._saved = len(chunks)
