"""Copying a commit's files into an entry, a chunk at a time, with nothing kept on disk."""

import hashlib
import io
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from warmstart_agent.weights.hub import Listed
from warmstart_agent.weights.progress import Progress
from warmstart_core.formats.manifest import MAX_BLOBS, SHA256, Blob
from warmstart_core.formats.weights import KIND
from warmstart_core.util.deadline import thread_pool
from warmstart_core.util.errors import CacheError, Reason

CHUNK_BYTES = 16 << 20  # each is held in memory until it is verified

_MOST_CHUNKS = MAX_BLOBS * 3 // 4  # and each file adds up to two
_ALIGNMENT = 64 << 10  # pods that share an NFS volume must never write to the same page
_AT_ONCE = 6

Read = Callable[[Listed, int, int], bytes]  # from an offset, that many
Put = Callable[[Blob, Callable[[], io.BytesIO]], None]


@dataclass(frozen=True)
class Chunker:
    read: Read
    put: Put
    shards: set[str]
    total: int  # the size of the whole entry
    progress: Progress
    read_back: Callable[[Listed, int, int, str], bytes]  # what was put under that digest, if any

    def copy(self, files: list[Listed], copied: Callable[[int], None]) -> dict[str, list[Blob]]:
        """Raises CacheError if a file does not have the hub's digest."""
        blobs: dict[str, list[Blob]] = {file.name: [] for file in files}
        hashers = {file.name: _hasher(file) for file in files}
        under_way: deque[tuple[str, Future[tuple[Blob, bytes]]]] = deque()

        def take_oldest() -> None:
            name, future = under_way.popleft()
            blob, data = future.result()
            blobs[name].append(blob)
            hashers[name].update(data)
            copied(blob.size)

        with thread_pool(_AT_ONCE) as pool:
            for file in files:
                for offset, size in self._spans(file):
                    under_way.append((file.name, pool.submit(self._copy_one, file, offset, size)))
                    if len(under_way) > _AT_ONCE:
                        take_oldest()
            while under_way:
                take_oldest()
        for file in files:
            if hashers[file.name].hexdigest() != file.oid:
                message = f"{file.name} does not have the digest that the hub lists for it"
                raise CacheError(Reason.CORRUPT_ENTRY, message)
        return blobs

    def _spans(self, file: Listed) -> Iterator[tuple[int, int]]:
        """A shard's header is a chunk of its own, since vLLM needs them all at its very start."""
        step, first = _step(self.total), 0
        if file.name in self.shards and file.size > 8:
            length = int.from_bytes(self.read(file, 0, 8), "little")
            yield 0, (first := min(_aligned(8 + length), file.size, 8 * step))
        for offset in range(first, file.size, step):
            yield offset, min(step, file.size - offset)

    def _copy_one(self, file: Listed, offset: int, size: int) -> tuple[Blob, bytes]:
        known = self.progress.digest_of(file, offset, size)
        data = self.read_back(file, offset, size, known) if known else b""
        if len(data) == size and hashlib.sha256(data).hexdigest() == known:
            return Blob(KIND, known[:12], known, size, size), data
        data = self.read(file, offset, size)
        sha256 = hashlib.sha256(data).hexdigest()
        blob = Blob(KIND, sha256[:12], sha256, len(data), len(data))
        self.put(blob, lambda: io.BytesIO(data))
        self.progress.add(file, offset, size, sha256)
        return blob, data


def check_count(files: list[Listed], shards: set[str]) -> None:
    step = _step(sum(file.size for file in files))
    if (count := sum(math.ceil(f.size / step) + (f.name in shards) for f in files)) > MAX_BLOBS:
        message = f"its {len(files)} files make {count} chunks, and an entry holds {MAX_BLOBS}"
        raise CacheError(Reason.LIMIT_EXCEEDED, message)


def _step(total: int) -> int:
    return max(CHUNK_BYTES, _aligned(total // _MOST_CHUNKS))


def _aligned(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT


def _hasher(file: Listed) -> Any:
    if SHA256.fullmatch(file.oid):
        return hashlib.sha256()
    return hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
