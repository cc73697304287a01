"""The hardware that is present, as the launch key has it."""

import platform
import re
from pathlib import Path
from typing import Any

from warmstart_agent.key import harmless
from warmstart_agent.key.accelerators import ACCELERATORS
from warmstart_agent.key.software import is_cpu_build
from warmstart_core.util.errors import CacheError, Reason

# With -march=native the compiler may use what the model has and the kernel does not list.
_MODEL_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
_DRIVER = re.compile(r"(\d{3,})(\.\d+)+$")  # NVIDIA's
_BUILD = re.compile(r"\+.*(cu\d|nv\d|rocm|xpu|hpu|tpu|neuron)")  # in a version's local part
_RUNTIME = re.compile(r"nvidia-cuda-runtime|torch-(xla|npu|neuron)|habana-|tpu-inference")


def hardware(software: dict[str, str], *, several_ranks: bool) -> dict[str, Any]:
    for accelerator in () if is_cpu_build(software) else ACCELERATORS:
        if accelerator.is_used_by(software) and (gpus := accelerator.devices()):
            found: dict[str, Any] = {"machine": platform.machine(), "gpus": gpus}
            if slices := accelerator.slices():
                found["slices"] = slices
            if len(gpus) > 1 or len(slices) > 1:  # the choice of device is then a choice of model
                found["visible"] = accelerator.visible()
            if several_ranks:
                found["interconnect"] = accelerator.links()
            return found
    if not is_cpu_build(software) and _needs_accelerator(software):
        message = "cannot identify the GPU: neither nvidia-smi nor AMD's driver names one"
        raise CacheError(Reason.UNSUPPORTED_VLLM, message)
    return {"cpu": cpu()}


def _needs_accelerator(software: dict[str, str]) -> bool:
    builds = (software.get(name, "").partition(" ")[0] for name in ("vllm", "torch"))
    return any(map(_BUILD.search, builds)) or any(map(_RUNTIME.match, software))


def driver_of(found: dict[str, Any]) -> str:
    versions = (_DRIVER.search(gpu) for gpu in found.get("gpus", ()))
    return next((version[0] for version in versions if version), "")


def by_driver_branch(found: dict[str, Any]) -> dict[str, Any]:
    """A branch, such as 580, fixes the CUDA version by which libraries choose their code."""
    if "gpus" not in found:
        return found
    return found | {"gpus": [_DRIVER.sub(r"\1", gpu) for gpu in found["gpus"]]}


def cpu(cpuinfo: Path = Path("/proc/cpuinfo")) -> dict[str, Any]:
    first = cpuinfo.read_text().split("\n\n")[0]
    rows = (line.partition(":") for line in first.splitlines())
    info = {name.strip(): value.strip() for name, _, value in rows}
    flags = (info.get("flags") or info.get("Features") or info.get("features", "")).split()
    return {
        "machine": platform.machine(),
        "model": " ".join(info[name] for name in _MODEL_FIELDS if name in info),
        "flags": " ".join(sorted(flag for flag in flags if not harmless.CPU_FLAG.match(flag))),
    }
