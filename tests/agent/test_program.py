"""A Python program around the stand-in. tests/serving has real engines."""

import subprocess

import pytest

from support.paths import WARMSTART

PROGRAM = """import os, sys
from vllm import plugins, server
from vllm.v1.engine.output_processor import OutputProcessor
print("run", flush=True)
plugins.load_general_plugins()
outputs = OutputProcessor()
server.Worker().load_model(0)
if server._load_or_compile() == "crash" or os.environ.get("FAIL"):
    sys.exit(3)
outputs.process_outputs(["token"])
"""


def run(agent, code=PROGRAM, **variables):
    (agent.folder / "job.py").write_text(code)
    command = [WARMSTART, "run", "--", "python3", agent.folder / "job.py", "--key=s3cr3t"]
    done = subprocess.run(command, env=agent.environment(variables), capture_output=True)
    assert done.stdout == b"run\n", done.stderr
    return done.returncode, agent.report["reason"]


def test_a_program_publishes_only_once_it_has_answered_and_then_hits(agent):
    assert (run(agent, FAIL="1"), agent.manifests) == ((3, "UnsupportedCommand"), [])
    assert [run(agent), run(agent)] == [(0, "NoEntry"), (0, "Restored")]
    assert run(agent, PROGRAM + "# another") == (0, "NoEntry")
    assert "s3cr3t" not in str(agent.manifests)


def test_a_bad_entry_fails_one_run_and_no_more(agent):
    run(agent, STANDIN_KERNEL="crash")
    assert run(agent)[0] == 3
    assert [run(agent), run(agent)] == [(0, "RestoredStartFailed"), (0, "Restored")]
    assert agent.quarantined == []  # one failure proves nothing, so it was only replaced


def test_a_program_that_fails_only_under_the_hook_is_run_as_stock_from_then_on(agent):
    code = PROGRAM.replace('os.environ.get("FAIL")', '"WARMSTART_HOOK_WORKSPACE" in os.environ')
    results = [run(agent, code) for _ in range(4)]
    assert results == [(3, "UnsupportedCommand")] * 2 + [(0, "HookedStartFailed")] * 2


@pytest.mark.parametrize(
    "failing",
    [
        'open("/no/such/prompts")',
        "server.Worker().compile_or_warm_up_model(0, int); sys.exit(1)",
    ],
    ids=["raises", "exits"],
)
def test_a_programs_own_failure_is_not_held_against_the_entry(agent, failing):
    code = PROGRAM.replace("outputs.pro", f'if "OWN" in os.environ: {failing}\noutputs.pro')
    run(agent, code)
    assert [run(agent, code, OWN="1")[0] for _ in range(2)] == [1, 1]
    assert (run(agent, code), len(agent.manifests)) == ((0, "Restored"), 1)


def test_but_a_failure_during_its_first_request_is(agent):
    asking = "server.Worker().compile_or_warm_up_model(0, int); outputs.add_request(0)"
    code = PROGRAM.replace("if server.", f"{asking}\nif server.")
    run(agent, code, STANDIN_KERNEL="crash")
    assert [run(agent, code)[0], run(agent, code)] == [3, (0, "RestoredStartFailed")]


def test_ctrl_c_just_after_its_first_answer_still_publishes(agent):
    code = PROGRAM + "os.kill(os.getppid(), 2); import time; time.sleep(30)"
    assert run(agent, code) == (130, "NoEntry")
    assert len(agent.manifests) == 1
