"""Bytecode, for images that ship without it: each of vLLM's processes would compile its own."""

import _imp
import struct
from contextlib import suppress
from pathlib import Path

from warmstart_agent.key.software import Installation

_HEADER = struct.Struct("<4sI8s")  # the magic number, flags, and a time and size or else a hash
_CHECKED_BY_HASH = 0b11


def is_missing(installation: Installation) -> bool:
    """By a module that every start imports."""
    source = installation.find("vllm/envs.py")
    return source is not None and not any(source.parent.glob("__pycache__/envs.*.pyc"))


def bind_to_sources(root: Path) -> None:
    """Python trusts a file's time and size, and images often give all files one time."""
    for compiled in root.rglob("*.pyc"):
        name = f"{compiled.name.partition('.')[0]}.py"
        source = Path("/", compiled.relative_to(root)).with_name(name)
        with suppress(OSError, struct.error), compiled.open("r+b") as file:
            magic, flags, stamp = _HEADER.unpack(file.read(_HEADER.size))
            if flags:
                continue
            text, status = source.read_bytes(), source.stat()
            if stamp == struct.pack("<II", int(status.st_mtime) % (1 << 32), len(text)):
                # importlib's own function would use our Python's magic number, not vLLM's.
                hashed = _imp.source_hash(int.from_bytes(magic, "little"), text)
                file.seek(0)
                file.write(_HEADER.pack(magic, _CHECKED_BY_HASH, hashed))
                continue
        compiled.unlink(missing_ok=True)
