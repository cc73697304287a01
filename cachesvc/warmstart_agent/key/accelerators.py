"""The kinds of accelerator, read without loading a GPU library into this process."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from warmstart_core.util.errors import CacheError, Reason, cause

_NVIDIA_SMI_SECONDS = 20  # it is slow where the driver is not kept loaded
_GPU = re.compile(r"[^\[\]]+, \d+\.\d+, [\d.]+")
_XGMI = "11"  # a type of link in the kernel's topology


class Accelerator(Protocol):
    def is_used_by(self, software: dict[str, str]) -> bool:
        """False if this build of vLLM is for another kind."""

    def devices(self) -> list[str]:
        """Each model that is present, once, with all about it that decides the compiled code."""

    def slices(self) -> list[str]:
        """The parts of a device that this container has, where `devices` does not show them."""

    def links(self) -> list[str]:
        """The kinds of link between devices. The PCIe route does not change the code."""

    def visible(self) -> str | None:
        """The user's choice among the devices."""


class Nvidia:
    def is_used_by(self, software: dict[str, str]) -> bool:
        return not any("rocm" in software.get(name, "") for name in ("vllm", "torch"))

    def devices(self) -> list[str]:
        listing = _nvidia_smi(
            "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"
        )
        lines = {line.strip() for line in listing.splitlines()}
        return sorted(filter(_GPU.fullmatch, lines))  # a GPU in trouble is listed with [N/A]

    def slices(self) -> list[str]:
        """Under MIG, a part of a GPU goes by the whole one's name."""
        return sorted(set(re.findall(r"MIG (\S+) +Device", _nvidia_smi("-L"))))

    def links(self) -> list[str]:
        matrix = re.sub(r"\x1b\[[0-9;]*m", "", _nvidia_smi("topo", "-m"))
        rows = [line.split() for line in matrix.splitlines() if re.match(r"GPU\d+\s", line)]
        cells = {cell for row in rows for cell in row[1 : len(rows) + 1]} - {"X"}
        return sorted({cell if cell.startswith("NV") else "PCIe" for cell in cells})

    def visible(self) -> str | None:
        return os.environ.get("CUDA_VISIBLE_DEVICES")


def nvidia_smi() -> str | None:
    """An image's own PATH may lack the driver's folder, which GKE, for one, mounts apart."""
    libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    beside = (os.path.join(folder, os.pardir, "bin") for folder in libraries if folder)
    folders = [os.environ.get("PATH", ""), *beside, "/usr/local/nvidia/bin", "/usr/bin"]
    return shutil.which("nvidia-smi", path=os.pathsep.join(folders))


def _nvidia_smi(*arguments: str) -> str:
    if not (program := nvidia_smi()):
        return ""
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        message = f"cannot identify the GPU: nvidia-smi: {cause(error)}"
        raise CacheError(Reason.UNSUPPORTED_VLLM, message) from None
    return done.stdout if done.returncode == 0 else ""


@dataclass(frozen=True)
class Amd:
    """From the kernel's topology, as ROCm itself reads it. Images need not have AMD's tools."""

    nodes: Path = Path("/sys/class/kfd/kfd/topology/nodes")

    def is_used_by(self, software: dict[str, str]) -> bool:
        return not any(name.startswith("nvidia-cuda-runtime") for name in software)

    def devices(self) -> list[str]:
        # A partitioned GPU has fewer SIMDs. ROCm's compiler is not among Python's packages.
        rocm = _text(Path(os.environ.get("ROCM_PATH") or "/opt/rocm", ".info/version")).strip()
        described = (
            f"AMD device {gpu.get('device_id')}, gfx {gpu.get('gfx_target_version')}, "
            f"{gpu['simd_count']} SIMDs, ROCm ({rocm})"
            for _, gpu in self._gpus()
        )
        return sorted(set(described))

    def slices(self) -> list[str]:
        return []

    def links(self) -> list[str]:
        links = (path for node, _ in self._gpus() for path in node.glob("io_links/*/properties"))
        return sorted({"XGMI" if _fields(path).get("type") == _XGMI else "PCIe" for path in links})

    def visible(self) -> str | None:
        names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        return " ".join(os.environ.get(name, "all") for name in names)

    def _gpus(self) -> Iterator[tuple[Path, dict[str, str]]]:
        for path in self.nodes.glob("*/properties"):
            if (fields := _fields(path)).get("simd_count", "0") != "0":  # or it is a CPU
                yield path.parent, fields


def _fields(path: Path) -> dict[str, str]:
    return dict(re.findall(r"(\w+) (\d+)", _text(path)))


def _text(path: Path) -> str:
    """A container may not read about the GPUs that it was not given."""
    with suppress(OSError):
        return path.read_text()
    return ""


ACCELERATORS: list[Accelerator] = [Nvidia(), Amd()]
