"""A user's own Deployments, which know nothing of Warmstart but the label."""

import json
import subprocess

import yaml

from devkit.local import run, wait_for
from support.paths import WARMSTART
from support.team import until

LABEL = {"warmstart.dev/inject": "true"}
_SCRAPE = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"


def deployment(name, image, labels=LABEL, variables=None, pod=None, **container):
    scratch = {"tmp": "/tmp", "home": "/home/user", "shm": "/dev/shm"}
    given = {"HOME": scratch["home"], "USER": "user", **(variables or {})}
    vllm = {
        "name": "server",
        "image": image,
        "env": [{"name": key, "value": value} for key, value in given.items()],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": key, "mountPath": path} for key, path in scratch.items()],
    }
    user = {"runAsNonRoot": True, "runAsUser": 1234, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {
        "securityContext": user,
        "terminationGracePeriodSeconds": 2,
        "containers": [vllm | container],
        "volumes": [{"name": key, "emptyDir": {}} for key in scratch],
        **(pod or {}),
    }
    template = {"metadata": {"labels": {"app": name, **labels}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def start(team, *workloads, seconds=120):
    """The pod of the last, once all are ready."""
    team.cluster.apply(team.namespace, *workloads)
    for name in (one["metadata"]["name"] for one in workloads):
        team.kubectl("rollout", "status", f"deployment/{name}", f"--timeout={seconds}s")
    return pod_of(team, name)


def pod_of(team, name):
    pods = team.cluster.find(team.namespace, "pods", f"app={name}")
    (pod,) = (one for one in pods if not one["metadata"].get("deletionTimestamp"))
    return pod


def outcome(team, name, seconds=60):
    """As the operator notes it on the pod."""

    def look():
        return pod_of(team, name)["metadata"].get("annotations", {}).get("warmstart.dev/outcome")

    return wait_for(f"the outcome of {name}", look, seconds, 0.5)


def report(team, name):
    said = team.kubectl("exec", f"deployment/{name}", "--", "cat", "/warmstart/report.json")
    return json.loads(said)


def metrics(cluster, component):
    url = f"http://warmstart-{component}.warmstart.svc.cluster.local:9090/metrics"
    return run(*cluster.enter, "python3", "-c", _SCRAPE, url)


def job_for(team, workload):
    text = subprocess.check_output([WARMSTART, "job", "-f-"], input=json.dumps(workload), text=True)
    team.kubectl("apply", "-f-", given=text)
    name = yaml.safe_load(text)["metadata"]["name"]

    def ended():
        conditions = team.cluster.get(team.namespace, "job", name)["status"].get("conditions", ())
        return next(
            (one["type"] for one in conditions if one["type"] in ("Complete", "Failed")), ""
        )

    return until("the Job to end", ended), team.cluster.find(
        team.namespace, "pods", f"job-name={name}"
    )
