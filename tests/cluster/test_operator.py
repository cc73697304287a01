import json

import pytest

from devkit.local import CheckError, wait_for


def report_of(team):
    return json.loads(team.kubectl("exec", "deployment/m", "--", "cat", "/warmstart/report.json"))


def test_the_job_runs_on_the_gpu_node_and_then_the_pods_hit(team):
    team.apply(gpus=1)
    team.kubectl("wait", "vd/m", "--for=condition=Ready", "--timeout=180s")
    (job,), (server,) = team.find("pods", "prewarm"), team.find("pods", "serve")
    assert job["spec"]["nodeName"] == server["spec"]["nodeName"] == "node2"
    finished = job["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
    assert finished <= server["metadata"]["creationTimestamp"]
    assert report_of(team)["outcome"] == "hit"
    header, row = (line.split() for line in team.kubectl("get", "vd").splitlines())
    assert header[:6] == ["NAME", "MODEL", "READY", "DESIRED", "PREWARM", "STATUS"]
    assert row[:6] == ["m", "first", "1", "1", "Published", "Available"]
    events = team.kubectl("events", "--for=vllmdeployment/m", "-ojson")
    assert {"Prewarming", "Published", "Complete"} <= {
        e["reason"] for e in json.loads(events)["items"]
    }

    team.kubectl("delete", "jobs,service", "--all")
    team.kubectl("scale", "vd/m", "--replicas=2")
    assert team.wait("Ready", "Available")["message"] == "2 of 2 pods are ready"
    assert (team.names("services", "serve"), team.names("jobs", "prewarm")) == ({"m"}, set())


def test_a_failed_job_holds_the_rollout_while_the_old_pod_serves(team):
    team.apply()
    team.wait("Ready", "Available")
    old = team.names("pods", "serve")
    team.apply(model="second", variables={"STANDIN_EXIT": "1"})
    assert "stand-in: cannot serve this model" in team.wait("Progressing", "Held")["message"]
    assert team.wait("Prewarmed", "VllmFailed")["status"] == "False"
    team.apply(model="second", image="localhost/never:pulled")
    assert "localhost/never:pulled" in team.wait("Prewarmed", "CannotStart")["message"]
    assert team.names("pods", "serve") == old
    team.apply(model="second")
    team.wait("Ready", "Available")
    assert team.names("pods", "serve").isdisjoint(old)
    assert len(team.names("jobs", "prewarm")) == 1


def test_with_the_cache_down_the_rollout_goes_on_cold(team):
    team.apply(variables={"WARMSTART_CACHE": "http://127.0.0.1:9"})
    assert "Connection refused" in team.wait("Prewarmed", "CacheUnavailable")["message"]
    team.wait("Ready", "Available")
    assert report_of(team)["reason"] == "CacheUnavailable"


def test_a_job_that_gets_no_node_is_deleted_and_the_rollout_goes_on_cold(team):
    pools = [{"name": "gone", "nodeSelector": {"gpu": "none-such"}}]
    team.apply(prewarm={"schedulingTimeoutSeconds": 3, "pools": pools})
    assert "didn't match" in team.wait("Prewarmed", "NotScheduled")["message"]
    team.wait("Ready", "Available")
    assert wait_for("the Job to go", lambda: not team.names("jobs", "prewarm"), 30)


def test_a_job_that_runs_too_long_holds_the_rollout(team):
    team.apply(prewarm={"timeoutSeconds": 8}, variables={"STANDIN_WEIGHTS": "600"})
    team.wait("Prewarmed", "TimedOut")
    assert team.names("deployments", "serve") == set()


def test_what_kubernetes_refuses_and_what_is_not_ours_are_reported(team):
    team.apply(pod={"nodeSelecter": {"a": "b"}})
    assert "nodeSelecter" in team.wait("Ready", "InvalidSpec")["message"]
    team.kubectl("create", "service", "clusterip", "m", "--tcp=1")
    team.apply(prewarm={"policy": "Never"})
    assert "Service m exists" in team.wait("Ready", "NameConflict")["message"]
    assert team.kubectl("get", "service/m", "-ojsonpath={.spec.ports[*].port}") == "1"


def test_a_spec_with_no_model_gets_one_line(team):
    resource = (
        "{apiVersion: warmstart.dev/v1alpha1, kind: VllmDeployment, metadata: {name: m}, spec: {}}"
    )
    with pytest.raises(CheckError) as refusal:
        team.kubectl("apply", "-f", "-", given=f"---\n{resource}")
    said = str(refusal.value).splitlines()[1:]
    assert said == ['The VllmDeployment "m" is invalid: spec.model: Required value']
