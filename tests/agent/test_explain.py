"""`warmstart explain` and `warmstart report`, on the reports of real starts of the stand-in."""

import codecs
import json
import os
import pty
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.agent import Agent

SERVE = ("--", "vllm", "serve", "m")


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """A cold start and a hit, then a new torch that warms up more slowly."""
    agent = Agent(tmp_path_factory.mktemp("upgrade"))
    agent.install("torch", "2.13.0")
    agent.fill(STANDIN_COMPILE="2", STANDIN_WEIGHTS="0.3")
    agent.serve(STANDIN_WEIGHTS="0.3")
    before = agent.report_file.rename(agent.folder / "before.json")
    agent.install("torch", "2.14.1")
    agent.fill(model="another")
    prediction = agent.ask("explain", *SERVE)
    agent.fill(STANDIN_WARM_UP="1", STANDIN_COMPILE="2", STANDIN_WEIGHTS="0.3")
    return SimpleNamespace(
        agent=agent, before=before, after=agent.report_file, prediction=prediction
    )


def test_a_miss_names_what_differs_from_the_nearest_entry(upgrade):
    nearest = upgrade.agent.manifests[0]["id"][:12]
    sentence = f"against the nearest, {nearest}: torch 2.13.0 -> 2.14.1"
    explained = upgrade.agent.ask("explain")
    for said in (upgrade.agent.log, explained.stdout, upgrade.prediction.stdout):
        assert sentence in said
    assert (explained.returncode, upgrade.prediction.returncode) == (1, 1)
    assert "What to do: Prewarm" in explained.stdout
    found = json.loads(upgrade.agent.ask("explain", upgrade.after, "--json").stdout)
    assert (found["reason"], found["differences"]) == ("NoEntry", ["torch 2.13.0 -> 2.14.1"])


def test_a_command_is_explained_without_being_started(upgrade):
    agent = upgrade.agent
    agent.take_starts()
    assert agent.ask("explain", *SERVE).returncode == 0
    assert "--seed unset -> 3" in agent.ask("explain", *SERVE, "--seed=3").stdout
    assert "empty has no entries" in agent.ask("explain", "--namespace=empty", *SERVE).stdout
    assert agent.take_starts() == []


def test_each_step_has_its_phase_and_a_hit_says_what_it_saved(upgrade):
    phases = upgrade.agent.report["phases"]
    least = {"weights": 0.29, "warmup": 2.99, "capture": 0.99, "imports": 0.01, "server": 0.01}
    assert {name for name in least if phases[name] < least[name]} == set()
    hit, cold = json.loads(upgrade.before.read_text()), upgrade.agent.manifests[0]["cold_phases"]
    spent = [sum(one.values()) - one["weights"] for one in (cold, hit["phases"])]
    assert hit["saved_seconds"] == pytest.approx(spent[0] - spent[1], abs=0.01)
    assert upgrade.agent.report["saved_seconds"] is None


def test_an_entry_that_grows_keeps_its_cold_start(agent):
    agent.fill()
    with agent.serving(WARMSTART_REPUBLISH_AFTER="0.1"):
        agent.tokens(new_kernel="late")
        agent.wait_for("warmstart: published")
    first, second = agent.manifests
    assert second["cold_phases"] == first["cold_phases"] != {}


def test_two_reports_give_the_phase_that_grew_and_the_input_that_changed(upgrade):
    text = upgrade.agent.ask("report", upgrade.before, upgrade.after).stdout
    assert "grew most is warmup" in text
    assert text.endswith("These inputs changed:\n  torch 2.13.0 -> 2.14.1\n")
    same = json.loads(upgrade.agent.ask("report", upgrade.after, upgrade.after, "--json").stdout)
    assert (same["grew_most"], same["changes"]) == (None, [])


def test_one_report_is_drawn_however_it_was_saved(upgrade, tmp_path):
    ask, text = upgrade.agent.ask, upgrade.after.read_text()
    drawn = ask("report", upgrade.after).stdout
    bars = {line.split()[0]: line.count("█") for line in drawn.splitlines() if "█" in line}
    assert bars["warmup"] > bars["capture"] > 0
    assert ask("report", "-", given=text).stdout == drawn
    for saved in (codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(), text.encode("utf-16")):
        (tmp_path / "a report").write_bytes(saved)
        assert ask("report", tmp_path / "a report").stdout == drawn
    assert ask("report", upgrade.after, PYTHONIOENCODING="ascii").stdout == drawn.replace("█", "#")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("", "it is empty"),
        ("kind: VllmDeployment", "ask for -o json"),
        ("[]", "it has no outcome"),
        ('{"kind": "Pod"}', "it is a Pod"),
        ('{"kind": "VllmDeployment"}', "none of its pods has reported"),
        ('{"version": 2, "outcome": "hit"}', "its version is not 1"),
        ('{"version": 1, "outcome": "hit", "phases": {"load": NaN}}', "not a number of seconds"),
        ('{"version": 1, "outcome": "hit", "graphs": [1]}', "graphs has the wrong type"),
    ],
)
def test_what_is_no_report_gets_one_line(agent, given, said):
    done = agent.ask("report", "-", given=given)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert said in done.stderr


def test_a_changed_fact_is_shown_and_cannot_steer_the_terminal(agent):
    graph = {"source": "compiled", "message": "self.scale: 1 -> \x1b[2J"}
    report = {"version": 1, "outcome": "miss", "message": "é", "graphs": [graph, graph]}
    text = agent.ask("explain", "-", given=json.dumps(report), PYTHONIOENCODING="ascii").stdout
    assert (text.count("  self.scale: 1 -> \\x1b[2J\n"), text.count("\x1b")) == (1, 0)


def test_a_long_start_shows_progress_at_a_terminal_only(agent):
    quick = "import sys, warmstart_core.util.log as l, warmstart_cli as c; "
    quick += "l._HEARTBEAT_SECONDS = 0.3; sys.exit(c.main())"
    command = [sys.executable, "-c", quick, *agent.command("run")[1:]]
    variables = agent.environment({"STANDIN_WEIGHTS": "1.5", "STANDIN_EXIT_LATE": "1"})
    ours, theirs = pty.openpty()
    subprocess.run(command, env=variables, stderr=theirs)
    os.close(theirs)
    assert b"s: vLLM is loading the weights" in os.read(ours, 4096)
    assert (
        b"s: vLLM is" not in subprocess.run(command, env=variables, stderr=subprocess.PIPE).stderr
    )
