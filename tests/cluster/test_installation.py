"""The chart on clusters that are not as it would like."""

import subprocess
import sys

import pytest

from devkit.cluster.kube import CHART
from devkit.demo.on_cluster import install_with_s3
from devkit.local import CheckError, wait_for
from support.needs import need_programs
from support.team import until

pytestmark = pytest.mark.full

CACHE = "app.kubernetes.io/component=cache"
_ASK = """import ssl, sys, time, select, urllib.request as r
context = ssl._create_unverified_context()
while not select.select([sys.stdin], [], [], 0.1)[0]:
    try:
        print(r.urlopen(sys.argv[1], context=context, timeout=4).status, flush=True)
    except OSError as error:
        print(error, flush=True)"""


def helm_test(cluster):
    try:
        cluster.helm("test", "warmstart", "-nwarmstart")
    except CheckError:
        return False, cluster.kubectl("logs", "-nwarmstart", "warmstart-test")
    return True, cluster.kubectl("logs", "-nwarmstart", "warmstart-test")


def test_helm_test_names_what_is_wrong(installation):
    cluster = installation.cluster
    try:
        installation.install("networkPolicy.enabled=true")
        wait_for("it to pass", lambda: helm_test(cluster)[0], 60, 5)  # a new pod is routed to late
        missing = "--set=cache.persistence.existingClaim=missing"
        cluster.helm("upgrade", "warmstart", CHART, "-nwarmstart", "--reuse-values", missing)
        until("the new pod", lambda: "missing" in str(cluster.find("warmstart", "pods", CACHE)))
        passed, said = helm_test(cluster)
        assert (passed, "Set cache.persistence.storageClass" in said) == (False, True), said
        assert "ok      the operator's pod" in said
    finally:
        cluster.kubectl("delete", "pod/warmstart-test", "-nwarmstart", "--ignore-not-found")
        installation.install()


def test_a_crd_that_comes_after_the_operator_is_watched(team, cluster):
    operator = ("-nwarmstart", "-lapp.kubernetes.io/component=operator")
    cluster.kubectl("delete", "crd", "vllmdeployments.warmstart.dev")
    try:
        cluster.kubectl("delete", "pods", *operator)
        until("it to wait", lambda: "waiting for the CRD" in cluster.kubectl("logs", *operator))
    finally:
        cluster.kubectl("apply", "-f", CHART / "crds")
    cluster.kubectl("wait", "crd/vllmdeployments.warmstart.dev", "--for=condition=Established")
    assert team.serve(prewarm={"policy": "Never"})


def test_with_s3_an_upgrade_and_a_drain_leave_no_gap(installation):
    need_programs("minio", "redis-server")
    cluster = installation.cluster
    try:
        anywhere = "cache.tolerations[0].operator=Exists"
        install_with_s3(
            cluster, "warmstart", installation.image, installation.images.servers(), anywhere
        )
        until("the old pod to go", lambda: len(cluster.find("warmstart", "pods", CACHE)) == 2)
        pods = cluster.find("warmstart", "pods", CACHE)
        assert {pod["spec"]["nodeName"] for pod in pods} == {"node1", "node2"}
        address = cluster.get("warmstart", "service", "warmstart-cache")["spec"]["clusterIP"]
        ask = [*cluster.enter, sys.executable, "-c", _ASK, f"https://{address}:8470/readyz"]
        with subprocess.Popen(
            ask, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as asking:
            until("a first answer", lambda: asking.stdout.readline() == "200\n")
            cluster.kubectl("rollout", "restart", "-nwarmstart", "deployment/warmstart-cache")
            cluster.kubectl("rollout", "status", "-nwarmstart", "deployment/warmstart-cache")
            cluster.kubectl("drain", "node2", f"--pod-selector={CACHE}", "--delete-emptydir-data")
            answers = asking.communicate()[0].splitlines()
        assert set(answers) == {"200"}
    finally:
        cluster.kubectl("uncordon", "node2")
        cluster.kubectl("delete", "pods,services", "minio", "redis", "-nwarmstart", "--wait=false")
        installation.install()
