"""One resource's children in the cluster. Nothing here touches an object that it does not own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from warmstart_operator.kube.child_index import JOB_UID_LABEL, JOBS, TROUBLED_PODS, ChildIndex
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model import names
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object


class RefusedError(Exception):
    """A child cannot be made until someone acts."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class OwnedObjects:
    def __init__(self, cluster: Cluster, child_index: ChildIndex, resource: Resource) -> None:
        self._cluster, self._child_index, self.resource = cluster, child_index, resource
        self._namespace = resource.namespace
        self._owner = (resource.namespace, resource.owner)

    def get(self, kind: str, name: str) -> Object | None:
        found = self._cluster.get(kind, self._namespace, name)
        if found and not self.resource.owns(found) and self.resource.has_lost(found):
            with _refusals(found):
                if self.resource.has_outlived(found):  # it may well serve another model
                    self._cluster.delete(found)
                    return None
                return self._cluster.set(
                    found, {"/metadata/ownerReferences": [self.resource.as_owner]}
                )
        if found and not self.resource.owns(found):
            remedy = "delete it, or use another name"
            message = f"{kind} {name} exists and is not this resource's: {remedy}"
            raise RefusedError("NameConflict", message)
        return found

    def create(self, child: Object) -> Object:
        with _refusals(child):
            return self._cluster.create(child)

    def replace(self, live: Object, wanted: Object) -> Object:
        """The whole spec, so that what an edit added goes too. Others' labels stay."""
        changes = {"/spec": wanted["spec"]}
        changes |= {f"/metadata/{marks}": new for marks, new in stale_marks(live, wanted).items()}
        with _refusals(wanted):
            return self._cluster.set(live, changes)

    def delete(self, kind: str, name: str) -> None:
        found = self._cluster.get(kind, self._namespace, name)
        if found and (self.resource.owns(found) or self.resource.has_lost(found)):
            self._cluster.delete(found)

    def job_names(self) -> set[str]:
        return self._indexed(JOBS)

    def indexed_pods(self, group: str = TROUBLED_PODS, most: int = 5) -> list[Object]:
        """A watch that had to start afresh leaves the names of deleted pods in the index."""
        names = sorted(self._indexed(group))
        found = (self._cluster.get("Pod", self._namespace, name) for name in names)
        return list(islice(filter(None, found), most))

    def _indexed(self, group: str) -> set[str]:
        return set(self._child_index.get(self._namespace, {}).get((self._owner, group), ()))

    def pods_of(self, job: Object) -> list[Object]:
        selector = f"{JOB_UID_LABEL}={job['metadata']['uid']}"
        return list(self._cluster.find("Pod", self._namespace, label_selector=selector))

    def serving_nodes(self, role: str) -> list[str]:
        selector = ",".join(map("=".join, self.resource.selector(role).items()))
        pods = self._cluster.find("Pod", self._namespace, label_selector=selector)
        return sorted({pod["spec"].get("nodeName") for pod in pods} - {None})

    def unlabel(self, pod: Object, keys: set[str]) -> bool:
        """Whether Kubernetes allowed it."""
        try:
            self._cluster.annotate(pod, dict.fromkeys(keys) | {names.ENDED_LABEL: "true"}, "labels")
        except ApiError as error:
            return error.status == 404
        return True

    def events(self, subject: Object) -> list[Object]:
        selector = f"involvedObject.uid={subject['metadata']['uid']}"
        return list(self._cluster.find("Event", self._namespace, field_selector=selector))


def stale_marks(live: Object, wanted: Object) -> dict[str, Object]:
    """Its labels or annotations as they should be, where they are not. Others' stay."""
    noted = live["metadata"].get("annotations", {}).get(names.COMMON_ANNOTATION, "")
    ours: Object = {}
    with suppress(ValueError, TypeError):
        ours = dict(json.loads(noted))
    stale = {}
    for marks in ("labels", "annotations"):
        present, dropped = (
            live["metadata"].get(marks, {}),
            (*ours.get(marks, ()), names.COMMON_ANNOTATION),
        )
        kept = {key: value for key, value in present.items() if key not in dropped}
        if (both := kept | wanted["metadata"][marks]) != present:
            stale[marks] = both
    return stale


@contextmanager
def _refusals(child: Object) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        reason = "Forbidden" if error.status == 403 else "InvalidSpec"
        what = f"{child['kind']} {child['metadata']['name']}"
        # A patch that does not fit the schema is quoted whole; the cause comes last.
        raise RefusedError(reason, f"Kubernetes refused {what}: {str(error)[-1000:]}") from None
