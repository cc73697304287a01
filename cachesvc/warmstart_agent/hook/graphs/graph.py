"""One compiled module's way to an artifact, and what vLLM's back end asks about it meanwhile."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from vllm import envs

from warmstart_agent.hook import session, variables
from warmstart_agent.hook.graphs import (
    below_the_tracer,
    facts,
    module_paths,
    ranks,
    selection,
    settings,
    signature,
)
from warmstart_agent.hook.session import current_graph, record, workspace
from warmstart_agent.workspace.artifacts import Artifact
from warmstart_agent.workspace.journal import GraphBegun, GraphDone, Unpublishable
from warmstart_agent.workspace.kinds import INDUCTOR, TRITON
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason

_PIECEWISE = 3  # CompilationMode.VLLM_COMPILE


class Graph:
    """No fault of ours may stop vLLM from compiling it."""

    def __init__(self, module: Any, args: Any, kwargs: Any, *, traced: bool) -> None:
        self.began = time.monotonic()
        # Not every rank calls an encoder, and compiling one has no collective step of its own.
        self.traced, self.votes = traced, not getattr(module, "_is_encoder", False)
        self.compilation_config: Any = getattr(module, "compilation_config", None)
        self.identity = settings.identity_of(module)
        self.start_afresh()
        self.refusal: CacheError | None = None
        self.shareable = True
        self.tracing_seconds = 0.0
        self.forms: list[signature.Signature] = []  # of its signature; it is saved under the first
        self.scope: dict[str, Any] | None = None
        record(GraphBegun())
        if envs.VLLM_DISABLE_COMPILE_CACHE:
            self.shareable = False
            self.refusal = CacheError(Reason.DISABLED, "VLLM_DISABLE_COMPILE_CACHE is set")
            return
        with self.guarded():
            below_the_tracer.keep_apart()
            if settings.freezes_weights(module):
                record(Unpublishable(settings.FROZEN))
                raise ValueError(settings.FROZEN)
            self.forms = signature.signatures_of(module, self.identity, args, kwargs)
            self.scope = None if traced else facts.scope_of(module, args, kwargs)

    def start_afresh(self) -> None:
        self.artifact = Artifact.new(workspace.graphs, self.identity)
        selection.own.add(self.artifact.name)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.keep_private(str(error) or type(error).__name__)

    def keep_private(self, why: str) -> None:
        if envs.VLLM_DISABLE_COMPILE_CACHE:
            return
        self.shareable = False
        self.refusal = CacheError(
            Reason.UNSHAREABLE, f"the graph of {self.identity} cannot be shared: {why}"
        )

    def choose(self) -> selection.Choice | None:
        """Take an artifact that is there already, if every rank has one."""
        choice = None
        try:
            if self.shareable:
                with module_paths.paused(), variables.watching(False):
                    choice = selection.select(self.identity, self.forms, self.scope)
        except CacheError as refusal:
            self.refusal = refusal
        except Exception as error:
            message = f"the record of {self.identity} is unreadable: {error!r}"
            self.refusal = CacheError(Reason.CORRUPT_ENTRY, message)
        with self.guarded():
            below_the_tracer.keep_apart()  # an entry may have come by the signature
        if not self.agree(choice is not None) or choice is None:
            return None
        self.artifact = choice.artifact
        return choice

    def agree(self, vote: bool) -> bool:
        agreed = vote and not self.votes
        message = f"another rank could not load its graph for {self.identity.prefix!r}"
        if self.votes:
            with self.guarded():
                if ranks.lacks_a_voter():
                    vote, message = False, "another rank has no agent, and must compile"
                agreed = ranks.all_agree(f"{self.identity.tag}/{self.identity.prefix}", vote)
        if not agreed:
            self.refusal = self.refusal or CacheError(Reason.RANKS_DISAGREE, message)
        return agreed

    def note_trace(self, traced_graph: Any, traced_files: Any) -> None:
        trace = signature.trace_digest(traced_graph, traced_files)
        for form in self.forms:
            form["trace"] = trace

    def note_traced(self, traced_graph: Any) -> None:
        if self.tracing_seconds:
            return
        below_the_tracer.end_of_tracing()
        self.tracing_seconds = time.monotonic() - self.began
        if self.traced and self.shareable:
            with suppress(Exception):  # it only saves a compile
                _ask_for_kernels(self, traced_graph)

    @contextmanager
    def active(self) -> Iterator[None]:
        _restore_folders()
        token = current_graph.set(self)
        try:
            with module_paths.paused(), below_the_tracer.compiling():
                yield
        finally:
            current_graph.reset(token)
            _restore_folders()

    def seal(self) -> None:
        form = self.forms[0]
        more = {"digest": digest(form), "variables": below_the_tracer.recorded()}
        self.artifact.seal(signature.shown(form, only=os.environ), **more)

    def finish(self) -> None:
        if refusal := self.refusal:  # Inductor's cache is carried, whatever becomes of the graph
            with suppress(OSError):
                below_the_tracer.recorded()
        done = GraphDone(
            tag=self.identity.tag,
            prefix=self.identity.prefix,
            rank=self.identity.rank,
            reason=refusal.reason if refusal else Reason.RESTORED,
            message=str(refusal or ""),
            artifact=self.artifact.name,
            seconds=time.monotonic() - self.began,
            tracing_seconds=self.tracing_seconds,
        )
        record(done)


def _restore_folders() -> None:
    """vLLM moves these caches under a hash of its own, which harmless settings change."""
    os.environ.update(workspace.variables(INDUCTOR, TRITON))


def place_pieces(compilation_config: Any, traced_graph: Any) -> None:
    """vLLM files pieces by index, in one folder for all modules. Each artifact gets its own."""
    graph: Graph | None = current_graph.get()
    if graph is None:
        session.unsupported(LookupError("it compiles pieces outside a module's first call"))
        compilation_config.cache_dir = str(workspace.staging / os.urandom(8).hex())
        return
    if graph.traced:
        with graph.guarded():
            graph.note_trace(traced_graph, compilation_config.traced_files)
        graph.choose()
    compilation_config.cache_dir = str(graph.artifact.pieces)


def _ask_for_kernels(graph: Graph, traced_graph: Any) -> None:
    """Without pieces, the signature only finds an entry: Inductor's own keys say what fits."""
    config = graph.compilation_config
    if config.mode != _PIECEWISE:
        graph.note_trace(traced_graph, config.traced_files)
        selection.ask_for(graph.forms)
        below_the_tracer.keep_apart()
