"""The store as the service reads it: remembering what is dear to work out, and through surveys."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress

from cachetools import LRUCache, TTLCache, cached

from warmstart_core.admin.admins import BucketAdmin
from warmstart_core.admin.inventory import Found, Inventory, namespaces
from warmstart_core.admin.summaries import Facts
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.bucket import Bucket
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.loans import Homes, Loans
from warmstart_server.backends.redis import Shared
from warmstart_server.catalog.changes import Changes
from warmstart_server.catalog.index import Index
from warmstart_server.catalog.surveys import Surveys
from warmstart_server.security.signing import Keyring

_LARGE_BYTES, _DECODED_BYTES = 100_000, 16 << 20
_HOMES, _HOMES_SECONDS = 100_000, 10


@cached(
    LRUCache(_DECODED_BYTES, lambda manifest: len(manifest.encode())),
    condition=threading.Condition(),
)
def _decode_large(data: bytes) -> Manifest:
    return Manifest.decode(data)


class _Store(BucketStore):
    def __init__(
        self, bucket: Bucket, namespace: str, keyring: Keyring, homes: Callable[[str, str], Homes]
    ) -> None:
        super().__init__(bucket, namespace, keyring)
        self._homes = homes

    def decode(self, data: bytes) -> Manifest:
        """That of a large model's weights takes a tenth of a second, and crowds ask for it."""
        return _decode_large(data) if len(data) > _LARGE_BYTES else Manifest.decode(data)

    def homes(self, entry_id: str) -> Homes:
        with suppress(LookupError):
            return self._homes(self._namespace, entry_id)
        return {}


class Admin(BucketAdmin):
    def __init__(
        self,
        bucket: Bucket,
        keyring: Keyring,
        index: Index | None,
        redis: Shared | None,
        changes: Changes,
    ) -> None:
        super().__init__(bucket, keyring)
        self._keyring, self._index, self._is_counted = keyring, index, False
        self.surveys = Surveys(bucket, self.store, keyring, redis, changes)
        known: TTLCache[object, Homes] = TTLCache(_HOMES, _HOMES_SECONDS, getsizeof=len)
        self._homes = cached(known, condition=threading.Condition())(self._read_homes)

    def store(self, namespace: str) -> BucketStore:
        return _Store(self._bucket, namespace, self._keyring, self._homes)

    def forget(self, namespace: str, launch_key: str) -> None:
        if self._index:
            self._index.drop(namespace, launch_key)

    def inventory(self, namespace: str | None) -> Inventory:
        found = Inventory(namespace)
        for name in namespaces(self._bucket, namespace):
            found.add(self.surveys.take(name))
        return found

    def described(self, namespace: str, by_index: bool) -> list[tuple[Found, Facts]]:
        return [(row.entry, row.facts) for row in self.surveys.rows(namespace, by_index)]

    def catch_up(self) -> None:
        """So that no request has to wait for a survey."""
        for name in (names := namespaces(self._bucket)):
            self.surveys.rows(name, by_index=True)
        self.surveys.keep_only(names)
        self._is_counted = True

    def unknown_signers(self) -> float:
        return self.surveys.unknown_signers() if self._is_counted else math.nan

    def _read_homes(self, namespace: str, entry_id: str) -> Homes:
        """Raises if it has none, which is then not remembered: it may be about to."""
        if not (homes := Loans(self._bucket, namespace).homes(entry_id)):
            raise LookupError
        return homes
