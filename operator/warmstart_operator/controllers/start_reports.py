"""The starts of VllmDeployments' pods, whose reports go to their owners."""

import time
from collections.abc import Callable

from warmstart_core.store.http import HttpClient
from warmstart_operator.controllers.arrivals import Arrivals
from warmstart_operator.controllers.pod_follower import Followed, PodFollower
from warmstart_operator.kube.client import Cluster
from warmstart_operator.manifests.children import SERVE
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import ready_since, vllm_started
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start

_PATIENCE_SECONDS = 3600  # as long as the agent tries to send its report


class StartReports(PodFollower):
    def __init__(
        self, cluster: Cluster, client: HttpClient, may_work: Callable[[], bool], arrivals: Arrivals
    ) -> None:
        super().__init__(cluster, client, may_work)
        self._arrivals, self._began = arrivals, int(time.time())

    def note(self, pod: Object, is_gone: bool) -> None:
        """For any child."""
        if pod["kind"] == "Pod":
            role = pod["metadata"].get("labels", {}).get(names.ROLE_LABEL)
            super().note(pod, is_gone or role != SERVE)

    def _look(self, known: Followed, pod: Object) -> int | None:
        ready = ready_since(pod)
        is_over = ready and (ready < self._began or time.time() - ready > _PATIENCE_SECONDS)
        return None if is_over else vllm_started(pod)

    def _take(self, pod: Object, start: Start) -> None:
        metadata = pod["metadata"]
        self._arrivals.add(
            (metadata["namespace"], metadata["annotations"][names.OWNER_ANNOTATION]), start
        )
