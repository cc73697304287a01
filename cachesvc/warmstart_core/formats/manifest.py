"""The manifest of an entry. docs/reference/format.md specifies it."""

import json
import re
import uuid
from dataclasses import asdict, dataclass, field
from typing import Any

from warmstart_core.legacy import origin_of
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.records import from_json

FORMAT = 1
MAX_MANIFEST_BYTES = 8 << 20  # a real one is about 30 kB
MAX_BLOBS = 10_000  # one for each graph, rank and variant
MAX_ORIGINS = 64  # a look-up reads the verdict of each

SERVED, RESTORED, EAGER = "served", "restored", "eager"  # the checks that an entry can have passed

# These end up in paths, object keys and URLs.
NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
ENTRY_ID = re.compile(r"[0-9a-f]{32}")
SHA256 = re.compile(r"[0-9a-f]{64}")
COMMIT = re.compile(r"[0-9a-f]{40}")
_BLOB_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)


def new_weights_id(seed: str = "") -> str:
    """A UUID of version 8, where compiled entries have 4: retention goes by names alone."""
    random = seed[:32] or uuid.uuid4().hex
    return f"{random[:12]}8{random[13:]}"


def holds_weights(entry_id: str) -> bool:
    return entry_id[12:13] == "8"


def is_program(inputs: dict[str, Any]) -> bool:
    """Of a launch key. A program's script and its arguments count by their digests."""
    return isinstance(given := inputs.get("arguments"), dict) and given.keys() == {"code", "words"}


