"""A Kubernetes cluster to work on: the sealed one of hack/cluster, or one that the user names."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from devkit.local import ROOT, CheckError, missing_programs, run

Object = dict[str, Any]

CHART = ROOT / "charts" / "warmstart"


@dataclass(frozen=True)
class Cluster:
    enter: list[str]  # the words before a command that is to reach the cluster
    loader: list[str]
    script: tuple[str, ...] = ()  # hack/cluster, if that made it

    def kubectl(self, *arguments: str | Path, given: str = "") -> str:
        return run(*self.enter, "kubectl", *arguments, input=given)

    def helm(self, *arguments: str | Path) -> str:
        return run(*self.enter, "helm", *arguments)

    def load(self, archive: Path) -> None:
        run(*self.loader, archive)

    def apply(self, namespace: str, *objects: Object) -> None:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "-n", namespace, "-f", "-", given=listed)

    def get(self, namespace: str, kind: str, name: str) -> Object:
        """Empty if there is none."""
        found = self.kubectl("get", "-n", namespace, kind, name, "-ojson", "--ignore-not-found")
        return dict(json.loads(found or "{}"))

    def find(self, namespace: str, kind: str, selector: str = "") -> list[Object]:
        found = self.kubectl("get", "-n", namespace, kind, f"--selector={selector}", "-ojson")
        return list(json.loads(found)["items"])

    def get_all(self, namespace: str, kind: str, fields: str) -> list[Object]:
        found = self.kubectl("get", "-n", namespace, kind, f"--field-selector={fields}", "-ojson")
        return list(json.loads(found)["items"])

    def writes(self) -> int:
        """How many requests have tried to change a kind of object that the operator makes."""
        kinds = "vllmdeployments|deployments|jobs|services|configmaps"
        counts = re.findall(
            rf'^apiserver_request_total{{.*resource="(?:{kinds})".*'
            r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*} (\d+)$',
            self.kubectl("get", "--raw", "/metrics"),
            re.MULTILINE,
        )
        return sum(map(int, counts))

    def create_restricted_namespace(self, name: str) -> None:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": name, "labels": labels}
        self.apply(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def install_chart(self, namespace: str, image: str, *values: str) -> None:
        """Or upgrade it."""
        repository, _, tag = image.rpartition(":")
        flags = [f"--set-string=image.repository={repository},image.tag={tag}"]
        flags += [f"--set={value}" for value in values]
        self.helm("upgrade", "--install", "warmstart", CHART, "-n", namespace, "--wait", *flags)


def named_cluster(kubeconfig: Path, load: str) -> Cluster:
    if not kubeconfig.is_file():
        raise CheckError(f"there is no kubeconfig at {kubeconfig}")
    enter = ["env", f"KUBECONFIG={kubeconfig.resolve()}"]
    return Cluster(enter, [*enter, *shlex.split(load)])


def why_no_sealed_cluster() -> str | None:
    if os.geteuid() != 0 or not Path("/sys/fs/cgroup/memory").is_dir():
        return "the test cluster needs root and cgroup v1"
    return missing_programs("kubelet", "etcd", "helm", "containerd", "nft", "busybox", "buildah")


@contextmanager
def sealed_cluster(nodes: int) -> Iterator[Cluster]:
    # Sockets live here, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="kube-", dir="/tmp") as folder:
        script = ["env", f"STATE={folder}/state", f"NODES={nodes}", str(ROOT / "hack/cluster")]
        try:
            run(*script, "up")
            yield Cluster([*script, "exec"], [*script, "load"], tuple(script))
        finally:
            run(*script, "down")
