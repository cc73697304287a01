import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml

from devkit.local import CheckError
from support.paths import PROGRAMS, ROOT
from support.team import ON_A100, ON_H100, until

# Longer than kube-proxy takes to stop sending an ending pod requests.
DEFAULT_STOP = {"lifecycle": {}}
IMPATIENT = {"schedulingTimeoutSeconds": "3s", "timeoutSeconds": "2m"}


@contextmanager
def always_answering(team):
    address = team.kubectl("get", "service/m", "-ojsonpath={.spec.clusterIP}")
    probe = [sys.executable, PROGRAMS / "probe_service.py", f"http://{address}:8000/v1/models"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*team.cluster.enter, *probe], **pipes) as prober:
        until("a first answer", lambda: prober.stdout.readline() == "200\n")
        yield
        answers = prober.communicate()[0].splitlines()
    # With no ready pod, a Service refuses. A time-out is a busy kube-proxy's stale route.
    assert {answer for answer in answers if "timed out" not in answer} == {"200"}


@pytest.mark.parametrize(
    "change",
    [
        "model",
        pytest.param("args", marks=pytest.mark.full),
        pytest.param("image", marks=pytest.mark.full),
    ],
)
def test_old_pods_serve_until_the_job_ends_and_going_back_needs_none(team, installation, change):
    new = {"model": "second", "args": ["--seed=1"], "image": installation.standin}[change]
    first = {"container": DEFAULT_STOP, "variables": {"STANDIN_WEIGHTS": "2"}}
    old = team.serve(**first)
    with always_answering(team):
        team.apply(**first, **{change: new})
        with pytest.raises(CheckError, match="condition not met"):
            team.kubectl("wait", "vd/m", "--for=condition=Ready", "--timeout=0")
        team.wait("Prewarmed", "Compiling")
        assert team.names("pods", "serve") == old
        team.wait("Ready", "Available")
        (job,), (server,) = team.find("jobs", "prewarm"), team.find("pods", "serve")
        assert job["status"]["completionTime"] <= server["metadata"]["creationTimestamp"]
        assert team.serve(**first).isdisjoint(old | {server["metadata"]["name"]})
    assert (team.report()["outcome"], team.jobs_made()) == ("hit", 2)


def test_what_cannot_affect_compilation_starts_no_job(team):
    old = team.serve()
    team.kubectl("delete", "jobs", "--all")
    new = team.serve(
        labels={"team": "a"},
        container={"livenessProbe": {"periodSeconds": 7}},
        pod={"terminationGracePeriodSeconds": 90},
        prewarm={"timeoutSeconds": 99},
        cache={"mode": "ReadOnly"},
    )
    assert new.isdisjoint(old)
    assert (team.report()["outcome"], team.jobs_made()) == ("hit", 1)


@pytest.mark.full
def test_scale_goes_to_zero_and_back_and_serves_an_autoscaler(team):
    team.serve()
    team.kubectl("scale", "vd/m", "--replicas=0")
    team.wait("Ready", "Available", "0 of 0")
    assert team.names("pods", "serve") == set()
    team.kubectl("scale", "vd/m", "--replicas=1")
    # KEDA makes such an autoscaler of the example.
    _, scaled = yaml.safe_load_all((ROOT / "examples/keda.yaml").read_text())
    target = scaled["spec"]["scaleTargetRef"] | {"name": "m"}
    autoscaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2}
    team.cluster.apply(team.namespace, autoscaler | {"metadata": {"name": "m"}, "spec": spec})
    team.wait("Ready", "Available", "2 of 2")
    selector = team.kubectl("get", "vd/m", "--subresource=scale", "-ojsonpath={.status.selector}")
    selected = {p["metadata"]["name"] for p in team.cluster.find(team.namespace, "pods", selector)}
    assert team.names("pods", "serve") <= selected
    assert selected.isdisjoint(team.names("pods", "prewarm"))
    assert team.jobs_made() == 1
    managers = yaml.safe_load(team.kubectl("get", "vd/m", "-oyaml", "--show-managed-fields"))
    ours = [one for one in managers["metadata"]["managedFields"] if one["manager"] == "warmstart"]
    assert [list(one["fieldsV1"]) for one in ours] == [["f:status"]]


def test_with_no_prewarm_each_cache_mode_does_as_it_says(team):
    never = {"policy": "Never"}
    team.serve(cache={"mode": "Disabled"})
    assert until("a report", team.report)["reason"] == "Disabled"
    team.serve(cache={"mode": "ReadOnly"}, prewarm=never)
    until("the refusal", lambda: "not published" in team.report()["message"])
    team.serve(prewarm=never)
    until("the pod to publish", lambda: team.report()["published"])
    team.serve(cache={"mode": "ReadOnly"}, prewarm=never)
    assert (team.report()["outcome"], team.jobs_made()) == ("hit", 0)
    team.wait("Prewarmed", "Skipped")


@pytest.mark.full
def test_on_a_full_cluster_pods_are_replaced_in_place(team):
    full = {"gpus": 1, "replicas": 2, "pod": {"nodeSelector": ON_H100}, "container": DEFAULT_STOP}
    old = team.serve(**full, prewarm={"policy": "Never"})
    with always_answering(team):
        assert team.serve(**full, model="second", prewarm=IMPATIENT).isdisjoint(old)
    team.wait("Prewarmed", "NotScheduled")


def test_a_lone_pod_on_the_last_gpu_is_kept_until_the_user_says_otherwise(team):
    lone = {"gpus": 1, "pod": {"nodeSelector": ON_A100}}
    old = team.serve(**lone, prewarm={"policy": "Never"})
    team.apply(**lone, model="second", prewarm=IMPATIENT)
    team.wait("Ready", "WaitingForGPU", "strategy.type to Recreate")
    assert old < team.names("pods", "serve")
    assert team.resource["status"]["readyReplicas"] == 1
    team.patch(strategy={"type": "Recreate"})
    team.wait("Ready", "Available")
    assert team.names("pods", "serve").isdisjoint(old)
