"""Bytecode, for images that ship without it: each of vLLM's processes would compile its own."""

import _imp
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from warmstart_agent.key.records import Records
from warmstart_agent.key.software import Installation

_HEADER = struct.Struct("<4sI8s")  # the magic number, flags, and a time and size or else a hash
_CHECKED_BY_HASH = 0b11
_AGENT = Path(__file__).resolve().parents[3]
_OURS = ("warmstart_agent", "warmstart_core")


def is_missing(installation: Installation) -> bool:
    """By a module that every start imports."""
    source = installation.find("vllm/envs.py")
    return source is not None and not any(source.parent.glob("__pycache__/envs.*.pyc"))


def bind_to_sources(root: Path) -> None:
    """Python trusts a file's time and size, and images often give all files one time."""
    for compiled in root.rglob("*.pyc"):
        source = _source(compiled.relative_to(root))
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


def of_public_sources(_: Path, names: set[str]) -> set[str]:
    """Bytecode has its source's constants, and a module may have been mounted from a Secret."""
    records = cache(Records)

    def is_public(source: Path) -> bool:
        for folder in source.parents:
            inside = source.relative_to(folder)
            top = inside.parts[0].removesuffix(".py")
            is_standard = top in sys.stdlib_module_names and folder.name.startswith("python3")
            if is_standard or (folder == _AGENT and top in _OURS):
                return True
            if records(folder).lists(inside.as_posix()):
                return records(folder).vouches_for(inside.as_posix(), source.read_bytes())
            if top == "vllm" and (own := folder / "vllm/envs.py").is_file():  # an editable one
                return source.stat().st_dev == own.stat().st_dev  # and no mount within it
        return False

    return {name for name in names if (source := _source(name)).is_file() and is_public(source)}


def _source(compiled: Path | str) -> Path:
    path = Path("/", compiled)
    return path.with_name(f"{path.name.partition('.')[0]}.py")
