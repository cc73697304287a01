"""The manifest of an entry. docs/format.md specifies it."""

import json
import re
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar, get_origin

from warmstart_agent.errors import CacheError, Reason, cause

FORMAT = 1
MAX_MANIFEST_BYTES = 8 << 20  # a real one is about 30 kB

# These end up in paths, object keys and URLs.
NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
ENTRY_ID = re.compile(r"[0-9a-f]{32}")
SHA256 = re.compile(r"[0-9a-f]{64}")
_BLOB_NAME = re.compile(r"\w[\w.-]{0,254}", re.ASCII)


@dataclass(frozen=True)
class Blob:
    """One archive: a graph's artifact, or all files of another cache kind."""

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

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode()

    @staticmethod
    def decode(data: bytes) -> "Manifest":
        try:
            if len(data) > MAX_MANIFEST_BYTES:
                raise ValueError(f"it is larger than {MAX_MANIFEST_BYTES} bytes")
            document = json.loads(data)
            if document["format"] > FORMAT:
                raise CacheError(
                    Reason.NEWER_FORMAT,
                    f"the entry has format {document['format']} and this Warmstart reads {FORMAT}",
                )
            document["graphs"] = [_build(Graph, graph) for graph in document["graphs"]]
            document["blobs"] = [_build(Blob, blob) for blob in document["blobs"]]
            manifest = _build(Manifest, document)
            manifest._check_names()
        except KeyError as error:
            raise CacheError(Reason.CORRUPT_ENTRY, f"the manifest lacks {error}") from None
        except (ValueError, TypeError, RecursionError) as error:
            message = f"the manifest is malformed: {cause(error)}"
            raise CacheError(Reason.CORRUPT_ENTRY, message) from None
        return manifest

    def _check_names(self) -> None:
        names = [(ENTRY_ID, self.id), (NAMESPACE, self.namespace), (SHA256, self.launch_key)]
        for blob in self.blobs:
            names += [(SHA256, blob.sha256), (_BLOB_NAME, blob.name)]
        for pattern, name in names:
            if not pattern.fullmatch(name):
                raise ValueError(f"{name[:80]!r} is not a valid name")


Record = TypeVar("Record", Blob, Graph, Manifest)


def _build(record: type[Record], document: dict[str, Any]) -> Record:
    """Fields that this version does not know are ignored, so that later ones can add some."""
    for field in fields(record):
        if type(document[field.name]) is not (get_origin(field.type) or field.type):
            raise TypeError(f"{field.name} has the wrong type")
    return record(**{field.name: document[field.name] for field in fields(record)})
