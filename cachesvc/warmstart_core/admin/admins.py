"""Administering a store: with its bucket in hand, or through the service."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import TypeVar

from warmstart_core.admin import Collection, Policy, State, Summary
from warmstart_core.admin.inventory import READERS, Found, take_inventory
from warmstart_core.admin.retention import Collector
from warmstart_core.formats.key_diff import traits
from warmstart_core.formats.manifest import Manifest, holds_weights
from warmstart_core.store import Store
from warmstart_core.store.bucket import Bucket
from warmstart_core.store.entries import BucketStore, Signer
from warmstart_core.store.http import HttpClient
from warmstart_core.store.service import ServiceStore
from warmstart_core.util.errors import CacheError, CommandError, Reason
from warmstart_core.util.records import from_json

_LISTING_SECONDS = 3600  # the service goes through its whole store before it answers
_ANSWER_SECONDS = 60

T = TypeVar("T")


class BucketAdmin:
    def __init__(
        self,
        bucket: Bucket,
        signer: Signer | None = None,
        forget: Callable[[str, str], None] = lambda *_: None,
    ) -> None:
        self._bucket, self._signer = bucket, signer
        self.collector = Collector(bucket, self.store, forget)

    def store(self, namespace: str) -> BucketStore:
        return BucketStore(self._bucket, namespace, self._signer)

    def entries(self, namespace: str | None) -> list[Summary]:
        found = (
            e for e in take_inventory(self._bucket, namespace).entries.values() if not e.is_empty
        )
        with ThreadPoolExecutor(READERS) as pool:
            return list(pool.map(self._summary, sorted(found, key=lambda e: -e.last_used)))

    def remove(self, namespace: str, entry_id: str) -> None:
        store = self.store(namespace)
        try:
            launch_key: str | None = store.manifest(entry_id).launch_key
        except CacheError:  # then only the pointers can tell
            entry = take_inventory(self._bucket, namespace).entries.get((namespace, entry_id))
            if entry is None or entry.is_empty:
                raise CacheError(Reason.NO_ENTRY, f"there is no entry {entry_id}") from None
            launch_key = entry.launch_key
        if launch_key:
            self.collector.unlink(namespace, launch_key, entry_id)
        self.collector.delete(namespace, entry_id)
        if launch_key:  # last, since a full disk has room only now
            store.verdicts.note_removal(launch_key)

    def collect(self, policy: Policy, dry_run: bool, namespace: str | None = None) -> Collection:
        return self.collector.collect(policy, dry_run, namespace)

    def sign_again(self, namespace: str | None) -> int:
        if self._signer is None:
            raise CommandError("only a cache service signs entries: name one with --cache")
        count = 0
        for place in take_inventory(self._bucket, namespace).entries:
            try:
                count += self.store(place[0]).sign_anew(place[1])
            except CacheError as error:
                if error.is_transient:
                    raise  # or the old key would be dropped too soon
        return count

    def _summary(self, entry: Found) -> Summary:
        state = State.CURRENT if entry.launch_key else State.SUPERSEDED
        used = datetime.fromtimestamp(entry.last_used, UTC).isoformat(timespec="seconds")
        summary = Summary(
            entry.namespace, entry.id, state, entry.pinned, entry.size, used, entry.launch_key
        )
        if holds_weights(entry.id):
            summary = replace(summary, holds="weights")
        if not entry.published and not entry.launch_key:
            return replace(summary, state=State.INCOMPLETE)
        try:
            store = self.store(entry.namespace)
            manifest = store.manifest(entry.id)
            summary = replace(
                summary,
                launch_key=manifest.launch_key,
                model=manifest.model,
                created=manifest.created,
                traits=_traits(manifest),
                holds=str(manifest.inputs.get("holds", summary.holds)),
            )
            store.refuse_quarantined(manifest)
        except CacheError as error:
            if error.reason is Reason.CACHE_UNAVAILABLE:
                raise
            state = State.QUARANTINED if error.reason is Reason.QUARANTINED else State.UNREADABLE
            return replace(summary, state=state, message=str(error))
        return summary


def _traits(manifest: Manifest) -> dict[str, str]:
    if not manifest.commit:
        return traits(manifest.inputs)
    revision = manifest.inputs.get("revision")
    return ({"revision": str(revision)} if revision else {}) | {"commit": manifest.commit}


class ServiceAdmin:
    def __init__(self, client: HttpClient) -> None:
        self._client = replace(client, headers={"Cache-Control": "no-cache"})

    def store(self, namespace: str) -> Store:
        return ServiceStore(self._client, namespace, _ANSWER_SECONDS)

    def entries(self, namespace: str | None) -> list[Summary]:
        answer = self._client.call("GET", _path(namespace, "entries"), None, _LISTING_SECONDS)
        return _read(_Listing, answer).entries

    def remove(self, namespace: str, entry_id: str) -> None:
        path = f"namespaces/{namespace}/entries/{entry_id}"
        self._client.call("DELETE", path, None, _LISTING_SECONDS)

    def collect(self, policy: Policy, dry_run: bool, namespace: str | None = None) -> Collection:
        asked = asdict(policy) | {"dry_run": dry_run}
        answer = self._client.call("POST", _path(namespace, "gc"), asked, _LISTING_SECONDS)
        return _read(Collection, answer)

    def sign_again(self, namespace: str | None) -> int:
        answer = self._client.call("POST", _path(namespace, "signatures"), None, _LISTING_SECONDS)
        return _read(_Signed, answer).signed_anew


def _path(namespace: str | None, route: str) -> str:
    return f"namespaces/{namespace}/{route}" if namespace else route


@dataclass
class _Signed:
    signed_anew: int


@dataclass
class _Listing:
    entries: list[Summary]


def _read(record: type[T], answer: object) -> T:
    try:
        return from_json(record, answer)
    except ValueError:
        raise CacheError(Reason.CACHE_UNAVAILABLE, "the answer is not a cache service's") from None
