"""Turns, shared work, new hardware and labelled workloads, through the real reconcile."""

import asyncio
import base64
import copy
import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from support.fake_cluster import FakeCluster
from support.resources import SETTINGS
from warmstart_operator.controllers.turns import Turns
from warmstart_operator.controllers.webhook import Injector
from warmstart_operator.manifests.workload_job import Wishes, jobs
from warmstart_operator.model.hardware import Node, kinds_for

DRIVER, CW, OWNER = "driver", ("CachedWorkload", "deployment-chat"), "cw/deployment-chat"


def reasons(cluster, names):
    for name in names:
        cluster.reconcile(name)
    return [cluster.reason("Prewarmed", ("VllmDeployment", name)) for name in names]


def job_of(cluster, owner):
    (job,) = (j for j in cluster.all("Job") if owner in j["metadata"]["annotations"].values())
    return job


def node(driver, *taints, **labels):
    return Node("n", {DRIVER: driver, **labels}, list(taints), {DRIVER: driver})


def test_few_prewarms_run_at_once_and_a_rollout_goes_first():
    cluster = FakeCluster(settings=replace(SETTINGS, prewarm_priority_class="low"))
    cluster.turns = Turns(2, print)
    for name, replicas in {"a": 0, "b": 0, "c": 1, "d": 1}.items():
        cluster.add_resource(name, model=name, replicas=replicas)
    assert reasons(cluster, "abcd") == ["Scheduling", "Queued", "Scheduling", "Queued"]
    assert job_of(cluster, "a")["spec"]["template"]["spec"]["priorityClassName"] == "low"
    cluster.end_job(job_of(cluster, "a"), 0)
    assert reasons(cluster, "abd") == ["Published", "Queued", "Scheduling"]
    assert cluster.turns.queued() == 1


def test_equal_work_shares_one_job_and_its_pins_and_a_failure_is_not_shared():
    cluster = FakeCluster()
    for name in "abc":
        cluster.add_resource(name, model="same")
    assert reasons(cluster, "abc") == ["Scheduling", "Queued", "Queued"]
    cluster.end_job(job_of(cluster, "a"), 2)
    assert reasons(cluster, "abc") == ["InvalidArguments", "Scheduling", "Queued"]
    cluster.end_job(job := job_of(cluster, "b"), 0)
    assert (reasons(cluster, "bc"), len(cluster.all("Job"))) == (["Published"] * 2, 2)
    (holder,) = json.loads(cluster.objects["VllmDeployment", "c"]["status"]["memo"])["revisions"][
        0
    ]["other_holders"]
    assert holder in str(job)


def test_a_background_job_leaves_while_a_quota_keeps_serving_pods_out():
    cluster = FakeCluster()
    cluster.add_resource("idle", model="a", replicas=0)
    cluster.add_resource("busy", model="b", prewarm={"policy": "Never"})
    assert reasons(cluster, ["idle", "busy"]) == ["Scheduling", "Skipped"]
    refusal = {"type": "ReplicaFailure", "message": "exceeded quota: gpus"}
    cluster.objects["Deployment", "busy"]["status"] = {"conditions": [refusal]}
    assert (reasons(cluster, ["busy", "idle"])[1], cluster.all("Job")) == ("Queued", [])
    cluster.objects["Deployment", "busy"]["status"] = {}
    assert reasons(cluster, ["busy", "idle"])[1] == "Scheduling"


def test_a_new_kind_of_node_is_prewarmed_for_once_and_present_ones_count_as_warm(monkeypatch):
    monkeypatch.setattr("warmstart_operator.model.pool._REPEAT_SECONDS", 0)
    cluster = FakeCluster()
    cluster.add_resource(model="a", replicas=0)
    cluster.nodes.known = [node("570"), node("580")]
    cluster.reconcile()
    cluster.end_job(job_of(cluster, "m"), 0)
    assert reasons(cluster, "mm") == ["Published"] * 2
    cluster.objects["Deployment", "m"]["status"] = {"observedGeneration": 1}
    cluster.nodes.known += [node("590"), node("600", {"key": "theirs", "effect": "NoSchedule"})]
    assert reasons(cluster, "m") + reasons(cluster, "m") == ["NewHardware", "Scheduling"]
    assert job_of(cluster, "m")["spec"]["template"]["spec"]["nodeSelector"] == {DRIVER: "590"}
    cluster.end_job(job_of(cluster, "m"), 0)
    assert reasons(cluster, "mm") == ["Published"] * 2


