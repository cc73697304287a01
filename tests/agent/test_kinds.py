"""What an entry carries, through the real command."""

import compileall
import json
import os
import subprocess
import sys

import pytest

from devkit.local import wait_for
from support.agent import with_startup_code
from support.paths import WARMSTART

# Where each library writes, below the variable that moves it; and what must stay behind.
CARRIED = {
    "DG_JIT_CACHE_DIR": "cache/kernel.a/kernel.cubin",
    "FLASHINFER_WORKSPACE_BASE": ".cache/flashinfer/90a/generated/kernel.cu",
    "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR": "hash/autotune_configs.json",
    "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR": "hash/fwd/kernel.o",
    "CUTE_DSL_CACHE_DIR": "kernel.mlir",
    "TRTLLM_DG_CACHE_DIR": "cache/gemm_128_128/nvcc_kernel.cubin",
    "HUMMING_CACHE_DIR": "hash/humming.cubin",
    "QUACK_CACHE_DIR": "hash/quack.o",
    "TILELANG_CACHE_DIR": "hash/kernel_lib.so",
    "TORCH_EXTENSIONS_DIR": "name/name.so",
    "CUDA_CACHE_PATH": "a/b/hash",
    "OUR_OWN_CACHE": "kernel",
}
LEFT = [
    ("DG_JIT_CACHE_DIR", "tmp/half"),
    ("TRTLLM_DG_CACHE_DIR", "tmp/begun"),
    ("FLASHINFER_WORKSPACE_BASE", ".cache/flashinfer/flashinfer_jit.log"),
    ("VLLM_CACHE_ROOT", "gpu_p2p_access_cache_for_0.json"),
    ("VLLM_CACHE_ROOT", "outlines/cache.db"),
    ("VLLM_CACHE_ROOT", "startup_plan/plan.json"),
]


def test_every_kind_of_cache_travels_and_what_is_one_hosts_does_not(agent, tmp_path):
    code = f"""for variable, name in {[*CARRIED.items(), *LEFT]}:
    path = pathlib.Path(os.environ[variable], name)
    print("found" if path.exists() else "made", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.exists() or path.write_text("x")
print(flush=True)"""
    variables = with_startup_code(agent, tmp_path / "site", code)
    variables["WARMSTART_EXTRA_CACHES"] = "OUR_OWN_CACHE"
    agent.fill(**variables)
    assert agent.serve(**variables, WARMSTART_WORK_DIR=str(tmp_path / "w"))["outcome"] == "hit"
    found = {line.split()[1] for line in agent.log.splitlines() if line.startswith("found")}
    assert found == set(CARRIED.values())


@pytest.mark.parametrize(("name", "said"), [("/a/path", "not the name"), ("HF_HOME", "weights")])
def test_an_extra_cache_must_be_a_variable_and_no_home(agent, name, said):
    done = agent.finish("run", WARMSTART_EXTRA_CACHES=name)
    assert (done.returncode, said in done.stderr) == (2, True)


def test_kernels_compiled_while_serving_are_published_and_replicas_add_up(agent):
    often = {"WARMSTART_REPUBLISH_AFTER": "0.2"}
    reader, writer = agent.replica("reader"), agent.replica("writer")
    agent.fill()
    with agent.serving(**often), reader.serving(**often, WARMSTART_CACHE_MODE="ReadOnly"):
        reader.tokens(new_kernel="never")
        with writer.serving(**often):
            writer.tokens(new_kernel="one")
            wait_for("a second entry", lambda: len(agent.manifests) == 2, 30)
        agent.tokens(new_kernel="two")
        wait_for("a third entry", lambda: len(agent.manifests) == 3, 30)
    assert agent.serve()["kinds"]["triton"] == {"restored": 3, "new": 0}


def test_bytecode_travels_where_an_image_has_none_and_is_checked_by_content(agent, tmp_path):
    site = tmp_path / "site"
    variables = with_startup_code(agent, site, "import vllm.envs") | {
        "PYTHONDONTWRITEBYTECODE": "1"
    }

    def write_source(text):
        (site / "vllm/envs.py").write_text(f"print({text!r}, flush=True)")
        os.utime(site / "vllm/envs.py", (0, 0))  # as in a reproducible image

    write_source("old")
    agent.fill(**variables)
    report = agent.serve(**variables)
    assert (report["outcome"], report["kinds"]["bytecode"]["restored"] > 5) == ("hit", True)
    write_source("new")
    agent.serve(**variables)
    assert {"old", "new"} & set(agent.log.splitlines()) == {"new"}

    compileall.compile_dir(site, quiet=1)
    assert "bytecode" not in agent.fill(model="other", **variables)["kinds"]


def test_a_program_that_never_imports_vllm_keeps_its_own_caches(agent):
    look = "import os, json; print(json.dumps(dict(os.environ)))"
    environment = agent.environment({"TRITON_CACHE_DIR": "mine"})

    def seen(code):
        command = [WARMSTART, "run", "--", sys.executable, "-c", code]
        return json.loads(subprocess.check_output(command, env=environment))

    assert (seen(look)["TRITON_CACHE_DIR"], "VLLM_CACHE_ROOT" in seen(look)) == ("mine", False)
    assert agent.report["outcome"] == "bypass"
    assert seen(f"import vllm; {look}")["TRITON_CACHE_DIR"].endswith("caches/triton")


@pytest.mark.parametrize("own", [None, "0"])
def test_flash_attentions_cache_is_on_unless_the_user_says_otherwise(agent, tmp_path, own):
    name = "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED"
    code = f"print('enabled:', os.environ[{name!r}], flush=True)"
    agent.serve(**with_startup_code(agent, tmp_path / "site", code), **({name: own} if own else {}))
    assert f"enabled: {own or 1}" in agent.log
