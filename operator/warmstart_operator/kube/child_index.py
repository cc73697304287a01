"""The names of each resource's Jobs and pods, as kopf indexes them from the watches.

Listing by label reads a whole namespace, so its cost would grow with the square of the number of
resources. These names are only hints: a reconcile reads each object afresh.
"""

from collections.abc import Iterable, Mapping

from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.spec import Object

JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"
# Groups. A Job's pods are also grouped by its UID.
JOBS, TROUBLED_PODS, ENDED_PODS = "jobs", "troubled", "ended"

Group = tuple[Key, str]  # of one resource
ChildIndex = dict[str, Mapping[Group, Iterable[str]]]  # kopf's index for each namespace


def indexed(child: Object) -> dict[Group, str]:
    """Empty to drop it from the index: for None, kopf would keep what it had."""
    metadata = child["metadata"]
    labels, groups = metadata.get("labels", {}), [_group(child)]
    if JOB_UID_LABEL in labels and pod_status.has_ended(child) and names.ENDED_LABEL not in labels:
        groups.append(ENDED_PODS)
    owner = metadata.get("annotations", {}).get(names.OWNER_ANNOTATION)
    place = (metadata["namespace"], owner)
    return {(place, group): metadata["name"] for group in groups if owner and group}


def _group(child: Object) -> str | None:
    if child["kind"] == "Job":
        return JOBS
    if pod_status.was_disrupted(child) and not pod_status.evicted_by_node(child):
        return None
    if job := child["metadata"].get("labels", {}).get(JOB_UID_LABEL):
        return str(job)
    troubles = (pod_status.unschedulable, pod_status.cannot_start, pod_status.last_crash)
    return TROUBLED_PODS if any(trouble(child) for trouble in troubles) else None
