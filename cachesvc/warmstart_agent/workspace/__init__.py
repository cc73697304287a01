"""One start's compiler caches, and the files through which the agent and the hook talk."""

import atexit
import fcntl
import itertools
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from warmstart_agent.engine.entry_points import WORKSPACE_VARIABLE
from warmstart_agent.workspace.gate import Gate
from warmstart_agent.workspace.journal import Journal
from warmstart_agent.workspace.kinds import (
    CACHING_DEFAULTS,
    GRAPHS,
    KINDS,
    MODEL_INFO,
    NOT_COMPILED,
    Kind,
    of_the_driver,
    of_the_users,
)
from warmstart_agent.workspace.ledger import LINKED, Files, Ledger
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import check_writable, write_json

_BOOT = Path(__file__).parents[1] / "hook" / "boot"
_JOURNAL = "journal.jsonl"
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext4", "overlay", "tmpfs", "xfs", "zfs")


class Workspace:
    def __init__(self, slot: Path, extra_caches: Sequence[str] = (), driver: str = "") -> None:
        self.slot = slot
        own = [*map(of_the_users, extra_caches), *([of_the_driver(driver)] if driver else [])]
        self.kinds = KINDS | {kind.name: kind for kind in own}
        self.root = slot / "caches"
        self.graphs = self.root / GRAPHS.directory
        self.staging = self.root / "staging"
        self.launch = self.root / "launch.json"  # what the hook needs to know
        # vLLM waits while these exist: see hook/restore_wait.py. Removing one needs no free space.
        self.restoring_first = self.root / "restoring-first"
        self.restoring = self.root / "restoring"
        self.preload_plan = self.root / "preload.json"  # the processes that vLLM will spawn
        self.imports = self.root / "imports"  # what each of them imported
        self.wanted = self.root / "wanted"  # graph signatures that the hook asks for
        self._unready = self.root / "unready"  # what is newer than this was built for a request
        self.journal = Journal(self.root / _JOURNAL)
        self.gate = Gate(self.root)
        self.stamp = self.root / "stamp"  # what its kernels were built for
        self.ledger = Ledger(slot / "disowned.jsonl", self.stamp)
        # Outside `root`, so that these outlive a reset.
        self.history = slot / "history.json"  # of the attempts that failed
        self.kept = slot / "kept"
        self.outbox = slot / "outbox"

    @property
    def kernel_kinds(self) -> list[Kind]:
        others = (GRAPHS.name, MODEL_INFO.name, *NOT_COMPILED)
        return [kind for kind in self.kinds.values() if kind.name not in others]

    def reset(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        self.ledger.clear()
        self.root.mkdir(mode=0o700)
        self.journal = Journal(self.root / _JOURNAL)

    def begin(self, launch: dict[str, Any], stamp: str, holds_requests: bool) -> None:
        with _usable(self.slot.parent):
            self.reset()
            self.imports.mkdir()
            write_json(self.launch, launch, durable=False)
            self.restoring_first.touch()
            self.restoring.touch()
            self.stamp.write_text(stamp)
            if holds_requests:
                self.gate.close()

    def variables(self, *only: Kind) -> dict[str, str]:
        moved = (kind.variable for kind in only or self.kinds.values() if kind.variable)
        return {name: str(self.root / directory) for name, directory in moved}

    def hooked(self, base: Mapping[str, str]) -> dict[str, str]:
        """The environment in which Python loads the hook, and compilers use this workspace."""
        hook = {**booted(base), WORKSPACE_VARIABLE: str(self.slot)}
        return {**CACHING_DEFAULTS, **base, **self.variables(), **hook}

    def inventory(self) -> Files:
        return {name: self.files(kind) for name, kind in self.kinds.items()}

    def files(self, kind: Kind) -> set[str]:
        """Less what is borrowed from the user's folders, unless it has been built again here."""
        found, copies = kind.files(self.root), self.ledger.copied_at.get(kind.name, {})
        root, same = self.root / kind.directory, found & copies.keys()
        untouched = {name for name in same if (root / name).stat().st_mtime_ns == copies[name]}
        if outputs := kind.rebuilt_in_place:  # a build is ours or the user's as a whole
            ours = {os.path.dirname(name) for name in found - untouched if name.endswith(outputs)}
            theirs = {os.path.dirname(name) for name in copies if name.endswith(outputs)} - ours
            others = {name for name in copies if os.path.dirname(name) not in ours}
            return {name for name in found - others if os.path.dirname(name) not in theirs}
        return found - untouched

    def publishable(self, kind: Kind, names: set[str]) -> set[str]:
        return kind.public(self.root / kind.directory, names) if kind.public else names

    def unfit(self, kind: Kind) -> dict[str, str]:
        """What no entry can carry, and why."""
        links = self.ledger.of(LINKED).get(kind.name, set())
        return {
            name: why for name, why in kind.survey(self.root).unfit.items() if name not in links
        }

    def rebuilt(self, kind: Kind, restored: set[str]) -> set[str]:
        """Restored files have their old times, and the launch's file is as old as this start."""
        root = self.root / kind.directory
        outputs = {n for n in restored if n.endswith(kind.rebuilt_in_place) and (root / n).exists()}
        began = self.launch.stat().st_mtime if outputs else 0
        return {name for name in outputs if (root / name).lstat().st_mtime > began}

    def note_unready(self) -> None:
        """No request has been taken yet. A file's time says when, by the clock of the caches."""
        with suppress(OSError):
            self._unready.touch()

    def made_since_ready(self, kind: Kind, names: set[str]) -> set[str]:
        root, late = self.root / kind.directory, set()
        for name in names:
            with suppress(FileNotFoundError):
                if (root / name).stat().st_mtime_ns > self._unready.stat().st_mtime_ns:
                    late.add(name)
        return late


def booted(base: Mapping[str, str]) -> dict[str, str]:
    """The variable that makes every Python run our sitecustomize."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(_BOOT), base.get("PYTHONPATH")]))}


def unboot() -> None:
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if others := os.pathsep.join(entry for entry in entries if entry != str(_BOOT)):
        os.environ["PYTHONPATH"] = others


def default_work_dir(user_cache: Path) -> Path:
    # Machines that share a home may not share locks.
    preferred = user_cache / "work" / ("local" if _is_local(user_cache) else socket.gethostname())
    with suppress(OSError):
        check_writable(preferred)
        return preferred
    with _usable(preferred):
        return _temporary(None)


def _is_local(path: Path) -> bool:
    with suppress(OSError, ValueError):
        real = path.resolve()
        mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
        above = {point: kind for _, point, kind, *_ in mounts if real.is_relative_to(point)}
        return above[max(above, key=len)] in _LOCAL_FILE_SYSTEMS
    return False


@contextmanager
def claim_workspace(
    work_dir: Path, extra_caches: Sequence[str] = (), driver: str = ""
) -> Iterator[Workspace]:
    """The first slot that no other start holds, so that one work directory can serve many."""
    with _usable(work_dir):
        work_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=work_dir) as probe:  # NFS may give our files another owner
            owner = os.fstat(probe.fileno()).st_uid
        for number in itertools.count():
            slot = work_dir / f"warmstart-{number}"
            slot.mkdir(0o755, exist_ok=True)
            if slot.lstat().st_uid != owner:
                continue  # its owner could swap the code that we put there
            lock = (slot / "lock").open("w")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                continue
            except OSError:  # a file system without locks
                slot = _temporary(work_dir)
            break
        workspace = Workspace(slot, extra_caches, driver)
    with lock:
        yield workspace


def _temporary(parent: Path | None) -> Path:
    folder = tempfile.mkdtemp(prefix="warmstart-", dir=parent)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@contextmanager
def _usable(work_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CacheError(
            Reason.WORK_DIR_UNUSABLE,
            f"cannot write to the work directory {work_dir}: {cause(error)}; "
            "name another with --work-dir",
        ) from None
