"""Packing a workspace as an entry, and storing it."""

import shutil
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.key.hardware import cpu
from warmstart_agent.transfer.usage import usage_of
from warmstart_agent.workspace import Workspace, process_tree
from warmstart_agent.workspace.artifacts import Artifact
from warmstart_agent.workspace.journal import GraphDone, Unpublishable
from warmstart_agent.workspace.kinds import GRAPHS, INDUCTOR, ninja
from warmstart_agent.workspace.ledger import Files
from warmstart_core.formats import archive, layout
from warmstart_core.formats.manifest import (
    MAX_ORIGINS,
    SERVED,
    Blob,
    Graph,
    Manifest,
    Origin,
    Usage,
)
from warmstart_core.formats.phases import Phases
from warmstart_core.formats.report import now
from warmstart_core.store import Store
from warmstart_core.store.bucket import reaching
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder
from warmstart_core.util.deadline import within
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import counted, megabytes, say

# Starts that share a launch key and differ in a fact must not evict each other's graphs.
UNUSED_VARIANTS = 3
# A compiler may be half way through a file for a user's request, and g++ writes in place.
_SETTLE_SECONDS = 0.5
_PACK_TRIES = 5


@dataclass(frozen=True)
class Draft:
    """An entry on the local disk, not yet in any store."""

    manifest: Manifest
    blob_dir: Path
    files: Files  # all that the workspace had
    names: dict[str, set[str]]  # in each blob that is in `blob_dir`; the parent has the others

    def __str__(self) -> str:
        entry = self.manifest
        whole = f"entry {entry.id}, {counted(len(entry.graphs), 'graph')}, {megabytes(entry.size)}"
        sent = sum(blob.size for blob in entry.blobs if blob.sha256 in self.names)
        return f"{whole}, of which {megabytes(sent)} new" if entry.parent else whole

    def having(self, **fields: Any) -> "Draft":
        return replace(self, manifest=replace(self.manifest, **fields))

    def also_using(self, usage: Usage) -> "Draft":
        return self.having(usage=usage | self.manifest.usage)

    def grown_from(self, origins: list[Origin]) -> "Draft":
        return self.having(origins=list(dict.fromkeys(origins))[:MAX_ORIGINS]) if origins else self

    def publish(self, store: Store, timeout: float) -> None:
        within(timeout, "the upload", lambda: self._upload(store))

    def as_store(self) -> Store:
        """With this entry alone. Its blobs are links, so it takes no more disk."""
        entry, folder = self.manifest, Folder(self.blob_dir)
        store = BucketStore(folder, entry.namespace)
        with reaching(folder):
            for blob in entry.blobs:
                part = layout.blob(blob.sha256)
                folder.copy(blob.sha256, layout.in_entry(entry.namespace, entry.id, part))
        store.commit(entry)
        return store

    def _upload(self, store: Store) -> None:
        for blob in self.manifest.blobs:
            if blob.sha256 in self.names:
                with (self.blob_dir / blob.sha256).open("rb") as content:
                    store.put_blob(self.manifest.id, blob.sha256, content, blob.size)
        store.commit(self.manifest)


@dataclass(frozen=True)
class Packed:
    """Blobs in the workspace's outbox."""

    blobs: list[Blob]
    graphs: list[Graph]
    names: dict[str, set[str]]  # in each blob, by its digest
    inventory: Files
    cpu: str

    @property
    def listings(self) -> dict[str, str]:
        kernels = (blob.sha256 for blob in self.blobs if blob.kind != GRAPHS.name)
        return {sha256: listing(self.names[sha256]) for sha256 in kernels}


def listing(names: set[str]) -> str:
    return digest(sorted(names))[:32]


def pack(
    workspace: Workspace,
    key: LaunchKey,
    namespace: str,
    answers: Answers,
    cold_phases: Phases | None = None,
) -> Draft:
    """All of the workspace."""
    packed = pack_files(workspace, worth_keeping(workspace), lambda inventory: inventory)
    manifest = Manifest(
        id=(entry_id := uuid.uuid4().hex),
        namespace=namespace,
        launch_key=key.digest,
        inputs=key.shown,
        created=now(),
        graphs=packed.graphs,
        blobs=packed.blobs,
        checks=[SERVED],
        answers=asdict(answers),
        cpu=packed.cpu,
        processes=process_tree.recorded(workspace),
        cold_phases=cold_phases or {},
        origins=[Origin(entry_id, key.digest)],
        listings=packed.listings,
        hides_values=True,
        usage=usage_of(workspace.journal, key),
    )
    return Draft(manifest, workspace.outbox, packed.inventory, packed.names)


