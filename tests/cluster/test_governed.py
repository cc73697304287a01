"""The Job among budgets, sidecars, anti-affinity, policies, quotas and autoscalers."""

import json
from datetime import UTC, datetime

import pytest

from devkit.local import CheckError
from support.team import ON_A100, ON_H100, until

pytestmark = pytest.mark.full

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
HOST = "kubernetes.io/hostname"


def labels_of(item):
    return item["metadata"].get("labels", {})


def evict(team, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{team.namespace}/pods/{name}/eviction"
    team.kubectl("create", "--raw", path, "-f", "-", given=json.dumps(eviction))


def test_a_finished_job_does_not_block_the_users_budget(team):
    team.kubectl("create", "pdb", "theirs", "--selector=app=qwen", "--max-unavailable=1")
    (pod,) = team.serve(labels={"app": "qwen"})

    def allowed():
        return team.cluster.get(team.namespace, "pdb", "theirs")["status"]["disruptionsAllowed"]

    until("the budget to allow one", allowed)
    evict(team, pod)
    assert pod not in team.names("pods", "serve")


def test_the_resources_own_budget_and_common_metadata_come_and_go(team):
    common = {"labels": {"owner": "ml"}, "annotations": {"cost": "7"}}
    own = {"template": {"metadata": {"labels": {"queue": "gpu"}}, "spec": {"hostname": "job"}}}
    (pod,) = team.serve(commonMetadata=common, prewarm=own, podDisruptionBudget={"minAvailable": 1})
    (job,) = team.find("jobs", "prewarm")
    children = [*team.find("deployments,services,pdb", "serve"), job]
    assert [labels_of(one).get("owner") for one in children] == ["ml"] * 4
    assert [labels_of(one).get("queue") for one in children] == [None, None, None, "gpu"]
    assert job["spec"]["template"]["spec"]["hostname"] == "job"
    with pytest.raises(CheckError, match="disruption budget"):
        evict(team, pod)
    team.serve(prewarm=own)
    until("them to go", lambda: "cost" not in str(team.find("deployments,services,pdb", "serve")))
    until("the budget to go", lambda: not team.find("pdb", "serve"))
    assert (team.names("pods", "serve"), team.jobs_made()) == ({pod}, 1)


def test_a_sidecar_that_never_ends_holds_neither_the_gpu_nor_the_rollout(team, installation):
    """The operator makes a template's sidecars stop, so this Job is swapped for an injected one."""
    team.kubectl("create", "quota", "none", "--hard=pods=0")
    until("the quota", lambda: team.kubectl("get", "quota/none", "-ojsonpath={.status.hard}"))
    team.apply(gpus=1, pod={"nodeSelector": ON_A100})
    (job,) = until("the Job", lambda: team.find("jobs", "prewarm"))
    template = job["spec"]["template"]
    sidecar = {"name": "mesh", "image": installation.standin, "command": ["sleep", "9999"]}
    template["spec"]["containers"].append(sidecar | {"securityContext": RESTRICTED})
    template["spec"]["terminationGracePeriodSeconds"] = 1
    labels = {k: v for k, v in labels_of(template).items() if k.startswith(("warmstart", "app."))}
    template["metadata"]["labels"] = labels
    kept = {name: job["metadata"][name] for name in ("name", "labels", "annotations")}
    injected = job | {
        "metadata": kept,
        "spec": {"template": template, "backoffLimit": 0},
        "status": {},
    }
    team.patch(paused=True)
    team.wait("Ready", "Paused")
    team.kubectl("delete", "job", kept["name"])
    team.kubectl("delete", "quota/none")
    team.cluster.apply(team.namespace, injected)
    team.patch(paused=False)
    team.wait("Ready", "Available")
    team.wait("Prewarmed", "Published")
    assert (team.report()["outcome"], team.names("jobs", "prewarm")) == ("hit", set())


def test_the_replicas_anti_affinity_does_not_keep_the_job_from_a_free_gpu(team):
    apart = [{"labelSelector": {"matchLabels": {"app": "qwen"}}, "topologyKey": HOST}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    spec = {"gpus": 1, "labels": {"app": "qwen"}, "strategy": {"type": "Recreate"}}
    spec["pod"] = {"nodeSelector": ON_H100, "affinity": affinity}
    team.serve(**spec, prewarm={"policy": "Never"})
    team.serve(**spec, model="second", prewarm={"schedulingTimeoutSeconds": 30})
    team.wait("Prewarmed", "Published")


def test_a_passing_failure_is_retried_and_a_lasting_one_is_remembered_after_a_rollback(team):
    team.kubectl("create", "configmap", "hub", "--from-literal=error=503 from the hub")
    variables = {"STANDIN_RAISE": {"configMapKeyRef": {"name": "hub", "key": "error"}}}
    team.apply(variables=variables)
    team.wait("Prewarmed", "Retrying", "try 1 of 3")
    team.kubectl("patch", "configmap/hub", "-p", '{"data": {"error": ""}}')
    team.wait("Ready", "Available")

    team.apply(variables={"STANDIN_RAISE": "too small a KV cache"}, prewarm={"retries": 0})
    held = team.wait("Stalled", "Held")
    assert held["status"] == team.wait("Serving", "PodsReady")["status"] == "True"
    assert team.wait("Reconciling", "Held")["status"] == "False"
    assert held["message"].endswith("its first error was ValueError: too small a KV cache")
    assert "Traceback" not in held["message"]
    team.serve(variables=variables)
    assert "too small a KV cache" in team.resource["status"]["lastFailure"]["message"]
    assert team.wait("Stalled", "Complete")["status"] == "False"


def test_with_hold_a_full_quota_keeps_the_old_pods_until_there_is_room(team):
    old = team.serve(prewarm={"policy": "Never"})
    team.kubectl("create", "quota", "full", "--hard=pods=1")
    until("the quota", lambda: team.kubectl("get", "quota/full", "-ojsonpath={.status.used}"))
    team.apply(model="second", prewarm={"whenNoCapacity": "Hold", "schedulingTimeoutSeconds": 3})
    team.wait("Prewarmed", "NoCapacity", "exceeded quota")
    assert team.names("pods", "serve") == old
    team.kubectl("delete", "quota/full")
    team.wait("Ready", "Available")
    team.wait("Prewarmed", "Published")


def test_the_job_waits_for_a_node_that_is_on_its_way(team):
    team.apply(
        pod={"nodeSelector": {"pool": team.namespace}}, prewarm={"schedulingTimeoutSeconds": 8}
    )
    (pod,) = until("the pod", lambda: team.find("pods", "prewarm"))
    about = {name: pod["metadata"][name] for name in ("name", "namespace", "uid")}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "up"}, "type": "Normal"}
    event |= {"involvedObject": about | {"kind": "Pod"}, "reason": "TriggeredScaleUp"}
    team.cluster.apply(team.namespace, event | {"lastTimestamp": f"{datetime.now(UTC):%FT%TZ}"})
    team.wait("Prewarmed", "Scheduling", "on its way")
    team.cluster.kubectl("label", "node/node1", "--overwrite", f"pool={team.namespace}")
    team.wait("Prewarmed", "Published")


