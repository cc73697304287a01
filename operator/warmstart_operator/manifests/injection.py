"""The patch for a labelled pod. It adds nothing that could keep the pod from starting.

So there is no init container, whose image might not be pulled, and each volume is optional.
It sets no PYTHONPATH, since the image's own cannot be seen from here. Instead, the agent is
mounted where Python looks for the zip file of its standard library, which images do not have.
"""

import re
from pathlib import PurePosixPath

from warmstart_operator.manifests.agent import (
    IDENTITY_VOLUME,
    ROOT,
    ca_variable,
    cache_variables,
    identity_volume,
)
from warmstart_operator.model import hooks, names
from warmstart_operator.model.resource import Settings
from warmstart_operator.model.spec import Object
from warmstart_operator.model.workload import holder_for

AGENT_VOLUME = "warmstart-agent"

_WORK_VOLUME = "warmstart-work"
_IDENTITY = "/warmstart-identity"  # not under /var/run, where users mount volumes of their own
_COMMANDS = {"true": "run", "prewarm": "prewarm"}
_LIBRARIES = ("/usr/lib", "/usr/lib64", "/usr/local/lib", "/home/ray/anaconda3/lib")
# Of vLLM's own images. Their Python is uv's, whose folder is named by a version that we cannot see.
_VENV = "/opt/venv"
_MAKES_THE_VENV = re.compile(rf"{_VENV}(?!/\w)")
_MINOR_VERSIONS = range(11, 15)
_OF_ANY_CONTAINER = ("name", "image", "imagePullPolicy", "securityContext")
_FOR_A_COMPILE = ("initContainers", "volumes", "affinity", "resourceClaims", "resources")
_PLATFORM = ("kubernetes.io/arch", "kubernetes.io/os")
# The container then ends with the prewarm's own code, whatever a script around vLLM does.
_UNDER_THE_AGENT = (
    'python3 -c "import warmstart_agent" 2>/dev/null && '
    'exec python3 "$WARMSTART_POD_DIR/agent" prewarm -- "$@"; exec "$@"'
)
# Not where the runtime refuses to mount, nor inside our own volumes.
_PREFIX = re.compile(r"(?!/(proc|sys|dev|warmstart[\w-]*)(/|$))(/(?!\.\.?(/|$))[\w.+@-]+)+/?")


class NotInjectedError(Exception):
    pass


def is_injected(pod: Object) -> bool:
    return any(one["name"] == AGENT_VOLUME for one in pod["spec"].get("volumes") or ())


def injection(pod: Object, namespace: str, settings: Settings, config_map: str) -> list[Object]:
    """A JSON patch. Raises NotInjectedError, with a warning for whoever made the pod."""
    spec, metadata = pod["spec"], pod["metadata"]
    command = _COMMANDS.get((metadata.get("labels") or {}).get(names.INJECT_LABEL, ""))
    if command is None:
        return []
    if is_injected(pod):  # we are called again, as another webhook has changed it
        return _ahead_on_python_path(spec)
    taken = {one["name"] for one in spec.get("volumes") or ()} & {IDENTITY_VOLUME, _WORK_VOLUME}
    if taken:
        raise NotInjectedError(f"it has a volume named {min(taken)} already")
    annotations = metadata.get("annotations") or {}
    chosen, places = _containers(spec, annotations), _places(annotations)
    variables = cache_variables(settings, namespace, _IDENTITY) | ca_variable(settings, _IDENTITY)
    variables |= {"WARMSTART_INJECT": command, "WARMSTART_POD_DIR": ROOT}
    variables[names.HOLDER_VARIABLE] = _holder(metadata, namespace)
    if command == "run":
        variables["WARMSTART_POD_PHASES"] = f"{_IDENTITY}/phases"
    volumes = [
        {"name": AGENT_VOLUME, "configMap": {"name": config_map, "optional": True}},
        {"name": _WORK_VOLUME, "emptyDir": {}},
        identity_volume(settings, command, any(map(_only_reads, chosen.values()))),
    ]
    patch = _marked(pod)
    patch += _appended("/spec", spec, "volumes", volumes)
    for path, container in chosen.items():
        own = {one["name"] for one in container.get("env") or ()}
        added = [{"name": name, "value": variables[name]} for name in variables if name not in own]
        patch += _appended(path, container, "env", added)
        patch += _appended(path, container, "volumeMounts", mounts := _mounts(container, places))
        patch += _first_on_python_path(path, container, mounts)
        if command == "prewarm" and len(chosen) == 1 and container.get("command"):
            words = ["sh", "-c", _UNDER_THE_AGENT, "sh", *container["command"]]
            patch.append({"op": "replace", "path": f"{path}/command", "value": words})
    return patch


