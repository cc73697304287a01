"""Pure builders of a resource's Deployment, Service and disruption budget."""

import json

from warmstart_operator.manifests.pod import STARTUP_SECONDS, pod_template
from warmstart_operator.model import names
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object
from warmstart_operator.model.state import Revision

SERVE, PREWARM = "serve", "prewarm"


def serving_template(resource: Resource, revision: Revision) -> Object:
    return pod_template(resource, revision, SERVE, "run")


def deployment(resource: Resource, template: Object) -> Object:
    replicas, selector = resource.spec.replicas, resource.selector(SERVE)
    # On a full cluster a surge pod waits for ever, so surge only to avoid an outage.
    surge = 0 if replicas > 1 else 1
    rolling = {"maxSurge": surge, "maxUnavailable": 1 - surge}
    return child(resource, "apps/v1", "Deployment", resource.child_name, selector) | {
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            "strategy": resource.spec.strategy
            or {"type": "RollingUpdate", "rollingUpdate": rolling},
            "progressDeadlineSeconds": STARTUP_SECONDS,
            "template": template,
        }
        | ({"paused": True} if resource.spec.is_paused else {})
    }


def service(resource: Resource) -> Object:
    selector = resource.selector(SERVE)
    port = {"name": "http", "port": names.PORT, "targetPort": names.PORT, "protocol": "TCP"}
    return child(resource, "v1", "Service", resource.child_name, selector) | {
        "spec": {"type": "ClusterIP", "selector": selector, "ports": [port]}
    }


def disruption_budget(resource: Resource) -> Object:
    selector = resource.selector(SERVE)
    # A pod that is not ready serves nobody, and must not hold up a drain.
    ours = {"selector": {"matchLabels": selector}, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return child(resource, "policy/v1", "PodDisruptionBudget", resource.child_name, selector) | {
        "spec": resource.spec.budget | ours
    }


def child(
    resource: Resource, api_version: str, kind: str, name: str, labels: dict[str, str]
) -> Object:
    common = {
        "labels": resource.spec.common_labels,
        "annotations": resource.spec.common_annotations,
    }
    annotations = {names.OWNER_ANNOTATION: resource.owner}
    if keys := {marks: sorted(common[marks]) for marks in common if common[marks]}:
        annotations[names.COMMON_ANNOTATION] = json.dumps(keys, sort_keys=True)
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "name": name,
            "namespace": resource.namespace,
            "labels": common["labels"] | labels | {names.MANAGED_BY_LABEL: names.MANAGER},
            "annotations": common["annotations"] | annotations,
            "ownerReferences": [resource.as_owner],
        },
    }
