"""The software that vLLM's interpreter sees, which need not be the agent's."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from warmstart_agent.engine.entry_points import is_python
from warmstart_agent.key.edits import edits
from warmstart_core.formats.key_diff import EDITED
from warmstart_core.util.errors import CacheError, Reason, cause

_OURSELVES = "vllm-warmstart"  # the key's own version says when an upgrade must miss
# Debian's default scheme points into /usr/local, where its headers are not.
_PROBE = (
    "import json, sys, sysconfig; print(json.dumps([sys.version.split()[0], sys.prefix, "
    "sys.path[1:], sysconfig.get_path('include', 'posix_prefix')]))"
)
_CODE_SUFFIXES = (".py", ".so")


@dataclass(frozen=True)
class Installation:
    python: str
    prefix: str
    path: list[Path]
    interpreter: str = sys.executable
    headers: Path = Path()

    @staticmethod
    def of(program: str) -> "Installation":
        interpreter = _interpreter(Path(shutil.which(program) or program))
        try:
            answer = subprocess.run(
                [interpreter, "-c", _PROBE], capture_output=True, check=True, timeout=30
            )
            python, prefix, path, headers = json.loads(answer.stdout.splitlines()[-1])
        except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
            message = f"cannot inspect vLLM's Python, {interpreter}: {cause(error)}"
            raise CacheError(Reason.UNSUPPORTED_VLLM, message) from None
        return Installation(python, prefix, list(map(Path, path)), interpreter, Path(headers))

    def find(self, relative: str) -> Path | None:
        return next((root / relative for root in self.path if (root / relative).is_file()), None)

    def software(self) -> dict[str, str]:
        """Each package's version and a digest of its files, so that a rebuild differs."""
        packages = {"python": self.python}
        editable: list[Path] = []
        for root in self.path:
            for metadata in sorted([*root.glob("*.dist-info"), *root.glob("*.egg-info")]):
                name, _, version = metadata.stem.partition("-")
                name = re.sub(r"[-_.]+", "-", name).lower()
                if name != _OURSELVES and name not in packages:
                    packages[name] = f"{version} {_contents(metadata)}".strip()
                editable += filter(None, [_editable_source(metadata)])
        for name, edited in edits(self.path, except_below=editable).items():
            packages[name] = f"{packages.get(name, '')} {EDITED}{edited}".strip()
        return packages


def is_cpu_build(software: dict[str, str]) -> bool:
    return "+cpu" in software.get("vllm", "")


def _interpreter(script: Path) -> str:
    if is_python(script):
        return str(script)
    try:
        with script.open("rb") as file:
            words = os.fsdecode(file.readline(4096)).removeprefix("#!").split()
    except OSError:
        words = []
    for word in words[:3]:  # "/venv/bin/python" or "/usr/bin/env python3"
        if Path(word).name.startswith("python") and (found := shutil.which(word)):
            return found
    # A shell wrapper, such as pip's for a long path or pyenv's shim, lies beside its Python.
    return shutil.which("python3", path=script.resolve().parent) or sys.executable


def _contents(metadata: Path) -> str:
    hasher = hashlib.sha256()
    try:
        if source := _editable_source(metadata):
            for path in _code_files(source):
                hasher.update(os.fsencode(path.relative_to(source)) + b"\0" + path.read_bytes())
        else:
            hasher.update(b"\n".join(_shipped_rows((metadata / "RECORD").read_bytes())))
    except OSError:  # system packages have no RECORD
        return ""
    return hasher.hexdigest()[:16]


def _shipped_rows(record: bytes) -> list[bytes]:
    """Less what differs between two installs of one wheel: bytecode, launchers and notes."""
    return sorted(
        row
        for row in record.splitlines()
        if not (row.endswith(b",,") or row.startswith(b"../"))
        and not (b".pyc," in row or b".dist-info/" in row)
    )


def _editable_source(metadata: Path) -> Path | None:
    try:
        origin = json.loads((metadata / "direct_url.json").read_bytes())
        editable = origin["dir_info"]["editable"]
        return Path(unquote(urlsplit(origin["url"]).path)) if editable else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _code_files(source: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(source):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and not Path(folder, name, "pyvenv.cfg").exists()
        )
        paths = (Path(folder, name) for name in sorted(files) if name.endswith(_CODE_SUFFIXES))
        yield from filter(Path.is_file, paths)
