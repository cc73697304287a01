"""The software that vLLM's interpreter sees, which need not be the agent's."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from warmstart_agent.engine.entry_points import is_python
from warmstart_agent.key.edits import COMPILERS, edits
from warmstart_agent.key.packages import Package, installed
from warmstart_core.formats.key_diff import EDITED
from warmstart_core.util.errors import CacheError, Reason, cause

# Debian's default scheme points into /usr/local, where its headers are not. An editable package is
# found by an import hook, and not on the path.
_PROBE = """import importlib.util as u, json, sys, sysconfig
del sys.path[:1]
found = (u.find_spec(name) for name in ("vllm", "torch"))
print(json.dumps([sys.version.split()[0], sys.prefix, sys.path,
    sysconfig.get_path("include", "posix_prefix"), [one.origin for one in found if one]]))"""


@dataclass(frozen=True)
class Installation:
    python: str
    prefix: str
    path: list[Path]
    interpreter: str = sys.executable
    headers: Path = Path()
    roots: dict[str, Path] = field(default_factory=dict)  # the folders that hold vllm and torch

    @staticmethod
    def of(program: str) -> "Installation":
        interpreter = _interpreter(Path(shutil.which(program) or program))
        try:
            answer = subprocess.run(
                [interpreter, "-c", _PROBE], capture_output=True, check=True, timeout=30
            )
            python, prefix, path, headers, origins = json.loads(answer.stdout.splitlines()[-1])
        except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
            message = f"cannot inspect vLLM's Python, {interpreter}: {cause(error)}"
            raise CacheError(Reason.UNSUPPORTED_VLLM, message) from None
        roots = {Path(one).parent.name: Path(one).parents[1] for one in origins if one}
        return Installation(python, prefix, [*map(Path, path)], interpreter, Path(headers), roots)

    def find(self, relative: str) -> Path | None:
        places = (root / relative for root in (*self.path, *self.roots.values()))
        return next(filter(os.path.isfile, places), None)

    def source(self, module: str) -> str:
        """Empty only if there is no such module."""
        name = module.replace(".", "/")
        root = self.roots.get(module.partition(".")[0])
        places = (root / f"{name}.py", root / name / "__init__.py") if root else ()
        file = next(filter(os.path.isfile, places), None)
        return f"\n{file.read_text('utf-8', 'replace')}" if file else ""

    @cached_property
    def packages(self) -> list[Package]:
        return installed(self.path)

    @cached_property
    def plugins(self) -> list[str]:
        """The names under which the code of vLLM's and torch's plugins is imported."""
        named = {name for one in self.packages if one.is_plugin for name in one.plugin_modules}
        return sorted(name for name in named if name.isidentifier() and name not in COMPILERS)

    def software(self) -> dict[str, str]:
        found = {"python": self.python}
        for package in self.packages:
            if package.name not in found:
                found[package.name] = package.description
        editable = [source for one in self.packages if (source := one.editable_source)]
        for name, edited in edits(self.path, self.plugins, except_below=editable).items():
            found[name] = f"{found.get(name, '')} {EDITED}{edited}".strip()
        return found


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
