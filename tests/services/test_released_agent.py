"""Running pods keep their old agent when the service is upgraded."""

import sys
import uuid

import pytest

from devkit.local import wait_for
from support.entries import admin_of
from support.release import FIRST_RELEASE, LATEST_RELEASE, released_agent


@pytest.fixture(params=[FIRST_RELEASE, LATEST_RELEASE])
def release(request):
    return request.param


@pytest.fixture
def agents(agent, service, tmp_path, release):
    old = agent.replica("old")
    old.program = [sys.executable, released_agent(tmp_path / "released", release)]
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


def test_the_old_agent_hits_an_entry_that_was_added_to(agents):
    old, new = agents
    with new.serving(WARMSTART_REPUBLISH_AFTER="0.2"):
        new.wait_for("warmstart: published")
        new.tokens(new_kernel="late")
        new.wait_for("of which")
    assert old.serve()["kinds"]["triton"] == {"restored": 2, "new": 0}


@pytest.mark.parametrize("release", [FIRST_RELEASE])
@pytest.mark.parametrize("fate", ["quarantine", "verify"])
def test_the_service_keeps_the_old_agent_from_bringing_an_entry_back(agents, service, fate):
    old, new = agents
    admin, namespace = admin_of(service.url), old.variables["WARMSTART_NAMESPACE"]
    with old.serving(WARMSTART_REPUBLISH_AFTER="0.2", STANDIN_WEIGHTS="0.5"):
        old.wait_for("warmstart: published")
        (held,) = admin.entries(namespace)
        if fate == "quarantine":
            admin.store(namespace).quarantine(held.id, "bad")
            new.fill()
        else:
            assert new.finish("prewarm").returncode == 0
        before = {entry.id for entry in admin.entries(namespace)}
        old.tokens(new_kernel="late")
        old.wait_for("not published")
    assert {entry.id for entry in admin.entries(namespace)} == before


def test_the_old_agent_explains_a_miss_and_quarantines_a_bad_entry(agents):
    old, new = agents
    new.fill(STANDIN_KERNEL="crash")
    assert "--seed unset -> 1" in old.serve("--seed=1")["message"]
    assert old.fill()["reason"] == "RestoredStartFailed"
    assert "quarantined entry" in old.log
    assert new.serve()["outcome"] == "hit"


@pytest.mark.parametrize("release", [FIRST_RELEASE])
@pytest.mark.parametrize("form", ["module", "launcher", "per pod", "shortened"])
def test_its_entries_are_hits_though_their_launch_keys_have_changed(agents, form):
    old, new = agents
    module = ["python3", "-m", "vllm.entrypoints.openai.api_server", "--model"]
    spawn = "import subprocess, sys; subprocess.call(['vllm', 'serve', *sys.argv[1:]])"
    old.launch = new.launch = {
        "module": lambda words: [*module, *words],
        "launcher": lambda words: ["python3", "-c", spawn, *words],
        "per pod": lambda words: ["vllm", "serve", *words, "--lora-modules", "a=/a"],
        "shortened": lambda words: ["vllm", "serve", *words, "--max-model=8k"],
    }[form]
    new.port = old.port
    variables = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": "/one", "STANDIN_ANSWERS": "1"}
    released = old.fill(**variables)
    found = new.serve(**variables)
    assert (found["outcome"], found["launch_key"] != released["launch_key"]) == ("hit", True)
