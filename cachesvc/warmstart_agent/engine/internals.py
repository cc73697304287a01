"""The names in vLLM and torch that decide how a start can reuse code.

The agent looks for them in the sources, before it changes anything. The hook checks them again.
"""

import re
from collections.abc import Callable, Iterator, Mapping

from warmstart_agent.engine.entry_points import WORKER
from warmstart_core.formats.report import Reuse
from warmstart_core.util.errors import CacheError, Reason

# The releases that tests/cuda/test_releases.py runs, and the reuse that it sees.
TESTED = {
    "0.11": Reuse.CONTENT,
    **dict.fromkeys(("0.20", "0.24", "0.31", "0.32", "0.35", "0.36"), Reuse.SIGNATURE),
}

# Each table is by module. Without these two, the start is a bypass.
PLUGINS = {"vllm.plugins": "load_general_plugins"}
WORKERS = {WORKER: "Worker.load_model"}
# Without these attributes, and these patterns in the sources, it reuses by content.
GRAPH_ATTRIBUTES = {
    "vllm.compilation.decorators": "_try_load_aot_compiled_fn",
    "vllm.compilation.wrapper": "TorchCompileWithNoGuardsWrapper.original_code_object",
    "vllm.compilation.backends": "VllmBackend model_tag",
    "vllm.compilation.compiler_interface": "get_inductor_factors",
    "vllm.config": "set_current_vllm_config",
    "vllm.envs": """compile_factors environment_variables VLLM_USE_BYTECODE_HOOK
        VLLM_DISABLE_COMPILE_CACHE""",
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
}
GRAPH_SOURCE = {
    "vllm.compilation.decorators": r"""_try_load_aot_compiled_fn\(self _?dynamic_arg_dims
        was_aot_compile_fn_loaded_from_disk aot_compiled_fn traced_files
        _allow_aot_compile|VLLM_USE_AOT_COMPILE""",
    "vllm.compilation.wrapper": "_compiled_callable",
    "vllm.distributed.parallel_state": "_TP",
    "torch._dynamo.aot_compile": "_artifacts runtime_env external_data",
    "torch._dynamo.variables.functions": "_torchdynamo_inline",
}

# vLLM then loads nothing by its own hash, under which one module can get another's code. It traces,
# and torch finds the code by the graph's content.
BY_CONTENT = {
    "VLLM_DISABLE_COMPILE_CACHE": "1",
    "VLLM_USE_AOT_COMPILE": "0",
    "VLLM_USE_MEGA_AOT_ARTIFACT": "0",
}
# The default since 0.11.1. vLLM's other adaptor turns AOTAutograd's cache off.
BY_CONTENT_DEFAULTS = {"VLLM_USE_STANDALONE_COMPILE": "1"}

Source = Callable[[str], str]  # a module's text, which is empty if there is none


def missing_in_source(patterns: Mapping[str, str], source: Source) -> Iterator[str]:
    for module, listed in patterns.items():
        text = source(module)
        for one in listed.split():
            # No boundary in front, which would make the search ten times as slow.
            found = (match.start() for match in re.finditer(rf"(?:{one})\b", text))
            if all(re.match(r"\w", text[at - 1]) for at in found if at) and not re.match(one, text):
                yield f"{one} in {module}"


def why_by_content(source: Source) -> str:
    """Empty if graphs can be loaded by signature. Raises CacheError if nothing can be reused."""
    if not source("vllm"):
        raise CacheError(Reason.UNSUPPORTED_VLLM, "this Python has no vLLM on its path")
    if source("vllm.worker.model_runner"):  # the engine that 0.11 removed, whose workers differ
        raise CacheError(Reason.UNSUPPORTED_VLLM, "this vLLM is older than 0.11")
    if "__path__" not in source("vllm"):  # or its modules may lie anywhere
        _require(_as_patterns(PLUGINS | WORKERS), source)
    for table in (_as_patterns(GRAPH_ATTRIBUTES), GRAPH_SOURCE):
        for missing in missing_in_source(table, source):
            if source("vllm.compilation.decorators"):
                _require({"vllm.envs": "VLLM_DISABLE_COMPILE_CACHE"}, source)
            return f"there is no {missing}"
    return ""


def variables_by_content(base: Mapping[str, str], source: Source) -> dict[str, str]:
    """Only those that this vLLM has, since it may be told to refuse others."""
    wanted = {name: base.get(name, value) for name, value in BY_CONTENT_DEFAULTS.items()}
    declared = source("vllm.envs")
    return {name: value for name, value in (wanted | BY_CONTENT).items() if name in declared}


def _require(patterns: Mapping[str, str], source: Source) -> None:
    for missing in missing_in_source(patterns, source):
        message = f"this vLLM is not recognised: there is no {missing}"
        raise CacheError(Reason.UNSUPPORTED_VLLM, message)


def _as_patterns(attributes: Mapping[str, str]) -> dict[str, str]:
    """Less torch's native names, which only an import shows."""
    return {name: attributes[name].replace(".", " ") for name in attributes if name != "torch"}
