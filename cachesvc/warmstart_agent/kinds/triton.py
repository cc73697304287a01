"""Triton's cache."""

import json
from pathlib import Path

from warmstart_agent.files import write_json


def relocate(root: Path) -> None:
    """A kernel's group file lists its parts by absolute path; without them Triton compiles."""
    for group in root.rglob("__grp__*.json"):
        document = json.loads(group.read_bytes())
        parts = document["child_paths"]
        here = {name: str(group.parent / Path(path).name) for name, path in parts.items()}
        if here != parts:
            write_json(group, document | {"child_paths": here}, indent=None, durable=False)
