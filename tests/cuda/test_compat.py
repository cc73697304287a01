"""The table of private names, against the official builds. tests/serving has the CPU's."""

import json
import os

import pytest

from devkit.gpu.nullgpu import Environment
from devkit.local import run
from support.parser import check_against
from warmstart_agent.engine.internals import TESTED


def all_but_one_in_full(release):
    return [pytest.param(one, marks=[] if one == release else [pytest.mark.full]) for one in TESTED]


@pytest.mark.parametrize("vllm", all_but_one_in_full("0.35"))
def test_the_doctor_finds_every_name_required_or_optional(vllm, tmp_path):
    variables = os.environ | Environment.named(vllm).variables
    said = run("sh", "-c", f"warmstart doctor --json --cache={tmp_path}; true", env=variables)
    (found,) = (one for one in json.loads(said)["checks"] if one["check"] == "vllm")
    assert found["message"].startswith(f"vLLM {vllm}")
    assert found["status"] == ("warning" if vllm == "0.11" else "ok"), found


@pytest.mark.parametrize("vllm", ["0.35", pytest.param("0.36", marks=pytest.mark.full)])
def test_we_read_command_lines_as_vllm_does(vllm, tmp_path):
    check_against("python3", tmp_path, os.environ | Environment.named(vllm).variables)
