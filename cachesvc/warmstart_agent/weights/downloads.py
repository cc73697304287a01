"""`--weights cache`: fetching a command's hub models beside vLLM, and filling the cache."""

import io
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.hub_models import (
    HubModel,
    hub_models,
    load_format,
    opens_shards_in_turn,
    why_not_from_a_folder,
)
from warmstart_agent.settings import Settings
from warmstart_agent.weights.fetch import Fetch
from warmstart_agent.weights.folders import ROOT_VARIABLE, STREAM_VARIABLE, ModelFolder
from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.lookup import find
from warmstart_agent.weights.push import Push
from warmstart_agent.weights.sources import Sources
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.report import ModelWeights
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import Task, within
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import megabytes, say
from warmstart_core.util.retry import retrying

_PAUSE_SECONDS = 0.5
_WORDS = {"cache": "from the cache", "disk": "from this disk", "hub": "from the hub"}


def wanted_models(settings: Settings, command: ServeCommand) -> list[HubModel]:
    if settings.weights != "cache":
        return []
    if why := why_not_from_a_folder(command):
        say(f"the weights are left to vLLM, as {why}")
        return []
    models = hub_models(command)
    return [replace(one, revision=settings.commits.get(one.name, one.revision)) for one in models]


def push_of(settings: Settings, command: ServeCommand, model: HubModel) -> Push:
    options, place = command.options, (settings.store, settings.namespace)
    hub, patience = Hub(options.get("hf-token")), 2 * settings.transfer_timeout
    return Push(*place, hub, model, patience, options.get("download-dir"), not settings.is_prewarm)


class _Download:
    """Of one model. Its task is the only writer."""

    def __init__(
        self, settings: Settings, command: ServeCommand, model: HubModel, folder: ModelFolder
    ) -> None:
        self._settings, self._command, self.model, self.folder = settings, command, model, folder
        self.fetch: Fetch | None = None
        self.problem, self._is_in_the_cache, self._seconds = "", False, 0.0

    def run(self, directory: Path) -> None:
        began = time.monotonic()
        failure = f"the download of {self.model.name} was stopped"
        try:
            self._run(directory)
            self._seconds, failure = round(time.monotonic() - began, 2), ""
        except Exception as error:
            where = f"cannot keep them in {directory}: " if isinstance(error, OSError) else ""
            self.problem = where + cause(error)
            is_early = self.folder.preparing.exists()
            ending = "are left to vLLM" if is_early else "did not come"
            say(failure := f"the weights of {self.model.name} {ending}: {self.problem}")
        finally:
            self.folder.end(failure)

    def _run(self, directory: Path) -> None:
        began, entry = time.monotonic(), self._look_up()
        self._is_in_the_cache = True
        if entry.has_other_format and load_format(self._command) not in ("auto", "mistral"):
            raise CacheError(Reason.NO_ENTRY, "the cache has them only in Mistral's format")
        hub, patience = Hub(self._command.options.get("hf-token")), self._settings.transfer_timeout
        self.fetch = Fetch(entry, Sources(self._settings.store, entry, hub, patience), directory)
        self.fetch.run(self.folder.make_snapshot(entry.commit), self.folder.preparing.unlink)
        parts = (f"{megabytes(n)} {_WORDS[source]}" for source, n in self.fetch.bytes_from.items())
        title, seconds = (
            f"{self.model.name} at commit {entry.commit[:12]}",
            time.monotonic() - began,
        )
        say(f"the weights of {title} are verified after {seconds:.1f} s: {', '.join(parts)}")

    def _look_up(self) -> Manifest:
        """As for a compiled entry, it is repeated for as long as vLLM does not need the answer."""
        look = partial(find, self._settings.store, self.model, not self._settings.is_prewarm)
        once = partial(within, ANSWER_SECONDS, "the look-up", look)
        return retrying(once, self.folder.unasked.exists, _PAUSE_SECONDS)

    def described(self) -> ModelWeights:
        unused = "vLLM did not ask for the agent's folder" if self.folder.unasked.exists() else ""
        if self.problem or unused or not self.fetch:
            return ModelWeights(self.model.name, message=self.problem or unused)
        commit, bytes_from = self.fetch.entry.commit, self.fetch.bytes_from
        return ModelWeights(self.model.name, commit, bytes_from, self._seconds)

    def give_back(self, may_push: bool) -> None:
        """What the cache lacked: all of it, or the chunks that it had damaged."""
        if may_push and not self._is_in_the_cache:
            push_of(self._settings, self._command, self.model).run()
        if (fetch := self.fetch) and not self.problem and (damaged := set(fetch.sources.damaged)):
            for chunk in damaged:
                content = io.BytesIO(fetch.read(chunk))
                self._settings.store.put_blob(fetch.entry.id, chunk.sha256, content, chunk.size)
            say(f"mended {megabytes(sum(c.size for c in damaged))} of entry {fetch.entry.id}")


class Weights:
    """Of one launch, through all of its attempts. With no downloads, it changes nothing."""

    def __init__(self, root: Path = Path(), can_stream: bool = False) -> None:
        self._root, self._can_stream = root, can_stream
        self.downloads: list[_Download] = []
        self.tasks: list[Task[None]] = []

    def variables(self, may_stream: bool) -> dict[str, str]:
        stream = {STREAM_VARIABLE: "1"} if may_stream and self._can_stream else {}
        return {ROOT_VARIABLE: str(self._root), **stream} if self.downloads else {}

    @property
    def were_streamed(self) -> bool:
        return self._can_stream and any(one.folder.snapshot for one in self.downloads)

    @property
    def have_failed(self) -> bool:
        """When vLLM was already counting on them."""
        return any(one.problem and one.folder.snapshot for one in self.downloads)

    @property
    def are_coming(self) -> bool:
        return any(one.folder.fetching.exists() for one in self.downloads)

    def folders(self) -> Mapping[str, Path]:
        return {one.model.name: path for one in self.downloads if (path := one.folder.snapshot)}

    def described(self) -> list[ModelWeights]:
        return [one.described() for one in self.downloads]

    def cancel(self) -> None:
        for task in self.tasks:
            task.cancel()

    def begin_to_give_back(self) -> None:
        self.tasks.append(Task(self.give_back))

    def give_back(self, may_push: bool = True) -> None:
        for one in self.downloads:
            try:
                one.give_back(may_push)
            except (CacheError, OSError) as error:
                say(f"the weights of {one.model.name} were not published: {cause(error)}")


@contextmanager
def fetching(
    settings: Settings, command: ServeCommand, models: list[HubModel], slot: Path
) -> Iterator[Weights]:
    root, directory = slot / "models", settings.weights_dir or slot.with_name("weights")
    weights = Weights(root, opens_shards_in_turn(command))
    shutil.rmtree(root, ignore_errors=True)
    try:
        for model in models:
            (folder := ModelFolder.of(root, model.name)).begin()
            weights.downloads.append(_Download(settings, command, model, folder))
    except OSError as error:
        say(f"the weights are left to vLLM: cannot write to {root}: {cause(error)}")
        weights.downloads = []
    weights.tasks = [Task(partial(one.run, directory)) for one in weights.downloads]
    try:
        yield weights
    finally:
        weights.cancel()
