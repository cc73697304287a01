"""Each tested release's official build. The manual's table of releases is what these see."""

import json
import os

import pytest

from devkit.gpu.nullgpu import Environment
from devkit.local import CheckError, run, wait_for
from devkit.starts import prewarm_or_fail
from support.agent import impatient_client
from support.blocks import ON_CUDA, Blocks
from support.paths import MODELS
from warmstart_agent.engine.internals import TESTED
from warmstart_agent.key import harmless

RELEASES = [pytest.param(one, marks=[] if one == "0.24" else [pytest.mark.full]) for one in TESTED]


@pytest.mark.parametrize("release", RELEASES)
def test_a_prewarm_then_a_hit(starter, tmp_path, release):
    starts, reuse = starter("qwen3", vllm=release), TESTED[release]
    prewarm_or_fail(starts, tmp_path / "cache")
    hit = starts.run(tmp_path / "cache")
    assert (hit.report["outcome"], hit.report["reuse"]) == ("hit", reuse), hit.report["message"]
    assert [graph["source"] for graph in hit.report["graphs"]] == ["cache"]
    assert (hit.report["phases"]["tracing"] == 0) == (reuse == "signature")
    assert hit.report["phases"]["check"] > 0
    assert "did not start early" not in hit.report["message"]
    assert "going on with less" not in hit.log


@pytest.mark.parametrize("release", RELEASES)
def test_twins_are_right_on_a_miss_and_on_a_hit(tmp_path, release):
    cuda = Environment.named(release)
    blocks = Blocks(tmp_path, False, cuda.variables, str(cuda.python))
    cold, swapped = (blocks.publish(blocks.start(variant)) for variant in (0, 1))
    warm = blocks.start(0)
    assert (cold.wrong, swapped.wrong, warm.wrong) == ([], [], [])
    assert (len(warm.graphs) > 90, bool(cold.compiled), warm.compiled) == (True, True, {})


@pytest.mark.full
def test_the_own_cache_of_0_11_gives_one_twin_the_others_code(tmp_path):
    cuda, output = Environment.named("0.11"), tmp_path / "right.json"
    variables = os.environ | cuda.variables | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    words = [MODELS / "run_blocks.py", output, "0", json.dumps(ON_CUDA), "float_attribute"]
    with pytest.raises(CheckError, match="too many values to unpack"):  # it takes other inputs
        run(cuda.python, *words, env=variables | {"XDG_CACHE_HOME": str(tmp_path)})


@pytest.mark.parametrize("release", [one for one in RELEASES if one.values != ("0.11",)])
def test_vllms_own_compile_factors_hold_nothing_that_the_launch_key_ignores(release):
    """Or replicas with one key would each compile."""
    cuda = Environment.named(release)
    code = "import json, vllm.envs; print(json.dumps(dict.fromkeys(vllm.envs.compile_factors())))"
    said = run(cuda.python, "-c", code, env=os.environ | cuda.variables)
    counted = dict.fromkeys(harmless.of_a_graph(json.loads(said.splitlines()[-1])), "")
    others = counted.keys() - harmless.significant_variables(counted).keys()
    assert others <= {f"{letter}_SCALE_CONSTANT" for letter in "QKV"}  # which do shape a graph


def test_the_hook_never_touches_the_driver_first(tmp_path):
    cuda, log = Environment.named("0.35"), tmp_path / "touched"
    code = "import vllm.model_executor.models.qwen2_5_vl, torch; print(torch.cuda.is_available())"
    variables = os.environ | cuda.variables | {"HOME": str(tmp_path), "NULLGPU_LOG": str(log)}
    agent = [cuda.folder / "bin/warmstart", "run", f"--cache={tmp_path}/cache", "--", cuda.python]
    assert "True" in run(*agent, "-c", code, env=variables)
    assert not log.exists()
    run(cuda.python, "-c", "import torch; torch.cuda.init()", env=variables)
    assert log.exists()


@pytest.mark.full
def test_the_rust_front_end_serves_no_user_with_code_that_fails_its_check(starter, tmp_path):
    starts = starter("qwen3", "--enforce-eager", vllm="0.36", VLLM_USE_RUST_FRONTEND="1")
    assert starts.run(tmp_path / "cache", publish=True).report["published"]
    assert starts.run(tmp_path / "cache").report["outcome"] == "hit"
    (manifest,) = tmp_path.glob("cache/v1/*/entries/*/manifest.json")
    manifest.write_text(manifest.read_text().replace('"7": -1.0', '"7": -9.0'))
    request = {"prompt": "A question", "max_tokens": 1}
    with (
        starts.launched(["run", f"--cache={tmp_path}/cache"]) as (_, server, disk),
        impatient_client(lambda: server.request("/v1/completions", request)) as answers,
    ):
        wait_for("the check", lambda: "starting again" in (disk / "log").read_text(), 600)
        assert answers == []
        wait_for("an answer", lambda: answers, 600)
