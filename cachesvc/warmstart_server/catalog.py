"""Entries in the bucket, found through the index where there is one."""

from warmstart_agent.errors import CacheError, Reason
from warmstart_agent.manifest import Manifest
from warmstart_agent.store.bucket import Bucket, BucketStore
from warmstart_server.index import Index
from warmstart_server.metrics import Metrics


class Catalog:
    def __init__(self, bucket: Bucket, index: Index | None, metrics: Metrics) -> None:
        self._bucket, self._index, self._metrics = bucket, index, metrics

    def store(self, namespace: str) -> BucketStore:
        return BucketStore(self._bucket, namespace)

    def lookup(self, namespace: str, launch_key: str) -> Manifest:
        if self._index and (manifest := self._index.get(namespace, launch_key)):
            self._metrics.lookups.labels("index").inc()
            return manifest
        try:
            manifest = self.store(namespace).lookup(launch_key)
        except CacheError as error:
            absent = error.reason in (Reason.NO_ENTRY, Reason.QUARANTINED)
            self._metrics.lookups.labels("absent" if absent else "error").inc()
            raise
        self._metrics.lookups.labels("store").inc()
        if self._index:  # not over a newer entry that was published meanwhile
            self._index.put(manifest, replace=False)
        return manifest

    def commit(self, manifest: Manifest) -> None:
        self.store(manifest.namespace).commit(manifest)
        self._metrics.publishes.inc()
        if self._index:
            self._index.put(manifest, replace=True)

    def quarantine(self, namespace: str, entry_id: str, why: str) -> None:
        store = self.store(namespace)
        launch_key = store.manifest(entry_id).launch_key
        store.quarantine(entry_id, why)
        self._metrics.quarantines.inc()
        if self._index:
            self._index.drop(namespace, launch_key)
