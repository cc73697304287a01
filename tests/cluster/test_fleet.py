"""Workloads at zero replicas, prewarms that take turns, and two replicas of the operator."""

import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from devkit.local import wait_for
from support.team import ADMIN, ON_A100, until
from support.workloads import deployment, job_for, metrics, outcome, pod_of, start

GPU = {"limits": {"nvidia.com/gpu": 1}}
DRIVER = "nvidia.com/cuda.driver-version.major"


def status(team, name="deployment-chat"):
    return team.cluster.get(team.namespace, "cachedworkload", name).get("status", {})


def wait(team, reason, name="deployment-chat"):
    def has_it():
        return [one["reason"] for one in status(team, name).get("conditions", ())] == [reason]

    until(f"{name} to be {reason}", has_it)


def gpu_seconds(team, which):
    labels = f'resource="deployment-chat",resource_namespace="{team.namespace}"'
    found = re.search(
        rf"{which}_gpu_seconds_total{{{labels}}} (.*)", metrics(team.cluster, "operator")
    )
    return float(found[1])


def chat(installation, seed, replicas, **variables):
    own = {"variables": {"STANDIN_COMPILE": "2"} | variables, "pod": {"nodeSelector": ON_A100}}
    workload = deployment(
        "chat", installation.standin, args=["org/m", f"--seed={seed}"], resources=GPU, **own
    )
    workload["spec"]["replicas"] = replicas
    workload["spec"]["template"]["metadata"]["annotations"] = {"warmstart.dev/prewarm": "true"}
    return workload


def test_a_labelled_workload_goes_to_zero_changes_and_wakes_to_a_hit(team, installation, cache):
    team.cluster.apply(team.namespace, chat(installation, 1, 1, STANDIN_WEIGHTS="8"))

    def progress():
        pods = team.cluster.find(team.namespace, "pods", "app=chat")
        return [
            one["metadata"].get("annotations", {}).get("warmstart.dev/progress") for one in pods
        ]

    until("the pod's progress", lambda: progress() == ["miss: weights"])
    assert outcome(team, "chat") == "miss"
    wait(team, "Published")
    assert "pull" in status(team)["lastStart"]["phases"]  # so it is timed from the pod's creation
    assert team.jobs_made() == 0

    team.cluster.apply(team.namespace, changed := chat(installation, 2, 0))
    until("a prewarm", lambda: team.jobs_made() == 1)
    wait(team, "Published")
    (job,) = team.find("pods", "prewarm")
    assert job["spec"]["priority"] == -10
    assert gpu_seconds(team, "prewarm") >= 2

    def pinned():
        listed = cache(ADMIN, "ls", f"--namespace={team.namespace}")["entries"]
        return [entry["pinned"] for entry in listed if entry["state"] == "current"]

    until("the pins", lambda: pinned() == [True, True])
    state, (hook,) = job_for(team, changed)
    assert (state, "gpu" in json.dumps(hook["spec"])) == ("Complete", False)

    start(team, chat(installation, 2, 1))
    assert outcome(team, "chat") == "hit"
    until("the status", lambda: status(team)["lastStart"]["outcome"] == "hit")
    until("the saving", lambda: gpu_seconds(team, "saved") > 0)
    assert re.search(
        r"deployment-chat +org/m +Published +\S+ +hit", team.kubectl("get", "warmstart")
    )

    team.cluster.apply(team.namespace, chat(installation, 3, 0))
    until(
        "the warning",
        lambda: "HookOutOfDate" in [one["reason"] for one in team.events("Deployment")],
    )


@pytest.mark.full
def test_a_new_driver_and_a_lost_entry_each_cost_one_prewarm_at_zero(team, installation, cache):
    team.cluster.apply(team.namespace, chat(installation, 1, 0))
    team.serve(replicas=0, pod={"nodeSelector": ON_A100})
    wait(team, "Published")
    try:
        team.cluster.kubectl("label", "node", "node1", f"{DRIVER}=590")
        wait(team, "NewHardware")
        team.wait("Prewarmed", "NewHardware", "590")
        wait(team, "Published")
        team.wait("Prewarmed", "Published")
        assert team.jobs_made() == 4
        assert {
            job["spec"]["template"]["spec"]["nodeSelector"][DRIVER]
            for job in team.find("jobs", "prewarm")
        } == {"590"}
        listed = cache(ADMIN, "ls", own := f"--namespace={team.namespace}")["entries"]
        cache(ADMIN, "rm", *(one["id"] for one in listed if one["model"] == "org/m"), own)
        wait(team, "EntryLost")
        wait_for("a second repeat, which waits longer", lambda: team.jobs_made() == 5, 240, 2)
    finally:
        team.cluster.kubectl("label", "node", "node1", f"{DRIVER}-")


