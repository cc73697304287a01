"""One run of a target's process: start it, watch it until it is ready, then hand over.

The main thread waits for the process and forwards signals. Three tasks run beside it: one
restores, one watches, and one does what follows readiness. They share the Restorer, which has a
lock; all else that passes between them is immutable.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from warmstart_agent.engine.child import Process
from warmstart_agent.engine.client import RequestError, WrongAnswerError
from warmstart_agent.engine.hub_models import load_format
from warmstart_agent.key.edits import plugins
from warmstart_agent.key.weights import place_of
from warmstart_agent.supervisor.restorer import Plan, Restorer
from warmstart_agent.supervisor.settings import CacheMode
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Target
from warmstart_agent.supervisor.timing import activity
from warmstart_agent.supervisor.watchdog import Watchdog
from warmstart_agent.transfer.weights.read_ahead import read_ahead
from warmstart_agent.workspace import compilers, leftovers
from warmstart_agent.workspace.gate import Hold
from warmstart_agent.workspace.journal import Checked, Event, WeightsLoaded
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import cause
from warmstart_core.util.log import Heartbeat, say

POLL_SECONDS = 0.1
_HANDOVER_SECONDS = 5  # for a publish that is under way when vLLM ends


Check = Callable[[Start], object]  # raises RequestError if the server must not be used


@dataclass(frozen=True)
class Attempt:
    """How it ended."""

    exit_code: int
    start: Start | None  # if it became ready
    was_interrupted: bool
    complaint: str  # why we stopped it
    wrong: WrongAnswerError | None

    @property
    def failed(self) -> bool:
        ended_badly = bool(self.complaint) or self.exit_code != 0
        return self.start is None and ended_badly and not self.was_interrupted

    @property
    def status(self) -> int:
        """To exit with. vLLM ends with 0 when it is stopped, and a supervisor must restart it."""
        return self.exit_code or int(self.failed)

    @property
    def failure(self) -> str:
        return self.complaint or f"exited with code {self.exit_code}"


@dataclass(frozen=True)
class _Watched:
    start: Start | None = None
    complaint: str = ""
    wrong: WrongAnswerError | None = None


def run_attempt(
    target: Target, plan: Plan, when_ready: Callable[[Start], None], check: Check | None = None
) -> Attempt:
    """Returns once the process has ended. Both callbacks run on other threads."""
    launch, workspace = target.launch, target.workspace
    key = launch.key
    forms = {"launch": key.environment, "former_launch": (key.former or key).environment}
    known = {"was_program": key.was_program, "ignored": launch.settings.ignored, **forms}
    known["plugins"] = plugins(launch.installation.path)
    leftovers.set_aside(workspace, launch.stamp if plan.keeps_leftovers else None)
    workspace.begin({"prefix": launch.installation.prefix, **known}, launch.stamp, bool(check))

    def is_loading() -> bool:
        return not (child.ended.is_set() or workspace.journal.events(WeightsLoaded))

    restorer, launched = Restorer(launch, workspace, plan), time.monotonic()
    child = target.start(may_stream=plan.starts_early)
    restoring = Task(partial(restorer.restore, child.pid))
    if not launch.weights.downloads and load_format(launch.command) != "dummy":
        Task(partial(read_ahead, place_of(launch.command), is_loading))

    def watch() -> _Watched:
        while not restoring.wait(POLL_SECONDS) and not child.ended.is_set():
            pass
        try:
            with despite_errors():
                if restoring.wait(0):
                    restoring.result()
            with despite_errors():
                return _Watch(target, child, restorer, launched).until_ready(check)
            return _Watched()
        finally:
            workspace.gate.open()

    def hand_over() -> None:
        with despite_errors():
            if start := watching.result().start:
                if launch.settings.mode is CacheMode.READ_WRITE and not launch.settings.is_prewarm:
                    launch.weights.begin_to_give_back()
                when_ready(start)

    watching = Task(watch)
    handing_over = Task(hand_over)
    exit_code = child.wait()
    watched = watching.result()
    if watched.start:
        handing_over.wait(_HANDOVER_SECONDS)
    restoring.cancel()
    target.clean_up()
    return Attempt(exit_code, watched.start, child.interrupted, watched.complaint, watched.wrong)


class _Watch:
    def __init__(self, target: Target, child: Process, restorer: Restorer, launched: float) -> None:
        self._target, self._child, self._workspace = target, child, target.workspace
        self._start = partial(Start, target.launch, target.workspace, child, restorer, launched)
        self._timeout = target.launch.settings.hang_timeout
        self._watchdog = Watchdog(target.workspace, child, self._timeout)
        self._heartbeat = Heartbeat(target.launch.began)

    def until_ready(self, check: Check | None) -> _Watched:
        builds = compilers.Watcher(self._workspace, self._child)
        while True:
            has_ended = self._child.ended.wait(POLL_SECONDS)  # a program may answer and end at once
            if moment := self._target.ready_at(self._child):
                start = self._start(moment, self._target.can_be_asked)
                return self._checked(start, check) if check else _Watched(start)
            if has_ended:
                return _Watched()
            builds.look()
            if self._is_hung():
                return self._stop(f"made no progress for {self._timeout:g} s")

    def _checked(self, start: Start, check: Check) -> _Watched:
        self._workspace.gate.move_to(Hold.CHECKING)
        began, checking = time.monotonic(), Task(partial(check, start))
        while not checking.wait(POLL_SECONDS):
            if self._is_hung():
                return self._stop(f"did not answer for {self._timeout:g} s")
        try:
            checking.result()
        except WrongAnswerError as error:
            return self._stop(str(error), error)
        except RequestError as error:
            if not self._child.interrupted:
                return self._stop(f"did not serve ({error})")
            self._workspace.gate.move_to(Hold.REFUSING)
            return _Watched()
        self._workspace.journal.record(checked := Checked(time.monotonic() - began))
        return _Watched(replace(start, ready_at=checked.at))

    def _is_hung(self) -> bool:
        if not self._target.is_only_vllm:
            return False
        self._heartbeat.beat(lambda: activity(self._workspace.journal.events(Event)))
        return self._watchdog.is_hung(is_kept_waiting=self._target.launch.weights.are_coming)

    def _stop(self, complaint: str, wrong: WrongAnswerError | None = None) -> _Watched:
        self._workspace.gate.move_to(Hold.REFUSING)
        self._child.stop()
        return _Watched(None, complaint, wrong)


@contextmanager
def despite_errors() -> Iterator[None]:
    """Whatever goes wrong beside it, vLLM goes on serving."""
    try:
        yield
    except Exception as error:
        say(f"gave up on the cache for this start: {type(error).__name__}: {cause(error)}")
