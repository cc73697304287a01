"""Kubernetes events, for a condition's transitions and for starts that were no hit."""

import logging
from datetime import datetime

from warmstart_core.formats.report import Outcome
from warmstart_core.util.errors import Reason
from warmstart_core.util.text import printable
from warmstart_operator.build.status import Condition
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.resource import Object, Resource
from warmstart_operator.model.starts import Start

_log = logging.getLogger(__name__)


def announce(
    cluster: Cluster, resource: Resource, conditions: dict[str, Condition], now: datetime
) -> None:
    changed = {
        conditions[kind].reason: conditions[kind]
        for kind in ("Prewarmed", "Progressing")  # Ready only repeats the second
        if pod_status.condition(resource.body, kind).get("reason") != conditions[kind].reason
    }
    for condition in changed.values():
        _record(cluster, resource, condition, now)


def announce_miss(cluster: Cluster, resource: Resource, start: Start, now: datetime) -> None:
    if start.report.outcome is not Outcome.HIT and start.report.reason != Reason.DISABLED:
        message = printable(f"pod {start.pod}: {start.report}")
        _record(cluster, resource, Condition(False, "CacheMiss", message, is_trouble=True), now)


def _record(cluster: Cluster, resource: Resource, what: Condition, now: datetime) -> None:
    _log.info("%s/%s: %s: %s", resource.namespace, resource.name, what.reason, what.message)
    try:
        cluster.create(_event(resource, what, now.isoformat(timespec="seconds")))
    except ApiError as error:
        _log.warning("could not record an event: %s", error)


def _event(resource: Resource, condition: Condition, now: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": resource.namespace, "generateName": f"{resource.child_name}-"},
        "involvedObject": {
            "apiVersion": resource.body["apiVersion"],
            "kind": names.KIND,
            "namespace": resource.namespace,
            "name": resource.name,
            "uid": resource.uid,
        },
        "type": "Warning" if condition.is_trouble else "Normal",
        "reason": condition.reason,
        "message": condition.message[:1024],
        "source": {"component": names.MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
