"""Pure builders of a resource's Jobs, Deployment and Service."""

from warmstart_operator.build.merge import merged
from warmstart_operator.build.pod import STARTUP_SECONDS, pod_template
from warmstart_operator.model import names
from warmstart_operator.model.resource import Object, Resource, prewarm_seconds
from warmstart_operator.model.spec_digests import ONLY_FOR_SERVING
from warmstart_operator.model.state import Revision

SERVE, PREWARM = "serve", "prewarm"


def job(resource: Resource, revision: Revision, pool: Object, name: str) -> Object:
    template = pod_template(resource, revision, PREWARM, "prewarm")
    placement = {field: pool[field] for field in ("nodeSelector", "tolerations") if field in pool}
    pod = merged(template["spec"], placement)
    vllm, *sidecars = pod["containers"]
    pod |= {
        "containers": [{k: v for k, v in vllm.items() if k not in ONLY_FOR_SERVING}],
        # Kubernetes stops sidecars of this kind once vLLM has ended.
        "initContainers": [
            *pod["initContainers"],
            *(sidecar | {"restartPolicy": "Always"} for sidecar in sidecars),
        ],
        "restartPolicy": "Never",
        # Nothing sets this, so not even a user's own Service sends the pod requests.
        "readinessGates": [{"conditionType": f"{names.GROUP}/serves"}],
        # The pod's limit, not the Job's: waiting for a GPU does not count, and the log is kept.
        "activeDeadlineSeconds": prewarm_seconds(resource.spec, "timeoutSeconds"),
    }
    labels = resource.selector(PREWARM) | {names.POOL_LABEL: pool["name"]}
    return _child(resource, "batch/v1", "Job", name, labels) | {
        "spec": {
            "backoffLimit": 0,
            "podFailurePolicy": {
                "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
            },
            "template": {"metadata": merged(template["metadata"], {"labels": labels}), "spec": pod},
        }
    }


def serving_template(resource: Resource, revision: Revision) -> Object:
    return pod_template(resource, revision, SERVE, "run")


def deployment(resource: Resource, template: Object) -> Object:
    replicas, selector = resource.spec["replicas"], resource.selector(SERVE)
    # On a full cluster a surge pod waits for ever, so surge only to avoid an outage.
    surge = 0 if replicas > 1 else 1
    rolling = {"maxSurge": surge, "maxUnavailable": 1 - surge}
    return _child(resource, "apps/v1", "Deployment", resource.child_name, selector) | {
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            "strategy": resource.spec.get("strategy")
            or {"type": "RollingUpdate", "rollingUpdate": rolling},
            "progressDeadlineSeconds": STARTUP_SECONDS,
            "template": template,
        }
    }


def service(resource: Resource) -> Object:
    selector = resource.selector(SERVE)
    port = {"name": "http", "port": names.PORT, "targetPort": names.PORT, "protocol": "TCP"}
    return _child(resource, "v1", "Service", resource.child_name, selector) | {
        "spec": {"type": "ClusterIP", "selector": selector, "ports": [port]}
    }


def _child(
    resource: Resource, api_version: str, kind: str, name: str, labels: dict[str, str]
) -> Object:
    owner = {
        "apiVersion": f"{names.GROUP}/{names.VERSION}",
        "kind": names.KIND,
        "name": resource.name,
        "uid": resource.uid,
        "controller": True,
    }
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "name": name,
            "namespace": resource.namespace,
            "labels": labels | {names.MANAGED_BY_LABEL: names.MANAGER},
            "annotations": {names.OWNER_ANNOTATION: resource.name},
            "ownerReferences": [owner],
        },
    }
