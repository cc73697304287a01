"""The serving step of a reconcile: make the Deployment and the Service, or put them back."""

from warmstart_core.util.digests import digest
from warmstart_operator.build import children
from warmstart_operator.build.merge import merged
from warmstart_operator.kube.owned import OwnedObjects
from warmstart_operator.model.resource import Object
from warmstart_operator.model.state import Serving


def keep_service(owned: OwnedObjects, live: Object | None) -> None:
    wanted = children.service(owned.resource)
    if live is None:
        owned.create(wanted)
    elif not wanted["spec"].items() <= live["spec"].items() or _lacks_marks(live, wanted):
        owned.replace(live, wanted | {"spec": live["spec"] | wanted["spec"]})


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
    elif serving.settled != _pair(wanted, live) or _lacks_marks(live, wanted):
        live = owned.replace(live, wanted)
    serving.settled = _pair(wanted, live)
    return live


def _foreign(live: Object, before: Serving | None) -> dict[str, str]:
    """`kubectl rollout restart` works by a pod annotation; taking it back would restart again."""
    ours = before.template["metadata"].get("annotations", {}) if before else {}
    present = live["spec"]["template"]["metadata"].get("annotations", {})
    return {name: value for name, value in present.items() if name not in ours}


def _pair(wanted: Object, live: Object) -> str:
    return digest([wanted["spec"], live["spec"]])[:16]


def _lacks_marks(live: Object, wanted: Object) -> bool:
    return any(
        not wanted["metadata"][marks].items() <= live["metadata"].get(marks, {}).items()
        for marks in ("labels", "annotations")
    )
