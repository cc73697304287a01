"""Whether this machine can fuse all-reduces. vLLM tries as it compiles; a loaded graph asserts."""

from typing import Any

from vllm.platforms import current_platform

from warmstart_agent.hook.graphs.cache_tag import retag

_PIECEWISE = 3  # CompilationMode.VLLM_COMPILE

_tried: list[str | None] = []


def failure(config: Any) -> dict[str, str]:
    """For the signature: nothing on a sound machine, so that others' graphs never reach it."""
    compilation = config.compilation_config
    if not (
        current_platform.is_cuda()
        and compilation.mode == _PIECEWISE
        and compilation.pass_config.fuse_allreduce_rms
        and config.parallel_config.tensor_parallel_size > 1
    ):
        return {}
    if not _tried:  # once, since all ranks must take part
        _tried.append(_try(config))
    return {"all_reduce_fusion": found} if (found := _tried[0]) else {}


def _try(config: Any) -> str | None:
    from vllm.compilation.passes.fusion import allreduce_rms_fusion as fusion

    no_patterns = dict.fromkeys(("register_patterns", "dump_patterns"), lambda *_: None)
    probe = type("Probe", (fusion.AllReduceFusionPass,), no_patterns)(config)
    if not hasattr(probe, "allreduce_params"):
        found, failed = "off", "get_fi_ar_workspace"
    elif not probe.supports_quant_fusion:
        found, failed = "without quantisation", "get_fi_ar_quant_workspace"
    else:
        return None
    # The compile must see what the signature says, and Inductor's own keys do not have it.
    setattr(fusion, failed, lambda **_: None)
    retag("", f" all-reduce fusion {found}")
    return found
