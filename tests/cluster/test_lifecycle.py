import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from devkit.local import CheckError, run
from support.paths import PROGRAMS
from support.team import Team, until

NEVER = {"policy": "Never"}
OTHER_PORT = '{"spec": {"ports": [{"name": "http", "port": 80}]}}'
OPERATOR = ("-nwarmstart", "deployment/warmstart-operator")


def operator_pods(cluster):
    return cluster.find("warmstart", "pods", "app.kubernetes.io/component=operator")


@contextmanager
def operator_gone(cluster):
    cluster.kubectl("scale", *OPERATOR, "--replicas=0")
    until("the operator to end", lambda: not operator_pods(cluster))
    try:
        yield
    finally:
        cluster.kubectl("scale", *OPERATOR, "--replicas=1")
        cluster.kubectl("rollout", "status", *OPERATOR)


def test_deleted_and_edited_children_are_put_back_and_then_nothing_is_written(team, cluster):
    def children():
        found = (cluster.get(team.namespace, kind, "m") for kind in ("deployment", "service"))
        return [
            (
                child.get("metadata", {}).get("labels"),
                {name: value for name, value in child.get("spec", {}).items() if "IP" not in name},
            )
            for child in found
        ]

    team.serve(prewarm=NEVER, replicas=0)
    original = children()
    for edit in (
        ("delete", "deployment,service", "m"),
        ("set", "env", "deployment/m", "ADDED=1", "HOME-"),
        ("set", "image", "deployment/m", "vllm=other"),
        ("scale", "deployment/m", "--replicas=1"),
        ("patch", "service/m", "--type=merge", "-p", OTHER_PORT),
        ("label", "deployment/m", "service/m", "app.kubernetes.io/managed-by-"),
        ("patch", "service/m", "-p", '{"spec": {"type": "NodePort", "selector": {"a": "b"}}}'),
    ):
        team.kubectl(*edit)
        until(f"{edit} to be undone", lambda: children() == original)

    team.kubectl("rollout", "restart", "deployment/m")
    until("the pods to go", lambda: not cluster.find(team.namespace, "pods"))
    team.wait("Ready", "Available")
    before = cluster.writes()
    team.kubectl("annotate", "vd/m", "wake=up")
    time.sleep(3)
    assert cluster.writes() == before + 1
    assert "kubectl.kubernetes.io/restartedAt" in str(children())
    assert "kubectl rollout undo" in str(team.events("VllmDeployment"))


def test_namesakes_and_bad_templates_are_reported_and_hold_up_nobody(team, cluster):
    team.kubectl("create", "service", "clusterip", "m", "--tcp=1")
    team.apply()
    team.wait("Ready", "NameConflict", "Service m exists")
    assert team.kubectl("get", "service/m", "-ojsonpath={.spec.ports[*].port}") == "1"
    assert team.jobs_made() == 0
    for name, pod, said in (
        ("misspelt", {"nodeSelecter": {"a": "b"}}, "nodeSelecter"),
        ("shapeless", {"volumes": ["a"]}, "spec.template"),
    ):
        team.name = name
        team.apply(pod=pod)
        team.wait("Ready", "InvalidSpec", said)
    team.name = "good"
    team.serve(prewarm=NEVER, replicas=0)
    team.apply(prewarm=NEVER, replicas=1, container={"livenessProbe": {"periodSecs": 1}})
    team.wait("Ready", "InvalidSpec", "periodSecs")
    until("the old spec to scale", lambda: team.resource["status"]["readyReplicas"] == 1)


def test_killed_after_every_write_it_converges_and_deletion_does_not_need_it(team, installation):
    cluster = installation.cluster
    (deployed,) = (pod["spec"]["containers"][0]["args"] for pod in operator_pods(cluster))
    options = [word for word in deployed[1:] if not word.startswith(("--health", "--webhook"))]
    command = [*cluster.enter, sys.executable, PROGRAMS / "dying_operator.py", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with operator_gone(cluster):
        with subprocess.Popen([*command, f"--namespaces={team.namespace}"], **pipes) as operator:
            team.serve()
            team.serve(model="second", replicas=0)
            writes = operator.communicate()[0].splitlines()
        assert (writes.count("post Job"), writes.count("delete Job")) == (2, 1)
        assert writes.count("post Deployment") == writes.count("post Service") == 1
        team.kubectl("delete", "vd/m", "--timeout=30s")
        until("the children to go", lambda: not team.kubectl("get", "deploy,jobs,svc", "-oname"))
        doomed = Team(cluster)
        doomed.apply()
        cluster.kubectl("delete", "namespace", doomed.namespace, "--timeout=120s")


@pytest.mark.parametrize("seconds", [5, pytest.param(90, marks=pytest.mark.full)])
def test_an_api_server_outage_is_survived_without_a_restart(team, cluster, installation, seconds):
    def incarnation():
        (pod,) = operator_pods(cluster)
        return pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]

    before = incarnation()
    team.apply(variables={"STANDIN_WEIGHTS": "2"}, replicas=0)
    team.wait("Prewarmed", "Compiling")
    run(*cluster.script, "outage", str(seconds))
    installation.restarted.set()
    team.wait("Ready", "Available")
    team.patch(replicas=1)
    team.wait("Ready", "Available", "1 of 1")
    assert (incarnation(), team.jobs_made()) == (before, 1)


def test_an_upgrade_restarts_no_pod_and_a_namespaced_operator_keeps_to_its_own(team, installation):
    cluster, outsider = installation.cluster, Team(installation.cluster)
    pods = team.serve()
    try:
        gone = Team(cluster).namespace
        watched = f"watchNamespaces={{{gone},{team.namespace}}}"
        installation.install("vllmImage=localhost/new:1", watched)
        # As when that namespace is deleted. The operator then starts unable to list it.
        cluster.kubectl("delete", "rolebindings", "--all", "-n", gone)
        with operator_gone(cluster):
            pass
        outsider.apply()
        team.kubectl("delete", "service/m")
        until("the new operator to have looked", lambda: team.names("services", "serve"))
        team.patch(replicas=2)
        team.wait("Ready", "Available", "2 of 2")
        assert pods < team.names("pods", "serve")
        assert (team.jobs_made(), outsider.resource["status"]) == (1, {"observedGeneration": -1})
        operator = "--as=system:serviceaccount:warmstart:warmstart-operator"
        with pytest.raises(CheckError, match="forbidden"):
            outsider.kubectl("get", "pods", operator)
        for kind in ("secrets", "vd/m --subresource=scale"):
            with pytest.raises(CheckError, match="forbidden"):
                team.kubectl("get", *kind.split(), operator)

        pods = team.names("pods", "serve")
        cluster.helm("uninstall", "warmstart", "-nwarmstart", "--wait")
        assert team.names("pods", "serve") == pods
        assert team.resource["status"]["readyReplicas"] == 2
        cluster.kubectl("delete", "pvc/warmstart-cache", "-nwarmstart")  # which is still there
        with pytest.raises(CheckError, match="no default storage class"):
            installation.install()
        installation.provide_volume("20Gi", "ReadWriteOnce")
    finally:
        outsider.kubectl("delete", "vd", "--all")
        installation.install()