def test_evictions_for_a_full_disk_show_the_kubelets_message_and_end(team):
    """The nodes share this machine's disk, so the test writes the status that a kubelet would."""
    message = "The node was low on resource: ephemeral-storage."
    targeted = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    status = {"phase": "Failed", "reason": "Evicted", "message": message, "conditions": [targeted]}
    team.apply(pod={"nodeSelector": {"no": "node"}}, prewarm={"retries": 1})
    evicted = set()
    for reason in ("Evicted", "OutOfDisk"):
        (name,) = until("a pod", lambda: team.names("pods", "prewarm") - evicted)
        evicted.add(name)
        team.kubectl(
            "patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": status})
        )
        team.wait("Prewarmed", reason, message)
    until("the Job to go", lambda: not team.names("jobs", "prewarm"))
    team.wait("Ready", "Held")


def test_children_from_a_backup_are_adopted(team):
    team.serve(prewarm={"policy": "Never"})
    team.kubectl("delete", "vd/m", "--cascade=orphan")
    team.serve(prewarm={"policy": "Never"})
    owners = [
        one["metadata"]["ownerReferences"] for one in team.find("deployments,services", "serve")
    ]
    assert [owner["uid"] for (owner,) in owners] == [team.resource["metadata"]["uid"]] * 2


def test_a_resource_that_is_replaced_does_not_serve_its_namesakes_model(team):
    old = team.serve(prewarm={"policy": "Never"})
    pending = {"pools": [{"name": "none", "nodeSelector": {"no": "node"}}]}
    replacement = json.dumps(team.document(model="second", prewarm=pending))
    team.kubectl("replace", "--force", "-f-", given=replacement)
    team.wait("Prewarmed", "Scheduling")
    until("the old pod to go", lambda: old.isdisjoint(team.names("pods", "serve")))
    assert team.find("deployments", "serve") == []


def test_paused_holds_a_change_and_pausing_the_deployment_says_so(team):
    old = team.serve()
    team.kubectl("rollout", "pause", "deployment/m")
    until("the event", lambda: "set spec.paused" in str(team.events("VllmDeployment")))
    team.apply(model="second", paused=True, replicas=2)
    team.wait("Ready", "Paused")
    team.wait("Serving", "PodsReady", "2 of 2")
    assert (old < team.names("pods", "serve"), team.jobs_made()) == (True, 1)
    assert team.serve(model="second").isdisjoint(old)
    assert str(team.events("VllmDeployment")).count("EditUndone") == 1