@pytest.mark.full
def test_a_stateful_set_and_a_job_get_a_status_too(team, installation):
    workload = deployment("chat", installation.standin, args=["org/m"]) | {"kind": "StatefulSet"}
    template = deployment(
        "batch", installation.standin, args=["org/m"], pod={"restartPolicy": "Never"}
    )["spec"]["template"]
    team.cluster.apply(team.namespace, workload)
    wait(team, "Published", "statefulset-chat")
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "batch"}}
    team.cluster.apply(team.namespace, job | {"spec": {"template": template}})
    until(
        "its start", lambda: status(team, "job-batch").get("lastStart", {}).get("outcome") == "hit"
    )
    team.kubectl("delete", "statefulset/chat", "job/batch")
    until("both to go", lambda: not team.kubectl("get", "cw", "-oname"))


@pytest.mark.full
@pytest.mark.parametrize("by_quota", [False, True])
def test_a_prewarm_gives_way_to_a_serving_pod(team, installation, by_quota):
    if by_quota:
        team.kubectl("create", "quota", "one", "--hard=requests.nvidia.com/gpu=1")
    team.apply(
        replicas=0, gpus=1, pod={"nodeSelector": ON_A100}, variables={"STANDIN_COMPILE": "600"}
    )
    team.wait("Prewarmed", "Compiling")
    start(team, chat(installation, 1, 1))
    assert pod_of(team, "chat")["spec"]["nodeName"] == "node1"
    team.kubectl("scale", "deployment/chat", "--replicas=0")
    team.wait("Prewarmed", "Compiling")


def test_equal_resources_share_one_job(team):
    slow = team.document(replicas=0, variables={"STANDIN_COMPILE": "2"})
    team.cluster.apply(team.namespace, *(slow | {"metadata": {"name": name}} for name in "abm"))
    team.kubectl("wait", "--for=condition=Prewarmed", "vd", "--all", "--timeout=120s")
    assert team.jobs_made() == 1


@pytest.mark.full
def test_two_replicas_lose_no_injection_to_a_kill_a_deletion_or_an_upgrade(team, installation):
    cluster, stop = team.cluster, threading.Event()
    template = deployment("a", installation.standin)["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", **template}
    pod["metadata"]["name"] = "a"

    def holder():
        return cluster.get("warmstart", "lease", "warmstart-operator")["spec"]["holderIdentity"]

    def admissions():
        found = []
        while not stop.wait(0.1):
            said = team.kubectl(
                "create", "--dry-run=server", "-ojson", "-f-", given=json.dumps(pod)
            )
            found.append("warmstart-agent" in said)
        return found

    def kill(name):
        for process in psutil.process_iter(["cmdline"]):
            if "operator" in process.info["cmdline"] and process.environ().get("HOSTNAME") == name:
                return os.kill(process.pid, signal.SIGKILL)
        raise LookupError(name)

    def scales_to(replicas):
        team.patch(replicas=replicas)
        team.wait("Ready", "Available", f"{replicas} of {replicas}")

    installation.install("operator.replicas=2")
    try:
        team.serve(replicas=0, prewarm={"policy": "Never"})
        with ThreadPoolExecutor() as pool:
            injected = pool.submit(admissions)
            try:
                kill(holder())
                scales_to(1)
                cluster.kubectl("delete", "pod", "-nwarmstart", first := holder(), "--wait=false")
                scales_to(0)
                until("another holder", lambda: holder() not in ("", first))
                installation.install("operator.replicas=2", "operator.podLabels.new=yes")
                scales_to(1)
            finally:
                stop.set()
        assert (len(injected.result()) > 50, injected.result().count(False)) == (True, 0)
    finally:
        installation.install()
