"""What a bucket holds, from one listing and its pointers. It reads no manifest."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from warmstart_core import legacy
from warmstart_core.admin.pins import read_pins
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import NAMESPACE
from warmstart_core.store.bucket import Bucket, Listed, reaching, read_word
from warmstart_core.store.pointers import Pointers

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
    has_old_note: bool = False  # of a quarantine
    borrowers: list[str] = field(default_factory=list)
    version: str = ""  # of its manifest and that one's signature

    @property
    def only_lends(self) -> bool:
        """It is what is left of a removed entry, whose blobs others use."""
        return bool(self.borrowers) and not (self.published or self.can_be_resumed)

    def add(self, part: str, listed: Listed) -> None:
        self.size += listed.size
        self.is_empty &= part == layout.USED
        self.can_be_resumed |= part == layout.PROGRESS
        self.has_old_note |= part == legacy.QUARANTINE_NOTE
        if part.startswith(layout.LENT):
            self.borrowers.append(part.removeprefix(layout.LENT))
        if part in (layout.MANIFEST, layout.MANIFEST_SIGNATURE):
            self.version = " ".join(sorted([*self.version.split(), listed.version]))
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
    # What each pointer and each graph's hint says, by its name and version.
    words: dict[str, str] = field(default_factory=dict)

    def hinted_key(self, hint: Listed) -> str | None:
        return self.words.get(_versions(hint))

    def add(self, other: "Inventory") -> None:
        """Of another namespace."""
        for name, part in vars(other).items():
            if isinstance(part, list):
                vars(self)[name] += part
            elif isinstance(part, dict | set):
                vars(self)[name] |= part


def namespaces(bucket: Bucket, only: str | None = None) -> list[str]:
    with reaching(bucket):
        return [only] if only else sorted(filter(NAMESPACE.fullmatch, bucket.folders(layout.ROOT)))


def take_inventory(
    bucket: Bucket, namespace: str | None = None, known: Mapping[str, str] | None = None
) -> Inventory:
    """With an earlier one's `words` as `known`, it reads only the pointers that have changed."""
    found, pins = Inventory(namespace), {holder for _, holder in read_pins(bucket)}
    pointers: dict[Place, list[Listed]] = {}
    with reaching(bucket):
        for listed in bucket.list(layout.ROOT + (f"{namespace}/" if namespace else "")):
            if name := layout.ENTRY_PART.fullmatch(listed.name):
                place = (name["namespace"], name["id"])
                found.entries.setdefault(place, Found(*place)).add(name["part"], listed)
            elif name := layout.POINTER.fullmatch(listed.name):
                found.pointers[key := (name["namespace"], name["key"])] = listed
                pointers.setdefault(key, []).append(listed)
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
    _follow_pointers(bucket, found, pointers, known or {})
    return found


def find_entries(bucket: Bucket, namespace: str, prefix: str) -> list[Found]:
    """Those whose ids begin so. Nothing is said of keys and pins."""
    found: dict[str, Found] = {}
    with reaching(bucket):
        for listed in bucket.list(layout.entries(namespace) + prefix):
            if name := layout.ENTRY_PART.fullmatch(listed.name):
                found.setdefault(name["id"], Found(namespace, name["id"])).add(name["part"], listed)
    return list(found.values())


def pinned_keys(bucket: Bucket, namespace: str) -> set[str]:
    pins = {holder for _, holder in read_pins(bucket)}
    return {key for holder, key in claims(bucket, namespace) if holder in pins}


def claims(bucket: Bucket, namespace: str) -> list[tuple[str, str]]:
    """Each holder, with each launch key that it has used."""
    with reaching(bucket):
        names = [layout.CLAIM.fullmatch(one.name) for one in bucket.list(layout.claims(namespace))]
    return [(name["holder"], name["key"]) for name in names if name]


def charged_sizes(entries: Iterable[Found]) -> dict[Place, int]:
    """What is left of a removed entry counts for those that use it, and so is not among these."""
    every = {(one.namespace, one.id): one for one in entries}
    sizes = {place: one.size for place, one in every.items()}
    for place, entry in every.items():
        users = [(place[0], one) for one in entry.borrowers] if entry.only_lends else []
        if users := [one for one in users if one in every and not every[one].only_lends]:
            share = sizes.pop(place) // len(users)
            sizes |= {user: sizes[user] + share for user in users}
    return sizes


def _versions(*objects: Listed) -> str:
    return " ".join(sorted(f"{one.name} {one.version}" for one in objects))


def _follow_pointers(
    bucket: Bucket, found: Inventory, pointers: dict[Place, list[Listed]], known: Mapping[str, str]
) -> None:
    def read(objects: list[Listed]) -> str | None:
        if len(objects) > 1 and (name := layout.POINTER.fullmatch(objects[0].name)):
            return Pointers(bucket, name["namespace"]).current(name["key"])
        return read_word(bucket, objects[0].name)

    groups = [*pointers.values(), *([hint] for hint in found.graphs.values())]
    wanted = {_versions(*objects): objects for objects in groups}
    found.words = {versions: known[versions] for versions in wanted if versions in known}
    new = [versions for versions in wanted if versions not in known]
    with ThreadPoolExecutor(READERS) as pool:
        words = zip(new, pool.map(read, map(wanted.__getitem__, new)), strict=True)
        found.words |= {versions: word[:100] for versions, word in words if word is not None}
    for key, objects in pointers.items():
        entry_id = found.words.get(_versions(*objects))
        if entry := found.entries.get((key[0], entry_id or "")):
            entry.launch_key = key[1]
            entry.pinned |= key in found.pinned_keys
        elif entry_id is not None:
            found.dangling[key] = entry_id
