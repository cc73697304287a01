"""Requests to the cache service: TLS, the token, deadlines and refusals."""

import json
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult

from warmstart_core.util.deadline import checkpoint, on_cancel, within
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import CHUNK, Readable, read_text

# For one socket operation. Callers put a deadline on each whole step.
_SILENCE_SECONDS = 30
_CONNECT_SECONDS = 10  # even where the answer may take an hour
_TRY_LATER = (408, 429)
_GO_AHEAD = b"HTTP/1.1 100"


@dataclass(frozen=True)
class HttpClient:
    """The token and the CA are read for each request, since both change under a running pod."""

    url: SplitResult
    token_file: Path | None = None
    read_ca: Callable[[], str] = str  # empty for the system's CAs
    headers: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def get(self, path: str, answer_seconds: float) -> Iterator[Readable]:
        with closing(self._connection(_SILENCE_SECONDS)) as connection:
            what = f"the answer of the cache service at {self.url.geturl()}"
            response = within(answer_seconds, what, lambda: self._ask(connection, "GET", path))
            with response, _cancellable(connection):
                yield _Body(response, self._unavailable)

    def put(
        self, path: str, body: Readable | bytes, size: int, silence: float = _SILENCE_SECONDS
    ) -> None:
        with closing(self._connection(_CONNECT_SECONDS)) as connection:
            self._connect(connection)
            connection.sock.settimeout(silence)
            self._ask(connection, "PUT", path, body, size).close()

    def call(self, method: str, path: str, document: object, seconds: float) -> Any:
        data = b"" if document is None else json.dumps(document).encode()
        with closing(self._connection(min(seconds, _CONNECT_SECONDS))) as connection:
            self._connect(connection)
            connection.sock.settimeout(seconds)
            response = self._ask(connection, method, path, data, len(data))
            with response, _cancellable(connection):
                answer = _Body(response, self._unavailable).read()
        try:
            return json.loads(answer or b"{}")
        except ValueError:
            raise self._unavailable("its answer is not JSON") from None

    def _connection(self, silence: float) -> HTTPConnection:
        if self.url.scheme == "http":
            return HTTPConnection(self.url.netloc, timeout=silence, blocksize=CHUNK)
        try:
            context = trusting(certificates(self.read_ca()))
        except (OSError, ValueError) as error:
            raise self._unavailable(f"cannot read its CA: {cause(error)}") from None
        return HTTPSConnection(self.url.netloc, timeout=silence, blocksize=CHUNK, context=context)

    def _connect(self, connection: HTTPConnection) -> None:
        checkpoint()
        try:
            connection.connect()
        except OSError as error:
            raise self._unavailable(cause(error)) from error

    def _ask(
        self,
        connection: HTTPConnection,
        method: str,
        path: str,
        body: Readable | bytes = b"",
        size: int = 0,
    ) -> HTTPResponse:
        headers = {**self.headers, **self._authorization()}
        if method != "GET":
            headers["Content-Length"] = str(size)
        if size:  # so that a refusal comes before the upload, and not after it
            headers |= {"Expect": "100-continue", "Content-Type": "application/octet-stream"}
        if connection.sock is None:
            self._connect(connection)
        try:
            with _cancellable(connection):
                connection.request(method, f"{self.url.path.rstrip('/')}/v1/{path}", None, headers)
                response = HTTPResponse(connection.sock, method=method)
                if size and response.fp.peek(len(_GO_AHEAD)).startswith(_GO_AHEAD):
                    connection.send(body)
                response.begin()
                if response.status not in (200, 204):
                    with response:
                        raise self._refusal(response)
        except (OSError, HTTPException) as error:
            raise self._unavailable(cause(error)) from error
        return response

    def _authorization(self) -> dict[str, str]:
        if self.token_file is None:
            return {}
        try:
            token = read_text(self.token_file).strip()
            if not re.fullmatch(r"[!-~]+", token):
                raise ValueError("it must hold one word, in ASCII")
        except (OSError, ValueError) as error:
            message = f"cannot read the token in {self.token_file}: {cause(error)}"
            is_late = isinstance(error, FileNotFoundError)  # it may not be mounted yet
            raise CacheError(Reason.ACCESS_DENIED, message, is_transient=is_late) from None
        return {"Authorization": f"Bearer {token}"}

    def _refusal(self, response: HTTPResponse) -> CacheError:
        try:
            document = json.loads(response.read(CHUNK))
            reason, message = Reason(document["reason"]), str(document["message"])
            return CacheError(reason, message, is_transient=response.status in _TRY_LATER)
        except (ValueError, TypeError, KeyError):
            return self._unavailable(f"it answered {response.status} {response.reason}")

    def _unavailable(self, why: str) -> CacheError:
        message = f"cannot use the cache service at {self.url.geturl()}: {why}"
        return CacheError(Reason.CACHE_UNAVAILABLE, message)


def _cancellable(connection: HTTPConnection) -> AbstractContextManager[None]:
    def hang_up() -> None:
        with suppress(OSError, TypeError):  # it is closed already
            socket.socket.shutdown(connection.sock, socket.SHUT_RDWR)  # below TLS, which is in use

    return on_cancel(hang_up)


def trusting(ca: str) -> ssl.SSLContext:
    """Those certificates, or else the system's."""
    context = ssl.create_default_context(cadata=ca or None)
    # On since Python 3.13. It refuses a CA from plain `openssl req -x509`, which lacks key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def certificates(text: str) -> str:
    """Bundles have comments outside ASCII, which `ssl` refuses in text."""
    found = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
    if text.strip() and not found:
        raise ValueError("it holds no PEM certificate")
    return "\n".join(found)


class _Body:
    """Tells a cut connection from a short blob, and from the reader's own errors."""

    def __init__(self, response: HTTPResponse, unavailable: Callable[[str], CacheError]) -> None:
        self._response, self._unavailable = response, unavailable

    def read(self, size: int = -1, /) -> bytes:
        try:
            data = self._response.read(None if size < 0 else size)
        except (OSError, HTTPException) as error:
            raise self._unavailable(f"the download broke off: {cause(error)}") from error
        if self._response.length and len(data) < size:
            raise self._unavailable("the download was cut short")
        return data
