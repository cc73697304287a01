"""What a bucket holds, from one listing and its pointers. It reads no manifest."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from warmstart_core.admin.pins import read_pins
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import holds_weights
from warmstart_core.store.bucket import Bucket, Listed, reaching
from warmstart_core.store.pointers import Pointers
from warmstart_core.util.files import PARTIAL_SUFFIX

READERS = 8

Place = tuple[str, str]  # a namespace, and an entry's id or a launch key


@dataclass(slots=True)
class Found:
    namespace: str
    id: str
    size: int = 0
    last_used: float = 0.0
    published: float | None = None  # when its manifest was written
    is_empty: bool = True  # a use may be noted just after the entry was removed
    launch_key: str | None = None  # the key that names it, if one does
    pinned: bool = False
    can_be_resumed: bool = False

    def add(self, part: str, listed: Listed) -> None:
        self.size += listed.size
        self.is_empty &= part == layout.USED
        self.can_be_resumed |= part == layout.PROGRESS
        if part == layout.MANIFEST:
            self.published = listed.modified
        if part != layout.MANIFEST_SIGNATURE:  # a rotation of keys writes that again
            self.last_used = max(self.last_used, listed.modified)


@dataclass
class Inventory:
    namespace: str | None  # or all of them
    entries: dict[Place, Found] = field(default_factory=dict)
    pointers: dict[Place, Listed] = field(default_factory=dict)
    dangling: dict[Place, str] = field(default_factory=dict)  # and what each names
    graphs: dict[Place, Listed] = field(default_factory=dict)  # by graph signature
    pinned_keys: set[Place] = field(default_factory=set)
    short_lived: list[Listed] = field(default_factory=list)  # reports, leases and unpinned claims
    verdicts: list[Listed] = field(default_factory=list)
    expiries: list[Listed] = field(default_factory=list)


def take_inventory(bucket: Bucket, namespace: str | None = None) -> Inventory:
    found, pins = Inventory(namespace), {holder for _, holder in read_pins(bucket)}
    with reaching(bucket):
        for listed in bucket.list(layout.ROOT + (f"{namespace}/" if namespace else "")):
            if name := layout.ENTRY_PART.fullmatch(listed.name):
                place = (name["namespace"], name["id"])
                found.entries.setdefault(place, Found(*place)).add(name["part"], listed)
            elif name := layout.POINTER.fullmatch(listed.name):
                found.pointers[name["namespace"], name["key"]] = listed
            elif name := layout.GRAPH.fullmatch(listed.name):
                found.graphs[name["namespace"], name["signature"]] = listed
            elif name := layout.CLAIM.fullmatch(listed.name):
                if name["holder"] in pins:  # of any namespace, since this one may be shared
                    found.pinned_keys.add((name["namespace"], name["key"]))
                else:
                    found.short_lived.append(listed)
            elif layout.VERDICT.fullmatch(listed.name):
                found.verdicts.append(listed)
            elif layout.EXPIRY.fullmatch(listed.name):
                found.expiries.append(listed)
            elif layout.REPORT.fullmatch(listed.name) or layout.LEASE.fullmatch(listed.name):
                found.short_lived.append(listed)
    _follow_pointers(bucket, found)
    return found


def stored_bytes(bucket: Bucket, namespace: str, of_weights: bool) -> int:
    """Of its whole objects, either in entries of weights or in the others."""
    folder = f"{layout.ROOT}{namespace}/entries/"
    with reaching(bucket):
        whole = (one for one in bucket.list(folder) if not one.name.endswith(PARTIAL_SUFFIX))
        return sum(o.size for o in whole if holds_weights(o.name[len(folder) :]) == of_weights)


def _follow_pointers(bucket: Bucket, found: Inventory) -> None:
    def target(key: Place) -> str | None:
        return Pointers(bucket, key[0]).current(key[1])

    with ThreadPoolExecutor(READERS) as pool:
        for key, entry_id in zip(found.pointers, pool.map(target, found.pointers), strict=True):
            if entry := found.entries.get((key[0], entry_id or "")):
                entry.launch_key = key[1]
                entry.pinned |= key in found.pinned_keys
            elif entry_id is not None:
                found.dangling[key] = entry_id
