"""A command that starts vLLM itself, such as a shell. Each vLLM below it gets its own agent."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from warmstart_agent.engine.child import Child
from warmstart_agent.engine.command import ProgramIdentity
from warmstart_agent.engine.entry_points import (
    INJECT_VARIABLE,
    LAUNCHER_VARIABLE,
    POD_VARIABLE,
    is_python,
    server_head,
)
from warmstart_agent.engine.processes import command_of, is_inner_agent
from warmstart_agent.settings import Settings
from warmstart_agent.workspace import booted
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import write_json

_LOOK_SECONDS = 1
_UNSEEN_LOOKS = 5  # a server looks like itself for a moment before it becomes the agent
_IDLE_LOOKS = 3  # a script may start its next model in that time
_FOUND, _EXIT_CODE, _PROGRAM = "found", "exit-code", "program.json"


class Notes:
    """What a launcher's agent and those below it tell each other. None of it is vital."""

    def __init__(self, folder: str | None) -> None:
        self._folder = Path(folder or os.devnull)

    @staticmethod
    def from_above() -> "Notes":
        return Notes(os.environ.get(LAUNCHER_VARIABLE) or os.environ.get(POD_VARIABLE))

    def note_found(self) -> None:
        self._write(_FOUND, True)

    def note_exit(self, code: int, is_final: bool = True) -> None:
        self.note_found()
        self._write(f"{_EXIT_CODE}.{os.getpid()}", code)
        if code and is_final:
            self._write("failed", True)  # for the probe of `warmstart job`

    def note_program(self, program: ProgramIdentity) -> None:
        self._write(_PROGRAM, asdict(program))

    @property
    def was_found(self) -> bool:
        return (self._folder / _FOUND).exists()

    @property
    def exit_code(self) -> int | None:
        """The worst, since a script may start several."""
        codes = []
        for note in self._folder.glob(f"{_EXIT_CODE}.*"):
            with suppress(OSError, ValueError):
                codes.append(int(note.read_text()))
        return max(codes, default=None)

    @property
    def program(self) -> ProgramIdentity | None:
        """A Python launcher, under whose name legacy/keys.py looks for its server's entry."""
        with suppress(OSError, ValueError, TypeError):
            return ProgramIdentity(**json.loads((self._folder / _PROGRAM).read_bytes()))
        return None

    def _write(self, name: str, value: object) -> None:
        with suppress(OSError):
            write_json(self._folder / name, value, durable=False)


class Launcher:
    def __init__(self, settings: Settings, folder: str) -> None:
        self._settings, self.notes = settings, Notes(folder)
        command = "prewarm" if settings.is_prewarm else "run"
        self.variables = settings.variables | {INJECT_VARIABLE: command, LAUNCHER_VARIABLE: folder}
        if is_python(settings.argv[0]):
            self.notes.note_program(ProgramIdentity.of(settings.argv))

    def start(self) -> Child:
        return Child(self._settings.argv, {**os.environ, **self.variables, **booted(os.environ)})

    def wait_for_vllm(self, child: Child, seconds: float) -> str:
        """Why nothing is cached; empty once an agent has come or the command has ended."""
        give_up, looks = time.monotonic() + seconds, 0
        while not (self.notes.was_found or child.ended.wait(_LOOK_SECONDS)):
            looks += any(server_head(command_of(pid)) for pid in child.processes())
            if looks >= _UNSEEN_LOOKS:
                return "vLLM runs without the agent: the command drops PYTHONPATH or WARMSTART_*"
            if time.monotonic() > give_up:
                return f"the command has started no vLLM in {seconds:g} s"
        return ""

    def wait_for_prewarm(self, child: Child) -> None:
        """Until the command ends, or has had no prewarm under way for a moment."""
        idle_looks = 0
        while idle_looks < _IDLE_LOOKS and not child.ended.wait(_LOOK_SECONDS):
            is_busy = any(map(is_inner_agent, child.processes()))
            idle_looks = 0 if is_busy else idle_looks + 1


@contextmanager
def launching(settings: Settings) -> Iterator[Launcher]:
    try:
        folder = tempfile.TemporaryDirectory(prefix="warmstart-", ignore_cleanup_errors=True)
    except OSError as error:
        raise CacheError(Reason.WORK_DIR_UNUSABLE, cause(error)) from None
    with folder:
        yield Launcher(settings, folder.name)