def pack_files(
    workspace: Workspace, artifacts: list[Artifact], select: Callable[[Files], Files]
) -> Packed:
    """These graphs, and the kernels that `select` takes from the inventory."""
    for event in workspace.journal.events(Unpublishable):
        raise CacheError(Reason.UNSHAREABLE, event.message)
    try:
        blobs, inventory = _pack_settled(workspace, artifacts, select)
    except OSError as error:
        message = f"cannot pack the entry in {workspace.slot}: {cause(error)}"
        is_busy = isinstance(error, TimeoutError | FileNotFoundError)  # and not a full disk
        raise CacheError(Reason.WORK_DIR_UNUSABLE, message, is_transient=is_busy) from None
    _say_what_is_left_out(workspace)
    has_cpu_kernels = any(name.endswith(".cpp") for name in inventory[INDUCTOR.name])
    built = (
        workspace.root / kind.directory
        for kind in workspace.kinds.values()
        if kind.rebuilt_in_place and inventory[kind.name]
    )
    has_cpu_kernels |= any(map(ninja.is_for_this_cpu_only, built))
    names = {blob.sha256: inside for blob, inside in blobs.items()}
    graphs = list(map(_graph, artifacts))
    return Packed(list(blobs), graphs, names, inventory, digest(cpu()) if has_cpu_kernels else "")


def _say_what_is_left_out(workspace: Workspace) -> None:
    for kind in workspace.kinds.values():
        if unfit := workspace.unfit(kind):
            name, more = min(unfit), f" and {len(unfit) - 1} more" if len(unfit) > 1 else ""
            say(f"the entry leaves out {kind.directory}/{name}{more}, as {unfit[name]}")


def _graph(artifact: Artifact) -> Graph:
    signature = artifact.record()["signature"]
    tag, prefix, rank = signature["tag"], signature["prefix"], signature["rank"]
    return Graph(tag, prefix, rank, artifact.signature_digest, artifact.name)


def worth_keeping(workspace: Workspace) -> list[Artifact]:
    used = {event.artifact for event in workspace.journal.events(GraphDone)}
    unused: Counter[str] = Counter()
    kept = []
    for artifact in Artifact.sealed(workspace.graphs):
        if artifact.name not in used:
            unused[artifact.stem] += 1
        if artifact.name in used or unused[artifact.stem] <= UNUSED_VARIANTS:
            kept.append(artifact)
    return kept


def _pack_settled(
    workspace: Workspace, artifacts: list[Artifact], select: Callable[[Files], Files]
) -> tuple[dict[Blob, set[str]], Files]:
    for _ in range(_PACK_TRIES):
        shutil.rmtree(workspace.outbox, ignore_errors=True)
        for kind in workspace.kinds.values():
            if kind.before_packing:
                kind.before_packing(workspace.root / kind.directory)
        inventory = workspace.inventory()
        stamps = _stamps(workspace, inventory)
        blobs = _archive(workspace, inventory, select(inventory), artifacts)
        time.sleep(_SETTLE_SECONDS)
        if _stamps(workspace, inventory) == stamps:
            return blobs, inventory
    raise TimeoutError("a compiler is still writing to it")


def _stamps(workspace: Workspace, inventory: Files) -> dict[Path, tuple[int, int]]:
    root = workspace.root
    paths = (
        root / workspace.kinds[kind].directory / name
        for kind in inventory
        for name in inventory[kind]
    )
    return {path: ((status := path.stat()).st_size, status.st_mtime_ns) for path in paths}


def _archive(
    workspace: Workspace, inventory: Files, chosen: Files, artifacts: list[Artifact]
) -> dict[Blob, set[str]]:
    blobs, outbox = {}, workspace.outbox
    for artifact in artifacts:  # a blob each, so that one can be fetched alone
        inside = f"{artifact.name}/"
        own = {n.removeprefix(inside) for n in inventory[GRAPHS.name] if n.startswith(inside)}
        blobs[archive.pack(GRAPHS.name, artifact.name, artifact.folder, own, outbox)] = own
    for name, kind in workspace.kinds.items():
        if kind is not GRAPHS and (files := workspace.publishable(kind, chosen.get(name, set()))):
            blobs[archive.pack(name, name, workspace.root / kind.directory, files, outbox)] = files
    return blobs
