"""The installed packages, and which of them can have shaped a graph.

A few always count. Any other counts only if a worker used it together with torch, or looked for it
and found it missing, which an entry's usage records.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from warmstart_core.formats.harmless import matcher, names
from warmstart_core.formats.key_diff import EDITED

ALWAYS_COUNTED = {
    "what traces and compiles": """
        python vllm vllm-* torch triton triton-* *-triton *-triton-* transformers sympy numpy""",
    "toolkits, which are used without an import": "nvidia-* cuda-* rocm* amd-* intel-* *tvm*",
    "libraries of kernels": """
        flash* deep-ep *gemm* *attn* *attention* aiter xformers tilelang kernels *-kernel
        *-kernels""",
}

_ALWAYS_COUNTED = matcher(names(ALWAYS_COUNTED))
_OURSELVES = "vllm-warmstart"  # the key's own version says when an upgrade must miss
_CODE_SUFFIXES = (".py", ".so")
_PLUGIN_GROUP = re.compile(r"^\[(vllm\.|torch_dynamo_backends|triton\.backends)", re.MULTILINE)


@dataclass(frozen=True)
class Package:
    metadata: Path

    @property
    def name(self) -> str:
        return re.sub(r"[-_.]+", "-", self.metadata.stem.partition("-")[0]).lower()

    @property
    def description(self) -> str:
        """Its version and a digest of its files, so that a rebuild differs."""
        return f"{self.metadata.stem.partition('-')[2]} {self._contents()}".strip()

    @cached_property
    def editable_source(self) -> Path | None:
        try:
            origin = json.loads(self._text("direct_url.json"))
            editable = origin["dir_info"]["editable"]
            return Path(unquote(urlsplit(origin["url"]).path)) if editable else None
        except (ValueError, KeyError, TypeError):
            return None

    @property
    def is_plugin(self) -> bool:
        return bool(_PLUGIN_GROUP.search(self._text("entry_points.txt")))

    @property
    def plugin_modules(self) -> set[str]:
        named = set(re.findall(r"= *(\w+)", self._text("entry_points.txt")))
        if self._record:
            return named | set(re.findall(r"^(\w+)(?:/.*)?\.py,", self._text("RECORD"), re.M))
        if (root := self.metadata.parent).name.endswith("-packages"):
            return named
        return named | _modules_in(root)  # a folder on PYTHONPATH, which is all the plugin's

    @property
    def runs_at_start_up(self) -> bool:
        """Through a .pth file, or as a sitecustomize. It may then patch anything."""
        if self.editable_source or not (b".pth," in self._record or b"customize" in self._record):
            return False
        return bool(re.search(rb"^([^/,\n]+\.pth,|(site|user)customize\b)", self._record, re.M))

    @property
    def modules(self) -> set[str]:
        """The names under which it is imported."""
        listed = re.findall(r"^(\w+)(?:/|\.py,|\.[^/,]*so,)", self._text("RECORD"), re.M)
        found = {self.name.replace("-", "_"), *listed, *self._text("top_level.txt").split()}
        if source := self.editable_source:
            return found | _modules_in(source) | _modules_in(source / "src")
        return found

    @cached_property
    def _record(self) -> bytes:
        with suppress(OSError):  # system packages have none
            return (self.metadata / "RECORD").read_bytes()
        return b""

    def _text(self, name: str) -> str:
        with suppress(OSError):
            return (self.metadata / name).read_text("utf-8", "replace")
        return ""

    def _contents(self) -> str:
        hasher = hashlib.sha256()
        try:
            if source := self.editable_source:
                for path in _code_files(source):
                    hasher.update(os.fsencode(path.relative_to(source)) + b"\0" + path.read_bytes())
            elif self._record or (self.metadata / "RECORD").exists():
                hasher.update(b"\n".join(_shipped_rows(self._record)))
            else:
                return ""
        except OSError:
            return ""
        return hasher.hexdigest()[:16]


def installed(path: Sequence[Path]) -> list[Package]:
    """In the order in which Python finds them."""
    found = (sorted([*root.glob("*.dist-info"), *root.glob("*.egg-info")]) for root in path)
    every = (Package(metadata) for listed in found for metadata in listed)
    return [package for package in every if package.name != _OURSELVES]


def always_counted(software: Mapping[str, str], packages: Sequence[Package]) -> dict[str, str]:
    hooks = {one.name for one in packages if one.is_plugin or one.runs_at_start_up}
    return {
        name: found
        for name, found in software.items()
        if _ALWAYS_COUNTED.match(name) or name in hooks or EDITED in found
    }


def providers(modules: Collection[str], packages: Sequence[Package]) -> list[str]:
    return sorted({one.name for one in packages if not one.modules.isdisjoint(modules)})


def _modules_in(folder: Path) -> set[str]:
    inner = (package.parent.name for package in folder.glob("*/__init__.py"))
    return {*(module.stem for module in folder.glob("*.py")), *inner}


def _shipped_rows(record: bytes) -> list[bytes]:
    """Less what differs between two installs of one wheel: bytecode, launchers and notes."""
    return sorted(
        row
        for row in record.splitlines()
        if not (row.endswith(b",,") or row.startswith(b"../"))
        and not (b".pyc," in row or b".dist-info/" in row)
    )


def _code_files(source: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(source):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and not Path(folder, name, "pyvenv.cfg").exists()
        )
        paths = (Path(folder, name) for name in sorted(files) if name.endswith(_CODE_SUFFIXES))
        yield from filter(Path.is_file, paths)
