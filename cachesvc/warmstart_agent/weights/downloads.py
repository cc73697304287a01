"""`--weights cache`: fetching a command's hub models beside vLLM, and filling the cache."""

import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.hub_models import (
    HubModel,
    hub_models,
    opens_shards_in_turn,
    why_not_from_a_folder,
)
from warmstart_agent.engine.internals import Source
from warmstart_agent.settings import Settings
from warmstart_agent.weights.directory import Directory
from warmstart_agent.weights.download import Context, Download
from warmstart_agent.weights.folders import ROOT_VARIABLE, STREAM_VARIABLE, ModelFolder
from warmstart_agent.weights.selection import Loading
from warmstart_core.formats.report import ModelWeights
from warmstart_core.util.deadline import Task, checkpoint
from warmstart_core.util.errors import CacheError, cause
from warmstart_core.util.log import say

_LOOK_SECONDS = 0.02


def wanted_models(settings: Settings, command: ServeCommand) -> list[HubModel]:
    if settings.weights != "cache":
        return []
    if why := why_not_from_a_folder(command):
        say(f"the weights are left to vLLM, as {why}")
        return []
    models = hub_models(command)
    return [replace(one, revision=settings.commits.get(one.name, one.revision)) for one in models]


def context_of(settings: Settings, command: ServeCommand, source: Source, slot: Path) -> Context:
    loader = source("vllm.model_executor.model_loader.default_loader")
    prefers_mistrals = not loader or "list_filtered_repo_files" in loader  # as 0.11 does not
    place = settings.weights_dir or slot.with_name("weights")
    directory = Directory(place, is_ours=not settings.weights_dir)
    return Context(settings, command, Loading.of(command, prefers_mistrals), directory)


class Weights:
    """Of one launch, through all of its attempts. With no downloads, it changes nothing."""

    def __init__(self, root: Path = Path(), context: Context | None = None) -> None:
        self._root, self._context, self._adding = root, context, threading.RLock()
        self._can_stream = bool(context and opens_shards_in_turn(context.command))
        self.downloads: list[Download] = []
        self.tasks: list[Task[None]] = []

    def add(self, *models: HubModel) -> None:
        """Raises OSError. All are known before any begins, so none cleans away another's files."""
        assert self._context
        with self._adding:
            new, known = [], {one.model.name for one in self.downloads}
            for model in (one for one in models if one.name not in known):
                (folder := ModelFolder.of(self._root, model.name)).begin()
                commit = self._context.settings.commits.get(model.name, model.revision)
                pinned = replace(model, revision=commit)
                new.append(Download(self._context, pinned, folder, self.add, self._make_room))
            self.downloads = self.downloads + new
            self.tasks += [Task(one.run) for one in new]

    def _make_room(self) -> None:
        while not all(one.has_chosen for one in self.downloads):
            time.sleep(_LOOK_SECONDS)
            checkpoint()
        if self._context:
            self._context.directory.clean()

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

    def discard(self) -> None:
        """Before stock vLLM, whose own download needs the room."""
        self.cancel()
        for one in self.downloads:
            one.release()
        if self.downloads:
            self._make_room()

    def begin_to_give_back(self) -> None:
        self.tasks.append(Task(self.give_back))

    def give_back(self, may_push: bool = True) -> None:
        for one in self.downloads:
            try:
                one.give_back(may_push)
            except (CacheError, OSError) as error:
                say(f"the weights of {one.model.name} were not published: {cause(error)}")


@contextmanager
def fetching(context: Context, models: list[HubModel], slot: Path) -> Iterator[Weights]:
    weights = Weights(root := slot / "models", context)
    shutil.rmtree(root, ignore_errors=True)
    try:
        weights.add(*models)
    except OSError as error:
        say(f"the weights are left to vLLM: cannot write to {root}: {cause(error)}")
        context.directory.clean()
    try:
        yield weights
    finally:
        weights.cancel()
