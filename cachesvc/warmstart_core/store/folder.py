"""A folder as a bucket, and as a store with no service before it."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.bucket import Listed, Swept
from warmstart_core.store.entries import BucketStore
from warmstart_core.util.deadline import checkpoint
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import PARTIAL_SUFFIX, Readable, chunks, replacing
from warmstart_core.util.ownership import is_open_to_all, is_ours

_READING, _EVERYTHING = stat.S_IRGRP, stat.S_IRWXG
_SHARED = stat.S_IWGRP | stat.S_IWOTH


class Folder:
    def __init__(self, root: Path, is_open: bool = False) -> None:
        """In a folder that `is_open` to any account, only our own entries are believed."""
        self.root, self._is_open = root, is_open

    @staticmethod
    def for_agents(root: Path) -> "Folder":
        """Nothing is signed here. Where all may write, each account has a store of its own."""
        if not is_open_to_all(root):
            return Folder(root)
        own, first = root / f"user-{os.geteuid()}", root / layout.ROOT
        with suppress(OSError):
            if own.exists() or first.lstat().st_uid != os.geteuid():
                return Folder(own, is_open=True)
        return Folder(root, is_open=True)

    def __str__(self) -> str:
        return f"the folder {self.root}"

    def open(self, name: str) -> BinaryIO:
        checkpoint()
        file = (self.root / name).open("rb")
        # The manifest has the digest of all else that is run.
        is_vital = self._is_open and name.endswith(f"/{layout.MANIFEST}")
        if is_vital and not is_ours(os.fstat(file.fileno())):
            file.close()
            message = f"any account may write to {self}, and another may have written this entry"
            raise CacheError(Reason.UNTRUSTED, message)
        return file

    def size(self, name: str) -> int:
        return (self.root / name).stat().st_size

    def put(self, name: str, content: Readable) -> None:
        self._make_folders(name)
        with replacing(self.root / name) as file:
            self._share(file.fileno(), _READING)
            file.writelines(chunks(content))

    def link(self, source: str, name: str) -> bool:
        self._make_folders(name)
        try:
            os.link(self.root / source, self.root / name)  # objects never change in place
        except OSError:  # it is another user's, or the file system has no links
            return False
        return True

    def copy(self, source: str, name: str) -> None:
        if not self.link(source, name):
            with self.open(source) as content:
                self.put(name, content)

    def _make_folders(self, name: str) -> None:
        checkpoint()
        missing = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
        for folder in reversed(missing):
            folder.mkdir(exist_ok=True)
            if folder.parent.stat().st_mode & _SHARED == stat.S_IWGRP:
                _grant(folder, folder.parent.stat().st_gid, _EVERYTHING)
        for folder in reversed(Path(name).parents[:-1]):
            (self.root / folder).mkdir(exist_ok=True)
            self._share(self.root / folder, _EVERYTHING)

    def _share(self, made: Path | int, rights: int) -> None:
        """The group whose folder this is gets these rights on what we made, whatever the umask."""
        root = self.root.stat()
        # `mkdir` in a group's folder hands down the group, but not its right to write.
        above = self.root.parent.stat() if root.st_mode & stat.S_ISGID else root
        if not self._is_open and (root.st_mode | above.st_mode) & stat.S_IWGRP:
            _grant(made, root.st_gid, rights)
        elif self._is_open:
            with suppress(OSError):
                os.chmod(made, stat.S_IMODE(os.stat(made).st_mode) & ~_SHARED)

    def folders(self, folder: str) -> Iterator[str]:
        return iter(next(os.walk(self.root / folder, onerror=_unless_missing), ("", [], []))[1])

    def list(self, prefix: str) -> Iterator[Listed]:
        """A put that is under way shows too, which keeps its entry from passing for abandoned."""
        folder = prefix.rpartition("/")[0]
        for parent, inner, names in os.walk(self.root / folder, onerror=_unless_missing):
            inside = os.path.relpath(parent, self.root)
            inner[:] = [name for name in inner if f"{inside}/{name}".startswith(prefix)]
            for name in (name for name in names if f"{inside}/{name}".startswith(prefix)):
                with suppress(FileNotFoundError):
                    status = os.lstat(f"{parent}/{name}")
                    share = status.st_size // max(status.st_nlink, 1)
                    yield Listed(f"{inside}/{name}", share, status.st_mtime, str(status.st_ino))

    def delete(self, *names: str) -> None:
        for name in names:
            (self.root / name).unlink(missing_ok=True)
            with suppress(OSError):  # not empty yet
                while layout.ENTRY_PART.fullmatch(name):
                    name = name.rpartition("/")[0]
                    (self.root / name).rmdir()

    def sweep(self, folder: str, before: float) -> Swept:
        for found in self.list(folder):
            if found.name.endswith(PARTIAL_SUFFIX) and found.modified < before:
                self.delete(found.name)
        return Swept()


def _grant(path: Path | int, group: int, rights: int) -> None:
    with suppress(OSError):  # it is another user's, or the file system has no owners and modes
        status = os.stat(path)
        if (status.st_gid, status.st_mode & rights) != (group, rights):
            os.chown(path, -1, group)
            os.chmod(path, stat.S_IMODE(status.st_mode) | rights)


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
