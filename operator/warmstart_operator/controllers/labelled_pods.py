"""Following each labelled pod until it has reported, and telling of those that miss or never do."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store.http import HttpClient
from warmstart_operator.controllers.copies import Copier
from warmstart_operator.controllers.events import announce_miss, warn
from warmstart_operator.controllers.pod_follower import STARTING, Followed, PodFollower
from warmstart_operator.kube.client import Cluster
from warmstart_operator.manifests.injection import is_injected
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import moment, ready_since
from warmstart_operator.model.pod_status import has_ended
from warmstart_operator.model.spec import Object

_UNREPORTED = "unreported"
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
    idle_seconds = 600  # which keeps its namespace's copies fresh

    def __init__(
        self,
        cluster: Cluster,
        client: HttpClient,
        copiers: list[Copier],
        came_or_went: Callable[[], None],
    ) -> None:
        super().__init__(cluster, client)
        self._copiers, self._came_or_went = copiers, came_or_went

    def note(self, pod: Object, is_gone: bool) -> None:
        metadata = pod["metadata"]
        if is_gone or (metadata["namespace"], metadata["name"]) not in self._pods or has_ended(pod):
            self._came_or_went()
        super().note(pod, is_gone or "deletionTimestamp" in metadata)

    def counts(self) -> Counter[tuple[str, str]]:
        """By namespace and outcome."""
        pods = self._pods.copy().items()
        return Counter((key[0], one.outcome) for key, one in pods if not one.has_ended)

    def _meet(self, pod: Object) -> Followed:
        """The service forgets reports, so a restarted operator goes by the pod's annotations."""
        annotations, known = (
            pod["metadata"].get("annotations", {}),
            Followed(pod["metadata"]["uid"]),
        )
        if (outcome := annotations.get(names.OUTCOME_ANNOTATION)) in (*Outcome, _UNREPORTED):
            known.outcome = outcome
        with suppress(KeyError, ValueError):
            known.reported = moment(annotations[names.REPORTED_ANNOTATION])
        return known

    def _look(self, known: Followed, pod: Object) -> int | None:
        if not is_injected(pod):
            self._give_up(known, pod, _NOT_INJECTED)
            return None
        for copier in self._copiers:
            copier.copy_to(pod["metadata"]["namespace"])
        return _last_started(pod)

    def _take(self, known: Followed, pod: Object, report: Report) -> None:
        noted = {names.OUTCOME_ANNOTATION: known.outcome, names.REPORTED_ANNOTATION: report.time}
        self._annotate(pod, noted)
        announce_miss(self._cluster, pod, pod["metadata"]["name"], report)

    def _go_without(self, known: Followed, pod: Object) -> None:
        if (ready := ready_since(pod)) and time.time() - ready > _grace(pod):
            self._give_up(known, pod, _SILENT)

    def _give_up(self, known: Followed, pod: Object, why: str) -> None:
        if known.outcome == STARTING:
            known.outcome = _UNREPORTED
            self._annotate(pod, {names.OUTCOME_ANNOTATION: known.outcome})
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
