import os

from devkit.gpu.nullgpu import Environment
from devkit.local import run
from support.entries import empty_workspace
from support.paths import PROGRAMS
from warmstart_agent.workspace.journal import CompilerRan


def test_a_stored_kernel_is_what_cute_would_build_and_another_constant_is_built(tmp_path):
    cuda, workspace = Environment.named("0.35"), empty_workspace(tmp_path / "work")
    stock = os.environ | cuda.variables | {"HOME": str(tmp_path)}

    def kernels(variables, *biases):
        return run(cuda.python, PROGRAMS / "compile_cute.py", *biases, env=variables).split()

    def builds():
        return len(workspace.journal.events(CompilerRan))

    zero, one = kernels(stock, "0", "1")
    assert zero != one
    hooked = workspace.hooked(stock)
    assert (kernels(hooked, "1"), builds()) == ([one], 1)
    assert (kernels(hooked, "0", "1"), builds()) == ([zero, one], 2)
