"""The flags of `vllm serve`, in every tested release. Tests compare them with vLLM's own parser.

A flag that is not here is taken as typed, with all the words that follow it.
"""

COMPILATION_CONFIG = "compilation-config"

_ALIASES = {
    "-h": "help",
    "-q": "quantization",
    "-n": "nnodes",
    "-r": "node-rank",
    "-O": "optimization-level",
    "-tp": "tensor-parallel-size",
    "-pp": "pipeline-parallel-size",
    "-dp": "data-parallel-size",
    "-dcp": "decode-context-parallel-size",
    "-pcp": "prefill-context-parallel-size",
    "-dpn": "data-parallel-rank",
    "-dpr": "data-parallel-start-rank",
    "-dpl": "data-parallel-size-local",
    "-dpa": "data-parallel-address",
    "-dpp": "data-parallel-rpc-port",
    "-dpb": "data-parallel-backend",
    "-dph": "data-parallel-hybrid-lb",
    "-dpe": "data-parallel-external-lb",
    "-dpm": "data-parallel-multi-port-external-lb",
    "-ep": "enable-expert-parallel",
    "-asc": "api-server-count",
    "-cc": COMPILATION_CONFIG,
    "-ac": "attention-config",
    "-sc": "speculative-config",
    "-dc": "diffusion-config",
    "--device-memory-utilization": "gpu-memory-utilization",
}

_WITH_NO_VALUE = """
    aggregate-engine-logging allow-credentials allow-deprecated-quantization async-scheduling
    calculate-kv-scales checkpoint-prepare-on-startup cohere-is-reasoning-model cudagraph-metrics
    data-parallel-external-lb data-parallel-hybrid-lb data-parallel-multi-port-external-lb
    dcp-q-replicate disable-cascade-attn disable-chunked-mm-input disable-custom-all-reduce
    disable-fastapi-docs disable-frontend-multiprocessing disable-hybrid-kv-cache-manager
    disable-log-stats disable-mm-preprocessor-cache disable-nccl-for-dp-synchronization
    disable-sliding-window disable-uvicorn-access-log enable-auto-tool-choice
    enable-batch-sharded-sampling enable-chunked-prefill enable-cumem-allocator enable-dbo
    enable-elastic-ep enable-ep-weight-filter enable-eplb enable-expert-parallel
    enable-extensible-kv-cache enable-fault-tolerance enable-flash-late-interaction
    enable-flashinfer-autotune enable-force-include-usage enable-hc-sp enable-layerwise-nvtx-tracing
    enable-log-deltas enable-log-outputs enable-log-requests enable-logging-iteration-details
    enable-lora enable-lora-bias enable-lora-embedding-modules
    enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint enable-mfu-metrics
    enable-mixed-moe-lora-format enable-mm-embeds enable-moe-shared-loras
    enable-multimodal-encoder-data-parallel enable-nccl-comm-suspend enable-offline-docs
    enable-per-request-metrics enable-prefill-hold enable-prefix-caching enable-prompt-embeds
    enable-prompt-token-ids enable-prompt-tokens-details enable-request-id-headers
    enable-return-routed-experts enable-scale-out enable-server-load-tracking
    enable-shm-tensor-arena enable-sleep-mode enable-ssl-refresh enable-tokenizer-info-endpoint
    enable-tower-connector-lora enable-trace-replay enforce-eager eplb-log-balancedness
    exclude-tools-when-tool-choice-none fail-on-environ-validation fully-sharded-loras grpc headless
    help interleave-mm-strings jit-monitor-verbose kv-cache-metrics kv-sharing-fast-prefill
    language-model-only log-error-stack long-prefill-token-threshold-adaptive mm-device-do-normalize
    mm-encoder-fp8-scale-save-every-wrap mm-encoder-only monokernel numa-bind ray-workers-use-nsight
    release-weight-page-cache return-sampling-mask return-tokens-as-token-ids
    scheduler-reserve-full-isl shuffle-safetensors-files skip-mm-profiling skip-tokenizer-init
    sleep-mode-offload-cudagraph specialize-active-lora swa-bounded-replay tokens-only
    trust-remote-code trust-request-chat-template trust-request-mm-kwargs use-fp64-gumbel
    use-replayssm use-tqdm-on-load"""
