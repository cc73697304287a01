"""What a worker does besides loading its model. Put this folder on PYTHONPATH.

PLUGIN_KERNELS     a folder, in which nvcc builds a kernel
PLUGIN_ALL_REDUCE  gives the fused all-reduce a workspace, which the null GPU cannot make
"""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace


def register():
    from vllm.v1.worker.gpu_worker import Worker

    stock = Worker.load_model

    def load_model(*args, **kwargs):
        stock(*args, **kwargs)
        if folder := os.environ.get("PLUGIN_KERNELS"):
            build_kernel(Path(folder))
        if os.environ.get("PLUGIN_ALL_REDUCE"):
            provide_workspace()

    Worker.load_model = load_model


def build_kernel(folder):
    folder.mkdir(exist_ok=True)
    (folder / "kernel.cu").write_text("__global__ void kernel() {}")
    subprocess.run(["nvcc", "-cubin", "kernel.cu", "-o", "kernel.cubin"], cwd=folder, check=True)


def provide_workspace():
    from vllm.compilation.passes.fusion import allreduce_rms_fusion as fusion

    workspace = SimpleNamespace(backend="trtllm")
    fusion.get_fi_ar_workspace = fusion.get_fi_ar_quant_workspace = lambda **_: workspace
    fusion.flashinfer_comm.allreduce_fusion = lambda **_: print("fused an all-reduce", flush=True)
