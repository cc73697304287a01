"""Pods with the label warmstart.dev/inject, through the real webhook, under `restricted`."""

import json
from contextlib import contextmanager

import pytest

from support.team import ADMIN, Team, until
from support.workloads import deployment, job_for, metrics, outcome, pod_of, report, start

IN_A_SHELL = {"command": ["sh", "-c"], "args": ["cd /tmp && vllm serve m --seed $SEED; exit $?"]}


def warnings(team):
    ours = (one for one in team.events("Pod") if one["source"].get("component") == "warmstart")
    return {one["involvedObject"]["name"].partition("-")[0]: one for one in ours}


@contextmanager
def stopped(cluster, component):
    ours = ("-n", "warmstart", f"deployment/warmstart-{component}")
    cluster.kubectl("scale", *ours, "--replicas=0")
    try:
        selector = f"app.kubernetes.io/component={component}"
        until("its pod to go", lambda: not cluster.find("warmstart", "pods", selector))
        yield
    finally:
        cluster.kubectl("scale", *ours, "--replicas=1")
        cluster.kubectl("rollout", "status", *ours)


def test_the_first_pod_of_a_new_namespace_publishes_and_any_other_form_of_it_hits(
    team, installation
):
    image, cluster = installation.standin, team.cluster
    links = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}}
    cluster.apply(
        team.namespace, *(links | {"metadata": {"name": n}} for n in ("warmstart", "triton"))
    )
    pod = start(team, deployment("shell", image, variables={"SEED": "5"}, **IN_A_SHELL))
    assert IN_A_SHELL.items() <= pod["spec"]["containers"][0].items()
    assert installation.image not in json.dumps(pod)  # so that it need not be pulled
    assert (outcome(team, "shell"), report(team, "shell")["reason"]) == ("miss", "NoEntry")
    until("the entry", lambda: report(team, "shell")["published"])
    pod = start(
        team,
        deployment("plain", image, labels={}, args=["m"]),
        deployment("refused", image, variables={"WARMSTART_PRELOAD": "fast"}, args=["m"]),
        deployment("entrypoint", image, args=["--seed=5", "m"]),
    )
    assert [outcome(team, name) for name in ("entrypoint", "refused")] == ["hit", "bypass"]
    assert "command" not in pod["spec"]["containers"][0]
    assert "warmstart" not in json.dumps(pod_of(team, "plain"))
    found = until("both events", lambda: len(found := warnings(team)) == 2 and found)
    assert "no entry for launch key" in found["shell"]["message"]
    assert "'fast' is not one of" in found["refused"]["message"]
    hits = f'warmstart_labelled_pods{{outcome="hit",resource_namespace="{team.namespace}"}} 1'
    assert hits in metrics(cluster, "operator")
    assert 'start_reasons_total{reason="AgentFailed"} 1' in metrics(cluster, "cache")


def test_warmstart_job_prewarms_a_deployment_and_a_failure_ends_it_with_the_cause(
    team, installation
):
    workload = deployment("shell", installation.standin, variables={"SEED": "6"}, **IN_A_SHELL)
    assert job_for(team, workload)[0] == "Complete"
    start(team, workload)
    assert outcome(team, "shell") == "hit"
    waiting = {"command": ["sh", "-c", "vllm serve m 2>&1 | cat; echo ended"]}
    variables = {"STANDIN_RAISE": "no room for the KV cache"}
    state, (pod,) = job_for(team, deployment("bad", installation.standin, {}, variables, **waiting))
    message = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    assert (state, pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]) == (
        "Failed",
        20,
    )
    assert "first error was ValueError: no room for the KV cache" in message.splitlines()[-2]


def test_a_workloads_entry_is_pinned_while_it_is_there(team, installation, cache):
    def pinned():
        listed = cache(ADMIN, "ls", f"--namespace={team.namespace}")["entries"]
        return [entry["pinned"] for entry in listed]

    start(team, deployment("kept", installation.standin, args=["m"]))
    until("the pin", lambda: pinned() == [True])
    team.kubectl("delete", "deployment/kept")
    until("the pin to go", lambda: pinned() == [False])


def test_a_config_map_that_is_not_the_operators_is_not_mounted(team, installation):
    team.kubectl("create", "configmap", "warmstart-agent", "--from-literal=sitecustomize.py=1/0")
    assert "warmstart-agent" not in json.dumps(
        start(team, deployment("a", installation.standin, args=["m"]))
    )
    team.kubectl("label", "configmap/warmstart-agent", "app.kubernetes.io/managed-by=warmstart")
    start(team, deployment("b", installation.standin, args=["m"]))
    assert outcome(team, "b") == "miss"
    assert "data" not in team.cluster.get(team.namespace, "configmap", "warmstart-agent")


def test_with_the_operator_down_a_pod_starts_as_it_is_and_is_counted_later(team, installation):
    with stopped(team.cluster, "operator"):
        workload = deployment("early", installation.standin, args=["m"])
        assert "warmstart-agent" not in json.dumps(start(team, workload))
        assert job_for(team, workload)[0] == "Failed"  # and not serving until its deadline
    assert outcome(team, "early") == "unreported"
    assert until("the event", lambda: warnings(team).get("early"))["reason"] == "NotCached"
    counted = f'labelled_pods{{outcome="unreported",resource_namespace="{team.namespace}"}} 1'
    until("the metric", lambda: counted in metrics(team.cluster, "operator"))


@pytest.mark.full
def test_with_the_service_down_or_no_config_map_a_pod_serves(team, installation):
    with stopped(team.cluster, "cache"):
        start(team, deployment("alone", installation.standin, args=["m"]))
        until("the report", lambda: "CacheUnavailable" in team.kubectl("logs", "deployment/alone"))
    installation.restarted.set()
    other = Team(team.cluster)
    other.kubectl("create", "quota", "none", "--hard=configmaps=0")
    until("the quota", lambda: other.cluster.get(other.namespace, "quota", "none").get("status"))
    assert "warmstart-agent" in json.dumps(
        start(other, deployment("bare", installation.standin, args=["m"]))
    )
    assert outcome(other, "bare", 120) == "unreported"
    other.kubectl("delete", "deployment/bare")


@pytest.mark.full
def test_a_resources_job_in_a_shared_namespace_serves_another(team, installation):
    installation.install(f"cache.sharedNamespaces={{{team.namespace}}}")
    try:
        assert job_for(team, team.document(image=installation.standin))[0] == "Complete"
        other = Team(team.cluster)
        other.serve(prewarm={"policy": "Never"})
        assert other.report()["outcome"] == "hit"
        other.kubectl("delete", "vd", "--all")
    finally:
        installation.install()
