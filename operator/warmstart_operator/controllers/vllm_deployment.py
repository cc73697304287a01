"""The one reconcile: read what is there, make what is missing, and say so in the status."""

from dataclasses import dataclass
from datetime import UTC, datetime

from warmstart_operator.controllers.cache_watch import CacheWatch
from warmstart_operator.controllers.copies import Copier
from warmstart_operator.controllers.events import announce, announce_miss, note, warn
from warmstart_operator.controllers.image_pull import keep_pull, wanted_pull
from warmstart_operator.controllers.metrics import Metrics
from warmstart_operator.controllers.prewarm_jobs import Jobs
from warmstart_operator.controllers.serving import (
    keep_budget,
    keep_deployment,
    keep_service,
    what_is_undone,
)
from warmstart_operator.controllers.start_reports import StartReports
from warmstart_operator.kube.child_index import ChildIndex
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.owned import OwnedObjects, RefusedError
from warmstart_operator.kube.work_queue import Key
from warmstart_operator.manifests import children, jobs, status
from warmstart_operator.manifests.status import Condition, Findings
from warmstart_operator.model import names, spec_digests, weights
from warmstart_operator.model.pod_status import variable_of
from warmstart_operator.model.resource import Resource, Settings
from warmstart_operator.model.spec import Object, Pool
from warmstart_operator.model.starts import Start, with_starts
from warmstart_operator.model.state import SavedState, Serving

_REFUSED_RETRY_SECONDS = 30  # nothing wakes us when a quota is raised or a namesake goes
_RESYNC_SECONDS = 300  # a watch that had to start afresh does not say what was deleted meanwhile


@dataclass(frozen=True)
class Reconciler:
    cluster: Cluster
    child_index: ChildIndex
    start_reports: StartReports
    cache_watch: CacheWatch
    metrics: Metrics
    ca: Copier | None
    settings: Settings

    def __call__(self, namespace: str, name: str) -> float | None:
        """Returns the seconds after which to look again, if no event says so before."""
        return self.metrics.reconciling((namespace, name), lambda: self._run((namespace, name)))

    def _run(self, key: Key) -> float | None:
        body, starts = self.cluster.get(names.KIND, *key), self.start_reports.arrived(key)
        delay = None
        if body is None or body["metadata"].get("deletionTimestamp"):
            self.metrics.forget(key)  # Kubernetes deletes the children, so we need no finalizer
            self.cache_watch.forget(key)
        else:
            if self.ca:
                self.ca.copy_to(key[0])
            owned = OwnedObjects(self.cluster, self.child_index, Resource(body, self.settings))
            delay = _Pass(self, owned, starts).run()
        self.start_reports.recorded(key, starts)
        return delay


