"""The kinds of cache that an entry carries, one row each."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from warmstart_agent.files import PARTIAL_SUFFIX, write_json

_ALWAYS_LEFT_OUT = ("*.lock", "*.tmp", f"*{PARTIAL_SUFFIX}")


@dataclass(frozen=True)
class Kind:
    name: str
    directory: str  # in the workspace
    variable: tuple[str, str] | None = None  # what points the compiler there, and its value
    leave_out: tuple[str, ...] = ()
    relocate: Callable[[Path], None] | None = None  # mends absolute paths after a restore

    def files(self, workspace: Path) -> set[str]:
        root = workspace / self.directory
        paths = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
        return {
            name
            for name in (path.relative_to(root).as_posix() for path in paths)
            if not any(fnmatchcase(name, left) for left in self.leave_out + _ALWAYS_LEFT_OUT)
        }


def _relocate_triton(root: Path) -> None:
    """A kernel's group file lists its parts by absolute path; without them Triton compiles."""
    for group in root.rglob("__grp__*.json"):
        document = json.loads(group.read_bytes())
        document["child_paths"] = {
            name: str(group.parent / Path(path).name)
            for name, path in document["child_paths"].items()
        }
        write_json(group, document, indent=None)


# cache_key_factors.json lists variables' values in clear; computation_graph.py is for debugging.
GRAPHS = Kind("graphs", "graphs", leave_out=("*/cache_key_factors.json", "*/computation_graph.py"))
INDUCTOR = Kind(
    "inductor",
    "inductor",
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    leave_out=("locks/*", "precompiled_headers/*"),
)
TRITON = Kind(
    "triton",
    "triton",
    ("TRITON_CACHE_DIR", "triton"),
    leave_out=("*/tmp.*/*", "*/lock"),
    relocate=_relocate_triton,
)
MODEL_INFO = Kind("modelinfo", "vllm/modelinfos", ("VLLM_CACHE_ROOT", "vllm"))

KINDS = {kind.name: kind for kind in (GRAPHS, INDUCTOR, TRITON, MODEL_INFO)}
