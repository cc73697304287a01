"""The recovery ladder, and when it blames the entry."""

import signal
import subprocess

import pytest

from devkit.local import wait_for
from support.agent import with_startup_code

QUICK = {"WARMSTART_HANG_TIMEOUT": "1"}
ONLY_HOOKED = "if 'WARMSTART_HOOK_WORKSPACE' in os.environ: raise AttributeError('_renamed')"


@pytest.mark.parametrize(
    ("kernel", "failure"),
    [
        ("crash", "exited with code 139"),
        ("hang", "made no progress for 1 s"),
        ("fail-requests", "answered 500"),
    ],
)
def test_an_entry_that_breaks_the_start_is_dropped_quarantined_and_replaced(agent, kernel, failure):
    agent.fill(STANDIN_KERNEL=kernel)
    bad = agent.manifests[0]["id"]
    agent.take_starts()
    report = agent.fill(**QUICK)
    assert (report["outcome"], report["reason"]) == ("miss", "RestoredStartFailed")
    assert failure in report["message"]
    assert (len(agent.take_starts()), agent.quarantined) == (3, [bad])
    assert agent.serve()["outcome"] == "hit"


def test_the_ladder_survives_restarts_of_the_container(agent):
    agent.fill(STANDIN_KERNEL="kill-agent")
    assert [agent.finish("run").returncode for _ in range(2)] == [-signal.SIGKILL] * 2
    agent.take_starts()
    assert agent.fill()["reason"] == "RestoredStartFailed"
    assert (len(agent.take_starts()), agent.quarantined) == (1, [agent.manifests[0]["id"]])


@pytest.mark.parametrize(
    ("mishaps", "outcome"),
    [(["exit"], "hit"), (["kill-loading"], "hit"), (["kill-loading"] * 2, "miss")],
    ids=["once", "killed-while-loading", "twice-before-it-was-in-use"],
)
def test_a_failure_that_is_not_the_entrys_leaves_it_alone(agent, mishaps, outcome):
    assert agent.finish("prewarm").returncode == 0
    agent.befall(*mishaps)
    for _ in range(mishaps.count("kill-loading")):
        assert agent.finish("run").returncode == -signal.SIGKILL
    report = agent.serve(until="ready in" if outcome == "hit" else "not published")
    assert (report["outcome"], agent.quarantined, len(agent.manifests)) == (outcome, [], 1)
    assert agent.serve()["outcome"] == "hit"


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_trouble_in_an_early_process_costs_only_the_early_processes(agent, how):
    agent.variables |= {"STANDIN_SPAWN": "{}", "STANDIN_SEEN": str(agent.folder)}
    agent.fill()
    report = agent.serve(STANDIN_EARLY=how, WARMSTART_HANG_TIMEOUT="2")
    assert (report["outcome"], agent.quarantined) == ("hit", [])
    assert "starting again with no early processes" in agent.log


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_early_processes_are_watched_even_if_the_download_then_fails(agent, how):
    agent.variables |= {"STANDIN_SPAWN": "{}", "STANDIN_SEEN": str(agent.folder)}
    agent.fill()
    for blob in agent.store.glob("v1/*/entries/*/blobs/*"):
        blob.write_text("damaged")
    assert agent.serve(STANDIN_EARLY=how, WARMSTART_HANG_TIMEOUT="2")["reason"] == "CorruptEntry"
    assert "starting again with no early processes" in agent.log


def test_a_hook_that_fails_when_it_is_called_ends_in_stock_vllm(agent, tmp_path):
    agent.fill()
    variables = with_startup_code(agent, tmp_path / "site", ONLY_HOOKED)
    with agent.serving(**variables):
        assert agent.tokens() == [7, 7]
    assert (agent.report["outcome"], agent.report["reason"]) == ("bypass", "HookedStartFailed")
    assert agent.finish("prewarm", **variables).returncode == 12
    assert (agent.quarantined, agent.serve()["outcome"]) == ([], "hit")


def test_a_start_that_fails_on_every_rung_blames_nothing(agent):
    agent.fill()
    agent.take_starts()
    assert agent.finish("run", STANDIN_EXIT_LATE="3").returncode == 3
    assert (len(agent.take_starts()), agent.quarantined) == (4, [])
    assert agent.serve()["outcome"] == "hit"


@pytest.mark.parametrize(("code", "starts"), [(3, 3), (2, 1)], ids=["failed", "bad-arguments"])
def test_a_rung_that_would_drop_nothing_is_skipped(agent, code, starts):
    assert agent.finish("run", STANDIN_EXIT=str(code)).returncode == code
    assert len(agent.take_starts()) == starts


