"""The start loop: take the ladder's next rung, make an attempt, and note how it went."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from warmstart_agent.engine.answers import Answers
from warmstart_agent.settings import CacheMode
from warmstart_agent.supervisor import ladder
from warmstart_agent.supervisor.attempt import Attempt, Stock, run_attempt, run_stock
from warmstart_agent.supervisor.check import check_answers, confirms
from warmstart_agent.supervisor.group import Group
from warmstart_agent.supervisor.history import History
from warmstart_agent.supervisor.ladder import Failure, Judgement, Kind, Rung
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.restorer import Plan, Source
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Target
from warmstart_agent.transfer.restore import look_up
from warmstart_agent.workspace import Workspace, leftovers
from warmstart_agent.workspace.journal import EntryRestored, LeftoversUsed, WeightsLoaded
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say

_WITHOUT = {
    Rung.EVERYTHING: "",
    Rung.NO_EARLY_PROCESSES: " with no early processes",
    Rung.NO_ENTRY: " without the entry",
    Rung.STOCK: " as stock vLLM",
}


class Use:
    """What a start is for. Each method is called on another thread than the loop's."""

    holds_requests = False  # until `ask` has returned

    def ask(self, start: Start) -> Answers | None:
        """Raises RequestError if the server fails."""
        return None

    def begin(self, start: Start) -> None:
        """It is ready, and has passed its check."""

    def begin_as_stock(self, stock: Stock) -> None:
        """It is ready, or has begun if nothing says when it is."""


