"""The attempts that failed in a workspace. It is a file, so that it outlives a killed container."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from enum import IntEnum

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.client import WrongAnswerError
from warmstart_agent.workspace import Workspace, leftovers
from warmstart_agent.workspace.journal import EntryRestored, LeftoversUsed, WeightsLoaded
from warmstart_core.store.verdicts import QUARANTINE_SECONDS
from warmstart_core.util.files import write_json
from warmstart_core.util.records import from_json


class Rung(IntEnum):
    EVERYTHING = 0
    NO_EARLY_PROCESSES = 1
    NO_ENTRY = 2
    STOCK = 3


@dataclass(frozen=True)
class Failure:
    rung: Rung
    how: str
    was_killed: bool
    entry: str = ""  # the id of the one that was restored
    had_weights: bool = False  # restored kernels first run after that
    had_leftovers: bool = False
    made_progress: bool = False  # it left kernels that it did not begin with
    wrong_answers: Answers | None = None
    had_early_processes: bool = False
    was_unchecked: bool = False  # it was stopped for want of an answer to compare with

    @staticmethod
    def of(
        workspace: Workspace,
        rung: Rung,
        how: str,
        was_killed: bool,
        wrong: WrongAnswerError | None = None,
    ) -> "Failure":
        events = workspace.journal.events
        entry = next((event.entry for event in reversed(events(EntryRestored))), "")
        before = sum(event.count for event in events(LeftoversUsed))
        has_more = sum(map(len, leftovers.finished(workspace).values())) > before
        had_weights, was_early = bool(events(WeightsLoaded)), workspace.preload_plan.exists()
        failure = Failure(rung, how, was_killed, entry, had_weights, bool(before), has_more)
        return replace(
            failure,
            wrong_answers=wrong.answers if wrong else None,
            had_early_processes=was_early,
            was_unchecked=bool(wrong and not wrong.is_proven),
        )

    def __str__(self) -> str:
        return f"vLLM {self.how}" + (f" with entry {self.entry}" if self.entry else "")


@dataclass(frozen=True)
class Blame:
    entry: str
    why: str
    is_for_wrong_answers: bool


@dataclass
class History:
    launch_key: str
    written: float = 0
    failures: list[Failure] = field(default_factory=list)
    running: Rung | None = None  # found at a start, it means that the agent itself was killed
    blame: Blame | None = None  # until the cache has been told

    @staticmethod
    def read(workspace: Workspace, launch_key: str) -> "History":
        with suppress(OSError, ValueError):
            found = from_json(History, json.loads(workspace.history.read_bytes()))
            if found.launch_key == launch_key and time.time() - found.written < QUARANTINE_SECONDS:
                return found
        return History(launch_key)

    def write(self, workspace: Workspace) -> None:
        try:
            write_json(workspace.history, asdict(self) | {"written": time.time()}, durable=False)
        except OSError:  # on a full disk, an old one must not pass for this one
            with suppress(OSError):
                workspace.history.unlink()
