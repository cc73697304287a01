"""A hit means that no compiler ran before the server was ready."""

import pytest

from devkit.local import wait_for
from support.agent import with_startup_code

BUILD = """import subprocess
folder = pathlib.Path(os.environ["OUR_KERNELS"])
folder.mkdir(exist_ok=True, parents=True)
(folder / "k.c").exists() or (folder / "k.c").write_text("int k;")
(folder / "k.o").exists() or {how}
"""
WAYS = {
    "directly": 'subprocess.run(["gcc", "-c", "k.c", "-o", "k.o"], cwd=folder)',
    "by-a-shell": 'os.system(f"gcc -c {folder}/k.c -o {folder}/k.o")',
    "by-a-script": 'subprocess.run(["sh"], input=b"true; exec ../bin/nvcc k.cu -ok.o", cwd=folder)',
}


@pytest.mark.parametrize("way", WAYS)
def test_a_build_outside_the_caches_is_partial_and_names_the_compiler(agent, tmp_path, way):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").write_text("#!/bin/sh\nsleep 1.5\n")
    (tmp_path / "bin/nvcc").chmod(0o755)
    variables = with_startup_code(agent, tmp_path / "site", BUILD.format(how=WAYS[way]))
    agent.fill(**variables, OUR_KERNELS=str(tmp_path / "one"))
    report = agent.serve(**variables, OUR_KERNELS=str(tmp_path / "other"))
    assert (report["outcome"], report["reason"]) == ("partial", "KernelsBuilt")
    assert report["message"].startswith(f"{'nvcc' if 'nvcc' in WAYS[way] else 'gcc'} built kernels")


def test_prewarm_names_the_folder_and_extra_caches_then_gives_a_hit(agent, tmp_path):
    forgetful = BUILD.format(how=WAYS["directly"]) + "(folder / 'k.o').unlink()"
    kernels = {"OUR_KERNELS": str(tmp_path / "kernels")}
    done = agent.finish("prewarm", **with_startup_code(agent, tmp_path / "a", forgetful), **kernels)
    assert done.returncode == 0
    assert f"gcc builds in {tmp_path}/kernels, which no entry carries" in done.stderr
    variables = with_startup_code(agent, tmp_path / "b", BUILD.format(how=WAYS["directly"]))
    variables["WARMSTART_EXTRA_CACHES"] = "OUR_KERNELS"
    assert "no entry carries" not in agent.finish("prewarm", **variables).stderr
    assert agent.serve(**variables)["outcome"] == "hit"


def test_asking_a_compiler_a_question_is_no_build(agent, tmp_path):
    code = "import ctypes.util; ctypes.util.find_library('absent'); os.system('gcc --version')"
    variables = with_startup_code(agent, tmp_path / "site", code)
    agent.fill(**variables)
    assert agent.serve(**variables)["outcome"] == "hit"


def test_a_kernel_built_for_an_early_request_is_counted_apart(agent, tmp_path):
    # The server takes a request before the agent has seen that it is ready.
    code = """import http.server, time
def activate(server, stock=http.server.HTTPServer.server_activate):
    time.sleep(0.5)
    stock(server)
    time.sleep(0.5)
    pathlib.Path(os.environ["TRITON_CACHE_DIR"], os.environ["KERNEL"]).write_text("x")
http.server.HTTPServer.server_activate = activate"""
    variables = with_startup_code(agent, tmp_path / "site", code)
    agent.fill(**variables, KERNEL="known")
    with agent.serving(**variables, KERNEL="early", WARMSTART_REPUBLISH_AFTER="0.2"):
        assert (agent.report["outcome"], agent.report["late_files"]) == ("hit", {"triton": 1})
        agent.tokens(new_kernel="later")
        wait_for("the count", lambda: agent.report["late_files"] == {"triton": 2}, 30)
        assert agent.report["outcome"] == "hit"
