"""Signed entries in the bucket, found through the index where there is one."""

import logging
import math
import threading
import uuid
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import cast

from warmstart_core.admin import Collection, Policy, Removal
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import RESTORED, Manifest, holds_weights
from warmstart_core.formats.report import now
from warmstart_core.store.bucket import Bucket, reaching
from warmstart_core.store.entries import BucketStore, having_graph
from warmstart_core.store.lease import take_lease
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import Readable
from warmstart_server.backends.redis import Shared
from warmstart_server.catalog.admin import Admin
from warmstart_server.catalog.changes import Changes, NotingBucket
from warmstart_server.catalog.index import Index
from warmstart_server.catalog.locks import Locks
from warmstart_server.catalog.quota import Quota
from warmstart_server.catalog.search import Search
from warmstart_server.metrics import Metrics
from warmstart_server.security.signing import Keyring

_ABSENT = (Reason.NO_ENTRY, Reason.QUARANTINED, Reason.NEWER_FORMAT)
_REJECTED = (Reason.UNTRUSTED, Reason.CORRUPT_ENTRY)

_log = logging.getLogger(__name__)


class Catalog:
    def __init__(
        self,
        bucket: Bucket,
        keyring: Keyring,
        redis: Shared | None,
        policy: Policy,
        quota: int,
        weights_quota: int,
        metrics: Metrics,
    ) -> None:
        self.changes, self._replica = Changes(redis), uuid.uuid4().hex
        self.bucket = bucket = cast(Bucket, NotingBucket(bucket, self.changes))
        self._index = Index(redis, keyring, metrics) if redis else None
        self._policy, self._metrics = policy, metrics
        self._one_collector = threading.Lock()  # only to save work
        self.admin = Admin(bucket, keyring, self._index, redis, self.changes)
        self.nearest = Search(bucket, self.admin).nearest
        self._compiled_quota = Quota(bucket, quota, False, self._free)
        self._weights_quota = Quota(bucket, weights_quota, True, self._free)
        metrics.unknown_key_entries.set_function(self.admin.unknown_signers)
        self._locks = Locks()
        self._warned: list[str] = []
        self.last_upload_failed = False

    def store(self, namespace: str) -> BucketStore:
        return self.admin.store(namespace)

    def quota_for(self, entry_id: str) -> Quota:
        return self._weights_quota if holds_weights(entry_id) else self._compiled_quota

    def probe(self) -> None:
        """Raises CacheError if the bucket cannot be read."""
        self.store("default").pointers.verified("0" * 64)

    def lookup(self, namespace: str, launch_key: str) -> Manifest:
        store = self.store(namespace)
        try:
            manifest = self._index.get(namespace, launch_key, store.decode) if self._index else None
            # Redis may have missed a quarantine or a removal, so that is asked of the bucket.
            if manifest and not store.verdicts.exist_for(manifest):
                self._metrics.lookups.labels("index").inc()
                return manifest
            manifest = store.lookup(launch_key)
        except CacheError as error:
            self._metrics.lookups.labels("absent" if error.reason in _ABSENT else "error").inc()
            if error.reason in _REJECTED:
                self._metrics.rejections.labels("store").inc()
                _log.warning("refusing %s/%s: %s", namespace, launch_key[:12], error)
            raise
        self._metrics.lookups.labels("store").inc()
        if self._index:
            self._index.refill(manifest)
        return manifest

    def find(self, namespace: str, graph_signature: str) -> Manifest:
        lookup = partial(self.lookup, namespace)
        if self._index and (launch_key := self._index.key_of_graph(namespace, graph_signature)):
            with suppress(CacheError):  # the bucket may know of a newer one
                return having_graph(graph_signature, launch_key, lookup)
        manifest = having_graph(
            graph_signature, self.store(namespace).key_of_graph(graph_signature), lookup
        )
        if self._index:
            self._index.put_graphs(manifest)
        return manifest

    def put_blob(
        self, namespace: str, entry_id: str, sha256: str, content: Readable, size: int
    ) -> None:
        with self.quota_for(entry_id).holding(namespace, size):
            try:
                self.store(namespace).put_blob(entry_id, sha256, content, size)
            except CacheError as error:
                if error.reason is Reason.CACHE_UNAVAILABLE:
                    self.last_upload_failed = True
                raise
            self.last_upload_failed = False

    def check_room(self, namespace: str, entry_id: str, size: int) -> None:
        """What an earlier try has uploaded is counted already."""
        with reaching(self.bucket):
            there = sum(one.size for one in self.bucket.list(layout.in_entry(namespace, entry_id)))
        self.quota_for(entry_id).check(namespace, max(size - there, 0))

    def note_progress(self, namespace: str, entry_id: str, note: bytes) -> None:
        store = self.store(namespace)
        growth = max(len(note) - len(store.progress(entry_id)), 0)
        with self.quota_for(entry_id).holding(namespace, growth):
            store.note_progress(entry_id, note)

    def commit(self, manifest: Manifest, holder: str | None) -> None:
        store = self.store(manifest.namespace)
        if holder:
            store.claim(holder, manifest.launch_key)
        with self._locks.of("commit", manifest.namespace, manifest.launch_key):
            self._commit(store, manifest)
        self._metrics.publishes.inc()
        if self._index:
            self._index.put(manifest)
            self._index.put_graphs(manifest)
            # Another replica's entry may have won, and have been indexed before ours.
            if store.pointers.current(manifest.launch_key) != manifest.id:
                self._index.drop(manifest.namespace, manifest.launch_key)

    def vouch(self, namespace: str, entry_id: str) -> None:
        """For the check that the entry's prewarm left to the first pod."""
        store = self.store(namespace)
        entry = store.manifest(entry_id)
        if entry.awaits_check and store.pointers.current(entry.launch_key) == entry_id:
            checks = sorted({*entry.checks, RESTORED})
            child = {"id": uuid.uuid4().hex, "parent": entry_id, "created": now()}
            self.commit(entry.marked(**child, checks=checks, awaits_check=False), None)

    def _commit(self, store: BucketStore, manifest: Manifest) -> None:
        try:
            store.commit(manifest)
        except CacheError as error:
            if error.reason in (Reason.QUARANTINED, Reason.UNTRUSTED):
                self.admin.collector.discard_upload(manifest.namespace, manifest.id)
            raise

    def lease(self, namespace: str, launch_key: str, publisher: str, seconds: float) -> bool:
        with self._locks.of("lease", namespace, launch_key):
            return self.store(namespace).lease(launch_key, publisher, seconds)

    def condemn(self, namespace: str, entry: Manifest, why: str) -> None:
        """For this namespace alone, wherever the entry is."""
        self.store(namespace).verdicts.condemn(entry, why)
        self._metrics.quarantines.inc()

    def quarantine_key(self, namespace: str, launch_key: str, why: str) -> None:
        self.store(namespace).quarantine_key(launch_key, why)
        self._metrics.quarantines.inc()

    def collect_in_turn(self, interval: float) -> None:
        """One replica keeps the turn for as long as it lives."""
        if take_lease(self.bucket, layout.RETENTION_LEASE, self._replica, 1.5 * interval):
            self.collect(Policy())
        else:  # or its last figures would stand beside the other's
            for gauge in self._metrics.of_the_store:
                gauge.set(math.nan)

    def collect(
        self, asked: Policy, dry_run: bool = False, namespace: str | None = None
    ) -> Collection:
        given = {name: value for name, value in asdict(asked).items() if value is not None}
        with self._one_collector:
            done = self.admin.collect(Policy(**asdict(self._policy) | given), dry_run, namespace)
        if dry_run:
            return done
        self._count(done.removed)
        if namespace is None:
            self._metrics.stored_entries.set(done.kept_entries)
            self._metrics.stored_bytes.set(done.kept_bytes)
            self._metrics.stored_weights_bytes.set(done.kept_weights_bytes)
        if done.warnings != self._warned:  # or every run would repeat them
            self._warned = done.warnings
            for warning in done.warnings:
                _log.warning("%s", warning)
        return done

    def _free(self, namespace: str, size: int, of_weights: bool) -> list[Removal]:
        self._count(removed := self.admin.collector.free(namespace, size, self._policy, of_weights))
        return removed

    def _count(self, removed: list[Removal]) -> None:
        for removal in removed:
            self._metrics.evictions.labels(removal.why).inc()
            _log.info("removed entry %s/%s: %s", removal.namespace, removal.id, removal.why)
