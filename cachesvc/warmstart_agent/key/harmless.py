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
VARIABLE = matcher(names(VARIABLES))
_OF_THE_MACHINE = matcher(names(OF_THE_MACHINE))
_PLACE = matcher(names(PLACES))
CHECKPOINT_FIELD = matcher(names(CHECKPOINT_FIELDS))
CPU_FLAG = matcher(names(CPU_FLAGS))


def significant_variables(
    variables: Mapping[str, str], ignored: Sequence[str] = ()
) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if _FAMILY.match(name)
        and not (VARIABLE.match(name) or _SERVICE_LINK.match(value) or name in ignored)
    }


def counts_for_plugins(name: str) -> bool:
    return not any(known.match(name) for known in (_FAMILY, VARIABLE, _OF_THE_MACHINE))


def significant_arguments(
    options: Mapping[str, Any], ignored: Sequence[str] = ()
) -> dict[str, Any]:
    dropped = names(ARGUMENTS)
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