def skipping(pod: Object) -> list[Object]:
    """For a hook whose entry is warm: the pod only says so, and needs no GPU, node or volume."""
    spec, amounts = pod["spec"], {"cpu": "50m", "memory": "32Mi"}
    vllm = spec["containers"][0]
    container = {field: vllm[field] for field in _OF_ANY_CONTAINER if field in vllm} | {
        "command": ["sh", "-c", "echo warmstart: the entry is warm, so there is nothing to do"],
        "resources": {"requests": amounts, "limits": amounts},
    }
    selector = spec.get("nodeSelector") or {}
    kept = {field: spec[field] for field in spec if field not in _FOR_A_COMPILE} | {
        "containers": [container],
        "nodeSelector": {key: selector[key] for key in selector if key in _PLATFORM},
    }
    return [*_marked(pod), {"op": "replace", "path": "/spec", "value": kept}]


def _marked(pod: Object) -> list[Object]:
    noted = (pod["metadata"].get("annotations") or {}) | {names.INJECTED_ANNOTATION: "true"}
    if names.FOR_ANNOTATION in noted:
        noted.setdefault(names.WARMS_ANNOTATION, hooks.of_command(pod["spec"]["containers"][0]))
    return [{"op": "add", "path": "/metadata/annotations", "value": noted}]


def _holder(metadata: Object, namespace: str) -> str:
    """A pod that is being admitted has no UID yet."""
    owners = [one["uid"] for one in metadata.get("ownerReferences") or ()]
    revision = (metadata.get("labels") or {}).get("controller-revision-hash")
    name = owners or metadata.get("name") or metadata.get("generateName")
    return holder_for(namespace, name, revision)


def _containers(spec: Object, annotations: Object) -> dict[str, Object]:
    """By path. Which of them runs vLLM cannot be seen, and the agent does nothing in the others."""
    every = {f"/spec/containers/{at}": one for at, one in enumerate(spec["containers"])}
    listed = annotations.get(names.CONTAINERS_ANNOTATION, "").replace(",", " ").split()
    if unknown := set(listed) - {one["name"] for one in every.values()}:
        raise NotInjectedError(f"{names.CONTAINERS_ANNOTATION} names no container: {min(unknown)}")
    chosen = {
        path: one
        for path, one in every.items()
        if (not listed or one["name"] in listed)
        and _is_free(one, ROOT)
        and _is_free(one, _IDENTITY)
    }
    if not chosen:
        raise NotInjectedError(f"it mounts a volume at {ROOT} already")
    return chosen


def _places(annotations: Object) -> list[str]:
    libraries = list(_LIBRARIES)
    if prefix := annotations.get(names.PYTHON_ANNOTATION, "").strip():
        if not _PREFIX.fullmatch(prefix):
            raise NotInjectedError(f"{names.PYTHON_ANNOTATION} must be a folder such as /opt/conda")
        libraries.append(f"{prefix.rstrip('/')}/lib")
    return [f"{one}/python3{n}.zip" for one in dict.fromkeys(libraries) for n in _MINOR_VERSIONS]


def _ahead_on_python_path(spec: Object) -> list[Object]:
    patches = (
        _first_on_python_path(f"/spec/containers/{at}", one, one.get("volumeMounts") or [])
        for at, one in enumerate(spec["containers"])
    )
    return [operation for patch in patches for operation in patch]


def _first_on_python_path(path: str, container: Object, mounts: list[Object]) -> list[Object]:
    """Python runs only the first sitecustomize, and ours then runs the one that it hides."""
    ours = next((one["mountPath"] for one in mounts if one["name"] == AGENT_VOLUME), None)
    return [
        {"op": "replace", "path": f"{path}/env/{at}/value", "value": f"{ours}:{value}"}
        for at, one in enumerate(container.get("env") or ())
        if ours and one["name"] == "PYTHONPATH" and (value := one.get("value"))
        if value.partition(":")[0] != ours
    ]


def _mounts(container: Object, places: list[str]) -> list[Object]:
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    if not any(map(_MAKES_THE_VENV.search, words)):  # which a mount inside it could upset
        inside = (f"lib/python3.{n}/site-packages/sitecustomize" for n in _MINOR_VERSIONS)
        places = [*places, *(f"{_VENV}/{one}" for one in inside)]
    free = (place for place in places if _is_free(container, place))
    return [
        # A folder each, or a sidecar could put code into vLLM's agent.
        {"name": _WORK_VOLUME, "mountPath": ROOT, "subPath": container["name"]},
        {"name": IDENTITY_VOLUME, "mountPath": _IDENTITY, "readOnly": True},
        *({"name": AGENT_VOLUME, "mountPath": place, "readOnly": True} for place in free),
    ]


def _is_free(container: Object, path: str) -> bool:
    """No mount point can be made inside a read-only volume, and the container would not start."""
    mounted = (PurePosixPath("/", one["mountPath"]) for one in container.get("volumeMounts") or ())
    return not any(map(PurePosixPath(path).is_relative_to, mounted))


def _only_reads(container: Object) -> bool:
    variables = {one["name"]: one.get("value", "") for one in container.get("env") or ()}
    return variables.get("WARMSTART_CACHE_MODE", "").lower() in ("readonly", "disabled")


def _appended(path: str, owner: Object, field: str, items: list[Object]) -> list[Object]:
    if not owner.get(field):
        return [{"op": "add", "path": f"{path}/{field}", "value": items}]
    return [{"op": "add", "path": f"{path}/{field}/-", "value": item} for item in items]
