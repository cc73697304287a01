"""A restricted namespace of the test cluster, with one VllmDeployment in it."""

import json
import uuid

from devkit.local import wait_for

PRODUCT = "nvidia.com/gpu.product"
ON_A100, ON_H100 = {PRODUCT: "A100"}, {PRODUCT: "H100"}  # node1 has one GPU, and node2 has two
ADMIN = ("warmstart", "warmstart-admin", "warmstart.dev/manage")


class Team:
    def __init__(self, cluster):
        self.cluster, self.namespace, self.name = cluster, f"team-{uuid.uuid4().hex[:6]}", "m"
        cluster.create_restricted_namespace(self.namespace)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def document(self, variables=None, pod=None, container=None, labels=None, **spec):
        listed = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
        for name, value in (variables or {}).items():
            listed.append({"name": name, "value" if isinstance(value, str) else "valueFrom": value})
        quick_stop = {"preStop": {"sleep": {"seconds": 1}}}
        vllm = {"name": "vllm", "env": listed, "lifecycle": quick_stop, **(container or {})}
        pod = {**(pod or {}), "containers": [vllm, *(pod or {}).get("containers", ())]}
        template = {"metadata": {"labels": labels or {}}, "spec": pod}
        return {
            "apiVersion": "warmstart.dev/v1alpha1",
            "kind": "VllmDeployment",
            "metadata": {"name": self.name},
            "spec": {"model": "first", "gpus": 0, "template": template, **spec},
        }

    def apply(self, **options):
        self.cluster.apply(self.namespace, self.document(**options))

    def serve(self, **options):
        """The names of the pods, once they are ready."""
        self.apply(**options)
        self.wait("Ready", "Available")
        return self.names("pods", "serve")

    def patch(self, **spec):
        self.kubectl("patch", "vd", self.name, "--type=merge", "-p", json.dumps({"spec": spec}))

    @property
    def resource(self):
        return self.cluster.get(self.namespace, "vd", self.name)

    def wait(self, kind, reason, saying=""):
        """The condition, once it has that reason for the current spec."""

        def look():
            resource = self.resource
            wanted = {
                "type": kind,
                "reason": reason,
                "observedGeneration": resource["metadata"]["generation"],
            }
            for found in resource.get("status", {}).get("conditions", ()):
                if wanted.items() <= found.items() and saying in found["message"]:
                    return found
            return None

        return wait_for(f"{kind} to be {reason} {saying}", look, 180, 0.5)

    def find(self, kind, role):
        found = self.cluster.find(self.namespace, kind, f"warmstart.dev/role={role}")
        return [item for item in found if not item["metadata"].get("deletionTimestamp")]

    def names(self, kind, role):
        return {item["metadata"]["name"] for item in self.find(kind, role)}

    def events(self, kind):
        return self.cluster.get_all(self.namespace, "events", f"involvedObject.kind={kind}")

    def jobs_made(self):
        return len({event["involvedObject"]["uid"] for event in self.events("Job")})

    def inside(self, *command):
        return self.kubectl("exec", min(self.names("pods", "serve")), "--", *command)

    def report(self):
        return json.loads(self.inside("cat", "/warmstart/report.json"))


def ca_in(cluster, namespace):
    return cluster.get(namespace, "configmap", "warmstart-cache-ca").get("data", {}).get("ca.crt")


def until(what, look):
    return wait_for(what, look, 120, 0.5)
