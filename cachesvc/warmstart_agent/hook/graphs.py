"""A compiled module's first call: load its own artifact, or compile and save one.

vLLM has two ways. Ahead of time, it saves the whole function and traces no more, so we check the
facts that the trace relied on. Otherwise it traces at every start, and the trace names the pieces.
"""

import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from torch._dynamo.utils import counters

from warmstart_agent.artifacts import Artifact
from warmstart_agent.digests import digest
from warmstart_agent.errors import CacheError, Reason
from warmstart_agent.files import write_json
from warmstart_agent.hook import facts, ranks, selection, session, signature
from warmstart_agent.hook.session import workspace

_PIECEWISE = 3  # CompilationMode.VLLM_COMPILE

_current: ContextVar["_Graph | None"] = ContextVar("warmstart_graph", default=None)


class _Graph:
    """One module's way to an artifact. No fault of ours may stop vLLM from compiling it."""

    def __init__(self, module: Any, args: Any, kwargs: Any, *, traced: bool) -> None:
        self.began = time.monotonic()
        self.traced = traced
        self.compilation_config = getattr(module, "compilation_config", None)
        self.identity = signature.identity_of(module)
        self.start_afresh()
        self.refusal: CacheError | None = None
        self.shareable = True
        self.check_seconds = self.tracing_seconds = 0.0
        self.signature: signature.Signature = {}
        self.scope: dict[str, Any] | None = None
        workspace.record("graph-begun")
        with self.guarded():
            if signature.freezes_weights(module):
                message = "Inductor's freezing folds weights into what it compiles"
                workspace.record("freezing", message=message)
                raise ValueError(message)
            self.signature = signature.signature_of(module, self.identity, args, kwargs)
            self.signature["trace"] = None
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
        self.shareable = False
        self.refusal = CacheError(
            Reason.UNSHAREABLE, f"the graph of {self.identity} cannot be shared: {why}"
        )

    def choose(self) -> bool:
        """Take a restored artifact, if every rank has one."""
        chosen = None
        try:
            if self.shareable:
                chosen = selection.select(self.identity, self.signature, self.scope)
        except CacheError as refusal:
            self.refusal = refusal
        except Exception as error:
            message = f"the record of {self.identity} is unreadable: {error!r}"
            self.refusal = CacheError(Reason.CORRUPT_ENTRY, message)
        self.check_seconds = time.monotonic() - self.began
        if self.agree(chosen is not None) and chosen:
            self.artifact = chosen
        return self.refusal is None

    def agree(self, vote: bool) -> bool:
        agreed = False
        with self.guarded():
            agreed = ranks.all_agree(f"{self.identity.tag}/{self.identity.prefix}", vote)
        if not agreed:
            message = f"another rank could not load its graph for {self.identity.prefix!r}"
            self.refusal = self.refusal or CacheError(Reason.RANKS_DISAGREE, message)
        return agreed

    @contextmanager
    def active(self) -> Iterator[None]:
        # vLLM moves Inductor's cache under a hash of its own, which harmless settings change.
        os.environ.update(workspace.variables())
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            os.environ.update(workspace.variables())

    def finish(self) -> None:
        refusal = self.refusal
        workspace.record(
            "graph",
            tag=self.identity.tag,
            prefix=self.identity.prefix,
            rank=self.identity.rank,
            source="compiled" if refusal else "cache",
            reason=refusal.reason if refusal else Reason.RESTORED,
            message=str(refusal or ""),
            artifact=self.artifact.name,
            at=(now := time.monotonic()),
            seconds=now - self.began,
            tracing_seconds=self.tracing_seconds,
            check_seconds=self.check_seconds,
        )


