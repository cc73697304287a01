"""The queue's step: a reconcile of whichever kind its key names."""

from dataclasses import dataclass

from warmstart_operator.controllers.cached_workload import keep_workload
from warmstart_operator.controllers.copies import Copier
from warmstart_operator.controllers.upkeep import Fleet
from warmstart_operator.controllers.vllm_deployment import Rollout
from warmstart_operator.controllers.workloads import Workloads
from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import names
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.starts import Start


@dataclass(frozen=True)
class Reconciler:
    fleet: Fleet
    workloads: Workloads
    ca: Copier | None

    def __call__(self, namespace: str, owner: str) -> float | None:
        """Returns the seconds after which to look again, if no event says so before."""
        return self.fleet.metrics.reconciling(
            (namespace, owner), lambda: self._run((namespace, owner))
        )

    def _run(self, key: Key) -> float | None:
        fleet, starts = self.fleet, self.fleet.arrivals.of(key)
        is_workload = key[1].startswith(names.WORKLOAD_PREFIX)
        delay = (
            keep_workload(fleet, self.workloads, key, starts)
            if is_workload
            else self._roll_out(key, starts)
        )
        if delay is None:  # Kubernetes deletes the children, so we need no finalizer
            fleet.metrics.forget(key)
            fleet.cache_watch.forget(key)
            fleet.turns.keep_only(key, set(), is_refused=False)
        fleet.arrivals.recorded(key, starts)
        return delay

    def _roll_out(self, key: Key, starts: list[Start]) -> float | None:
        body = self.fleet.cluster.get(names.KIND, *key)
        if body is None or body["metadata"].get("deletionTimestamp"):
            return None
        if self.ca:
            self.ca.copy_to(key[0])
        return Rollout(self.fleet, Resource(body, self.fleet.settings), starts).run()
