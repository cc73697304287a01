"""What each namespace holds, so that listings and searches need not go through the bucket.

A survey lists a namespace, and reads only what the last one has not. Redis hands it to the other
replicas, with what has changed since. With no Redis, nothing says that a survey still holds, and
it only spares the next one its reads.
"""

import heapq
import json
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from warmstart_core.admin.inventory import READERS, Found, Inventory, find_entries, take_inventory
from warmstart_core.admin.summaries import Facts, read_facts, with_its_key
from warmstart_core.formats import layout
from warmstart_core.formats.key_diff import Inputs
from warmstart_core.formats.manifest import ENTRY_ID
from warmstart_core.store.bucket import Bucket, read_small
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.nearest import CANDIDATES
from warmstart_server.backends.redis import Shared
from warmstart_server.catalog.changes import ERA, Changes, Marks
from warmstart_server.catalog.locks import Locks
from warmstart_server.security.signing import Keyring, signer_of

_TRUST_SECONDS = 1800  # bounds how long a change that no service made goes unseen
_KEPT_SECONDS = 7 * 86400
_LATEST = "survey"  # among the marks, so that the other replicas fetch a new one


@dataclass(slots=True)
class Row:
    entry: Found
    facts: Facts
    signer: str = ""  # the id of the key that its signature claims
    inputs: str = ""  # in JSON, and only of the newest entries


@dataclass
class _Survey:
    began: float = 0
    keys: str = ""  # the signing keys, which decide what is readable
    marks: Marks = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)


_STORED = TypeAdapter(_Survey)


