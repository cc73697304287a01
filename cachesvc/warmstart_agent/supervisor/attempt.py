"""One run of a target's process: start it, watch it until it is ready, then hand over.

The main thread waits for the process and forwards signals. Three tasks run beside it: one
restores, one watches, and one does what follows readiness. They share the Restorer, which has a
lock; all else that passes between them is immutable.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from warmstart_agent.engine.child import Child
from warmstart_agent.supervisor.restorer import Restorer, Source
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Target
from warmstart_agent.supervisor.timing import activity
from warmstart_agent.supervisor.watchdog import Watchdog
from warmstart_agent.transfer.restore import Restoration
from warmstart_agent.workspace import compilers
from warmstart_agent.workspace.journal import Event, RestoreAwaited
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import cause
from warmstart_core.util.log import Heartbeat, say

POLL_SECONDS = 0.1
_HANDOVER_SECONDS = 5  # for a publish that is under way when vLLM ends


@dataclass(frozen=True)
class Attempt:
    """How it ended."""

    exit_code: int
    start: Start | None  # if it became ready
    restoration: Restoration
    was_interrupted: bool
    awaited_restore: bool  # vLLM got far enough to use what was restored
    hang: str

    @property
    def failed(self) -> bool:
        ended_badly = bool(self.hang) or self.exit_code != 0
        return self.start is None and ended_badly and not self.was_interrupted

    @property
    def failed_with_restored_files(self) -> bool:
        return self.failed and self.restoration.entry is not None and self.awaited_restore

    @property
    def failure(self) -> str:
        return self.hang or f"exited with code {self.exit_code}"


@dataclass(frozen=True)
class _Watched:
    start: Start | None = None
    hang: str = ""


def run_attempt(
    target: Target,
    source: Source,
    when_ready: Callable[[Start], None],
    give_up: Callable[[Restoration], bool] = lambda _: False,
) -> Attempt:
    """Returns once the process has ended. Both callbacks run on other threads."""
    launch, workspace = target.launch, target.workspace
    key = launch.key
    forms = {"launch": key.environment, "former_launch": (key.former or key).environment}
    workspace.begin({"prefix": launch.installation.prefix, **forms})
    restorer, launched = Restorer(launch, workspace, source), time.monotonic()
    child = Child(launch.command.argv, target.environment())
    restoring = Task(partial(restorer.restore, child.pid))

    def watch() -> _Watched:
        while not restoring.wait(POLL_SECONDS) and not child.ended.is_set():
            pass
        with _despite_errors():
            if restoring.wait(0):
                restoring.result()
            if give_up(restorer.restoration):
                child.stop()
            else:
                return _until_ready(target, child, restorer, launched)
        return _Watched()

    def hand_over() -> None:
        with _despite_errors():
            if start := watching.result().start:
                when_ready(start)

    watching = Task(watch)
    handing_over = Task(hand_over)
    exit_code = child.wait()
    watched = watching.result()
    if watched.start:
        handing_over.wait(_HANDOVER_SECONDS)
    restoring.cancel()
    target.clean_up()
    awaited = bool(workspace.journal.events(RestoreAwaited))
    return Attempt(
        exit_code, watched.start, restorer.restoration, child.interrupted, awaited, watched.hang
    )


def _until_ready(target: Target, child: Child, restorer: Restorer, launched: float) -> _Watched:
    launch, workspace = target.launch, target.workspace
    timeout = launch.settings.hang_timeout
    watchdog, heartbeat = Watchdog(workspace, child, timeout), Heartbeat(launch.began)
    builds = compilers.Watcher(workspace, child)
    while True:
        has_ended = child.ended.wait(POLL_SECONDS)  # a program may answer and end in between
        if moment := target.ready_at(child):
            restorer.confirm()
            return _Watched(Start(launch, workspace, child, restorer, launched, moment))
        if has_ended:
            return _Watched()
        builds.look()
        if target.is_only_vllm:
            heartbeat.beat(lambda: activity(workspace.journal.events(Event)))
            if restorer.restoration.entry and watchdog.is_hung():
                child.stop()
                return _Watched(hang=f"made no progress for {timeout:g} s")


@contextmanager
def _despite_errors() -> Iterator[None]:
    """Whatever goes wrong beside it, vLLM goes on serving."""
    try:
        yield
    except Exception as error:
        say(f"gave up on the cache for this start: {type(error).__name__}: {cause(error)}")
