"""What cannot change compiled code, and why. Anything not listed is significant.

The arguments and variables, which the operator reads too, are in core's formats/harmless.py.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from warmstart_core.formats.harmless import ARGUMENTS, VARIABLES, matcher, names
from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG, long_name

# Keys at any depth of the configs of connectors and of the profiler.
CONFIGS_WITH_PLACES = ("kv-transfer-config", "ec-transfer-config", "profiler-config")
PLACES = {
    "a replica's own name, its addresses and its folders": """
        engine_id *instance_id kv_rank ec_rank ip *_ip host *[._]host *hostname port *[._]port
        *_ports *_addr *_address *_url *endpoint *_dir *storage_path""",
}

# These two are not in core's tables, so the operator still prewarms when one changes: vLLM may not
# start with the new value. The release at 7530778 had them in the launch key.
RUN_TIME_ARGUMENTS = {
    "how much memory is set aside, once the model is compiled": """
        gpu-memory-utilization kv-cache-memory-bytes num-gpu-blocks-override swap-space""",
    "time-outs": "all2all-timeout-seconds endpoint-plugin-stop-timeout",
    "the order in which requests run": "enable-prefill-hold prefill-hold-ttft-weight "
    "prefill-hold-max-wait",
    "what is done with the weights' pages once they are read": "release-weight-page-cache",
}
RUN_TIME_VARIABLES = {
    "how much memory is set aside, once the model is compiled": """
        VLLM_CPU_KVCACHE_SPACE VLLM_ENABLE_STARTUP_PLAN""",
    "how requests are read, limited and answered, outside the workers": """
        VLLM_MEDIA_* VLLM_MAX_MEDIA_* VLLM_VIDEO_LOADER_BACKEND VLLM_ASSETS_CACHE_MODEL_CLEAN
        VLLM_HTTP_MAX_REQUEST_BODY_SIZE VLLM_MAX_TOKENIZE_TOKENS VLLM_CHAT_TEMPLATE_FUEL
        VLLM_SERVER_DEV_MODE VLLM_SKIP_MODEL_NAME_VALIDATION VLLM_KEEP_ALIVE_ON_ENGINE_DEATH
        VLLM_V1_OUTPUT_PROC_CHUNK_SIZE VLLM_SYSTEM_START_DATE VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS
        VLLM_REQUEST_BODY_LOG_LEVEL VLLM_GC_DEBUG""",
    "how vLLM was installed, or its tools are run": """
        VLLM_USE_PRECOMPILED* VLLM_SKIP_*VERSION_SUFFIX VLLM_USE_RUST_BENCH VLLM_CI_USE_S3
        CMAKE_BUILD_TYPE VERBOSE""",
    "how many threads compile": "VLLM_TRITON_JIT_WARMUP_NUM_THREADS NVCC_THREADS",
    "a replica's own name, or its place in a cluster": """
        MOONCAKE_* RAY_EXPERIMENTAL_NOSET_* VLLM_RAY_DP_PACK_STRATEGY VLLM_RAY_EXTRA_ENV_*
        VLLM_NIC_SELECTION_VARS VLLM_ELASTIC_EP_SCALE_UP_LAUNCH""",
}
# In the launch key, so that such a start has an entry of its own, but not in a signature.
OUTSIDE_THE_GRAPH = {
    "which processes there are": """
        VLLM_WORKER_MULTIPROC_METHOD VLLM_ENABLE_V1_MULTIPROCESSING VLLM_USE_RUST_FRONTEND
        VLLM_RUST_FRONTEND_PATH""",
    "where a model comes from, and how it is loaded": """
        VLLM_USE_MODELSCOPE VLLM_MODEL_REDIRECT_PATH VLLM_TEST_FORCE_LOAD_FORMAT VLLM_RELOAD_MODE
        VLLM_FORCE_AOT_LOAD""",
    "kernels and warm-ups beside the graph": """
        VLLM_TUNED_CONFIG_FOLDER VLLM_FLASHINFER_AUTOTUNE_SKIP_OPS VLLM_RANDOMIZE_DP_DUMMY_INPUTS
        VLLM_CUDAGRAPH_WARMUP_ONCE_PER_REGIME VLLM_PP_TRANSPORT""",
}
# What vLLM, torch and the agent set in every process. A program's worker cannot tell who did.
_USUAL_VALUES = {
    "CUDA_MODULE_LOADING": "LAZY",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TILELANG_CLEANUP_TEMP_FILES": "1",
    "TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "1",
    "TRITON_CACHE_AUTOTUNING": "1",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1",
}

# Keys of the compilation config.
COMPILATION_KEYS = {"where files are written; the hook chooses that": "cache_dir local_cache_dir"}

# Fields of vLLM's config that no argument above names.
CONFIG_FIELDS = {
    "where the weights lie, which depends on the home; weights are a graph's inputs": """
        model model_weights""",
}

# Fields of a model's config in which checkpoints of one architecture differ. Should a forward read
# one after all, that is a fact of its graph, and is checked as one.
CHECKPOINT_FIELDS = {
    "which checkpoint it is, and what wrote it": """
        revision code_revision _name_or_path _commit_hash transformers_version unsloth_*""",
    "read by the tokenizer and the sampler": "bos_token_id eos_token_id pad_token_id",
    "read only in training, or by transformers' own generation": "initializer_range use_cache",
}

# The families of variables that compilers, or the code that they trace, read.
_FAMILIES = """
    VLLM_* TORCH* PYTORCH_* TRITON_* INDUCTOR_* AOT_INDUCTOR_* ATEN_* ONEDNN_* DNNL_* CUDA_* NVCC_*
    CUBLAS* CUDNN_* CUTLASS_* CUTE_* FLASHINFER_* FLASH_ATTENTION_* DG_* TILELANG_* HIP_* ROCM_*
    HSA_OVERRIDE_* NVIDIA_TF32_OVERRIDE CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PYTHONOPTIMIZE
    TRTLLM_* HUMMING_* QUACK_*"""

# Variables outside the families, which count only where a plugin reads them.
OF_THE_MACHINE = {
    "who and where the pod is": """
        HOME USER LOGNAME LNAME USERNAME PWD OLDPWD SHELL SHLVL TERM COLUMNS LINES LANG LANGUAGE
        LC_* TZ HOSTNAME POD_* NODE_* *_POD_NAME *_NODE_NAME KUBERNETES_* *_IP *_HOST *_PORT *_ADDR
        *_ADDRESS *_URL *_ENDPOINT *_VISIBLE_DEVICES""",
    "where programs, caches and logs lie; the key has the software itself": """
        PATH LD_LIBRARY_PATH PYTHON* TMP TEMP TMPDIR XDG_* *_CACHE_DIR *_LOG_LEVEL *_LOGLEVEL""",
    "clients of other services": "HF_* AWS_* OTEL_* RAY_* SSL_* *_CA_BUNDLE *_PROXY *_proxy",
    "credentials": "*_TOKEN *_PASSWORD *_SECRET *_API_KEY *_ACCESS_KEY",
    "our own": "WARMSTART_*",
}
# Kubernetes sets NAME_PORT to such a value for each Service.
_SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://")

# Flags in /proc/cpuinfo. No compiler emits code for these, and they vary with kernel and host.
CPU_FLAGS = {
    "mitigations": """
        pti ibrs* ibpb* stibp *ssbd md_clear flush_l1d arch_capabilities spec_ctrl intel_stibp
        retpoline*""",
    "virtualisation": "hypervisor vmx svm* vmmcall tpr_shadow vnmi flexpriority ept* vpid npt",
    "clocks and power": """
        constant_tsc nonstop_tsc tsc_* aperfmperf hwp* epb dtherm ida arat pln pts cpuid_fault""",
}


_FAMILY = matcher(frozenset(_FAMILIES.split()))
VARIABLE = matcher(names(VARIABLES) | names(RUN_TIME_VARIABLES))
_OUTSIDE_THE_GRAPH = matcher(names(OUTSIDE_THE_GRAPH) | {"VLLM_DIST_IDENT"})  # new at each start
_OF_THE_MACHINE = matcher(names(OF_THE_MACHINE))
_PLACE = matcher(names(PLACES))
CHECKPOINT_FIELD = matcher(names(CHECKPOINT_FIELDS))
CPU_FLAG = matcher(names(CPU_FLAGS))


def significant_variables(
    variables: Mapping[str, str], ignored: Sequence[str] = (), left_out: re.Pattern[str] = VARIABLE
) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if _FAMILY.match(name)
        and not (left_out.match(name) or _SERVICE_LINK.match(value) or name in ignored)
    }


def of_a_graph(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in variables.items()
        if not (VARIABLE.match(name) or _OUTSIDE_THE_GRAPH.match(name))
        and (name, value) not in _USUAL_VALUES.items()
    }


def counts_for_plugins(name: str) -> bool:
    return not any(known.match(name) for known in (_FAMILY, VARIABLE, _OF_THE_MACHINE))


def significant_arguments(
    options: Mapping[str, Any], ignored: Sequence[str] = (), with_run_time: bool = False
) -> dict[str, Any]:
    dropped = names(ARGUMENTS) | (set() if with_run_time else names(RUN_TIME_ARGUMENTS))
    kept = {
        name: _without_places(value) if name in CONFIGS_WITH_PLACES else value
        for name, value in options.items()
        if name not in dropped
    }
    given = kept.pop(COMPILATION_CONFIG, {})
    if config := {key: given[key] for key in given if key not in names(COMPILATION_KEYS)}:
        kept[COMPILATION_CONFIG] = config
    for path in ignored:
        flag, dot, rest = path.partition(".")
        kept = _without(kept, long_name(flag if flag.startswith("-") else f"--{flag}") + dot + rest)
    return kept


def _without_places(config: Any) -> Any:
    if isinstance(config, dict):
        return {key: _without_places(one) for key, one in config.items() if not _PLACE.match(key)}
    return list(map(_without_places, config)) if isinstance(config, list) else config


def _without(config: dict[str, Any], path: str) -> dict[str, Any]:
    """A key may have dots of its own. What is left empty goes too, as if it had not been given."""
    kept = {key: value for key, value in config.items() if key != path}
    for key, value in config.items():
        if path.startswith(f"{key}.") and isinstance(value, dict) and value:
            kept[key] = _without(value, path.removeprefix(f"{key}."))
            if not kept[key]:
                del kept[key]
    return kept
