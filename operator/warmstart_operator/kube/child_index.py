"""The names of the Jobs and pods that the watches have shown.

Listing by label reads a whole namespace, so its cost would grow with the square of the number of
resources. These names are only hints: a reconcile reads each object afresh.
"""

import threading

from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import pod_status
from warmstart_operator.model.resource import Object

JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"
TROUBLED = "troubled"  # the group of serving pods; a Job's pods are grouped by its UID


class ChildIndex:
    def __init__(self) -> None:
        self._groups: dict[Key, dict[tuple[str, str], str]] = {}
        self._lock = threading.Lock()

    def note(self, owner: Key, child: Object, is_gone: bool) -> None:
        kind, name = child["kind"], child["metadata"]["name"]
        if is_gone or (group := _group(child)) is None:
            self.forget(owner, kind, name)
            return
        with self._lock:
            self._groups.setdefault(owner, {})[kind, name] = group

    def forget(self, owner: Key, kind: str, name: str) -> None:
        with self._lock:
            seen = self._groups.get(owner, {})
            seen.pop((kind, name), None)
            if not seen:
                self._groups.pop(owner, None)

    def names(self, owner: Key, kind: str, group: str = "") -> set[str]:
        with self._lock:
            seen = self._groups.get(owner, {}).items()
            return {name for (of, name), within in seen if (of, within) == (kind, group)}


def _group(child: Object) -> str | None:
    if child["kind"] != "Pod":
        return "" if child["kind"] == "Job" else None
    if pod_status.was_disrupted(child):
        return None
    if job := child["metadata"].get("labels", {}).get(JOB_UID_LABEL):
        return str(job)
    troubled = (
        pod_status.unschedulable(child)
        or pod_status.cannot_start(child)
        or pod_status.last_crash(child)
    )
    return TROUBLED if troubled else None
