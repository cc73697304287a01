"""URLs by which pods read weights straight from the bucket, with no credentials of their own."""

import threading
from collections.abc import Callable, Sequence

from cachetools import TTLCache, cached

from warmstart_core.formats import layout
from warmstart_core.store import BlobUrls
from warmstart_core.store.bucket import reaching
from warmstart_core.store.entries import BucketStore
from warmstart_server.backends.s3 import S3Bucket

_VALID_SECONDS = 900
_KEPT, _KEPT_SECONDS = 20_000, 300  # a crowd asks for the same ones, and signing is not free


class Presigner:
    def __init__(self, bucket: S3Bucket, ca: str, store: Callable[[str], BucketStore]) -> None:
        self._bucket, self._ca, self._store = bucket, ca, store
        known: TTLCache[object, str] = TTLCache(_KEPT, _KEPT_SECONDS)
        self._url = cached(known, lock=threading.Lock())(bucket.presign)

    def urls(self, namespace: str, entry_id: str, digests: Sequence[str], afresh: bool) -> BlobUrls:
        """A URL dies with the session of our role, and a reader then asks afresh."""
        sign = self._bucket.presign if afresh else self._url
        homes = self._store(namespace).homes(entry_id)
        names = {
            one: layout.in_entry(namespace, homes.get(one, entry_id), layout.blob(one))
            for one in digests
        }
        with reaching(self._bucket):
            return BlobUrls({one: sign(names[one], _VALID_SECONDS) for one in names}, self._ca)
