"""The weights directory. Ours holds only what running starts use, or what the last one did."""

import fcntl
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_A_FILE_OF_OURS = re.compile(r"[0-9a-f]{64}")


class Directory:
    def __init__(self, path: Path, is_ours: bool) -> None:
        """Nothing is ever deleted from one that the user has named."""
        self.path, self._is_ours, self._claims = path, is_ours, path / "claims"

    def claim(self, names: Iterable[str]) -> ExitStack:
        """The files are kept until it is closed, or this process ends."""
        held = ExitStack()
        if self._is_ours:
            with self._locked():
                file = held.enter_context((self._claims / uuid.uuid4().hex).open("w"))
                fcntl.flock(file, fcntl.LOCK_EX)
                print(*names, file=file, flush=True)
        return held

    def clean(self) -> None:
        if not (self._is_ours and self.path.exists()):
            return
        with suppress(OSError), self._locked():
            in_use = {name for claim in self._claims.glob("?" * 32) for name in _held(claim)}
            for file in self.path.iterdir():
                if _A_FILE_OF_OURS.fullmatch(file.name) and file.name not in in_use:
                    file.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._claims.mkdir(parents=True, exist_ok=True)
        with (self._claims / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _held(claim: Path) -> list[str]:
    with claim.open("r+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().split()
    claim.unlink()
    return []