@pytest.mark.parametrize("work", ["STANDIN_WEIGHTS", "STANDIN_TUNE"])
def test_loading_weights_or_work_that_logs_is_no_hang(agent, work):
    agent.fill()
    agent.take_starts()
    assert agent.serve(WARMSTART_HANG_TIMEOUT="2", **{work: "4"})["outcome"] == "hit"
    assert len(agent.take_starts()) == 1


def test_a_server_that_the_agent_cannot_probe_is_not_a_hang(agent, tmp_path):
    agent.fill()
    report = agent.serve(WARMSTART_HANG_TIMEOUT="4", STANDIN_ELSEWHERE=str(tmp_path / "s"))
    assert report["outcome"] == "hit"


@pytest.mark.parametrize("mode", ["ReadWrite", "Disabled"])
@pytest.mark.parametrize("disk", ["read-only", "full"])
def test_a_work_directory_that_cannot_be_written_is_said_and_vllm_serves(agent, disk, mode):
    work = agent.folder / "disk"
    work.mkdir()
    options, fill = ("ro", "true") if disk == "read-only" else ("size=4k", 'echo >"$0/x"')
    mount = f'mount -t tmpfs -o {options} disk "$0" && {fill} && exec "$@"'
    agent.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(work)]
    if subprocess.run([*agent.wrapper, "true"]).returncode:
        pytest.skip("a small disk needs user namespaces")
    with agent.serving(WARMSTART_WORK_DIR=str(work), WARMSTART_CACHE_MODE=mode):
        assert agent.tokens() == [7, 7]
    assert agent.report["reason"] == ("Disabled" if mode == "Disabled" else "WorkDirUnusable")
    command = [*agent.wrapper, *agent.command("prewarm")]
    variables = agent.environment({"WARMSTART_WORK_DIR": str(work)})
    assert subprocess.run(command, env=variables, capture_output=True).returncode == 10


def test_a_report_that_cannot_be_written_is_said_and_costs_nothing_else(agent):
    agent.variables["WARMSTART_REPORT"] = "/proc/report"
    assert agent.finish("prewarm").returncode == 0
    with agent.running():
        agent.wait_for("warmstart: hit")
    assert "cannot write the report /proc/report" in agent.log


@pytest.mark.parametrize("mishaps", [["exit"], ["none", "exit"]], ids=["first", "eager"])
def test_one_chance_failure_costs_a_prewarm_nothing(agent, mishaps):
    agent.befall(*mishaps)
    assert agent.finish("prewarm", "-cc.mode=3").returncode == 0
    assert agent.manifests[-1]["checks"] == ["eager", "restored", "served"]


def test_a_pod_that_missed_still_publishes_after_a_chance_failure(agent):
    agent.befall("exit")
    assert (agent.fill()["reason"], agent.serve()["outcome"]) == ("NoEntry", "hit")


@pytest.mark.parametrize("command", ["run", "prewarm"])
def test_a_start_that_never_gets_ready_has_a_report_with_its_first_error(agent, command):
    assert agent.finish(command, STANDIN_RAISE="no such layer").returncode != 0
    assert (agent.report["reason"], agent.report["ready_seconds"]) == ("StartFailed", None)
    assert "no such layer" in agent.report["message"]
    assert "What to do: Read vLLM's first error" in agent.ask("explain").stdout


def test_so_has_one_that_a_probe_stops(agent):
    with agent.running(STANDIN_WEIGHTS="60") as process:
        wait_for("vLLM", agent.take_starts, 30)
        process.terminate()
        process.wait(30)
    assert "stopped by a signal" in agent.report["message"]


NO_GATE = """import sys, uvicorn.config
class Config(uvicorn.config.Config):
    def __setattr__(self, name, value):
        if type(value).__module__.startswith("warmstart"):
            raise AttributeError("it is read-only")
        super().__setattr__(name, value)
sys.modules["uvicorn.main"].Config = Config"""


@pytest.mark.parametrize(("command", "reason"), [("prewarm", "Restored"), ("run", "Unverified")])
def test_without_the_gate_only_a_verified_entry_serves_and_the_log_says_so(
    agent, tmp_path, command, reason
):
    variables = with_startup_code(agent, tmp_path / "site", NO_GATE) | {"STANDIN_UVICORN": "0"}
    agent.fill(**variables) if command == "run" else agent.finish(command, **variables)
    assert agent.serve(**variables)["reason"] == reason
    assert "going on with less: holding requests during the check failed" in agent.log
    assert (len(agent.manifests), agent.quarantined) == (1, [])
