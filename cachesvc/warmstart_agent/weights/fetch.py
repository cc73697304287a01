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
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from warmstart_agent.weights.selection import Selection
from warmstart_agent.weights.sources import Chunk, Sources
from warmstart_core.formats.manifest import Manifest, ModelFile
from warmstart_core.util.deadline import checkpoint, thread_pool
from warmstart_core.util.digests import digest
from warmstart_core.util.files import CHUNK
from warmstart_core.util.log import megabytes
from warmstart_core.util.retry import for_seconds

_NO_TENSORS = (8).to_bytes(8, "little") + b"{}      "
_STREAMS = 10  # each holds a chunk in memory
_RIVAL_SECONDS, _LOOK_SECONDS = 5, 0.02


class Fetch:
    def __init__(
        self,
        entry: Manifest,
        selection: Selection,
        sources: Sources,
        directory: Path,
        hub_caches: Sequence[Path] = (),
    ) -> None:
        """`hub_caches` are the commit's folders in which stock vLLM would have files already."""
        self.entry, self.sources, self._directory = entry, sources, directory
        self._selection, files = selection, {file.name: file for file in entry.files}
        self._at_hand = {
            name: path
            for name in selection.names
            for path in (folder / name for folder in hub_caches)
            if _is_the_hubs(path, files[name], sources.chunks[name])
        }
        self._files = [files[name] for name in selection.names if name not in self._at_hand]
        self._chunks = {file.name: sources.chunks[file.name] for file in self._files}
        self._paths = {file.name: directory / digest(file.chunks) for file in self._files}
        self._counting = threading.Lock()
        self._bytes_from: Counter[str] = Counter()

    @property
    def bytes_from(self) -> dict[str, int]:
        with self._counting:
            return dict(self._bytes_from)

    @property
    def file_names(self) -> list[str]:
        """In the directory."""
        return [path.name for path in self._paths.values()]

    def lacking_bytes(self) -> int:
        held = {path: path.stat().st_blocks * 512 for path in self._sizes() if path.exists()}
        return sum(max(size - held.get(path, 0), 0) for path, size in self._sizes().items())

    def _sizes(self) -> dict[Path, int]:
        return {self._paths[n]: sum(c.size for c in chunks) for n, chunks in self._chunks.items()}

    def run(self, snapshot: Path, prepared: Callable[[], object]) -> None:
        """Raises CacheError or OSError. `prepared` is called once only the shards are missing."""
        self._make_files()
        for name in self._selection.placeholders:
            (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
            (snapshot / name).write_bytes(_NO_TENSORS)
        for name, path in self._at_hand.items():
            self._link(name, snapshot)
            with self._counting:
                self._bytes_from["disk"] += path.stat().st_size
        loaded = self._selection.shards
        shards = [f.name for f in self._files if f.is_shard and f.chunks and f.name in loaded]
        others = [file.name for file in self._files if file.name not in shards]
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
        with self._path(chunk.file).open("rb") as file:
            return os.pread(file.fileno(), chunk.size, chunk.offset)

    def _path(self, name: str) -> Path:
        return self._at_hand.get(name) or self._paths[name]

    def _make_files(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        needed = self.lacking_bytes()
        disk = shutil.disk_usage(self._directory)
        if disk.total and needed > disk.free:  # some network file systems give no figures
            raise OSError(f"it needs {megabytes(needed)}, and {megabytes(disk.free)} are free")
        for path, size in self._sizes().items():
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
        (link := snapshot.parent.with_name("link")).symlink_to(self._path(name).absolute())
        link.replace(snapshot / name)


def _is_the_hubs(path: Path, file: ModelFile, chunks: list[Chunk]) -> bool:
    """Stock vLLM would read it in place. The hub's client names a blob by its digest."""
    with suppress(OSError):
        is_named = not path.is_symlink() or path.resolve().name == file.oid
        return is_named and path.stat().st_size == sum(chunk.size for chunk in chunks)
    return False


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
