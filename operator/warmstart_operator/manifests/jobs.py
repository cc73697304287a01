"""Pure builders of a resource's Jobs: to prewarm each pool, copy weights, and pull a new image."""

from warmstart_operator.manifests import workload_job
from warmstart_operator.manifests.agent import RESTRICTED
from warmstart_operator.manifests.children import PREWARM, child
from warmstart_operator.manifests.job_pod import in_pool, job_spec, unrepelled
from warmstart_operator.manifests.merge import merged
from warmstart_operator.manifests.pod import pod_template
from warmstart_operator.manifests.weights import copying_pod
from warmstart_operator.manifests.workload_job import Wishes
from warmstart_operator.model import names
from warmstart_operator.model.pod_status import vllm_container
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object, Pool
from warmstart_operator.model.state import Revision
from warmstart_operator.model.workload import Workload

PULL, WEIGHTS = "pull", "weights"

_HOSTNAME = "kubernetes.io/hostname"
_FOR_A_PULL = ("imagePullSecrets", "serviceAccountName", "securityContext", "tolerations")


def job(
    resource: Resource, revision: Revision, pool: Pool, name: str, serving: Object | None = None
) -> Object:
    """`serving` is the template of the pods that are there, if there are any."""
    if isinstance(resource, Workload):
        return _of_a_workload(resource, revision, pool, name)
    replica = pod_template(resource, revision, PREWARM, "prewarm")
    template = in_pool(replica, resource.spec, pool)
    labels = resource.selector(PREWARM) | {names.POOL_LABEL: pool.name}
    metadata = _pod_metadata(resource, template["metadata"], labels, replica, serving or {})
    # The pod's limit, not the Job's: waiting for a GPU does not count, and the log is kept.
    pod = template["spec"] | {"activeDeadlineSeconds": resource.spec.prewarm.timeout_seconds}
    is_awaited = serving is None and resource.spec.replicas  # by users, and a pod is next
    has_own_class = "priorityClassName" in resource.spec.prewarm.template.get("spec", {})
    if not (has_own_class or (is_awaited and "priorityClassName" in pod)):
        pod = _giving_way(resource, pod)
    spec = job_spec(metadata, pod, names.CONTAINER)
    if is_awaited:
        (vllm,) = spec["template"]["spec"]["containers"]
        vllm["env"] = [{"name": "WARMSTART_LEAVE_CHECK", "value": "true"}, *vllm["env"]]
    return _job(resource, name, labels, spec)


def hook_pods(resource: Resource) -> list[Object]:
    """For each pool, as `warmstart job` would make it. Raises CommandError."""
    source = resource.source if isinstance(resource, Workload) else resource.body
    made = (
        workload_job.jobs(source, Wishes(None, None, None, resource.settings.vllm_image))
        if source
        else []
    )
    return [one["spec"]["template"]["spec"] for one in made]


def _of_a_workload(workload: Workload, revision: Revision, pool: Pool, name: str) -> Object:
    assert workload.source
    source = workload.source | {"spec": workload.source["spec"] | {"template": workload.template}}
    (made,) = workload_job.jobs(source, Wishes(names.CONTAINER, None, None, ""))
    template, labels = made["spec"]["template"], workload.selector(PREWARM)
    holder = {"name": names.HOLDER_VARIABLE, "value": revision.holder(workload.uid)}
    own = {
        "containers": [{"name": names.CONTAINER, "env": [holder]}],
        "activeDeadlineSeconds": workload.spec.prewarm.timeout_seconds,
    }
    pod = _giving_way(workload, merged(template["spec"], own | pool.placement))
    metadata = _pod_metadata(workload, template["metadata"], labels, workload.template)
    failure = {"podFailurePolicy": made["spec"]["podFailurePolicy"]}
    return _job(workload, name, labels, failure | {"template": {"metadata": metadata, "spec": pod}})


def _giving_way(resource: Resource, pod: Object) -> Object:
    if not (name := resource.settings.prewarm_priority_class):
        return pod
    others = {field: pod[field] for field in pod if field not in ("priority", "preemptionPolicy")}
    return others | {"priorityClassName": name}


def weights_job(
    resource: Resource, revision: Revision, name: str, serving: Object | None
) -> Object:
    spec = job(resource, revision, Pool(WEIGHTS), name, serving)["spec"]
    labels, metadata = resource.selector(WEIGHTS), spec["template"]["metadata"]
    others = {key: value for key, value in metadata["labels"].items() if key != names.POOL_LABEL}
    template = {
        "metadata": metadata | {"labels": others | {names.ROLE_LABEL: WEIGHTS}},
        "spec": copying_pod(spec["template"]["spec"], revision.images["agent"]),
    }
    return _job(resource, name, labels, spec | {"template": template})


def pull_job(resource: Resource, name: str, new: Object, nodes: list[str]) -> Object:
    """An idle pod on each node. They stay, so that each keeps the others off its node."""
    labels, amounts = resource.selector(PULL), {"cpu": "10m", "memory": "32Mi"}
    vllm = vllm_container(new["spec"])
    container = {
        "name": PULL,
        "image": vllm["image"],
        "command": ["sleep", "infinity"],
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": vllm.get("securityContext", RESTRICTED),
    }
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [one]}]}
        for one in nodes
    ]
    apart = {"labelSelector": {"matchLabels": {names.PULL_LABEL: name}}, "topologyKey": _HOSTNAME}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    pod = {field: new["spec"][field] for field in _FOR_A_PULL if field in new["spec"]} | {
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "affinity": {
            "nodeAffinity": {required: {"nodeSelectorTerms": terms}},
            "podAntiAffinity": {required: [apart]},
        },
    }
    own = resource.spec.prewarm.template.get("metadata", {})
    metadata = _pod_metadata(resource, own, labels | {names.PULL_LABEL: name}, new)
    spec = {"parallelism": len(nodes), "template": {"metadata": metadata, "spec": pod}}
    return _job(resource, name, labels, spec)


def _job(resource: Resource, name: str, labels: dict[str, str], spec: Object) -> Object:
    """The labels of `prewarm.template` are the Job's too, which is where a queue looks."""
    theirs = resource.spec.prewarm.template.get("metadata", {}).get("labels", {})
    return child(resource, "batch/v1", "Job", name, theirs | labels) | {
        "spec": {"backoffLimit": 0} | spec
    }


def _pod_metadata(resource: Resource, given: Object, labels: Object, *replicas: Object) -> Object:
    every = resource.spec.common_labels | given.get("labels", {})
    every |= labels | {names.MANAGED_BY_LABEL: names.MANAGER}
    return {
        "labels": unrepelled(every, *replicas),
        "annotations": given.get("annotations", {}) | {names.OWNER_ANNOTATION: resource.owner},
    }
