"""`warmstart run -- python ...`: a program that may build a vLLM engine of its own."""

import json
import os
import threading

from warmstart_agent.checks.likely_cause import say_likely_cause
from warmstart_agent.engine.answers import Answers
from warmstart_agent.supervisor.after_ready import Publisher
from warmstart_agent.supervisor.attempt import Attempt, hooked_environment
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.recovery import left_unconfirmed, quarantine
from warmstart_agent.workspace import LATER_VARIABLES, Workspace
from warmstart_core.formats.report import Report
from warmstart_core.store import Store
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import say

_LOOK_SECONDS = 1


def run_program(launch: Launch, workspace: Workspace) -> int:
    """Once only, since it may have side effects. A bad entry is left out of its next run."""
    suspect = left_unconfirmed(launch, workspace)
    workspace.unconfirmed_entry.unlink(missing_ok=True)
    why = f"the program's last run ended before vLLM answered, with entry {suspect}"
    source = CacheError(Reason.RESTORED_START_FAILED, why) if suspect else launch.settings.store
    run = _Run(launch, workspace, source)
    run.run(_Run.follow)
    if not run.child.interrupted:
        try:
            run.publish_what_has_answered()
        except Exception as error:  # the exit code is the program's
            say(f"gave up on the cache for this run: {type(error).__name__}: {cause(error)}")
    if run.publisher:
        run.publisher.reporter.wait_for_first_try()
    if run.ready_at and suspect:
        quarantine(launch, suspect, f"{why}, and the next answered without it")
    if not run.ready_at:
        if not run.failed_with_restored_files:
            workspace.unconfirmed_entry.unlink(missing_ok=True)
        unused = CacheError(Reason.UNSUPPORTED_COMMAND, "vLLM answered no request of the program")
        Report.bypass(unused).write(launch.settings.report)
        if run.failed and workspace.events("gate"):  # it did import vLLM
            say_likely_cause(launch.command.argv[0], run.exit_code, workspace)
    return run.exit_code


class _Run(Attempt):
    def __init__(self, launch: Launch, workspace: Workspace, source: Store | CacheError) -> None:
        super().__init__(launch, workspace, source)
        self.publisher: Publisher | None = None
        self._answers_seen = 0
        self._publishing = threading.Lock()

    def follow(self) -> None:
        """A program may run for days, and may be killed at the end of them."""
        pause = _LOOK_SECONDS
        while not self.child.ended.wait(pause):
            pause = min(pause + _LOOK_SECONDS, 60)
            self.publish_what_has_answered()

    def publish_what_has_answered(self) -> None:
        with self._publishing:
            events = self.workspace.events("loading-weights", "graph-begun", "answered")
            if not events or events[-1]["event"] != "answered":
                return  # an engine has graphs that have not yet served
            if self.publisher is None:
                self.became_ready(next(e["at"] for e in events if e["event"] == "answered"))
                self.publisher = Publisher(self, Answers)
                self.publisher.publish_first()
            elif len(events) > self._answers_seen or self.child.ended.is_set():
                self.publisher.publish_news()
            self._answers_seen = len(events)

    def _before_launch(self) -> None:
        """It has no port of ours to probe."""

    def _environment(self) -> dict[str, str]:
        """The caches move only once it imports vLLM: any other program keeps its own."""
        moved = self.workspace.variables()
        hooked = hooked_environment(self.workspace, os.environ)
        kept = {name: value for name, value in hooked.items() if name not in moved}
        return dict(os.environ) | kept | {LATER_VARIABLES: json.dumps(moved)}

    def _wait_until_ready(self) -> float | None:
        while not self.child.ended.wait(_LOOK_SECONDS):
            for answer in self.workspace.events("answered"):
                return float(answer["at"])
        return None
