"""A folder as a bucket."""

import shutil
from pathlib import Path
from typing import BinaryIO

from warmstart_agent.files import replacing
from warmstart_agent.store import CHUNK, Readable


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return f"the folder {self._root}"

    def open(self, name: str) -> BinaryIO:
        return (self._root / name).open("rb")

    def size(self, name: str) -> int:
        return (self._root / name).stat().st_size

    def put(self, name: str, content: Readable) -> None:
        with replacing(self._root / name) as file:
            shutil.copyfileobj(content, file, CHUNK)
