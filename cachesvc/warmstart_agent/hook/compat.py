"""Every name of vLLM and torch that the hook relies on and that they may change at any release.

Each feature is checked before it is installed, and `warmstart doctor` checks them all. Without a
required one the start is a bypass. Without an optional one, only that feature is lost.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import NamedTuple

REQUIRED, OPTIONAL = True, False
WORKER = "vllm.v1.worker.gpu_worker"  # the CPU's worker builds on it too


class Feature(NamedTuple):
    purpose: str
    is_required: bool
    # By module: its attributes, and patterns that its source must have. Those are for what only
    # an instance has, and for modules that not every machine can import.
    attributes: dict[str, str]
    source: dict[str, str] | None = None
    patch: tuple[str, str] | None = None  # a module, and what `patches` does once it is imported

    def missing(self) -> Iterator[str]:
        for module, names in self.attributes.items():
            yield from (f"{module}.{one}" for one in names.split() if not _has(module, one))
        for module, patterns in (self.source or {}).items():
            text = _source(module)
            absent = (one for one in patterns.split() if not re.search(rf"\b({one})\b", text))
            yield from (f"{one} in {module}" for one in absent)


FEATURES = (
    Feature(
        "waiting for the restore",
        REQUIRED,
        {"vllm.plugins": "load_general_plugins"},
        patch=("vllm.plugins", "wait_for_restore"),
    ),
    Feature(
        "following the workers",
        REQUIRED,
        {WORKER: "Worker.load_model"},
        patch=(WORKER, "time_weights"),
    ),
    Feature(
        "giving each compiled module its artifact",
        REQUIRED,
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
        patch=("vllm.compilation.decorators", "redirect_graphs"),
    ),
    Feature(
        "checking the facts of iterators, opaque objects and custom operators",
        OPTIONAL,
        {
            "torch._dynamo.guards": """tuple_iterator_len normalize_range_iter normalize_count_iter
                extract_opaque_obj"""
        },
        {"torch._library.custom_ops": "_qualname"},
    ),
    Feature(
        "sharing graphs that fuse all-reduces",
        OPTIONAL,
        {"vllm.platforms": "current_platform"},
        {
            "vllm.compilation.passes.fusion.allreduce_rms_fusion": """AllReduceFusionPass
                allreduce_params supports_quant_fusion register_patterns dump_patterns
                get_fi_ar_workspace get_fi_ar_quant_workspace"""
        },
    ),
    Feature(
        "caching for Python programs",
        OPTIONAL,
        {"vllm.v1.engine.output_processor": "OutputProcessor.process_outputs"},
        patch=("vllm.v1.engine.output_processor", "announce_answer"),
    ),
    Feature(
        "sending an embedded engine its first request",
        OPTIONAL,
        {"vllm.v1.engine.async_llm": "AsyncLLM.generate", "vllm": "SamplingParams"},
        {"vllm.config.vllm": "weight_transfer_config", "vllm.config.model": "enable_sleep_mode"},
        patch=("vllm.v1.engine.async_llm", "ask_engines"),
    ),
    Feature(
        "loading an encoder that not every rank calls",
        OPTIONAL,
        {},
        {"vllm.compilation.wrapper": "_is_encoder"},
    ),
    Feature(
        "noticing ranks that have no agent",
        OPTIONAL,
        {"vllm.distributed.parallel_state": "initialize_model_parallel"},
        patch=("vllm.distributed.parallel_state", "sign_in"),
    ),
    Feature(
        "trying a model with images and audio",
        OPTIONAL,
        {"vllm.multimodal.processing.context": "BaseProcessingInfo.allowed_mm_limits.func"},
        patch=("vllm.multimodal.processing.context", "announce_media"),
    ),
    Feature(
        "reading the weights during the restore",
        OPTIONAL,
        {"vllm.model_executor.model_loader.utils": "process_weights_after_loading"},
        patch=("vllm.model_executor.model_loader.utils", "wait_for_kernels"),
    ),
    Feature(
        "loading weights from the cache",
        OPTIONAL,
        {"vllm.transformers_utils.utils": "maybe_model_redirect"},
        {"vllm.config.model": r"maybe_model_redirect\(self.model"},
        patch=("vllm.transformers_utils.utils", "redirect_models"),
    ),
    Feature(
        "starting from the cache's weights without asking the hub",
        OPTIONAL,
        {"vllm.transformers_utils.config": "maybe_override_with_speculators"},
        patch=("vllm.transformers_utils.config", "redirect_first_look"),
    ),
    Feature(
        "starting from the cache's weights under HF_HUB_OFFLINE",
        OPTIONAL,
        {"vllm.transformers_utils.repo_utils": "get_model_path"},
        patch=("vllm.transformers_utils.repo_utils", "keep_names_offline"),
    ),
    Feature(
        "loading each shard as it arrives",
        OPTIONAL,
        {"vllm.model_executor.model_loader.weight_utils": "safe_open"},
        patch=("vllm.model_executor.model_loader.weight_utils", "hold_shards"),
    ),
    Feature(
        "timing the phases",
        OPTIONAL,
        {WORKER: "Worker.determine_available_memory Worker.compile_or_warm_up_model"},
        {"vllm.v1.worker.gpu.model_runner": "profile_cudagraph_memory capture_model"},
    ),
    Feature(
        "probing the CPU once",
        OPTIONAL,
        {"torch._inductor.cpu_vec_isa": "valid_vec_isa_list"},
        patch=("torch._inductor.cpu_vec_isa", "probe_cpu_once"),
    ),
    Feature(
        "skipping Inductor's precompiled header",
        OPTIONAL,
        {"torch._inductor.codecache": "_precompile_header"},
        patch=("torch._inductor.codecache", "defer_precompiled_header"),
    ),
    Feature(
        "caching CuTe's kernels",
        OPTIONAL,
        {"cutlass.base_dsl.compiler": "Compiler.compile"},
        patch=("cutlass.base_dsl.compiler", "cache_cute"),
    ),
    Feature(
        "holding requests during the check, and noticing a server that cannot be probed",
        OPTIONAL,
        {"uvicorn.server": "Server.startup"},
        {"uvicorn.config": "loaded_app"},
        patch=("uvicorn.server", "announce_server"),
    ),
)
BY_PATCHED_MODULE = {feature.patch[0]: feature for feature in FEATURES if feature.patch}


def walk() -> None:
    """For `warmstart doctor`. Importing installs the patches, and the journal gets the result."""
    from warmstart_agent.hook import session

    for feature in FEATURES:
        package = feature.patch[0].partition(".")[0] if feature.patch else "vllm"
        if find_spec(package) and not session.supports(feature) and feature.is_required:
            return


def _has(module: str, attribute: str) -> bool:
    try:
        attrgetter(attribute)(sys.modules.get(module) or import_module(module))
    except AttributeError:
        return False
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # what it needs is broken
            raise
        return False
    return True


def _source(module: str) -> str:
    package, *inner = module.split(".")
    for folder in import_module(package).__path__:
        with (
            suppress(OSError),
            open(os.path.join(folder, *inner) + ".py", encoding="utf-8") as file,
        ):
            return file.read()
    return ""
