"""Makes the official vLLM wheel in a folder run on a CPU, with the installed build's extension."""

import compileall
import sys
import sysconfig
import zipfile
from pathlib import Path

from devkit.local import ROOT

# On x86 it wants triton-cpu, which has no release. Its runner for other CPUs needs none.
_RELAXED_CHECKS = {
    'raise RuntimeError("vLLM on x86 CPUs requires Triton (triton-cpu).")': "pass",
    "not HAS_TRITON and cls.get_cpu_architecture() != CpuArchEnum.X86": "not HAS_TRITON",
}


def unpack(folder: Path) -> None:
    (wheel,) = folder.glob("vllm-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        wanted = (name for name in archive.namelist() if name.endswith((".py", ".json", ".jinja")))
        archive.extractall(folder, [name for name in wanted if name.startswith("vllm/")])
    wheel.unlink()
    for extension in Path(sysconfig.get_path("purelib"), "vllm").glob("*.so"):
        (folder / "vllm" / extension.name).symlink_to(extension)
    version = wheel.name.split("-")[1] + "+cpu"
    metadata = folder / f"vllm-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    platform = folder / "vllm/platforms/cpu.py"
    for check, relaxed in _RELAXED_CHECKS.items():
        platform.write_text(platform.read_text().replace(check, relaxed))
    with (folder / "vllm/_cpu_ops.py").open("a") as operators:
        operators.write((ROOT / "hack/devkit/cpu_ops_0_35.txt").read_text())
    compileall.compile_dir(folder / "vllm", quiet=2)


if __name__ == "__main__":
    unpack(Path(sys.argv[1]))
