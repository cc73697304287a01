"""Builds that ninja drives.

ninja goes by times, which say nothing on another machine: there a changed source may well be older
than our object. So each build carries its files' times, and the digests of its outside inputs.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from warmstart_agent.files import write_json

_NOTES = "warmstart-build.json"
_DEPS_HEADER = len(b"# ninjadeps\n") + 4
_IS_DEPS_RECORD = 1 << 31


def note_inputs(root: Path) -> None:
    digest_of = cache(_digest)  # builds share thousands of headers
    for plan in root.rglob("build.ninja"):
        build = plan.parent
        inputs = {os.path.abspath(build / name) for name in _inputs(plan)}
        outside = sorted(path for path in inputs if not path.startswith(f"{root}/"))
        write_json(build / _NOTES, {"at": str(build), "inputs": {p: digest_of(p) for p in outside}})
    files = [path for path in root.rglob("*") if path.is_file() and path.name != _NOTES]
    if files:  # generated sources may lie beside the builds
        times = {str(path.relative_to(root)): path.stat().st_mtime_ns for path in files}
        write_json(root / _NOTES, times)


def settle(root: Path) -> None:
    """Drop each build that may be stale here, and give the others their times back."""
    digest_of = cache(_digest)
    for plan in list(root.rglob("build.ninja")):
        notes = _read(plan.with_name(_NOTES))
        if notes.get("at") != str(plan.parent) or any(
            digest_of(path) != was for path, was in notes["inputs"].items()
        ):
            shutil.rmtree(plan.parent, ignore_errors=True)
    times = _read(root / _NOTES)
    for path in root.rglob("*"):
        if moment := times.get(str(path.relative_to(root))):
            os.utime(path, ns=(moment, moment))


def is_for_this_cpu_only(root: Path) -> bool:
    return any(b"=native" in plan.read_bytes() for plan in root.rglob("build.ninja"))


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return None


def _inputs(plan: Path) -> Iterator[str]:
    """The sources that the plan names, and the headers that the compiler reported."""
    text = re.sub(r"\$\n\s*", "", plan.read_text(errors="surrogateescape"))
    for statement in re.findall(r"^build (.*)", text, re.MULTILINE):
        for word in re.findall(r"(?:\$.|[^\s:|])+", statement):
            yield re.sub(r"\$([ :$])", r"\1", word)
    for log in plan.parent.glob(".ninja_deps"):
        data, at = log.read_bytes(), _DEPS_HEADER
        while at + 4 <= len(data):
            head = int.from_bytes(data[at : at + 4], "little")
            start, at = at + 4, at + 4 + head % _IS_DEPS_RECORD
            if head < _IS_DEPS_RECORD:  # a path, its padding and a checksum
                yield os.fsdecode(data[start : at - 4].rstrip(b"\0"))
