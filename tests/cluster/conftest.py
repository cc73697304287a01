"""A real cluster with the chart installed with no values but its images. vLLM is the stand-in."""

import json
import subprocess
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from devkit.cluster import kube
from devkit.cluster.images import Images, python_files
from devkit.local import wait_for
from support.paths import STANDIN, WARMSTART
from support.team import PRODUCT, Team, ca_in

_CACHE_URL = "https://warmstart-cache.warmstart.svc.cluster.local:8470"
_NVIDIA_SMI = b"""#!/bin/sh
case $NODE in node1) echo "A100, 8.0, 580" ;; node2) echo "H100, 9.0, 580" ;; esac
"""


@pytest.fixture(scope="session", autouse=True)
def _can_run_a_cluster():
    if problem := kube.why_no_sealed_cluster():
        pytest.skip(problem)


@pytest.fixture(scope="package")
def installation(tmp_path_factory):
    with kube.sealed_cluster(nodes=2) as cluster:
        for node, product, count in (("node1", "A100", "1"), ("node2", "H100", "2")):
            gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": count}}})
            cluster.kubectl("patch", "node", node, "--subresource=status", "-p", gpus)
            cluster.kubectl("label", "node", node, f"{PRODUCT}={product}")
        cluster.kubectl("taint", "nodes", "node2", "nvidia.com/gpu=present:NoSchedule")
        images = Images(tmp_path_factory.mktemp("cluster"), cluster.load)
        ours, standin = images.warmstart(), _standin(images, "standin")

        def provide_volume(size, mode):
            cluster.apply("default", _volume(tmp_path_factory.mktemp("volume"), size, mode))

        restarted = threading.Event()  # on purpose, and the service has not answered since

        def install(*values):
            usual = (f"vllmImage={standin}", "operator.replicas=1")  # whose metrics have all
            cluster.install_chart("warmstart", ours, *usual, *values)
            restarted.set()

        cluster.create_restricted_namespace("warmstart")
        provide_volume("20Gi", "ReadWriteOnce")
        install()
        yield SimpleNamespace(
            cluster=cluster,
            install=install,
            restarted=restarted,
            provide_volume=provide_volume,
            image=ours,
            images=images,
            standin=standin,
            standin_named=lambda name: _standin(images, name),
        )


@pytest.fixture
def cluster(installation):
    return installation.cluster


@pytest.fixture
def cache(cluster, installation, tmp_path):
    """Runs `warmstart cache` as an account, and gives its JSON or else its error."""

    def run(who, *arguments, url=_CACHE_URL):
        namespace, account, audience = who
        asked = [f"--audience={audience}"] if audience else []
        token = cluster.kubectl("create", "token", "-n", namespace, account, *asked)
        (tmp_path / "token").write_text(token)
        (tmp_path / "ca").write_text(ca_in(cluster, "warmstart"))
        files = [f"--token-file={tmp_path / 'token'}", f"--ca-file={tmp_path / 'ca'}"]
        command = [WARMSTART, "cache", *map(str, arguments), f"--cache={url}", *files, "--json"]

        def answered():  # Kubernetes routes a Service to a new pod only after a while
            done = subprocess.run([*cluster.enter, *command], capture_output=True, text=True)
            if "cannot use the cache service" not in done.stderr:
                return done
            assert installation.restarted.is_set(), done.stderr
            return None

        done = wait_for("the service to answer", answered, 120, 2)
        installation.restarted.clear()
        return json.loads(done.stdout) if done.stdout else done.stderr

    return run


def _volume(folder, size, mode):
    """What a cluster's default storage class would provide."""
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": uuid.uuid4().hex},
        "spec": {
            "capacity": {"storage": size},
            "accessModes": [mode],
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        },
    }


def _standin(images, name):
    files = python_files()
    for part in ("vllm", "standin-0.dist-info"):
        files.add_tree(STANDIN / part, Path("/app", part), lambda _: True)
    files.entrypoint, files.variables = ["vllm", "serve"], ["PYTHONPATH=/app"]
    files.entries[Path("/usr/local/bin/nvidia-smi")] = _NVIDIA_SMI
    files.entries[Path("/usr/local/bin/vllm")] = (
        b"#!/usr/local/bin/python3\nfrom vllm.server import main; main()\n"
    )
    return images.of(name, files)


@pytest.fixture
def team(cluster, request):
    team, failures = Team(cluster), request.session.testsfailed
    yield team
    if request.session.testsfailed > failures:
        print(cluster.kubectl("get", "pods", "-A"))
        print(cluster.kubectl("get", "events", "-nwarmstart", "--field-selector=type=Warning"))
        print(cluster.kubectl("logs", "-nwarmstart", "-lapp.kubernetes.io/name", "--tail=40"))
        print(team.resource.get("status", {}) | {"memo": ""}, team.kubectl("get", "events"))
    team.kubectl("delete", "vd,deployments,jobs,pods", "--all", "--wait=false")
