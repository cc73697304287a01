"""Official CUDA builds on the null GPU, which runs no kernel. The manual describes it.

`python -m devkit.gpu.nullgpu VENV` puts it into that environment, in place of NVIDIA's libraries.
"""

import os
import re
import shutil
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from devkit.local import ROOT, run

_SOURCES = ROOT / "hack" / "nullgpu"
# A function belongs to the first library whose pattern begins its name.
_LIBRARIES = {
    "_*cuda[A-Z]": "libcudart.so.13",
    "cuFile": "libcufile.so.0",
    "cu[A-Z]": "libcuda.so.1",
    "cublasLt": "libcublasLt.so.13",
    "cublas": "libcublas.so.13",
    "cusparseLt": "libcusparseLt.so.0",
    "cusparse": "libcusparse.so.12",
    "cufft": "libcufft.so.12",
    "cudnn": "libcudnn.so.9",
    "nccl": "libnccl.so.2",
    "cupti": "libcupti.so.13",
    "nvshmem": "libnvshmem_host.so.3",
    "nvml": "libnvidia-ml.so.1",
}
_IN_CUDA_12 = {".so.13": ".so.12", "libcufft.so.12": "libcufft.so.11"}
_LINKED_BY = ("torch/lib/*.so", "torchvision/_C*.so", "vllm/**/*.so")
# Where to find the functions that are looked up while a program runs, or by code built then.
_NAMED_IN = {
    "nvidia/*/include/cuda.h": r"\bcu[A-Z]\w+",
    "nvidia/*/include/cuda_runtime_api.h": r"(?<=CUDARTAPI )cuda\w+",
    "pynvml.py": r'(?<=")nvml\w+(?=")',
    "vllm/third_party/pynvml.py": r'(?<=")nvml\w+(?=")',
    "vllm/distributed/device_communicators/pynccl_wrapper.py": r'(?<=")nccl\w+(?=")',
}
_AGENT = """#!{python}
import runpy, sys
sys.path.insert(0, {source!r})
runpy.run_module("warmstart_agent", run_name="__main__")
"""


@dataclass(frozen=True)
class Environment:
    folder: Path

    @staticmethod
    def named(name: str) -> "Environment":
        """One of hack/requirements/cuda-NAME.txt, installed now if need be."""
        run(ROOT / "hack/setup", "--cuda", name)
        return Environment(ROOT / ".tools" / f"cuda-{name}")

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    @property
    def toolkit(self) -> Path:
        return self.site / "nvidia" / ("cuda_runtime" if self.is_cuda_12 else "cu13")

    @property
    def is_cuda_12(self) -> bool:
        return (self.site / "nvidia" / "cuda_nvcc").exists()

    @property
    def libraries(self) -> Path:
        return self.toolkit / "lib64"  # where builds look, and the wheels put nothing

    @property
    def variables(self) -> dict[str, str]:
        programs = [self.folder / "bin", self.toolkit / "bin", os.environ["PATH"]]
        return {
            "PATH": os.pathsep.join(map(str, programs)),
            "CUDA_HOME": str(self.toolkit),
            "LD_LIBRARY_PATH": f"{self.libraries}:{self.toolkit / 'lib'}",
            "NCCL_SOCKET_IFNAME": "lo",
            "FLASHINFER_NO_DOWNLOAD": "1",
            "VLLM_USE_FLASHINFER_SAMPLER": "0",  # nvcc takes minutes over it
            "PYTHONDONTWRITEBYTECODE": "",  # images have bytecode; here the first import writes it
        }


def install(environment: Environment, *more_packages: Path) -> None:
    out, toolkit = environment.libraries, environment.toolkit
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    for real in toolkit.glob("lib/libcudart.so*"):  # its wheel is here for the headers
        real.unlink()
    headers = (f"-I{folder}" for folder in toolkit.parent.glob("*/include"))
    _link(out / "libnullgpu.so", "-O1", "-fPIC", *headers, _SOURCES / "nullgpu.c")
    written = set(_symbols("--defined-only", out / "libnullgpu.so"))
    for library, versions in _functions(environment.site, *more_packages).items():
        for new, old in _IN_CUDA_12.items() if environment.is_cuda_12 else ():
            library = library.replace(new, old)
        _make_stub(out / library, {version: names - written for version, names in versions.items()})
    shutil.copy(_SOURCES / "nvidia-smi", environment.folder / "bin")
    shutil.copy(_SOURCES / "nullgpu_results.py", environment.site)
    (environment.site / "nullgpu.pth").write_text("import nullgpu_results\n")
    agent = environment.folder / "bin" / "warmstart"  # on this Python, as in a pod
    agent.write_text(_AGENT.format(python=environment.python, source=str(ROOT / "cachesvc")))
    agent.chmod(0o755)
    if (environment.site / "vllm").exists():
        run(environment.python, "-c", "import vllm.envs", env=os.environ | environment.variables)


def _functions(site: Path, *more: Path) -> dict[str, dict[str, set[str]]]:
    """By library and symbol version."""
    binaries = [file for root in (site, *more) for name in _LINKED_BY for file in root.glob(name)]
    symbols = set(_symbols("--undefined-only", *binaries))
    for name, pattern in _NAMED_IN.items():
        for file in site.glob(name):
            symbols.update(re.findall(pattern, file.read_text()))
    found: dict[str, dict[str, set[str]]] = {name: defaultdict(set) for name in _LIBRARIES.values()}
    for symbol in symbols:
        name, _, version = symbol.partition("@")
        if start := next((start for start in _LIBRARIES if re.match(start, name)), None):
            found[_LIBRARIES[start]][version].add(name)
    return found


def _symbols(which: str, *binaries: Path) -> list[str]:
    return run("nm", "--dynamic", "--format=just-symbols", which, *binaries).split()


def _make_stub(library: Path, versions: dict[str, set[str]]) -> None:
    """Its own functions return 0, for success. The others it takes from libnullgpu."""
    source, script = library.with_name("stub.c"), library.with_name("stub.map")
    names = sorted(set().union(*versions.values()))
    source.write_text("".join(f"long {name}(void) {{ return 0; }}\n" for name in names))
    listed = {version: "".join(f"{n};" for n in names) for version, names in versions.items()}
    nodes = [f"{version} {{ {text} }};" for version, text in listed.items() if version]
    script.write_text("\n".join(nodes) or "{ global: *; };")
    options = f"-Wl,--version-script={script},--no-as-needed,-rpath,$ORIGIN"
    _link(library, source, options, f"-L{library.parent}", "-lnullgpu")
    library.with_suffix("").symlink_to(library.name)


def _link(library: Path, *arguments: str | Path) -> None:
    run("gcc", "-shared", "-o", library, f"-Wl,-soname,{library.name}", *arguments)


if __name__ == "__main__":
    install(Environment(Path(sys.argv[1]).resolve()))
