"""The names of each resource's Jobs and pods, as kopf indexes them from the watches.

Listing by label reads a whole namespace, so its cost would grow with the square of the number of
resources. These names are only hints: a reconcile reads each object afresh.
"""

from collections.abc import Iterable, Mapping

from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.resource import Object

JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"
JOBS, TROUBLED_PODS = "jobs", "troubled"  # groups; a Job's pods are grouped by its UID

Group = tuple[Key, str]  # of one resource
ChildIndex = dict[str, Mapping[Group, Iterable[str]]]  # kopf's index for each namespace


def indexed(child: Object) -> dict[Group, str]:
    """Empty to drop it from the index: for None, kopf would keep what it had."""
    metadata, group = child["metadata"], _group(child)
    owner = metadata.get("annotations", {}).get(names.OWNER_ANNOTATION)
    return {((metadata["namespace"], owner), group): metadata["name"]} if owner and group else {}


def _group(child: Object) -> str | None:
    if child["kind"] == "Job":
        return JOBS
    if pod_status.was_disrupted(child):
        return None
    if job := child["metadata"].get("labels", {}).get(JOB_UID_LABEL):
        return str(job)
    troubles = (pod_status.unschedulable, pod_status.cannot_start, pod_status.last_crash)
    return TROUBLED_PODS if any(trouble(child) for trouble in troubles) else None
