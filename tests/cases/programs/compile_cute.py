"""Print a digest of what CuTe makes of FlashInfer's norm: compile_cute.py BIAS..."""

import hashlib
import sys

from flashinfer.norm.kernels.rmsnorm import _get_compiled_rmsnorm_kernel

for bias in sys.argv[1:]:
    kernel = _get_compiled_rmsnorm_kernel("bfloat16", 128, float(bias), True, 90)
    print(hashlib.sha256(str(kernel.ir_module).encode()).hexdigest())
