"""One run of a target's process: start it, watch it until it is ready, then hand over.

The main thread waits for the process and forwards signals. Three tasks run beside it: one
restores, one watches, and one does what follows readiness. They share the Restorer, which has a
lock; all else that passes between them is immutable.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from warmstart_agent.engine.child import Child, Process
from warmstart_agent.engine.client import Readiness, RequestError, WrongAnswerError
from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.hub_models import load_format
from warmstart_agent.key.weights import place_of
from warmstart_agent.report.timing import activity
from warmstart_agent.settings import CacheMode
from warmstart_agent.supervisor.progress import Progress
from warmstart_agent.supervisor.restorer import Plan, Restorer
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Target
from warmstart_agent.supervisor.watchdog import Watchdog
from warmstart_agent.weights.read_ahead import read_ahead
from warmstart_agent.workspace import compilers, leftovers
from warmstart_agent.workspace.gate import Hold
from warmstart_agent.workspace.journal import ByContent, Checked, Event, FeatureLost, WeightsLoaded
from warmstart_core.formats.report import Report
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import CacheError, cause
from warmstart_core.util.log import Heartbeat, say

POLL_SECONDS = 0.1
_NO_GATE = "could not hold its requests during the check, which an unverified entry needs"
_HANDOVER_SECONDS = 5  # for a publish that is under way when vLLM ends


Check = Callable[[Start], object]  # raises RequestError if the server must not be used


@dataclass(frozen=True)
class Attempt:
    """How it ended."""

    exit_code: int
    was_ready: bool
    was_interrupted: bool
    complaint: str = ""  # why we stopped it
    wrong: WrongAnswerError | None = None
    bypass: CacheError | None = None  # why it was stock vLLM

    @property
    def failed(self) -> bool:
        ended_badly = bool(self.complaint) or self.exit_code != 0
        return ended_badly and not (self.was_ready or self.was_interrupted)

    @property
    def own_exit_code(self) -> int | None:
        return None if self.complaint else self.exit_code

    @property
    def was_killed(self) -> bool:
        return self.own_exit_code == 128 + signal.SIGKILL

    @property
    def status(self) -> int:
        """To exit with. vLLM ends with 0 when it is stopped, and a supervisor must restart it."""
        return self.exit_code or int(self.failed)

    @property
    def failure(self) -> str:
        return self.complaint or f"exited with code {self.exit_code}"


@dataclass(frozen=True)
class Stock:
    """The command as it is, with no hook and no workspace."""

    why: CacheError
    child: Child
    ready_seconds: float | None  # None if nothing says when it is ready


@dataclass(frozen=True)
class _Watched:
    start: Start | None = None
    complaint: str = ""
    wrong: WrongAnswerError | None = None


def run_stock(
    command: ServeCommand | list[str], why: CacheError, begin: Callable[[Stock], None]
) -> Attempt:
    """Returns once the process has ended."""
    say(str(Report.bypass(why)))
    began, argv = time.monotonic(), command if isinstance(command, list) else command.argv
    if isinstance(command, list) or not command.has_http:
        begin(Stock(why, child := Child(argv, os.environ), None))
        return Attempt(child.wait(), False, child.interrupted, bypass=why)
    readiness, child = Readiness(command), Child(argv, os.environ)

    def watch() -> None:
        while not child.ended.wait(POLL_SECONDS):
            if readiness.look():
                return begin(Stock(why, child, round(time.monotonic() - began, 2)))
        return None

    watching, exit_code = Task(watch), child.wait()
    watching.wait(_HANDOVER_SECONDS)
    return Attempt(exit_code, readiness.was_ready, child.interrupted, bypass=why)


def run_attempt(
    target: Target, plan: Plan, when_ready: Callable[[Start], None], check: Check | None = None
) -> Attempt:
    """Returns once the process has ended. Both callbacks run on other threads."""
    launch, workspace = target.launch, target.workspace
    leftovers.set_aside(workspace, launch.stamp if plan.keeps_leftovers else None)
    workspace.begin(launch.for_the_hook(plan.starts_early), launch.stamp, bool(check))
    if launch.why_by_content:
        workspace.journal.record(ByContent(launch.why_by_content))

    def is_loading() -> bool:
        return not (child.ended.is_set() or workspace.journal.events(WeightsLoaded))

    restorer, launched = Restorer(launch, workspace, plan), time.monotonic()
    progress = Progress(launch, workspace, restorer)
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
                return _Watch(target, child, restorer, launched).until_ready(check, progress)
            return _Watched()
        finally:
            workspace.gate.open()
            progress.end()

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
    was_ready = watched.start is not None
    return Attempt(exit_code, was_ready, child.interrupted, watched.complaint, watched.wrong)


class _Watch:
    def __init__(self, target: Target, child: Process, restorer: Restorer, launched: float) -> None:
        self._target, self._child, self._workspace = target, child, target.workspace
        self._start = partial(Start, target.launch, target.workspace, child, restorer, launched)
        self._restorer, self._lost = restorer, set[str]()
        self._timeout = target.launch.settings.hang_timeout
        self._watchdog = Watchdog(target.workspace, child, self._timeout)
        self._heartbeat = Heartbeat(target.launch.began)

    def until_ready(self, check: Check | None, progress: Progress) -> _Watched:
        builds = compilers.Watcher(self._workspace, self._child)
        while True:
            has_ended = self._child.ended.wait(POLL_SECONDS)  # a program may answer and end at once
            moment = self._target.ready_at(self._child)
            self._say_what_is_lost()
            if check and self._would_serve_unchecked():
                return self._stop(_NO_GATE, WrongAnswerError(_NO_GATE, None, is_proven=False))
            if moment:
                start = self._start(moment, self._target.can_be_asked)
                return self._checked(start, check) if check else _Watched(start)
            if has_ended:
                return _Watched()
            builds.look()
            if self._target.is_only_vllm:  # a program may never start an engine
                progress.look()
            if self._is_hung():
                return self._stop(f"made no progress for {self._timeout:g} s")

    def _say_what_is_lost(self) -> None:
        lost = {event.message for event in self._workspace.journal.events(FeatureLost)}
        for message in sorted(lost - self._lost):
            say(f"going on with less: {message}")
        self._lost = lost

    def _would_serve_unchecked(self) -> bool:
        entry, lost = self._restorer.restoration.entry, self._workspace.journal.events(FeatureLost)
        has_users = not self._target.launch.settings.is_prewarm
        return bool(entry and not entry.is_verified and has_users and any(f.is_gate for f in lost))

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
