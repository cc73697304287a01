"""The HTTP API of the vLLM that we started."""

import errno
import json
import os
import select
import socket
import ssl
import time
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.command import ServeCommand
from warmstart_core.util.errors import cause

OWN_REQUEST = "Warmstart-Check"  # a header: such a request is not held until the check has ended
OWN_REQUEST_ID = "warmstart-check-"  # the same, where only a request's id can be seen

_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_LOOK_MILLISECONDS = 200
_REQUEST_SECONDS = 600  # a first request may compile kernels


class RequestError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class WrongAnswerError(RequestError):
    def __init__(self, message: str, answers: Answers | None, is_proven: bool = True) -> None:
        """It is not proven if the server could not be checked."""
        super().__init__(message)
        self.answers, self.is_proven = answers, is_proven


def remove_dead_socket(command: ServeCommand) -> None:
    """vLLM leaves the file of --uds behind, and the next start cannot bind to it."""
    path = str(command.options.get("uds", ""))
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if Path(path).is_socket() and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


@dataclass(frozen=True)
class Upload:
    """A form with one file."""

    fields: dict[str, object]
    file_name: str
    content: bytes

    def encode(self, boundary: str) -> bytes:
        parts = {f'name="{name}"': str(value).encode() for name, value in self.fields.items()}
        parts[f'name="file"; filename="{self.file_name}"'] = self.content
        head = f"--{boundary}\r\nContent-Disposition: form-data; {{}}\r\n\r\n"
        body = (head.format(name).encode() + value + b"\r\n" for name, value in parts.items())
        return b"".join(body) + f"--{boundary}--\r\n".encode()


class Endpoint:
    def __init__(
        self,
        command: ServeCommand,
        is_ending: Callable[[], bool] = lambda: False,
        patience: float = _REQUEST_SECONDS,
        is_agents: bool = True,
    ) -> None:
        self.command, self._patience = command, patience
        self._options, self._is_ending = command.options, is_ending
        key = self._options.get("api-key") or os.environ.get("VLLM_API_KEY")
        self._headers = {"Content-Type": "application/json", "Host": "localhost"}
        if is_agents:
            self._headers[OWN_REQUEST] = "1"
        if key:
            self._headers["Authorization"] = f"Bearer {key[0] if isinstance(key, list) else key}"

    def is_healthy(self) -> bool:
        try:
            self.request("/health", timeout=5)
        except RequestError:
            return False
        return True

    def request(self, path: str, body: object = None, timeout: float | None = None) -> Any:
        headers, data, timeout = self._headers, None, timeout or self._patience
        if OWN_REQUEST in headers:
            headers = headers | {"X-Request-Id": OWN_REQUEST_ID + uuid.uuid4().hex}
        if isinstance(body, Upload):
            boundary = uuid.uuid4().hex
            headers = headers | {"Content-Type": f"multipart/form-data; boundary={boundary}"}
            data = body.encode(boundary)
        elif body is not None:
            data = json.dumps(body).encode()
        try:
            with closing(HTTPConnection("localhost")) as connection:
                connection.sock = self._connect(timeout)
                connection.request("POST" if data else "GET", path, data, headers)
                self._wait_for_answer(connection.sock, timeout)
                response = connection.getresponse()
                answer = response.read()
            if response.status != 200:
                said = answer[:300].decode(errors="replace")
                raise RequestError(f"{path} answered {response.status}: {said}", response.status)
            return json.loads(answer or "null")
        except (OSError, HTTPException, ValueError, OverflowError) as error:
            raise RequestError(f"{path} failed: {cause(error)}") from None

    def _wait_for_answer(self, connection: socket.socket, timeout: float) -> None:
        """vLLM never answers a request that it aborts at shutdown, yet waits for it to close."""
        watcher, give_up = select.poll(), time.monotonic() + timeout
        watcher.register(connection, select.POLLIN)
        while not watcher.poll(_LOOK_MILLISECONDS):
            if self._is_ending():
                raise ConnectionAbortedError("vLLM is shutting down")
            if time.monotonic() > give_up:
                raise TimeoutError("timed out")

    def _connect(self, timeout: float) -> socket.socket:
        if path := self._options.get("uds"):
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(timeout)
            if failure := connection.connect_ex(str(path)):
                connection.close()
                raise OSError(failure, os.strerror(failure))
        else:
            host = str(self._options.get("host", ""))
            address = (_LOOPBACK_FOR.get(host, host), int(str(self._options.get("port", 8000))))
            connection = socket.create_connection(address, timeout)
        if "ssl-certfile" not in self._options:
            return connection
        # This is our own child, and its certificate is for the name that its clients use.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context.wrap_socket(connection)


class Readiness:
    """Make it before vLLM starts. If the port answers then, ours is up once it has not."""

    def __init__(self, command: ServeCommand) -> None:
        remove_dead_socket(command)
        self._endpoint, self.was_ready = Endpoint(command), False
        self.is_answered = self._is_anothers = self._endpoint.is_healthy()

    def look(self) -> bool:
        self.is_answered = self._endpoint.is_healthy()
        self._is_anothers &= self.is_answered
        self.was_ready = self.is_answered and not self._is_anothers
        return self.was_ready
