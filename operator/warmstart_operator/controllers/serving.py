"""The serving step of a reconcile: make the Deployment and what goes with it, or put them back."""

from warmstart_core.util.digests import digest
from warmstart_operator.kube.owned import OwnedObjects, stale_marks
from warmstart_operator.manifests import children
from warmstart_operator.manifests.merge import merged
from warmstart_operator.model.spec import Object
from warmstart_operator.model.state import Serving


def keep_service(owned: OwnedObjects, live: Object | None) -> None:
    wanted = children.service(owned.resource)
    if live is None:
        owned.create(wanted)
    elif not wanted["spec"].items() <= live["spec"].items() or stale_marks(live, wanted):
        owned.replace(live, wanted | {"spec": live["spec"] | wanted["spec"]})


def keep_budget(owned: OwnedObjects, had_one: bool) -> bool:
    """Whether there is one now."""
    resource = owned.resource
    if not resource.spec.budget:
        if had_one:
            owned.delete("PodDisruptionBudget", resource.child_name)
        return False
    wanted = children.disruption_budget(resource)
    if (live := owned.get("PodDisruptionBudget", resource.child_name)) is None:
        owned.create(wanted)
    elif live["spec"] != wanted["spec"] or stale_marks(live, wanted):
        owned.replace(live, wanted)
    return True


def what_is_undone(live: Object | None, before: Serving | None, is_paused: bool) -> str | None:
    """An edit of the Deployment that will not last, and what to do instead."""
    if not (live and before and before.seen):
        return None
    if bool(live["spec"].get("paused")) not in (before.was_paused, is_paused):
        return "pausing or resuming the Deployment was undone: set spec.paused of this resource"
    if before.seen != _pod_of(live):
        return (
            "a change of the Deployment's pods, as by `kubectl rollout undo`, was undone: change "
            "this resource instead. Going back to one of its last three specs needs no prewarm"
        )
    return None


def keep_deployment(
    owned: OwnedObjects, live: Object | None, serving: Serving, before: Serving | None
) -> Object:
    """Writes only if what we want, or what is there, has changed since the last write."""
    template = serving.template
    if live:
        template = merged({"metadata": {"annotations": _foreign(live, before)}}, template)
    wanted = children.deployment(owned.resource, template)
    if live is None:
        live = owned.create(wanted)
    elif serving.settled != _pair(wanted, live) or stale_marks(live, wanted):
        live = owned.replace(live, wanted)
    serving.settled, serving.seen = _pair(wanted, live), _pod_of(live)
    serving.was_paused = owned.resource.spec.is_paused
    return live


def _foreign(live: Object, before: Serving | None) -> dict[str, str]:
    """`kubectl rollout restart` works by a pod annotation; taking it back would restart again."""
    ours = before.template["metadata"].get("annotations", {}) if before else {}
    present = live["spec"]["template"]["metadata"].get("annotations", {})
    return {name: value for name, value in present.items() if name not in ours}


def _pod_of(live: Object) -> str:
    return digest(live["spec"]["template"]["spec"])[:16]


def _pair(wanted: Object, live: Object) -> str:
    return digest([wanted["spec"], live["spec"]])[:16]