class _Pass:
    def __init__(self, shared: Reconciler, owned: OwnedObjects, starts: list[Start]) -> None:
        self._cluster, self._metrics, self._starts = shared.cluster, shared.metrics, starts
        self._cache_watch, self._owned, self._resource = shared.cache_watch, owned, owned.resource
        self._key = (self._resource.namespace, self._resource.name)
        self._now = datetime.now(UTC)
        self._state = SavedState.of(self._resource.body)
        self._revision = self._state.turn_to(self._resource)
        self._jobs = Jobs(owned, self._revision, int(self._now.timestamp()))
        self._found = Findings()
        self._undone: str | None = None
        self._moves: list[str] = []

    def run(self) -> float:
        try:
            self._converge()
        except RefusedError as refused:
            self._found.refusal = Condition(False, refused.reason, str(refused), is_trouble=True)
        self._report()
        soonest = _REFUSED_RETRY_SECONDS if self._found.refusal else _RESYNC_SECONDS
        return min([soonest, *self._jobs.timers])

    def _converge(self) -> None:
        name, state, found = self._resource.child_name, self._state, self._found
        found.deployment = self._owned.get("Deployment", name)
        if found.deployment and not state.serving:
            state.serving = Serving("", found.deployment["spec"]["template"])
        self._jobs.unlabel_ended_pods()
        try:
            service = self._owned.get("Service", name)
            if state.serving:
                keep_service(self._owned, service)
            self._roll_out(lacks_service=not (service or state.serving))
        finally:
            # Whatever holds the new spec back, the old pods stay and follow `replicas`.
            if state.serving and not found.is_rolled_out:
                self._serve(state.serving)
        if state.serving:
            state.has_budget = keep_budget(self._owned, state.has_budget)

    def _roll_out(self, lacks_service: bool) -> None:
        resource, revision, found = self._resource, self._revision, self._found
        template, serving = self._serving_template(), self._state.serving
        if resource.spec.caches_weights and not resource.spec.is_paused:
            if not self._jobs.follow_weights(serving.template if serving else None):
                found.awaited_weights = revision.weights_job
                return
            template = self._serving_template()  # with the commits
        wanted = spec_digests.of_serving_pods(resource.spec, revision.images, revision.retry)
        is_current = serving is not None and serving.inputs == wanted
        if not resource.spec.is_paused:
            self._prewarm(template, may_repeat=is_current and status.is_complete(found.deployment))
        found.pools = revision.pools if resource.spec.pools else []
        if not (is_current if resource.spec.is_paused else found.may_roll_out):
            return
        if lacks_service:
            keep_service(self._owned, None)
        self._serve(serving if serving and is_current else Serving(wanted, template))
        found.is_rolled_out = revision.was_rolled_out = True
        found.troubled_pods = self._owned.indexed_pods()

    def _prewarm(self, template: Object, may_repeat: bool) -> None:
        """A repeat waits for the rollout, or it could take the GPU that a new pod needs."""
        resource, revision, serving = self._resource, self._revision, self._state.serving
        old, holder = serving.template if serving else None, revision.holder(resource.uid)
        starts = self._starts if resource.spec.pools else []
        pull = wanted_pull(resource.name, old, template, revision.pools)
        self._jobs.advance(old, may_repeat, {pull} if pull else set())
        self._cache_watch.cool(self._key, revision, holder, starts, self._now.timestamp())
        if pull := wanted_pull(resource.name, old, template, revision.pools):
            keep_pull(self._owned, pull, template)

    def _serving_template(self) -> Object:
        try:
            jobs.job(self._resource, self._revision, Pool("any"), "any")
            return children.serving_template(self._resource, self._revision)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            message = f"spec.template or prewarm.template is not a pod template: {error!r}"
            raise RefusedError("InvalidSpec", message) from None

    def _serve(self, serving: Serving) -> None:
        live, before = self._found.deployment, self._state.serving
        undone = (
            what_is_undone(live, before, self._resource.spec.is_paused)
            if serving is before
            else None
        )
        self._found.deployment = keep_deployment(self._owned, live, serving, before)
        self._undone = undone
        if before:
            commits = (
                variable_of(one.template, names.COMMITS_VARIABLE) for one in (before, serving)
            )
            self._moves = weights.moves(*commits)
        self._state.serving = serving

    def _report(self) -> None:
        resource = self._resource
        conditions = status.conditions(resource, self._found)
        new = status.status(resource, self._found, conditions, self._now)
        new |= with_starts(resource.status, self._state, self._starts)
        new |= {"images": self._revision.images, "memo": self._state.encode()}
        new |= status.weights(self._revision)
        if new != resource.status:
            self._cluster.set(resource.body, {"/status": new}, "status")
            announce(self._cluster, resource, conditions)
        # Only what is in the status now, or a second try would count it again.
        if self._undone:
            warn(self._cluster, resource.body, "EditUndone", self._undone)
        for move in self._moves:
            note(self._cluster, resource.body, "NewCommit", move)
        for start in self._starts:
            announce_miss(self._cluster, resource.body, start.pod, start.report)
        for result, seconds in self._jobs.ended:
            if result in self._revision.pools:
                self._metrics.count_prewarm(result, seconds)
        self._metrics.show(self._key, new, resource.spec.model)
        for start in self._starts:
            self._metrics.count_start(self._key, start.report)
