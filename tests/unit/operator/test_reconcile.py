"""The controllers' decisions, with no cluster."""

import json
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from support.fake_cluster import FakeCluster
from support.paths import FORMATS
from support.resources import SETTINGS
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.util.errors import CacheError, Reason
from warmstart_operator.controllers import pod_follower
from warmstart_operator.controllers.arrivals import Arrivals
from warmstart_operator.controllers.labelled_pods import LabelledPods
from warmstart_operator.controllers.start_reports import StartReports
from warmstart_operator.model import names


def prewarmed(code, **spec):
    (cluster := FakeCluster()).add_resource(model="first", **spec)
    cluster.reconcile()
    (job,) = cluster.all("Job")
    assert (cluster.all("Deployment"), cluster.reason("Prewarmed")) == ([], "Scheduling")
    cluster.end_job(job, code)
    return cluster, cluster.reconcile()


@pytest.mark.parametrize(
    ("code", "reason", "rolls_out"),
    [
        (0, "Published", True),
        (10, "CacheUnavailable", True),
        (11, "NotRestorable", True),
        (20, "Retrying", False),
        (21, "WrongOutput", False),
    ],
)
def test_the_jobs_exit_code_decides_on_the_rollout(code, reason, rolls_out):
    cluster, _ = prewarmed(code)
    assert (cluster.reason("Prewarmed"), bool(cluster.all("Deployment"))) == (reason, rolls_out)


def test_a_failure_is_tried_again_after_a_pause_unless_the_spec_says_not_to():
    assert prewarmed(20)[1] <= 10
    assert prewarmed(20, prewarm={"retries": 0})[0].reason("Prewarmed") == "VllmFailed"


def test_a_held_spec_leaves_the_old_pods_which_still_scale():
    cluster, _ = prewarmed(0)
    cluster.spec.update(model="second", replicas=3)
    cluster.reconcile()
    cluster.end_job(*cluster.all("Job"), 21)
    cluster.reconcile()
    (deployment,) = cluster.all("Deployment")
    command = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
    assert (command[-1], deployment["spec"]["replicas"]) == ("first", 3)
    assert cluster.reason("Progressing") == "Held"


def test_what_release_7530778_left_is_taken_over_with_no_job_and_no_restart():
    objects = json.loads((FORMATS / "release-7530778/cluster.json").read_text())
    cluster = FakeCluster(objects, replace(SETTINGS, agent_image="agent:2", vllm_image="vllm:2"))
    before = dict(cluster.resource["status"])
    for _ in range(2):
        cluster.reconcile()
    assert cluster.writes == []
    for part in ("pools", "images", "weights"):
        assert cluster.resource["status"][part] == before[part]


def running_pod(ready_for):
    at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - ready_for))
    metadata = {"namespace": "team", "name": "p", "uid": "1", "creationTimestamp": at}
    metadata["labels"] = {names.ROLE_LABEL: "serve"}
    metadata["annotations"] = {names.OWNER_ANNOTATION: "m"}
    container = {"name": "vllm", "restartCount": 0, "state": {"running": {"startedAt": at}}}
    ready = {"type": "ContainersReady", "status": "True", "lastTransitionTime": at}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [{"readinessProbe": {}}], "volumes": [{"name": "warmstart-agent"}]},
        "status": {"containerStatuses": [container], "conditions": [ready]},
    }


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(pod_follower, "WorkQueue", Mock())
    return Mock(call=Mock(side_effect=CacheError(Reason.NO_ENTRY, "none yet")))


def test_a_resources_start_is_asked_for_until_it_comes_and_counts_once(client):
    follower = StartReports(Mock(), client, bool, arrivals := Arrivals(print))
    follower.note(pod := running_pod(0), False)
    assert follower.follow("team", "p") <= 1
    report = Report(Outcome.HIT, "Restored", "", confirms="e" * 32)
    client.call.side_effect = lambda *_: report.document()
    for _ in range(2):
        assert follower.follow("team", "p") is None
        follower.note(pod, False)
    assert [start.report for start in arrivals.of(("team", "m"))] == [report]
    assert client.call.call_args.args[:2] == ("PUT", f"namespaces/team/entries/{'e' * 32}/check")


def test_a_start_from_before_the_operators_own_is_not_counted_again(client):
    follower = StartReports(Mock(), client, bool, arrivals := Arrivals(print))
    follower.note(running_pod(100), False)
    assert (follower.follow("team", "p"), client.call.called) == (None, False)
    assert arrivals.of(("team", "m")) == []


@pytest.mark.parametrize(("ready_for", "outcome"), [(5, "starting"), (60, "unreported")])
def test_a_labelled_pod_that_stays_silent_is_told_of_once(client, ready_for, outcome):
    cluster = FakeCluster([pod := running_pod(ready_for)])
    follower = LabelledPods(cluster, client, bool, Mock(), Mock(), int)
    follower.note(pod, False)
    for _ in range(2):
        follower.follow("team", "p")
    assert follower.counts() == {("team", outcome): 1}
    assert cluster.events == ["NotCached"] * (outcome == "unreported")
