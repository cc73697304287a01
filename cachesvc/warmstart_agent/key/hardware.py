"""The hardware that is present, read without loading a GPU library into this process."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from warmstart_agent.key import harmless
from warmstart_core.util.errors import CacheError, Reason, cause

# With -march=native the compiler may use what the model has and the kernel does not list.
_MODEL_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
_DRIVER = re.compile(r"(\d{3,})(\.\d+)+$")
_NVIDIA_SMI_SECONDS = 20  # it is slow where the driver is not kept loaded


def hardware(*, cpu_build: bool, several_ranks: bool) -> dict[str, Any]:
    gpus = [] if cpu_build else _gpus()
    if not gpus:
        return {"cpu": cpu()}
    found: dict[str, Any] = {"machine": platform.machine(), "gpus": gpus}
    if len(gpus) > 1:  # with mixed models, the choice of device is a choice of model
        found["visible"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    if several_ranks:
        found["interconnect"] = _links()
    return found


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


def _gpus() -> list[str]:
    """Each kind of GPU once, as `name, capability, driver`."""
    listing = _nvidia_smi("--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader")
    return sorted({line.strip() for line in listing.splitlines() if line.strip()})


def _links() -> list[str]:
    """The kinds of link between GPUs. Which PCIe route joins two does not change the code."""
    matrix = re.sub(r"\x1b\[[0-9;]*m", "", _nvidia_smi("topo", "-m"))
    rows = [line.split() for line in matrix.splitlines() if re.match(r"GPU\d+\s", line)]
    cells = {cell for row in rows for cell in row[1 : len(rows) + 1]} - {"X"}
    return sorted({cell if cell.startswith("NV") else "PCIe" for cell in cells})


def _nvidia_smi(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    try:
        done = subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        message = f"cannot identify the GPU: nvidia-smi: {cause(error)}"
        raise CacheError(Reason.UNSUPPORTED_VLLM, message) from None
    return done.stdout if done.returncode == 0 else ""
