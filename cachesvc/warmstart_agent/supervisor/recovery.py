"""The recovery ladder. Each failed start is followed by one that uses less of Warmstart.

docs/operations/failures.md gives the rules, and when the entry is blamed.
"""

import signal
from collections.abc import Callable
from dataclasses import replace

from warmstart_agent.engine.answers import Answers, far_apart
from warmstart_agent.supervisor.attempt import Attempt, run_attempt
from warmstart_agent.supervisor.check import check_answers, confirms
from warmstart_agent.supervisor.history import Blame, Failure, History, Rung
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.restorer import Plan, Source
from warmstart_agent.supervisor.settings import CacheMode
from warmstart_agent.supervisor.start import Findings, Start
from warmstart_agent.supervisor.targets import Target
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import RestoreNeeded
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say

_BAD_ARGUMENTS, _KILLED = 2, 128 + signal.SIGKILL
_MOST_TRIES = 10  # on one rung, however much each leaves for the next
_WITHOUT = {
    Rung.NO_EARLY_PROCESSES: "with no early processes",
    Rung.NO_ENTRY: "without the entry",
    Rung.STOCK: "as stock vLLM",
}

Ask = Callable[[Start], Answers | None]  # raises RequestError if the server fails


class Ladder:
    def __init__(self, launch: Launch, workspace: Workspace, target: type[Target]) -> None:
        self._launch, self.workspace, self._target = launch, workspace, target
        self._history = history = History.read(workspace, launch.key.digest)
        self._answers: Answers | None = None
        self._confirmed = ""
        if history.running is not None and self._is_vllms():
            history.failures.append(Failure.of(workspace, history.running, "was killed", True))
        history.running = None

    def descend(self, ask: Ask | None, when_ready: Callable[[Start], None]) -> Attempt:
        """The last attempt. Raises CacheError if it is stock vLLM's turn: see `after_stock`."""
        history, workspace = self._history, self.workspace
        while (rung := self._next_rung()) is not Rung.STOCK:
            if history.failures:
                say(f"{history.failures[-1]}; starting again {_WITHOUT.get(rung, '')}".strip())
            history.running, self._answers = rung, None
            history.write(workspace)
            try:
                attempt = run_attempt(
                    self._target(self._launch, workspace),
                    self._plan(rung),
                    lambda start: when_ready(self._succeed(start)),
                    (lambda start: self._check(ask, start)) if ask else None,
                )
            except CacheError:
                history.running = None
                history.write(workspace)
                raise
            if not self._goes_on_after(rung, attempt):
                return attempt
        history.write(workspace)
        say(f"{history.failures[-1]}; starting again {_WITHOUT[rung]}")
        raise CacheError(Reason.HOOKED_START_FAILED, f"under the hook, {history.failures[-1]}")

    def after_stock(self, exit_code: int | None) -> None:
        """Told None when it serves, and its exit code when it ends.

        The next start is at the top again, unless stock vLLM needs more tries, or is the only way
        in which this program gets through.
        """
        is_needed = exit_code == _KILLED or (exit_code == 0 and not self._target.is_only_vllm)
        if not is_needed and self._history.failures:
            self._history.failures = []
            self._history.write(self.workspace)

    def _is_vllms(self) -> bool:
        """A program may fail before it has anything to do with vLLM."""
        return self._target.is_only_vllm or bool(self.workspace.journal.events(RestoreNeeded))

    def _goes_on_after(self, rung: Rung, attempt: Attempt) -> bool:
        history, is_server = self._history, self._target.is_only_vllm
        history.running = None
        is_misused = is_server and attempt.exit_code == _BAD_ARGUMENTS and not attempt.complaint
        if not attempt.failed or is_misused or not self._is_vllms():
            if attempt.start or not attempt.was_interrupted:
                history.failures = []
            history.write(self.workspace)
            return False
        is_kill = attempt.exit_code == _KILLED and not attempt.complaint
        failure = Failure.of(self.workspace, rung, attempt.failure, is_kill, attempt.wrong)
        history.failures.append(failure)
        history.write(self.workspace)
        # A program may have side effects. A compile that is killed ends as stock vLLM's would.
        return is_server and not (is_kill and (failure.made_progress or not failure.entry))

    def _next_rung(self) -> Rung:
        if not self._history.failures:
            return Rung.EVERYTHING
        last, is_server = self._history.failures[-1], self._target.is_only_vllm
        if self._launch.weights.have_failed:  # each rung with the hook would miss them alike
            return Rung.STOCK
        if last.was_unchecked:
            return Rung.NO_ENTRY
        here = [failure for failure in self._history.failures if failure.rung is last.rung]
        if last.was_killed and last.made_progress and len(here) < _MOST_TRIES:
            return last.rung
        # Stock vLLM would begin with nothing, and cannot tell us that the failure was chance.
        is_first = sum(not (one.was_killed and one.made_progress) for one in here) == 1
        if not last.entry and (last.was_killed or not is_server) and is_first:
            return last.rung
        used_more = (last.entry and is_server) or last.had_leftovers or last.had_early_processes
        if last.rung is Rung.EVERYTHING and (used_more or self._launch.weights.were_streamed):
            return Rung.NO_EARLY_PROCESSES
        return Rung.NO_ENTRY if last.entry else Rung.STOCK

    def _plan(self, rung: Rung) -> Plan:
        failures, blame = self._history.failures, self._history.blame
        source: Source = self._launch.settings.store
        if rung is Rung.NO_ENTRY:
            last = (self._with_entry() or failures)[-1]
            reason = Reason.UNVERIFIED if last.was_unchecked else Reason.RESTORED_START_FAILED
            source = CacheError(reason, str(last))
        was_killed = bool(failures) and failures[-1].rung is rung and failures[-1].was_killed
        return Plan(
            source,
            starts_early=rung is Rung.EVERYTHING,
            keeps_leftovers=was_killed or not failures,
            follows_a_kill=was_killed,
            refused=(blame.entry, blame.why) if blame else None,
            after=str(failures[-1]) if failures else "",
        )

    def _with_entry(self) -> list[Failure]:
        return [failure for failure in self._history.failures if failure.entry]

    def _check(self, ask: Ask, start: Start) -> None:
        answers = self._answers = ask(start)
        entry = start.restorer.restoration.entry
        if answers and entry:
            check_answers(answers, entry, self._launch.fingerprint)
            # Now, while the server has had no user who could have taken it over.
            if start.owes_check and confirms(start.exercise(thorough=False), entry):
                self._confirmed = entry.id

    def _succeed(self, start: Start) -> Start:
        history, findings = self._history, Findings(confirms=self._confirmed)
        if history.running is Rung.NO_ENTRY:
            findings = self._judge()
        history.failures, history.running = [], None
        history.write(self.workspace)
        if history.blame and self._launch.settings.mode is CacheMode.READ_WRITE:
            findings = replace(findings, send_verdict=self._send_verdict)
            try:
                self._send_verdict()
            except CacheError as error:
                say(f"could not quarantine the entry yet: {error}")
        return replace(start, findings=findings)

    def _judge(self) -> Findings:
        """The start without the entry has worked."""
        *earlier, last = self._with_entry()
        then, now = last.wrong_answers, self._answers
        if then and now and not far_apart(then, now):
            say(f"entry {last.entry} is sound: a new compile answers alike")
            return Findings(has_outdated_answers=True)
        alike = [one for one in earlier if one.entry == last.entry and one.rung < last.rung]
        if last.had_weights and any(one.had_weights for one in alike):
            why = f"{last}, twice, and started without it"
            self._history.blame = Blame(last.entry, why, bool(last.wrong_answers))
        return Findings(suspect=last.entry)

    def _send_verdict(self) -> None:
        """Raises CacheError if it may get through later."""
        store, key = self._launch.settings.store, self._launch.key.digest
        if (blame := self._history.blame) is None:
            return
        try:
            if blame.is_for_wrong_answers:  # no pod can tell whether its own would restore rightly
                within(ANSWER_SECONDS, "the request", lambda: store.quarantine_key(key, blame.why))
            within(ANSWER_SECONDS, "the request", lambda: store.quarantine(blame.entry, blame.why))
        except CacheError as error:
            if error.is_transient:
                raise
            say(f"could not quarantine entry {blame.entry}: {error}")
            return
        say(f"quarantined entry {blame.entry}")
        self._history.blame = None
        self._history.write(self.workspace)
