"""Turning a replica's pod into a prewarm's. The operator's Jobs and `warmstart job` share this."""

from warmstart_operator.manifests.merge import merged
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object, Pool, Spec
from warmstart_operator.model.spec_digests import ONLY_FOR_SERVING

_FOR_REPLICAS = ("affinity", "topologySpreadConstraints", "hostname", "subdomain")
_NEEDED_LABELS = (names.MANAGED_BY_LABEL, names.ROLE_LABEL, names.POOL_LABEL, names.INJECT_LABEL)


def in_pool(replica: Object, spec: Spec, pool: Pool) -> Object:
    """A resource's pod template, with what its spec says of that pool's Job."""
    common = merged({"metadata": {"labels": spec.common_labels}}, unspread(replica))
    return dict(merged(merged(common, spec.prewarm.template), {"spec": pool.placement}))


def unspread(template: Object) -> Object:
    """Those rules are for replicas, and would keep the Job off nodes that have a free GPU."""
    pod = {name: value for name, value in template["spec"].items() if name not in _FOR_REPLICAS}
    kept = {k: v for k, v in template["spec"].get("affinity", {}).items() if k != "podAntiAffinity"}
    return template | {"spec": pod | ({"affinity": kept} if kept else {})}


def job_spec(metadata: Object, pod: Object, vllm_name: str) -> Object:
    idle = {
        one["name"]: {field: one[field] for field in one if field not in ONLY_FOR_SERVING}
        for one in pod["containers"]
    }
    vllm = idle.pop(vllm_name)
    # Kubernetes stops sidecars of this kind once vLLM has ended.
    sidecars = [one | {"restartPolicy": "Always"} for one in idle.values()]
    changes = {
        "containers": [vllm],
        "initContainers": [*pod.get("initContainers", ()), *sidecars],
        "restartPolicy": "Never",
        # Nothing sets this, so not even a user's own Service sends the pod requests.
        "readinessGates": [{"conditionType": f"{names.GROUP}/serves"}],
    }
    disruption = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    return {
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [disruption]},
        "template": {"metadata": metadata, "spec": pod | changes},
    }


def unrepelled(labels: Object, *replicas: Object) -> Object:
    """A replica's anti-affinity works both ways: it keeps any pod with certain labels away."""
    rules = (one.get("spec", {}).get("affinity", {}).get("podAntiAffinity", {}) for one in replicas)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    selectors = (term.get("labelSelector") or {} for one in rules for term in one.get(required, ()))
    keys = {key for selector in selectors for key in selected_by(selector)}
    return {key: labels[key] for key in labels if key not in keys or key in _NEEDED_LABELS}


def selected_by(selector: Object) -> set[str]:
    expressions = selector.get("matchExpressions", ())
    return {*selector.get("matchLabels", ()), *(rule["key"] for rule in expressions)}