@pytest.mark.parametrize(
    ("rule", "drivers"),
    [
        ("In", ["1"]),
        ("NotIn", ["2", "3"]),
        ("Exists", ["1", "2"]),
        ("DoesNotExist", ["3"]),
        ("Gt", ["2"]),
    ],
)
def test_a_pods_affinity_says_which_kinds_it_can_meet(rule, drivers):
    terms = [{"matchExpressions": [{"key": "size", "operator": rule, "values": ["40"]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    gpu = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    pod = {"containers": [gpu], "affinity": {"nodeAffinity": required}}
    taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    nodes = [node("1", size="40"), node("2", taint, size="80"), node("3")]
    assert [kind[DRIVER] for kind in kinds_for(pod, nodes)] == drivers


@pytest.fixture
def labelled():
    cluster, cache = FakeCluster(), set()

    def ask(method, path, asked, seconds):
        return {one: {"k" * 64: True} if one in cache else {} for one in asked["holders"]}

    cluster.watch._client, cluster.watch._changed = SimpleNamespace(call=ask), print

    def change(image, replicas, **annotations):
        """As the Deployment's controller would. Gives the holder of its pods."""
        container = {"name": "server", "image": image, "command": ["vllm", "serve", "org/m"]}
        metadata = {
            "labels": {"warmstart.dev/inject": "true", "app": "chat"},
            "annotations": annotations,
        }
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "chat"}},
            "template": {"metadata": metadata, "spec": {"containers": [container]}},
        }
        kind = {"apiVersion": "apps/v1", "kind": "Deployment"}
        made = cluster.create(
            kind | {"metadata": {"name": "chat", "namespace": "team"}, "spec": spec}
        )
        owner = kind | {"name": "chat", "uid": made["metadata"]["uid"], "controller": True}
        own = made["metadata"] | metadata | {"uid": image, "ownerReferences": [owner]}
        cluster.workloads.note({"kind": "ReplicaSet", "metadata": own, "spec": spec}, False)
        return cluster.workloads.sightings(("team", OWNER))[-1].holder

    def settled():
        cluster.reconcile(OWNER)
        cluster.watch._look()
        cluster.reconcile(OWNER)
        return cluster.reason("Prewarmed", CW)

    return SimpleNamespace(cluster=cluster, cache=cache, change=change, settled=settled)


def test_a_labelled_workload_is_warm_by_its_pods_and_is_prewarmed_only_if_it_asks(labelled):
    cluster, opt_in = labelled.cluster, {"warmstart.dev/prewarm": "true"}
    holder = labelled.change("v1", 1)
    assert labelled.settled() == "NoEntry"
    labelled.cache.add(holder)
    assert (labelled.settled(), cluster.objects[CW]["status"]["model"]) == ("Published", "org/m")
    labelled.change("v2", 0)
    assert (labelled.settled(), cluster.all("Job")) == ("NoEntry", [])
    assert holder in cluster.objects[CW]["status"]["memo"]  # so it is still pinned

    labelled.change("v2", 0, **opt_in)
    assert labelled.settled() == "Scheduling"
    assert "app" not in job_of(cluster, OWNER)["spec"]["template"]["metadata"]["labels"]
    labelled.change("v2", 1, **opt_in)
    assert (labelled.settled(), cluster.all("Job")) == ("NoEntry", [])
    labelled.change("v2", 0, **opt_in)
    labelled.settled()
    cluster.end_job(job_of(cluster, OWNER), 0)
    assert labelled.settled() == "Published"
    assert ("set", "Deployment") not in cluster.writes

    cluster.objects["Deployment", "chat"]["spec"]["template"]["metadata"]["labels"] = {}
    assert (cluster.reconcile(OWNER), cluster.all("CachedWorkload")) == (None, [])


def test_the_entry_of_the_old_driver_does_not_pass_for_that_of_the_new(labelled, monkeypatch):
    cluster = labelled.cluster
    cluster.nodes.known = [node("580")]
    holder = labelled.change("v1", 0, **{"warmstart.dev/prewarm": "true"})
    labelled.settled()
    cluster.end_job(job_of(cluster, OWNER), 0)
    labelled.cache.add(holder)
    cluster.reconcile(OWNER)
    cluster.nodes.known += [node("590")]
    assert labelled.settled() == "NewHardware"
    monkeypatch.setattr("warmstart_operator.model.pool._REPEAT_SECONDS", 0)
    assert labelled.settled() == "Scheduling"
    assert job_of(cluster, OWNER)["spec"]["template"]["spec"]["nodeSelector"] == {DRIVER: "590"}


def test_a_hook_needs_no_gpu_while_its_entry_is_warm_and_one_of_another_image_is_named(labelled):
    cluster, injector = labelled.cluster, Injector(SETTINGS, Mock(), [])
    injector._agent.name = "agent"

    def admitted(workload):
        (job,) = jobs(copy.deepcopy(workload), Wishes(None, "helm", None, ""))
        injector.note(cluster.objects[CW], False)
        request = {"uid": "1", "namespace": "team", "object": job["spec"]["template"]}
        patch = json.loads(base64.b64decode(asyncio.run(injector.review(request))["patch"]))
        return {operation["path"]: operation["value"] for operation in patch}

    holder = labelled.change("v1", 0)
    labelled.settled()
    old = cluster.objects["Deployment", "chat"]
    assert "/spec" not in admitted(old)
    labelled.cache.add(holder)
    labelled.settled()
    patch = admitted(old)
    assert "nothing to do" in str(patch["/spec"]["containers"])
    metadata = {"name": "hook", "namespace": "team", "annotations": patch["/metadata/annotations"]}
    cluster.workloads.note({"kind": "Pod", "metadata": metadata}, False)
    labelled.change("v2", 0)
    labelled.settled()
    assert cluster.events.count("HookOutOfDate") == 1
    assert "/spec" not in admitted(cluster.objects["Deployment", "chat"])
