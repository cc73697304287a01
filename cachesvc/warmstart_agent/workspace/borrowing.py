"""Kernels in the folders that stock vLLM would use. A start reads them, and no entry takes them."""

import getpass
import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.kinds import Kind, ninja
from warmstart_agent.workspace.ledger import COPIED, LINKED
from warmstart_core.util.deadline import checkpoint
from warmstart_core.util.ownership import is_open_to_all
from warmstart_core.util.user_dirs import user_cache_dir

_BINARIES = (".o", ".so", ".cubin")  # large, and replaced rather than overwritten


def borrow(workspace: Workspace, kinds: Iterable[Kind]) -> None:
    """What the workspace has already goes first."""
    for kind in kinds:
        for source in _folders(kind):
            if kind.mixes or not kind.files(workspace.root):
                _borrow_folder(workspace, kind, source)


def _folders(kind: Kind) -> Iterator[Path]:
    assert kind.variable
    places = {name: glob.escape(path) for name, path in _places().items()}
    given = os.environ.get(kind.variable[0])
    usual = (one for form in kind.usual for one in sorted(glob.glob(form.format(**places))))
    for folder in [os.path.expanduser(given)] if given else usual:
        path = Path(os.path.abspath(os.path.join(folder, kind.below)))
        # A folder that the user has named is their choice; anyone may have made one in /tmp.
        if os.path.isdir(path) and (given or not is_open_to_all(path)):
            yield path


def stock_folder(kind: Kind) -> Path | None:
    """What the kind's variable would name without us, if that is one folder."""
    given = os.environ.get(kind.variable[0]) if kind.variable else None
    usual = (form.format(**_places()) for form in kind.usual if "*" not in form)
    folder = given or next(usual, None)
    if not folder or (not given and os.path.exists(folder) and is_open_to_all(Path(folder))):
        return None
    return Path(os.path.expanduser(folder)).absolute()


def vllm_cache_root() -> Path:
    return Path(_places()["vllm"]).absolute()


def _places() -> dict[str, str]:
    user, cache, given = f"uid_{os.getuid()}", user_cache_dir().parent, os.environ.get
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    return {
        "home": os.path.expanduser("~"),
        "cache": str(cache),
        "vllm": os.path.expanduser(given("VLLM_CACHE_ROOT") or cache / "vllm"),
        "tmp": given("TMPDIR") or "/tmp",
        "user": user,
    }


def _borrow_folder(workspace: Workspace, kind: Kind, source: Path) -> None:
    assert kind.variable
    root = workspace.root / kind.directory
    target = workspace.root / kind.variable[1] / kind.below
    copies, links, plans = {}, set(), []
    try:
        for name in _names(source, target, workspace.slot.parent):
            inside = (target / name).relative_to(root).as_posix()
            if kind.leaves_out(inside) or not fnmatchcase(name, kind.borrowed):
                continue
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            # FlashInfer resolves its outputs' links, and would then build in the user's folder.
            is_built = (source / name).with_name(ninja.PLAN).exists() and kind.rebuilt_in_place
            is_fixed = name.endswith(_BINARIES) or (kind.mixes and not kind.rebuilt_in_place)
            if is_fixed and not is_built:
                (target / name).symlink_to(source / name)
                links.add(inside)
                continue
            copies[inside] = 0
            with suppress(PermissionError):
                _copy(source / name, target / name)
                plans += [target / name] if Path(name).name == ninja.PLAN else []
        for plan in plans:
            ninja.relocate(plan, source, target)
    finally:
        for name in copies:
            with suppress(OSError):
                copies[name] = (root / name).stat().st_mtime_ns
        workspace.ledger.copied_at.setdefault(kind.name, {}).update(copies)
        workspace.ledger.note(COPIED, {kind.name: copies})
        workspace.ledger.note(LINKED, {kind.name: links})


def _copy(source: Path, target: Path) -> None:
    """With its time, for ninja; and not its mode, which may be read-only."""
    try:
        shutil.copyfile(source, target)
    except OSError:
        target.unlink(missing_ok=True)
        raise
    os.utime(target, ns=(moment := source.stat().st_mtime_ns, moment))


def _names(source: Path, target: Path, work_dir: Path) -> Iterator[str]:
    """Of the files that the target lacks. A build is taken whole or not at all."""
    for folder, inner, names in os.walk(source):
        checkpoint()
        inside = Path(folder).relative_to(source)
        if Path(folder) == work_dir or (target / inside / ninja.PLAN).exists():
            inner.clear()
            continue
        for name in names:
            if not os.path.lexists(target / inside / name) and os.path.isfile(f"{folder}/{name}"):
                yield (inside / name).as_posix()
