"""The one pod template from which both the Job and the serving pods come."""

import json
import re

from warmstart_operator.manifests.agent import RESTRICTED, Agent, with_agent
from warmstart_operator.manifests.merge import merged
from warmstart_operator.manifests.weights import with_weights
from warmstart_operator.model import names
from warmstart_operator.model.pod_status import vllm_container
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object, Spec
from warmstart_operator.model.state import Revision

GPU = "nvidia.com/gpu"

_HOME = "/home/vllm"
_USER = 2000  # the vLLM image's own unprivileged user
# Flags may be shortened. vLLM ignores --config=FILE, and reads a file only if it is the next word.
_SPLITS_THE_MODEL = re.compile(
    r"--config$|(-[tpd]p|--(tensor|pip)[a-z_-]*|--data.parallel.size)(=|$)"
)
# Not every device: RDMA, or HAMi's nvidia.com/gpumem, comes on top of a GPU.
_OTHER_ACCELERATOR = re.compile(
    r"nvidia\.com/(mig-.*|gpu\.shared)|(amd\.com|gpu\.intel\.com|habana\.ai)/.*"
    r"|google\.com/tpu|aws\.amazon\.com/neuron.*"
)
# /dev/kfd keeps the node's group: video or render, as the usual distributions number them.
_AMD_GROUPS = [39, 44, 105, 109, 110, 992, 993]
_GRACE_SECONDS = 60
_PRE_STOP_SECONDS = 5
STARTUP_SECONDS = 2 * 3600  # a large model's download and cold compile


def pod_template(resource: Resource, revision: Revision, role: str, agent_command: str) -> Object:
    agent = Agent(
        agent_command,
        revision.images["agent"],
        resource.settings,
        resource.namespace,
        revision.holder(resource.uid),
        resource.spec.cache_mode,
        _drain_seconds(resource.spec),
    )
    plain = plain_pod(resource.spec, revision.images["vllm"])
    if resource.settings.is_ipv6:  # by default, vLLM listens on IPv4 alone
        plain["containers"][0]["command"].append("--host=::")
    pod = with_weights(with_agent(plain, names.CONTAINER, agent), resource.spec, revision.weights)
    template: Object = merged({"spec": pod}, resource.spec.template)
    own = {
        "labels": resource.selector(role) | {names.MANAGED_BY_LABEL: names.MANAGER},
        "annotations": {names.OWNER_ANNOTATION: resource.name},
    }
    default = {"annotations": {"kubectl.kubernetes.io/default-container": names.CONTAINER}}
    return template | {"metadata": merged(merged(default, template.get("metadata", {})), own)}


def plain_pod(spec: Spec, image: str) -> Object:
    """Without the agent, and without the user's template."""
    pod: Object = {
        # A Service named vllm would set VLLM_PORT to a URL, which vLLM rejects.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_vllm(spec, image)],
        "volumes": [
            {"name": "warmstart-home", "emptyDir": {}},
            {"name": "warmstart-tmp", "emptyDir": {}},
            {"name": "warmstart-shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
    if spec.gpus:
        # A node with parts of GPUs has the taint of whole ones.
        kinds = [accelerator(spec) or GPU, *_own_accelerators(spec)]
        taints = {*kinds, *(f"{kind.partition('/')[0]}/gpu" for kind in kinds)}
        anyhow = {"operator": "Exists", "effect": "NoSchedule"}
        pod["tolerations"] = [{"key": key, **anyhow} for key in sorted(taints)]
        if "amd.com/gpu" in taints:
            pod["securityContext"]["supplementalGroups"] = _AMD_GROUPS
    return pod


def _vllm(spec: Spec, image: str) -> Object:
    variables = {"HOME": _HOME, "USER": "vllm"}  # Python cannot look up a UID with no passwd entry
    health = {"httpGet": {"path": "/health", "port": names.PORT}, "timeoutSeconds": 5}
    container: Object = {
        "name": names.CONTAINER,
        "image": image,
        "command": _serve_command(spec),
        "args": spec.args,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "ports": [{"name": "http", "containerPort": names.PORT}],
        "startupProbe": health | {"periodSeconds": 1, "failureThreshold": STARTUP_SECONDS},
        "readinessProbe": health | {"periodSeconds": 1},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 6},
        # Services go on sending requests for a moment after a pod is told to end.
        "lifecycle": {"preStop": {"sleep": {"seconds": _PRE_STOP_SECONDS}}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": RESTRICTED,
        "volumeMounts": [
            {"name": "warmstart-home", "mountPath": _HOME},
            {"name": "warmstart-tmp", "mountPath": "/tmp"},
            {"name": "warmstart-shm", "mountPath": "/dev/shm"},
        ],
    }
    if spec.gpus and (kind := accelerator(spec)):
        container["resources"] = {"limits": {kind: str(spec.gpus)}}
    return container


def accelerator(spec: Spec) -> str | None:
    """What to ask for. Nothing, if the template asks for devices in its own way."""
    if spec.accelerator:
        return spec.accelerator
    return None if _own_accelerators(spec) or _own_resources(spec).get("claims") else GPU


def _own_resources(spec: Spec) -> Object:
    return vllm_container(spec.pod).get("resources") or {}


def _own_accelerators(spec: Spec) -> list[str]:
    resources = _own_resources(spec)
    asked = (resources.get("requests") or {}) | (resources.get("limits") or {})
    return [name for name in asked if _OTHER_ACCELERATOR.fullmatch(name) and asked[name]]


def _drain_seconds(spec: Spec) -> int:
    """The grace period, less the pause before the signal and as long again for vLLM to exit."""
    given = spec.pod.get("terminationGracePeriodSeconds")
    return max(int(given or _GRACE_SECONDS) - 2 * _PRE_STOP_SECONDS, 1)


def _serve_command(spec: Spec) -> list[str]:
    words = ["vllm", "serve", spec.model]
    if spec.revision:
        words.append(f"--revision={spec.revision}")
    if spec.compilation_config:
        words.append(f"--compilation-config={json.dumps(spec.compilation_config, sort_keys=True)}")
    if spec.gpus > 1 and not any(map(_SPLITS_THE_MODEL.match, spec.args)):
        words.append(f"--tensor-parallel-size={spec.gpus}")
    return [word.replace("$", "$$") for word in words]  # or Kubernetes would expand $(NAME)
