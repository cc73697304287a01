"""Packing a workspace as an entry, and storing it."""

import shutil
import time
import uuid
from collections import Counter
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.key.hardware import cpu
from warmstart_agent.workspace import Workspace, process_tree
from warmstart_agent.workspace.artifacts import Artifact
from warmstart_agent.workspace.journal import GraphDone, Unpublishable
from warmstart_agent.workspace.kinds import GRAPHS, INDUCTOR, ninja
from warmstart_core.formats import archive
from warmstart_core.formats.manifest import Blob, Graph, Manifest
from warmstart_core.formats.phases import Phases
from warmstart_core.store import Store
from warmstart_core.util.deadline import within
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import counted, megabytes

SERVED, RESTORED, EAGER = "served", "restored", "eager"  # the checks that an entry can have passed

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
    files: dict[str, set[str]]  # of the workspace, by kind

    def __str__(self) -> str:
        graphs = counted(len(self.manifest.graphs), "graph")
        return f"entry {self.manifest.id}, {graphs}, {megabytes(self.manifest.size)}"

    def having_passed(self, checks: list[str]) -> "Draft":
        return replace(self, manifest=replace(self.manifest, checks=checks))

    def publish(self, store: Store, timeout: float) -> None:
        within(timeout, "the upload", lambda: self._upload(store))

    def _upload(self, store: Store) -> None:
        for blob in self.manifest.blobs:
            with (self.blob_dir / blob.sha256).open("rb") as content:
                store.put_blob(self.manifest.id, blob.sha256, content, blob.size)
        store.commit(self.manifest)


def pack(
    workspace: Workspace,
    key: LaunchKey,
    namespace: str,
    answers: Answers,
    cold_phases: Phases | None = None,
) -> Draft:
    for event in workspace.journal.events(Unpublishable):
        raise CacheError(Reason.UNSHAREABLE, event.message)
    try:
        artifacts = _worth_keeping(workspace)
        blobs, files = _pack_settled(workspace, artifacts)
    except OSError as error:
        message = f"cannot pack the entry in {workspace.slot}: {cause(error)}"
        raise CacheError(Reason.CACHE_UNAVAILABLE, message) from None
    has_cpu_kernels = any(name.endswith(".cpp") for name in files[INDUCTOR.name])
    built = (
        workspace.root / kind.directory
        for kind in workspace.kinds.values()
        if kind.rebuilt_in_place
    )
    has_cpu_kernels |= any(map(ninja.is_for_this_cpu_only, built))
    manifest = Manifest(
        id=uuid.uuid4().hex,
        namespace=namespace,
        launch_key=key.digest,
        inputs=key.inputs,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        graphs=[_graph(artifact) for artifact in artifacts],
        blobs=blobs,
        checks=[SERVED],
        answers=asdict(answers),
        cpu=digest(cpu()) if has_cpu_kernels else "",
        processes=process_tree.recorded(workspace),
        cold_phases=cold_phases or {},
    )
    return Draft(manifest, workspace.outbox, files)


def _graph(artifact: Artifact) -> Graph:
    signature = artifact.record()["signature"]
    tag, prefix, rank = signature["tag"], signature["prefix"], signature["rank"]
    return Graph(tag, prefix, rank, digest(signature), artifact.name)


def _worth_keeping(workspace: Workspace) -> list[Artifact]:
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
    workspace: Workspace, artifacts: list[Artifact]
) -> tuple[list[Blob], dict[str, set[str]]]:
    for _ in range(_PACK_TRIES):
        shutil.rmtree(workspace.outbox, ignore_errors=True)
        for kind in workspace.kinds.values():
            if kind.before_packing:
                kind.before_packing(workspace.root / kind.directory)
        inventory = workspace.inventory()
        stamps = _stamps(workspace, inventory)
        blobs = _pack_files(workspace, inventory, artifacts)
        time.sleep(_SETTLE_SECONDS)
        if _stamps(workspace, inventory) == stamps:
            return blobs, inventory
    raise OSError("a compiler is still writing to it")


def _stamps(workspace: Workspace, inventory: dict[str, set[str]]) -> dict[Path, tuple[int, int]]:
    root = workspace.root
    paths = (
        root / workspace.kinds[kind].directory / name
        for kind in inventory
        for name in inventory[kind]
    )
    return {path: ((status := path.stat()).st_size, status.st_mtime_ns) for path in paths}


def _pack_files(
    workspace: Workspace, inventory: dict[str, set[str]], artifacts: list[Artifact]
) -> list[Blob]:
    blobs = []
    for artifact in artifacts:  # a blob each, so that one can be fetched alone
        inside = f"{artifact.name}/"
        own = [
            name.removeprefix(inside) for name in inventory[GRAPHS.name] if name.startswith(inside)
        ]
        blobs.append(
            archive.pack(GRAPHS.name, artifact.name, artifact.folder, own, workspace.outbox)
        )
    for name, kind in workspace.kinds.items():
        if kind is not GRAPHS and inventory[name]:
            root = workspace.root / kind.directory
            blobs.append(archive.pack(name, name, root, inventory[name], workspace.outbox))
    return blobs
