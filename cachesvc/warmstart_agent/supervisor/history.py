"""The attempts that failed in a workspace. It is a file, so that it outlives a killed container."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from warmstart_agent.supervisor.ladder import Blame, Failure, Rung
from warmstart_core.store.verdicts import QUARANTINE_SECONDS
from warmstart_core.util.files import write_json
from warmstart_core.util.records import from_json


@dataclass
class History:
    launch_key: str
    written: float = 0
    failures: list[Failure] = field(default_factory=list)
    running: Rung | None = None  # found at a start, it means that the agent itself was killed
    blame: Blame | None = None  # until the cache has been told

    @staticmethod
    def read(file: Path, launch_key: str) -> "History":
        with suppress(OSError, ValueError):
            found = from_json(History, json.loads(file.read_bytes()))
            if found.launch_key == launch_key and time.time() - found.written < QUARANTINE_SECONDS:
                return found
        return History(launch_key)

    def write(self, file: Path) -> None:
        try:
            write_json(file, asdict(self) | {"written": time.time()}, durable=False)
        except OSError:  # on a full disk, an old one must not pass for this one
            with suppress(OSError):
                file.unlink()
