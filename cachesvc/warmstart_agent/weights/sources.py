"""Where a chunk can come from: the bucket, the service, or the hub. Whichever, it is verified."""

import hashlib
import io
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.web import TooSlowError, Web, read_steadily
from warmstart_core.formats.manifest import Manifest, ModelFile
from warmstart_core.store import MAX_URLS, Store
from warmstart_core.store.service import ServiceStore
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import Readable
from warmstart_core.util.log import megabytes, say
from warmstart_core.util.retry import for_seconds, retrying

SERVICE = "service"  # the cache, but not straight from its bucket

_STALL_SECONDS = 5
_LEAST_RATE = 250e3  # bytes a second on one connection, below which the hub is tried
_LONGEST_REST_SECONDS = 60  # after failures, so that not every chunk waits for the same time-out
_URL_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 5


@dataclass(frozen=True)
class Chunk:
    file: str
    offset: int
    size: int
    sha256: str

    def matches(self, pieces: Iterable[bytes | memoryview]) -> bool:
        hasher = hashlib.sha256()
        for piece in pieces:
            hasher.update(piece)
        return hasher.hexdigest() == self.sha256


@dataclass
class _Source:
    name: str
    counts_as: str
    read: Callable[[Chunk, float], memoryview]  # no slower than that rate
    rests_until: float = -math.inf
    rest: float = 0.5  # it doubles with each failure in a row: one 503 must not move a crowd


class Sources:
    """Any thread may call it."""

    def __init__(self, store: Store, entry: Manifest, hub: Hub, patience: float) -> None:
        self._store, self._entry, self._hub, self._patience = store, entry, hub, patience
        self._sources = [
            _Source("the bucket", "cache", _Bucket(store, entry).read),
            _Source(
                "the cache",
                SERVICE if isinstance(store, ServiceStore) else "cache",
                self._through_the_store,
            ),
            _Source("the hub", "hub", self._from_the_hub),
        ]
        self._least_rate = _LEAST_RATE
        self._small: dict[Chunk, tuple[memoryview, str]] = {}  # read ahead, to choose the files
        self._said: set[str] = set()
        self._damaged: set[Chunk] = set()  # in the cache
        sizes = {blob.sha256: blob.size for blob in entry.blobs}
        self.chunks = {file.name: _chunks(file, sizes) for file in entry.files}

    def read_file(self, name: str) -> bytes:
        """A small one."""
        if name not in self.chunks:
            raise CacheError(Reason.NO_ENTRY, f"the cache's copy lacks {name}")
        self._small |= {chunk: self.read(chunk) for chunk in self.chunks[name]}
        return b"".join(self._small[chunk][0] for chunk in self.chunks[name])

    def mend(self, read: Callable[[Chunk], bytes | memoryview]) -> None:
        """The chunks that the cache had damaged, unless the entry has been removed meanwhile."""
        if damaged := set(self._damaged):
            self._store.manifest(self._entry.id)
            for chunk in damaged:
                content = io.BytesIO(read(chunk))
                self._store.put_blob(self._entry.id, chunk.sha256, content, chunk.size)
            say(f"mended {megabytes(sum(c.size for c in damaged))} of entry {self._entry.id}")

    def read(self, chunk: Chunk) -> tuple[memoryview, str]:
        """With the word for where it came from. Raises a CacheError that names every source."""
        once = partial(self._read_from_any, chunk)
        return self._small.get(chunk) or retrying(
            once, for_seconds(self._patience), _LONGEST_PAUSE_SECONDS
        )

    def _read_from_any(self, chunk: Chunk) -> tuple[memoryview, str]:
        errors: list[CacheError] = []
        for source in sorted(self._sources, key=lambda one: one.rests_until > time.monotonic()):
            try:
                if chunk.matches([data := source.read(chunk, self._least_rate)]):
                    source.rests_until, source.rest = -math.inf, _Source.rest
                    return data, source.counts_as
                raise CacheError(Reason.CORRUPT_ENTRY, f"{source.name} has a damaged copy")
            except _NotOfferedError:
                continue
            except CacheError as error:
                errors.append(error)
                self._note(source, chunk, error)
        if any(isinstance(error, TooSlowError) for error in errors):
            self._least_rate = 0  # there is no better source
            return self._read_from_any(chunk)
        why = "; and ".join(map(str, errors))
        message = f"cannot get {chunk.file} from byte {chunk.offset}: {why}"
        may_pass = any(error.is_transient for error in errors)
        raise CacheError(Reason.RESTORE_FAILED, message, is_transient=may_pass)

    def _note(self, source: _Source, chunk: Chunk, error: CacheError) -> None:
        if error.reason not in (Reason.CORRUPT_ENTRY, Reason.NO_ENTRY):
            longer = math.inf if isinstance(error, TooSlowError) else 2 * source.rest
            source.rest = min(longer, _LONGEST_REST_SECONDS)
            source.rests_until = time.monotonic() + source.rest
        elif source.read == self._through_the_store:
            self._damaged.add(chunk)
        if source.name not in self._said:
            self._said.add(source.name)
            say(f"a part of {chunk.file} did not come from {source.name}: {error}")

    def _through_the_store(self, chunk: Chunk, least_rate: float) -> memoryview:
        opened = partial(self._store.open_blob, self._entry.id, chunk.sha256)
        try:
            return read_steadily("the cache", opened, chunk.size, _STALL_SECONDS, least_rate)
        except OSError as error:  # of a folder
            raise CacheError(Reason.CACHE_UNAVAILABLE, f"cannot read the cache: {error}") from None

    def _from_the_hub(self, chunk: Chunk, _: float) -> memoryview:
        place = (self._entry.inputs["model"]["name"], self._entry.commit, chunk.file)
        return self._hub.read(*place, chunk.offset, chunk.size)


