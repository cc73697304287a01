"""What a reconcile does for either kind of resource: keep its revision warm, and tell of it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from warmstart_core.util.errors import CommandError
from warmstart_operator.controllers.arrivals import Arrivals
from warmstart_operator.controllers.cache_watch import CacheWatch
from warmstart_operator.controllers.events import announce
from warmstart_operator.controllers.metrics import Metrics
from warmstart_operator.controllers.nodes import Nodes
from warmstart_operator.controllers.prewarm_jobs import Jobs
from warmstart_operator.controllers.turns import Turns
from warmstart_operator.kube.child_index import ChildIndex
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.owned import OwnedObjects
from warmstart_operator.manifests import jobs
from warmstart_operator.manifests.status import Condition, Findings
from warmstart_operator.model import hardware, hooks
from warmstart_operator.model.job_result import State
from warmstart_operator.model.resource import Resource, Settings
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start
from warmstart_operator.model.state import SavedState

_REFUSED_RETRY_SECONDS = 30  # nothing wakes us when a quota is raised or a namesake goes
RESYNC_SECONDS = 300  # a watch that had to start afresh does not say what was deleted meanwhile


@dataclass(frozen=True)
class Fleet:
    """What all reconciles share."""

    cluster: Cluster
    child_index: ChildIndex
    arrivals: Arrivals
    cache_watch: CacheWatch
    turns: Turns
    nodes: Nodes
    metrics: Metrics
    settings: Settings


class Upkeep:
    """One reconcile of one resource."""

    def __init__(self, fleet: Fleet, resource: Resource, starts: list[Start]) -> None:
        self._fleet, self._cluster, self._resource, self._starts = (
            fleet,
            fleet.cluster,
            resource,
            starts,
        )
        self._key = (resource.namespace, resource.owner)
        self._owned = OwnedObjects(fleet.cluster, fleet.child_index, resource)
        self._now = datetime.now(UTC)
        self._state = SavedState.of(resource.body)
        self._revision = self._state.turn_to(resource)
        self._jobs = Jobs(self._owned, self._revision, int(self._now.timestamp()), fleet.turns)
        self._found = Findings()

    def _cool(self, starts: list[Start]) -> None:
        """Turn warm pools cold if the cache, a pod's miss or a new kind of node says so."""
        revision, now = self._revision, int(self._now.timestamp())
        self._fleet.cache_watch.cool(
            self._key, revision, revision.holders(self._resource.uid), starts, now
        )
        if (nodes := self._fleet.nodes.known) is None:
            return
        pods = self._hook_pods()
        for at, result in enumerate(revision.pools):
            if result.state is State.WARM and result.name in pods and self._resource.spec.pools:
                kinds = hardware.kinds_for(pods[result.name], nodes)
                revision.pools[at] = hardware.checked(result, revision.hardware, kinds, now)

    def _hook_pods(self) -> dict[str, Object]:
        with suppress(CommandError, AttributeError, LookupError, TypeError):  # a shapeless template
            pools = (one.name for one in self._resource.spec.prewarm.pools)
            return dict(zip(pools, jobs.hook_pods(self._resource), strict=False))
        return {}

    def _conclude(
        self, status: Object, conditions: dict[str, Condition], is_refused: bool
    ) -> float:
        """Returns the seconds after which to look again. `is_refused` is said of its pods."""
        resource, metrics = self._resource, self._fleet.metrics
        unfinished = set() if self._found.refusal else self._jobs.unfinished
        self._fleet.turns.keep_only(self._key, unfinished, is_refused)
        warm = [one.name for one in self._revision.pools if one.state is State.WARM]
        pods = self._hook_pods() if warm else {}
        self._state.warm_for = [hooks.of_pod(pods[name]) for name in warm if name in pods]
        status |= {"memo": self._state.encode()}
        if status != resource.status:
            self._cluster.set(resource.body, {"/status": status}, "status")
            announce(self._cluster, resource, conditions)
        # Only what is in the status now, or a second try would count it again.
        for result, seconds in self._jobs.ended:
            if result in self._revision.pools:
                metrics.count_prewarm(result, seconds)
        metrics.show(self._key, status, resource.spec.model)
        for start in self._starts:
            metrics.count_start(self._key, start)
        soonest = _REFUSED_RETRY_SECONDS if self._found.refusal else RESYNC_SECONDS
        return min([soonest, *self._jobs.timers])
