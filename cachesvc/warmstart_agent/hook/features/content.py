"""Reuse by content: vLLM traces each graph, and torch finds its code in caches that entries carry.

That needs no private name. The hook only keeps apart what plugins' variables shape, and reports.
"""

import functools
import inspect
import os
import sys
from typing import Any

from warmstart_agent.engine.internals import variables_by_content
from warmstart_agent.hook.features.base import Feature, module_source
from warmstart_agent.hook.session import current_graph, record, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import ByContent, Unsupported

_REPORTING = Feature(
    "saying which graphs were compiled",
    {
        "torch._dynamo.output_graph": "OutputGraph.call_user_compiler",
        "torch._dynamo.utils": "compilation_time_metrics",
    },
)


def is_on() -> bool:
    return bool(workspace.journal.events(ByContent))


def turn_on(why: str) -> None:
    """For what only an import shows. The agent has done this if the sources show it."""
    if not (variables := variables_by_content(os.environ, module_source)):
        record(Unsupported(f"this vLLM is not recognised: {why}"))
        return
    os.environ.update(variables)
    record(ByContent(why))
    follow_graphs()


def follow_graphs() -> None:
    if is_on() and "torch" in sys.modules:
        _wrap_compile()


@functools.cache
def _wrap_compile() -> None:
    import torch

    from warmstart_agent.hook.graphs import module_paths

    module_paths.track()
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters

    @wrap(torch, "compile")
    def compile(stock: Stock, /, *args: Any, **kwargs: Any) -> Any:
        module = getattr(args[0], "__self__", None) if args else None
        if not (isinstance(module, torch.nn.Module) and hasattr(module, "vllm_config")):
            return stock(*args, **kwargs)
        from warmstart_agent.hook.graphs.by_content import followed

        # Without vLLM's bytecode hook, Dynamo runs one instance's code for all of its class.
        if can_isolate and os.environ.get("VLLM_USE_BYTECODE_HOOK") == "0":
            kwargs["isolate_recompiles"] = True
        return followed(module, stock(*args, **kwargs), _can_report())


@functools.cache
def _can_report() -> bool:
    if not _REPORTING.is_supported():
        return False
    from torch._dynamo.output_graph import OutputGraph

    @wrap(OutputGraph, "call_user_compiler")
    def call_user_compiler(stock: Stock, output: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
        if graph := current_graph.get():
            graph.note_traced(gm)
        return stock(output, gm, *args, **kwargs)

    return True
