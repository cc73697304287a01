"""Compiles a real sm90 kernel, which needs no GPU, and prints whether Triton's cache had it."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def double(pointer):
    tl.store(pointer, tl.load(pointer) * 2)


triton.knobs.compilation.listener = lambda cache_hit, **_: print(cache_hit)
triton.compile(ASTSource(double, {"pointer": "*fp32"}), target=GPUTarget("cuda", 90, 32))
