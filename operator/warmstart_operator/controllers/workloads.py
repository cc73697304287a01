"""Finding labelled workloads, even at zero replicas: their revisions have the template's labels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import names
from warmstart_operator.model.pod_status import holder_of
from warmstart_operator.model.spec import Object
from warmstart_operator.model.workload import (
    WITH_TEMPLATE,
    comparable,
    holder_for,
    launch_key_of,
    outline,
)

GROUP_KIND = "LeaderWorkerSet"

_GROUP_LABEL = "leaderworkerset.sigs.k8s.io/name"
_WITH_REVISIONS = ("ReplicaSet", "StatefulSet", "DaemonSet")


@dataclass(frozen=True)
class Sighting:
    """Of one revision of a workload."""

    target: Object  # a reference to the workload
    holder: str
    launch_key: str  # see spec_digests.of_launch_key
    outline: Object
    created: str


class Workloads:
    """The watch writes it, and reconciles read it."""

    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._seen: dict[Key, dict[str, Sighting]] = {}  # by the UID of what showed it
        self._owners: dict[str, Key] = {}  # by holder
        self.hooks: dict[Key, Object] = {}  # the annotations of the last pod of `warmstart job`

    def sightings(self, owner: Key) -> list[Sighting]:
        """The oldest first."""
        return sorted(self._seen.get(owner, {}).copy().values(), key=lambda one: one.created)

    def owner_of(self, pod: Object) -> Key | None:
        owner = self._owners.get(holder_of(pod))
        return owner if owner and owner[0] == pod["metadata"]["namespace"] else None

    def note(self, item: Object, is_gone: bool) -> None:
        metadata = item["metadata"]
        annotations = metadata.get("annotations", {})
        if names.WARMS_ANNOTATION in annotations and names.OWNER_ANNOTATION not in annotations:
            owner = (metadata["namespace"], annotations.get(names.FOR_ANNOTATION, ""))
            self.hooks[owner] = {
                "name": metadata["name"],
                "warms": annotations[names.WARMS_ANNOTATION],
            }
            if is_gone:
                del self.hooks[owner]
        elif metadata["labels"].get(names.INJECT_LABEL) == "true":
            with suppress(
                LookupError, TypeError, AttributeError
            ):  # any controller may make revisions
                self._note(item, is_gone)

    def _note(self, item: Object, is_gone: bool) -> None:
        if not (sighting := _sighting(item)):
            return
        metadata, target = item["metadata"], sighting.target
        owner = (metadata["namespace"], names.workload_owner(target["kind"], target["name"]))
        seen = self._seen.setdefault(owner, {})
        is_news = is_gone or item["kind"] != "Pod" or metadata["uid"] not in seen
        seen[metadata["uid"]], self._owners[sighting.holder] = sighting, owner
        if is_gone:
            del seen[metadata["uid"]]
            if all(one.holder != sighting.holder for one in seen.values()):
                del self._owners[sighting.holder]
            if not seen:
                del self._seen[owner]
        if is_news:
            self._wake(owner)


def _sighting(item: Object) -> Sighting | None:
    metadata, kind = item["metadata"], item["kind"]
    owners = (one for one in metadata.get("ownerReferences", ()) if one.get("controller"))
    itself = {"apiVersion": "apps/v1", "kind": kind} | metadata
    target = next(owners, itself if kind == "ReplicaSet" else None)
    is_ours = metadata["labels"].get(names.MANAGED_BY_LABEL) == names.MANAGER
    if not target or is_ours or (kind == "Pod" and target["kind"] in _WITH_REVISIONS):
        return None
    if kind == "Pod":
        template, holder = item, holder_of(item)
    elif kind == "ReplicaSet":
        template = item["spec"]["template"]
        holder = holder_for(metadata["namespace"], [metadata["uid"]], None)
    else:
        template = item["data"]["spec"]["template"]
        revision = metadata["labels"].get("controller-revision-hash", metadata["name"])
        holder = holder_for(metadata["namespace"], [target["uid"]], revision)
    if group := metadata["labels"].get(_GROUP_LABEL):  # its reconcile finds the UID
        target = {
            "apiVersion": "leaderworkerset.x-k8s.io/v1",
            "kind": GROUP_KIND,
            "name": group,
            "uid": "",
        }
    reference = {field: target[field] for field in ("apiVersion", "kind", "name", "uid")}
    known = comparable(template) if has_template(reference) else outline(template)
    described = (launch_key_of(known), outline(template), metadata["creationTimestamp"])
    return Sighting(reference, holder, *described) if holder else None


def has_template(target: Object) -> bool:
    return target["kind"] in WITH_TEMPLATE and target["apiVersion"] == "apps/v1"
