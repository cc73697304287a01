"""What is held against a launch key's entries. docs/operations/failures.md has the rules.

Each finding is an object of its own, and a reader joins them. So writers need no lock, and none
can undo what another has found.
"""

import json
import time
from dataclasses import asdict, dataclass, field, replace

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.bucket import Bucket, reaching, read_small, write_small
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.records import from_json

# Long enough to outlast a rollout; short enough that an entry blamed by chance comes back.
QUARANTINE_SECONDS = 24 * 3600
CLOSED_SECONDS = 7 * QUARANTINE_SECONDS  # or until a prewarm passes


@dataclass(frozen=True)
class Verdict:
    until: float = 0
    why: str = ""
    origins: list[str] = field(default_factory=list)  # of the quarantined entries
    is_closed: bool = False  # to entries that no prewarm has verified
    rung: int = 0  # of the recovery ladder, under the key of a group of nodes


class Verdicts:
    def __init__(self, bucket: Bucket, namespace: str) -> None:
        self._bucket, self._namespace = bucket, namespace

    def exist_for(self, entry: Manifest) -> bool:
        return any(map(self._in_force, entry.related_keys))

    def check_open(self, launch_key: str) -> None:
        for verdict in self._in_force(launch_key):
            if verdict.is_closed:
                message = f"launch key {launch_key[:12]} is quarantined until a prewarm passes"
                raise CacheError(Reason.QUARANTINED, f"{message}: {verdict.why}")

    def check(self, entry: Manifest) -> None:
        """Raises CacheError unless the entry may be given to a pod."""
        self.check_origins(entry)
        if not entry.is_verified:
            self.check_open(entry.launch_key)

    def check_origins(self, entry: Manifest) -> None:
        for launch_key in entry.related_keys:
            for verdict in self._in_force(launch_key):
                if _origins(entry) & set(verdict.origins):
                    message = f"entry {entry.id} is quarantined: {verdict.why}"
                    raise CacheError(Reason.QUARANTINED, message)

    def condemn(self, entry: Manifest, why: str) -> None:
        """If its replacement is bad too, then so would the next one be."""
        origins = sorted(_origins(entry))
        self._write(entry.launch_key, digest(origins)[:16], Verdict(why=why, origins=origins))
        # Read after the write, so that of two at once, one sees the other.
        found = (set(verdict.origins) for verdict in self._in_force(entry.launch_key))
        if any(others and others.isdisjoint(origins) for others in found):
            self.close(entry.launch_key, why)

    def close(self, launch_key: str, why: str) -> None:
        self._write(launch_key, "closed", Verdict(why=why, is_closed=True))

    def reopen(self, launch_key: str) -> None:
        for name, verdict in self._stored(launch_key).items():
            if verdict.is_closed and verdict.origins:  # earlier releases kept both in one object
                self._put(name, replace(verdict, is_closed=False))
            elif verdict.is_closed:
                with reaching(self._bucket):
                    self._bucket.delete(name)

    def rung(self, group_key: str) -> int:
        return max((verdict.rung for verdict in self._in_force(group_key)), default=0)

    def set_rung(self, group_key: str, rung: int) -> None:
        self._write(group_key, "rung", Verdict(rung=rung))

    def note_removal(self, launch_key: str) -> None:
        """It holds nothing against any entry, but keeps look-ups from trusting an index."""
        self._write(launch_key, "removed", Verdict())

    def _in_force(self, launch_key: str) -> list[Verdict]:
        """While a key is closed, what led to that stays in force."""
        every = list(self._stored(launch_key).values())
        live = [verdict for verdict in every if verdict.until > time.time()]
        return every if any(verdict.is_closed for verdict in live) else live

    def _stored(self, launch_key: str) -> dict[str, Verdict]:
        with reaching(self._bucket):
            listed = list(self._bucket.list(layout.verdict(self._namespace, launch_key)))
        found = {one.name: read_small(self._bucket, one.name) for one in listed}
        return {name: _decode(data) for name, data in found.items() if data is not None}

    def _write(self, launch_key: str, fact: str, verdict: Verdict) -> None:
        self._put(layout.verdict(self._namespace, launch_key, fact), verdict)

    def _put(self, name: str, verdict: Verdict) -> None:
        until = time.time() + (CLOSED_SECONDS if verdict.is_closed else QUARANTINE_SECONDS)
        write_small(self._bucket, name, json.dumps(asdict(replace(verdict, until=until))).encode())


def _origins(entry: Manifest) -> set[str]:
    return {origin.id for origin in entry.lineage}


def _decode(data: bytes) -> Verdict:
    try:
        return from_json(Verdict, json.loads(data))
    except (ValueError, RecursionError):
        return Verdict(time.time() + CLOSED_SECONDS, "its verdict is unreadable", is_closed=True)
