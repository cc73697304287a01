"""While the cache cannot be used, what a start builds goes where stock vLLM would keep it."""

import shutil
import tempfile
from pathlib import Path

from warmstart_agent.transfer.restore import move_missing
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.borrowing import stock_folder, vllm_cache_root
from warmstart_agent.workspace.kinds import Kind
from warmstart_core.store import Store
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder
from warmstart_core.util.errors import Reason

OUTAGES = (Reason.CACHE_UNAVAILABLE, Reason.ACCESS_DENIED)


def local_store(namespace: str) -> Store:
    """For whole entries: graphs in vLLM's own form could not be checked."""
    return BucketStore(Folder(vllm_cache_root() / "warmstart"), namespace)


def give_back_kernels(workspace: Workspace) -> None:
    """It replaces no file of the user's. Raises OSError."""
    for kind in workspace.kernel_kinds:
        if kind.mixes and (names := workspace.files(kind)) and (target := stock_folder(kind)):
            _give_back(kind, workspace.root / kind.directory, names, target)


def _give_back(kind: Kind, source: Path, names: set[str], target: Path) -> None:
    (beside := target / kind.below).mkdir(parents=True, exist_ok=True)
    if kind.before_packing:
        kind.before_packing(source)
    with tempfile.TemporaryDirectory(prefix=".warmstart-", dir=beside) as folder:
        staged = Path(folder, "files")
        for name in names | (kind.files(source.parent) if kind.before_packing else set()):
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, staged / name)
        if kind.before_installing:
            kind.before_installing(staged, target)
        if (staged / kind.below).exists():
            move_missing(staged / kind.below, beside)
