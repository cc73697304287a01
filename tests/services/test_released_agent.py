"""Running pods keep their old agent when the service is upgraded."""

import sys
import uuid

import pytest

from devkit.local import wait_for
from support.release import released_agent


@pytest.fixture
def agents(agent, service, tmp_path):
    old = agent.replica("old")
    old.program = [sys.executable, released_agent(tmp_path / "released")]
    cache = {"WARMSTART_CACHE": service.url, "WARMSTART_NAMESPACE": uuid.uuid4().hex}
    for one in (old, agent):
        one.variables |= cache
    return old, agent


@pytest.mark.parametrize("order", [1, -1], ids=["old-publishes", "new-publishes"])
def test_each_agent_hits_what_the_other_published_and_its_start_is_counted(agents, service, order):
    first, second = agents[::order]
    hits = 'warmstart_start_duration_seconds_count{outcome="hit"} '

    def counted():
        return float(service.get("/metrics").partition(hits)[2].split()[0])

    before, spawning = counted(), {"STANDIN_SPAWN": "{}", "STANDIN_SEEN": str(first.folder)}
    assert first.finish("prewarm", **spawning).returncode == 0
    with second.serving(**spawning):
        assert (second.report["outcome"], second.tokens()) == ("hit", [7, 7])
        wait_for("the report", lambda: counted() == before + 1, 30)
    assert second.report["launch_key"] == first.report["launch_key"]


def test_the_old_agent_explains_a_miss_and_quarantines_a_bad_entry(agents):
    old, new = agents
    new.fill(STANDIN_KERNEL="crash")
    assert "--seed unset -> 1" in old.serve("--seed=1")["message"]
    assert old.fill()["reason"] == "RestoredStartFailed"
    assert "quarantined entry" in old.log
    assert new.serve()["outcome"] == "hit"
