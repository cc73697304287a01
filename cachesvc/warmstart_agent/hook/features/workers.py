"""Following vLLM's workers. A step that has moved counts towards the step around it."""

import time
from functools import cache, partial
from typing import Any

from warmstart_agent.engine.entry_points import WORKER
from warmstart_agent.hook import variables
from warmstart_agent.hook.features import restore_wait, weights
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import IS_PROGRAM, ask_for_graph, record, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import (
    GraphsCaptured,
    MemoryProfiled,
    WarmedUp,
    WeightsBegun,
    WeightsLoaded,
    WorkerStep,
)

_STEPS = {
    "determine_available_memory": MemoryProfiled,
    "compile_or_warm_up_model": WarmedUp,
    "profile_cudagraph_memory": GraphsCaptured,
    "capture_model": GraphsCaptured,
}
_TIMING = Feature(
    "timing the phases",
    {WORKER: "Worker.determine_available_memory Worker.compile_or_warm_up_model"},
    {"vllm.v1.worker.gpu.model_runner": "profile_cudagraph_memory capture_model"},
)


@Feature("following the workers", {WORKER: "Worker.load_model"}, is_required=True).patch
def _follow_workers(module: Any) -> None:
    @wrap(module.Worker, "load_model")
    def load_model(stock: Stock, worker: Any, *args: Any, **kwargs: Any) -> Any:
        record(WeightsBegun())
        restore_wait.before_loading()
        weights.before_loading()
        result = _timed(WeightsLoaded, stock, worker, *args, **kwargs)
        weights.wait_for_all()
        restore_wait.for_kernels()
        ask_for_graph("weights")  # an entry that came late may be on its way
        with _TIMING.guarded():  # each platform has classes of its own
            _time_steps(worker.__class__)
            _time_steps(worker.model_runner.__class__)
        return result


@cache
def _time_steps(owner: Any) -> None:
    for name, event in _STEPS.items():
        if hasattr(owner, name):
            wrap(owner, name)(partial(_timed, event))


def _timed(event: type[WorkerStep], step: Stock, /, *args: Any, **kwargs: Any) -> Any:
    began = time.monotonic()
    result = step(*args, **kwargs)
    workspace.note_unready()
    if event is WarmedUp and not IS_PROGRAM:  # which may build another engine
        variables.watch(False)
    record(event(time.monotonic() - began))
    return result
