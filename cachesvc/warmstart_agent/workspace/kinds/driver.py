"""What the GPU's driver compiles from PTX. Each version of the driver has a folder."""

import re
from pathlib import Path


def file_under_version(version: str, staged: Path, _: Path) -> None:
    """An entry whose launch key names the exact version has no such folders."""
    for loose in [path for path in staged.iterdir() if not re.fullmatch(r"\d+\.[\d.]+", path.name)]:
        (staged / version).mkdir(exist_ok=True)
        loose.rename(staged / version / loose.name)
