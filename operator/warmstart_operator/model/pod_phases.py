"""How long a pod took before vLLM's container ran. Kubernetes keeps these times to the second."""

from datetime import datetime

from warmstart_operator.model import names, pod_status
from warmstart_operator.model.spec import Object


def moment(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


def ready_since(pod: Object) -> int | None:
    ready = pod_status.condition(pod, "ContainersReady")
    return moment(ready["lastTransitionTime"]) if ready.get("status") == "True" else None


def vllm_status(pod: Object) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((one for one in statuses if one["name"] == names.CONTAINER), {})


def vllm_started(pod: Object) -> int | None:
    started = vllm_status(pod).get("state", {}).get("running", {}).get("startedAt")
    return moment(started) if started else None


def pod_phases(pod: Object, started: int) -> dict[str, int]:
    """On the node, all that is not an init container counts as the pull: volumes, the sandbox."""
    created = moment(pod["metadata"]["creationTimestamp"])
    bound = pod_status.condition(pod, "PodScheduled").get("lastTransitionTime")
    scheduled = max(moment(bound), created) if bound else created
    on_node = max(started - scheduled, 0)  # the node's clock may be behind
    ended = (
        one["state"].get("terminated") for one in pod["status"].get("initContainerStatuses", ())
    )
    runs = (run for run in ended if run and run.get("startedAt") and run.get("finishedAt"))
    init = min(sum(moment(run["finishedAt"]) - moment(run["startedAt"]) for run in runs), on_node)
    return {"scheduling": scheduled - created, "pull": on_node - init, "init": init}
