"""Kernels that the last start in this workspace finished, and that no entry holds."""

import os
import shutil
import struct
from contextlib import suppress
from pathlib import Path

from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.kinds import INDUCTOR
from warmstart_agent.workspace.ledger import LEFT_OVER, Files

_ELF_HEADER = struct.Struct("<4s36xQ10xHH")  # the magic; the section table's place, step and length


def finished(workspace: Workspace) -> Files:
    foreign, found = workspace.ledger.not_ours(), {}
    for kind in workspace.kernel_kinds:
        root = (workspace.root / kind.directory).resolve()
        found[kind.name] = {
            name
            for name in kind.files(workspace.root) - foreign.get(kind.name, set())
            if (root / name).resolve() == root / name
            and not (kind is INDUCTOR and _is_half_linked(root / name))
        }
    return found


def set_aside(workspace: Workspace, stamp: str | None) -> None:
    """Before a reset. They are kept only if they were built under this stamp."""
    with suppress(OSError):
        for other in (one for one in workspace.kept.iterdir() if one.name != stamp):
            shutil.rmtree(other)
    with suppress(OSError):
        if stamp and _is_ours(workspace.root) and workspace.stamp.read_text() == stamp:
            for kind, names in finished(workspace).items():
                folder = workspace.kinds[kind].directory
                for name in names:
                    _move(workspace.root / folder / name, workspace.kept / stamp / folder / name)


def bring_back(workspace: Workspace, stamp: str) -> None:
    """After the restore, since an entry's files go first."""
    taken: Files = {}
    with suppress(OSError):
        for kind in workspace.kernel_kinds if _is_ours(workspace.kept) else ():
            source, target = (r / kind.directory for r in (workspace.kept / stamp, workspace.root))
            names = kind.files(workspace.kept / stamp)
            if names and (kind.mixes or not kind.files(workspace.root)):
                for name in (name for name in names if not os.path.lexists(target / name)):
                    _move(source / name, target / name)
                    taken.setdefault(kind.name, set()).add(name)
    shutil.rmtree(workspace.kept, ignore_errors=True)
    workspace.ledger.note(LEFT_OVER, taken)


def _is_ours(folder: Path) -> bool:
    """In a work directory that users share, another's files could be anything."""
    return folder.stat().st_uid == os.geteuid()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _is_half_linked(path: Path) -> bool:
    """Inductor links in place, and takes any file of that name for finished."""
    if path.suffix != ".so":
        return False
    with suppress(OSError, struct.error), path.open("rb") as file:
        magic, table, step, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
        return bool(magic != b"\x7fELF" or table + step * count > path.stat().st_size)
    return True
