"""Removing entries with no lock, beside publishers, readers and other collectors.

docs/reference/format.md gives the order of the steps and why each is safe.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from warmstart_core.admin import GRACE_SECONDS, Collection, Policy, Removal
from warmstart_core.admin.inventory import (
    READERS,
    Found,
    Inventory,
    Place,
    charged_sizes,
    find_entries,
)
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import holds_weights
from warmstart_core.formats.report import now
from warmstart_core.store.bucket import Bucket, Swept, reaching, read_small, write_small
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.verdicts import CLOSED_SECONDS, QUARANTINE_SECONDS
from warmstart_core.util.errors import CacheError

_SETTLE_SECONDS = 2  # for a look-up that beat the unlinking to have noted its use
_EXPIRY_SECONDS = 365 * 86400  # for how long a miss says that retention took its entry
_RESUME_SECONDS = 7 * 86400
_CAUSES = {"age": "it was unused for too long", "size": "the cache was full"}


class Collector:
    def __init__(
        self,
        bucket: Bucket,
        store: Callable[[str], BucketStore],
        forget: Callable[[str, str], None],
        inventory: Callable[[str | None], Inventory],
    ) -> None:
        """`forget` takes a namespace's launch key out of the index."""
        self._bucket, self._store, self._forget = bucket, store, forget
        self._inventory = inventory

    def collect(self, policy: Policy, dry_run: bool, namespace: str | None) -> Collection:
        idle_before = _idle_before(policy)
        found = self._inventory(namespace)
        doomed, swept = _doomed(found, policy, idle_before), Swept()
        if not dry_run:
            found, doomed = self._remove(found, doomed, idle_before)
            swept = self._sweep(found, idle_before)
        # What a removed entry shared now counts for others.
        left = self._inventory(namespace) if doomed and not dry_run else found
        sizes = charged_sizes(left.entries.values())
        kept = {place: size for place, size in sizes.items() if place not in doomed}
        return Collection(
            _removals(found, doomed),
            len(kept),
            sum(kept.values()) + swept.hidden_bytes,
            warnings=[*swept.warnings],
            kept_weights_bytes=sum(kept[place] for place in kept if holds_weights(place[1])),
        )

    def free(self, namespace: str, size: int, policy: Policy, of_weights: bool) -> list[Removal]:
        """As retention would, but in one namespace's budget and until that many bytes are gone."""
        idle_before = _idle_before(policy)
        found = self._inventory(namespace)
        sizes = charged_sizes(found.entries.values())
        doomed = _doomed(found, Policy(max_size=1, weights_max_size=1), idle_before)
        needed = {}
        for place in sorted(doomed, key=lambda place: doomed[place] == "size"):
            if size > 0 and holds_weights(place[1]) == of_weights:
                needed[place], size = doomed[place], size - sizes[place]
        # Nothing goes for an upload that would be refused all the same.
        return _removals(*self._remove(found, needed, idle_before)) if size <= 0 else []

    def _remove(
        self, found: Inventory, doomed: dict[Place, str], idle_before: float
    ) -> tuple[Inventory, dict[Place, str]]:
        keys = {place: found.entries[place].launch_key for place in doomed}
        found = self._unlink_all(found, doomed, idle_before)
        free = [p for p in doomed if (entry := found.entries.get(p)) and not entry.launch_key]
        with ThreadPoolExecutor(READERS) as pool:
            gone = pool.map(lambda one: self.delete(one[0], one[1], idle_before), free)
            removed = {p: doomed[p] for p, is_gone in zip(free, gone, strict=True) if is_gone}
        for (namespace, entry_id), why in removed.items():
            if launch_key := keys[namespace, entry_id]:
                note = f"entry {entry_id[:12]} expired at {now()}, as {_CAUSES[why]}"
                with suppress(CacheError):
                    write_small(self._bucket, layout.expiry(namespace, launch_key), note.encode())
        return found, removed

    def unlink(self, namespace: str, launch_key: str, entry_id: str) -> None:
        if (pointers := self._store(namespace).pointers).current(launch_key) == entry_id:
            pointers.remove(launch_key)
        self._forget(namespace, launch_key)

    def delete(self, namespace: str, entry_id: str, unless_used_since: float | None = None) -> bool:
        folder, entry = layout.in_entry(namespace, entry_id), Found(namespace, entry_id)
        with reaching(self._bucket):
            parts = {one.name.removeprefix(folder): one for one in self._bucket.list(folder)}
            for part, listed in parts.items():
                entry.add(part, listed)
            if unless_used_since is not None and entry.last_used >= unless_used_since:
                return False
            loans = self._store(namespace).loans
            lenders = set(loans.homes(entry_id).values()) if layout.HOMES in parts else set()
            unneeded = parts.keys() - loans.needed(entry_id, parts) - {layout.MANIFEST}
            if layout.MANIFEST in parts:
                self._bucket.delete(folder + layout.MANIFEST)
            self._bucket.delete(*(folder + part for part in sorted(unneeded)))
            for lender in lenders:
                self._end_loan(namespace, lender, entry_id)
        return True

    def _end_loan(self, namespace: str, lender: str, borrower: str) -> None:
        for entry in find_entries(self._bucket, namespace, f"{lender}/"):
            if entry.only_lends:
                self.delete(namespace, lender)
            else:
                self._bucket.delete(self._store(namespace).loans.note(lender, borrower))

    def discard_upload(self, namespace: str, entry_id: str) -> None:
        """Of an entry that was refused. One that has been published is left alone."""
        manifest = layout.in_entry(namespace, entry_id, layout.MANIFEST)
        if read_small(self._bucket, manifest) is None:
            self.delete(namespace, entry_id)

    def _unlink_all(
        self, found: Inventory, doomed: dict[Place, str], idle_before: float
    ) -> Inventory:
        unlinked = {
            key: entry_id
            for key, entry_id in found.dangling.items()
            if found.pointers[key].modified < idle_before
        }
        for entry in (found.entries[place] for place in doomed):
            if entry.launch_key:
                unlinked[entry.namespace, entry.launch_key] = entry.id
        if not unlinked:
            return found
        with ThreadPoolExecutor(READERS) as pool:
            list(pool.map(lambda key: self.unlink(key[0], key[1], unlinked[key]), unlinked))
        time.sleep(_SETTLE_SECONDS)
        found = self._inventory(found.namespace)
        self._relink(found, unlinked, idle_before)
        return found

    def _relink(self, found: Inventory, unlinked: dict[Place, str], idle_before: float) -> None:
        """Give a key back to an entry that was published, used or pinned as we took it."""
        free = {key for key in unlinked if key not in found.pointers}
        pinned = {(key[0], unlinked[key]) for key in free & found.pinned_keys}
        wanted = [
            entry
            for place, entry in found.entries.items()
            if entry.published and not entry.launch_key
            if entry.last_used >= idle_before or place in pinned
        ]
        for entry in sorted(wanted, key=lambda entry: -(entry.published or 0)):
            with suppress(CacheError):  # it is unreadable, and of no use to anyone
                store = self._store(entry.namespace)
                manifest = store.manifest(entry.id)
                if (key := (entry.namespace, manifest.launch_key)) in free:
                    free.remove(key)
                    entry.launch_key = manifest.launch_key
                    store.pointers.point_at(manifest, store.pointers.verified(key[1]))

    def _sweep(self, found: Inventory, idle_before: float) -> Swept:
        current = {(e.namespace, e.launch_key) for e in found.entries.values() if e.launch_key}
        with reaching(self._bucket):
            for notes, before in (
                (found.short_lived, idle_before),
                (found.verdicts, time.time() - CLOSED_SECONDS - QUARANTINE_SECONDS),
                (found.expiries, time.time() - _EXPIRY_SECONDS),
            ):
                self._bucket.delete(*(note.name for note in notes if note.modified < before))
            hints = (
                hint.name
                for (namespace, _), hint in found.graphs.items()
                if hint.modified < idle_before
                and (namespace, found.hinted_key(hint)) not in current
            )
            self._bucket.delete(*hints)
            below = f"{found.namespace}/" if found.namespace else ""
            return self._bucket.sweep(layout.ROOT + below, idle_before)


