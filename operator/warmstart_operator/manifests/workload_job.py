"""The prewarm Job for a workload of the user's: its own pod, with the label `prewarm`."""

import json
import re
from dataclasses import dataclass, replace

from warmstart_core.util.errors import CommandError
from warmstart_operator.manifests.agent import ROOT
from warmstart_operator.manifests.job_pod import (
    in_pool,
    job_spec,
    selected_by,
    unrepelled,
    unspread,
)
from warmstart_operator.manifests.merge import merged
from warmstart_operator.manifests.pod import STARTUP_SECONDS, plain_pod
from warmstart_operator.manifests.weights import with_weights
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object, Spec
from warmstart_operator.model.workload import annotated_container, vllm_container_in

HOOKS = {
    "argocd": {
        "argocd.argoproj.io/hook": "PreSync",
        "argocd.argoproj.io/hook-delete-policy": "BeforeHookCreation",
    },
    "helm": {
        "helm.sh/hook": "pre-install,pre-upgrade",
        "helm.sh/hook-delete-policy": "before-hook-creation",
    },
}

_DEFAULT_SECONDS = 3 * STARTUP_SECONDS  # a prewarm may start vLLM three times
_KEPT_SECONDS = 86400
# A mesh's usual sidecar would keep the Job from ending.
_MESHES = {
    "sidecar.istio.io/nativeSidecar": "true",
    "config.alpha.linkerd.io/proxy-enable-native-sidecar": "true",
}
_SEVERAL_NODES = re.compile(r"--(nnodes|headless|data.parallel.(address|start.rank))\b")
# For an image's own entry point, which the webhook cannot put under the agent.
_NOT_FAILED = f"! test -e {ROOT}/failed || {{ echo the prewarm failed: see the log; exit 1; }}"
_WAS_INJECTED = 'test -n "$INJECTED" || { echo "the webhook did not add the agent"; exit 1; }'


@dataclass(frozen=True)
class Wishes:
    container: str | None
    hook: str | None
    seconds: int | None
    vllm_image: str


def has_pod_template(item: Object) -> bool:
    template = (item.get("spec") or {}).get("template") or {}
    is_pod = isinstance(template, dict) and "containers" in (template.get("spec") or {})
    return item.get("kind") == names.KIND or is_pod


def jobs(workload: Object, wishes: Wishes) -> list[Object]:
    if workload["kind"] != names.KIND:
        spec = workload["spec"]
        replica = merged(spec["template"], {"spec": {"volumes": _claimed(spec)}})
        return [_job(workload, replica, unspread(replica), "default", wishes)]
    own = Spec.of(workload["spec"])
    image = own.image or workload.get("status", {}).get("images", {}).get("vllm")
    pod = plain_pod(own, image or wishes.vllm_image)
    replica = merged({"spec": with_weights(pod, own, [])}, own.template)
    others = [one for one in replica["spec"].get("initContainers", ()) if "image" in one]
    replica["spec"]["initContainers"] = others  # the template may adjust the operator's own
    seconds = wishes.seconds or own.prewarm.timeout_seconds
    wishes = replace(wishes, container=names.CONTAINER, seconds=seconds)
    pools = own.prewarm.pools
    return [_job(workload, replica, in_pool(replica, own, one), one.name, wishes) for one in pools]


def _job(workload: Object, replica: Object, template: Object, pool: str, wishes: Wishes) -> Object:
    metadata, own = workload["metadata"], template.get("metadata", {})
    vllm = vllm_container_in(
        template["spec"]["containers"], wishes.container or annotated_container(own)
    )
    if found := _SEVERAL_NODES.search(json.dumps(vllm)):
        raise CommandError(
            f"{metadata['name']} spans several nodes ({found[0]}), and a Job would join the group "
            "that is serving: label its pods, and their first start fills the cache"
        )
    selecting = selected_by(workload["spec"].get("selector") or {})
    labels = {key: value for key, value in own.get("labels", {}).items() if key not in selecting}
    annotations = _MESHES | own.get("annotations", {}) | {names.CONTAINERS_ANNOTATION: vllm["name"]}
    kind, name = workload["kind"], metadata["name"]
    annotations[names.FOR_ANNOTATION] = (
        name if kind == names.KIND else names.workload_owner(kind, name)
    )
    labels = unrepelled(labels | {names.INJECT_LABEL: "prewarm"}, replica)
    spec = job_spec({"labels": labels, "annotations": annotations}, template["spec"], vllm["name"])
    spec["template"]["spec"] = _guarded(spec["template"]["spec"])
    spec["activeDeadlineSeconds"] = wishes.seconds or _DEFAULT_SECONDS
    spec["ttlSecondsAfterFinished"] = _KEPT_SECONDS
    inputs = json.dumps(spec, sort_keys=True, default=str)
    place = {
        "name": names.job_name(metadata["name"], pool, inputs),
        "namespace": metadata.get("namespace"),
        "labels": metadata.get("labels"),
        "annotations": HOOKS.get(wishes.hook or ""),
    }
    job: Object = merged({}, {"apiVersion": "batch/v1", "kind": "Job", "metadata": place})
    return job | {"spec": spec}


def _guarded(pod: Object) -> Object:
    """Against a webhook that is away, and a script that hides the prewarm's exit code."""
    (vllm,) = pod["containers"]
    guard = {
        "exec": {"command": ["sh", "-c", _NOT_FAILED]},
        "periodSeconds": 5,
        "timeoutSeconds": 60,
        "failureThreshold": 1,
        "terminationGracePeriodSeconds": 1,
    }
    main = {"livenessProbe": guard, "terminationMessagePolicy": "FallbackToLogsOnError"}
    probed = [*vllm.get("env", ()), {"name": "WARMSTART_JOB_IS_PROBED", "value": "true"}]
    changes = {
        "containers": [vllm | main | {"env": probed}],
        "initContainers": [_injection_check(vllm), *pod["initContainers"]],
    }
    return {name: value for name, value in (pod | changes).items() if value not in ([], {})}


def _injection_check(vllm: Object) -> Object:
    """Without the agent, vLLM would serve until the deadline, and exit with 0 when stopped."""
    noted = {"fieldPath": f"metadata.annotations['{names.INJECTED_ANNOTATION}']"}
    alike = ("image", "imagePullPolicy", "resources", "securityContext")  # as policies want them
    return {
        "name": "warmstart-check",
        **{field: vllm[field] for field in alike if field in vllm},
        "command": ["sh", "-c", _WAS_INJECTED],
        "env": [{"name": "INJECTED", "valueFrom": {"fieldRef": noted}}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _claimed(spec: Object) -> list[Object]:
    """A StatefulSet's claims are its replicas', so the Job gets its own, which go with its pod."""
    return [
        {
            "name": one["metadata"]["name"],
            "ephemeral": {"volumeClaimTemplate": {"spec": one["spec"]}},
        }
        for one in spec.get("volumeClaimTemplates", ())
    ]
