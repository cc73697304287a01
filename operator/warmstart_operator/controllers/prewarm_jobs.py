"""The prewarm step of a reconcile: one Job for each pool that has no result, or is due another."""

from dataclasses import replace

from warmstart_operator.build import jobs
from warmstart_operator.kube.child_index import ENDED_PODS
from warmstart_operator.kube.owned import OwnedObjects
from warmstart_operator.model import job_result, names, next_job, pod_status, spec_digests, weights
from warmstart_operator.model.autoscalers import node_is_coming
from warmstart_operator.model.job_result import PoolResult, State, Wait
from warmstart_operator.model.pod_phases import moment
from warmstart_operator.model.resource import Object, prewarm_seconds
from warmstart_operator.model.state import Revision

# Events are not watched, so a pod that is not admitted or cannot mount is asked about.
_SOONEST_LOOK_SECONDS, _LATEST_LOOK_SECONDS = 3, 60
_MOST_PODS = 20  # of one Job
_WAITING = (job_result.SCHEDULING, job_result.EVICTED, job_result.NO_CAPACITY)
_KUBERNETES_OWN = (f"{names.GROUP}/", "batch.kubernetes.io/", "job-name", "controller-uid")


class Jobs:
    def __init__(self, owned: OwnedObjects, revision: Revision, now: float) -> None:
        self._owned, self._revision, self._now = owned, revision, now
        self._resource = owned.resource
        self.timers: list[float] = []
        self.ended: list[tuple[PoolResult, float]] = []  # and the seconds that each took

    def follow_weights(self, serving: Object | None) -> bool:
        """Whether the step before the prewarm is over, for good or ill."""
        revision, before = self._revision, self._revision.weights_job
        if not self._resource.caches_weights or (before and _is_settled(before)):
            return True
        name = self._name({"name": jobs.WEIGHTS, "holds": jobs.WEIGHTS}, 0)
        if not before or before.job != name:
            before = PoolResult(jobs.WEIGHTS, name, State.RUNNING, "", "", "")
        for other in self._owned.job_names() - {name}:
            self._owned.delete("Job", other)
        job = self._owned.get("Job", name) or self._owned.create(
            jobs.weights_job(self._resource, revision, name, serving)
        )
        pods = self._owned.pods_of(job)
        result = self._judged(replace(before, is_repeat=True), job, pods)  # so, never `Hold`
        has_ended = any(job_result.has_ended(job, how) for how in ("Complete", "Failed"))
        time_left = self._time_left(_age(job, self._now))
        if result.state is State.BLOCKED and time_left > 0:
            self.timers.append(time_left)
        elif result.state is not State.RUNNING or has_ended:
            pod = job_result.current_pod(pods)
            result, revision.weights = weights.concluded(result, pod, revision.weights)
            result = replace(result, lingers=not has_ended)
        revision.weights_job = result
        return _is_settled(result)

    def advance(self, serving: Object | None, may_repeat: bool, others: set[str]) -> None:
        """Bring the revision's results up to date. `others` are Jobs to keep, for other ends."""
        pools, recorded = self._resource.pools, self._revision.pools
        results = [self._current(pool, may_repeat) for pool in pools]
        # Deleted only once their results are recorded, or a restart would make them again.
        spent = {
            one.job for one in results if one.reason == job_result.NOT_SCHEDULED or one.lingers
        }
        if (copied := self._revision.weights_job) and not copied.lingers:
            others = others | {copied.job}  # for its log
        for name in self._owned.job_names() - ({one.job for one in results} - spent) - others:
            self._owned.delete("Job", name)
        results = [
            result if _is_settled(result) else self._follow(pool, result, serving)
            for pool, result in zip(pools, results, strict=True)
        ]
        due = (next_job.due_at(result, may_repeat) for result in results)
        self.timers += [max(at - self._now, 1) for at in due if at is not None]
        # With prewarming off, what is warm stays so for when it is turned on again.
        self._revision.pools = results or [one for one in recorded if one.state is State.WARM]

    def unlabel_ended_pods(self) -> None:
        """A disruption budget counts them, and allows nothing while it has a pod of a Job."""
        common = self._resource.spec.get("commonMetadata", {}).get("labels", {}).keys()
        for pod in self._owned.indexed_pods(ENDED_PODS, _MOST_PODS):
            labels = pod["metadata"]["labels"].keys() - {names.MANAGED_BY_LABEL}
            theirs = {key for key in labels if not key.startswith(_KUBERNETES_OWN)}
            if not self._owned.unlabel(pod, theirs):  # a policy may insist on some
                self._owned.unlabel(pod, theirs - common)

    def _placed(self, pool: Object) -> str:
        own = spec_digests.of_placement(self._resource.spec)
        return self._revision.placed(pool | ({"template": own} if own else {}))

    def _name(self, pool: Object, number: int) -> str:
        made_of: list[object] = [self._placed(pool), spec_digests.of_job(self._resource.spec)]
        made_of += filter(None, [self._revision.latest, number])
        return names.job_name(self._resource.name, pool["name"], made_of)

    def _current(self, pool: Object, may_repeat: bool) -> PoolResult:
        """The pool's result, or a blank one for the Job that it should have now."""
        placed = self._placed(pool)
        result = PoolResult(pool["name"], self._name(pool, 0), State.RUNNING, "", "", placed)
        for known in (one for one in self._revision.pools if one.placed == placed):
            if known.state in (State.WARM, State.COLD) or known.job == self._name(
                pool, known.number
            ):
                result = known
            elif known.is_repeat:  # its Job is out of date, but must still hold nothing
                result = replace(known, state=State.COLD, reason=next_job.ENTRY_LOST)
        due = next_job.due_at(result, may_repeat)
        if due is None or due > self._now:
            return result
        result = next_job.successor(result)
        return replace(result, job=self._name(pool, result.number))

    def _follow(self, pool: Object, before: PoolResult, serving: Object | None) -> PoolResult:
        name = before.job
        job = self._owned.get("Job", name) or self._owned.create(
            jobs.job(self._resource, self._revision, pool, name, serving)
        )
        pods = self._owned.indexed_pods(job["metadata"]["uid"], _MOST_PODS)
        result = self._judged(before, job, pods)
        # The index may lag, and a verdict must not.
        if result.reason != (before.reason or job_result.SCHEDULING):
            result = self._judged(before, job, self._owned.pods_of(job))
        is_rejected = result.reason in (job_result.EVICTED, job_result.NO_CAPACITY)
        if is_rejected and job_result.has_ended(job, "Failed"):
            self._owned.delete("Job", name)  # Kubernetes retries a disruption, and nothing else
        if result.reason not in job_result.ENDINGS:
            return result
        has_ended = any(job_result.has_ended(job, how) for how in ("Complete", "Failed"))
        result = replace(result, ended_at=self._now, lingers=not has_ended)
        result = next_job.with_retry(result, self._resource.retries)
        if result.reason in job_result.ENDINGS:
            self.ended.append((result, _age(job, self._now)))
        return result

    def _time_left(self, waited: float) -> float:
        return prewarm_seconds(self._resource.spec, "schedulingTimeoutSeconds") - waited

    def _judged(self, before: PoolResult, job: Object, job_pods: list[Object]) -> PoolResult:
        pod, prewarm = job_result.current_pod(job_pods), self._resource.spec["prewarm"]
        since = before.waiting_since or self._now
        waited = self._now - since
        time_left = self._time_left(waited)
        oldest_first = sorted(job_pods, key=lambda one: one["metadata"]["creationTimestamp"])
        wait = Wait(
            time_left <= 0,
            before.reason in (job_result.COMPILING, job_result.EVICTED),
            holds=prewarm.get("whenNoCapacity") == "Hold" and not before.is_repeat,
            evictions=tuple(filter(None, map(pod_status.evicted_by_node, oldest_first))),
            most_evictions=self._resource.retries,
        )
        if subject := _stuck_in_silence(job, pod):
            self.timers.append(min(max(waited / 2, _SOONEST_LOOK_SECONDS), _LATEST_LOOK_SECONDS))
            if waited >= _SOONEST_LOOK_SECONDS or wait.is_over or before.state is State.BLOCKED:
                wait = replace(wait, warning=_newest_warning(self._owned.events(subject)))
        if wait.is_over and pod and not pod_status.is_under_way(pod):
            is_coming = node_is_coming(self._owned.events(pod), self._now, -time_left)
            wait = replace(wait, node_is_coming=is_coming)
        state, reason, message = job_result.judge(before.job, job, pod, wait)
        if waits := reason in _WAITING:
            self.timers.append(time_left if time_left > 0 else _LATEST_LOOK_SECONDS)
        return replace(
            before,
            state=state,
            reason=reason,
            message=message,
            waiting_since=since if waits else None,
        )


def _is_settled(result: PoolResult) -> bool:
    return (
        result.state not in (State.RUNNING, State.BLOCKED) or result.reason == job_result.RETRYING
    )


def _newest_warning(events: list[Object]) -> str:
    warnings = (event for event in events if event.get("type") == "Warning")
    newest: Object = max(warnings, key=lambda event: event.get("lastTimestamp") or "", default={})
    return str(newest.get("message", ""))


def _age(job: Object, now: float) -> float:
    ending = pod_status.condition(job, "Complete") or pod_status.condition(job, "Failed")
    end = moment(ending["lastTransitionTime"]) if ending else now
    return max(end - moment(job["metadata"]["creationTimestamp"]), 0)


def _stuck_in_silence(job: Object, pod: Object) -> Object | None:
    """The object whose events, and nothing else, say why no pod is under way."""
    if not pod:
        return job if job.get("status", {}).get("startTime") else None
    return pod if pod["spec"].get("nodeName") and not pod_status.is_under_way(pod) else None