class FirstCall:
    """Stands in for a module's compiled callable until first used: later calls cost nothing."""

    def __init__(self, module: Any, stock: Any) -> None:
        self._module, self._stock = weakref.ref(module), stock
        self._graph: _Graph | None = None

    def is_for(self, module: Any) -> bool:
        """False for a copy of the module, which shares this object."""
        return self._module() is module

    def load(self, stock_load: Callable[[Any, str], Any], args: Any, kwargs: Any) -> Any:
        module: Any = self._module()
        if module.compilation_config.backend == "eager":  # vLLM then traces, and saves nothing
            return None
        graph = self._graph = _Graph(module, args, kwargs, traced=False)
        if not graph.choose():
            return None
        with graph.active():
            loaded = stock_load(module, str(graph.artifact.function))
        if loaded is None:
            message = f"vLLM could not load the graph of {graph.identity}; its log says why"
            graph.refusal = CacheError(Reason.LOAD_FAILED, message)
        if not graph.agree(loaded is not None):
            graph.start_afresh()
            return None
        self._step_aside()
        graph.finish()
        return loaded

    def aot_compile(self, inputs: tuple[Any, Any]) -> Any:
        module, graph = self._step_aside()
        if graph is None:
            graph = _Graph(module, *inputs, traced=False)
            graph.keep_private("vLLM did not try to load it")
        module._aot_cache_dir = str(graph.artifact.folder)
        module._aot_compilation_path = str(graph.artifact.function)
        with graph.active(), ExitStack() as stack:
            recording = None
            if graph.scope:
                with graph.guarded():
                    recording = stack.enter_context(
                        facts.recording(graph.scope, module.forward.__code__)
                    )
            compiled = self._stock.aot_compile(inputs)
        with graph.guarded():
            if recording and recording.problem:
                raise ValueError(recording.problem)
            if recording and graph.shareable:
                found = {**(recording.facts or {}), "files": facts.traced_files(compiled)}
                write_json(graph.artifact.facts, found, indent=None)
                graph.artifact.seal(graph.signature)
        graph.finish()
        return compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module, _ = self._step_aside()
        graph = _Graph(module, args, kwargs, traced=True)
        compiled_before = _inductor_compiles()
        with graph.active():
            output = self._stock(*args, **kwargs)
        if graph.refusal is None and _inductor_compiles() > compiled_before:
            message = f"Inductor's cache lacked a part of {graph.identity}"
            graph.refusal = CacheError(Reason.NO_GRAPH, message)
        with graph.guarded():
            if graph.refusal and graph.shareable and graph.signature["trace"]:
                graph.artifact.seal(graph.signature)
        graph.finish()
        return output

    def _step_aside(self) -> tuple[Any, _Graph | None]:
        module: Any = self._module()
        module._compiled_callable = self._stock
        graph, self._graph = self._graph, None
        return module, graph


def place_pieces(compilation_config: Any, traced_graph: Any) -> None:
    """vLLM files pieces by index, in one folder for all modules. Each artifact gets its own."""
    graph = _current.get()
    if graph is None:
        session.unsupported(LookupError("it compiles pieces outside a module's first call"))
        compilation_config.cache_dir = str(workspace.staging / os.urandom(8).hex())
        return
    if graph.traced:
        with graph.guarded():
            trace = signature.trace_digest(traced_graph, compilation_config.traced_files)
            graph.signature["trace"] = trace
        graph.choose()
    compilation_config.cache_dir = str(graph.artifact.pieces)


def note_traced(traced_graph: Any) -> None:
    graph = _current.get()
    if graph is None or graph.tracing_seconds:
        return
    graph.tracing_seconds = time.monotonic() - graph.began
    if graph.traced and graph.shareable:
        with suppress(Exception):  # it only saves a compile
            _ask_for_kernels(graph, traced_graph)


def _ask_for_kernels(graph: _Graph, traced_graph: Any) -> None:
    """Without pieces, the signature only finds an entry: Inductor's own keys say what fits."""
    config: Any = graph.compilation_config
    if config.mode != _PIECEWISE:
        graph.signature["trace"] = signature.trace_digest(traced_graph, config.traced_files)
        session.ask_for_graph(digest(graph.signature))


def compiling_afresh() -> bool:
    graph = _current.get()
    return graph is not None and graph.refusal is not None


def _inductor_compiles() -> int:
    return sum(counters["inductor"][f"fxgraph_cache_{result}"] for result in ("miss", "bypass"))
