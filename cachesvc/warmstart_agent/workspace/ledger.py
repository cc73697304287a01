"""Where each file of a workspace came from. One that is not here was built by this start.

It is also a file, since the start after a kill may keep only what was built here.
"""

import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

Files = dict[str, set[str]]  # by kind

RESTORED = "restored"
LEFT_OVER = "left over"  # built by the last start
COPIED, LINKED = "copied", "linked"  # borrowed from the user's folders
TAKEN = "taken"  # from what other replicas have added to the entry
SHARED = "shared"  # offered to an entry, whose fate it then shares


class Ledger:
    def __init__(self, path: Path, stamp: Path) -> None:
        """Without `stamp`, the next start keeps nothing."""
        self._path, self._stamp, self._lock = path, stamp, threading.Lock()
        self._noted: dict[str, Files] = {}
        self.copied_at: dict[str, dict[str, int]] = {}  # by kind: a change shows a new build

    def note(self, source: str, files: Mapping[str, Iterable[str]]) -> None:
        with self._lock:
            for kind, names in files.items():
                self._noted.setdefault(source, {}).setdefault(kind, set()).update(names)
        try:
            if source not in (LEFT_OVER, LINKED):
                with self._path.open("a") as file:
                    print(json.dumps({kind: list(files[kind]) for kind in files}), file=file)
        except OSError:
            with suppress(OSError):
                self._stamp.unlink()

    def forget(self, source: str) -> None:
        with self._lock:
            self._noted.pop(source, None)

    def of(self, source: str) -> Files:
        with self._lock:
            return {
                kind: set(names) for kind, names in self._noted.get(source, {}).items() if names
            }

    def without(self, files: Files, *sources: str) -> Files:
        known = list(map(self.of, sources))
        return {k: files[k].difference(*(one.get(k, ()) for one in known)) for k in files}

    def not_ours(self) -> Files:
        """What no later start may keep. It reads the file, which may be an earlier agent's."""
        found: Files = {}
        with suppress(FileNotFoundError, ValueError):  # a kill can only have cut the last line
            for line in self._path.read_bytes().splitlines():
                for kind, names in json.loads(line).items():
                    found.setdefault(kind, set()).update(names)
        return found

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        self._noted, self.copied_at = {}, {}
