"""What a namespace sees: its own entries, and behind them those of the shared namespaces.

Weights are never shared: a namespace's own token must have been given them by the hub.
"""

import threading
from collections.abc import Callable, Iterator

from cachetools import TTLCache, cached

from warmstart_core.formats.key_diff import Inputs, distance
from warmstart_core.formats.manifest import Manifest, holds_weights
from warmstart_core.store.entries import if_there
from warmstart_core.util.errors import CacheError, Reason
from warmstart_server.catalog import Catalog

_HOMES, _HOME_SECONDS = 4096, 60


class Sharing:
    def __init__(self, catalog: Catalog, namespaces: list[str]) -> None:
        self._catalog, self.namespaces = catalog, namespaces
        known: TTLCache[object, str] = TTLCache(_HOMES, _HOME_SECONDS)
        self.home_of = cached(known, lock=threading.Lock())(self._home_of)

    def lookup(self, namespace: str, launch_key: str) -> Manifest:
        return self._first(namespace, lambda place: self._catalog.lookup(place, launch_key))

    def find(self, namespace: str, graph_signature: str) -> Manifest:
        return self._first(namespace, lambda place: self._catalog.find(place, graph_signature))

    def nearest(self, namespace: str, inputs: Inputs) -> tuple[Manifest, int]:
        found, errors = [], []
        for place in [namespace, *(() if "holds" in inputs else self._others(namespace))]:
            try:
                found.append(self._catalog.nearest(place, inputs))
            except CacheError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return min(found, key=lambda one: distance(one[0].inputs, inputs))

    def has_entry(self, namespace: str, launch_key: str) -> bool:
        """As a pod would find it, but without counting as a look-up."""

        def seen_from(name: str) -> Manifest:
            return self._first(name, lambda place: self._catalog.store(place).lookup(launch_key))

        return if_there(seen_from, namespace) is not None

    def quarantine(self, namespace: str, entry_id: str, why: str, by_serving_pod: bool) -> None:
        """A verdict on a shared entry holds only in the namespace that gave it."""
        entry = self._catalog.store(self.home_of(namespace, entry_id)).manifest(entry_id)
        if by_serving_pod and holds_weights(entry_id):
            raise CacheError(Reason.UNTRUSTED, "a serving pod cannot quarantine weights")
        if by_serving_pod and entry.is_prewarmed:  # or it could make room for an entry of its own
            self._catalog.store(namespace).quarantine_key(entry.launch_key, why)
        self._catalog.condemn(namespace, entry, why)

    def _others(self, namespace: str) -> list[str]:
        return [other for other in self.namespaces if other != namespace]

    def _first(self, namespace: str, get: Callable[[str], Manifest]) -> Manifest:
        """A namespace's own entry comes first, unless a serving pod's would hide a prewarm's."""
        try:
            own = self._vetted(namespace, get(namespace))
        except CacheError as error:
            if error.reason not in (Reason.NO_ENTRY, Reason.QUARANTINED):
                raise
            for shared in self._shared(namespace, get):
                return shared
            raise
        others = self._shared(namespace, get) if own.by_serving_pod else ()
        return next((shared for shared in others if shared.is_prewarmed), own)

    def _shared(self, namespace: str, get: Callable[[str], Manifest]) -> Iterator[Manifest]:
        for other in self._others(namespace):
            if (shared := if_there(get, other)) and not holds_weights(shared.id):
                self._catalog.store(namespace).verdicts.check(shared)
                yield shared

    def _vetted(self, namespace: str, entry: Manifest) -> Manifest:
        """A shared namespace's verdict passes to what others have made of its entry."""
        has_grown = any(origin.id != entry.id for origin in entry.lineage)
        for other in self._others(namespace) if has_grown else ():
            try:
                self._catalog.store(other).verdicts.check_origins(entry)
            except CacheError as error:
                if error.reason is Reason.QUARANTINED:
                    self._catalog.condemn(namespace, entry, f"in {other}, {error}")
                raise
        return entry

    def _home_of(self, namespace: str, entry_id: str) -> str:
        if (others := self._others(namespace)) and not holds_weights(entry_id):
            for place in [namespace, *others]:
                if if_there(lambda name: self._catalog.store(name).manifest(entry_id), place):
                    return place
        return namespace
