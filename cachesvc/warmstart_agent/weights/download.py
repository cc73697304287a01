"""One repository's way from the cache to a folder, at the commit that stock vLLM would load."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.hub_models import HubModel, in_hub_cache
from warmstart_agent.settings import Settings
from warmstart_agent.weights.directory import Directory
from warmstart_agent.weights.fetch import Fetch
from warmstart_agent.weights.folders import ModelFolder
from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.lookup import find, selection_in
from warmstart_agent.weights.push import Push, with_references
from warmstart_agent.weights.references import needed_too
from warmstart_agent.weights.selection import Loading
from warmstart_agent.weights.sources import SERVICE, Sources
from warmstart_core.formats.manifest import COMMIT, Manifest
from warmstart_core.formats.report import ModelWeights
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import Task, within
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import megabytes, say
from warmstart_core.util.retry import retrying

_PAUSE_SECONDS = 0.5
# For the hub to name a commit. After the first, the cached one is fetched meanwhile.
_QUICK_SECONDS, _HUB_SECONDS = 0.3, 3
_WORDS = {
    "cache": "from the cache",
    SERVICE: "from the cache, through its service",
    "disk": "from this disk",
    "hub": "from the hub",
}


@dataclass(frozen=True)
class Context:
    """What a launch's downloads share."""

    settings: Settings
    command: ServeCommand
    loading: Loading
    directory: Directory

    def hub(self) -> Hub:
        return Hub(self.command.options.get("hf-token"))

    def push(self, model: HubModel) -> Push:
        settings, options = self.settings, self.command.options
        place, patience = (settings.store, settings.namespace), 2 * settings.transfer_timeout
        return Push(
            *place,
            self.hub(),
            model,
            patience,
            options.get("download-dir"),
            trusts_pods=not settings.is_prewarm,
            loading=self.loading,
            runs_code=bool(options.get("trust-remote-code")),
        )


class Download:
    """Its task is the only writer."""

    def __init__(
        self,
        context: Context,
        model: HubModel,
        folder: ModelFolder,
        also_fetch: Callable[[HubModel], None],
        make_room: Callable[[], None],
    ) -> None:
        self._context, self.model, self.folder = context, model, folder
        self._also_fetch, self._make_room = also_fetch, make_room
        self.fetch: Fetch | None = None
        self.has_chosen, self._claim = False, ExitStack()  # its files in the directory
        self.problem, self._is_in_the_cache, self._seconds, self._note = "", False, 0.0, ""
        self._began, self._asking = time.monotonic(), None
        if not COMMIT.fullmatch(model.revision):
            self._asking = Task(lambda: context.hub().resolve(model))

    def run(self) -> None:
        failure = f"the download of {self.model.name} was stopped"
        try:
            self._run()
            self._seconds, failure = round(time.monotonic() - self._began, 2), ""
        except Exception as error:
            place = self._context.directory.path
            where = f"cannot keep them in {place}: " if isinstance(error, OSError) else ""
            self.problem = where + cause(error)
            is_early = self.folder.preparing.exists()
            ending = "are left to vLLM" if is_early else "did not come"
            say(failure := f"the weights of {self.model.name} {ending}: {self.problem}")
            if is_early:  # vLLM's own download needs the room
                self.release()
                self._make_room()
        finally:
            self.has_chosen = True
            self.folder.end(failure)

    def release(self) -> None:
        self._claim.close()
        self.has_chosen = True

    def _run(self) -> None:
        named = self._named_by_the_hub(_QUICK_SECONDS)
        try:
            self._bring(named or self.model.revision)
        except CacheError:
            was_early = not named and self.folder.preparing.exists()
            late = self._named_by_the_hub(_HUB_SECONDS) if was_early else ""
            if not late or (self.fetch and self.fetch.entry.commit == late):
                raise
            self._bring(late)

    def _named_by_the_hub(self, seconds: float) -> str:
        """The commit, or nothing if it gives no answer. Raises CacheError if it has none."""
        if not self._asking:
            return ""
        try:
            if self._asking.wait(max(self._began + seconds - time.monotonic(), 0)):
                self._note = ""
                return self._asking.result()
            self._note = f"the hub did not answer in {seconds:g} s"
        except CacheError as error:
            if error.reason is Reason.NO_ENTRY:
                raise
            self._note = str(error)
        return ""

    def _bring(self, revision: str) -> None:
        context, self._is_in_the_cache = self._context, False
        entry, settings = self._look_up(replace(self.model, revision=revision)), context.settings
        sources = Sources(settings.store, entry, context.hub(), settings.transfer_timeout)
        selection = selection_in(entry, sources.read_file, self.model.role, context.loading)
        self._is_in_the_cache, at = True, replace(self.model, revision=entry.commit)
        options = context.command.options
        hub_caches = [in_hub_cache(at), in_hub_cache(at, options.get("download-dir"))]
        fetch = self.fetch = Fetch(entry, selection, sources, context.directory.path, hub_caches)
        self._claim.close()
        self._claim, self.has_chosen = context.directory.claim(fetch.file_names), True
        if fetch.lacking_bytes():
            self._make_room()
        snapshot = self.folder.make_snapshot(entry.commit)

        def read(name: str) -> bytes:
            return (snapshot / name).read_bytes()

        def prepared() -> None:
            if self._named_by_the_hub(_HUB_SECONDS) not in ("", entry.commit):
                raise CacheError(Reason.NO_ENTRY, f"{self.model.revision} has moved")
            if self._note:
                say(f"taking the cached commit {entry.commit[:12]} of {at.name}, as {self._note}")
            for other in needed_too(selection.names, read, bool(options.get("trust-remote-code"))):
                self._also_fetch(other)
            self.folder.preparing.unlink()

        fetch.run(snapshot, prepared)
        parts = (f"{megabytes(n)} {_WORDS[source]}" for source, n in fetch.bytes_from.items())
        title, seconds = f"{at.name} at commit {entry.commit[:12]}", time.monotonic() - self._began
        say(f"the weights of {title} are verified after {seconds:.1f} s: {', '.join(parts)}")

    def _look_up(self, model: HubModel) -> Manifest:
        """As for a compiled entry, it is repeated for as long as vLLM does not need the answer."""
        settings = self._context.settings
        look = partial(find, settings.store, model, not settings.is_prewarm)
        once = partial(within, ANSWER_SECONDS, "the look-up", look)
        return retrying(once, self.folder.unasked.exists, _PAUSE_SECONDS)

    def described(self) -> ModelWeights:
        unused = "vLLM did not ask for the agent's folder" if self.folder.unasked.exists() else ""
        if self.problem or unused or not self.fetch:
            return ModelWeights(self.model.name, message=self.problem or unused)
        commit, bytes_from = self.fetch.entry.commit, self.fetch.bytes_from
        if indirect := bytes_from.pop(SERVICE, 0):
            bytes_from["cache"] = bytes_from.get("cache", 0) + indirect
        return ModelWeights(
            self.model.name, commit, bytes_from, self._seconds, indirect, self._note
        )

    def give_back(self, may_push: bool) -> None:
        """What the cache lacked: all of it, or the chunks that it had damaged."""
        if may_push and not self._is_in_the_cache:
            for push in with_references([self._context.push(self.model)]):
                push.run()
        if self.fetch and not self.problem:
            self.fetch.sources.mend(self.fetch.read)
