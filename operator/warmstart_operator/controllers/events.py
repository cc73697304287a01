"""Kubernetes events, for a condition's transitions and for starts that were no hit."""

import logging
from datetime import UTC, datetime

from warmstart_core.formats.report import Outcome, Report
from warmstart_core.util.errors import Reason
from warmstart_core.util.text import printable
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.manifests.status import Condition
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object

_log = logging.getLogger(__name__)


def announce(cluster: Cluster, resource: Resource, conditions: dict[str, Condition]) -> None:
    changed = {
        conditions[kind].reason: conditions[kind]
        for kind in ("Prewarmed", "Progressing")  # Ready only repeats the second
        if kind in conditions
        if pod_status.condition(resource.body, kind).get("reason") != conditions[kind].reason
    }
    for condition in changed.values():
        _record(cluster, resource.body, condition)


def announce_miss(cluster: Cluster, about: Object, pod: str, report: Report) -> None:
    if report.outcome is not Outcome.HIT and report.reason != Reason.DISABLED:
        warn(cluster, about, "CacheMiss", f"pod {pod}: {report}")


def note(cluster: Cluster, about: Object, reason: str, message: str) -> None:
    _record(cluster, about, Condition(True, reason, message))


def warn(cluster: Cluster, about: Object, reason: str, message: str) -> None:
    _record(cluster, about, Condition(False, reason, printable(message), is_trouble=True))


def _record(cluster: Cluster, about: Object, what: Condition) -> None:
    metadata = about["metadata"]
    _log.info("%s/%s: %s: %s", metadata["namespace"], metadata["name"], what.reason, what.message)
    try:
        cluster.create(_event(about, what, datetime.now(UTC).isoformat(timespec="seconds")))
    except ApiError as error:
        _log.warning("could not record an event: %s", error)


def _event(about: Object, condition: Condition, now: str) -> Object:
    place = {field: about["metadata"][field] for field in ("namespace", "name", "uid")}
    prefix = f"{names.child_name(place['name'])}-"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": place["namespace"], "generateName": prefix},
        "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **place},
        "type": "Warning" if condition.is_trouble else "Normal",
        "reason": condition.reason,
        "message": condition.message[:1024],
        "source": {"component": names.MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
