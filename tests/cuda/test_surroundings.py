"""Other compilers, users and releases, under the official CUDA build on the null GPU."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from devkit.gpu.nullgpu import Environment
from devkit.models import zoo_models
from devkit.models.zoo import CUDA
from devkit.starts import Starter, check_hit, prewarm_or_fail
from support.entries import quarantined_in
from support.models import python_path
from support.needs import need_programs
from support.paths import PLUGINS
from support.release import released_agent, with_agent

pytestmark = pytest.mark.full

GPU_PLUGINS = python_path(PLUGINS / "gpu_plugins")


def test_what_nvcc_builds_outside_the_caches_is_named(starter, tmp_path):
    starts = starter("qwen3", "--enforce-eager", PLUGIN_KERNELS=f"{tmp_path}/own", **GPU_PLUGINS)
    done = starts.prewarm(tmp_path / "cache")
    assert done.exit_code == 0, done.log[-6000:]
    assert "the check: partial (KernelsBuilt), nvcc built kernels" in done.log
    assert f"nvcc builds in {tmp_path}/own, which no entry carries" in done.log


def test_two_ranks_hit_and_a_node_that_cannot_fuse_all_reduces_keeps_to_itself(starter, tmp_path):
    cache, two = tmp_path / "cache", {"NULLGPU_COUNT": "2", **GPU_PLUGINS}
    sound = starter("qwen3", "-tp=2", PLUGIN_ALL_REDUCE="1", **two)
    prewarm_or_fail(sound, cache)
    failing = starter("qwen3", "-tp=2", **two).run(cache, publish=True)
    assert (failing.report["reason"], failing.report["published"]) == ("SignatureChanged", True)
    assert "all_reduce_fusion" in failing.report["message"]
    assert quarantined_in(cache) == []
    again = sound.run(cache)
    assert again.report["outcome"] == "hit", again.report["message"]
    assert [graph["rank"] for graph in again.report["graphs"]] == [0, 1]
    assert "fused an all-reduce" in again.log
    unfused = starter("qwen3", "-tp=2", **two).run(cache).report
    assert unfused["outcome"] == "hit", unfused["message"]


def test_an_entry_of_the_first_release_is_a_hit(starter, tmp_path):
    script = f'exec python {released_agent(tmp_path / "old")} "$@"'
    path = Environment.named("0.35").variables["PATH"]
    bare = ("vllm", "serve")  # the first release did not look into a shell
    old = starter("qwen3", program=bare, **with_agent(tmp_path / "bin", script, path))
    cold = old.run(tmp_path / "cache", publish=True)
    warm = starter("qwen3", program=bare).run(tmp_path / "cache")
    check_hit(warm, cold)
    assert warm.report["launch_key"] != cold.report["launch_key"]


@pytest.fixture
def open_folder():
    """pytest's own folders are closed to other users."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def test_a_user_that_the_image_does_not_know(open_folder):
    need_programs("setpriv")
    if os.geteuid():
        pytest.skip("only root can become another user")
    cuda = Environment.named("0.35")
    model = zoo_models(["qwen3"], open_folder, CUDA)["qwen3"]
    (model.folder / "model.safetensors").chmod(0o644)
    become = "setpriv --reuid=2000 --regid=0 --clear-groups env -u USER -u LOGNAME"
    script = f'chown 2000 "$HOME" "$TMPDIR"; exec {become} {cuda.folder}/bin/warmstart "$@"'
    variables = cuda.variables | with_agent(open_folder / "bin", script, cuda.variables["PATH"])
    starts = Starter(open_folder, model, (), variables | {"HF_HOME": f"{open_folder}/hub"})
    prewarm_or_fail(starts, open_folder / "cache")
    assert starts.run(open_folder / "cache").report["outcome"] == "hit"
    assert (open_folder / "cache").stat().st_uid == 2000
