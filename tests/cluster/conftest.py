"""A real cluster with the chart installed with no values but its image. vLLM is the stand-in."""

import uuid
from pathlib import Path

import pytest

from devkit import kube
from devkit.images import Images, python_files
from devkit.local import wait_for
from support.paths import CASES


@pytest.fixture(scope="session", autouse=True)
def _can_run_a_cluster():
    if problem := kube.why_no_sealed_cluster():
        pytest.skip(problem)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("cluster")
    with kube.sealed_cluster(nodes=2) as cluster:
        gpus = '{"status": {"capacity": {"nvidia.com/gpu": "2"}}}'
        cluster.kubectl("patch", "node/node2", "--subresource=status", "--type=merge", "-p", gpus)
        cluster.kubectl("taint", "nodes", "node2", "nvidia.com/gpu=present:NoSchedule")
        images = Images(scratch, cluster.load)
        cluster.create_restricted_namespace("warmstart")
        cluster.apply("warmstart", _volume(scratch / "volume"))
        cluster.install_chart("warmstart", images.warmstart(), f"vllmImage={_standin(images)}")
        yield cluster


def _volume(folder):
    """What a cluster's default storage class would provide."""
    folder.mkdir()
    spec = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(folder)},
        "nodeAffinity": {
            "required": {
                "nodeSelectorTerms": [
                    {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
                ]
            }
        },
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": spec}


def _standin(images):
    files = python_files()
    files.add_tree(CASES / "standin/vllm", Path("/usr/local/bin/vllm.d/vllm"), lambda _: True)
    files.entries[Path("/usr/local/bin/vllm")] = (
        b"#!/usr/local/bin/python3\nimport sys; sys.path.insert(0, '/usr/local/bin/vllm.d')\n"
        b"from vllm.server import main; main()\n"
    )
    return images.of("standin", files)


class Team:
    """A restricted namespace with one VllmDeployment, named m."""

    def __init__(self, cluster):
        self.cluster, self.namespace = cluster, f"team-{uuid.uuid4().hex[:6]}"
        cluster.create_restricted_namespace(self.namespace)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def apply(self, variables=None, pod=None, **spec):
        listed = [{"name": name, "value": value} for name, value in (variables or {}).items()]
        containers = [
            {"name": "vllm", "env": listed, "lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}
        ]
        template = {"spec": {"containers": containers, **(pod or {})}}
        resource = {
            "apiVersion": "warmstart.dev/v1alpha1",
            "kind": "VllmDeployment",
            "metadata": {"name": "m"},
            "spec": {"model": "first", "gpus": 0, "template": template, **spec},
        }
        self.cluster.apply(self.namespace, resource)

    def wait(self, kind, reason):
        """The condition, once it has that reason for the current spec."""

        def look():
            resource = self.cluster.get(self.namespace, "vd", "m")
            wanted = {
                "type": kind,
                "reason": reason,
                "observedGeneration": resource["metadata"]["generation"],
            }
            conditions = resource.get("status", {}).get("conditions", ())
            return next((found for found in conditions if wanted.items() <= found.items()), None)

        return wait_for(f"{kind} to be {reason}", look, 180, 0.5)

    def find(self, kind, role):
        found = self.cluster.find(self.namespace, kind, f"warmstart.dev/role={role}")
        return [item for item in found if not item["metadata"].get("deletionTimestamp")]

    def names(self, kind, role):
        return {item["metadata"]["name"] for item in self.find(kind, role)}


@pytest.fixture
def team(cluster):
    team = Team(cluster)
    yield team
    print(team.kubectl("get", "vd", "-oyaml"), team.kubectl("get", "pods,events"))
    print(cluster.kubectl("logs", "-n", "warmstart", "deployment/warmstart-operator", "--tail=30"))
    team.kubectl("delete", "vd,pods", "--all", "--wait=false")
