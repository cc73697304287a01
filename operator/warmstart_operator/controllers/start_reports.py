"""Following each serving pod's start: tell it its own phases, then fetch its report.

This has a queue of its own, so that a slow cache service holds up no reconcile.
"""

import json
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from warmstart_core.formats.manifest import ENTRY_ID
from warmstart_core.formats.report import Report
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError, Reason
from warmstart_operator.build.children import SERVE
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import (
    moment,
    pod_phases,
    ready_since,
    vllm_started,
    vllm_status,
)
from warmstart_operator.model.pod_status import holder_of
from warmstart_operator.model.resource import Object
from warmstart_operator.model.starts import Start

_PATIENCE_SECONDS = 3600  # as long as the agent tries to send its report
_VOUCH_SECONDS = 60  # the store copies the entry
_SOONEST_SECONDS, _LATEST_SECONDS = 0.5, 60

_log = logging.getLogger(__name__)


@dataclass
class _Pod:
    """One run of one pod's container. `pod` is dropped once there is nothing more to do."""

    owner: Key
    run: tuple[str, int]  # the pod's UID, and when the container started
    pod: Object | None


class StartReports:
    def __init__(
        self, cluster: Cluster, client: HttpClient, reported: Callable[[Key], None]
    ) -> None:
        self._cluster, self._client, self._reported = cluster, client, reported
        self._began = int(time.time())
        self._pods: dict[Key, _Pod] = {}
        self._arrived: dict[Key, list[Start]] = {}
        self._lock = threading.Lock()
        self._queue = WorkQueue(self._follow)

    def note(self, owner: Key, pod: Object, is_gone: bool) -> None:
        """Call it on the event loop, for any child."""
        if pod["kind"] != "Pod":
            return
        metadata = pod["metadata"]
        key, started = (metadata["namespace"], metadata["name"]), vllm_started(pod)
        if is_gone or not started or metadata.get("labels", {}).get(names.ROLE_LABEL) != SERVE:
            self._pods.pop(key, None)
            return
        run, known = (metadata["uid"], started), self._pods.get(key)
        if known is None or known.run != run:
            is_old = (ready_since(pod) or self._began) < self._began
            known = self._pods[key] = _Pod(owner, run, None if is_old else pod)
        with self._lock:
            known.pod = known.pod and pod
        if known.pod:
            self._queue.wake(key)

    def arrived(self, owner: Key) -> list[Start]:
        with self._lock:
            return list(self._arrived.get(owner, ()))

    def recorded(self, owner: Key, starts: list[Start]) -> None:
        with self._lock:
            if rest := self._arrived.pop(owner, [])[len(starts) :]:
                self._arrived[owner] = rest

    def _follow(self, namespace: str, name: str) -> float | None:
        known = self._pods.get((namespace, name))
        if not known or not (pod := known.pod):
            return None
        uid, started = known.run
        self._annotate(pod, started)
        if not (ready := ready_since(pod)):
            return None
        report, waited = fetch_report(self._client, namespace, uid), time.time() - ready
        if report and moment(report.time) < started:  # an earlier run's
            report = None
        if not report and waited < _PATIENCE_SECONDS:
            return min(max(waited / 2, _SOONEST_SECONDS), _LATEST_SECONDS)
        if report and ENTRY_ID.fullmatch(report.confirms):
            self._vouch(namespace, report.confirms)
        with self._lock:
            known.pod = None
            if report:
                start = Start(name, holder_of(pod), report)
                self._arrived.setdefault(known.owner, []).append(start)
        self._reported(known.owner)
        return None

    def _vouch(self, namespace: str, entry_id: str) -> None:
        """A serving pod may claim no check, but it made this one before it had users."""
        try:
            path = f"namespaces/{namespace}/entries/{entry_id}/check"
            self._client.call("PUT", path, None, _VOUCH_SECONDS)
        except CacheError as error:  # the next pod makes the check again
            _log.warning("cannot vouch for entry %s/%s: %s", namespace, entry_id, error)

    def _annotate(self, pod: Object, started: int) -> None:
        """The agent reads this through the downward API, so it needs no right of its own."""
        annotations = pod["metadata"]["annotations"]
        if names.PHASES_ANNOTATION in annotations or vllm_status(pod)["restartCount"]:
            return
        noted = json.dumps({"started": started, "phases": pod_phases(pod, started)})
        try:
            self._cluster.annotate(pod, {names.PHASES_ANNOTATION: noted})
        except ApiError as error:  # a policy may forbid it, and the report is still worth having
            _log.warning("cannot note the phases of pod %s: %s", pod["metadata"]["name"], error)
        annotations[names.PHASES_ANNOTATION] = noted


def fetch_report(client: HttpClient, namespace: str, uid: str) -> Report | None:
    try:
        path = f"namespaces/{namespace}/reports/{uid}"
        return Report.of(client.call("GET", path, None, ANSWER_SECONDS))
    except (CacheError, ValueError) as error:
        if not isinstance(error, CacheError) or error.reason is not Reason.NO_ENTRY:
            _log.warning("cannot fetch the report of pod %s/%s: %s", namespace, uid, error)
        return None
