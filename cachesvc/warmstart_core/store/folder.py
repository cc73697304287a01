"""A folder as a bucket, and as a store with no service before it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.bucket import Listed
from warmstart_core.store.entries import BucketStore
from warmstart_core.util.deadline import checkpoint
from warmstart_core.util.errors import CacheError
from warmstart_core.util.files import PARTIAL_SUFFIX, Readable, chunks, replacing


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return f"the folder {self.root}"

    def open(self, name: str) -> BinaryIO:
        checkpoint()
        return (self.root / name).open("rb")

    def size(self, name: str) -> int:
        return (self.root / name).stat().st_size

    def put(self, name: str, content: Readable) -> None:
        with replacing(self.root / name) as file:
            file.writelines(chunks(content))

    def list(self, folder: str) -> Iterator[Listed]:
        """A put that is under way shows too, which keeps its entry from passing for abandoned."""
        for parent, _, names in os.walk(self.root / folder, onerror=_unless_missing):
            inside = os.path.relpath(parent, self.root)
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.lstat(f"{parent}/{name}")
                    yield Listed(f"{inside}/{name}", status.st_size, status.st_mtime)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # not empty yet
            while layout.ENTRY_PART.fullmatch(name):
                name = name.rpartition("/")[0]
                (self.root / name).rmdir()

    def sweep(self, folder: str, before: float) -> None:
        for found in self.list(folder):
            if found.name.endswith(PARTIAL_SUFFIX) and found.modified < before:
                self.delete(found.name)


def _unless_missing(error: OSError) -> None:
    """A folder that cannot be read must not pass for empty: its keys keep entries alive."""
    if not isinstance(error, FileNotFoundError):
        raise error


class FolderStore(BucketStore):
    def lookup(self, launch_key: str) -> Manifest:
        manifest = super().lookup(launch_key)
        with suppress(CacheError):  # the folder may be read-only
            self.note_use(manifest.id)
        return manifest
