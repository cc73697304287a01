"""What cannot change compiled code, and why. Anything not listed here is significant."""

import re
from collections.abc import Mapping
from fnmatch import translate
from typing import Any

# Arguments of `vllm serve`. The hook also leaves the config fields of these names out of vLLM's
# own hash, so name them exactly.
ARGUMENTS = {
    "where the server and its ranks listen": """
        host port uds grpc-port root-path master-addr master-port data-parallel-address
        data-parallel-rpc-port data-parallel-supervisor-port""",
    "TLS, credentials and cross-origin rules of the HTTP server": """
        api-key hf-token ssl-keyfile ssl-certfile ssl-ca-certs ssl-cert-reqs ssl-ciphers
        enable-ssl-refresh allow-credentials allowed-origins allowed-methods allowed-headers""",
    "logging, metrics and traces, all written outside the model": """
        log-level log-config-file logging-config uvicorn-log-level disable-uvicorn-access-log
        disable-access-log-for-endpoints enable-log-requests enable-log-outputs enable-log-deltas
        max-log-len log-error-stack disable-log-stats aggregate-engine-logging use-tqdm-on-load
        enable-logging-iteration-details otlp-traces-endpoint show-hidden-metrics-for-version
        custom-histogram-buckets enable-server-load-tracking enable-per-request-metrics""",
    "time-outs": """
        shutdown-timeout distributed-timeout-seconds cpu-distributed-timeout-seconds
        sse-keep-alive-interval dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s
        dp-supervisor-probe-failure-threshold""",
    "the name in the API": "served-model-name",
    "limits that only accept or refuse a request": """
        max-logprobs max-num-queued-reqs max-num-queued-tokens allowed-local-media-path
        allowed-media-domains h11-max-incomplete-event-size h11-max-header-count""",
    "how requests and responses are worded, in the API process": """
        chat-template chat-template-content-format default-chat-template-kwargs response-role
        trust-request-chat-template enable-auto-tool-choice tool-call-parser
        exclude-tools-when-tool-choice-none return-tokens-as-token-ids enable-request-id-headers
        enable-prompt-tokens-details enable-force-include-usage enable-tokenizer-info-endpoint
        disable-fastapi-docs enable-offline-docs""",
    "sampling defaults, applied after the model has run": """
        generation-config override-generation-config""",
    "where weights are downloaded to": "download-dir",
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
    HSA_OVERRIDE_* NVIDIA_TF32_OVERRIDE CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PYTHONOPTIMIZE"""
# The first release's entries have none of these libraries' kernels, nor its keys these variables.
LATER_FAMILIES = ("TRTLLM_", "HUMMING_", "QUACK_")

VARIABLES = {
    "addresses and ports, which differ in every pod": """
        VLLM_HOST_IP VLLM_LOOPBACK_IP VLLM_PORT VLLM_*_HOST VLLM_*_HOSTNAME VLLM_*_PORT
        VLLM_DP_MASTER_IP VLLM_RAY_DP_PLACEMENT_NODE_IPS VLLM_RPC_BASE_PATH""",
    "set by Kubernetes for each Service whose name starts with a family's": """
        *_SERVICE_HOST *_SERVICE_PORT *_SERVICE_PORT_* *_PORT_[0-9]*_TCP* *_PORT_[0-9]*_UDP*""",
    "which devices are used; the graph signature has the device's model and index": """
        CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES""",
    "where caches and settings lie": """
        VLLM_CACHE_ROOT VLLM_CONFIG_ROOT VLLM_ASSETS_CACHE VLLM_MEDIA_CACHE* VLLM_XLA_CACHE_PATH
        VLLM_*_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TORCH_HOME TORCH_EXTENSIONS_DIR TRITON_CACHE_DIR
        TRITON_HOME CUDA_CACHE_* DG_JIT_CACHE_DIR FLASHINFER_WORKSPACE_BASE CUTE_DSL_CACHE_DIR
        FLASH_ATTENTION_CUTE_DSL_CACHE_DIR TILELANG_CACHE_DIR TRTLLM_DG_CACHE_DIR HUMMING_*_DIR
        QUACK_CACHE_DIR""",
    "credentials": "VLLM_API_KEY",
    "logging and usage statistics": """
        VLLM_LOGGING_* VLLM_LOG_* VLLM_CONFIGURE_LOGGING VLLM_DISABLE_LOG_LOGO TORCH_LOGS*
        VLLM_DEBUG_LOG_API_SERVER_RESPONSE VLLM_RINGBUFFER_WARNING_INTERVAL TORCH_CPP_LOG_LEVEL
        VLLM_PROCESS_NAME_PREFIX VLLM_NO_USAGE_STATS VLLM_DO_NOT_TRACK VLLM_USAGE_*
        TORCH_SHOW_CPP_STACKTRACES FLASHINFER_LOGGING_LEVEL""",
    "time-outs": "VLLM_*TIMEOUT* TORCH_NCCL_*TIMEOUT* VLLM_MEDIA_FETCH_MAX_RETRIES",
    "build metadata; the key has the software itself": """
        VLLM_BUILD_* VLLM_IMAGE_TAG VLLM_DOCKER_BUILD_CONTEXT""",
    "limits that only accept or refuse a request": """
        VLLM_MAX_N_SEQUENCES VLLM_MAX_COMPLETION_PROMPTS VLLM_MAX_STOP_STRINGS VLLM_MAX_*BAD_WORDS*
        VLLM_MAX_AUDIO_* VLLM_MAX_IMAGE_PIXELS VLLM_MAX_EMBED_DECODE_BYTES
        VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB""",
    "how many cores do the work, and which; kernels take the thread count when they run": """
        VLLM_CPU_OMP_THREADS_BIND VLLM_CPU_NUM_OF_RESERVED_CPU TORCHINDUCTOR_COMPILE_THREADS""",
}

# Flags in /proc/cpuinfo. No compiler emits code for these, and they vary with kernel and host.
CPU_FLAGS = {
    "mitigations": """
        pti ibrs* ibpb* stibp *ssbd md_clear flush_l1d arch_capabilities spec_ctrl intel_stibp
        retpoline*""",
    "virtualisation": "hypervisor vmx svm* vmmcall tpr_shadow vnmi flexpriority ept* vpid npt",
    "clocks and power": """
        constant_tsc nonstop_tsc tsc_* aperfmperf hwp* epb dtherm ida arat pln pts cpuid_fault""",
}


def names(table: Mapping[str, str]) -> frozenset[str]:
    return frozenset(name for listed in table.values() for name in listed.split())


def _matcher(patterns: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, sorted(patterns))))


_FAMILY = _matcher(frozenset([*_FAMILIES.split(), *(f"{name}*" for name in LATER_FAMILIES)]))
VARIABLE = _matcher(names(VARIABLES))
CHECKPOINT_FIELD = _matcher(names(CHECKPOINT_FIELDS))
CPU_FLAG = _matcher(names(CPU_FLAGS))


def significant_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if _FAMILY.match(name) and not VARIABLE.match(name)
    }


def known_to_the_first_release(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not name.startswith(LATER_FAMILIES)}


def significant_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    dropped = names(ARGUMENTS)
    kept = {name: value for name, value in options.items() if name not in dropped}
    compilation = {
        key: value
        for key, value in kept.pop("compilation-config", {}).items()
        if key not in names(COMPILATION_KEYS)
    }
    return kept | ({"compilation-config": compilation} if compilation else {})
