"""The files of entries that the release at 9898c9a published."""

import re
from pathlib import Path


def file_under_version(version: str, staged: Path, _: Path) -> None:
    """What the GPU's driver compiled had no folder for its version, which the key named."""
    for loose in [path for path in staged.iterdir() if not re.fullmatch(r"\d+\.[\d.]+", path.name)]:
        (staged / version).mkdir(exist_ok=True)
        loose.rename(staged / version / loose.name)


def was_sealed_too_soon(function: Path, facts: Path) -> bool:
    """An artifact was sealed before vLLM saved its function, which could still fail."""
    return facts.exists() and not function.exists()
