"""Following pods until each start has reported. A slow cache service holds up no reconcile."""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass

from warmstart_core.formats.manifest import ENTRY_ID
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError, Reason
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import moment, pod_phases, ready_since
from warmstart_operator.model.pod_status import gpus_of, has_ended, holder_of, slimmed
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start

STARTING, UNREPORTED = "starting", "unreported"

_VOUCH_SECONDS = 60
_SOONEST_SECONDS, _LATEST_SECONDS = 0.5, 600
_WATCHING_SECONDS, _LONGEST_START_SECONDS = 10, 7200

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Followed:
    uid: str
    met: float
    reported: int = 0  # the time of the last report that was taken
    outcome: str = STARTING
    has_ended: bool = False
    pod: Object | None = None  # only while there is more to do
    progress: Report | None = None  # the partial report of a start that is under way


class PodFollower(ABC):
    def __init__(self, cluster: Cluster, client: HttpClient, may_work: Callable[[], bool]) -> None:
        self._cluster, self._client = cluster, client
        self._pods: dict[Key, Followed] = {}
        self._news: dict[Key, Object] = {}
        self.queue = WorkQueue(self.follow, may_work)

    @abstractmethod
    def _look(self, known: Followed, pod: Object) -> int | None:
        """When the start began, if its report may still come."""

    @abstractmethod
    def _take(self, pod: Object, start: Start) -> None: ...

    def _go_without(self, known: Followed, pod: Object) -> None:  # noqa: B027 - most just wait
        """The report was asked for, and has not come."""

    def note(self, pod: Object, is_gone: bool) -> None:
        """Call it on the event loop."""
        metadata = pod["metadata"]
        key = (metadata["namespace"], metadata["name"])
        if is_gone:
            self._forget(key)
            return
        if key not in self._pods or self._pods[key].uid != metadata["uid"]:
            self._pods[key] = Followed(metadata["uid"], time.time())
        self._pods[key].has_ended, self._news[key] = has_ended(pod), slimmed(pod)
        self.queue.wake(key)

    def keep_only(self, uids: Container[str], listed_at: float) -> None:
        """A watch that had to start afresh does not say what was deleted meanwhile."""
        for key, known in self._pods.copy().items():
            if known.uid not in uids and known.met < listed_at:
                self._forget(key)

    def _forget(self, key: Key) -> None:
        self._pods.pop(key, None)
        self._news.pop(key, None)

    def under_way(self) -> Iterator[tuple[Key, Report]]:
        pods = self._pods.copy().items()
        return ((key, one.progress) for key, one in pods if one.progress and not one.has_ended)

    def follow(self, namespace: str, name: str) -> float | None:
        """Returns the seconds after which to look again."""
        news, known = self._news.pop((namespace, name), None), self._pods.get((namespace, name))
        if not (known and (pod := news or known.pod)):
            return None
        known.pod = pod
        _recall(known, pod)
        if (started := self._look(known, pod)) and known.reported < started:
            self._tell_phases(pod, started)
            self._ask(known, pod)
        if not started or known.reported >= started or has_ended(pod):
            known.pod = None
            return None
        self._go_without(known, pod)
        waited = time.time() - max(started, (ready := ready_since(pod)) or 0)
        if waited > _LATEST_SECONDS and not self._cluster.get("Pod", namespace, name):
            self._forget((namespace, name))
            return None
        is_watched = (known.progress or not ready) and waited < _LONGEST_START_SECONDS
        return min(
            max(waited / 4, _SOONEST_SECONDS), _WATCHING_SECONDS if is_watched else _LATEST_SECONDS
        )

    def _tell_phases(self, pod: Object, started: int) -> None:
        """The agent reads them through the downward API, so it needs no right of its own."""
        has_restarted = any(one.get("restartCount") for one in pod["status"]["containerStatuses"])
        if names.PHASES_ANNOTATION not in pod["metadata"]["annotations"] and not has_restarted:
            noted = json.dumps({"started": started, "phases": pod_phases(pod, started)})
            self._annotate(pod, {names.PHASES_ANNOTATION: noted})

    def _ask(self, known: Followed, pod: Object) -> None:
        metadata = pod["metadata"]
        report = self._fetch(metadata["namespace"], known.uid)
        if not report or moment(report.time) <= known.reported:
            return
        noted = {names.PROGRESS_ANNOTATION: f"{report.outcome}: {report.phase or 'ready'}"}
        if report.phase:
            self._annotate(pod, noted)
            known.progress = report
            return
        self._vouch(metadata["namespace"], report.confirms)
        noted |= {names.OUTCOME_ANNOTATION: report.outcome, names.REPORTED_ANNOTATION: report.time}
        self._annotate(pod, noted)  # first, since it may have to be tried again
        known.outcome, known.reported, known.progress = report.outcome, moment(report.time), None
        self._take(pod, Start(metadata["name"], holder_of(pod), report, gpus_of(pod["spec"])))

    def _annotate(self, pod: Object, annotations: dict[str, str]) -> None:
        if annotations.items() <= (present := pod["metadata"]["annotations"]).items():
            return
        try:
            self._cluster.annotate(pod, annotations)
        except ApiError as error:
            if error.may_pass:
                raise
            # A policy may forbid it, and the report is still worth having.
            _log.warning("cannot annotate pod %s: %s", pod["metadata"]["name"], error)
        present |= annotations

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


def _recall(known: Followed, pod: Object) -> None:
    """What an earlier operator, or the other replica, has taken of it."""
    annotations = pod["metadata"]["annotations"]
    with suppress(KeyError, ValueError, OverflowError):
        if (reported := moment(annotations[names.REPORTED_ANNOTATION])) > known.reported:
            known.reported, known.outcome, known.progress = reported, STARTING, None
    outcome = annotations.get(names.OUTCOME_ANNOTATION)
    if known.outcome == STARTING and outcome in (*Outcome, UNREPORTED):
        known.outcome = outcome
