"""Following each labelled pod until it has reported, and telling of those that miss or never do."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store.http import HttpClient
from warmstart_operator.build.injection import is_injected
from warmstart_operator.controllers.copies import Copier
from warmstart_operator.controllers.events import announce_miss, warn
from warmstart_operator.controllers.start_reports import fetch_report
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import moment, ready_since
from warmstart_operator.model.pod_status import has_ended
from warmstart_operator.model.resource import Object

_STARTING, _UNREPORTED = "starting", "unreported"
# From being ready to being overdue. With no probe, a pod is ready long before its vLLM is.
_PROBED_SECONDS, _UNPROBED_SECONDS = 30, 1800
_SOONEST_SECONDS, _LATEST_SECONDS = 1, 600  # the second also keeps its namespace's copies fresh
_NOT_INJECTED = (
    "the pod did not get the agent: the webhook was down or refused it, or the label came later; "
    "delete the pod to try again"
)
_SILENT = (
    "the pod is ready and has sent no report: it runs no vLLM, it cannot reach the cache service, "
    f"or its Python needs the annotation {names.PYTHON_ANNOTATION}"
)

_log = logging.getLogger(__name__)


@dataclass
class _Known:
    pod: Object
    outcome: str = _STARTING
    reported: int = 0


class LabelledPods:
    def __init__(
        self,
        cluster: Cluster,
        client: HttpClient,
        copiers: list[Copier],
        came_or_went: Callable[[], None],
    ) -> None:
        self._came_or_went = came_or_went
        self._cluster, self._client, self._copiers = cluster, client, copiers
        self._pods: dict[Key, _Known] = {}
        self._queue = WorkQueue(self._follow)

    def note(self, pod: Object, is_gone: bool) -> None:
        """Call it on the event loop."""
        metadata = pod["metadata"]
        key = (metadata["namespace"], metadata["name"])
        if is_gone or key not in self._pods or has_ended(pod):
            self._came_or_went()
        if is_gone or metadata.get("deletionTimestamp"):
            self._pods.pop(key, None)
            return
        known = self._pods.get(key)
        if known is None or known.pod["metadata"]["uid"] != metadata["uid"]:
            known = self._pods[key] = _as_annotated(pod)
        known.pod = pod
        self._queue.wake(key)

    def counts(self) -> Counter[tuple[str, str]]:
        """By namespace and outcome."""
        pods = self._pods.copy().items()
        return Counter((key[0], one.outcome) for key, one in pods if not has_ended(one.pod))

    def _follow(self, namespace: str, name: str) -> float | None:
        if not (known := self._pods.get((namespace, name))):
            return None
        pod = known.pod
        if not is_injected(pod):
            self._give_up(known, _NOT_INJECTED)
            return None
        for copier in self._copiers:
            copier.copy_to(namespace)
        if not (started := _last_started(pod)):
            return _LATEST_SECONDS
        if known.reported < started:
            report = fetch_report(self._client, namespace, pod["metadata"]["uid"])
            if report and moment(report.time) > known.reported:
                self._take(known, report)
        ready, now = ready_since(pod), time.time()
        if ready and now - ready > _grace(pod):
            self._give_up(known, _SILENT)
        if has_ended(pod):
            return None
        pause = max((now - max(started, ready or 0)) / 4, _SOONEST_SECONDS)
        return min(pause, _LATEST_SECONDS) if known.reported < started else _LATEST_SECONDS

    def _take(self, known: _Known, report: Report) -> None:
        known.outcome, known.reported = report.outcome, moment(report.time)
        self._annotate(known, {names.REPORTED_ANNOTATION: report.time})
        announce_miss(self._cluster, known.pod, known.pod["metadata"]["name"], report)

    def _give_up(self, known: _Known, why: str) -> None:
        if known.outcome == _STARTING:
            known.outcome = _UNREPORTED
            self._annotate(known, {})
            warn(self._cluster, known.pod, "NotCached", why)

    def _annotate(self, known: _Known, more: dict[str, str]) -> None:
        """The service forgets reports, so this is what a restarted operator goes by."""
        try:
            self._cluster.annotate(known.pod, {names.OUTCOME_ANNOTATION: known.outcome} | more)
        except ApiError as error:
            _log.warning("cannot annotate pod %s: %s", known.pod["metadata"]["name"], error)


def _as_annotated(pod: Object) -> _Known:
    annotations, known = pod["metadata"].get("annotations", {}), _Known(pod)
    if (outcome := annotations.get(names.OUTCOME_ANNOTATION)) in (*Outcome, _UNREPORTED):
        known.outcome = outcome
    with suppress(KeyError, ValueError):
        known.reported = moment(annotations[names.REPORTED_ANNOTATION])
    return known


def _last_started(pod: Object) -> int:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    times = (state.get("startedAt") for one in statuses for state in one["state"].values())
    return max(map(moment, filter(None, times)), default=0)


def _grace(pod: Object) -> int:
    is_probed = any(
        {"readinessProbe", "startupProbe"} & one.keys() for one in pod["spec"]["containers"]
    )
    return _PROBED_SECONDS if is_probed else _UNPROBED_SECONDS
