"""Downloads from the hub and from the bucket, with errors that name the source."""

import mmap
import os
import re
import socket
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from warmstart_core.store.http import trusting
from warmstart_core.util.deadline import Task, checkpoint, on_cancel
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import Readable

_PIECE = 256 << 10
_LIFTS_IN = re.compile(r";\s*t=(\d{1,9})\b")
_REASONS = {401: Reason.ACCESS_DENIED, 403: Reason.ACCESS_DENIED, 404: Reason.NO_ENTRY}


class _Redirects(urllib.request.HTTPRedirectHandler):
    """The hub redirects within itself, where the token is needed, and to a CDN, where it leaks."""

    def redirect_request(self, request: urllib.request.Request, *details: Any) -> Any:
        new = super().redirect_request(request, *details)
        if new and urlsplit(new.full_url)[:2] != urlsplit(request.full_url)[:2]:
            new.remove_header("Authorization")
        return new


class _Locating(_Redirects):
    """It stops at the first redirect that leaves the host, and asks for no body."""

    def redirect_request(self, request: urllib.request.Request, *details: Any) -> Any:
        new = super().redirect_request(request, *details)
        if new and urlsplit(new.full_url)[:2] != urlsplit(request.full_url)[:2]:
            raise _FoundError(new.full_url)
        if new:
            new.method = "HEAD"
        return new


class _FoundError(Exception):
    pass


class RateLimitError(CacheError):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(Reason.CACHE_UNAVAILABLE, message)
        self.seconds = seconds  # until the limit lifts


class TooSlowError(CacheError):
    pass


class Web:
    def __init__(self, source: str, silence: float, ca: str = "") -> None:
        self._source, self._silence = source, silence
        tls = partial(urllib.request.HTTPSHandler, context=trusting(ca))
        self._opener = urllib.request.build_opener(tls(), _Redirects)
        self._locator = urllib.request.build_opener(tls(), _Locating)

    def locate(self, url: str, headers: Mapping[str, str]) -> str:
        """Where it redirects to on another host, or else itself."""
        request = urllib.request.Request(url, headers=dict(headers), method="HEAD")
        try:
            with self._naming_the_source(), self._locator.open(request, timeout=self._silence):
                return url
        except _FoundError as found:
            return str(found)

    @contextmanager
    def get(self, url: str, headers: Mapping[str, str]) -> Iterator[HTTPResponse]:
        """Raises CacheError, also if reading fails."""
        with self._naming_the_source():
            request = urllib.request.Request(url, headers=dict(headers))
            with (
                self._opener.open(request, timeout=self._silence) as response,
                socket.socket(fileno=os.dup(response.fileno())) as twin,
                on_cancel(lambda: _hang_up(twin)),
            ):
                yield response

    @contextmanager
    def _naming_the_source(self) -> Iterator[None]:
        """No message has the URL, which may be signed."""
        try:
            yield
        except HTTPError as error:
            with error:
                said = error.headers.get("X-Error-Message") or error.reason
            message = f"{self._source} answered {error.code} {said}"
            limit = f"{error.headers.get('RateLimit')};t={error.headers.get('Retry-After')}"
            if error.code == HTTPStatus.TOO_MANY_REQUESTS and (lifts := _LIFTS_IN.search(limit)):
                raise RateLimitError(message, int(lifts[1])) from None
            raise CacheError(_REASONS.get(error.code, Reason.CACHE_UNAVAILABLE), message) from None
        except (OSError, HTTPException, ValueError) as error:
            inner = error.reason if isinstance(error, URLError) else error
            why = cause(inner) if isinstance(inner, BaseException) else inner
            message = f"cannot use {self._source}: {why}"
            raise CacheError(Reason.CACHE_UNAVAILABLE, message) from None


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def read_steadily(
    source: str,
    open_it: Callable[[], AbstractContextManager[Readable]],
    size: int,
    seconds: float,
    least_rate: float = 0,
) -> memoryview:
    """`size` bytes, or fewer if they end. A socket's time-out would miss an answer that drips."""
    # Mapped, since malloc would keep a freed chunk for each thread that ever read one.
    buffers = [mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)]

    def read() -> None:
        buffer = buffers[0]
        with open_it() as content:
            while (left := size - buffer.tell()) and (piece := content.read(min(_PIECE, left))):
                checkpoint()
                buffer.write(piece)

    task, seen = Task(read), 0
    while not task.wait(seconds):
        before, seen = seen, buffers[0].tell()
        if seen - before <= least_rate * seconds:
            task.cancel()
            checkpoint()
            if seen == before:
                raise CacheError(Reason.CACHE_UNAVAILABLE, f"{source} stalled for {seconds:g} s")
            message = f"{source} sends only {(seen - before) / seconds / 1e3:.0f} kB/s"
            raise TooSlowError(Reason.CACHE_UNAVAILABLE, message)
    task.result()
    whole = buffers.pop()  # the task is in a reference cycle, and must not keep it
    return memoryview(whole)[: whole.tell()]
