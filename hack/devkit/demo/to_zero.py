"""The demo's second part: a labelled workload goes to zero, changes, and wakes to a hit."""

from devkit.cluster.images import MODEL_PATH
from devkit.cluster.kube import Cluster, Object
from devkit.local import CheckError, wait_for
from devkit.models import Model
from devkit.script import step

_NAME = "labelled"
_SECONDS = 2400


def go_to_zero_and_back(
    cluster: Cluster, namespace: str, model: Model, image: str, variables: dict[str, str]
) -> None:
    def status() -> Object:
        return dict(
            cluster.get(namespace, "cachedworkload", f"deployment-{_NAME}").get("status", {})
        )

    def apply(replicas: int, *arguments: str) -> None:
        words = ["vllm", "serve", MODEL_PATH, *model.arguments, *arguments]
        cluster.apply(namespace, _deployment(image, words, variables, replicas))

    def is_warm(by_a_job: bool) -> bool:
        pools = status().get("pools", ())
        return any(
            one["state"] == "Warm" and by_a_job != ("pods" in one["message"]) for one in pools
        )

    step("starting a Deployment that has only the label")
    apply(1)
    first = wait_for("its start", lambda: status().get("lastStart"), _SECONDS, 3)
    wait_for("its entry", lambda: is_warm(by_a_job=False), _SECONDS, 3)
    step("scaling it to zero, and changing an argument: the operator prewarms it")
    apply(0, "--max-num-seqs=7")
    wait_for("the prewarm", lambda: is_warm(by_a_job=True), _SECONDS, 3)
    step("waking it")
    apply(1, "--max-num-seqs=7")
    wait_for("its start", lambda: status()["lastStart"]["pod"] != first["pod"], _SECONDS, 3)
    print(cluster.kubectl("get", "-n", namespace, "warmstart"))
    if (last := status()["lastStart"])["outcome"] != "hit":
        raise CheckError(f"the labelled workload woke to a {last['outcome']}: {last['message']}")
    print("ok          the labelled workload woke to a hit")


def _deployment(image: str, command: list[str], variables: dict[str, str], replicas: int) -> Object:
    folders = {"tmp": "/tmp", "home": "/home/user", "shm": "/dev/shm"}
    variables = variables | {"HOME": folders["home"], "USER": "user"}
    container = {
        "name": "server",
        "image": image,
        "command": command,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8000}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
    }
    user = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    template = {
        "metadata": {
            "labels": {"app": _NAME, "warmstart.dev/inject": "true"},
            "annotations": {"warmstart.dev/prewarm": "true"},
        },
        "spec": {
            "securityContext": user,
            "containers": [container],
            "volumes": [{"name": name, "emptyDir": {}} for name in folders],
        },
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": _NAME}}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": _NAME},
        "spec": spec,
    }
