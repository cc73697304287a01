"""Bringing an entry of weights onto this machine's disk, in the order in which vLLM loads it.

Files in the weights directory are named by their content, and may be shared with other pods. Only
verified bytes are ever written to one, and what is found there is verified again. So a kill or a
rival can do no harm, nothing needs to be synced, and the lock only saves work.
"""

import fcntl
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from warmstart_agent.weights.sources import Chunk, Sources
from warmstart_core.formats.manifest import Manifest, ModelFile
from warmstart_core.util.deadline import checkpoint, thread_pool
from warmstart_core.util.digests import digest
from warmstart_core.util.files import CHUNK
from warmstart_core.util.log import megabytes
from warmstart_core.util.retry import for_seconds

_STREAMS = 10  # each holds a chunk in memory
_RIVAL_SECONDS, _LOOK_SECONDS = 5, 0.02


class Fetch:
    def __init__(self, entry: Manifest, sources: Sources, directory: Path) -> None:
        self.entry, self.sources, self._directory = entry, sources, directory
        sizes = {blob.sha256: blob.size for blob in entry.blobs}
        self._chunks = {file.name: _chunks(file, sizes) for file in entry.files}
        self._paths = {file.name: directory / digest(file.chunks) for file in entry.files}
        self._counting = threading.Lock()
        self._bytes_from: Counter[str] = Counter()

    @property
    def bytes_from(self) -> dict[str, int]:
        with self._counting:
            return dict(self._bytes_from)

    def run(self, snapshot: Path, prepared: Callable[[], object]) -> None:
        """Raises CacheError or OSError. `prepared` is called once only the shards are missing."""
        self._make_files()
        shards = [file.name for file in self.entry.files if file.is_shard and file.chunks]
        others = [file.name for file in self.entry.files if file.name not in shards]
        with (self._directory / "lock").open("a") as lock, thread_pool(_STREAMS) as pool:

            def begin(chunks: list[Chunk]) -> list[Future[None]]:
                return [pool.submit(self._bring, chunk, lock.fileno()) for chunk in chunks]

            try:
                small = {name: begin(self._chunks[name]) for name in others}
                headers = {name: begin(self._chunks[name][:1]) for name in shards}
                bodies = {name: begin(self._chunks[name][1:]) for name in shards}
                for name in _as_they_arrive(small):
                    self._link(name, snapshot)
                for name in _as_they_arrive(headers):
                    (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                    (snapshot / name).write_bytes(self.read(self._chunks[name][0]))
                prepared()
                for name in _as_they_arrive(bodies):
                    self._link(name, snapshot)
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def read(self, chunk: Chunk) -> bytes:
        with self._paths[chunk.file].open("rb") as file:
            return os.pread(file.fileno(), chunk.size, chunk.offset)

    def _make_files(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        sizes = {self._paths[n]: sum(c.size for c in chunks) for n, chunks in self._chunks.items()}
        held = {path: path.stat().st_blocks * 512 for path in sizes if path.exists()}
        needed = sum(max(size - held.get(path, 0), 0) for path, size in sizes.items())
        disk = shutil.disk_usage(self._directory)
        if disk.total and needed > disk.free:  # some network file systems give no figures
            raise OSError(f"it needs {megabytes(needed)}, and {megabytes(disk.free)} are free")
        for path, size in sizes.items():
            with path.open("ab") as file:
                if file.tell() > size:
                    file.truncate(size)

    def _bring(self, chunk: Chunk, lock: int) -> None:
        checkpoint()
        # Opened under the lock, since that is when NFS shows another machine's writes.
        with _turn(lock, chunk), self._paths[chunk.file].open("r+b") as file:
            if _is_there(file.fileno(), chunk):
                source = "disk"
            else:
                data, source = self.sources.read(chunk)
                file.seek(chunk.offset)
                file.write(data)
        with self._counting:
            self._bytes_from[source] += chunk.size

    def _link(self, name: str, snapshot: Path) -> None:
        checkpoint()
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (link := snapshot.parent.with_name("link")).symlink_to(self._paths[name])
        link.replace(snapshot / name)


def _chunks(file: ModelFile, sizes: dict[str, int]) -> list[Chunk]:
    offsets = accumulate((sizes[one] for one in file.chunks), initial=0)
    return [
        Chunk(file.name, at, sizes[one], one) for one, at in zip(file.chunks, offsets, strict=False)
    ]


def _as_they_arrive(files: dict[str, list[Future[None]]]) -> Iterator[str]:
    for name, futures in files.items():
        for future in futures:
            future.result()
        yield name


def _is_there(file: int, chunk: Chunk) -> bool:
    end = chunk.offset + chunk.size
    if os.fstat(file).st_size < end or _has_hole(file, chunk.offset, end):
        return False
    return chunk.matches(
        os.pread(file, min(CHUNK, end - at), at) for at in range(chunk.offset, end, CHUNK)
    )


def _has_hole(file: int, start: int, end: int) -> bool:
    """It saves hashing what nobody has written yet."""
    try:
        return os.lseek(file, start, os.SEEK_DATA) >= end
    except OSError:
        return True


@contextmanager
def _turn(lock: int, chunk: Chunk) -> Iterator[None]:
    """Another pod that is fetching this chunk is waited for, but not for long."""
    place, is_wanted = int(chunk.sha256[:7], 16), for_seconds(_RIVAL_SECONDS)
    with suppress(OSError):  # a file system without locks
        while is_wanted():
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
                break
            time.sleep(_LOOK_SECONDS)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_UN, 1, place)
