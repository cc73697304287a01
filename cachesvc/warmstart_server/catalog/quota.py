"""A limit on what one namespace stores, so that it cannot take the room of the others."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from warmstart_core.store.bucket import Bucket
from warmstart_core.util.errors import Reason
from warmstart_core.util.log import megabytes
from warmstart_server.catalog.locks import Locks
from warmstart_server.catalog.sizes import Sizes
from warmstart_server.security.access import RefusalError

_TRUST_SECONDS = 10  # other replicas write too
_UNKNOWN = (0, -math.inf)


class Quota:
    def __init__(
        self, bucket: Bucket, limit: int, of_weights: bool, free: Callable[[str, int, bool], object]
    ) -> None:
        """`free` removes that many bytes of a namespace, as far as retention may, and says what."""
        self._limit, self._of_weights, self._free = limit, of_weights, free
        self._sizes = Sizes(bucket, of_weights)
        self._locks, self._counting = Locks(), threading.Lock()
        self._stored: dict[str, tuple[int, float]] = {}  # and when that was listed
        self._arriving: Counter[str] = Counter()  # S3 lists an object only once it is whole

    def check(self, namespace: str, size: int) -> None:
        if self._limit:
            with self._locks.of(namespace):
                self._make_room(namespace, size)

    @contextmanager
    def holding(self, namespace: str, size: int) -> Iterator[None]:
        """Room for a write. Raises CacheError."""
        with self._locks.of(namespace):
            if self._limit and size:
                self._make_room(namespace, size)
            with self._counting:
                self._arriving[namespace] += size
        try:
            yield
        finally:
            with self._counting:
                self._arriving[namespace] -= size
                stored, listed = self._stored.get(namespace, _UNKNOWN)
                self._stored[namespace] = stored + size, listed

    def _make_room(self, namespace: str, size: int) -> None:
        stored, listed = self._stored.get(namespace, _UNKNOWN)
        is_recent = time.monotonic() - listed < _TRUST_SECONDS
        if is_recent and stored + self._arriving[namespace] + size <= self._limit:
            return
        if self._count(namespace, afresh=False) + size <= self._limit:
            return
        used, has_freed = self._count(namespace), size <= self._limit
        while has_freed and used + size > self._limit:  # a shared blob goes with its last user
            has_freed = bool(self._free(namespace, used + size - self._limit, self._of_weights))
            used = self._count(namespace)
        if used + size > self._limit:
            flag = "--weights-namespace-quota" if self._of_weights else "--namespace-quota"
            message = (
                f"the namespace {namespace} holds {megabytes(used)} that is pinned or in use, and "
                f"{megabytes(size)} more is past {flag}, {megabytes(self._limit)}"
            )
            raise RefusalError(413, Reason.LIMIT_EXCEEDED, message)

    def _count(self, namespace: str, afresh: bool = True) -> int:
        arriving = self._arriving[namespace]
        stored = self._sizes.count(namespace, afresh)
        with self._counting:
            ended = max(arriving - self._arriving[namespace], 0)  # the listing may have missed them
            self._stored[namespace] = stored + ended, time.monotonic()
        return stored + arriving
