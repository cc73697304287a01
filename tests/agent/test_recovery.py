import signal

import pytest


def quarantined(agent):
    return [path.parent.name for path in agent.store.glob("v1/*/entries/*/quarantine.json")]


@pytest.mark.parametrize(
    ("kernel", "failure"), [("crash", "exited with code 139"), ("hang", "made no progress for 1 s")]
)
def test_an_entry_that_breaks_the_start_is_dropped_quarantined_and_replaced(agent, kernel, failure):
    agent.fill(STANDIN_KERNEL=kernel)
    bad = agent.manifests[0]["id"]
    agent.take_starts()
    report = agent.fill(WARMSTART_HANG_TIMEOUT="1")
    assert (report["outcome"], report["reason"]) == ("miss", "RestoredStartFailed")
    assert failure in report["message"]
    assert len(agent.take_starts()) == 2
    assert quarantined(agent) == [bad]
    assert agent.serve()["outcome"] == "hit"


def test_the_retry_survives_a_container_restart(agent):
    agent.fill(STANDIN_KERNEL="kill-agent")
    assert agent.finish("run").returncode == -signal.SIGKILL
    agent.take_starts()
    assert agent.fill()["reason"] == "RestoredStartFailed"
    assert len(agent.take_starts()) == 1
    assert quarantined(agent) == [agent.manifests[0]["id"]]


def test_a_start_that_fails_without_the_entry_too_quarantines_nothing(agent):
    agent.fill()
    agent.take_starts()
    assert agent.finish("run", STANDIN_EXIT="3").returncode == 3
    assert len(agent.take_starts()) == 2
    assert quarantined(agent) == []
    assert agent.serve()["outcome"] == "hit"


def test_a_start_that_restored_nothing_is_not_retried(agent):
    assert agent.finish("run", STANDIN_EXIT="3").returncode == 3
    assert len(agent.take_starts()) == 1


def test_loading_weights_is_never_a_hang(agent):
    agent.fill()
    assert agent.serve(WARMSTART_HANG_TIMEOUT="2", STANDIN_WEIGHTS="4")["outcome"] == "hit"


def test_a_server_that_the_agent_cannot_probe_is_not_a_hang(agent, tmp_path):
    agent.fill()
    report = agent.serve(WARMSTART_HANG_TIMEOUT="4", STANDIN_ELSEWHERE=str(tmp_path / "s"))
    assert report["outcome"] == "hit"
