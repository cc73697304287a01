"""A request's body as a file that a worker thread can read, checked on its way through."""

import hashlib
from collections.abc import AsyncIterator

from anyio import from_thread

from warmstart_agent.errors import CacheError, Reason


class VerifiedBody:
    """Raises at the end of a body with the wrong digest, so that the store never keeps it."""

    def __init__(self, chunks: AsyncIterator[bytes], sha256: str) -> None:
        self._chunks, self._sha256 = chunks, sha256
        self._hasher = hashlib.sha256()
        self._buffer = bytearray()
        self._ended = False
        self.size = 0

    def read(self, size: int = -1, /) -> bytes:
        """Short only at the end, as boto3 expects of a file."""
        while not self._ended and (size < 0 or len(self._buffer) <= size):
            self._fill()
        taken = bytes(self._buffer if size < 0 else self._buffer[:size])
        del self._buffer[: len(taken)]
        return taken

    def _fill(self) -> None:
        chunk = from_thread.run(self._next)
        if chunk is not None:
            self._hasher.update(chunk)
            self._buffer += chunk
            self.size += len(chunk)
        elif self._hasher.hexdigest() == self._sha256:
            self._ended = True
        else:
            raise CacheError(Reason.CORRUPT_ENTRY, "the blob's digest does not match its name")

    async def _next(self) -> bytes | None:
        return await anext(self._chunks, None)
