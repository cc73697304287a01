"""hack/demo --cluster: a Job compiles on one node, and a pod on another gets a hit."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from devkit.cluster import kube
from devkit.cluster.images import MODEL_PATH, Images
from devkit.cluster.kube import Cluster, Object
from devkit.demo.to_zero import go_to_zero_and_back
from devkit.local import MINIO_SETTINGS, S3_CREDENTIALS, CheckError, missing_programs, wait_for
from devkit.models import Model, completion, fetch_model
from devkit.script import step

_NAME = "demo"
_CRD = "vllmdeployments.warmstart.dev"
_HOSTNAME = "kubernetes.io/hostname"
_VARIABLES = {"VLLM_NO_USAGE_STATS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
_FETCH = (
    "import ssl, sys, urllib.request as r; data = sys.argv[2].encode() or None; "
    "context = ssl.create_default_context(cadata=sys.argv[3] or None); "
    "request = r.Request(sys.argv[1], data, {'Content-Type': 'application/json'}); "
    "print(r.urlopen(request, context=context).read().decode())"
)


def demonstrate(
    model_name: str, kubeconfig: Path | None, load: str, is_brief: bool, scratch: Path
) -> None:
    if kubeconfig:
        problem = missing_programs("kubectl", "helm", "buildah", "minio", "redis-server")
    elif problem := kube.why_no_sealed_cluster():
        problem += "; or name a cluster of yours with --kubeconfig and --load"
    if problem:
        raise CheckError(problem)
    with ExitStack() as stack:
        if kubeconfig:
            cluster = kube.named_cluster(kubeconfig, load)
        else:
            step("starting a cluster of two nodes")
            cluster = stack.enter_context(kube.sealed_cluster(nodes=2))
        nodes = _two_nodes(cluster)
        namespace = _new_namespace(cluster)
        if kubeconfig:  # our own cluster goes as a whole
            stack.callback(_remove, cluster, namespace)
        stack.enter_context(_showing_trouble(cluster, namespace))
        model = fetch_model(model_name, scratch)
        step("building and loading the images (a few minutes)")
        images = Images(scratch, cluster.load)
        ours, servers, vllm = images.warmstart(), images.servers(), images.vllm(model.folder)
        step("installing MinIO, Redis and the chart")
        # One replica, so that its metrics have every look-up.
        install_with_s3(cluster, namespace, ours, servers, "cache.replicas=1")
        step(f"applying a VllmDeployment: its Job goes to {nodes[0]} and its pod to {nodes[1]}")
        cluster.apply(namespace, resource(model, vllm, *nodes))
        _follow(cluster, namespace)
        _check(cluster, namespace)
        if not is_brief:
            cluster.kubectl("scale", "-n", namespace, f"vd/{_NAME}", "--replicas=0")
            go_to_zero_and_back(cluster, namespace, model, vllm, _VARIABLES)
        step("cleaning up")


def _two_nodes(cluster: Cluster) -> list[str]:
    usable = [
        node["metadata"]["labels"][_HOSTNAME]
        for node in cluster.find("default", "nodes")
        if not any(
            taint["effect"] != "PreferNoSchedule" for taint in node["spec"].get("taints", ())
        )
    ]
    if len(usable) < 2:
        raise CheckError(f"the demo needs two nodes without taints, and found {len(usable)}")
    return usable[:2]


def _new_namespace(cluster: Cluster) -> str:
    if cluster.get(
        "default", "crd", _CRD
    ):  # a second operator would take over the first one's work
        raise CheckError(f"this cluster has {_CRD} already; the demo needs one without Warmstart")
    namespace = f"warmstart-demo-{uuid.uuid4().hex[:6]}"
    cluster.create_restricted_namespace(namespace)
    return namespace


@contextmanager
def _showing_trouble(cluster: Cluster, namespace: str) -> Iterator[None]:
    try:
        yield
    except CheckError:
        with suppress(CheckError):
            print(cluster.kubectl("get", "-n", namespace, "pods,events"))
            print(
                cluster.kubectl(
                    "logs", "-n", namespace, "-l", "app.kubernetes.io/name", "--tail=20"
                )
            )
            print(cluster.kubectl("logs", "-n", namespace, "-l", "warmstart.dev/name", "--tail=80"))
        raise


def _remove(cluster: Cluster, namespace: str) -> None:
    cluster.helm("uninstall", "warmstart", "-n", namespace, "--ignore-not-found")
    cluster.kubectl("delete", "namespace", namespace)
    cluster.kubectl("delete", "crd", _CRD, "cachedworkloads.warmstart.dev", "--ignore-not-found")


def install_with_s3(
    cluster: Cluster, namespace: str, ours: str, servers: str, *values: str
) -> None:
    password = uuid.uuid4().hex
    minio = ["sh", "-c", "mkdir /data/warmstart && exec minio server /data"]
    redis = ["redis-server", "--dir", "/data", "--requirepass", password]
    cluster.apply(
        namespace,
        _named("Secret", "s3") | {"stringData": S3_CREDENTIALS},
        _named("Secret", "redis") | {"stringData": {"password": password}},
        *_server("minio", servers, minio, 9000, MINIO_SETTINGS | {"HOME": "/data/.home"}),
        *_server("redis", servers, redis, 6379, {}),
    )
    cluster.install_chart(
        namespace,
        ours,
        "cache.s3.bucket=warmstart",
        "cache.s3.endpoint=http://minio:9000",
        "cache.s3.existingSecret=s3",
        "cache.redis.address=redis:6379",
        "cache.redis.existingSecret=redis",
        *values,
    )


def _named(kind: str, name: str) -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"app": name}}}


def _server(
    name: str, image: str, command: list[str], port: int, variables: dict[str, str]
) -> list[Object]:
    container = {
        "name": name,
        "image": image,
        "command": command,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    user = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    pod = {
        "enableServiceLinks": False,
        "securityContext": user,
        "containers": [container],
        "volumes": [{"name": "data", "emptyDir": {}}],
    }
    service = {"selector": {"app": name}, "ports": [{"port": port}]}
    return [_named("Pod", name) | {"spec": pod}, _named("Service", name) | {"spec": service}]


def resource(model: Model, image: str, job_node: str, serving_node: str) -> Object:
    container = {
        "name": "vllm",
        "env": [{"name": key, "value": value} for key, value in _VARIABLES.items()],
        "resources": {"requests": {"cpu": "1", "memory": "2Gi"}},
        "securityContext": {"readOnlyRootFilesystem": True},
    }
    return {
        "apiVersion": "warmstart.dev/v1alpha1",
        "kind": "VllmDeployment",
        "metadata": {"name": _NAME},
        "spec": {
            "model": MODEL_PATH,
            "image": image,
            "gpus": 0,
            "args": model.arguments,
            "template": {
                "spec": {"nodeSelector": {_HOSTNAME: serving_node}, "containers": [container]}
            },
            "prewarm": {"pools": [{"name": "other", "nodeSelector": {_HOSTNAME: job_node}}]},
        },
    }


def _follow(cluster: Cluster, namespace: str) -> None:
    seen: set[str] = set()

    def is_ready() -> bool:
        status = cluster.get(namespace, "vllmdeployment", _NAME).get("status", {})
        for condition in status.get("conditions", ()):
            line = f"{condition['type']}={condition['status']} {condition['reason']}"
            if line not in seen:
                seen.add(line)
                print(f"    {line}", flush=True)
            if condition["reason"] in (
                "Held",
                "InvalidSpec",
                "CannotStart",
                "PodsFailing",
                "PodsRefused",
            ):
                raise CheckError(condition["message"])
        return "Ready=True Available" in seen

    wait_for("the VllmDeployment to be ready", is_ready, 2400, pause=3)
    print(cluster.kubectl("get", "-n", namespace, "vllmdeployments,jobs,pods", "-owide"))


def _check(cluster: Cluster, namespace: str) -> None:
    def pod(role: str) -> tuple[str, str]:
        (found,) = cluster.find(namespace, "pods", f"warmstart.dev/role={role}")
        return found["metadata"]["name"], found["spec"]["nodeName"]

    def inside(name: str, *command: str) -> str:
        return cluster.kubectl("exec", "-n", namespace, name, "--", *command)

    def fetch(url: str, body: str = "", ca: str = "") -> str:
        return inside("deployment/warmstart-operator", "python3", "-c", _FETCH, url, body, ca)

    def reported() -> Object | None:
        status: Object = cluster.get(namespace, "vllmdeployment", _NAME)["status"]
        return status if "lastStart" in status else None

    (job, job_node), (server, server_node) = pod("prewarm"), pod("serve")
    log = cluster.kubectl("logs", "-n", namespace, job)
    cold = re.search(r"warmstart: miss .* ready in ([\d.]+) s", log)
    served = re.search(r"warmstart: served prompt (\[.*\]) -> tokens (\[.*\])", log)
    if not cold or not served:
        raise CheckError("the Job's log shows no cold start")
    prompt, cold_tokens = map(json.loads, served.groups())
    status = wait_for("the pod's start in the status", reported, 60, pause=1)
    report = json.loads(inside(server, "cat", "/warmstart/report.json"))
    endpoint = status["endpoint"]
    print(inside(server, "python3", "/warmstart/agent", "report"))
    answer = fetch(f"{endpoint}/v1/completions", json.dumps(completion(prompt, len(cold_tokens))))
    choice = json.loads(answer)["choices"][0]
    print(f"""cold start  {float(cold[1]):6.1f} s on {job_node}
