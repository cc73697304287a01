"""The launch key and the graph signature as the release at 9898c9a computed them.

The second release, at 7530778, differs from today's only in counting more.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

from warmstart_agent.engine.arguments import meaning, split
from warmstart_agent.engine.command import ServeCommand
from warmstart_core.formats.harmless import VARIABLES, matcher, names
from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG, unaliased
from warmstart_core.util.redaction import redacted

_ARGUMENTS = """
    host port uds grpc-port root-path master-addr master-port data-parallel-address
    data-parallel-rpc-port data-parallel-supervisor-port api-key hf-token ssl-keyfile ssl-certfile
    ssl-ca-certs ssl-cert-reqs ssl-ciphers enable-ssl-refresh allow-credentials allowed-origins
    allowed-methods allowed-headers log-level log-config-file logging-config uvicorn-log-level
    disable-uvicorn-access-log disable-access-log-for-endpoints enable-log-requests
    enable-log-outputs enable-log-deltas max-log-len log-error-stack disable-log-stats
    aggregate-engine-logging use-tqdm-on-load enable-logging-iteration-details otlp-traces-endpoint
    show-hidden-metrics-for-version custom-histogram-buckets enable-server-load-tracking
    enable-per-request-metrics shutdown-timeout distributed-timeout-seconds
    cpu-distributed-timeout-seconds sse-keep-alive-interval dp-supervisor-probe-interval-s
    dp-supervisor-probe-timeout-s dp-supervisor-probe-failure-threshold served-model-name
    max-logprobs max-num-queued-reqs max-num-queued-tokens allowed-local-media-path
    allowed-media-domains h11-max-incomplete-event-size h11-max-header-count chat-template
    chat-template-content-format default-chat-template-kwargs response-role
    trust-request-chat-template enable-auto-tool-choice tool-call-parser
    exclude-tools-when-tool-choice-none return-tokens-as-token-ids enable-request-id-headers
    enable-prompt-tokens-details enable-force-include-usage enable-tokenizer-info-endpoint
    disable-fastapi-docs enable-offline-docs generation-config override-generation-config
    download-dir"""
_VARIABLES = """
    VLLM_HOST_IP VLLM_LOOPBACK_IP VLLM_PORT VLLM_*_HOST VLLM_*_HOSTNAME VLLM_*_PORT
    VLLM_DP_MASTER_IP VLLM_RAY_DP_PLACEMENT_NODE_IPS VLLM_RPC_BASE_PATH *_SERVICE_HOST
    *_SERVICE_PORT *_SERVICE_PORT_* *_PORT_[0-9]*_TCP* *_PORT_[0-9]*_UDP* CUDA_VISIBLE_DEVICES
    HIP_VISIBLE_DEVICES VLLM_CACHE_ROOT VLLM_CONFIG_ROOT VLLM_ASSETS_CACHE VLLM_MEDIA_CACHE*
    VLLM_XLA_CACHE_PATH VLLM_*_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TORCH_HOME TORCH_EXTENSIONS_DIR
    TRITON_CACHE_DIR TRITON_HOME CUDA_CACHE_* DG_JIT_CACHE_DIR FLASHINFER_WORKSPACE_BASE
    CUTE_DSL_CACHE_DIR FLASH_ATTENTION_CUTE_DSL_CACHE_DIR TILELANG_CACHE_DIR TRTLLM_DG_CACHE_DIR
    HUMMING_*_DIR QUACK_CACHE_DIR VLLM_API_KEY VLLM_LOGGING_* VLLM_LOG_* VLLM_CONFIGURE_LOGGING
    VLLM_DISABLE_LOG_LOGO TORCH_LOGS* VLLM_DEBUG_LOG_API_SERVER_RESPONSE
    VLLM_RINGBUFFER_WARNING_INTERVAL TORCH_CPP_LOG_LEVEL VLLM_PROCESS_NAME_PREFIX
    VLLM_NO_USAGE_STATS VLLM_DO_NOT_TRACK VLLM_USAGE_* TORCH_SHOW_CPP_STACKTRACES
    FLASHINFER_LOGGING_LEVEL VLLM_*TIMEOUT* TORCH_NCCL_*TIMEOUT* VLLM_MEDIA_FETCH_MAX_RETRIES
    VLLM_BUILD_* VLLM_IMAGE_TAG VLLM_DOCKER_BUILD_CONTEXT VLLM_MAX_N_SEQUENCES
    VLLM_MAX_COMPLETION_PROMPTS VLLM_MAX_STOP_STRINGS VLLM_MAX_*BAD_WORDS* VLLM_MAX_AUDIO_*
    VLLM_MAX_IMAGE_PIXELS VLLM_MAX_EMBED_DECODE_BYTES VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB
    VLLM_CPU_OMP_THREADS_BIND VLLM_CPU_NUM_OF_RESERVED_CPU TORCHINDUCTOR_COMPILE_THREADS"""
_FAMILIES = """
    VLLM_* TORCH* PYTORCH_* TRITON_* INDUCTOR_* AOT_INDUCTOR_* ATEN_* ONEDNN_* DNNL_* CUDA_* NVCC_*
    CUBLAS* CUDNN_* CUTLASS_* CUTE_* FLASHINFER_* FLASH_ATTENTION_* DG_* TILELANG_* HIP_* ROCM_*
    HSA_OVERRIDE_* NVIDIA_TF32_OVERRIDE CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PYTHONOPTIMIZE"""
_HARMLESS_VARIABLE = matcher(frozenset(_VARIABLES.split()))
_FAMILY = matcher(frozenset(_FAMILIES.split()))
SECOND_HARMLESS_VARIABLE = matcher(names(VARIABLES))

# Every release blanks these fields before it takes vLLM's own hash of its configuration.
BLANKED_FIELDS = frozenset(_ARGUMENTS.replace("-", "_").split())


def former_inputs(
    inputs: dict[str, Any],
    command: ServeCommand,
    hardware: dict[str, Any],
    cpu: Callable[[], dict[str, Any]],
    variables: Mapping[str, str],
) -> dict[str, Any]:
    """`hardware` has the driver's whole version."""
    if hardware.get("gpus", [""])[0].startswith("AMD "):
        hardware = {"cpu": cpu()}
    former = inputs | {"hardware": hardware, "variables": redacted(_variables(variables))}
    if not (program := command.program):  # which was anything but the `vllm` command
        return former | {"arguments": redacted(_arguments(command.typed_words))}
    return former | {
        "hardware": {name: hardware[name] for name in hardware if name != "interconnect"},
        "model": {"name": program.name, "config": None},
        "arguments": {"code": program.code, "words": program.words},
    }


