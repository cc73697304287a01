"""A document and some open files, sent to an early process without waiting for it."""

import json
import socket
from collections.abc import Sequence
from typing import Any

from warmstart_core.util.files import memory_file

RESERVED_FILES = 256  # numbers that an early process keeps free: pickles name pipes by number
_MOST_FILES = 253  # the kernel's limit


def send(connection: socket.socket, document: object, files: Sequence[int] = ()) -> None:
    with open(memory_file(), "w+b") as file:  # an environment may outgrow a socket
        file.write(json.dumps(document).encode())
        file.seek(0)
        socket.send_fds(connection, [b"."], [file.fileno(), *files], socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    """Raises EOFError if the parent has no more use for us."""
    _, files, _, _ = socket.recv_fds(connection, 1, _MOST_FILES)
    if not files:
        raise EOFError
    with open(files[0], "rb") as file:
        return json.loads(file.read()), files[1:]