def _chunks(file: ModelFile, sizes: dict[str, int]) -> list[Chunk]:
    offsets = accumulate((sizes[one] for one in file.chunks), initial=0)
    return [
        Chunk(file.name, at, sizes[one], one) for one, at in zip(file.chunks, offsets, strict=False)
    ]


class _NotOfferedError(Exception):
    pass


class _Bucket:
    """Reading by presigned URLs, which are asked for a batch ahead."""

    def __init__(self, store: Store, entry: Manifest) -> None:
        self._store, self._entry_id = store, entry.id
        first = (file.chunks[:1] if file.is_shard else file.chunks for file in entry.files)
        later = (file.chunks[1:] for file in entry.files if file.is_shard)
        self._order = [chunk for chunks in (*first, *later) for chunk in chunks]
        self._asking = threading.Lock()
        self._urls: dict[str, tuple[str, float]] = {}  # and when each came
        self._web: Web | None = None
        self._is_offered = True

    def read(self, chunk: Chunk, least_rate: float) -> memoryview:
        def by_url(age: float) -> memoryview:
            opened = partial(self._open, chunk.sha256, time.monotonic() - age, not age)
            return read_steadily("the bucket", opened, chunk.size, _STALL_SECONDS, least_rate)

        try:
            return by_url(_URL_SECONDS)
        except CacheError as error:
            if error.reason is not Reason.ACCESS_DENIED:
                raise
        return by_url(0)  # a URL dies with the session of the service's role

    @contextmanager
    def _open(self, sha256: str, since: float, afresh: bool) -> Iterator[Readable]:
        with self._asking:
            if self._is_offered and self._urls.get(sha256, ("", -math.inf))[1] < since:
                self._ask(self._order[self._order.index(sha256) :][:MAX_URLS], afresh)
        if not (self._web and sha256 in self._urls):
            raise _NotOfferedError
        with self._web.get(self._urls[sha256][0], {}) as content:
            yield content

    def _ask(self, digests: list[str], afresh: bool) -> None:
        offer = self._store.blob_urls(self._entry_id, digests, afresh)
        self._is_offered = bool(offer.urls)
        if offer.urls and not self._web:
            self._web = Web("the bucket", 2 * _STALL_SECONDS, offer.ca)
        self._urls |= {sha256: (url, time.monotonic()) for sha256, url in offer.urls.items()}
