"""Triton's cache."""

import json
from pathlib import Path

from warmstart_core.util.files import write_json


def relocate(staged: Path, root: Path) -> None:
    """A kernel's group file lists its parts by absolute path; without them Triton compiles."""
    for group in staged.rglob("__grp__*.json"):
        document = json.loads(group.read_bytes())
        parts = document["child_paths"]
        folder = root / group.parent.relative_to(staged)
        here = {name: str(folder / Path(path).name) for name, path in parts.items()}
        if here != parts:
            write_json(group, document | {"child_paths": here}, indent=None, durable=False)
