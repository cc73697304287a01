"""What `cache.weights` adds to a pod, and the pod that copies the weights."""

import math

from warmstart_operator.manifests.agent import RESTRICTED, ROOT
from warmstart_operator.manifests.merge import merged
from warmstart_operator.model import names
from warmstart_operator.model.pod_status import vllm_container
from warmstart_operator.model.spec import Object, Spec
from warmstart_operator.model.weights import Resolved

_SPARE_MEBIBYTES = 2048  # for the compiled entry, and for logs
_DIRECTORIES = ("WARMSTART_WEIGHTS_DIR", "WARMSTART_WORK_DIR")
_STORAGE = "ephemeral-storage"
_FOR_COPYING = (
    *("imagePullSecrets", "serviceAccountName", "automountServiceAccountToken", "securityContext"),
    *("tolerations", "dnsConfig", "dnsPolicy", "hostAliases", "enableServiceLinks"),
)
_ON_ANY_NODE = {"emptyDir", "secret", "configMap", "projected", "downwardAPI"}
_AMOUNTS = {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"cpu": "2", "memory": "2Gi"}}


def with_weights(pod: Object, spec: Spec, models: list[Resolved]) -> Object:
    if not spec.caches_weights:
        return pod
    variables = {"WARMSTART_WEIGHTS": "cache"}
    if models:
        variables[names.COMMITS_VARIABLE] = ",".join(f"{one.model}@{one.commit}" for one in models)
    container: Object = {
        "name": names.CONTAINER,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    if (size := sum(one.bytes for one in models)) and not _has_its_own_room(spec.pod):
        mebibytes = math.ceil(size / (1 << 20)) + _SPARE_MEBIBYTES
        container["resources"] = {"requests": {_STORAGE: f"{mebibytes}Mi"}}
    return dict(merged(pod, {"containers": [container]}))


def _has_its_own_room(pod: Object) -> bool:
    vllm = vllm_container(pod)
    amounts = vllm.get("resources") or {}
    return (
        any(_STORAGE in (amounts.get(side) or ()) for side in ("requests", "limits"))
        or any(one["name"] in _DIRECTORIES for one in vllm.get("env", ()))
        or any(one["name"] == "warmstart" for one in pod.get("volumes", ()))
        or any(one["mountPath"].startswith(ROOT) for one in vllm.get("volumeMounts", ()))
    )


def copying_pod(prewarm_pod: Object, image: str) -> Object:
    """It has vLLM's variables and Secrets, for the hub's token, and can run on any node."""
    vllm = vllm_container(prewarm_pod)
    volumes = [one for one in prewarm_pod["volumes"] if one.keys() & _ON_ANY_NODE]
    kept = {one["name"] for one in volumes}
    serve = vllm["command"][vllm["command"].index("--") :]
    container: Object = {
        field: vllm[field] for field in ("name", "args", "env", "envFrom") if field in vllm
    }
    container |= {
        "image": image,
        "command": ["warmstart", "weights", "push", "--summary=/dev/termination-log", *serve],
        "resources": _AMOUNTS,
        "securityContext": vllm.get("securityContext", RESTRICTED),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [one for one in vllm["volumeMounts"] if one["name"] in kept],
    }
    fields = (*_FOR_COPYING, "restartPolicy", "readinessGates", "activeDeadlineSeconds")
    pod = {field: prewarm_pod[field] for field in fields if field in prewarm_pod}
    return pod | {"containers": [container], "volumes": volumes}
