"""Putting a resource's vLLM under the agent."""

from dataclasses import dataclass

from warmstart_operator.model import names
from warmstart_operator.model.resource import Settings
from warmstart_operator.model.spec import Object

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
ROOT = "/warmstart"
IDENTITY_VOLUME = "warmstart-identity"
_AGENT = f"{ROOT}/agent"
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
        "volumeMounts": [{"name": "warmstart", "mountPath": ROOT}],
    }


def _wrapped(container: Object, agent: Agent) -> Object:
    variables = ({"name": name, "value": value} for name, value in _variables(agent).items())
    return container | {
        "command": ["python3", _AGENT, agent.command, "--", *container["command"]],
        "env": [*container.get("env", ()), *variables],
        "volumeMounts": [
            {"name": "warmstart", "mountPath": ROOT},
            *container.get("volumeMounts", ()),
            {"name": IDENTITY_VOLUME, "mountPath": _IDENTITY, "readOnly": True},
        ],
    }


def cache_variables(settings: Settings, namespace: str, identity: str) -> dict[str, str]:
    """What any agent needs. `identity` is where that volume is mounted."""
    return {
        "WARMSTART_CACHE": settings.cache_url,
        "WARMSTART_NAMESPACE": namespace,
        "WARMSTART_WORK_DIR": f"{ROOT}/work",
        "WARMSTART_REPORT": f"{ROOT}/report.json",
        "WARMSTART_TOKEN_FILE": f"{identity}/token",
    }


def ca_variable(settings: Settings, identity: str) -> dict[str, str]:
    return {"WARMSTART_CA_FILE": f"{identity}/{names.CA_FILE}"} if settings.ca_config_map else {}


def identity_volume(settings: Settings, command: str, only_reads: bool) -> Object:
    """The kubelet keeps all of these up to date under a running pod."""
    role = "write" if command == "prewarm" else "read" if only_reads else "serve"
    audience = f"{names.GROUP}/{role}"
    sources: list[Object] = [{"serviceAccountToken": {"path": "token", "audience": audience}}]
    if name := settings.ca_config_map:
        items = [{"key": names.CA_FILE, "path": names.CA_FILE}]
        # Optional: without the CA a pod compiles, which is better than not starting.
        sources.append({"configMap": {"name": name, "items": items, "optional": True}})
    noted = {"fieldPath": f"metadata.annotations['{names.PHASES_ANNOTATION}']"}
    sources.append({"downwardAPI": {"items": [{"path": "phases", "fieldRef": noted}]}})
    return {"name": IDENTITY_VOLUME, "projected": {"sources": sources}}


def _variables(agent: Agent) -> dict[str, str]:
    variables = cache_variables(agent.settings, agent.namespace, _IDENTITY)
    variables |= {names.HOLDER_VARIABLE: agent.holder} | ca_variable(agent.settings, _IDENTITY)
    if agent.command == "run":
        variables["WARMSTART_CACHE_MODE"] = agent.cache_mode
        variables["WARMSTART_QUIET_PROBES"] = "true"
        variables["WARMSTART_POD_PHASES"] = f"{_IDENTITY}/phases"
        if agent.drain_seconds:
            variables["WARMSTART_DRAIN_TIMEOUT"] = str(agent.drain_seconds)
    return variables


def _identity(agent: Agent) -> Object:
    return identity_volume(agent.settings, agent.command, agent.cache_mode != "ReadWrite")
