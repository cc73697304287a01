"""With no entry for the launch key, fetching a graph by its signature when the hook asks."""

import time
from collections.abc import Callable
from contextlib import suppress

from warmstart_agent.transfer.restore import Files, Restoration, mix_in
from warmstart_agent.workspace import Workspace
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store import ANSWER_SECONDS, Store
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say


class SignatureLookup:
    def __init__(
        self,
        store: Store,
        workspace: Workspace,
        timeout: float,
        found: Callable[[Restoration], None],
    ) -> None:
        self._store, self._workspace, self._timeout, self._found = store, workspace, timeout, found
        self._entries: list[Manifest] = []
        self._files: Files = {}
        self._seconds = 0.0
        self._is_open = True
        workspace.wanted.mkdir()

    def answer(self) -> None:
        """Removing a request is the answer: the hook then looks at the graphs again."""
        with suppress(FileNotFoundError):
            for request in list(self._workspace.wanted.iterdir()):
                if self._is_open and not any(e.has_graph(request.name) for e in self._entries):
                    self._fetch(request.name)
                request.unlink()

    def _fetch(self, graph_signature: str) -> None:
        began = time.monotonic()
        try:
            entry = within(ANSWER_SECONDS, "the look-up", lambda: self._store.find(graph_signature))
            files = mix_in(self._store, entry, self._workspace, self._timeout)
        except CacheError as error:
            if error.reason is not Reason.NO_ENTRY:  # each further graph would pay for it again
                self._is_open = False
                say(f"not looking for graphs by their signatures: {error}")
            return
        self._entries.append(entry)
        self._files = {kind: self._files.get(kind, set()) | files[kind] for kind in files}
        self._seconds += time.monotonic() - began
        self._found(Restoration(entry, None, self._files, self._seconds, by_signature=True))
