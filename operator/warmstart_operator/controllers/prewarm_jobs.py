"""The prewarm step of a reconcile: one Job for each pool that has no result yet."""

from dataclasses import replace

from warmstart_operator.build import children
from warmstart_operator.kube.owned import OwnedObjects
from warmstart_operator.model import job_result, names, pod_status, spec_digests
from warmstart_operator.model.job_result import PoolResult, State, Wait
from warmstart_operator.model.pod_phases import moment
from warmstart_operator.model.resource import Object, prewarm_seconds
from warmstart_operator.model.state import Revision

# Events are not watched, so a pod that is not admitted or cannot mount is asked about.
_SOONEST_LOOK_SECONDS, _LATEST_LOOK_SECONDS = 3, 60


class Jobs:
    def __init__(self, owned: OwnedObjects, revision: Revision, now: float) -> None:
        self._owned, self._revision, self._now = owned, revision, now
        self._resource = owned.resource
        self.timers: list[float] = []
        self.ended: list[tuple[PoolResult, float]] = []  # and the seconds that each took

    def advance(self) -> None:
        """Bring the revision's results up to date."""
        pools, recorded = self._resource.pools, self._revision.pools
        standing = [self._standing_result(pool) for pool in pools]
        keep = {
            result.job if result else self._name(pool)
            for pool, result in zip(pools, standing, strict=True)
            # Deleted only once that is recorded, or a restart would make the Job again.
            if not result or result.reason != job_result.NOT_SCHEDULED
        }
        for name in self._owned.job_names() - keep:
            self._owned.delete("Job", name)
        results = [r or self._follow(pool) for pool, r in zip(pools, standing, strict=True)]
        # With prewarming off, what is warm stays so for when it is turned on again.
        self._revision.pools = results or [one for one in recorded if one.state is State.WARM]

    def _name(self, pool: Object) -> str:
        made_of = [self._revision.placed(pool), spec_digests.of_job(self._resource.spec)]
        return names.job_name(self._resource.name, pool["name"], made_of)

    def _standing_result(self, pool: Object) -> PoolResult | None:
        for result in self._revision.pools:
            if result.state is State.FAILED and result.job == self._name(pool):
                return result
            passed = result.state in (State.WARM, State.COLD)
            if passed and result.placed == self._revision.placed(pool):
                return result
        return None

    def _follow(self, pool: Object) -> PoolResult:
        name, placed = self._name(pool), self._revision.placed(pool)
        job = self._owned.get("Job", name) or self._owned.create(
            children.job(self._resource, self._revision, pool, name)
        )
        new = PoolResult(pool["name"], name, State.RUNNING, job_result.SCHEDULING, "", placed)
        before = next((result for result in self._revision.pools if result.job == name), new)
        result = self._judged(before, job, self._owned.indexed_pods(job["metadata"]["uid"]))
        if result.reason != before.reason:  # the index may lag, and a verdict must not
            result = self._judged(before, job, self._owned.pods_of(job))
        if result.reason == job_result.EVICTED and job_result.has_ended(job, "Failed"):
            self._owned.delete("Job", name)  # Kubernetes retries a disruption, not a deletion
        if result.reason in job_result.ENDINGS:
            self.ended.append((result, _age(job, self._now)))
        return result

    def _judged(self, before: PoolResult, job: Object, job_pods: list[Object]) -> PoolResult:
        pod = job_result.current_pod(job_pods)
        since = before.waiting_since or self._now
        waited = self._now - since
        time_left = prewarm_seconds(self._resource.spec, "schedulingTimeoutSeconds") - waited
        wait = Wait(time_left <= 0, before.reason in (job_result.COMPILING, job_result.EVICTED))
        if subject := _stuck_in_silence(job, pod):
            self.timers.append(min(max(waited / 2, _SOONEST_LOOK_SECONDS), _LATEST_LOOK_SECONDS))
            if waited >= _SOONEST_LOOK_SECONDS or wait.is_over or before.state is State.BLOCKED:
                wait = replace(wait, warning=self._owned.newest_warning(subject))
        state, reason, message = job_result.judge(before.job, job, pod, wait)
        waits = reason in (job_result.SCHEDULING, job_result.EVICTED)
        if waits:
            self.timers.append(max(time_left, 1))
        return replace(
            before,
            state=state,
            reason=reason,
            message=message,
            waiting_since=since if waits else None,
        )


def _age(job: Object, now: float) -> float:
    ending = pod_status.condition(job, "Complete") or pod_status.condition(job, "Failed")
    end = moment(ending["lastTransitionTime"]) if ending else now
    return max(end - moment(job["metadata"]["creationTimestamp"]), 0)


def _stuck_in_silence(job: Object, pod: Object) -> Object | None:
    """The object whose events, and nothing else, say why no pod is under way."""
    if not pod:
        return job if job.get("status", {}).get("startTime") else None
    return pod if pod["spec"].get("nodeName") and not pod_status.is_under_way(pod) else None
