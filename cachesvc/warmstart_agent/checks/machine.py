"""Checks of what vLLM needs from the machine. They take a moment, and import nothing of it."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from warmstart_agent.key.accelerators import nvidia_smi
from warmstart_agent.key.software import Installation, is_cpu_build
from warmstart_core.util.errors import cause
from warmstart_core.util.files import check_writable
from warmstart_core.util.log import megabytes
from warmstart_core.util.user_dirs import user_cache_dir

SHARED_MEMORY = Path("/dev/shm")
_NVIDIA_DEVICE = Path("/dev/nvidiactl")
_AMD_DEVICE = Path("/dev/kfd")
_QUEUE_BYTES = 160 << 20  # vLLM's message queue to its workers
_LEAST_DRIVER = {"12": 525, "13": 580}  # by the major version of CUDA
_TOOL_SECONDS = 30


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    remedy: str = ""


def toolchain(installation: Installation, software: dict[str, str]) -> Iterator[Finding]:
    """The CPU back end compiles C++. On a GPU, Triton compiles C to launch its kernels."""
    on_cpu = is_cpu_build(software)
    yield from _compiler("CXX", "g++", "c++") if on_cpu else _compiler("CC", "gcc", "c")
    header = installation.headers / "Python.h"
    if header.is_file():
        yield Finding("headers", Status.OK, str(header))
    else:
        package = f"python{installation.python.rpartition('.')[0]}-dev"
        missing = f"Python's headers are missing: there is no {header}"
        yield Finding("headers", Status.FAILED, missing, f"install {package}")
    if found := shutil.which("openssl"):
        yield Finding("openssl", Status.OK, found)
    else:
        missing = "the openssl program, which Inductor needs for CPU kernels, is missing"
        status = Status.FAILED if on_cpu else Status.WARNING
        yield Finding("openssl", status, missing, "install openssl")


def _compiler(variable: str, usual: str, language: str) -> Iterator[Finding]:
    fallback = "clang" if usual == "gcc" and shutil.which("clang") else usual
    program = os.environ.get(variable) or (usual if shutil.which(usual) else fallback)
    remedy = f"install {usual} and binutils, or name a compiler in {variable}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "a").write_text("int answer(void) { return 1; }\n")
            compiling = [program, "-fPIC", "-x", language, "-c", "a", "-o", "a.o"]
            if problem := run_tool(compiling, folder)[1]:
                message = f"the compiler does not work: {problem}"
                yield Finding("compiler", Status.FAILED, message, remedy)
                yield Finding("ld", Status.SKIPPED, "it needs the compiler")
                return
            yield Finding("compiler", Status.OK, shutil.which(program) or program)
            problem = run_tool([program, "-shared", "a.o", "-o", "a.so"], folder)[1]
    except OSError as error:
        for check in ("compiler", "ld"):
            yield Finding(check, Status.SKIPPED, f"there is no temporary folder: {cause(error)}")
        return
    if not problem:
        yield Finding("ld", Status.OK, "it links a shared library")
    elif shutil.which("ld"):
        yield Finding("ld", Status.FAILED, f"linking fails: {problem}", f"reinstall {usual}")
    else:
        yield Finding("ld", Status.FAILED, "the linker, ld, is missing", "install binutils")


def run_tool(
    command: Sequence[str],
    folder: str | None = None,
    environment: dict[str, str] | None = None,
    seconds: float = _TOOL_SECONDS,
) -> tuple[str, str]:
    """Its output and, if it failed, why."""
    name = command[0]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError:
        return "", f"{name} is missing"
    except subprocess.TimeoutExpired:
        return "", f"{name} took more than {seconds:g} s"
    except OSError as error:
        return "", f"{name}: {cause(error)}"
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    telling = [line for line in lines if re.search("error|fail", line, re.IGNORECASE)] or lines
    said = telling[-1][:300] if telling else f"{name} exited with code {done.returncode}"
    return done.stdout, said if done.returncode else ""


def folders(work_dir: Path) -> Finding:
    needed = {"--work-dir": work_dir, "TMPDIR": Path(os.environ.get("TMPDIR") or "/tmp")}
    # Weights that are there already, or a model in a folder, need no writing.
    wanted = {
        "HF_HOME": Path(os.environ.get("HF_HOME") or user_cache_dir().with_name("huggingface"))
    }
    for setting, folder in (needed | wanted).items():
        try:
            check_writable(next(p for p in (folder, *folder.parents) if os.path.lexists(p)))
        except OSError as error:
            status = Status.FAILED if setting in needed else Status.WARNING
            message = f"cannot write to {folder}: {cause(error)}"
            return Finding("folders", status, message, f"mount a volume there, or set {setting}")
    return Finding("folders", Status.OK, ", ".join(map(str, (needed | wanted).values())))


def shared_memory(software: dict[str, str]) -> Finding:
    """One GPU needs no worker process, but the CPU back end always has one."""
    remedy = "mount an emptyDir with medium: Memory there, or give Docker --shm-size=1g"
    try:
        tempfile.TemporaryFile(dir=SHARED_MEMORY).close()
        free = shutil.disk_usage(SHARED_MEMORY).free
    except OSError as error:
        message = f"cannot write to {SHARED_MEMORY}: {cause(error)}"
        return Finding("shm", Status.FAILED, message, remedy)
    message = f"{SHARED_MEMORY} has {megabytes(free)} free"
    if free < _QUEUE_BYTES:
        message += f", and vLLM's workers need {megabytes(_QUEUE_BYTES)}"
        status = Status.FAILED if is_cpu_build(software) else Status.WARNING
        return Finding("shm", status, message, remedy)
    return Finding("shm", Status.OK, message)


def gpu_driver(software: dict[str, str]) -> Finding:
    runtimes = (found for name, found in software.items() if name.startswith("nvidia-cuda-runtime"))
    cuda = max((found.partition(".")[0] for found in runtimes), default=None)
    if not is_cpu_build(software) and _is_closed_to_us(_AMD_DEVICE):
        message = f"user {os.getuid()} may not open {_AMD_DEVICE}"
        remedy = f"add group {_AMD_DEVICE.stat().st_gid} to the pod's supplementalGroups"
        return Finding("gpu", Status.FAILED, message, remedy)
    if is_cpu_build(software) or not cuda:
        return Finding("gpu", Status.SKIPPED, "this vLLM does not use CUDA")
    query = [
        nvidia_smi() or "nvidia-smi",
        "--query-gpu=name,driver_version",
        "--format=csv,noheader",
    ]
    if _NVIDIA_DEVICE.exists() and not nvidia_smi():
        message = "nvidia-smi is missing, so the GPU is unknown and nothing is cached"
        return Finding("gpu", Status.FAILED, message, "put it on the path")
    listing, problem = run_tool(query)
    if problem or not (first := re.match(r"(.+), (\d+)\S*", listing)):
        message = f"no GPU driver answers: {problem or 'nvidia-smi lists no GPU'}"
        remedy = "install NVIDIA's driver, and give the container a GPU (gpus, or --gpus all)"
        return Finding("gpu", Status.FAILED, message, remedy)
    if int(first[2]) < (least := _LEAST_DRIVER.get(cuda, 0)):
        message = f"the driver of {first[0]} is older than CUDA {cuda} needs"
        remedy = f"upgrade it to {least} or later, unless CUDA's compatibility libraries are in use"
        return Finding("gpu", Status.WARNING, message, remedy)
    return Finding("gpu", Status.OK, first[0])


def _is_closed_to_us(device: Path) -> bool:
    return device.exists() and not os.access(device, os.R_OK | os.W_OK)
