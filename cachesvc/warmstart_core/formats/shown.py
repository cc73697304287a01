"""What may be stored or shown of a launch's values: only those that are known to be safe.

Any other stands as its digest, so a change still shows. Keys and signatures are digested before
this step, and taking it twice changes nothing, so it also covers what earlier releases stored.
"""

import re
from collections.abc import Mapping
from typing import Any

from warmstart_core.formats.harmless import matcher, names
from warmstart_core.formats.manifest import is_program
from warmstart_core.formats.vllm_flags import VALUE_COUNTS
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import names_secret

VARIABLES = {
    "a choice among the names that a library defines": """
        VLLM_*_BACKEND VLLM_*_METHOD VLLM_*_DTYPE VLLM_*_PRECISION VLLM_*_LAYOUT VLLM_TARGET_DEVICE
        VLLM_PLUGINS VLLM_DISABLED_KERNELS VLLM_DEEP_GEMM_WARMUP ATEN_CPU_CAPABILITY
        ONEDNN_MAX_CPU_ISA PYTORCH_*ALLOC_CONF CUBLAS_WORKSPACE_CONFIG
        CUDA_MODULE_LOADING CUDA_DEVICE_ORDER""",
    "versions and architectures": """
        CUDA_VERSION CUDNN_VERSION CUBLAS_VERSION ROCM_VERSION PYTORCH_*VERSION VLLM_*VERSION
        *_ARCH_LIST PYTORCH_ROCM_ARCH HSA_OVERRIDE_GFX_VERSION""",
    "where programs, libraries and caches lie": """
        CC CXX CUDA_HOME CUDA_PATH ROCM_PATH PATH LD_LIBRARY_PATH LD_PRELOAD TRITON_*_PATH
        TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR TIKTOKEN_* QT_QPA_* CUTE_DSL_LIBS
        PROMETHEUS_MULTIPROC_DIR""",
    "devices, threads and the collectives' tuning": """
        *_VISIBLE_DEVICES OMP_* GOMP_* KMP_* MKL_* NCCL_* VLLM_CPU_* VLLM_DIST_IDENT""",
}
# The configs whose keys vLLM defines. Any other may be a plugin's or a loader's, and hold anything.
_TYPED_CONFIGS = """attention-config compilation-config eplb-config kernel-config pooler-config
    speculative-config structured-outputs-config"""
_FREE_FORM = ("-config", "-kwargs", "-overrides")

_SAFE_VARIABLE = matcher(names(VARIABLES))
_HIDDEN = re.compile(r"hidden [0-9a-f]{16}")
_SWITCH = re.compile(r"(-?\d{1,3}(\.\d{1,3})?|true|false|on|off|yes|no|auto|none|)", re.IGNORECASE)
_PLAIN = re.compile(r"(?!.*://)[\w.,:;/=*{}\[\] +$-]{0,4096}", re.ASCII)
# A name made of words, since a key too may be a secret.
_FIELD = re.compile(r"[a-z]{1,16}\d{0,2}([_.-][a-z]{1,16}\d{0,2}|[A-Z][a-z]{2,16}){0,6}")


def shown_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Of a launch key, or of the part of one that a graph signature repeats."""
    found = dict(inputs)
    if isinstance(variables := inputs.get("variables"), dict):
        found["variables"] = shown_variables(variables)
    if isinstance(flags := inputs.get("arguments"), dict) and not is_program(found):
        found["arguments"] = {name: _shown(flags[name], name, _is_typed(name)) for name in flags}
    return found


def shown_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: shown_variable(name, value) for name, value in variables.items()}


def shown_variable(name: str, value: Any) -> Any:
    return _shown(value, name, bool(_SAFE_VARIABLE.match(name)))


def hidden(value: Any) -> str:
    is_hidden = isinstance(value, str) and _HIDDEN.fullmatch(value)
    return str(value) if is_hidden else f"hidden {digest(value)[:16]}"


def _is_typed(flag: str) -> bool:
    return flag in _TYPED_CONFIGS.split() or (
        flag in VALUE_COUNTS and not flag.endswith(_FREE_FORM)
    )


def _shown(value: Any, name: str, is_known: bool) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if names_secret(name):
        return hidden(value)
    if isinstance(value, dict):
        return {_field(key, is_known): _shown(value[key], key, is_known) for key in value}
    if isinstance(value, list):
        return [_shown(item, name, is_known) for item in value]
    return value if (_PLAIN if is_known else _SWITCH).fullmatch(str(value)) else hidden(value)


def _field(key: str, is_known: bool) -> str:
    return key if (_PLAIN if is_known else _FIELD).fullmatch(key) else hidden(key)
