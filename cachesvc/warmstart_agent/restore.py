"""Bringing an entry into a workspace: all of it, verified, or none of it."""

import shutil
import tempfile
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from warmstart_agent import archive
from warmstart_agent.deadline import within
from warmstart_agent.digests import digest
from warmstart_agent.errors import CacheError, Reason, cause
from warmstart_agent.key.hardware import cpu
from warmstart_agent.kinds import GRAPHS, KINDS
from warmstart_agent.log import megabytes
from warmstart_agent.manifest import Manifest
from warmstart_agent.store import ANSWER_SECONDS, Store
from warmstart_agent.workspace import Workspace


@dataclass(frozen=True)
class Restoration:
    """An entry and its files, or the reason that there is none."""

    entry: Manifest | None = None
    miss: CacheError | None = None
    files: dict[str, set[str]] = field(default_factory=dict)
    seconds: float = 0.0


def restore(store: Store, launch_key: str, workspace: Workspace, timeout: float) -> Restoration:
    began = time.monotonic()
    # Unique, because a download that we gave up on may still be writing to an earlier one.
    staging = workspace.staging / uuid.uuid4().hex
    try:
        entry = within(ANSWER_SECONDS, "the look-up", lambda: store.lookup(launch_key))
        _check_usable(entry, launch_key)
        within(timeout, "the download", lambda: _download(store, entry, staging))
        files = _install(staging, workspace)
    except CacheError as error:
        return Restoration(miss=error)
    except Exception as error:  # a full disk, or anything unforeseen: it must only cost a compile
        for kind in KINDS.values():
            shutil.rmtree(workspace.root / kind.directory, ignore_errors=True)
        message = f"cannot unpack the entry in {workspace.slot}: {cause(error)}"
        return Restoration(miss=CacheError(Reason.RESTORE_FAILED, message))
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Restoration(entry, None, files, time.monotonic() - began)


def _check_usable(entry: Manifest, launch_key: str) -> None:
    if entry.launch_key != launch_key:
        raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry.id} is for another launch key")
    # A GPU's launch key leaves out the CPU, yet Inductor may have built a kernel for it.
    if entry.cpu and entry.cpu != digest(cpu()):
        message = f"entry {entry.id} holds kernels that were built for another CPU"
        raise CacheError(Reason.SIGNATURE_CHANGED, message)


def _check_room(entry: Manifest, staging: Path) -> None:
    """Filling the disk, even for a moment, could fail a write of vLLM's."""
    largest = max((blob.size for blob in entry.blobs), default=0)
    needed = largest + sum(blob.unpacked_size for blob in entry.blobs)
    disk = shutil.disk_usage(staging)
    if disk.total and needed > disk.free:  # some network file systems give no figures
        raise OSError(f"it needs {megabytes(needed)}, and {megabytes(disk.free)} are free")


def _download(store: Store, entry: Manifest, staging: Path) -> None:
    staging.mkdir(parents=True)
    _check_room(entry, staging)
    for blob in entry.blobs:
        if kind := KINDS.get(blob.kind):  # a later release may carry more kinds
            with tempfile.TemporaryFile(dir=staging) as packed:
                with store.open_blob(entry.id, blob.sha256) as source:
                    archive.copy_verified(blob, source, packed)
                packed.seek(0)
                root = staging / kind.directory
                archive.unpack(blob, packed, root / blob.name if kind is GRAPHS else root)


def _install(staging: Path, workspace: Workspace) -> dict[str, set[str]]:
    """File by file, since importing torch may already have made a kind's directory."""
    files = {}
    for name, kind in KINDS.items():
        root = workspace.root / kind.directory
        files[name] = kind.files(staging)
        for relative in files[name]:
            (root / relative).parent.mkdir(parents=True, exist_ok=True)
            (staging / kind.directory / relative).replace(root / relative)
        if kind.relocate:
            kind.relocate(root)
    return files
