"""Which entry a launch key names. No order of writes lets a pod's entry hide a prewarm's.

Every publisher writes the key's pointer, and the last one wins. A prewarm also writes a pointer of
its own. An entry counts before that one only if its publisher had seen it, and was let past it.
"""

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import ENTRY_ID, Manifest
from warmstart_core.store.bucket import Bucket, reaching, read_word, write_small


class Pointers:
    def __init__(self, bucket: Bucket, namespace: str) -> None:
        self._bucket, self._namespace = bucket, namespace

    def current(self, launch_key: str) -> str | None:
        last = read_word(self._bucket, layout.pointer(self._namespace, launch_key))
        verified = self.verified(launch_key)
        if verified in (None, last):
            return last
        if last and ENTRY_ID.fullmatch(last):
            note = layout.in_entry(self._namespace, last, layout.SUCCEEDS)
            if read_word(self._bucket, note) == verified:
                return last
        return verified

    def verified(self, launch_key: str) -> str | None:
        return read_word(self._bucket, layout.verified_pointer(self._namespace, launch_key))

    def point_at(self, entry: Manifest, seen: str | None = None) -> None:
        """`seen` is what `verified` gave before the entry was found welcome."""
        if (entry.is_verified or entry.awaits_check) and not entry.parent:
            self._write(layout.verified_pointer(self._namespace, entry.launch_key), entry.id)
        elif seen:
            self._write(layout.in_entry(self._namespace, entry.id, layout.SUCCEEDS), seen)
        self._write(layout.pointer(self._namespace, entry.launch_key), entry.id)

    def remove(self, launch_key: str) -> None:
        with reaching(self._bucket):
            self._bucket.delete(layout.verified_pointer(self._namespace, launch_key))
            self._bucket.delete(layout.pointer(self._namespace, launch_key))

    def _write(self, name: str, entry_id: str) -> None:
        write_small(self._bucket, name, f"{entry_id}\n".encode())
