"""Administering a store: with its bucket in hand, or through the service."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import TypeVar
from urllib.parse import urlencode

from warmstart_core.admin import Collection, Policy, Summary
from warmstart_core.admin.inventory import (
    READERS,
    Found,
    Inventory,
    find_entries,
    namespaces,
    take_inventory,
)
from warmstart_core.admin.retention import Collector
from warmstart_core.admin.summaries import (
    Facts,
    last_used_first,
    read_facts,
    summaries,
    with_its_key,
)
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
    def __init__(self, bucket: Bucket, signer: Signer | None = None) -> None:
        self._bucket, self._signer = bucket, signer
        self.collector = Collector(bucket, self.store, self.forget, self.inventory)

    def store(self, namespace: str) -> BucketStore:
        return BucketStore(self._bucket, namespace, self._signer)

    def forget(self, namespace: str, launch_key: str) -> None:
        """Only a service has an index to take it out of."""

    def inventory(self, namespace: str | None) -> Inventory:
        return take_inventory(self._bucket, namespace)

    def entries(
        self, namespace: str | None, prefix: str = "", by_index: bool = False
    ) -> list[Summary]:
        found = []
        for name in namespaces(self._bucket, namespace):
            pairs = self._beginning(name, prefix) if prefix else self.described(name, by_index)
            found += summaries(self._bucket, self.store(name), name, pairs)
        return last_used_first(found)

    def described(self, namespace: str, by_index: bool) -> list[tuple[Found, Facts]]:
        store, found = self.store(namespace), self.inventory(namespace).entries.values()
        with ThreadPoolExecutor(READERS) as pool:
            return list(pool.map(lambda entry: (entry, read_facts(store, entry)[0]), found))

    def _beginning(self, namespace: str, prefix: str) -> list[tuple[Found, Facts]]:
        is_hexadecimal, store = re.fullmatch("[0-9a-f]{1,32}", prefix), self.store(namespace)
        found = find_entries(self._bucket, namespace, prefix) if is_hexadecimal else []
        pairs = [(entry, read_facts(store, entry)[0]) for entry in found if not entry.only_lends]
        return [(with_its_key(store, *pair), pair[1]) for pair in pairs]

    def remove(self, namespace: str, entry_id: str) -> None:
        store = self.store(namespace)
        try:
            launch_key: str | None = store.manifest(entry_id).launch_key
        except CacheError:  # then only the pointers can tell
            entry = self.inventory(namespace).entries.get((namespace, entry_id))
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
        for place in self.inventory(namespace).entries:
            try:
                count += self.store(place[0]).sign_anew(place[1])
            except CacheError as error:
                if error.is_transient:
                    raise  # or the old key would be dropped too soon
        return count


class ServiceAdmin:
    def __init__(self, client: HttpClient) -> None:
        self._client = replace(client, headers={"Cache-Control": "no-cache"})

    def store(self, namespace: str) -> Store:
        return ServiceStore(self._client, namespace, _ANSWER_SECONDS)

    def entries(
        self, namespace: str | None, prefix: str = "", by_index: bool = False
    ) -> list[Summary]:
        path = _path(namespace, "entries?" + urlencode({"prefix": prefix, "by_index": by_index}))
        found = _read(_Listing, self._client.call("GET", path, None, _LISTING_SECONDS)).entries
        return [entry for entry in found if entry.id.startswith(prefix)]  # an older one gives all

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
