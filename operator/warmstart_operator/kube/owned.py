"""One resource's children in the cluster. Nothing here touches an object that it does not own."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from warmstart_operator.kube.child_index import JOB_UID_LABEL, JOBS, TROUBLED_PODS, ChildIndex
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model.resource import Object, Resource


class RefusedError(Exception):
    """A child cannot be made until someone acts."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class OwnedObjects:
    def __init__(self, cluster: Cluster, child_index: ChildIndex, resource: Resource) -> None:
        self._cluster, self._child_index, self.resource = cluster, child_index, resource
        self._namespace = resource.namespace
        self._owner = (resource.namespace, resource.name)

    def get(self, kind: str, name: str) -> Object | None:
        found = self._cluster.get(kind, self._namespace, name)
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
        for marks in ("labels", "annotations"):
            present = live["metadata"].get(marks, {})
            if (both := present | wanted["metadata"][marks]) != present:
                changes[f"/metadata/{marks}"] = both
        with _refusals(wanted):
            return self._cluster.set(live, changes)

    def delete(self, kind: str, name: str) -> None:
        found = self._cluster.get(kind, self._namespace, name)
        if found and self.resource.owns(found):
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

    def newest_warning(self, subject: Object) -> str:
        selector = f"involvedObject.uid={subject['metadata']['uid']},type=Warning"
        events = self._cluster.find("Event", self._namespace, field_selector=selector)
        newest: Object = max(events, key=lambda e: e.get("lastTimestamp") or "", default={})
        return str(newest.get("message", ""))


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
