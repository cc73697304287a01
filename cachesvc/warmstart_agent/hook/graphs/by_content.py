"""A compiled module's first call, where torch's caches hold its code."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from warmstart_agent.hook.graphs import below_the_tracer, module_paths, settings
from warmstart_agent.hook.session import current_graph, record, wait_while, workspace
from warmstart_agent.workspace.journal import GraphBegun, GraphDone, Unpublishable
from warmstart_core.util.errors import CacheError, Reason


class _Graph:
    def __init__(self, module: Any) -> None:
        self.began, self.tracing_seconds = time.monotonic(), 0.0
        self.identity = settings.identity_of(module)
        self.refusal: CacheError | None = None

    def note_traced(self, _: Any) -> None:
        self.tracing_seconds = self.tracing_seconds or time.monotonic() - self.began


def followed(module: Any, compiled: Callable[..., Any], reports: bool) -> Callable[..., Any]:
    settings.note_tag(module)
    pending = [weakref.ref(module)]

    def call(*args: Any, **kwargs: Any) -> Any:
        if not pending:
            return compiled(*args, **kwargs)
        return _first_call(pending.pop()(), lambda: compiled(*args, **kwargs), reports)

    return call


def _first_call(module: Any, call: Callable[[], Any], reports: bool) -> Any:
    wait_while(workspace.restoring.exists)  # a model may call a graph as it is built
    graph, before = _Graph(module), inductor_compiles() if reports else 0
    record(GraphBegun())
    if settings.freezes_weights(module):
        record(Unpublishable(settings.FROZEN))
    below_the_tracer.keep_apart()
    token = current_graph.set(graph)
    try:
        with module_paths.paused(), below_the_tracer.watching_a_compile():
            output = call()
    finally:
        current_graph.reset(token)
    with suppress(OSError):
        below_the_tracer.recorded()
    if reports:
        was_compiled, place = inductor_compiles() > before, graph.identity
        done = GraphDone(
            tag=place.tag,
            prefix=place.prefix,
            rank=place.rank,
            reason=Reason.NO_GRAPH if was_compiled else Reason.RESTORED,
            message=f"torch's caches lacked a part of {place}" if was_compiled else "",
            artifact="",
            seconds=time.monotonic() - graph.began,
            tracing_seconds=graph.tracing_seconds,
        )
        record(done)
    return output


def inductor_compiles() -> int:
    return len(torch._dynamo.utils.compilation_time_metrics.get("GraphLowering.run", ()))