def _idle_before(policy: Policy) -> float:
    return time.time() - (GRACE_SECONDS if policy.grace is None else policy.grace)


def _removals(found: Inventory, doomed: dict[Place, str]) -> list[Removal]:
    sizes = charged_sizes(found.entries.values())
    return [Removal(*place, sizes.get(place, 0), why) for place, why in doomed.items()]


def _is_awaited(entry: Found) -> bool:
    """A push that was stopped may go on, as when its pod is back from zero."""
    is_recent = time.time() - entry.last_used < _RESUME_SECONDS
    return entry.can_be_resumed and is_recent and not entry.published


def _doomed(found: Inventory, policy: Policy, idle_before: float) -> dict[Place, str]:
    doomed, moment = {}, time.time()
    # Two budgets, or one model's weights would evict every compiled entry.
    limits, sizes = {False: policy.max_size, True: policy.weights_max_size}, {False: 0, True: 0}
    charged = charged_sizes(found.entries.values())
    for place, size in charged.items():
        if (entry := found.entries[place]).launch_key or _is_awaited(entry):
            sizes[holds_weights(entry.id)] += size
    for place, entry in sorted(found.entries.items(), key=lambda item: item[1].last_used):
        budget = holds_weights(entry.id)
        if entry.pinned or entry.last_used >= idle_before or place not in charged:
            continue
        if not (entry.launch_key or _is_awaited(entry)):
            doomed[place] = "superseded" if entry.published else "abandoned"
        elif policy.max_age and moment - entry.last_used > policy.max_age:
            doomed[place], sizes[budget] = "age", sizes[budget] - charged[place]
        elif (limit := limits[budget]) and sizes[budget] > limit:
            doomed[place], sizes[budget] = "size", sizes[budget] - charged[place]
    return doomed
