"""`warmstart run -- python ...`: a program that may build a vLLM engine of its own."""

import threading

from warmstart_agent.checks.likely_cause import say_likely_cause
from warmstart_agent.engine.answers import Answers
from warmstart_agent.supervisor.after_ready import Publisher
from warmstart_agent.supervisor.attempt import run_attempt
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.recovery import left_unconfirmed, quarantine
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Program
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import Answered, GraphBegun, WeightsBegun
from warmstart_core.formats.report import Report
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import say

_LOOK_SECONDS = 1


def run_program(launch: Launch, workspace: Workspace) -> int:
    """Once only, since it may have side effects. A bad entry is left out of its next run."""
    suspect = left_unconfirmed(launch, workspace)
    workspace.unconfirmed_entry.unlink(missing_ok=True)
    why = f"the program's last run ended before vLLM answered, with entry {suspect}"
    source = CacheError(Reason.RESTORED_START_FAILED, why) if suspect else launch.settings.store
    publishing = _Publishing()
    attempt = run_attempt(Program(launch, workspace), source, publishing.repeat)
    if attempt.start:
        publishing.finish(attempt.start)
        if suspect:
            quarantine(launch, suspect, f"{why}, and the next answered without it")
    else:
        if not attempt.failed_with_restored_files:
            workspace.unconfirmed_entry.unlink(missing_ok=True)
        unused = CacheError(Reason.UNSUPPORTED_COMMAND, "vLLM answered no request of the program")
        Report.bypass(unused).write(launch.settings.report)
        if attempt.failed and attempt.awaited_restore:  # it did import vLLM
            say_likely_cause(launch.command.argv[0], attempt.exit_code, workspace)
    return attempt.exit_code


class _Publishing:
    def __init__(self) -> None:
        self._publisher: Publisher | None = None
        self._events_seen = 0
        self._lock = threading.Lock()

    def repeat(self, start: Start) -> None:
        """A program may run for days, and may be killed at the end of them."""
        pause = _LOOK_SECONDS
        while not start.child.ended.wait(pause):
            pause = min(pause + _LOOK_SECONDS, 60)
            self._publish_what_has_answered(start)

    def finish(self, start: Start) -> None:
        if not start.child.interrupted:
            try:
                self._publish_what_has_answered(start)
            except Exception as error:  # the exit code is the program's
                say(f"gave up on the cache for this run: {type(error).__name__}: {cause(error)}")
        if self._publisher:
            self._publisher.reporter.wait_for_first_try()

    def _publish_what_has_answered(self, start: Start) -> None:
        with self._lock:
            events = start.workspace.journal.events(WeightsBegun, GraphBegun, Answered)
            if not isinstance(events[-1], Answered):
                return  # an engine has graphs that have not yet served
            if self._publisher is None:
                self._publisher = Publisher(start, Answers)
                self._publisher.publish_first()
            elif len(events) > self._events_seen or start.child.ended.is_set():
                self._publisher.publish_news()
            self._events_seen = len(events)
