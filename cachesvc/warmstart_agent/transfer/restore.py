"""Bringing an entry into a workspace: all of it, verified, or none of it."""

import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from warmstart_agent.key import LaunchKey
from warmstart_agent.key.hardware import cpu
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.kinds import GRAPHS, Kind
from warmstart_core.formats import archive
from warmstart_core.formats.manifest import Blob, Manifest
from warmstart_core.store import ANSWER_SECONDS, Store
from warmstart_core.util.deadline import checkpoint, within
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import megabytes

Files = dict[str, set[str]]  # by kind


@dataclass(frozen=True)
class Restoration:
    """An entry and its files, or the reason that there is none."""

    entry: Manifest | None = None
    miss: CacheError | None = None
    files: Files = field(default_factory=dict)
    seconds: float = 0.0
    by_signature: bool = False  # not by a launch key


def restore(
    store: Store,
    launch_key: str,
    workspace: Workspace,
    timeout: float,
    found: Callable[[Manifest], None] = lambda _: None,
) -> Restoration:
    """Into a workspace that vLLM has not begun to use. `found` is told before the download."""
    began = time.monotonic()
    try:
        entry = within(ANSWER_SECONDS, "the look-up", lambda: store.lookup(launch_key))
        if entry.launch_key != launch_key:
            raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry.id} is for another launch key")
        check_cpu(entry)
        found(entry)
        with _staged(store, entry, workspace, workspace.kinds, timeout) as staging:
            files = _install(staging, workspace, workspace.kinds)
    except CacheError as error:
        return Restoration(miss=error)
    except Exception as error:  # a full disk, or anything unforeseen: it must only cost a compile
        for kind in workspace.kinds.values():
            shutil.rmtree(workspace.root / kind.directory, ignore_errors=True)
        return Restoration(miss=_unpacking_failed(workspace, error))
    return Restoration(entry, None, files, time.monotonic() - began)


def restore_any_form(
    store: Store,
    key: LaunchKey,
    workspace: Workspace,
    timeout: float,
    found: Callable[[Manifest], None],
) -> Restoration:
    own, *formers = key.digests
    restoration = restore(store, own, workspace, timeout, found)
    if formers and restoration.miss and restoration.miss.reason is Reason.NO_ENTRY:
        former = restore(store, formers[0], workspace, timeout, found)
        return former if former.entry else restoration
    return restoration


def mix_in(store: Store, entry: Manifest, workspace: Workspace, timeout: float) -> Files:
    """Add what a workspace that is in use can take of another entry. Raises CacheError."""
    check_cpu(entry)
    kinds = {name: kind for name, kind in workspace.kinds.items() if kind.mixes}
    try:
        with _staged(store, entry, workspace, kinds, timeout) as staging:
            return _install(staging, workspace, kinds)
    except (OSError, ValueError, LookupError) as error:
        raise _unpacking_failed(workspace, error) from None


def _unpacking_failed(workspace: Workspace, error: Exception) -> CacheError:
    message = f"cannot unpack the entry in {workspace.slot}: {cause(error)}"
    return CacheError(Reason.RESTORE_FAILED, message)


def check_cpu(entry: Manifest) -> None:
    """A GPU's launch key leaves out the CPU, yet a compiler may have built a kernel for it."""
    if entry.cpu and entry.cpu != digest(cpu()):
        message = f"entry {entry.id} holds kernels that were built for another CPU"
        raise CacheError(Reason.SIGNATURE_CHANGED, message)


@contextmanager
def _staged(
    store: Store, entry: Manifest, workspace: Workspace, kinds: Mapping[str, Kind], timeout: float
) -> Iterator[Path]:
    staging = workspace.staging / uuid.uuid4().hex
    blobs = [blob for blob in entry.blobs if blob.kind in kinds]  # a later release may have more

    def download() -> None:
        checkpoint()
        staging.mkdir(parents=True)
        _check_room(blobs, staging)
        for blob in blobs:
            with tempfile.TemporaryFile(dir=staging) as packed:
                with store.open_blob(entry.id, blob.sha256) as source:
                    archive.copy_verified(blob, source, packed)
                packed.seek(0)
                root = staging / kinds[blob.kind].directory
                archive.unpack(blob, packed, root / blob.name if blob.kind == GRAPHS.name else root)

    try:
        within(timeout, "the download", download)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _check_room(blobs: list[Blob], staging: Path) -> None:
    """Filling the disk, even for a moment, could fail a write of vLLM's."""
    needed = max((blob.size for blob in blobs), default=0) + sum(b.unpacked_size for b in blobs)
    disk = shutil.disk_usage(staging)
    if disk.total and needed > disk.free:  # some network file systems give no figures
        raise OSError(f"it needs {megabytes(needed)}, and {megabytes(disk.free)} are free")


def _install(staging: Path, workspace: Workspace, kinds: Mapping[str, Kind]) -> Files:
    """Graphs come last, since the hook takes one as a sign that its kernels are there."""
    files = {}
    for kind in sorted(kinds.values(), key=lambda kind: kind is GRAPHS):
        checkpoint()
        staged, target = staging / kind.directory, workspace.root / kind.directory
        if kind.before_installing and staged.exists():
            kind.before_installing(staged, target)
        files[kind.name] = kind.files(staging)
        if files[kind.name]:
            _move_missing(staged, target)
    return files


def _move_missing(source: Path, target: Path) -> None:
    """vLLM may have made a folder already, and may be using a file."""
    checkpoint()
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            source.rename(target)
            return
        except OSError:
            if not target.exists():
                raise
    if source.is_dir():
        for child in source.iterdir():
            _move_missing(child, target / child.name)
