"""Reading a pod, and above all its status."""

import re

from warmstart_core.formats.layout import HOLDER
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object

_CANNOT_START = {
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
}


def condition(item: Object, kind: str) -> Object:
    """An object's condition of that type, or nothing."""
    conditions = item.get("status", {}).get("conditions") or ()
    return next((found for found in conditions if found["type"] == kind), {})


def is_kept_out(workload: Object) -> bool:
    """Whether a quota refuses the pods of a Deployment."""
    return "exceeded quota" in condition(workload, "ReplicaFailure").get("message", "")


def _containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def cannot_start(pod: Object) -> str | None:
    for container in _containers(pod):
        waiting = container["state"].get("waiting", {})
        if waiting.get("reason") in _CANNOT_START:
            return f"container {container['name']}: {waiting.get('message', waiting['reason'])}"
    return None


def unschedulable(pod: Object) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    return scheduled.get("message", "") if scheduled.get("status") == "False" else None


def was_disrupted(pod: Object) -> bool:
    targeted = condition(pod, "DisruptionTarget").get("status") == "True"
    return targeted or "deletionTimestamp" in pod["metadata"]


def evicted_by_node(pod: Object) -> str:
    """The kubelet's message, if it ran short of disk or memory. The Job then makes another pod."""
    status = pod.get("status", {})
    return (
        str(status.get("message", ""))
        if status.get("reason") == "Evicted" and was_disrupted(pod)
        else ""
    )


def has_ended(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_kept_by_sidecar(pod: Object) -> bool:
    """vLLM has ended by itself, and a container that a webhook added goes on."""
    statuses = {
        one["name"]: one["state"] for one in pod.get("status", {}).get("containerStatuses", ())
    }
    ended = statuses.get(names.CONTAINER, {}).get("terminated")
    was_stopped = ended and ended["exitCode"] in (137, 143) and ended.get("reason") != "OOMKilled"
    return bool(ended) and not was_stopped and any("terminated" not in s for s in statuses.values())


def is_under_way(pod: Object) -> bool:
    """With a volume that will not mount, a pod has a node but never gets its sandbox."""
    has_sandbox = condition(pod, "PodReadyToStartContainers").get("status") == "True"
    return has_sandbox or pod.get("status", {}).get("phase", "Pending") != "Pending"


def termination(pod: Object) -> Object:
    """How vLLM's container ended or, if it never ran, the init container that failed."""
    ended = {c["name"]: c["state"].get("terminated") for c in _containers(pod)}
    failed = (state for state in ended.values() if state and state["exitCode"])
    return ended.get(names.CONTAINER) or next(failed, {})


def last_crash(pod: Object) -> Object:
    for container in _containers(pod):
        if container["state"].get("waiting", {}).get("reason") == "CrashLoopBackOff":
            return dict(container.get("lastState", {}).get("terminated", {}))
    return {}


def last_lines(ended: Object, count: int = 10) -> str:
    return "\n".join(ended.get("message", "").strip().splitlines()[-count:])[-1000:]


def cause(ended: Object) -> str:
    """A log's last lines only point back to the engine's first error, which the agent repeats."""
    found = re.findall(
        r"(?m)^warmstart: error: (.*its first error was .*)", ended.get("message", "")
    )
    return str(found[-1]) if found else f"Its log ends:\n{last_lines(ended)}"


def vllm_container(pod_spec: Object) -> Object:
    containers = pod_spec.get("containers", ())
    return next((one for one in containers if one["name"] == names.CONTAINER), {})


def variable_of(pod: Object, name: str) -> str:
    """Of a pod or a pod template, in whichever container."""
    variables = (one for c in pod["spec"]["containers"] for one in c.get("env") or ())
    return str(next((one.get("value", "") for one in variables if one["name"] == name), ""))


def holder_of(pod: Object) -> str:
    """Empty if a user has set it to what the service would refuse."""
    holder = variable_of(pod, names.HOLDER_VARIABLE)
    return holder if HOLDER.fullmatch(holder) else ""


def gpus_of(pod_spec: Object) -> int:
    limits = ((one.get("resources") or {}).get("limits") or {} for one in pod_spec["containers"])
    counts = (str(one[name]) for one in limits for name in one if re.search("/(gpu|mig-)", name))
    return sum(int(count) for count in counts if count.isdecimal())


def slimmed(pod: Object) -> Object:
    """With only what the followers read, since thousands are kept."""

    def only(item: Object, *fields: str) -> Object:
        return {field: item[field] for field in fields if field in item}

    def container(one: Object) -> Object:
        probes = dict.fromkeys(only(one, "readinessProbe", "startupProbe"), True)
        env = [
            variable for variable in one.get("env", ()) if variable["name"] == names.HOLDER_VARIABLE
        ]
        return only(one, "name", "image", "resources") | probes | {"env": env}

    metadata, status = pod["metadata"], pod.get("status", {})
    ours = {
        key: value
        for key, value in metadata.get("annotations", {}).items()
        if key.startswith(names.GROUP)
    }
    listed = {
        "conditions": ("type", "status", "lastTransitionTime"),
        **dict.fromkeys(
            ("containerStatuses", "initContainerStatuses"), ("name", "state", "restartCount")
        ),
    }
    return only(pod, "apiVersion", "kind") | {
        "metadata": only(metadata, "name", "namespace", "uid", "creationTimestamp")
        | {"annotations": ours},
        "spec": {
            "containers": list(map(container, pod["spec"]["containers"])),
            "volumes": [only(one, "name") for one in pod["spec"].get("volumes", ())],
        },
        "status": only(status, "phase")
        | {name: [only(one, *listed[name]) for one in status.get(name, ())] for name in listed},
    }
