"""Warmstart as users install it: outside the checkout, with nothing of the tests' environment."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.util import find_spec

import pytest

from devkit.local import TOOLS, run
from devkit.models import tiny_model
from devkit.starts import Starter, check_hit
from support.needs import need_vllm
from support.paths import ROOT

_CLASSIFIERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
OLDEST, *_, NEWEST = re.findall(r"3\.\d+", str(_CLASSIFIERS))


def installed(source, folder, python=sys.executable):
    """The new environment's bin folder, and what pip added to it."""

    def packages():
        return {one["name"] for one in json.loads(run(folder / "bin/pip", "list", "--format=json"))}

    run(python, "-m", "venv", folder)
    before = packages()
    run(folder / "bin/pip", "install", source, cwd=folder)
    return folder / "bin", {name.replace("_", "-") for name in packages() - before}


def agent_tests(programs, *selection):
    variables = os.environ | {"TESTED_WARMSTART": str(programs / "warmstart")}
    command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", *selection]
    run(*command, f"--basetemp={programs.with_name('tests')}", cwd=ROOT, env=variables)


def test_from_a_git_url_it_adds_nothing_else_and_names_what_an_extra_needs(repository, tmp_path):
    programs, added = installed(f"git+{repository.as_uri()}", tmp_path)
    assert added == {"vllm-warmstart"}
    agent_tests(programs, "tests/agent/test_run.py", "-knext_start_hits")
    refused = subprocess.run([programs / "warmstart", "server"], capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    run(*shlex.split(refused.stderr.partition("; run: ")[2]))
    assert "--store" in run(programs / "warmstart", "server", "--help")


@pytest.mark.parametrize(
    ("version", "selection"),
    [
        (NEWEST, ["tests/agent/test_run.py", "tests/agent/test_early_processes.py"]),
        pytest.param(NEWEST, ["tests/agent"], marks=pytest.mark.full),
        pytest.param(OLDEST, ["tests/agent"], marks=pytest.mark.full),
    ],
    ids=["newest-briefly", "newest", "oldest"],
)
def test_from_the_wheel_the_agents_tests_pass_on_this_python(wheel, tmp_path, version, selection):
    python = TOOLS.with_name(f"python{version}") / "bin/python3"
    if not python.exists():
        pytest.skip(f"Python {version} is not there: run hack/setup")
    programs, added = installed(wheel, tmp_path, python)
    assert added == {"vllm-warmstart"}
    for name in ("yaml", "uvicorn", "click", "h11"):  # what the stand-in takes from a real vLLM
        site = tmp_path / f"lib/python{version}/site-packages"
        (site / name).symlink_to(find_spec(name).submodule_search_locations[0])
    agent_tests(programs, *selection)


@pytest.mark.full
def test_the_wheel_and_the_git_url_run_the_main_job_with_real_vllm(
    wheel, repository, tmp_path, monkeypatch
):
    need_vllm()
    starter, starts = Starter(tmp_path, tiny_model(tmp_path / "model")), []
    monkeypatch.chdir(tmp_path)
    for name, source in (("wheel", wheel), ("git", f"git+{repository.as_uri()}")):
        programs, _ = installed(source, tmp_path / name)
        monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
        starts.append(starter.run(tmp_path / "cache", publish=True))
    check_hit(*reversed(starts))
