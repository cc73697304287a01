"""The rung of nodes that start together. Their new pods may have new disks, so the cache has it."""

from contextlib import suppress

from warmstart_agent.settings import CacheMode
from warmstart_agent.supervisor.ladder import Rung
from warmstart_agent.supervisor.launch import Launch
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError
from warmstart_core.util.log import say

_READ_SECONDS = 1  # vLLM's start waits for this one


class Group:
    def __init__(self, launch: Launch) -> None:
        inputs, self._settings = launch.key.inputs, launch.settings
        self._key = digest([inputs["model"], inputs["software"], launch.command.rank_counts])
        self.rung = 0
        with suppress(CacheError):
            found = within(_READ_SECONDS, "it", lambda: self._settings.store.rung(self._key))
            self.rung = min(found, Rung.STOCK)

    def share(self, rung: Rung) -> None:
        store = self._settings.store
        if rung != self.rung and self._settings.mode is CacheMode.READ_WRITE:
            try:
                within(ANSWER_SECONDS, "the request", lambda: store.set_rung(self._key, rung))
                self.rung = rung
            except CacheError as error:
                say(f"could not tell the other nodes how to start: {error}")
