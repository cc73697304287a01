"""No pod answers wrongly from an entry, and a verdict sticks."""

import pytest

from devkit.local import wait_for
from support.agent import impatient_client
from support.entries import admin_of

OFTEN = {"WARMSTART_REPUBLISH_AFTER": "0.2"}


def current(agent):
    return [entry.id for entry in admin_of(agent.store).entries(None) if entry.state == "current"]


def test_no_user_gets_an_answer_of_an_entry_that_is_far_from_its_record(agent):
    agent.fill(STANDIN_KERNEL="garbage")
    with impatient_client(agent.tokens) as answers, agent.serving(STANDIN_UVICORN="0.5"):
        wait_for("an answer", lambda: answers, 30)
    assert {tuple(tokens) for tokens in answers} == {(7, 7)}
    assert "answered otherwise than recorded" in agent.report["message"]
    assert agent.quarantined == [agent.manifests[0]["id"]]
    later = agent.replica("later").serve(until="not published", STANDIN_KERNEL="garbage")
    assert (later["reason"], len(agent.manifests)) == ("Quarantined", 1)


def test_a_server_that_the_agent_cannot_reach_is_not_kept_shut(agent):
    agent.fill()
    speaks_tls = "--ssl-certfile=none"  # the agent does, and the stand-in does not
    with agent.running(speaks_tls, STANDIN_UVICORN="0"), impatient_client(agent.tokens) as answers:
        assert wait_for("an answer", lambda: answers, 30)[0] == [7, 7]


@pytest.fixture
def checkpoint(tmp_path):
    (model := tmp_path / "model").mkdir()

    def write(content):
        (model / "model.safetensors").write_bytes(content * 100_000)
        return str(model)

    return write


def test_other_weights_are_not_held_to_the_record_of_a_verified_entry(agent, checkpoint):
    with agent.running(name="prewarm", model=checkpoint(b"one")) as prewarm:
        assert prewarm.wait(60) == 0
    agent.take_starts()
    assert agent.serve(model=checkpoint(b"two"), STANDIN_TOKEN="8")["outcome"] == "hit"
    assert len(agent.take_starts()) == 1


def test_an_unverified_entry_serves_only_weights_that_it_has_an_answer_for(agent, checkpoint):
    agent.fill(model=checkpoint(b"one"))
    agent.take_starts()
    assert agent.fill(model=checkpoint(b"two"), STANDIN_TOKEN="8")["reason"] == "Unverified"
    assert len(agent.take_starts()) == 2
    for content, token in ((b"one", "7"), (b"two", "8")):
        assert agent.serve(model=checkpoint(content), STANDIN_TOKEN=token)["outcome"] == "hit"


@pytest.mark.parametrize("command", ["run", "prewarm"])
def test_new_weights_do_not_hide_an_entry_that_restores_wrongly(agent, checkpoint, command):
    agent.fill(model=checkpoint(b"one"), STANDIN_KERNEL="garbage")
    if command == "prewarm":
        with agent.running(name=command, model=checkpoint(b"two")) as prewarm:
            assert prewarm.wait(60) == 0
    with agent.serving(model=checkpoint(b"two")):
        assert agent.tokens() == [7, 7]


def test_weights_that_change_unseen_cost_one_pod_a_compile_and_blame_nothing(agent):
    assert agent.finish("prewarm").returncode == 0
    assert agent.fill(STANDIN_TOKEN="8")["reason"] == "RestoredStartFailed"
    agent.take_starts()
    assert agent.serve(STANDIN_TOKEN="8")["outcome"] == "hit"
    assert (len(agent.take_starts()), agent.quarantined) == (1, [])


@pytest.mark.parametrize("kernel", ["garbage", "crash"])
def test_what_a_prewarm_refused_no_pod_publishes_until_a_prewarm_passes(agent, kernel):
    assert agent.finish("prewarm", STANDIN_KERNEL=kernel).returncode == 11
    for _ in range(2):  # the second is a restart, which must not keep those kernels either
        with agent.serving(STANDIN_KERNEL=kernel):
            agent.wait_for("quarantined until a prewarm passes")
            assert agent.tokens() == [7, 7]
            agent.wait_for("not published")
    assert (agent.report["reason"], agent.manifests) == ("Quarantined", [])
    assert agent.finish("prewarm").returncode == 0
    assert agent.serve()["outcome"] == "hit"


def test_one_mishap_during_a_prewarms_check_condemns_nothing(agent):
    agent.befall("none", "exit")
    assert agent.finish("prewarm").returncode == 0
    assert agent.serve()["outcome"] == "hit"


@pytest.mark.parametrize("successor", [None, "run", "prewarm"])
@pytest.mark.parametrize("fate", ["quarantine", "remove"])
def test_a_pod_never_brings_back_the_entry_that_it_holds(agent, fate, successor):
    agent.fill()
    (held,), admin, other = current(agent), admin_of(agent.store), agent.replica("other")
    with agent.serving(**OFTEN):
        if fate == "remove":
            admin.remove("default", held)
        else:
            admin.store("default").quarantine(held, "bad")
        if successor:
            other.fill() if successor == "run" else other.finish("prewarm")
        before = current(agent)
        agent.tokens(new_kernel="late")
        agent.wait_for("must not come back")
    assert (current(agent), len(before)) == (before, bool(successor))


def test_a_late_kernel_joins_a_verified_entry_which_keeps_its_checks(agent):
    assert agent.finish("prewarm").returncode == 0
    with agent.serving(**OFTEN):
        agent.tokens(new_kernel="late")
        agent.wait_for("warmstart: published")
    verified, child = agent.manifests
    assert (child["checks"], child["blobs"][:-1]) == (verified["checks"], verified["blobs"])
    admin_of(agent.store).store("default").quarantine(verified["id"], "bad")
    assert agent.serve()["reason"] == "Quarantined"


def test_a_pod_that_compiled_beside_a_prewarm_leaves_the_verified_entry_in_place(agent):
    slow = agent.replica("slow")
    with slow.running(STANDIN_KERNEL="garbage", STANDIN_WEIGHTS="6"):
        assert agent.finish("prewarm").returncode == 0
        slow.wait_for("ready in")
        wait_for("its decision", lambda: "published" in slow.log, 30)
    (only,) = (entry for entry in agent.manifests if entry["id"] in current(agent))
    assert only["checks"] == ["restored", "served"]


def test_a_read_only_pod_remembers_a_bad_entry_that_it_cannot_quarantine(agent):
    agent.fill(STANDIN_KERNEL="fail-requests")
    agent.take_starts()
    for starts in (3, 1):
        report = agent.serve(WARMSTART_CACHE_MODE="ReadOnly")
        assert (report["reason"], len(agent.take_starts())) == ("RestoredStartFailed", starts)
    assert agent.quarantined == []
