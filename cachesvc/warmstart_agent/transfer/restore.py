"""Bringing an entry into a workspace: all of it, verified, or none of it."""

import shutil
import time
import uuid
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from warmstart_agent.key.hardware import cpu
from warmstart_agent.transfer.download import download
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.kinds import GRAPHS, NOT_COMPILED, READ_BEFORE_WEIGHTS, Kind
from warmstart_agent.workspace.ledger import RESTORED
from warmstart_core.formats import archive
from warmstart_core.formats.manifest import Blob, Manifest, Origin, Usage
from warmstart_core.store import ANSWER_SECONDS, Store
from warmstart_core.util.deadline import checkpoint, within
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import megabytes


@dataclass(frozen=True)
class Restoration:
    """An entry, or the reason that there is none."""

    entry: Manifest | None = None
    miss: CacheError | None = None
    seconds: float = 0.0
    names: dict[str, set[str]] = field(default_factory=dict)  # in each blob, by its digest
    origins: list[Origin] = field(default_factory=list)  # of every entry that gave files
    usage: Usage = field(default_factory=Usage)  # likewise
    is_local: bool = False  # from the copy that a start left here while the cache was down
    is_late: bool = False  # vLLM had begun to use the workspace
    by_signature: bool = False  # not by a launch key
    damaged: str = ""  # the id of an entry that could not be restored


def look_up(store: Store, launch_keys: Sequence[str], seconds: float) -> Manifest:
    """The entry of the first key, or else of a former form of it."""

    def walk() -> Manifest:
        try:
            return _entry_of(store, launch_keys[0])
        except CacheError as error:
            for former in launch_keys[1:] if error.reason is Reason.NO_ENTRY else ():
                with suppress(CacheError):
                    return _entry_of(store, former)
            raise

    return within(seconds, "the look-up", walk)


def _entry_of(store: Store, launch_key: str) -> Manifest:
    if (entry := store.lookup(launch_key)).launch_key != launch_key:
        raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry.id} is for another launch key")
    return entry


def restore(
    store: Store,
    launch_key: str,
    workspace: Workspace,
    timeout: float,
    found: Callable[[Manifest], None] = lambda _: None,
    former_keys: Sequence[str] = (),
    answer_seconds: float = ANSWER_SECONDS,
    in_stages: bool = False,
) -> Restoration:
    """Into a workspace that vLLM has not begun to use. `found` is told before the download.

    `in_stages` lets vLLM go on to its weights as soon as it has what it reads before them.
    """
    began, entry = time.monotonic(), None
    try:
        entry = look_up(store, [launch_key, *former_keys], answer_seconds)
        check_cpu(entry)
        found(entry)
        restoration = _bring_in(store, entry, workspace, workspace.kinds, timeout, in_stages)
    except CacheError as error:
        if entry and in_stages:  # the others are checked, and by now are partly vLLM's own
            _remove(workspace, set(READ_BEFORE_WEIGHTS) - set(NOT_COMPILED))
        is_damaged = error.reason is Reason.CORRUPT_ENTRY
        return Restoration(miss=error, damaged=entry.id if entry and is_damaged else "")
    except Exception as error:  # a full disk, or anything unforeseen: it must only cost a compile
        _remove(workspace, workspace.kinds)
        is_damaged = not isinstance(error, OSError)
        miss = _unpacking_failed(workspace, error)
        return Restoration(miss=miss, damaged=entry.id if entry and is_damaged else "")
    return replace(restoration, seconds=time.monotonic() - began)


def _remove(workspace: Workspace, kinds: Iterable[str]) -> None:
    workspace.ledger.forget(RESTORED)
    for name in kinds:
        shutil.rmtree(workspace.root / workspace.kinds[name].directory, ignore_errors=True)


