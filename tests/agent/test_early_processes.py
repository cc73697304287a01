"""Processes that start early must see what stock ones would."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from devkit.local import wait_for
from warmstart_agent.workspace.journal import EarlyProcessUsed

NAMES = ("engine", "worker0", "worker1")


@pytest.fixture
def start(agent):
    agent.variables["STANDIN_SEEN"] = str(agent.folder)

    def start(late=None, fill=False, **variables):
        (agent.fill if fill else agent.serve)(STANDIN_SPAWN=json.dumps(late or {}), **variables)
        early = {event.pid for event in agent.workspace.journal.events(EarlyProcessUsed)}
        seen = [json.loads((agent.folder / f"{name}.json").read_text()) for name in NAMES]
        how = [
            "stock" if one.pop("pid") not in early else "forked" if one["was_forked"] else "early"
            for one in seen
        ]
        return how, [one | {"was_forked": None} for one in seen]

    return start


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"WARMSTART_PRELOAD": "full"}, ["early", "forked", "forked"]),
        ({"WARMSTART_PRELOAD": "full", "STANDIN_BIND": "1"}, ["early"] * 3),
        ({"WARMSTART_PRELOAD": "full", "STANDIN_THREAD": "1"}, ["early"] * 3),
        ({"WARMSTART_PRELOAD": "safe"}, ["early"] * 3),
        ({"WARMSTART_PRELOAD": "off"}, ["stock"] * 3),
    ],
    ids=["forked", "bound-to-cores", "with-threads", "safe", "off"],
)
def test_early_processes_see_what_stock_ones_do(start, variables, expected):
    late = {"VLLM_READ_EARLY": "on", "OMP_NUM_THREADS": "7"}
    how, stock = start(late, fill=True, **variables)
    assert (how, stock[0]["at_import"]) == (["stock"] * 3, late)
    assert (stock[2]["open_files"], stock[2]["is_parents_child"]) == (777, True)
    assert start(late, **variables) == (expected, stock)


def test_no_early_process_forks_by_default_unless_vllm_is_a_cpu_build(agent, start, tmp_path):
    (tmp_path / "cuda/vllm-0.32.0.dist-info").mkdir(parents=True)
    path = {"PYTHONPATH": f"{agent.variables['PYTHONPATH']}:{tmp_path / 'cuda'}"}
    start(fill=True, **path)
    assert start(**path)[0] == ["early"] * 3


@pytest.mark.parametrize("name", ["VLLM_READ_EARLY", "OMP_NUM_THREADS"])
def test_a_variable_that_is_not_as_recorded_gets_a_stock_process(agent, start, name):
    start({name: "1"}, fill=True)
    how, seen = start({name: "2"}, WARMSTART_PRELOAD="full")
    assert (how, [one["at_import"][name] for one in seen]) == (["stock"] * 3, ["2"] * 3)
    assert (agent.report["outcome"], name in agent.report["message"]) == ("hit", True)


def test_a_secret_that_vllm_sets_for_its_children_is_not_recorded(agent, start):
    secrets = {"SOME_TOKEN": "s3cr3t", "PROXY": "http://a:s3cr3t@h", "LICENCE": "s3cr3t"}
    start(secrets | {"OMP_NUM_THREADS": "7"}, fill=True)
    assert "OMP_NUM_THREADS" in str(agent.manifests)
    assert "s3cr3t" not in str(agent.manifests)


def test_early_processes_that_are_never_asked_for_end_with_vllm(agent, start):
    start(fill=True)
    work = str(agent.folder / "home").encode()

    def left():
        found = []
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                is_early = b"preload.early_process" in Path(f"/proc/{pid}/cmdline").read_bytes()
                found += [pid] * (is_early and work in Path(f"/proc/{pid}/environ").read_bytes())
        return found

    with agent.serving() as process:
        agent.tokens()
        wait_for("three early processes", lambda: len(left()) == 3, 30)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert (left(), "Traceback" in agent.log) == ([], False)


def test_the_second_rung_takes_no_shortcut(agent, start):
    def shortcuts():
        return json.loads(agent.workspace.launch.read_bytes())["shortcuts"]

    start(fill=True)
    assert "fork" in shortcuts()
    assert start(STANDIN_EARLY="crash")[0] == ["stock"] * 3
    assert (agent.report["outcome"], shortcuts()) == ("hit", [])
