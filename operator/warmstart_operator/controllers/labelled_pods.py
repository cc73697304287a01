"""Following each labelled pod until it has reported, and telling of those that miss or never do."""

import time
from collections import Counter
from collections.abc import Callable

from warmstart_core.store.http import HttpClient
from warmstart_operator.controllers.arrivals import Arrivals
from warmstart_operator.controllers.events import announce_miss, warn
from warmstart_operator.controllers.pod_follower import STARTING, UNREPORTED, Followed, PodFollower
from warmstart_operator.controllers.workloads import Workloads
from warmstart_operator.kube.client import Cluster
from warmstart_operator.manifests.injection import is_injected
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import moment, ready_since
from warmstart_operator.model.pod_status import has_ended
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start

# From being ready to being overdue. With no probe, a pod is ready long before its vLLM is.
_PROBED_SECONDS, _UNPROBED_SECONDS = 30, 1800
_NOT_INJECTED = (
    "the pod did not get the agent: the webhook was down or refused it, or the label came later; "
    "delete the pod to try again"
)
_SILENT = (
    "the pod is ready and has sent no report: it runs no vLLM, it cannot reach the cache service, "
    f"or its Python needs the annotation {names.PYTHON_ANNOTATION}"
)


class LabelledPods(PodFollower):
    def __init__(
        self,
        cluster: Cluster,
        client: HttpClient,
        may_work: Callable[[], bool],
        arrivals: Arrivals,
        workloads: Workloads,
        came_or_went: Callable[[], None],
    ) -> None:
        super().__init__(cluster, client, may_work)
        self._arrivals, self._workloads, self._came_or_went = arrivals, workloads, came_or_went

    def namespaces(self) -> set[str]:
        return {key[0] for key in self._pods.copy()}

    def note(self, pod: Object, is_gone: bool) -> None:
        metadata = pod["metadata"]
        if is_gone or (metadata["namespace"], metadata["name"]) not in self._pods or has_ended(pod):
            self._came_or_went()
        super().note(pod, is_gone or "deletionTimestamp" in metadata)

    def counts(self) -> Counter[tuple[str, str]]:
        """By namespace and outcome."""
        pods = self._pods.copy().items()
        return Counter((key[0], one.outcome) for key, one in pods if not one.has_ended)

    def _look(self, known: Followed, pod: Object) -> int | None:
        if not is_injected(pod):
            self._give_up(known, pod, _NOT_INJECTED)
            return None
        return _last_started(pod)

    def _take(self, pod: Object, start: Start) -> None:
        if owner := self._workloads.owner_of(pod):
            self._arrivals.add(owner, start)
        announce_miss(self._cluster, pod, start.pod, start.report)

    def _go_without(self, known: Followed, pod: Object) -> None:
        if not known.progress and (ready := ready_since(pod)) and time.time() - ready > _grace(pod):
            self._give_up(known, pod, _SILENT)

    def _give_up(self, known: Followed, pod: Object, why: str) -> None:
        if known.outcome == STARTING:
            self._annotate(pod, {names.OUTCOME_ANNOTATION: UNREPORTED})
            known.outcome = UNREPORTED
            warn(self._cluster, pod, "NotCached", why)


def _last_started(pod: Object) -> int:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    times = (state.get("startedAt") for one in statuses for state in one["state"].values())
    return max(map(moment, filter(None, times)), default=0)


def _grace(pod: Object) -> int:
    is_probed = any(
        {"readinessProbe", "startupProbe"} & one.keys() for one in pod["spec"]["containers"]
    )
    return _PROBED_SECONDS if is_probed else _UNPROBED_SECONDS