warm start  {report["ready_seconds"]:6.1f} s on {server_node}
outcome     {report["outcome"]}, {report["message"]}
answer      {choice["text"] or choice["token_ids"]!r}, through {endpoint}""")

    def is_vouched_for() -> bool:
        """Vouching stores a second entry, and no serving pod may add one to a prewarm's."""
        stored = inside("minio", "ls", f"/data/warmstart/v1/{namespace}/entries").split()
        return report["confirms"] in stored and len(stored) > 1

    wait_for("the operator to vouch for the pod's check", is_vouched_for, 120, pause=2)
    ca = cluster.get(namespace, "configmap", "warmstart-cache-ca")["data"]["ca.crt"]
    metrics = fetch("https://warmstart-cache:8470/metrics", ca=ca)
    checks = {
        "the Job and the pod ran on different nodes": job_node != server_node,
        "the pod reports a hit": report["outcome"] == "hit",
        "the resource's status says so": status["lastStart"]["message"] == report["message"],
        "its tokens are the cold start's": choice["token_ids"] == cold_tokens,
        "the entry is in S3": report["launch_key"]
        in inside("minio", "ls", f"/data/warmstart/v1/{namespace}/keys"),
        "Redis answered the look-up": bool(re.search(r'result="index"} [1-9]', metrics)),
    }
    for claim, holds in checks.items():
        if not holds:
            raise CheckError(f"it is not true that {claim}")
        print(f"ok          {claim}")
