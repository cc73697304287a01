"""The reconcile of a VllmDeployment: prewarm its spec, and then roll that out."""

from warmstart_operator.controllers.events import announce_miss, note, warn
from warmstart_operator.controllers.image_pull import keep_pull, wanted_pull
from warmstart_operator.controllers.serving import (
    keep_budget,
    keep_deployment,
    keep_service,
    what_is_undone,
)
from warmstart_operator.controllers.upkeep import Fleet, Upkeep
from warmstart_operator.kube.owned import RefusedError
from warmstart_operator.manifests import children, jobs, status
from warmstart_operator.manifests.status import Condition
from warmstart_operator.model import names, spec_digests, weights
from warmstart_operator.model.pod_status import is_kept_out, variable_of
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object, Pool
from warmstart_operator.model.starts import Start, with_starts
from warmstart_operator.model.state import Serving


class Rollout(Upkeep):
    def __init__(self, fleet: Fleet, resource: Resource, starts: list[Start]) -> None:
        super().__init__(fleet, resource, starts)
        self._undone: str | None = None
        self._moves: list[str] = []

    def run(self) -> float:
        try:
            self._converge()
        except RefusedError as refused:
            self._found.refusal = Condition(False, refused.reason, str(refused), is_trouble=True)
        return self._report()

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
        old = serving.template if serving else None
        starts = self._starts if resource.spec.pools else []
        pull = wanted_pull(resource.name, old, template, revision.pools)
        self._jobs.advance(old, may_repeat, {pull} if pull else set())
        self._cool(starts)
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

    def _report(self) -> float:
        resource = self._resource
        conditions = status.conditions(resource, self._found)
        new = status.status(resource, self._found, conditions, self._now)
        new |= with_starts(resource.status, self._state, self._starts)
        new |= {"images": self._revision.images} | status.weights(self._revision)
        delay = self._conclude(new, conditions, is_kept_out(self._found.deployment or {}))
        if self._undone:
            warn(self._cluster, resource.body, "EditUndone", self._undone)
        for move in self._moves:
            note(self._cluster, resource.body, "NewCommit", move)
        for start in self._starts:
            announce_miss(self._cluster, resource.body, start.pod, start.report)
        return delay
