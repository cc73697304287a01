"""`warmstart doctor` with real compilers, and a path that lacks one tool at a time."""

import json
import os
import shutil
import sys
from dataclasses import replace

import pytest

from devkit.local import free_port
from support.needs import need_programs
from support.paths import STANDIN
from warmstart_agent.checks import machine
from warmstart_agent.key.software import Installation

TOOLS = ("g++", "gcc", "as", "ld", "openssl")


@pytest.fixture
def without(agent):
    need_programs(*TOOLS)
    agent.install("vllm", "0.32.0+cpu")

    def path_without(missing=None):
        (folder := agent.folder / "bin").mkdir()
        (folder / "python3").symlink_to(sys.executable)
        for tool in set(TOOLS) - {missing}:
            (folder / tool).symlink_to(shutil.which(tool))
        agent.variables["PATH"] = f"{STANDIN / 'bin'}:{folder}"
        return folder

    return path_without


def trouble(agent, *options, **variables):
    """The stand-in has no compile decorator, so it never passes for a tested vLLM."""
    done = agent.ask("doctor", "--json", *options, **variables)
    checks = {one["check"]: one for one in json.loads(done.stdout)["checks"]}
    assert done.returncode == any(one["status"] == "failed" for one in checks.values())
    assert checks.pop("vllm")["status"] == "warning"
    return {
        name: f"{one['status']}: {one['message']}: {one['remedy']}"
        for name, one in checks.items()
        if one["status"] not in ("ok", "skipped")
    }


def test_a_sound_machine_passes_and_the_cache_is_left_as_it_was(agent, without):
    without()
    assert trouble(agent) == {}
    assert [path for path in agent.store.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("missing", "check", "said"),
    [
        ("g++", "compiler", "g++ is missing: install g++"),
        ("ld", "ld", "the linker, ld, is missing: install binutils"),
        ("openssl", "openssl", "is missing: install openssl"),
    ],
)
def test_a_missing_tool_is_named_also_in_a_failed_starts_last_line(
    agent, without, missing, check, said
):
    without(missing)
    ((name, found),) = trouble(agent).items()
    assert (name, found.startswith("failed"), said in found) == (check, True, True)
    for command, code in (("run", 1), ("prewarm", 20)):
        done = agent.finish(command, STANDIN_EXIT_LATE="1")
        assert (done.returncode, said in done.stderr.splitlines()[-1]) == (code, True)


def test_a_start_that_fails_before_it_could_compile_does_not_blame_the_compiler(agent, without):
    without("ld")
    said = agent.finish("run", STANDIN_EXIT="1").stderr
    assert (said.endswith("stand-in: cannot serve this model\n"), "cause" in said) == (True, False)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "failed: no GPU driver answers: nvidia-smi is missing"),
        ("echo NVIDIA-SMI has failed; exit 9", "failed: no GPU driver answers: NVIDIA-SMI has"),
        ("echo A100, 535.1.2", "warning: the driver of A100, 535.1.2 is older than CUDA 13"),
        ("echo A100, 580.1", ""),
    ],
)
def test_a_cuda_build_needs_a_driver(agent, without, script, said):
    if not script and os.path.exists("/dev/nvidiactl"):
        said = "warning: nvidia-smi is missing"
    folder = without()
    agent.install("vllm", "0.32.0")
    agent.install("nvidia_cuda_runtime", "13.0.1")
    if script:
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "nvidia-smi").chmod(0o755)
    assert [found[: len(said)] for found in trouble(agent).values()] == ([said] if said else [])


def test_folders_and_a_cache_that_cannot_be_used(agent, without):
    without()
    found = trouble(agent, "--work-dir=/proc/no", f"--cache=http://127.0.0.1:{free_port()}")
    assert found.keys() == {"folders", "cache-read"}
    assert "set --work-dir" in found["folders"]
    assert trouble(agent, "--cache=/proc/no").keys() == {"cache-write"}
    assert trouble(agent, "--cache=/proc/no", "--cache-mode=ReadOnly") == {}


def test_missing_headers_and_dockers_shared_memory(tmp_path, monkeypatch):
    installation = replace(Installation.of(sys.executable), headers=tmp_path, python="3.12.4")
    found = {one.check: one for one in machine.toolchain(installation, {})}["headers"]
    assert (found.status, found.remedy) == ("failed", "install python3.12-dev")
    monkeypatch.setattr(machine, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(machine, "_QUEUE_BYTES", shutil.disk_usage(tmp_path).total + 1)
    found = [machine.shared_memory({"vllm": version}) for version in ("1+cpu", "1")]
    assert ([one.status for one in found], "--shm-size" in found[0].remedy) == (
        ["failed", "warning"],
        True,
    )


def test_without_vllm_it_says_so_and_goes_on(agent, tmp_path):
    (bare := tmp_path / "python3").symlink_to(os.path.realpath(sys.executable))
    text = agent.ask("doctor", "--", bare).stdout
    assert text.split()[:6] == ["failed", "vllm", "vLLM", "is", "not", "installed"]
    assert "cache-write" in text
