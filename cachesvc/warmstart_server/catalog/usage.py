"""Noting in the bucket who used an entry, and when, without making them wait for it."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cachetools import TTLCache

from warmstart_core.admin.pins import read_pins
from warmstart_core.store.bucket import Bucket
from warmstart_core.store.entries import BucketStore
from warmstart_core.util.errors import CacheError

_WRITERS = 4
_BACKLOG = 1000  # while the bucket is down

_log = logging.getLogger(__name__)


class Usage:
    def __init__(self, bucket: Bucket, grace: float) -> None:
        self._bucket = bucket
        # A reader is safe for three quarters of the grace period at least.
        self._noted: TTLCache[tuple[str, ...], bool] = TTLCache(100_000, grace / 4)
        self._holders: TTLCache[str | None, str] = TTLCache(100_000, grace)
        self._lock = threading.Lock()
        self._writers = ThreadPoolExecutor(_WRITERS)
        self._room = threading.Semaphore(_BACKLOG)

    def note_use(self, namespace: str, entry_id: str) -> None:
        def write() -> bool:
            BucketStore(self._bucket, namespace).note_use(entry_id)
            return True

        self._soon((namespace, entry_id), write)

    def note_holder(self, namespace: str, holder: str, launch_key: str, is_vouched: bool) -> None:
        """Unless vouched for, a holder must be pinned, or claims could fill the bucket."""

        def write() -> bool:
            if allowed := is_vouched or any(holder == pin[1] for pin in read_pins(self._bucket)):
                BucketStore(self._bucket, namespace).claim(holder, launch_key)
            return allowed

        self._soon((namespace, holder, launch_key), write)

    def is_first_of(self, pod_uid: str | None, holder: str) -> bool:
        """A pod has one holder, and may look up its entry before the operator has pinned that."""
        with self._lock:
            return bool(pod_uid) and self._holders.setdefault(pod_uid, holder) == holder

    def _soon(self, what: tuple[str, ...], write: Callable[[], bool]) -> None:
        with self._lock:
            if what in self._noted or not self._room.acquire(blocking=False):
                return
            self._noted[what] = True
        self._writers.submit(self._write, what, write)

    def _write(self, what: tuple[str, ...], write: Callable[[], bool]) -> None:
        is_written = False
        try:
            is_written = write()
        except CacheError as error:
            _log.warning("could not note a use: %s", error)
        finally:
            self._room.release()
            if not is_written:  # the next use tries again
                with self._lock:
                    self._noted.pop(what, None)