class Surveys:
    def __init__(
        self,
        bucket: Bucket,
        store: Callable[[str], BucketStore],
        keyring: Keyring,
        redis: Shared | None,
        changes: Changes,
    ) -> None:
        self._bucket, self._store, self._keyring = bucket, store, keyring
        self._redis, self._changes, self._locks = redis, changes, Locks()
        self._last: dict[str, _Survey] = {}

    def take(self, namespace: str) -> Inventory:
        with self._locks.of("survey", namespace):
            return self._take(namespace)

    def rows(self, namespace: str, by_index: bool) -> list[Row]:
        if by_index and (rows := self.at_hand(namespace)) is not None:
            return rows
        with self._locks.of("survey", namespace):
            if by_index and (rows := self.at_hand(namespace)) is not None:  # one has just ended
                return rows
            self._take(namespace)
            return list(self._last.get(namespace, _Survey()).rows.values())

    def at_hand(self, namespace: str) -> list[Row] | None:
        """None if that would take a survey."""
        with self._locks.of("update", namespace):
            if ERA not in (marks := self._changes.marks(namespace)):
                return None
            last = self._newest(namespace, marks)
            is_sound = (last.marks.get(ERA), last.keys) == (marks[ERA], self._keyring.name)
            if not is_sound or time.time() - last.began > _TRUST_SECONDS:
                return None
            last = self._last[namespace] = self._updated(namespace, last, marks)
            return list(last.rows.values())

    def unknown_signers(self) -> float:
        """Of the current entries. It follows the keys at once, should they be put back."""
        ours = {"", *(one.decode() for one in self._keyring.ids)}  # an agent signs nothing
        rows = (row for survey in self._last.copy().values() for row in survey.rows.values())
        return sum(row.signer not in ours for row in rows if row.entry.launch_key)

    def keep_only(self, namespaces: list[str]) -> None:
        for namespace in self._last.keys() - namespaces:
            self._last.pop(namespace, None)

    def _newest(self, namespace: str, marks: Marks) -> _Survey:
        last = self._last.get(namespace, _Survey())
        if self._redis and (not last.began or marks.get(_LATEST) != last.marks.get(_LATEST)):
            name = f"{namespace}:survey"
            if packed := self._keyring.unseal(name, self._redis.get(name)):
                with suppress(ValueError):  # another release wrote it
                    theirs = _STORED.validate_python(json.loads(zlib.decompress(packed)))
                    return theirs if theirs.began > last.began else last
        return last

    def _take(self, namespace: str) -> Inventory:
        new = _Survey(time.time(), self._keyring.name, self._changes.begin_survey(namespace))
        last = self._newest(namespace, new.marks)
        found = take_inventory(self._bucket, namespace, last.words)
        entries = list(found.entries.values())
        newest = {entry.id for entry in _newest_of(entries)}
        known = last.rows if last.keys == new.keys else {}

        def row(entry: Found) -> Row:
            return self._row(replace(entry), known.get(entry.id), entry.id in newest)

        with ThreadPoolExecutor(READERS) as pool:
            stale = [e for e in entries if not _holds(known.get(e.id), e, e.id in newest)]
            read = {one.entry.id: one for one in pool.map(row, stale)}
        new.words, new.rows = found.words, {e.id: read.get(e.id) or row(e) for e in entries}
        with self._locks.of("update", namespace):
            self._last[namespace] = new
        if self._redis and ERA in new.marks:
            name = f"{namespace}:survey"
            packed = zlib.compress(json.dumps(_STORED.dump_python(new)).encode(), 1)
            self._redis.set(name, self._keyring.seal(name, packed), _KEPT_SECONDS)
            self._changes.note(namespace, _LATEST)
        return found

    def _updated(self, namespace: str, last: _Survey, marks: Marks) -> _Survey:
        changed = {what for what in marks if marks[what] != last.marks.get(what)}
        ids, store = set(filter(ENTRY_ID.fullmatch, changed)), self._store(namespace)
        for row in last.rows.values() if changed else ():
            if not changed.isdisjoint([row.entry.launch_key, row.facts.launch_key]):
                ids.add(row.entry.id)

        def read(entry_id: str) -> Row | None:
            before = last.rows.get(entry_id)
            for entry in find_entries(self._bucket, namespace, f"{entry_id}/"):
                entry.launch_key = before.entry.launch_key if before else None
                row = self._row(
                    entry,
                    before,
                    before is None or bool(before.inputs) or not before.entry.published,
                )
                return replace(row, entry=with_its_key(store, entry, row.facts))
            return None

        with ThreadPoolExecutor(READERS) as pool:
            rows = last.rows | dict(zip(ids, pool.map(read, ids), strict=True))
        return replace(last, marks=marks, rows={name: row for name, row in rows.items() if row})

    def _row(self, entry: Found, before: Row | None, with_inputs: bool) -> Row:
        if before and _holds(before, entry, with_inputs):
            return replace(before, entry=entry, inputs=before.inputs if with_inputs else "")
        facts, manifest = read_facts(self._store(entry.namespace), entry)
        row = Row(
            entry, facts, inputs=json.dumps(manifest.inputs) if manifest and with_inputs else ""
        )
        if entry.published and not manifest:  # or one of ours has signed it
            name = layout.in_entry(entry.namespace, entry.id, layout.MANIFEST_SIGNATURE)
            row.signer = signer_of(read_small(self._bucket, name) or b"").decode("latin-1")[:64]
        return row


def _holds(row: Row | None, entry: Found, with_inputs: bool) -> bool:
    if row is None or not entry.published or row.entry.version != entry.version:
        return False
    return bool(row.inputs or row.facts.trouble or not with_inputs)


def _newest_of(entries: Iterable[Found]) -> list[Found]:
    current = (entry for entry in entries if entry.launch_key)
    return heapq.nlargest(CANDIDATES, current, key=lambda entry: entry.published or 0)


def candidates(rows: list[Row]) -> dict[str, Inputs]:
    """For a search: the newest launch keys, with their inputs."""
    known = {row.entry.id: row for row in rows if row.inputs}
    newest = _newest_of(row.entry for row in known.values())
    return {str(entry.launch_key): json.loads(known[entry.id].inputs) for entry in newest}
