"""Whether a node is on its way for a pod, as the autoscalers' events tell."""

from warmstart_operator.model.pod_phases import moment
from warmstart_operator.model.spec import Object

_COMING = ("TriggeredScaleUp", "Nominated")  # the Cluster Autoscaler's, and Karpenter's
_GIVEN_UP = ("NotTriggerScaleUp", "FailedScaleUp")
_NODE_SECONDS = 1200  # the Cluster Autoscaler itself gives a node 15 minutes
_LONGEST_SECONDS = 3600  # one that keeps trying a zone with no GPUs must not hold a rollout


def node_is_coming(events: list[Object], now: float, overdue: float) -> bool:
    news = [
        (_time(one), one["reason"]) for one in events if one.get("reason") in _COMING + _GIVEN_UP
    ]
    at, reason = max(news, default=(0, ""))
    return reason in _COMING and now - at < _NODE_SECONDS and overdue < _LONGEST_SECONDS


def _time(event: Object) -> int:
    return moment(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
