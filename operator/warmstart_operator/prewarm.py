"""What a pool's Job means for the rollout."""

from dataclasses import asdict, dataclass
from datetime import datetime
from enum import StrEnum

from warmstart_agent.errors import ExitCode
from warmstart_operator import names, pods
from warmstart_operator.resource import Object


class State(StrEnum):
    RUNNING = "Running"
    BLOCKED = "Blocked"  # holds the rollout, and clears by itself once the cause is mended
    WARM = "Warm"
    COLD = "Cold"
    FAILED = "Failed"


FINAL = (State.WARM, State.COLD, State.FAILED)
NOT_SCHEDULED = "NotScheduled"

_BY_EXIT_CODE = {
    ExitCode.CACHE_UNAVAILABLE: (State.COLD, "CacheUnavailable"),
    ExitCode.NOT_RESTORABLE: (State.COLD, "NotRestorable"),
    ExitCode.UNSUPPORTED: (State.COLD, "Unsupported"),
    ExitCode.WRONG_OUTPUT: (State.FAILED, "WrongOutput"),
    ExitCode.USAGE: (State.FAILED, "InvalidArguments"),
}
_GO_ON = (
    f"Change the spec, set the annotation {names.RETRY_ANNOTATION} to a new value to try again, "
    "or set prewarm.policy to Never to roll out regardless."
)


@dataclass(frozen=True)
class PoolResult:
    name: str
    job: str
    state: State
    reason: str
    message: str

    @staticmethod
    def from_status(recorded: Object) -> "PoolResult":
        return PoolResult(**recorded | {"state": State(recorded["state"])})

    def as_status(self) -> Object:
        return asdict(self)


def scheduling_time_left(
    job: Object, job_pods: list[Object], limit: int, now: datetime
) -> float | None:
    """None once a pod is under way. The clock starts again for an evicted pod's replacement."""
    live = [pod for pod in job_pods if pod["status"].get("phase") != "Failed"]
    if any(_is_under_way(pod) for pod in live):
        return None
    since = max(item["metadata"]["creationTimestamp"] for item in (job, *job_pods))
    return limit - (now - datetime.fromisoformat(since)).total_seconds()


def _is_under_way(pod: Object) -> bool:
    # With a volume that will not mount, a pod has a node but never gets its sandbox.
    sandbox = pods.condition(pod, "PodReadyToStartContainers")
    waits_for_volume = sandbox.get("status") == "False" and pod["status"].get("phase") == "Pending"
    return bool(pod["spec"].get("nodeName")) and not waits_for_volume


def judge(job: Object, job_pods: list[Object], time_left: float | None) -> tuple[State, str, str]:
    """The state, its reason and a message."""
    name = job["metadata"]["name"]
    if pods.condition(job, "Complete").get("status") == "True":
        return State.WARM, "Published", "the entry is in the cache"
    newest = max(job_pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default={})
    if pods.condition(job, "Failed").get("status") == "True":
        return _failure(name, newest)
    if problem := pods.cannot_start(newest):
        return State.BLOCKED, "CannotStart", f"Job {name} cannot start: {problem}"
    if time_left is None or job.get("status", {}).get("failed"):
        return State.RUNNING, "Compiling", f"Job {name} is running"
    if time_left > 0:
        return State.RUNNING, "Scheduling", f"Job {name} is waiting for a node"
    if not newest:
        why = "its pod was not admitted, as by a quota; see the Job's events"
    else:
        why = pods.unschedulable(newest) or "its pod's volumes or image did not come"
    return State.COLD, NOT_SCHEDULED, f"Job {name} did not start in time: {why}"


def _failure(name: str, pod: Object) -> tuple[State, str, str]:
    ended = pods.termination(pod)
    # While a pod is being stopped for its deadline, Warmstart's exit code says only that.
    if pod.get("status", {}).get("reason") == "DeadlineExceeded":
        return State.FAILED, "TimedOut", f"Job {name} ran past prewarm.timeoutSeconds. {_GO_ON}"
    if ended.get("reason") == "OOMKilled":
        return State.FAILED, "OutOfMemory", f"Job {name} ran out of memory. {_GO_ON}"
    state, reason = _BY_EXIT_CODE.get(ended.get("exitCode", -1), (State.FAILED, "VllmFailed"))
    if state is State.COLD:
        return state, reason, pods.last_lines(ended, 1)
    return state, reason, f"Job {name} failed. {_GO_ON} Its log ends:\n{pods.last_lines(ended)}"
