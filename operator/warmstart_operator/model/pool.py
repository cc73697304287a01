"""A pool's states: which Job it should have, and what becomes of it as that Job goes on.

A retry of a failure holds the rollout, as the first Job did. A repeat comes after the rollout, to
fill the cache again, and holds nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from warmstart_operator.model import job_result, pod_status
from warmstart_operator.model.autoscalers import node_is_coming
from warmstart_operator.model.job_result import NOT_SCHEDULED, RETRYING, PoolResult, State, Wait
from warmstart_operator.model.pod_phases import moment
from warmstart_operator.model.spec import Object, Prewarm

ENTRY_LOST, PODS_MISS, NEW_HARDWARE = "EntryLost", "PodsMiss", "NewHardware"

_MAY_PASS = ("VllmFailed",)  # as when the hub answers 503
_WORTH_REPEATING = (
    ENTRY_LOST,
    PODS_MISS,
    NEW_HARDWARE,
    "CacheUnavailable",
    NOT_SCHEDULED,
    "TimedOut",
    *_MAY_PASS,
)
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 10, 600
_REPEAT_SECONDS, _LONGEST_REPEAT_SECONDS = 30, 86400
_FACTOR = 4
# Events are not watched, so a pod that is not admitted or cannot mount is asked about.
_SOONEST_LOOK_SECONDS, _LATEST_LOOK_SECONDS = 3, 60
_REJECTED = (job_result.EVICTED, job_result.NO_CAPACITY)


@dataclass(frozen=True)
class Seen:
    job: Object
    pods: list[Object]
    now: float
    events_of: Callable[[Object], list[Object]]  # they are dear, so few states ask for them

    @property
    def has_ended(self) -> bool:
        return job_result.is_over(self.job)

    @property
    def age(self) -> float:
        job = self.job
        ending = pod_status.condition(job, "Complete") or pod_status.condition(job, "Failed")
        end = moment(ending["lastTransitionTime"]) if ending else self.now
        return max(end - moment(job["metadata"]["creationTimestamp"]), 0)


@dataclass(frozen=True)
class Step:
    result: PoolResult
    timers: list[float] = field(default_factory=list)  # seconds until it may change unseen
    needs_new_job: bool = False  # Kubernetes retries a disruption, and nothing else


def next_state(before: PoolResult, seen: Seen, prewarm: Prewarm) -> Step:
    pod, now = job_result.current_pod(seen.pods), seen.now
    since, timers = before.waiting_since or now, []
    waited, time_left = now - since, since + prewarm.scheduling_seconds - now
    oldest_first = sorted(seen.pods, key=lambda one: one["metadata"]["creationTimestamp"])
    wait = Wait(
        time_left <= 0,
        before.reason in (job_result.COMPILING, job_result.EVICTED),
        holds=prewarm.holds_for_capacity and not before.is_repeat,
        evictions=tuple(filter(None, map(pod_status.evicted_by_node, oldest_first))),
        most_evictions=prewarm.retries,
    )
    if subject := _stuck_in_silence(seen.job, pod):
        timers.append(min(max(waited / 2, _SOONEST_LOOK_SECONDS), _LATEST_LOOK_SECONDS))
        if waited >= _SOONEST_LOOK_SECONDS or wait.is_over or before.state is State.BLOCKED:
            wait = replace(wait, warning=_newest_warning(seen.events_of(subject)))
    if wait.is_over and pod and not pod_status.is_under_way(pod):
        wait = replace(wait, node_is_coming=node_is_coming(seen.events_of(pod), now, -time_left))
    state, reason, message = job_result.judge(before.job, seen.job, pod, wait)
    result = replace(before, state=state, reason=reason, message=message, waiting_since=None)
    if reason in job_result.ENDINGS:
        result = replace(result, ended_at=now, lingers=not seen.has_ended)
        return Step(with_retry(result, prewarm.retries), timers)
    if reason in (job_result.SCHEDULING, *_REJECTED):
        timers.append(time_left if time_left > 0 else _LATEST_LOOK_SECONDS)
        result = replace(result, waiting_since=since)
    return Step(result, timers, reason in _REJECTED and job_result.has_ended(seen.job, "Failed"))


def current(
    blank: PoolResult,
    recorded: list[PoolResult],
    job_name: Callable[[int], str],
    now: float,
    may_repeat: bool,
) -> PoolResult:
    """The pool's result, or a blank one for the Job that it should have now."""
    result = blank
    for known in (one for one in recorded if one.placed == blank.placed):
        if known.state in (State.WARM, State.COLD) or known.job == job_name(known.number):
            result = known
        elif known.is_repeat:  # its Job is out of date, but must still hold nothing
            result = replace(known, state=State.COLD, reason=ENTRY_LOST)
    if (due := due_at(result, may_repeat)) is None or due > now:
        return result
    return replace(successor(result), job=job_name(result.number + 1))


def is_settled(result: PoolResult) -> bool:
    return result.state not in (State.RUNNING, State.BLOCKED) or result.reason == RETRYING


def with_retry(result: PoolResult, retries: int) -> PoolResult:
    """Of a Job that has just ended."""
    if result.reason not in _MAY_PASS or result.is_repeat or result.failures >= retries:
        return result
    message = f"try {result.failures + 1} of {retries + 1} failed: {result.message}"
    return replace(result, state=State.RUNNING, reason=RETRYING, message=message)


def gone_cold(result: PoolResult, reason: str, message: str, now: float) -> PoolResult:
    """Of a pool that was warm. A day of that makes up for its earlier repeats."""
    repeats = result.repeats if now - result.ended_at < _LONGEST_REPEAT_SECONDS else 0
    return replace(
        result,
        state=State.COLD,
        reason=reason,
        message=message,
        ended_at=now,
        repeats=repeats,
        node_labels={},
    )


def due_at(result: PoolResult, may_repeat: bool) -> float | None:
    if result.reason == RETRYING:
        pause = min(_RETRY_SECONDS * _FACTOR**result.failures, _LONGEST_RETRY_SECONDS)
    elif may_repeat and result.reason in _WORTH_REPEATING and not result.holds_rollout:
        pause = min(_REPEAT_SECONDS * _FACTOR**result.repeats, _LONGEST_REPEAT_SECONDS)
    else:
        return None
    return result.ended_at + int(pause)


def successor(result: PoolResult) -> PoolResult:
    is_retry = result.reason == RETRYING
    has_gone = result.reason == NOT_SCHEDULED and result.repeats > 1  # that kind of node, it seems
    return replace(
        result,
        node_labels={} if has_gone else result.node_labels,
        state=State.RUNNING,
        reason="",
        waiting_since=None,
        lingers=False,
        number=result.number + 1,
        failures=result.failures + is_retry,
        repeats=result.repeats + (not is_retry),
        is_repeat=not is_retry,
        ended_at=0,
    )


def _newest_warning(events: list[Object]) -> str:
    warnings = (event for event in events if event.get("type") == "Warning")
    newest: Object = max(warnings, key=lambda event: event.get("lastTimestamp") or "", default={})
    return str(newest.get("message", ""))


def _stuck_in_silence(job: Object, pod: Object) -> Object | None:
    """The object whose events, and nothing else, say why no pod is under way."""
    if not pod:
        return job if job.get("status", {}).get("startTime") else None
    return pod if pod["spec"].get("nodeName") and not pod_status.is_under_way(pod) else None
