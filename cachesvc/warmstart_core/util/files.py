"""Files that appear whole or not at all, and text files as people save them."""

import codecs
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from warmstart_core.util.deadline import checkpoint

CHUNK = 1 << 20
PARTIAL_SUFFIX = ".partial"
_CLOSE_ON_EXEC = 1


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


def chunks(source: Readable) -> Iterator[bytes]:
    """All of it, unless the step is cancelled."""
    while chunk := source.read(CHUNK):
        checkpoint()
        yield chunk


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place if the block ends without an error."""
    checkpoint()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        checkpoint()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def memory_file() -> int:
    """The descriptor of a file that is on no disk."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("warmstart")
    import ctypes  # conda's Python, for one, is built against a C library that lacks the call

    number: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"warmstart", _CLOSE_ON_EXEC)
    if number < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return number


def check_writable(folder: Path) -> None:
    """Make the folder if need be. Raises OSError unless a file can be made in it."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes())


def decode_text(data: bytes) -> str:
    """Raises a ValueError that quotes nothing: the text may hold secrets."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return "\n".join(data.decode("utf-16" if is_wide else "utf-8-sig").splitlines())
    except UnicodeError:
        raise ValueError("it is not UTF-8 text") from None


def write_json(path: Path, value: object, *, indent: int | None = 2, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(json.dumps(value, indent=indent).encode() + b"\n")
