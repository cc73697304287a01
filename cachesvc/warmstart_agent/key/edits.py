"""Code that decides what is compiled, and that is not as its package's RECORD says.

It was mended with sed or a ConfigMap, or no package installed it. Only such files join the key, so
an untouched installation keeps the key that its RECORD files give.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from warmstart_agent.key.records import Records

COMPILERS = ("vllm", "torch", "triton")
_START_UP = ("sitecustomize", "usercustomize")  # a usual place for patching any of those
_CODE = (".py", ".jinja")  # Inductor writes kernels from templates
_NEVER_RUN = ("__pycache__", "include", "testing")
_OUR_OWN = b'"""Loads Warmstart into'


def edits(
    path: Sequence[Path], plugins: Sequence[str], except_below: Sequence[Path]
) -> dict[str, str]:
    """A digest for each package or module that has any, by the name under which it is imported."""
    records, found = cache(Records), {}
    for name in dict.fromkeys([*COMPILERS, *plugins, *_START_UP]):
        place = _imported(name, path)
        if place is None or any(map(place.is_relative_to, except_below)):
            continue
        hasher = hashlib.sha256()
        for file, content in _code(place):
            if not records(place.parent).vouches_for(file, content):
                hasher.update(b"%s\0%d\0%s" % (os.fsencode(file), len(content), content))
                found[name] = hasher.hexdigest()[:16]
    return found


def _imported(name: str, path: Sequence[Path]) -> Path | None:
    for root in path:
        is_ours = os.path.exists(root / name / "agent.zip")  # as a labelled pod has it in a venv
        if os.path.isfile(root / name / "__init__.py") and not is_ours:
            return root / name
        if os.path.isfile(module := root / f"{name}.py"):
            # Debian's own sitecustomize lies in the standard library.
            if (root / "os.py").exists() or module.read_bytes().startswith(_OUR_OWN):
                continue
            return module
    folders = (root / name for root in path if name not in _START_UP)
    return next(filter(os.path.isdir, folders), None)


def _code(place: Path) -> Iterator[tuple[str, bytes]]:
    """Each file, named as in a RECORD."""
    above = len(str(place.parent).rstrip("/")) + 1
    if place.is_file():
        yield place.name, place.read_bytes()
    for folder, inner, names in os.walk(place, followlinks=True):
        # A ConfigMap's volume has each file a second time, in a folder that begins with dots.
        inner[:] = sorted(one for one in inner if one[0] != "." and one not in _NEVER_RUN)
        for name in sorted(one for one in names if one.endswith(_CODE)):
            with suppress(FileNotFoundError), open(f"{folder}/{name}", "rb", 0) as file:
                yield f"{folder[above:]}/{name}", file.read()
