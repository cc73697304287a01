"""The real reconcile on objects in a dictionary. tests/cluster has Kubernetes itself."""

import copy
from datetime import UTC, datetime
from unittest.mock import Mock

from support.resources import SETTINGS
from warmstart_operator.controllers.arrivals import Arrivals
from warmstart_operator.controllers.cache_watch import CacheWatch
from warmstart_operator.controllers.metrics import Metrics
from warmstart_operator.controllers.reconciler import Reconciler
from warmstart_operator.controllers.turns import Turns
from warmstart_operator.controllers.upkeep import Fleet
from warmstart_operator.controllers.workloads import Workloads
from warmstart_operator.kube.child_index import JOB_UID_LABEL, indexed


class FakeCluster:
    def __init__(self, objects=(), settings=SETTINGS):
        self.objects = {(one["kind"], one["metadata"]["name"]): one for one in objects}
        self.settings, self.writes, self.events = settings, [], []
        self.watch, self.turns = CacheWatch(None, None), Turns(0, print)
        self.nodes, self.workloads = Mock(known=None), Workloads(print)

    def add_resource(self, name="m", **spec):
        defaults = {"replicas": 1, "gpus": 1, "cache": {"mode": "ReadWrite"}}
        kind = {"apiVersion": "warmstart.dev/v1alpha1", "kind": "VllmDeployment"}
        self.create(
            kind | {"metadata": {"name": name, "namespace": "team"}, "spec": defaults | spec}
        )

    @property
    def resource(self):
        return self.objects["VllmDeployment", "m"]

    @property
    def spec(self):
        return self.resource["spec"]

    def reason(self, kind, of=("VllmDeployment", "m")):
        return next(
            c["reason"] for c in self.objects[of]["status"]["conditions"] if c["type"] == kind
        )

    def all(self, kind):
        return [one for one in self.objects.values() if one["kind"] == kind]

    def reconcile(self, owner="m"):
        """The seconds until the next."""
        index = {}
        for child in (*self.all("Job"), *self.all("Pod")):
            for group, name in indexed(child).items():
                index.setdefault(group, []).append(name)
        parts = (Arrivals(print), self.watch, self.turns, self.nodes, Metrics(), self.settings)
        return Reconciler(Fleet(self, {"team": index}, *parts), self.workloads, None)("team", owner)

    def end_job(self, job, code, message=""):
        ending = {"type": "Failed" if code else "Complete", "status": "True"}
        job["status"] = {"conditions": [ending | {"lastTransitionTime": _now()}]}
        state = {"terminated": {"exitCode": code, "message": message}}
        pod = copy.deepcopy(job["spec"]["template"]) | {"kind": "Pod"}
        pod["metadata"] |= {"name": job["metadata"]["name"], "namespace": "team"}
        pod["metadata"]["labels"][JOB_UID_LABEL] = job["metadata"]["uid"]
        phase = "Failed" if code else "Succeeded"
        pod["status"] = {"phase": phase, "containerStatuses": [{"name": "vllm", "state": state}]}
        self.create(pod)

    def get(self, kind, namespace, name):
        return copy.deepcopy(self.objects.get((kind, name)))

    def find(self, kind, namespace, label_selector="", **_):
        wanted = {tuple(pair.split("=")) for pair in label_selector.split(",") if pair}
        return [one for one in self.all(kind) if wanted <= one["metadata"]["labels"].items()]

    def create(self, item):
        if item["kind"] == "Event":
            return self.events.append(item["reason"])
        kind, name = item["kind"], item["metadata"]["name"]
        self.objects[kind, name] = item = copy.deepcopy(item)
        item["metadata"] |= {"uid": f"{kind}-{name}", "generation": 1, "creationTimestamp": _now()}
        self.writes.append(("create", kind))
        return copy.deepcopy(item)

    def set(self, item, values, subresource=""):
        stored = self.objects[item["kind"], item["metadata"]["name"]]
        for path, value in values.items():
            *parents, last = path.strip("/").split("/")
            (stored[parents[0]] if parents else stored)[last] = copy.deepcopy(value)
        self.writes += [] if subresource else [("set", item["kind"])]
        return copy.deepcopy(stored)

    def annotate(self, item, values, marks="annotations"):
        metadata = self.objects[item["kind"], item["metadata"]["name"]]["metadata"]
        metadata[marks] = {k: v for k, v in (metadata.get(marks, {}) | values).items() if v}

    def delete(self, item):
        del self.objects[item["kind"], item["metadata"]["name"]]
        self.writes.append(("delete", item["kind"]))


def _now():
    return datetime.now(UTC).isoformat(timespec="seconds")
