"""Following pods until each start has reported. A slow cache service holds up no reconcile."""

import logging
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from warmstart_core.formats.manifest import ENTRY_ID
from warmstart_core.formats.report import Report
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError, Reason
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model.pod_phases import moment, ready_since
from warmstart_operator.model.pod_status import has_ended
from warmstart_operator.model.spec import Object

STARTING = "starting"

_VOUCH_SECONDS = 60
_SOONEST_SECONDS, _LATEST_SECONDS = 0.5, 600

_log = logging.getLogger(__name__)


@dataclass
class Followed:
    uid: str
    reported: int = 0  # the time of the last report that was taken
    outcome: str = STARTING
    has_ended: bool = False
    pod: Object | None = None  # only while there is more to do, since pods are large


class PodFollower(ABC):
    idle_seconds: float | None = None  # between looks at a pod that owes no report

    def __init__(self, cluster: Cluster, client: HttpClient) -> None:
        self._cluster, self._client = cluster, client
        self._pods: dict[Key, Followed] = {}
        self._news: dict[Key, Object] = {}
        self._queue = WorkQueue(self.follow)

    @abstractmethod
    def _meet(self, pod: Object) -> Followed:
        """With what an earlier operator has taken of it."""

    @abstractmethod
    def _look(self, known: Followed, pod: Object) -> int | None:
        """When the start began, if its report may have come."""

    @abstractmethod
    def _take(self, known: Followed, pod: Object, report: Report) -> None: ...

    def _go_without(self, known: Followed, pod: Object) -> None:  # noqa: B027 - most just wait
        """The report was asked for, and has not come."""

    def note(self, pod: Object, is_gone: bool) -> None:
        """Call it on the event loop."""
        metadata = pod["metadata"]
        key = (metadata["namespace"], metadata["name"])
        if is_gone:
            self._pods.pop(key, None)
            self._news.pop(key, None)
            return
        if key not in self._pods or self._pods[key].uid != metadata["uid"]:
            self._pods[key] = self._meet(pod)
        self._pods[key].has_ended, self._news[key] = has_ended(pod), pod
        self._queue.wake(key)

    def follow(self, namespace: str, name: str) -> float | None:
        """Returns the seconds after which to look again."""
        news, known = self._news.pop((namespace, name), None), self._pods.get((namespace, name))
        if not (known and (pod := news or known.pod)):
            return None
        known.pod, delay = pod, self.idle_seconds
        if (started := self._look(known, pod)) and known.reported < started:
            report = self._fetch(namespace, known.uid)
            if report and moment(report.time) > known.reported:
                self._vouch(namespace, report.confirms)
                known.outcome, known.reported = report.outcome, moment(report.time)
                self._take(known, pod, report)
            if known.reported < started:
                self._go_without(known, pod)
                waited = time.time() - max(started, ready_since(pod) or 0)
                delay = min(max(waited / 4, _SOONEST_SECONDS), _LATEST_SECONDS)
        if delay is None or has_ended(pod):
            known.pod = delay = None
        return delay

    def _annotate(self, pod: Object, annotations: dict[str, str]) -> None:
        try:
            self._cluster.annotate(pod, annotations)
        except ApiError as error:  # a policy may forbid it, and the report is still worth having
            _log.warning("cannot annotate pod %s: %s", pod["metadata"]["name"], error)

    def _fetch(self, namespace: str, uid: str) -> Report | None:
        try:
            path = f"namespaces/{namespace}/reports/{uid}"
            return Report.of(self._client.call("GET", path, None, ANSWER_SECONDS))
        except (CacheError, ValueError, RecursionError) as error:
            if not isinstance(error, CacheError) or error.reason is not Reason.NO_ENTRY:
                _log.warning("cannot fetch the report of pod %s/%s: %s", namespace, uid, error)
            return None

    def _vouch(self, namespace: str, entry_id: str) -> None:
        """A serving pod may claim no check, but it made this one before it had users."""
        try:
            if ENTRY_ID.fullmatch(entry_id):
                path = f"namespaces/{namespace}/entries/{entry_id}/check"
                self._client.call("PUT", path, None, _VOUCH_SECONDS)
        except CacheError as error:  # the next pod makes the check again
            _log.warning("cannot vouch for entry %s/%s: %s", namespace, entry_id, error)
