"""What a pool's Job means for the rollout."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from warmstart_core.util.errors import ExitCode
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.spec import Object


class State(StrEnum):
    RUNNING = "Running"
    BLOCKED = "Blocked"  # holds the rollout, and clears by itself once the cause is mended
    WARM = "Warm"
    COLD = "Cold"
    FAILED = "Failed"


SCHEDULING, COMPILING, EVICTED = "Scheduling", "Compiling", "Evicted"
NOT_SCHEDULED, NO_CAPACITY, RETRYING = "NotScheduled", "NoCapacity", "Retrying"
QUEUED, PUBLISHED = "Queued", "Published"

Verdict = tuple[State, str, str]  # with its reason and a message

_BY_EXIT_CODE = {
    ExitCode.CACHE_UNAVAILABLE: (State.COLD, "CacheUnavailable"),
    ExitCode.NOT_RESTORABLE: (State.COLD, "NotRestorable"),
    ExitCode.UNSUPPORTED: (State.COLD, "Unsupported"),
    ExitCode.WRONG_OUTPUT: (State.FAILED, "WrongOutput"),
    ExitCode.USAGE: (State.FAILED, "InvalidArguments"),
}
# Every reason with which a Job can end.
ENDINGS = {
    PUBLISHED: State.WARM,
    NOT_SCHEDULED: State.COLD,
    **{reason: state for state, reason in _BY_EXIT_CODE.values()},
    **dict.fromkeys(("VllmFailed", "TimedOut", "OutOfDisk", "OutOfMemory"), State.FAILED),
}
_GO_ON = (
    f"Change the spec, set the annotation {names.RETRY_ANNOTATION} to a new value to try again, "
    "or set prewarm.policy to Never to roll out regardless."
)
# Warnings that waiting does not cure, and that would stop the serving pods too.
_NOT_AS_WRITTEN = re.compile(
    r'(secret|configmap|serviceaccount) "[^"]*" not found|references non-existent'
    r"|violates PodSecurity|denied (the )?request|must specify|no PriorityClass|RuntimeClass"
    r"|security context constraint",
)
_REFUSED_ARGUMENTS = "exited with code 2 before"  # a prewarm gives 20 for that too
_REJECTED_BY_NODE = re.compile(r"OutOf|UnexpectedAdmissionError|NodeAffinity|TopologyAffinityError")


@dataclass(frozen=True)
class PoolResult:
    name: str
    job: str
    state: State
    reason: str
    message: str
    placed: str  # see Revision.placed
    waiting_since: float | None = None  # for a node
    lingers: bool = False  # the Job would not end by itself
    # See pool.py for these.
    number: int = 0  # of the Jobs that came before it
    failures: int = 0
    repeats: int = 0
    is_repeat: bool = False
    ended_at: float = 0
    node_labels: dict[str, str] = field(default_factory=dict)  # of the new kind that it is for

    @property
    def holds_rollout(self) -> bool:
        return not (self.is_repeat or self.state in (State.WARM, State.COLD))

    def as_status(self) -> Object:
        return {n: getattr(self, n) for n in ("name", "job", "state", "reason", "message")}


@dataclass(frozen=True)
class Wait:
    """What is known about a Job beyond its current pod."""

    is_over: bool = False
    after_eviction: bool = False
    warning: str = ""  # the newest, from the events of the Job or its pod
    holds: bool = False  # prewarm.whenNoCapacity is Hold
    node_is_coming: bool = False
    evictions: tuple[str, ...] = ()  # the kubelet's message for each, oldest first
    most_evictions: int = 2


def current_pod(job_pods: list[Object]) -> Object:
    """Empty if there is none, or if all were evicted, preempted or deleted."""
    kept = (pod for pod in job_pods if not pod_status.was_disrupted(pod))
    return max(kept, key=lambda pod: pod["metadata"]["creationTimestamp"], default={})


def has_ended(job: Object, how: str) -> bool:
    return bool(pod_status.condition(job, how).get("status") == "True")


def is_over(job: Object) -> bool:
    return has_ended(job, "Complete") or has_ended(job, "Failed")


def judge(name: str, job: Object, pod: Object, wait: Wait) -> Verdict:
    is_kept = pod_status.is_kept_by_sidecar(pod)
    if has_ended(job, "Complete") or (is_kept and not pod_status.termination(pod)["exitCode"]):
        return State.WARM, PUBLISHED, "the entry is in the cache"
    if len(wait.evictions) > wait.most_evictions:
        reason = "OutOfMemory" if "memory" in wait.evictions[-1].lower() else "OutOfDisk"
        evicted = f"Job {name} was evicted {len(wait.evictions)} times: {wait.evictions[-1]}"
        return State.FAILED, reason, f"{evicted} {_GO_ON}"
    if has_ended(job, "Failed") or is_kept:
        return _failure(name, pod, wait) if pod else _evicted(name, wait)
    if problem := pod_status.cannot_start(pod):
        return _blocked(name, problem)
    if pod_status.is_under_way(pod):
        return State.RUNNING, COMPILING, f"Job {name} is running{_after_eviction(wait)}"
    if _NOT_AS_WRITTEN.search(wait.warning):
        return _blocked(name, wait.warning)
    why = pod_status.unschedulable(pod) or wait.warning
    if job.get("spec", {}).get("suspend"):
        why = "it is suspended, as by a queue"
    if wait.node_is_coming:
        return State.RUNNING, SCHEDULING, f"Job {name} is waiting for a node that is on its way"
    if wait.is_over:
        return _not_scheduled(name, why or "its pod, volumes or image did not come", wait)
    if wait.after_eviction or wait.evictions:
        return _evicted(name, wait)
    message = f"Job {name} is waiting for a node, for at most prewarm.schedulingTimeoutSeconds"
    return State.RUNNING, SCHEDULING, f"{message}: {why}" if why else message


def _blocked(name: str, why: str) -> Verdict:
    message = f"Job {name} cannot start: {why}. Mend that, and it goes on by itself."
    return State.BLOCKED, "CannotStart", message


def _evicted(name: str, wait: Wait) -> Verdict:
    message = f"Job {name} lost its pod, and is waiting to try again{_after_eviction(wait)}"
    return State.RUNNING, EVICTED, message


def _after_eviction(wait: Wait) -> str:
    return f"; its last pod was evicted: {wait.evictions[-1]}" if wait.evictions else ""


def _not_scheduled(name: str, why: str, wait: Wait) -> Verdict:
    if wait.holds:
        remedy = "Make room, or set prewarm.whenNoCapacity to RollOut."
        return State.BLOCKED, NO_CAPACITY, f"Job {name} is waiting for room: {why} {remedy}"
    return State.COLD, NOT_SCHEDULED, f"Job {name} did not start, so pods compile: {why}"


def _failure(name: str, pod: Object, wait: Wait) -> Verdict:
    ended, status = pod_status.termination(pod), pod.get("status", {})
    # While a pod is being stopped for a limit, Warmstart's exit code says only that.
    if status.get("reason") == "DeadlineExceeded":
        return State.FAILED, "TimedOut", f"Job {name} ran past prewarm.timeoutSeconds. {_GO_ON}"
    if status.get("reason") == "Evicted":  # and no disruption, so it passed a limit of its own
        return State.FAILED, "OutOfDisk", f"Job {name}: {status.get('message')} {_GO_ON}"
    if _REJECTED_BY_NODE.match(status.get("reason", "")):
        return _not_scheduled(name, status.get("message", status["reason"]), wait)
    state, reason = _BY_EXIT_CODE.get(ended.get("exitCode", -1), (State.FAILED, "VllmFailed"))
    what = "failed"
    if ended.get("reason") == "OOMKilled":
        state, reason, what = State.FAILED, "OutOfMemory", "ran out of memory"
    if state is State.COLD:
        return state, reason, pod_status.last_lines(ended, 1)
    if _REFUSED_ARGUMENTS in pod_status.last_lines(ended, 1):
        reason = "InvalidArguments"
    return state, reason, f"Job {name} {what}. {_GO_ON} {pod_status.cause(ended)}"