_WITH_A_LIST = """
    allowed-media-domains api-key collect-detailed-traces cpu-offload-params cuda-graph-sizes
    cudagraph-capture-sizes ignore-patterns kv-cache-dtype-skip-layers logits-processors
    lora-modules lora-target-modules masked-token-ids numa-bind-cpus numa-bind-nodes offload-params
    served-model-name sleep-preserve-parameter-names"""
_WITH_ONE_VALUE = """
    additional-config all2all-backend all2all-timeout-seconds allowed-headers
    allowed-local-media-path allowed-methods allowed-origins anthropic-disabled-thinking-effort
    api-server-count async-scheduling-depth attention-backend attention-config aux-output-config
    block-size cache-aware-admission-threshold cache-aware-admission-window chat-template
    chat-template-content-format code-revision cohere-format compilation-config config config-format
    convert cp-kv-cache-interleave-size cpu-distributed-timeout-seconds cpu-offload-gb
    custom-histogram-buckets data-parallel-address data-parallel-backend
    data-parallel-coordinator-startup-timeout-seconds data-parallel-rank data-parallel-rpc-port
    data-parallel-size data-parallel-size-local data-parallel-start-rank
    data-parallel-supervisor-port dbo-decode-token-threshold dbo-prefill-token-threshold
    dbo-schedule dcp-comm-backend dcp-kv-cache-interleave-size decode-context-parallel-size
    default-chat-template-kwargs default-mm-loras device-ids diffusion-config
    disable-access-log-for-endpoints distributed-executor-backend distributed-timeout-seconds
    download-dir dp-supervisor-probe-failure-threshold dp-supervisor-probe-interval-s
    dp-supervisor-probe-timeout-s dp-sync-interval dtype ec-events-config ec-manager-config
    ec-transfer-config elastic-ep-max-dp-size encoder-cache-size endpoint-plugin-stop-timeout
    engram-config eplb-config eplb-step-interval eplb-window-size expert-placement-strategy
    fault-tolerance-config fingerprint-mode fingerprint-value gdn-prefill-backend generation-config
    gpu-memory-utilization grpc-port guided-decoding-backend
    guided-decoding-disable-additional-properties guided-decoding-disable-any-whitespace
    guided-decoding-disable-fallback h11-max-header-count h11-max-incomplete-event-size
    headless-client-handshake-address hf-config-path hf-overrides hf-token host io-processor-plugin
    ir-op-priority jit-monitor-mode kda-decode-backend kda-prefill-backend kernel-config
    kv-cache-dtype kv-cache-memory-bytes kv-cache-metrics-sample kv-events-config
    kv-offloading-backend kv-offloading-size kv-transfer-config limit-mm-per-prompt linear-backend
    load-format log-config-file log-level logging-config logits-processor-pattern logprobs-mode
    long-prefill-token-threshold lora-dtype lora-extra-vocab-size lora-split-k-reduction
    mamba-backend mamba-block-size mamba-cache-dtype mamba-cache-mode mamba-cache-philox-rounds
    mamba-prefill-backend mamba-ssm-cache-dtype mamba-ssu-algorithm master-addr master-port
    max-async-kv-loads-per-step max-cpu-loras max-cudagraph-capture-size max-expert-lora-rank
    max-log-len max-logprobs max-long-partial-prefills max-lora-cls-labels max-lora-rank max-loras
    max-model-len max-num-active-seqs max-num-batched-tokens max-num-inflight-kv-loads
    max-num-partial-prefills max-num-queued-reqs max-num-queued-tokens max-num-scheduled-tokens
    max-num-seqs max-parallel-loading-workers max-tokenize-tokens media-io-kwargs middleware
    mm-encoder-attn-backend mm-encoder-attn-dtype mm-encoder-fp8-scale-path
    mm-encoder-fp8-scale-save-margin mm-encoder-fp8-scale-save-path mm-encoder-tp-mode
    mm-hasher-algorithm mm-ipc-gpu-memory-gb mm-processor-cache-gb mm-processor-cache-type
    mm-processor-device mm-processor-kwargs mm-shm-cache-buffer-name mm-shm-cache-max-object-size-mb
    mm-tensor-ipc mm-tensor-refs-config model model-class-overrides model-impl
    model-loader-extra-config model-share-config moe-backend nnodes node-rank
    num-gpu-blocks-override num-lookahead-slots num-redundant-experts offload-backend
    offload-group-size offload-num-in-group offload-prefetch-step optimization-level
    otlp-traces-endpoint override-attention-dtype override-generation-config override-pooler-config
    per-request-spec-decode-metrics performance-mode pipeline-parallel-size pooler-config port
    pp-microbatch-min-tokens prefill-context-parallel-size prefill-hold-max-wait
    prefill-hold-ttft-weight prefill-schedule-interval prefix-cache-retention-interval
    prefix-caching-hash-algo prefix-match-unit profiler-config pt-load-map-location quantization
    quantization-config reasoning-config reasoning-effort-map reasoning-parser
    reasoning-parser-plugin renderer-num-workers replayssm-buffer-len response-role revision
    root-path rope-scaling rope-theta runner safetensors-load-strategy
    safetensors-prefetch-block-size safetensors-prefetch-num-threads scheduler-cls scheduling-policy
    seed show-hidden-metrics-for-version shutdown-timeout sleep-mode-backend
    sparse-indexer-topk-backend spec-method spec-model spec-tokens speculative-config
    sse-keep-alive-interval ssl-ca-certs ssl-cert-reqs ssl-certfile ssl-ciphers ssl-keyfile
    stream-interval structured-outputs-config swap-space task tensor-parallel-size tokenizer
    tokenizer-mode tokenizer-revision tool-call-parser tool-parser-plugin tool-server
    tool-strict-level ubatch-size uds uvicorn-log-level video-pruning-method video-pruning-rate
    watchdog-config watermark watermark-config weight-transfer-config worker-cls
    worker-extension-cls"""

