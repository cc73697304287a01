"""The recovery ladder of a node that starts together with others.

A node cannot start again alone, and cannot tell its own failure from a peer's. So it exits, and
the whole group takes the next rung. Its new pods may have new disks, so the cache keeps the rung.
"""

from contextlib import suppress

from warmstart_agent.supervisor.attempt import Attempt
from warmstart_agent.supervisor.history import Failure, Rung
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.recovery import Ladder
from warmstart_agent.supervisor.settings import CacheMode
from warmstart_agent.supervisor.start import Findings, Start
from warmstart_agent.supervisor.targets import Target
from warmstart_agent.transfer.restore import look_up
from warmstart_agent.workspace import Workspace
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError
from warmstart_core.util.log import say

_READ_SECONDS = 1  # vLLM's start waits for this one


class GroupLadder(Ladder):
    def __init__(self, launch: Launch, workspace: Workspace, target: type[Target]) -> None:
        super().__init__(launch, workspace, target)
        inputs, self._store = launch.key.inputs, launch.settings.store
        self._key = digest([inputs["model"], inputs["software"], launch.command.rank_counts])
        self._shared = 0
        with suppress(CacheError):
            self._shared = within(_READ_SECONDS, "it", lambda: self._store.rung(self._key))
        if self._shared > self._next_rung():
            last = Rung(min(self._shared, Rung.STOCK) - 1)
            self._history.failures.append(Failure(last, "failed in this group's last start", False))

    def after_stock(self, exit_code: int | None) -> None:
        super().after_stock(exit_code)
        if not self._history.failures:
            self._share(Rung.EVERYTHING)

    def _next_rung(self) -> Rung:
        if not self._history.failures:
            return Rung.EVERYTHING
        last = self._history.failures[-1]
        if last.was_unchecked:
            return Rung.NO_ENTRY
        return last.rung if last.was_killed and last.made_progress else Rung(last.rung + 1)

    def _goes_on_after(self, rung: Rung, attempt: Attempt) -> bool:
        super()._goes_on_after(rung, attempt)
        if attempt.failed and self._history.failures:
            say(f"{self._history.failures[-1]}; exiting, so that its group starts again")
            self._share(self._next_rung())
        return False

    def _succeed(self, start: Start) -> Start:
        if not self._launch.command.is_headless:  # only an answer shows that all nodes work
            self._share(Rung.EVERYTHING)
        return super()._succeed(start)

    def _judge(self) -> Findings:
        """Any node's entry may be at fault, so each is replaced and none is quarantined."""
        with suppress(CacheError):
            return Findings(look_up(self._store, [self._launch.key.digest], ANSWER_SECONDS).id)
        return Findings()

    def _share(self, rung: Rung) -> None:
        if rung != self._shared and self._launch.settings.mode is CacheMode.READ_WRITE:
            try:
                within(ANSWER_SECONDS, "the request", lambda: self._store.set_rung(self._key, rung))
                self._shared = rung
            except CacheError as error:
                say(f"could not tell the other nodes how to start: {error}")
