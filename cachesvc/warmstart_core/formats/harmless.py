"""The arguments and variables that cannot change compiled code, and why.

Stored keys and the operator's digests depend on these very tables. Add to key/harmless.py instead.
"""

import re
from collections.abc import Mapping
from fnmatch import translate

# Arguments of `vllm serve`.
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
        dp-supervisor-probe-failure-threshold data-parallel-coordinator-startup-timeout-seconds
        watchdog-config""",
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
    "adapters are loaded into slots, which other flags size": "lora-modules max-cpu-loras",
    "where events are sent, and under which topic": "kv-events-config ec-events-config",
    "which devices and cores are used; the graph signature has the device's model and index": """
        device-ids numa-bind-nodes numa-bind-cpus""",
    "addresses and names that differ in every pod": """
        headless-client-handshake-address mm-shm-cache-buffer-name tool-server fingerprint-value""",
    "further metrics and traces": """
        collect-detailed-traces kv-cache-metrics kv-cache-metrics-sample enable-mfu-metrics
        cudagraph-metrics per-request-spec-decode-metrics jit-monitor-verbose""",
    "how requests and responses are worded": """
        reasoning-parser reasoning-effort-map tool-strict-level fingerprint-mode cohere-format
        cohere-is-reasoning-model anthropic-disabled-thinking-effort max-tokenize-tokens""",
    "how the weights are read, and the order in which requests run": """
        safetensors-load-strategy safetensors-prefetch-num-threads safetensors-prefetch-block-size
        shuffle-safetensors-files scheduling-policy""",
}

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
    "how HAMi, Volcano and MPS share a GPU; limits on its memory or its cores still count": """
        CUDA_DEVICE_MEMORY_SHARED_CACHE CUDA_DEVICE_SM_LIMIT* CUDA_OVERSUBSCRIBE CUDA_TASK_PRIORITY
        CUDA_DISABLE_CONTROL CUDA_MPS_*_DIRECTORY CUDA_MPS_CLIENT_PRIORITY""",
    "it names each device by its id, and vLLM does not see the limit": """
        CUDA_MPS_PINNED_DEVICE_MEM_LIMIT""",
    "addresses, names and places that differ in every pod": """
        VLLM_*_IP VLLM_*_ADDR VLLM_*_ADDRESS VLLM_*_URL VLLM_*_ENGINE_ID VLLM_RAY_BUNDLE_INDICES
        VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME VLLM_GPU_NIC_PCIE_MAPPING TORCHELASTIC_*
        *_PORT_[0-9]*_SCTP*""",
    "where dumps and profiles are written": """
        CUDA_COREDUMP_* CUDA_LOG_FILE TORCH_NCCL_DEBUG_INFO_* TORCH_FR_* TORCH_TRACE
        VLLM_TORCH_PROFILER_DIR FLASHINFER_LOGDEST""",
    "where adapters come from": "VLLM_ALLOW_RUNTIME_LORA_UPDATING VLLM_LORA_RESOLVER_*",
}


def names(table: Mapping[str, str]) -> frozenset[str]:
    return frozenset(name for listed in table.values() for name in listed.split())


def matcher(patterns: frozenset[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, sorted(patterns))))
