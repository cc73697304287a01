"""What a pool's Job means for the rollout."""

import re
from dataclasses import dataclass
from enum import StrEnum

from warmstart_core.util.errors import ExitCode
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.resource import Object


class State(StrEnum):
    RUNNING = "Running"
    BLOCKED = "Blocked"  # holds the rollout, and clears by itself once the cause is mended
    WARM = "Warm"
    COLD = "Cold"
    FAILED = "Failed"


SCHEDULING, COMPILING, EVICTED = "Scheduling", "Compiling", "Evicted"
NOT_SCHEDULED = "NotScheduled"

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
    "Published": State.WARM,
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
    r"|violates PodSecurity|denied (the )?request|must specify|no PriorityClass|RuntimeClass",
)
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

    def as_status(self) -> Object:
        return {n: getattr(self, n) for n in ("name", "job", "state", "reason", "message")}


@dataclass(frozen=True)
class Wait:
    """What is known about a Job that has no pod under way."""

    is_over: bool = False
    after_eviction: bool = False
    warning: str = ""  # the newest, from the events of the Job or its pod


def current_pod(job_pods: list[Object]) -> Object:
    """Empty if there is none, or if all were evicted, preempted or deleted."""
    kept = (pod for pod in job_pods if not pod_status.was_disrupted(pod))
    return max(kept, key=lambda pod: pod["metadata"]["creationTimestamp"], default={})


def has_ended(job: Object, how: str) -> bool:
    return bool(pod_status.condition(job, how).get("status") == "True")


def judge(name: str, job: Object, pod: Object, wait: Wait) -> Verdict:
    if has_ended(job, "Complete"):
        return State.WARM, "Published", "the entry is in the cache"
    if has_ended(job, "Failed"):
        return _failure(name, pod) if pod else _evicted(name)
    if problem := pod_status.cannot_start(pod):
        return _blocked(name, problem)
    if pod_status.is_under_way(pod):
        return State.RUNNING, COMPILING, f"Job {name} is running"
    if _NOT_AS_WRITTEN.search(wait.warning):
        return _blocked(name, wait.warning)
    why = pod_status.unschedulable(pod) or wait.warning
    if wait.is_over:
        return _not_scheduled(name, why or "its pod, volumes or image did not come")
    if wait.after_eviction:
        return _evicted(name)
    message = f"Job {name} is waiting for a node, for at most prewarm.schedulingTimeoutSeconds"
    return State.RUNNING, SCHEDULING, f"{message}: {why}" if why else message


def _blocked(name: str, why: str) -> Verdict:
    message = f"Job {name} cannot start: {why}. Mend that, and it goes on by itself."
    return State.BLOCKED, "CannotStart", message


def _evicted(name: str) -> Verdict:
    return State.RUNNING, EVICTED, f"Job {name} lost its pod, and is waiting to try again"


def _not_scheduled(name: str, why: str) -> Verdict:
    return State.COLD, NOT_SCHEDULED, f"Job {name} did not start, so pods compile: {why}"


def _failure(name: str, pod: Object) -> Verdict:
    ended, status = pod_status.termination(pod), pod.get("status", {})
    # While a pod is being stopped for a limit, Warmstart's exit code says only that.
    if status.get("reason") == "DeadlineExceeded":
        return State.FAILED, "TimedOut", f"Job {name} ran past prewarm.timeoutSeconds. {_GO_ON}"
    if status.get("reason") == "Evicted":  # and no disruption, so it passed a limit of its own
        return State.FAILED, "OutOfDisk", f"Job {name}: {status.get('message')} {_GO_ON}"
    if _REJECTED_BY_NODE.match(status.get("reason", "")):
        return _not_scheduled(name, status.get("message", status["reason"]))
    state, reason = _BY_EXIT_CODE.get(ended.get("exitCode", -1), (State.FAILED, "VllmFailed"))
    what = "failed"
    if ended.get("reason") == "OOMKilled":
        state, reason, what = State.FAILED, "OutOfMemory", "ran out of memory"
    if state is State.COLD:
        return state, reason, pod_status.last_lines(ended, 1)
    return (
        state,
        reason,
        f"Job {name} {what}. {_GO_ON} Its log ends:\n{pod_status.last_lines(ended)}",
    )
