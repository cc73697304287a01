"""The main job, with real vLLM, S3 and Redis, as `hack/demo --cluster` does it."""

import subprocess
from pathlib import Path

import pytest

from devkit.cluster import kube
from devkit.models import SMOLLM2, fetch_model
from support.needs import need_programs, need_vllm
from support.paths import ROOT


def demo(model, *options, enter=()):
    need_vllm()
    need_programs("minio", "redis-server", "dpkg-query")
    command = [*enter, ROOT / "hack/demo", "--cluster", f"--model={model}", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    assert done.returncode == 0
    assert "the pod reports a hit" in done.stdout
    assert ("woke to a hit" in done.stdout) == ("--brief" not in options)


def test_a_job_compiles_on_one_node_and_a_pod_hits_on_the_other():
    before = set(Path("/tmp").glob("kube-*"))
    demo("tiny", "--brief")
    assert set(Path("/tmp").glob("kube-*")) <= before


@pytest.mark.full
def test_on_a_cluster_that_the_user_names_it_leaves_nothing_behind(tmp_path):
    need_vllm()
    model = fetch_model(SMOLLM2, tmp_path)  # now, since the cluster has no route out
    with kube.sealed_cluster(nodes=2) as cluster:
        everything = ("get", "namespaces,crds,clusterroles,clusterrolebindings", "-oname")
        before = cluster.kubectl(*everything)
        kubeconfig = cluster.kubectl("config", "view", "-ojsonpath={.users[0].user.client-key}")
        options = [
            f"--kubeconfig={Path(kubeconfig).with_suffix('.conf')}",
            f"--load={ROOT}/hack/cluster _load",
        ]
        demo(model.folder, *options, enter=cluster.enter)
        assert cluster.kubectl(*everything) == before
