"""What prewarms cost: the GPU-seconds of their pods, whoever made the Job and however it ended."""

import time
from collections.abc import Callable

from warmstart_operator.kube.work_queue import Key
from warmstart_operator.manifests.children import PREWARM
from warmstart_operator.model import names
from warmstart_operator.model.pod_phases import moment
from warmstart_operator.model.pod_status import gpus_of, has_ended
from warmstart_operator.model.spec import Object


class Spending:
    def __init__(self, count: Callable[[Key, float], None], is_ours: Callable[[], bool]) -> None:
        self._count, self._is_ours, self._began = count, is_ours, time.time()
        self._counted: set[str] = set()

    def note(self, pod: Object, is_gone: bool) -> None:
        """For any object. A pod holds its GPUs from when a node takes it."""
        metadata, status = pod["metadata"], pod.get("status", {})
        annotations, labels = metadata.get("annotations", {}), metadata.get("labels", {})
        is_prewarm = labels.get(names.ROLE_LABEL) == PREWARM or names.FOR_ANNOTATION in annotations
        if pod["kind"] != "Pod" or not is_prewarm or "startTime" not in status:
            return
        if (is_gone or has_ended(pod)) and metadata["uid"] not in self._counted:
            ends = (
                one["state"].get("terminated", {}).get("finishedAt")
                for one in status.get("containerStatuses", ())
            )
            end = max(map(moment, filter(None, ends)), default=time.time())
            owner = annotations.get(names.OWNER_ANNOTATION) or annotations.get(names.FOR_ANNOTATION)
            if owner and end >= int(self._began) and self._is_ours():
                seconds = max(end - moment(status["startTime"]), 0)
                self._count((metadata["namespace"], owner), seconds * gpus_of(pod["spec"]))
            self._counted.add(metadata["uid"])
        if is_gone:
            self._counted.discard(metadata["uid"])