class Loop:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        target: type[Target],
        trial: Source | None = None,
    ) -> None:
        """A trial restores from that source, and neither reads nor leaves a history."""
        self._launch, self.workspace = launch, workspace
        self._target, self._source = partial(target, launch, workspace), trial
        self._kind = Kind.TRIAL if trial else target.kind(launch.command)
        self._group = Group(launch) if self._kind is Kind.NODE else None
        self._answers: Answers | None = None
        self._confirmed, self._can_start = "", target.is_ours_to_start
        key = launch.key.digest
        self._history = history = History(key) if trial else History.read(workspace.history, key)
        if history.running is not None and target.is_at_fault(workspace, None):
            self.failures.append(self._failure(history.running, "was killed", was_killed=True))
        if self._group and self._group.rung > self._rung:
            last = Rung(self._group.rung - 1)
            self.failures.append(Failure(last, "failed in this group's last start"))

    @property
    def failures(self) -> list[Failure]:
        return self._history.failures

    @property
    def _rung(self) -> Rung:
        return ladder.next_rung(self.failures, self._kind)

    def run(self, use: Use) -> Attempt:
        """The last attempt. Raises CacheError if there can be none."""
        while True:
            rung = self._rung
            if self.failures:
                say(f"{self.failures[-1]}; starting again{_WITHOUT[rung]}")
            self._note_running(None if rung is Rung.STOCK else rung)
            if rung is Rung.STOCK:
                return self._as_stock(use)
            try:
                check = partial(self._check, use) if use.holds_requests else None
                target, begin = self._target(), partial(self._succeed, use, rung)
                attempt = run_attempt(target, self._plan(rung), begin, check)
                goes_on = self._note_ending(target, rung, attempt)
            finally:
                self._note_running(None)
            if not goes_on:
                return attempt

    def _note_running(self, rung: Rung | None) -> None:
        self._history.running = rung
        if self._kind is not Kind.TRIAL:
            self._history.write(self.workspace.history)

    def _back_to_the_top(self, is_for_all: bool = True) -> None:
        self.failures.clear()
        self._note_running(None)
        if self._group and is_for_all:
            self._group.share(Rung.EVERYTHING)

    def _plan(self, rung: Rung) -> Plan:
        failures, blame = self.failures, self._history.blame
        source = self._source or self._launch.settings.store
        if rung is Rung.NO_ENTRY:
            last = ([one for one in failures if one.entry] or failures)[-1]
            reason = Reason.UNVERIFIED if last.was_unchecked else Reason.RESTORED_START_FAILED
            source = CacheError(reason, str(last))
        was_killed = bool(failures) and failures[-1].rung is rung and failures[-1].was_killed
        return Plan(
            source,
            starts_early=rung is Rung.EVERYTHING,
            keeps_leftovers=self._kind is not Kind.TRIAL and (was_killed or not failures),
            follows_a_kill=was_killed,
            refused=(blame.entry, blame.why) if blame else None,
            after=str(failures[-1]) if failures else "",
        )

    def _as_stock(self, use: Use) -> Attempt:
        def begin(stock: Stock) -> None:
            if stock.ready_seconds is not None:
                self._back_to_the_top()
            use.begin_as_stock(stock)

        why = CacheError(Reason.HOOKED_START_FAILED, f"under the hook, {self.failures[-1]}")
        if not self._can_start:
            raise why
        self._launch.weights.discard()
        attempt = run_stock(self._launch.command, why, begin)
        # Unless stock vLLM needs more tries, or is the only way in which this program gets through.
        if not (attempt.was_killed or (self._kind is Kind.PROGRAM and attempt.exit_code == 0)):
            self._back_to_the_top()
        return attempt

    def _note_ending(self, target: Target, rung: Rung, attempt: Attempt) -> bool:
        """Whether another attempt follows."""
        if not (attempt.failed and target.is_at_fault(self.workspace, attempt.own_exit_code)):
            if attempt.was_ready or not attempt.was_interrupted:
                self.failures.clear()
            return False
        failure = self._failure(rung, attempt.failure, attempt.was_killed)
        if wrong := attempt.wrong:
            failure = replace(
                failure, wrong_answers=wrong.answers, was_unchecked=not wrong.is_proven
            )
        self.failures.append(failure)
        if self._group:
            say(f"{failure}; exiting, so that its group starts again")
            self._group.share(self._rung)
        return ladder.tries_again_in_place(self.failures, self._kind)

    def _failure(self, rung: Rung, how: str, was_killed: bool) -> Failure:
        workspace, weights = self.workspace, self._launch.weights
        events = workspace.journal.events
        before = sum(event.count for event in events(LeftoversUsed))
        return Failure(
            rung,
            how,
            was_killed,
            entry=next((event.entry for event in reversed(events(EntryRestored))), ""),
            had_weights=bool(events(WeightsLoaded)),
            had_leftovers=bool(before),
            made_progress=sum(map(len, leftovers.finished(workspace).values())) > before,
            had_early_processes=workspace.preload_plan.exists() or weights.were_streamed,
            lost_weights=weights.have_failed,
        )

    def _check(self, use: Use, start: Start) -> None:
        answers = self._answers = use.ask(start)
        entry = start.restorer.restoration.entry
        if answers and entry and self._kind is not Kind.TRIAL and not start.is_new_variant:
            check_answers(answers, entry, self._launch.fingerprints)
            # Now, while the server has had no user who could have taken it over.
            if start.owes_check and confirms(start.exercise(thorough=False), entry):
                self._confirmed = entry.id

    def _succeed(self, use: Use, rung: Rung, start: Start) -> None:
        judgement = self._judge() if rung is Rung.NO_ENTRY else Judgement()
        self._history.blame = judgement.blame or self._history.blame
        # Only an answer shows that all of a group's nodes work.
        self._back_to_the_top(is_for_all=not self._launch.command.is_headless)
        start = replace(start, judgement=judgement, confirms=self._confirmed)
        if self._history.blame and self._launch.settings.mode is CacheMode.READ_WRITE:
            start = replace(start, send_verdict=self._send_verdict)
            try:
                self._send_verdict()
            except CacheError as error:
                say(f"could not quarantine the entry yet: {error}")
        use.begin(start)

    def _judge(self) -> Judgement:
        if self._group:  # any node's entry may be at fault, so each is replaced, and none blamed
            with suppress(CacheError):
                store, key = self._launch.settings.store, self._launch.key.digest
                return Judgement(look_up(store, [key], ANSWER_SECONDS).id)
            return Judgement()
        if (judgement := ladder.judge(self.failures, self._answers)).has_outdated_answers:
            say("the entry is sound: a new compile answers alike")
        return judgement

    def _send_verdict(self) -> None:
        """Raises CacheError if it may get through later."""
        store, key = self._launch.settings.store, self._launch.key.digest
        if (blame := self._history.blame) is None:
            return
        ask: Callable[[Callable[[], None]], None] = partial(within, ANSWER_SECONDS, "the request")
        try:
            if blame.is_for_wrong_answers:  # no pod can tell whether its own would restore rightly
                ask(lambda: store.quarantine_key(key, blame.why))
            ask(lambda: store.quarantine(blame.entry, blame.why))
        except CacheError as error:
            if error.is_transient:
                raise
            say(f"could not quarantine entry {blame.entry}: {error}")
            return
        say(f"quarantined entry {blame.entry}")
        self._history.blame = None
        self._note_running(None)
