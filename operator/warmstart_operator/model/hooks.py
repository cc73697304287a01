"""What the pod of a Job from `warmstart job` would compile, as digests."""

from warmstart_core.util.digests import digest
from warmstart_operator.model.pod_status import gpus_of
from warmstart_operator.model.spec import Object
from warmstart_operator.model.spec_digests import pruned

_DEFAULTED = frozenset({"apiVersion", "divisor", "defaultMode", "type", "volumeMode", "metadata"})
_COMMAND = ("image", "command", "args")


def of_pod(pod: Object) -> str:
    """The same for its template in a file and for the pod as the API server has filled it in."""
    vllm = pod["containers"][0]
    mounts = {one["name"]: one["mountPath"] for one in vllm.get("volumeMounts") or ()}
    volumes = (one for one in pod.get("volumes") or () if one["name"] in mounts)
    made_of = {
        "vllm": {field: vllm.get(field) or [] for field in (*_COMMAND, "env", "envFrom")},
        "gpus": gpus_of(pod),
        "volumes": {
            mounts[one["name"]]: one
            for one in volumes
            if not one["name"].startswith("kube-api-access-")
        },
        "nodes": [
            pod.get("nodeSelector") or {},
            (pod.get("affinity") or {}).get("nodeAffinity", {}),
        ],
    }
    return digest(pruned(made_of, _DEFAULTED))[:16]


def of_command(container: Object) -> str:
    return digest([container.get(field) or None for field in _COMMAND])[:16]
