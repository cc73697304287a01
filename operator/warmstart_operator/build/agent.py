"""Adding the agent to a pod, whoever built that pod."""

from dataclasses import dataclass

from warmstart_operator.model import names
from warmstart_operator.model.resource import Object, Settings

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_ROOT = "/warmstart"
_AGENT = f"{_ROOT}/agent"
_IDENTITY = "/var/run/secrets/warmstart.dev"


@dataclass(frozen=True)
class Agent:
    command: str  # run or prewarm
    image: str
    settings: Settings
    namespace: str
    holder: str
    cache_mode: str = "ReadWrite"
    drain_seconds: int | None = None


def with_agent(pod: Object, container_name: str, agent: Agent) -> Object:
    """A copy of a pod's spec, in which that container's command runs under the agent."""
    return pod | {
        "initContainers": [_installer(agent.image), *pod.get("initContainers", ())],
        "containers": [
            _wrapped(one, agent) if one["name"] == container_name else one
            for one in pod["containers"]
        ],
        "volumes": [
            {"name": "warmstart", "emptyDir": {}},
            *pod.get("volumes", ()),
            _identity(agent),
        ],
    }


def _installer(image: str) -> Object:
    resources = {"cpu": "500m", "memory": "64Mi"}
    return {
        "name": "warmstart",
        "image": image,
        "command": ["warmstart", "install", _AGENT],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": RESTRICTED | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "warmstart", "mountPath": _ROOT}],
    }


def _wrapped(container: Object, agent: Agent) -> Object:
    variables = ({"name": name, "value": value} for name, value in _variables(agent).items())
    return container | {
        "command": ["python3", _AGENT, agent.command, "--", *container["command"]],
        "env": [*container.get("env", ()), *variables],
        "volumeMounts": [
            {"name": "warmstart", "mountPath": _ROOT},
            *container.get("volumeMounts", ()),
            {"name": "warmstart-identity", "mountPath": _IDENTITY, "readOnly": True},
        ],
    }


def _variables(agent: Agent) -> dict[str, str]:
    variables = {
        "WARMSTART_CACHE": agent.settings.cache_url,
        "WARMSTART_NAMESPACE": agent.namespace,
        "WARMSTART_WORK_DIR": f"{_ROOT}/work",
        "WARMSTART_REPORT": f"{_ROOT}/report.json",
        "WARMSTART_TOKEN_FILE": f"{_IDENTITY}/token",
        "WARMSTART_HOLDER": agent.holder,
    }
    if agent.settings.ca_config_map:
        variables["WARMSTART_CA_FILE"] = f"{_IDENTITY}/{names.CA_FILE}"
    if agent.command == "run":
        variables["WARMSTART_CACHE_MODE"] = agent.cache_mode
        variables["WARMSTART_POD_PHASES"] = f"{_IDENTITY}/phases"
        if agent.drain_seconds:
            variables["WARMSTART_DRAIN_TIMEOUT"] = str(agent.drain_seconds)
    return variables


def _identity(agent: Agent) -> Object:
    """The kubelet keeps all of these up to date under a running pod."""
    writes = agent.command == "prewarm" or agent.cache_mode == "ReadWrite"
    audience = f"{names.GROUP}/{'write' if writes else 'read'}"
    sources: list[Object] = [{"serviceAccountToken": {"path": "token", "audience": audience}}]
    if name := agent.settings.ca_config_map:
        items = [{"key": names.CA_FILE, "path": names.CA_FILE}]
        # Optional: without the CA a pod compiles, which is better than not starting.
        sources.append({"configMap": {"name": name, "items": items, "optional": True}})
    noted = {"fieldPath": f"metadata.annotations['{names.PHASES_ANNOTATION}']"}
    sources.append({"downwardAPI": {"items": [{"path": "phases", "fieldRef": noted}]}})
    return {"name": "warmstart-identity", "projected": {"sources": sources}}
