"""What a worker does besides loading its model. Put this folder on PYTHONPATH.

PLUGIN_KERNELS  a folder, in which nvcc builds a kernel once; CuTe then builds one in memory
"""

import os
import subprocess
from pathlib import Path


def register():
    from vllm.v1.worker.gpu_worker import Worker

    stock = Worker.load_model

    def load_model(*args, **kwargs):
        stock(*args, **kwargs)
        if folder := os.environ.get("PLUGIN_KERNELS"):
            build_kernels(Path(folder))

    Worker.load_model = load_model


def build_kernels(folder):
    from cutlass import cute

    @cute.kernel
    def kernel():
        pass

    @cute.jit
    def launch():
        kernel().launch(grid=(1, 1, 1), block=(1, 1, 1))

    cute.compile(launch)
    folder.mkdir(exist_ok=True)
    (folder / "kernel.cu").write_text("__global__ void kernel() {}")
    subprocess.run(["nvcc", "-cubin", "kernel.cu", "-o", "kernel.cubin"], cwd=folder, check=True)
