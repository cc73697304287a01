"""Compiles a real sm90 kernel, which needs no GPU, and prints what Triton had to do."""

from types import SimpleNamespace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def double(pointer):
    tl.store(pointer, tl.load(pointer) * 2)


triton.knobs.compilation.listener = lambda cache_hit, **_: print(
    "cached" if cache_hit else "compiled"
)
target = GPUTarget("cuda", 90, 32)
triton.compile(ASTSource(double, {"pointer": "*fp32"}), target=target)

# Timing a kernel needs a GPU, so only the timings are made up; the cache is Triton's own.
triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
configs = [triton.Config({}, num_warps=warps) for warps in (2, 4)]
tuner = triton.autotune(configs, key=[], cache_results=True)(double)


def tune():
    print("tuned")
    tuner.configs_timings = dict(zip(configs, ([2.0], [1.0]), strict=True))
    tuner.cache["any"] = configs[1]


tuner.check_disk_cache("any", configs, tune)
assert tuner.cache["any"].num_warps == 4
