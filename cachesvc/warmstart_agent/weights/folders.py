"""The folders that vLLM loads in the place of hub models, and how it knows when it may.

A verified file is a link into the weights directory. Until then a shard is a stub, with its header
and little else: vLLM reads that while it builds its config, and loading a stub fails loudly, where
a half-filled file would give zeros. Progress is told by removing files, which needs no free space.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from warmstart_agent.engine.hub_models import HubModel

ROOT_VARIABLE = "WARMSTART_HOOK_MODELS"
STREAM_VARIABLE = "WARMSTART_HOOK_STREAM"  # vLLM may begin to load before every shard is there


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.unasked = path / "unasked"  # until vLLM needs the answer
        self.preparing = path / "preparing"  # until all but the shards is there, or will not come
        self.fetching = path / "fetching"
        self._unfinished = path / "unfinished"
        self._failure = path / "failure"  # only the words for it
        self._snapshots = path / "snapshots"  # as in a hub cache, so that the path has the commit

    @staticmethod
    def of(root: Path, model: str) -> "ModelFolder":
        return ModelFolder(root / HubModel(model).folder_name)

    @property
    def model(self) -> str:
        return self.path.name.removeprefix("models--").replace("--", "/")  # no id has two hyphens

    def begin(self) -> None:
        self.path.mkdir(parents=True)
        for marker in (self.unasked, self.preparing, self.fetching, self._unfinished):
            marker.touch()

    def make_snapshot(self, commit: str) -> Path:
        shutil.rmtree(self._snapshots, ignore_errors=True)
        (snapshot := self._snapshots / commit).mkdir(parents=True)
        return snapshot

    @property
    def snapshot(self) -> Path | None:
        return next(self._snapshots.glob("*"), None)

    def end(self, failure: str = "") -> None:
        """If it fails early enough, vLLM finds no snapshot and goes to the hub."""
        if failure and self.preparing.exists():
            shutil.rmtree(self._snapshots, ignore_errors=True)
        with suppress(OSError):
            self._failure.write_text(failure)
        for marker in (*([] if failure else [self._unfinished]), self.preparing, self.fetching):
            marker.unlink(missing_ok=True)

    @property
    def failure(self) -> str:
        """Once the fetch has ended."""
        said = ""
        with suppress(OSError):
            said = self._failure.read_text()
        said = said or f"the weights of {self.model} did not come"
        return said if self._unfinished.exists() else ""
