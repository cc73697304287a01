"""hack/bench-service: restoring an entry of many blobs, and one of many files."""

import os
import random
import shutil
import sysconfig
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import cast

from devkit.bench.large_entry import NAMESPACE
from devkit.bench.link import Link
from devkit.bench.machine import drop_page_cache
from devkit.local import CheckError, missing_programs, run
from devkit.script import spread
from devkit.servers import CacheService, Minio
from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace import Workspace, claim_workspace
from warmstart_agent.workspace.artifacts import Artifact, Identity
from warmstart_core.store import Store
from warmstart_core.store.address import locate, open_store
from warmstart_core.store.http import HttpClient
from warmstart_core.store.service import ServiceStore
from warmstart_core.util.files import Readable

_BLOBS, _BLOB_BYTES, _DELAY_SECONDS = 264, 19_000, 0.025
_FILE_COUNTS, _FILE_BYTES, _FILES_A_FOLDER = (5_000, 50_000), 60_000, 8


class _OneAtATime(ServiceStore):
    def open_blob(
        self, entry_id: str, sha256: str, followers: Sequence[str] = ()
    ) -> AbstractContextManager[Readable]:
        return super().open_blob(entry_id, sha256)


def many_blobs(rounds: int, scratch: Path) -> dict[str, str]:
    with Minio(scratch / "s3") as minio:
        distant = Link(minio.port)
        with distant.running() as s3, CacheService(scratch, s3, tls=True) as service:
            client = cast(HttpClient, locate(service.url, None, scratch / "tls/ca"))

            def timed(store: Store) -> float:
                distant.seconds = 0
                key = _publish(store, scratch, _write_graphs)  # new, so the service has no copies
                distant.seconds = _DELAY_SECONDS
                return _restore(store, key, scratch)

            stores = _OneAtATime(client, NAMESPACE), ServiceStore(client, NAMESPACE)
            pairs = [(timed(stores[0]), timed(stores[1])) for _ in range(rounds)]
    return _rows(f"{_BLOBS} blobs", "one at a time", pairs)


def many_files(rounds: int, scratch: Path) -> dict[str, str]:
    if problem := missing_programs("zstd", "tar"):
        raise CheckError(problem)
    rows: dict[str, str] = {}
    store, packed = open_store(str(scratch / "store"), NAMESPACE), scratch / "files.tar.zst"

    def write(count: int, workspace: Workspace) -> None:
        _write_kernels(count, workspace.root / "triton")
        run("tar", "--zstd", "-cf", packed, "-C", workspace.root, "triton")

    for count in _FILE_COUNTS:
        key = _publish(store, scratch, partial(write, count))
        pairs = [(_untar(packed, scratch), _restore(store, key, scratch)) for _ in range(rounds)]
        rows |= _rows(f"{count:,} files", "zstd with tar", pairs)
    return rows


def _rows(title: str, other: str, pairs: list[tuple[float, float]]) -> dict[str, str]:
    return {
        f"{title}: {other} (s)": spread([theirs for theirs, _ in pairs]),
        f"{title}: a restore (s)": spread([ours for _, ours in pairs]),
        f"{title}: ratio": spread([ours / theirs for theirs, ours in pairs], 2),
    }


def _write_graphs(workspace: Workspace) -> None:
    for number in range(_BLOBS):
        artifact = Artifact.new(workspace.graphs, Identity("encoder", f"blocks.{number}", 0))
        artifact.seal({"tag": "encoder", "prefix": f"blocks.{number}", "rank": 0})
        artifact.function.write_bytes(os.urandom(_BLOB_BYTES))


def _write_kernels(count: int, root: Path) -> None:
    """Pieces of Python's own source, which compress about as well as generated code."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text, seeded = b"".join(source.read_bytes() for source in sources), random.Random(0)
    for number in range(count):
        file = root / f"K{number // _FILES_A_FOLDER}" / f"{number}.ptx"
        file.parent.mkdir(parents=True, exist_ok=True)
        start = seeded.randrange(len(text) - _FILE_BYTES)
        file.write_bytes(text[start : start + _FILE_BYTES])


def _publish(store: Store, scratch: Path, write: Callable[[Workspace], None]) -> str:
    key = LaunchKey({"model": uuid.uuid4().hex})
    with claim_workspace(scratch / "work") as workspace:
        workspace.reset()
        write(workspace)
        pack(workspace, key, NAMESPACE, Answers()).publish(store, 3600)
    return key.digest


def _restore(store: Store, launch_key: str, scratch: Path) -> float:
    with claim_workspace(scratch / "work") as workspace:
        workspace.reset()
        drop_page_cache()
        restoration = restore(store, launch_key, workspace, 3600)
    if restoration.miss:
        raise restoration.miss
    return restoration.seconds


def _untar(packed: Path, scratch: Path) -> float:
    (folder := scratch / "untarred").mkdir()
    drop_page_cache()
    began = time.monotonic()
    run("tar", "--zstd", "-xf", packed, "-C", folder)
    seconds = time.monotonic() - began
    shutil.rmtree(folder)
    return seconds
