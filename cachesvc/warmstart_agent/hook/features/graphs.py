"""Giving each compiled module an artifact of its own. hook/graphs/ does the work."""

import functools
import inspect
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from warmstart_agent.engine.internals import GRAPH_ATTRIBUTES, GRAPH_SOURCE
from warmstart_agent.hook.features import content
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import current_graph, unsupported, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import ByContent, Unsupported

_ARTIFACTS = Feature(
    "giving each compiled module its artifact",
    GRAPH_ATTRIBUTES,
    GRAPH_SOURCE,
    fallback=content.turn_on,
    is_checked_later=True,
)
_RANKS = Feature(
    "noticing ranks that have no agent",
    {"vllm.distributed.parallel_state": "initialize_model_parallel"},
)
_RARE_FACTS = Feature(
    "checking the facts of iterators and custom operators",
    {"torch._dynamo.guards": "tuple_iterator_len normalize_range_iter"},
    {"torch._library.custom_ops": "_qualname"},
)
_ALL_REDUCE = Feature(
    "sharing graphs that fuse all-reduces",
    {"vllm.platforms": "current_platform"},
    {
        "vllm.compilation.passes.fusion.allreduce_rms_fusion": """AllReduceFusionPass
            allreduce_params supports_quant_fusion register_patterns dump_patterns
            get_fi_ar_workspace get_fi_ar_quant_workspace"""
    },
)
_ENCODERS = Feature(
    "loading an encoder that not every rank calls",
    {},
    {"vllm.compilation.wrapper": "_is_encoder"},
)
BY_SIGNATURE = (_ARTIFACTS, _RANKS, _RARE_FACTS, _ALL_REDUCE, _ENCODERS)


@_ARTIFACTS.patch
def _await_a_module(decorators: Any) -> None:
    """The rest waits until stock vLLM imports its compiler too, since that initialises CUDA."""
    if content.is_on():
        return
    from warmstart_agent.hook.graphs import module_paths

    module_paths.track()

    @wrap(decorators.TorchCompileWithNoGuardsWrapper, "__init__")
    def init(stock: Stock, module: Any, *args: Any, **kwargs: Any) -> None:
        def initialise(module: Any) -> None:
            with _own_dynamo_cache():
                stock(module, *args, **kwargs)

        if _redirect_graphs(decorators):
            from warmstart_agent.hook.graphs import first_call, settings

            try:
                settings.note_tag(module)
                module._compiled_callable = first_call.FirstCall(module, initialise)
                return
            except Exception as error:  # if it is vLLM's own, it comes again
                unsupported(error)
        stock(module, *args, **kwargs)


@functools.cache
def _redirect_graphs(decorators: Any) -> bool:
    with _ARTIFACTS.guarded():
        if _ARTIFACTS.is_supported():
            _patch_compiler(decorators)
            return True
    return False


def _patch_compiler(decorators: Any) -> None:
    from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
    from torch._dynamo.output_graph import OutputGraph
    from vllm.compilation.backends import VllmBackend

    from warmstart_agent.hook.graphs import graph as graphs
    from warmstart_agent.hook.graphs.first_call import FirstCall

    # vLLM calls this on whatever it loaded. Plain Inductor's function, which the CPU back end
    # saves, lacks it, so stock vLLM drops that function and traces again.
    if not hasattr(BundledAOTAutogradSerializableCallable, "finalize_loading"):
        BundledAOTAutogradSerializableCallable.finalize_loading = lambda *_: None

    @wrap(OutputGraph, "call_user_compiler")  # on both of vLLM's routes, tracing ends here
    def call_user_compiler(stock: Stock, output: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
        if graph := current_graph.get():
            graph.note_traced(gm)
        return stock(output, gm, *args, **kwargs)

    @wrap(VllmBackend, "__call__")
    def call(stock: Stock, backend: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            graphs.place_pieces(backend.compilation_config, graph)
        except Exception as error:
            unsupported(error)
        return stock(backend, graph, *args, **kwargs)

    @wrap(decorators, "_try_load_aot_compiled_fn")
    def try_load_aot_compiled_fn(stock: Stock, module: Any, stock_path: str) -> Any:
        # Wrapping the caller instead would cost every request a call, and Dynamo would trace it.
        caller = sys._getframe(2).f_locals
        first_call = getattr(module, "_compiled_callable", None)
        loaded = None
        if isinstance(first_call, FirstCall) and first_call.is_for(module):
            loaded = first_call.load(stock, caller.get("args"), caller.get("kwargs"))
        # Nothing is ever saved at vLLM's own path; trying it keeps VLLM_FORCE_AOT_LOAD's error.
        return loaded or stock(module, stock_path)


def _own_dynamo_cache() -> AbstractContextManager[object]:
    """Without vLLM's bytecode hook, Dynamo runs one instance's code for all of its class."""
    from unittest.mock import patch

    import torch
    from vllm import envs

    options = inspect.signature(torch.compile).parameters
    if envs.VLLM_USE_BYTECODE_HOOK or "isolate_recompiles" not in options:
        return nullcontext()
    return patch.object(torch, "compile", functools.partial(torch.compile, isolate_recompiles=True))


@_RANKS.patch
def _sign_in(parallel_state: Any) -> None:
    """The ranks meet in there, so afterwards each knows which of the others have the hook."""

    @wrap(parallel_state, "initialize_model_parallel")
    def initialize_model_parallel(stock: Stock, *args: Any, **kwargs: Any) -> Any:
        with _RANKS.guarded():
            from warmstart_agent.hook.graphs import ranks

            if not workspace.journal.events(Unsupported, ByContent):
                ranks.sign_in()
        return stock(*args, **kwargs)
