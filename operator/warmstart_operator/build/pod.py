"""The one pod template from which both the Job and the serving pods come."""

import json
import re

from warmstart_operator.build.merge import merged
from warmstart_operator.model import names
from warmstart_operator.model.resource import Object, Resource
from warmstart_operator.model.state import Revision

GPU = "nvidia.com/gpu"

_ROOT = "/warmstart"
_AGENT = f"{_ROOT}/agent"
_IDENTITY = "/var/run/secrets/warmstart.dev"
_HOME = "/home/vllm"
_USER = 2000  # the vLLM image's own unprivileged user
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_SPLITS_THE_MODEL = re.compile(r"(--config|-[tpd]p|--(tensor|pipeline|data).parallel.size)(=|$)")
_GRACE_SECONDS = 60
_PRE_STOP_SECONDS = 5
STARTUP_SECONDS = 2 * 3600  # a large model's download and cold compile


def pod_template(resource: Resource, revision: Revision, role: str, agent_command: str) -> Object:
    template: Object = merged(
        {"spec": _pod(resource, revision, agent_command)}, resource.spec.get("template", {})
    )
    own = {
        "labels": resource.selector(role) | {names.MANAGED_BY_LABEL: names.MANAGER},
        "annotations": {names.OWNER_ANNOTATION: resource.name},
    }
    default = {"annotations": {"kubectl.kubernetes.io/default-container": names.CONTAINER}}
    return template | {"metadata": merged(merged(default, template.get("metadata", {})), own)}


def _pod(resource: Resource, revision: Revision, agent_command: str) -> Object:
    pod: Object = {
        # A Service named vllm would set VLLM_PORT to a URL, which vLLM rejects.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": [_installer(revision)],
        "containers": [_vllm(resource, revision, agent_command)],
        "volumes": [
            {"name": "warmstart", "emptyDir": {}},
            {"name": "warmstart-home", "emptyDir": {}},
            {"name": "warmstart-tmp", "emptyDir": {}},
            {"name": "warmstart-shm", "emptyDir": {"medium": "Memory"}},
            _identity(resource, agent_command),
        ],
    }
    if resource.spec["gpus"]:
        pod["tolerations"] = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
    return pod


def _identity(resource: Resource, agent_command: str) -> Object:
    """The kubelet keeps all of these up to date under a running pod."""
    writes = agent_command == "prewarm" or resource.spec["cache"]["mode"] == "ReadWrite"
    audience = f"{names.GROUP}/{'write' if writes else 'read'}"
    sources: list[Object] = [{"serviceAccountToken": {"path": "token", "audience": audience}}]
    if name := resource.settings.ca_config_map:
        items = [{"key": names.CA_FILE, "path": names.CA_FILE}]
        # Optional: without the CA a pod compiles, which is better than not starting.
        sources.append({"configMap": {"name": name, "items": items, "optional": True}})
    noted = {"fieldPath": f"metadata.annotations['{names.PHASES_ANNOTATION}']"}
    sources.append({"downwardAPI": {"items": [{"path": "phases", "fieldRef": noted}]}})
    return {"name": "warmstart-identity", "projected": {"sources": sources}}


def _installer(revision: Revision) -> Object:
    resources = {"cpu": "500m", "memory": "64Mi"}
    return {
        "name": "warmstart",
        "image": revision.images["agent"],
        "command": ["warmstart", "install", _AGENT],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": _RESTRICTED | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "warmstart", "mountPath": _ROOT}],
    }


def _vllm(resource: Resource, revision: Revision, agent_command: str) -> Object:
    variables = {
        "HOME": _HOME,
        "USER": "vllm",  # Python cannot look up a UID that has no passwd entry
        "WARMSTART_CACHE": resource.settings.cache_url,
        "WARMSTART_NAMESPACE": resource.namespace,
        "WARMSTART_WORK_DIR": f"{_ROOT}/work",
        "WARMSTART_REPORT": f"{_ROOT}/report.json",
        "WARMSTART_TOKEN_FILE": f"{_IDENTITY}/token",
        "WARMSTART_HOLDER": revision.holder(resource.uid),
    }
    if resource.settings.ca_config_map:
        variables["WARMSTART_CA_FILE"] = f"{_IDENTITY}/{names.CA_FILE}"
    if agent_command == "run":
        variables["WARMSTART_CACHE_MODE"] = resource.spec["cache"]["mode"]
        variables["WARMSTART_POD_PHASES"] = f"{_IDENTITY}/phases"
        variables["WARMSTART_DRAIN_TIMEOUT"] = str(_drain_seconds(resource.spec))
    health = {"httpGet": {"path": "/health", "port": names.PORT}, "timeoutSeconds": 5}
    container: Object = {
        "name": names.CONTAINER,
        "image": revision.images["vllm"],
        "command": ["python3", _AGENT, agent_command, "--", *_serve_command(resource.spec)],
        "args": resource.spec.get("args", []),
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "ports": [{"name": "http", "containerPort": names.PORT}],
        "startupProbe": health | {"periodSeconds": 1, "failureThreshold": STARTUP_SECONDS},
        "readinessProbe": health | {"periodSeconds": 1},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 6},
        # Services go on sending requests for a moment after a pod is told to end.
        "lifecycle": {"preStop": {"sleep": {"seconds": _PRE_STOP_SECONDS}}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _RESTRICTED,
        "volumeMounts": [
            {"name": "warmstart", "mountPath": _ROOT},
            {"name": "warmstart-home", "mountPath": _HOME},
            {"name": "warmstart-tmp", "mountPath": "/tmp"},
            {"name": "warmstart-shm", "mountPath": "/dev/shm"},
            {"name": "warmstart-identity", "mountPath": _IDENTITY, "readOnly": True},
        ],
    }
    if resource.spec["gpus"]:
        container["resources"] = {"limits": {GPU: str(resource.spec["gpus"])}}
    return container


def _drain_seconds(spec: Object) -> int:
    """The grace period, less the pause before the signal and as long again for vLLM to exit."""
    given = spec.get("template", {}).get("spec", {}).get("terminationGracePeriodSeconds")
    return max(int(given or _GRACE_SECONDS) - 2 * _PRE_STOP_SECONDS, 1)


def _serve_command(spec: Object) -> list[str]:
    words = ["vllm", "serve", spec["model"]]
    if "revision" in spec:
        words.append(f"--revision={spec['revision']}")
    if spec.get("compilationConfig"):
        words.append(
            f"--compilation-config={json.dumps(spec['compilationConfig'], sort_keys=True)}"
        )
    if spec["gpus"] > 1 and not any(map(_SPLITS_THE_MODEL.match, spec.get("args", ()))):
        words.append(f"--tensor-parallel-size={spec['gpus']}")
    return [word.replace("$", "$$") for word in words]  # or Kubernetes would expand $(NAME)
