"""Following vLLM's workers. A step that has moved counts towards the step around it."""

import time
from functools import cache, partial
from typing import Any

from warmstart_agent.engine.entry_points import WORKER
from warmstart_agent.engine.internals import WORKERS
from warmstart_agent.hook import modules, variables
from warmstart_agent.hook.features import restore_wait, weights
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import IS_PROGRAM, ask_for_graph, record, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import (
    EngineKnown,
    GraphsCaptured,
    MemoryProfiled,
    WarmedUp,
    WeightsBegun,
    WeightsLoaded,
    WorkerStep,
)
from warmstart_core.util.redaction import redacted

_STEPS = {
    "determine_available_memory": MemoryProfiled,
    "compile_or_warm_up_model": WarmedUp,
    "profile_cudagraph_memory": GraphsCaptured,
    "capture_model": GraphsCaptured,
}
_TIMING = Feature(
    "timing the phases",
    {WORKER: "Worker.determine_available_memory Worker.compile_or_warm_up_model"},
)
_SHARING = Feature(
    "finding the entry of another launch key",
    {},
    {WORKER: "vllm_config"},
)


@Feature("following the workers", WORKERS, is_required=True).patch
def _follow_workers(module: Any) -> None:
    @wrap(module.Worker, "load_model")
    def load_model(stock: Stock, worker: Any, *args: Any, **kwargs: Any) -> Any:
        record(WeightsBegun())
        signature = _announce(worker)
        ask_for_graph(signature)
        restore_wait.before_loading()
        weights.before_loading()
        result = _timed(WeightsLoaded, stock, worker, *args, **kwargs)
        weights.wait_for_all()
        restore_wait.for_kernels()
        ask_for_graph(signature)  # the search may have begun only now, or an entry have come late
        with _TIMING.guarded():  # each platform has classes of its own
            _time_steps(worker.__class__)
            _time_steps(worker.model_runner.__class__)
        return result


def _announce(worker: Any) -> str:
    """The engine's signature, or a word that only waits for the agent's answers."""
    modules.note()
    with _SHARING.guarded():
        if config := getattr(worker, "vllm_config", None):
            from warmstart_agent.hook.graphs import settings

            signature, model = settings.engine_signature(config), str(config.model_config.model)
            record(EngineKnown(signature, redacted(weights.model_in(model) or model)))
            return signature
    return "weights"


@cache
def _time_steps(owner: Any) -> None:
    for name, event in _STEPS.items():
        if hasattr(owner, name):
            wrap(owner, name)(partial(_timed, event))


def _timed(event: type[WorkerStep], step: Stock, /, *args: Any, **kwargs: Any) -> Any:
    began = time.monotonic()
    result = step(*args, **kwargs)
    workspace.note_unready()
    modules.note()
    if event is WarmedUp and not IS_PROGRAM:  # which may build another engine
        variables.watch(False)
    record(event(time.monotonic() - began))
    return result