def is_relative_name(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


@dataclass(frozen=True)
class Blob:
    """A graph's artifact or files of another cache kind, as an archive; or a chunk of weights."""

    kind: str
    name: str
    sha256: str
    size: int
    unpacked_size: int


@dataclass(frozen=True)
class Graph:
    tag: str
    prefix: str
    rank: int
    signature: str
    blob: str


@dataclass(frozen=True)
class Origin:
    """An entry that was compiled from nothing. What is held against it passes to what it became."""

    id: str
    launch_key: str


@dataclass(frozen=True)
class Usage:
    """What the starts that made an entry used. It says which other launch keys may share it."""

    engines: dict[str, str] = field(default_factory=dict)  # the model, by the engine's signature
    packages: list[str] = field(default_factory=list)  # those that work with torch
    absent: list[str] = field(default_factory=list)  # modules that were looked for in vain

    def __or__(self, other: "Usage") -> "Usage":
        return Usage(
            self.engines | other.engines,
            sorted({*self.packages, *other.packages}),
            sorted({*self.absent, *other.absent}),
        )


@dataclass(frozen=True)
class ModelFile:
    name: str
    oid: str  # the hub's digest of it
    chunks: list[str]  # the digests of its blobs, in order
    is_shard: bool = False  # then its first chunk has its whole header


@dataclass(frozen=True)
class Manifest:
    id: str
    namespace: str
    launch_key: str
    inputs: dict[str, Any]
    created: str
    graphs: list[Graph]
    blobs: list[Blob]
    checks: list[str]
    answers: dict[str, Any]
    cpu: str  # the CPU that the entry's native kernels were built for; empty if it has none
    processes: list[Any] = field(default_factory=list)  # the preload plan
    cold_phases: dict[str, Any] = field(default_factory=dict)  # of the start that first compiled
    weights: str = ""  # a fingerprint of those that gave the answers
    origins: list[Origin] = field(default_factory=list)  # whose files it holds; see `lineage`
    parent: str = ""  # the entry that it adds to, whose blobs it shares
    has_verified_part: bool = False  # it adds graphs to a verified entry
    repairs: str = ""  # an entry that its publisher found damaged
    awaits_check: bool = False  # its prewarm left the `restored` check to the first pod
    by_serving_pod: bool = False  # the service's own mark: no prewarm runs such an entry
    earlier_answers: dict[str, Any] = field(default_factory=dict)  # of other weights, as `weights`
    hides_values: bool = False  # all of it was packed with only safe values: see formats/shown.py
    listings: dict[str, str] = field(default_factory=dict)  # by blob, a digest of its files' names
    usage: Usage = field(default_factory=Usage)
    # Of an entry of weights. One that only says what a branch or a tag names has no files.
    commit: str = ""
    files: list[ModelFile] = field(default_factory=list)
    repository: dict[str, str] = field(default_factory=dict)  # all its files, and their digests
    has_other_format: bool = False  # the repository has the same weights again, for other loaders
    # As it was read: the service signs these bytes, and they keep a later release's fields.
    _stored: bytes = field(default=b"", init=False, compare=False, repr=False)

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)

    @property
    def model(self) -> str | None:
        model = self.inputs.get("model")
        name = model.get("name") if isinstance(model, dict) else model
        if is_program(self.inputs) and self.usage.engines:  # whose key does not know its models
            return ", ".join(sorted(set(self.usage.engines.values())))
        return None if name is None else str(name)

    @property
    def is_verified(self) -> bool:
        return RESTORED in self.checks

    @property
    def is_protected(self) -> bool:
        """From being replaced by an entry that no prewarm has verified."""
        return self.is_verified or self.has_verified_part

    @property
    def is_prewarmed(self) -> bool:
        return self.is_protected or self.awaits_check

    @property
    def records(self) -> dict[str, Any]:
        """What it has answered, by the fingerprint of the weights. The newest comes last."""
        return self.earlier_answers | ({self.weights: self.answers} if self.weights else {})

    @property
    def lineage(self) -> list[Origin]:
        return self.origins or [Origin(origin_of(self.id, self.cold_phases), self.launch_key)]

    @property
    def related_keys(self) -> list[str]:
        return list(dict.fromkeys([self.launch_key, *(one.launch_key for one in self.origins)]))

    def is_related_to(self, other: "Manifest") -> bool:
        return not set(self.lineage).isdisjoint(other.lineage)

    @property
    def signatures(self) -> set[str]:
        """By which it can be found: those of its graphs, and of its engines."""
        return {*(graph.signature for graph in self.graphs), *self.usage.engines}

    def has_graph(self, signature: str) -> bool:
        return signature in self.signatures

    def encode(self) -> bytes:
        if self._stored:
            return self._stored
        document = {name: value for name, value in asdict(self).items() if name != "_stored"}
        return json.dumps({"format": FORMAT, **document}, indent=1).encode()

    def marked(self, **fields: Any) -> "Manifest":
        """As `replace`, but it keeps the fields of a later release."""
        return Manifest.decode(json.dumps(json.loads(self.encode()) | fields, indent=1).encode())

    @staticmethod
    def decode(data: bytes) -> "Manifest":
        check_manifest_size(len(data))
        try:
            document = json.loads(data)
            if document["format"] > FORMAT:
                raise CacheError(
                    Reason.NEWER_FORMAT,
                    f"the entry has format {document['format']} and this Warmstart reads {FORMAT}",
                )
            if max(len(document["blobs"]), len(document["graphs"])) > MAX_BLOBS:
                message = f"the entry is past the limit of {MAX_BLOBS} blobs"
                raise CacheError(Reason.LIMIT_EXCEEDED, message)
            manifest = from_json(Manifest, document)
            manifest._check_values()
        except KeyError as error:
            raise CacheError(Reason.CORRUPT_ENTRY, f"the manifest lacks {error}") from None
        except (ValueError, TypeError, RecursionError) as error:
            message = f"the manifest is malformed: {cause(error)}"
            raise CacheError(Reason.CORRUPT_ENTRY, message) from None
        object.__setattr__(manifest, "_stored", data)
        return manifest

    def _check_values(self) -> None:
        names = [(ENTRY_ID, self.id), (NAMESPACE, self.namespace), (SHA256, self.launch_key)]
        names += [(SHA256, signature) for signature in self.signatures]
        names += [(SHA256, origin.launch_key) for origin in self.origins]
        names += [(ENTRY_ID, self.parent)] if self.parent else []
        names += [(COMMIT, self.commit)] if self.commit else []
        stored = {blob.sha256 for blob in self.blobs}
        for file in self.files:
            if not (is_relative_name(file.name) and stored.issuperset(file.chunks)):
                raise ValueError(f"the file {file.name[:80]!r} has a bad name, or lacks a blob")
        if not all(map(is_relative_name, self.repository)):
            raise ValueError("a file of its repository has a bad name")
        if len(self.usage.engines) > MAX_BLOBS:
            raise ValueError(f"it has more than {MAX_BLOBS} engines")
        if len(self.origins) > MAX_ORIGINS:
            raise ValueError(f"it has more than {MAX_ORIGINS} origins")
        for blob in self.blobs:
            names += [(SHA256, blob.sha256), (_BLOB_NAME, blob.name)]
            if not all(0 <= size < 1 << 60 for size in (blob.size, blob.unpacked_size)):
                raise ValueError("a blob's size is out of range")
        for pattern, name in names:
            if not pattern.fullmatch(name):
                raise ValueError(f"{name[:80]!r} is not a valid name")


def check_manifest_size(size: int) -> None:
    if size > MAX_MANIFEST_BYTES:
        message = f"the manifest is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB"
        raise CacheError(Reason.LIMIT_EXCEEDED, message)
