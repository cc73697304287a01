"""Telling of a start while it is under way: in the log, in a partial report and to the service."""

import queue
import time
from contextlib import suppress

from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.restorer import Restorer
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import (
    Event,
    GraphBegun,
    GraphDone,
    WarmedUp,
    WeightsBegun,
    WeightsLoaded,
)
from warmstart_core.formats.report import Outcome, Report, partial_file
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say

_WORTH_TELLING_SECONDS = 2
_BEGUN_BY: dict[type[Event], str] = {
    WeightsBegun: "weights",
    WeightsLoaded: "warmup",
    GraphBegun: "load",
    GraphDone: "warmup",
    WarmedUp: "server",
}
_IN_WORDS = {
    "imports": "importing",
    "download": "waiting for its weights",
    "weights": "loading the weights",
    "load": "loading a graph",
    "compile": "compiling",
    "warmup": "warming up",
    "server": "starting its server",
}
_LONGEST_LOAD_SECONDS = 30  # a graph that was refused shows only once it has been compiled


class Progress:
    def __init__(self, launch: Launch, workspace: Workspace, restorer: Restorer) -> None:
        self._launch, self._journal, self._restorer = launch, workspace.journal, restorer
        self._told: tuple[Outcome | None, str] = (None, "")
        self._unsent: queue.SimpleQueue[Report | None] = queue.SimpleQueue()
        self._has_ended = False
        if launch.settings.pod_phases:  # so an operator follows this pod
            Task(self._send)

    def look(self) -> None:
        restoration, (phase, seconds) = self._restorer.restoration, self._phase()
        if restoration.entry:
            has_compiled = any(one.was_compiled for one in self._journal.events(GraphDone))
            outcome, reason = (
                (Outcome.PARTIAL, Reason.SIGNATURE_CHANGED)
                if has_compiled
                else (Outcome.HIT, Reason.RESTORED)
            )
        elif restoration.miss:
            outcome, reason = Outcome.MISS, restoration.miss.reason
        else:
            return
        if phase == "load" and (outcome is Outcome.MISS or seconds > _LONGEST_LOAD_SECONDS):
            phase = "compile"
        is_new_phase = phase != self._told[1] and seconds > _WORTH_TELLING_SECONDS
        if outcome is not self._told[0] or is_new_phase:
            self._told = outcome, phase
            self._tell(Report(outcome, reason, f"vLLM is {_IN_WORDS[phase]}", phase=phase))

    def end(self) -> None:
        self._has_ended = True
        self._unsent.put(None)
        if file := self._launch.settings.report:
            with suppress(OSError):
                partial_file(file).unlink()

    def _phase(self) -> tuple[str, float]:
        """And for how long it has lasted."""
        for event in self._journal.events(*_BEGUN_BY)[-1:]:
            phase = _BEGUN_BY[type(event)]
            is_waiting = phase == "weights" and self._launch.weights.are_coming
            return "download" if is_waiting else phase, time.monotonic() - event.at
        return "imports", time.monotonic() - self._launch.began

    def _tell(self, report: Report) -> None:
        say(str(report))
        report.launch_key = self._launch.key.digest
        if file := self._launch.settings.report:
            report.write(partial_file(file))
        self._unsent.put(report)

    def _send(self) -> None:
        while (report := self._unsent.get()) and not self._has_ended:
            with suppress(CacheError):
                self._launch.settings.store.send_report(report.encode())
