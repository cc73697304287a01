"""Requests' bodies: their limits, and a blob's as a file that a worker thread can read."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import TypeVar

from anyio import from_thread
from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from warmstart_core.formats.manifest import check_manifest_size
from warmstart_core.util.errors import CacheError, Reason
from warmstart_server.security.access import RefusalError

_SILENCE_SECONDS = 30  # a publisher that has vanished must not keep its place
_FEW = 2

M = TypeVar("M", bound=BaseModel)


class Uploads:
    """Use it from the event loop only."""

    def __init__(self, most_bytes: int, most_at_once: int) -> None:
        self._most_bytes, self._most_at_once, self._running = (
            most_bytes,
            most_at_once,
            Counter[str](),
        )

    @contextmanager
    def admit(self, namespace: str, size: int) -> Iterator[None]:
        if size > self._most_bytes:
            message = f"a blob of {size} bytes is past --max-blob-size, {self._most_bytes}"
            raise RefusalError(413, Reason.LIMIT_EXCEEDED, message)
        free = self._most_at_once - self._running.total()
        # The last quarter is for namespaces that have few, so that none can take them all.
        if free <= (self._most_at_once // 4 if self._running[namespace] >= _FEW else 0):
            message = f"the service is at its limit of {self._most_at_once} uploads, --max-uploads"
            raise RefusalError(429, Reason.LIMIT_EXCEEDED, message)
        self._running[namespace] += 1
        try:
            yield
        finally:
            self._running -= Counter([namespace])


def declared_size(request: Request) -> int:
    """The HTTP server holds a body to this, so a limit can be applied before reading it."""
    if "transfer-encoding" in request.headers:
        raise RefusalError(411, Reason.LIMIT_EXCEEDED, "a body needs a Content-Length")
    return int(request.headers.get("content-length", 0))


async def small_body(request: Request) -> bytes:
    check_manifest_size(declared_size(request))
    body, chunks = bytearray(), request.stream()
    while (chunk := await _next(chunks)) is not None:
        body += chunk
    return bytes(body)


async def model_body(request: Request, model: type[M]) -> M:
    """Not as a route's parameter: FastAPI would read a stranger's body before asking who it is."""
    try:
        return model.model_validate_json(await small_body(request) or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        message = f"cannot read the request: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise RefusalError(400, Reason.UNSUPPORTED_COMMAND, message) from None


async def _next(chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        async with asyncio.timeout(_SILENCE_SECONDS):
            return await anext(chunks, None)
    except TimeoutError:
        message = f"the upload was silent for {_SILENCE_SECONDS} s"
        raise RefusalError(408, Reason.LIMIT_EXCEEDED, message) from None


class VerifiedBody:
    """Raises at the end of a body with the wrong digest, so that the store never keeps it."""

    def __init__(self, chunks: AsyncIterator[bytes], sha256: str) -> None:
        self._chunks, self._sha256 = chunks, sha256
        self._hasher = hashlib.sha256()
        self._buffer = bytearray()
        self._ended = False

    def read(self, size: int = -1, /) -> bytes:
        """Short only at the end, as boto3 expects of a file."""
        while not self._ended and (size < 0 or len(self._buffer) <= size):
            self._fill()
        taken = bytes(memoryview(self._buffer)[: None if size < 0 else size])
        del self._buffer[: len(taken)]
        return taken

    def _fill(self) -> None:
        chunk = from_thread.run(_next, self._chunks)
        if chunk is not None:
            self._hasher.update(chunk)
            self._buffer += chunk
        elif self._hasher.hexdigest() == self._sha256:
            self._ended = True
        else:
            raise CacheError(Reason.CORRUPT_ENTRY, "the blob's digest does not match its name")
