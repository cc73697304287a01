"""Telling a hung start from a slow one."""

import time

from warmstart_agent.engine.child import Child
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import Event, WeightsBegun, WeightsLoaded

_LOOK_SECONDS = 0.5  # reading every process's status is too dear to do at each poll


class Watchdog:
    """Progress is a new step in the journal or a new process, such as a compiler."""

    def __init__(self, workspace: Workspace, child: Child, timeout: float) -> None:
        self._workspace, self._child, self._timeout = workspace, child, timeout
        self._state: object = None
        self._progressed = self._looked = time.monotonic()

    def is_hung(self) -> bool:
        now = time.monotonic()
        if now - self._looked < _LOOK_SECONDS:
            return False
        self._looked = now
        events = [type(event) for event in self._workspace.journal.events(Event)]
        # Restored code first runs after the weights are in, however long those take.
        armed = 0 < events.count(WeightsLoaded) >= events.count(WeightsBegun)
        state = (len(events), self._child.processes()) if armed else None
        if not armed or state != self._state:
            self._state, self._progressed = state, now
        return now - self._progressed > self._timeout
