"""The folders in which stock vLLM keeps what it compiles."""

import json
import shutil
import sys

import pytest

from devkit.local import free_port, run
from support.agent import with_startup_code
from support.paths import STANDIN

SEEN = "import json; print('sees', json.dumps(dict(os.environ)), flush=True)"


def variables_in(log):
    return json.loads(next(one for one in log.splitlines() if one.startswith("sees "))[5:])


@pytest.mark.parametrize("file", ["compilation/decorators.py", "worker/model_runner.py"])
def test_a_bypass_changes_no_variable(agent, tmp_path, file):
    given = with_startup_code(agent, tmp_path / "site", SEEN) | {"VLLM_CACHE_ROOT": "/volume"}
    (tmp_path / "site/vllm" / file).parent.mkdir()
    (tmp_path / "site/vllm" / file).touch()
    report = agent.serve(until="warmstart: bypass", **given)
    assert (report["reason"], report["reuse"]) == ("UnsupportedVllm", None)
    seen, wanted = variables_in(agent.log), agent.environment(given)
    assert {name for name, _ in seen.items() ^ wanted.items()} <= {"LC_CTYPE", "_"}


def test_reuse_by_content_turns_off_only_the_caches_that_this_vllm_has(agent, tmp_path):
    given = with_startup_code(agent, tmp_path / "site", SEEN)
    (tmp_path / "site/vllm/envs.py").write_text("VLLM_DISABLE_COMPILE_CACHE = None")
    assert agent.fill(**given)["reuse"] == "content"
    seen = variables_in(agent.log)
    assert (seen["VLLM_DISABLE_COMPILE_CACHE"], "VLLM_USE_AOT_COMPILE" in seen) == ("1", False)


@pytest.mark.parametrize("mode", ["ReadWrite", "ReadOnly"])
def test_while_the_service_is_down_they_get_what_was_compiled(agent, tmp_path, mode):
    down = {"WARMSTART_CACHE": f"http://127.0.0.1:{free_port()}", "WARMSTART_CACHE_MODE": mode}
    down |= {"TRITON_CACHE_DIR": f"{tmp_path}/volume", "VLLM_CACHE_ROOT": f"{tmp_path}/vllm"}
    assert agent.serve(until="not published", **down)["reason"] == "CacheUnavailable"
    assert (tmp_path / "volume/kernel/code").read_text() == "good"
    shutil.rmtree(agent.workspace.slot)
    again = agent.serve(**down)
    assert (again["outcome"], "own copy" in again["message"]) == ("hit", True)


def test_while_it_is_up_they_get_nothing(agent, tmp_path):
    agent.fill(TRITON_CACHE_DIR=f"{tmp_path}/volume", VLLM_CACHE_ROOT=f"{tmp_path}/vllm")
    assert not (tmp_path / "volume").exists()
    assert not (tmp_path / "vllm").exists()


def test_an_editable_vllm_gets_bytecode_and_the_flag_that_drains(agent, tmp_path):
    source = shutil.copytree(
        STANDIN / "vllm", tmp_path / "src/vllm", ignore=shutil.ignore_patterns("__pycache__")
    )
    (source / "envs.py").touch()
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    (site,) = venv.glob("lib/*/site-packages")
    (site / "__editable__.vllm.pth").write_text("import finder")
    (site / "finder.py").write_text(
        "import sys, importlib.machinery as m\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        f"        return m.PathFinder.find_spec(name, ['{source.parent}'] * (name == 'vllm'))\n"
        "sys.meta_path.append(Finder)"
    )
    agent.variables |= {"PATH": f"{venv}/bin:{agent.variables['PATH']}", "PYTHONPATH": ""}
    agent.fill(WARMSTART_DRAIN_TIMEOUT="50")
    assert agent.take_starts()[0][-1] == "--shutdown-timeout=50"
    assert agent.serve()["outcome"] == "hit"
    restored = (agent.workspace.slot / "disowned.jsonl").read_text()
    assert "src/vllm/server.cpython" in restored
