"""Giving each compiled module an artifact of its own. hook/graphs/ does the work."""

import functools
import inspect
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import unsupported, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import Unsupported

_ARTIFACTS = Feature(
    "giving each compiled module its artifact",
    {
        "vllm.compilation.decorators": "_try_load_aot_compiled_fn",
        "vllm.compilation.wrapper": """TorchCompileWithNoGuardsWrapper.cleanup
            TorchCompileWithNoGuardsWrapper.original_code_object""",
        "vllm.compilation.backends": "VllmBackend",
        "vllm.compilation.compiler_interface": "get_inductor_factors",
        "vllm.config": "set_current_vllm_config",
        "vllm.envs": "compile_factors environment_variables VLLM_USE_BYTECODE_HOOK "
        "VLLM_DISABLE_COMPILE_CACHE",
        "vllm.sequence": "IntermediateTensors",
        "torch": """_C.DisableTorchFunction _C._dispatch_keys _C.DispatchKeySet
            _C._autograd._top_saved_tensors_default_hooks _C._dynamo.guards.GlobalStateGuard
            _C._functorch.get_interpreter_stack _library.custom_ops.CustomOpDef
            _ops.OperatorBase _ops.OpOverloadPacket autograd.forward_ad._current_level
            overrides._get_current_function_mode_stack""",
        "torch._dynamo.aot_compile_types": "BundledAOTAutogradSerializableCallable",
        "torch._dynamo.guards": "CheckFunctionManager _get_closure_vars match_on_id_for_tensor",
        "torch._dynamo.trace_rules": "_lazy_module_init",
        "torch._dynamo.output_graph": "OutputGraph.call_user_compiler",
        "torch._dynamo.utils": "compilation_time_metrics run_node",
        "torch._dynamo.variables.functions": "invoke_and_store_as_constant",
        "torch._inductor.config": "freezing",
        "torch._subclasses.fake_tensor": "unset_fake_temporarily",
        "torch.distributed.distributed_c10d": "_get_default_store",
        "torch.fx.experimental.symbolic_shapes": "SYMPY_INTERP",
        "torch.fx.graph_module": "_get_attr",
        "torch.nn.modules.module": "_global_forward_hooks _global_forward_pre_hooks",
        "torch.utils._device": "CURRENT_DEVICE",
        "torch.utils._pytree": "SUPPORTED_NODES",
    },
    {
        "vllm.compilation.decorators": r"""_try_load_aot_compiled_fn\(self _compile_tag
            _dynamic_arg_dims was_aot_compile_fn_loaded_from_disk aot_compiled_fn traced_files
            _allow_aot_compile|VLLM_USE_AOT_COMPILE""",
        "vllm.compilation.wrapper": "_compiled_callable",
        "vllm.distributed.parallel_state": "_TP",
        "torch._dynamo.aot_compile": "_artifacts runtime_env",
        "torch._dynamo.variables.functions": "_torchdynamo_inline",
    },
    is_required=True,
)
_RANKS = Feature(
    "noticing ranks that have no agent",
    {"vllm.distributed.parallel_state": "initialize_model_parallel"},
)
Feature(
    "checking the facts of iterators, opaque objects and custom operators",
    {
        "torch._dynamo.guards": """tuple_iterator_len normalize_range_iter normalize_count_iter
            extract_opaque_obj"""
    },
    {"torch._library.custom_ops": "_qualname"},
)
Feature(
    "sharing graphs that fuse all-reduces",
    {"vllm.platforms": "current_platform"},
    {
        "vllm.compilation.passes.fusion.allreduce_rms_fusion": """AllReduceFusionPass
            allreduce_params supports_quant_fusion register_patterns dump_patterns
            get_fi_ar_workspace get_fi_ar_quant_workspace"""
    },
)
Feature(
    "loading an encoder that not every rank calls",
    {},
    {"vllm.compilation.wrapper": "_is_encoder"},
)


@_ARTIFACTS.patch
def _redirect_graphs(decorators: Any) -> None:
    from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
    from torch._dynamo.output_graph import OutputGraph
    from vllm.compilation.backends import VllmBackend

    from warmstart_agent.hook.graphs import graph as graphs
    from warmstart_agent.hook.graphs import module_paths
    from warmstart_agent.hook.graphs.first_call import FirstCall

    # vLLM calls this on whatever it loaded. Plain Inductor's function, which the CPU back end
    # saves, lacks it, so stock vLLM drops that function and traces again.
    if not hasattr(BundledAOTAutogradSerializableCallable, "finalize_loading"):
        BundledAOTAutogradSerializableCallable.finalize_loading = lambda *_: None
    module_paths.track()

    @wrap(OutputGraph, "call_user_compiler")  # on both of vLLM's routes, tracing ends here
    def call_user_compiler(stock: Stock, output: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
        graphs.note_traced(gm)
        return stock(output, gm, *args, **kwargs)

    @wrap(decorators.TorchCompileWithNoGuardsWrapper, "__init__")
    def init(stock: Stock, module: Any, *args: Any, **kwargs: Any) -> None:
        def initialise(module: Any) -> None:
            with _own_dynamo_cache():
                stock(module, *args, **kwargs)

        try:
            module._compiled_callable = FirstCall(module, initialise)
        except Exception as error:  # if it is vLLM's own, it comes again
            stock(module, *args, **kwargs)
            unsupported(error)

    @wrap(VllmBackend, "__call__")
    def call(stock: Stock, backend: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        with _ARTIFACTS.guarded():
            graphs.place_pieces(backend.compilation_config, graph)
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

            if not workspace.journal.events(Unsupported):
                ranks.sign_in()
        return stock(*args, **kwargs)
