"""The starts of resources' pods: each is told its own phases, and its report goes to its owner."""

import json
import threading
import time
from collections.abc import Callable

from warmstart_core.formats.report import Report
from warmstart_core.store.http import HttpClient
from warmstart_operator.controllers.pod_follower import Followed, PodFollower
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.work_queue import Key
from warmstart_operator.manifests.children import SERVE
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import pod_phases, ready_since, vllm_started, vllm_status
from warmstart_operator.model.pod_status import holder_of
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start

_PATIENCE_SECONDS = 3600  # as long as the agent tries to send its report


class StartReports(PodFollower):
    def __init__(
        self, cluster: Cluster, client: HttpClient, reported: Callable[[Key], None]
    ) -> None:
        super().__init__(cluster, client)
        self._reported, self._began = reported, int(time.time())
        self._arrived: dict[Key, list[Start]] = {}
        self._lock = threading.Lock()

    def note(self, pod: Object, is_gone: bool) -> None:
        """For any child."""
        if pod["kind"] == "Pod":
            role = pod["metadata"].get("labels", {}).get(names.ROLE_LABEL)
            super().note(pod, is_gone or role != SERVE)

    def arrived(self, owner: Key) -> list[Start]:
        with self._lock:
            return list(self._arrived.get(owner, ()))

    def recorded(self, owner: Key, starts: list[Start]) -> None:
        with self._lock:
            if rest := self._arrived.pop(owner, [])[len(starts) :]:
                self._arrived[owner] = rest

    def _meet(self, pod: Object) -> Followed:
        is_old = (ready_since(pod) or self._began) < self._began
        return Followed(pod["metadata"]["uid"], reported=self._began if is_old else 0)

    def _look(self, known: Followed, pod: Object) -> int | None:
        if not (started := vllm_started(pod)) or known.reported >= started:
            return None
        annotations = pod["metadata"]["annotations"]
        if names.PHASES_ANNOTATION not in annotations and not vllm_status(pod)["restartCount"]:
            # The agent reads this through the downward API, so it needs no right of its own.
            noted = json.dumps({"started": started, "phases": pod_phases(pod, started)})
            self._annotate(pod, {names.PHASES_ANNOTATION: noted})
            annotations[names.PHASES_ANNOTATION] = noted
        ready = ready_since(pod)
        return started if ready and time.time() - ready < _PATIENCE_SECONDS else None

    def _take(self, known: Followed, pod: Object, report: Report) -> None:
        metadata = pod["metadata"]
        owner = (metadata["namespace"], metadata["annotations"][names.OWNER_ANNOTATION])
        with self._lock:
            start = Start(metadata["name"], holder_of(pod), report)
            self._arrived.setdefault(owner, []).append(start)
        self._reported(owner)
