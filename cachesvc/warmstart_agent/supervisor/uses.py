"""What `warmstart run` does with a start that is ready: report it, and publish what it built."""

import threading
from contextlib import suppress
from functools import partial
from typing import Self

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.child import unless_interrupted
from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.report.sending import Reporter
from warmstart_agent.settings import Settings
from warmstart_agent.supervisor.attempt import Stock, despite_errors
from warmstart_agent.supervisor.loop import Use
from warmstart_agent.supervisor.publish import Publisher
from warmstart_agent.supervisor.start import Start
from warmstart_agent.workspace.journal import (
    Answered,
    EngineBuilt,
    GraphBegun,
    WarmedUp,
    WeightsBegun,
)
from warmstart_core.formats.report import Report
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.retry import for_seconds

_LOOK_SECONDS = 1


class _Reporting(Use):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.reporter: Reporter | None = None  # if it may end before its report has been sent

    def begin_as_stock(self, stock: Stock) -> None:
        report = Report.bypass(stock.why)
        if (seconds := stock.ready_seconds) is not None:
            report.ready_seconds, report.phases = seconds, {"other": seconds}
        (reporter := Reporter(self._settings, report)).announce()
        self.reporter = reporter if seconds is None else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.reporter:
            self.reporter.wait_for_first_try()


class Serving(_Reporting):
    def __init__(self, settings: Settings, command: ServeCommand | None) -> None:
        super().__init__(settings)
        self.holds_requests = bool(command and command.has_http)
        self._publisher: Publisher | None = None

    def __exit__(self, *details: object) -> None:
        if self._publisher:
            self._publisher.finish()
        super().__exit__(*details)

    def ask(self, start: Start) -> Answers | None:
        return start.probe()

    def begin(self, start: Start) -> None:
        def is_serving() -> bool:
            return not start.child.ended.is_set()

        def answers() -> Answers:
            return start.exercise(thorough=False) if self.holds_requests else Answers()

        publisher = self._publisher = Publisher(start, answers)
        publisher.publish_first(is_serving)
        pause = self._settings.republish_after
        while not start.child.ended.wait(pause):
            if publisher.publish_news(is_serving):  # endless compiling must not flood the store
                pause *= 2


class RunningAProgram(_Reporting):
    """It may build several engines, run for days, and be killed at the end of them."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._start: Start | None = None
        self._publisher: Publisher | None = None
        self._events_seen = 0
        self._lock = threading.Lock()

    def begin(self, start: Start) -> None:
        self._start, pause = start, _LOOK_SECONDS
        while not start.child.ended.wait(pause):
            pause = min(pause + _LOOK_SECONDS, 60)
            self._publish_what_has_answered(start)

    def __exit__(self, *details: object) -> None:
        if start := self._start:
            with despite_errors(), suppress(InterruptedError):  # the exit code is the program's
                last = partial(self._publish_what_has_answered, start)
                unless_interrupted(last) if start.child.interrupted else last()
        super().__exit__(*details)

    def _publish_what_has_answered(self, start: Start) -> None:
        with self._lock:
            journal = start.workspace.journal
            proof = Answered if journal.events(EngineBuilt) else WarmedUp
            events = journal.events(WeightsBegun, GraphBegun, proof)
            if not isinstance(events[-1], proof):
                return  # an engine has graphs that have not yet served
            # Only briefly, since the next engine may be compiling by then.
            is_wanted = for_seconds(ANSWER_SECONDS)
            if self._publisher is None:
                self._publisher = Publisher(start, Answers)
                self.reporter = self._publisher.reporter
                self._publisher.publish_first(is_wanted)
            elif (
                len(events) > self._events_seen
                or start.child.ended.is_set()
                or self._publisher.is_behind
            ):
                self._publisher.publish_news(is_wanted)
            self._events_seen = len(events)