def mix_in(
    store: Store,
    entry: Manifest,
    workspace: Workspace,
    timeout: float,
    fills_empty: Container[str] = (),
    source: str = RESTORED,
) -> Restoration:
    """Add what a workspace that is in use can take of an entry. Raises CacheError.

    Of the kinds that do not mix, it takes those in `fills_empty` that the workspace lacks.
    """
    check_cpu(entry)
    kinds = {
        name: kind
        for name, kind in workspace.kinds.items()
        if kind.mixes or (name in fills_empty and not kind.files(workspace.root))
    }
    try:
        return replace(
            _bring_in(store, entry, workspace, kinds, timeout, source=source), is_late=True
        )
    except (OSError, ValueError, LookupError) as error:
        raise _unpacking_failed(workspace, error) from None


def take_first_files(
    store: Store, entry: Manifest, workspace: Workspace, kinds: list[Kind], timeout: float
) -> None:
    """Of an entry that does not fit. vLLM and Python check each of these against its source."""
    with suppress(CacheError, OSError, ValueError, LookupError):  # it only saves time
        _bring_in(store, entry, workspace, {kind.name: kind for kind in kinds}, timeout)


def _unpacking_failed(workspace: Workspace, error: Exception) -> CacheError:
    message = f"cannot unpack the entry in {workspace.slot}: {cause(error)}"
    return CacheError(Reason.RESTORE_FAILED, message)


def check_cpu(entry: Manifest) -> None:
    """A GPU's launch key leaves out the CPU, yet a compiler may have built a kernel for it."""
    if entry.cpu and entry.cpu != digest(cpu()):
        message = f"entry {entry.id} holds kernels that were built for another CPU"
        raise CacheError(Reason.SIGNATURE_CHANGED, message)


def _bring_in(
    store: Store,
    entry: Manifest,
    workspace: Workspace,
    kinds: Mapping[str, Kind],
    timeout: float,
    in_stages: bool = False,
    source: str = RESTORED,
) -> Restoration:
    began, names = time.monotonic(), {}
    first = {name: kinds[name] for name in READ_BEFORE_WEIGHTS if in_stages}
    later = {name: kind for name, kind in kinds.items() if name not in first}
    staging = workspace.staging / uuid.uuid4().hex
    blobs = [blob for blob in entry.blobs if blob.kind in kinds]  # a later release may have more

    def unpack(blob: Blob, packed: BinaryIO) -> None:
        root = staging / kinds[blob.kind].directory
        folder = root / blob.name if blob.kind == GRAPHS.name else root
        names[blob.sha256] = archive.unpack(blob, packed, folder)

    def stage() -> None:
        checkpoint()
        staging.mkdir(parents=True)
        _check_room(blobs, staging)
        if first:
            download(store, entry.id, [one for one in blobs if one.kind in first], staging, unpack)
            _install(staging, workspace, first, source)
            workspace.restoring_first.unlink(missing_ok=True)
        download(store, entry.id, [one for one in blobs if one.kind in later], staging, unpack)

    try:
        within(timeout, "the download", stage)
        _install(staging, workspace, later, source)
        return Restoration(entry, None, time.monotonic() - began, names, entry.lineage, entry.usage)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _check_room(blobs: list[Blob], staging: Path) -> None:
    """Filling the disk, even for a moment, could fail a write of vLLM's."""
    needed = max((blob.size for blob in blobs), default=0) + sum(b.unpacked_size for b in blobs)
    disk = shutil.disk_usage(staging)
    if disk.total and needed > disk.free:  # some network file systems give no figures
        raise OSError(f"it needs {megabytes(needed)}, and {megabytes(disk.free)} are free")


def _install(staging: Path, workspace: Workspace, kinds: Mapping[str, Kind], source: str) -> None:
    """Graphs come last, since the hook takes one as a sign that its kernels are there."""
    for kind in sorted(kinds.values(), key=lambda kind: kind is GRAPHS):
        checkpoint()
        staged, target = staging / kind.directory, workspace.root / kind.directory
        if kind.before_installing and staged.exists():
            kind.before_installing(staged, target)
        if files := kind.files(staging):
            workspace.ledger.note(source, {kind.name: files})
            move_missing(staged, target)


def move_missing(source: Path, target: Path) -> None:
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
            move_missing(child, target / child.name)
