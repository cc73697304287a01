"""With no entry for the launch key, fetching a graph by its signature when the hook asks."""

import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from functools import partial

from warmstart_agent.transfer.restore import Restoration, mix_in
from warmstart_agent.workspace import Workspace
from warmstart_core.formats.manifest import SHA256, Manifest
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
        vet: Callable[[Manifest, str], None],
        found: Callable[[Restoration], None],
        fills_empty: Container[str] = (),
    ) -> None:
        """`vet` raises CacheError for an entry that must not be used for that signature."""
        self._fills_empty = fills_empty
        self._store, self._workspace, self._timeout, self._found = store, workspace, timeout, found
        self._entries: list[Manifest] = []
        self._vet, self._so_far, self._is_open = vet, Restoration(), True

    def answer(self) -> None:
        """Removing a request is the answer: the hook then looks at the graphs again."""
        with suppress(FileNotFoundError):
            for request in list(self._workspace.wanted.iterdir()):
                is_there = any(entry.has_graph(request.name) for entry in self._entries)
                if self._is_open and SHA256.fullmatch(request.name) and not is_there:
                    self._fetch(request.name)
                request.unlink()

    def _fetch(self, graph_signature: str) -> None:
        began = time.monotonic()
        try:
            find = partial(self._store.find, graph_signature)
            entry = within(ANSWER_SECONDS, "the look-up", find)
            self._vet(entry, graph_signature)
            new = mix_in(self._store, entry, self._workspace, self._timeout, self._fills_empty)
        except CacheError as error:
            if error.reason is not Reason.NO_ENTRY:  # each further graph would pay for it again
                self._is_open = False
                say(f"not looking for graphs by their signatures: {error}")
            return
        self._entries.append(entry)
        old = self._so_far
        self._so_far = replace(
            new,
            seconds=old.seconds + time.monotonic() - began,
            names=old.names | new.names,
            origins=old.origins + new.origins,
            usage=old.usage | new.usage,
            by_signature=True,
        )
        self._found(self._so_far)
