"""Timing vLLM's steps for the report. One that has moved counts towards the step around it."""

import functools
import time
from collections.abc import Callable
from typing import Any

from warmstart_agent.hook import variables
from warmstart_agent.hook.session import IS_PROGRAM, record, workspace
from warmstart_agent.workspace.journal import GraphsCaptured, MemoryProfiled, WarmedUp, WorkerStep

_OF_THE_WORKER = {
    "determine_available_memory": MemoryProfiled,
    "compile_or_warm_up_model": WarmedUp,
}
_OF_THE_RUNNER = {"profile_cudagraph_memory": GraphsCaptured, "capture_model": GraphsCaptured}

_timed_classes: set[type] = set()


def timed(event: type[WorkerStep], step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def run(*args: Any, **kwargs: Any) -> Any:
        began = time.monotonic()
        result = step(*args, **kwargs)
        workspace.note_unready()
        if event is WarmedUp and not IS_PROGRAM:  # which may build another engine
            variables.watch(False)
        record(event(time.monotonic() - began))
        return result

    return run


def time_what_follows(worker: Any) -> None:
    """Each platform has classes of its own, so they are taken from the worker."""
    runner = getattr(worker, "model_runner", None)
    for owner, steps in ((type(worker), _OF_THE_WORKER), (type(runner), _OF_THE_RUNNER)):
        if owner not in _timed_classes:
            _timed_classes.add(owner)
            for name, event in steps.items():
                if hasattr(owner, name):
                    setattr(owner, name, timed(event, getattr(owner, name)))


def at_end_of_tracing(note: Callable[[Any], None]) -> None:
    """On both of vLLM's paths, Dynamo hands its graph over here."""
    from torch._dynamo.output_graph import OutputGraph

    stock = OutputGraph.call_user_compiler

    @functools.wraps(stock)
    def call_user_compiler(output: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
        note(gm)
        return stock(output, gm, *args, **kwargs)

    OutputGraph.call_user_compiler = call_user_compiler
