"""The prewarm step of a reconcile: one Job for each pool that has no result, or is due another."""

from dataclasses import replace
from functools import partial

from warmstart_core.util.digests import digest
from warmstart_operator.controllers.turns import Claim, Turns
from warmstart_operator.kube.child_index import ENDED_PODS
from warmstart_operator.kube.owned import OwnedObjects
from warmstart_operator.manifests import jobs
from warmstart_operator.manifests.merge import merged
from warmstart_operator.model import job_result, names, spec_digests, weights
from warmstart_operator.model.job_result import PUBLISHED, QUEUED, PoolResult, State
from warmstart_operator.model.pool import Seen, current, due_at, is_settled, next_state
from warmstart_operator.model.spec import Object, Pool
from warmstart_operator.model.state import Revision

_MOST_PODS = 20  # of one Job
_QUEUED_SECONDS = 60
_KUBERNETES_OWN = (f"{names.GROUP}/", "batch.kubernetes.io/", "job-name", "controller-uid")


class Jobs:
    def __init__(self, owned: OwnedObjects, revision: Revision, now: float, turns: Turns) -> None:
        self._owned, self._revision, self._now, self._turns = owned, revision, now, turns
        self._resource, self._spec = owned.resource, owned.resource.spec
        self.timers: list[float] = []
        self.ended: list[tuple[PoolResult, float]] = []  # and the seconds that each took

    def follow_weights(self, serving: Object | None) -> bool:
        """Whether the step before the prewarm is over, for good or ill."""
        revision, before = self._revision, self._revision.weights_job
        if not self._spec.caches_weights or (before and is_settled(before)):
            return True
        name = self._name(Pool(jobs.WEIGHTS, {"holds": jobs.WEIGHTS}), 0)
        if not before or before.job != name:
            before = PoolResult(jobs.WEIGHTS, name, State.RUNNING, "", "", "")
        for other in self._owned.job_names() - {name}:
            self._owned.delete("Job", other)
        job = self._owned.get("Job", name) or self._owned.create(
            jobs.weights_job(self._resource, revision, name, serving)
        )
        seen = Seen(job, self._owned.pods_of(job), self._now, self._owned.events)
        # As a repeat, it is never retried and never waits for room.
        step = next_state(replace(before, is_repeat=True), seen, self._spec.prewarm)
        result, time_left = step.result, self._spec.prewarm.scheduling_seconds - seen.age
        self.timers += step.timers
        if result.state is State.BLOCKED and time_left > 0:
            self.timers.append(time_left)
        elif result.state is not State.RUNNING or seen.has_ended:
            pod = job_result.current_pod(seen.pods)
            result, revision.weights = weights.concluded(result, pod, revision.weights)
            result = replace(result, lingers=not seen.has_ended)
        revision.weights_job = result
        return is_settled(result)

    def advance(self, serving: Object | None, may_repeat: bool, others: set[str]) -> None:
        """Bring the revision's results up to date. `others` are Jobs to keep, for other ends."""
        pools, recorded = self._spec.pools, self._revision.pools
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
            result if is_settled(result) else self._follow(pool, result, serving)
            for pool, result in zip(pools, results, strict=True)
        ]
        due = (due_at(result, may_repeat) for result in results)
        self.timers += [max(at - self._now, 1) for at in due if at is not None]
        # With prewarming off, what is warm stays so for when it is turned on again.
        self._revision.pools = results or [one for one in recorded if one.state is State.WARM]

    def take_as_warm(self, why: str) -> None:
        known = (self._current(pool, may_repeat=False) for pool in self._spec.pools)
        self._revision.pools = [self._warm(one, why) for one in known]

    def _warm(self, result: PoolResult, why: str) -> PoolResult:
        return replace(result, state=State.WARM, reason=PUBLISHED, message=why, ended_at=self._now)

    def call_off(self) -> None:
        """Keep only what is known of each pool."""
        for name in self._owned.job_names():
            self._owned.delete("Job", name)
        self._revision.pools = [
            one for one in self._revision.pools if one.state in (State.WARM, State.COLD)
        ]

    @property
    def unfinished(self) -> set[str]:
        """A Job that cannot start, or waits for a retry, must keep no other from its turn."""
        results = (one for one in self._revision.pools if not is_settled(one))
        return {
            one.job for one in results if one.state is State.RUNNING and not self._spec.is_paused
        }

    def unlabel_ended_pods(self) -> None:
        """A disruption budget counts them, and allows nothing while it has a pod of a Job."""
        common = self._spec.common_labels.keys()
        for pod in self._owned.indexed_pods(ENDED_PODS, _MOST_PODS):
            labels = pod["metadata"]["labels"].keys() - {names.MANAGED_BY_LABEL}
            theirs = {key for key in labels if not key.startswith(_KUBERNETES_OWN)}
            if not self._owned.unlabel(pod, theirs):  # a policy may insist on some
                self._owned.unlabel(pod, theirs - common)

    def _placed(self, pool: Pool) -> str:
        own = spec_digests.of_placement(self._spec)
        written = {"name": pool.name, **pool.placement}
        return self._revision.placed(written | ({"template": own} if own else {}))

    def _name(self, pool: Pool, number: int) -> str:
        made_of: list[object] = [self._placed(pool), spec_digests.of_job(self._spec)]
        made_of += filter(None, [self._revision.latest, number])
        return names.job_name(self._resource.name, pool.name, made_of)

    def _current(self, pool: Pool, may_repeat: bool) -> PoolResult:
        job_name = partial(self._name, pool)
        blank = PoolResult(pool.name, job_name(0), State.RUNNING, "", "", self._placed(pool))
        return current(blank, self._revision.pools, job_name, self._now, may_repeat)

    def _follow(self, pool: Pool, before: PoolResult, serving: Object | None) -> PoolResult:
        claim, job = self._claim(before), self._owned.get("Job", before.job)
        if job and not (self._turns.may_go_on(claim) or job_result.is_over(job)):
            self._owned.delete("Job", before.job)
            job = None
        if not job and (twin := self._turns.done_by(claim)):
            self._revision.add_holder(twin.holder)
            return self._warm(before, f"the entry is in the cache, from Job {twin.job}")
        if not job and (why := self._turns.why_wait(claim)):
            self.timers.append(_QUEUED_SECONDS)
            return replace(
                before, state=State.RUNNING, reason=QUEUED, message=why, waiting_since=None
            )
        if before.node_labels:
            pool = replace(
                pool, placement=merged(pool.placement, {"nodeSelector": before.node_labels})
            )
        job = job or self._owned.create(
            jobs.job(self._resource, self._revision, pool, before.job, serving)
        )
        pods = self._owned.indexed_pods(job["metadata"]["uid"], _MOST_PODS)
        seen = Seen(job, pods, self._now, self._owned.events)
        step = next_state(before, seen, self._spec.prewarm)
        # The index may lag, and a verdict must not.
        if step.result.reason != (before.reason or job_result.SCHEDULING):
            seen = replace(seen, pods=self._owned.pods_of(job))
            step = next_state(before, seen, self._spec.prewarm)
        self.timers += step.timers
        if step.needs_new_job:
            self._owned.delete("Job", before.job)
        if step.result.reason in job_result.ENDINGS:
            self.ended.append((step.result, seen.age))
        if step.result.state is State.WARM:
            self._turns.passed(claim)
        return step.result

    def _claim(self, result: PoolResult) -> Claim:
        resource = self._resource
        work = digest([resource.kind, result.placed, result.node_labels])
        is_urgent = bool(self._spec.replicas) and not result.is_repeat
        owner, holder = (resource.namespace, resource.owner), self._revision.holder(resource.uid)
        return Claim(owner, result.job, work, holder, is_urgent)