def environment_of(inputs: dict[str, Any]) -> dict[str, Any]:
    """What both releases repeated in each signature."""
    return {part: inputs[part] for part in ("version", "hardware", "software", "variables")}


def is_trusted(former: dict[str, Any], inputs: dict[str, Any]) -> bool:
    """Not if it left out the GPU. Its graphs, which name theirs, are still found by signature."""
    return ("gpus" in former["hardware"]) == ("gpus" in inputs["hardware"])


def signature_parts(factors: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Those of vLLM's own variables that counted, and those of a program's."""
    kept = {name: factors[name] for name in factors if not _HARMLESS_VARIABLE.match(name)}
    return dict(redacted(kept)), _variables(os.environ)


def _variables(variables: Mapping[str, str]) -> dict[str, str]:
    counted = (name for name in variables if _FAMILY.match(name))
    return {name: variables[name] for name in counted if not _HARMLESS_VARIABLE.match(name)}


def _arguments(words: list[str]) -> dict[str, Any]:
    options = meaning(split(words, unaliased), unaliased)  # it knew no shortened flags
    kept = {name: options[name] for name in options if name not in ("model", *_ARGUMENTS.split())}
    given = kept.pop(COMPILATION_CONFIG, {})
    config = {key: given[key] for key in given if key not in ("cache_dir", "local_cache_dir")}
    return kept | ({COMPILATION_CONFIG: config} if config else {})