VALUE_COUNTS: dict[str, int | None] = {
    **dict.fromkeys(_WITH_NO_VALUE.split(), 0),
    **dict.fromkeys(_WITH_ONE_VALUE.split(), 1),
    **dict.fromkeys(_WITH_A_LIST.split()),
}
_OPPOSITES = {"enable": "disable", "disable": "enable"}


def _spellings() -> dict[str, str]:
    found = {flag[2:]: name for flag, name in _ALIASES.items() if flag.startswith("--")}
    for name in _WITH_NO_VALUE.split():
        verb, _, rest = name.partition("-")
        found[f"no-{name}"] = f"no-{name}"
        if verb in _OPPOSITES:
            found[f"{_OPPOSITES[verb]}-{rest}"] = f"no-{name}"
    return found | {name: name for name in VALUE_COUNTS}


_SPELLINGS = _spellings()


def unaliased(flag: str) -> str:
    flag = flag.replace("_", "-")
    return _ALIASES.get(flag, flag.removeprefix("--"))


def long_name(flag: str) -> str:
    """Without dashes in front. As in argparse, any beginning will do that no other flag has."""
    name = unaliased(flag)
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    # A flag's own spellings first: older releases lack the opposites.
    fitting = {typed: meant for typed, meant in _SPELLINGS.items() if typed.startswith(name)}
    meanings = {meant for typed, meant in fitting.items() if typed == meant} or {*fitting.values()}
    return meanings.pop() if len(meanings) == 1 else name
