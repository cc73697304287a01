"""The prewarm Job for a workload of the user's: its own pod, with the label `prewarm`."""

import json
import re
from dataclasses import dataclass

from warmstart_core.util.errors import CommandError
from warmstart_operator.build.agent import ROOT
from warmstart_operator.build.merge import merged
from warmstart_operator.build.pod import STARTUP_SECONDS, plain_pod
from warmstart_operator.model import names
from warmstart_operator.model.resource import Object, prewarm_seconds
from warmstart_operator.model.spec_digests import ONLY_FOR_SERVING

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
    spec = workload["spec"]
    if workload["kind"] != names.KIND:
        template = merged(spec["template"], {"spec": {"volumes": _claimed(spec)}})
        return [_job(workload, template, "default", wishes.container, wishes)]
    image = spec.get("image") or workload.get("status", {}).get("images", {}).get("vllm")
    pod = plain_pod({"gpus": 1} | spec, image or wishes.vllm_image)
    template = merged({"spec": pod}, spec.get("template", {}))
    others = [one for one in template["spec"].get("initContainers", ()) if "image" in one]
    template["spec"]["initContainers"] = others  # the template may adjust the operator's own
    found = []
    for pool in spec.get("prewarm", {}).get("pools") or [{"name": "default"}]:
        placed = {field: pool[field] for field in ("nodeSelector", "tolerations") if field in pool}
        in_pool = merged(
            merged(template, spec.get("prewarm", {}).get("template", {})), {"spec": placed}
        )
        found.append(_job(workload, in_pool, pool["name"], names.CONTAINER, wishes))
    return found


def _job(workload: Object, template: Object, pool: str, name: str | None, wishes: Wishes) -> Object:
    metadata, spec, own = workload["metadata"], workload["spec"], template.get("metadata", {})
    vllm = _vllm_container(template["spec"]["containers"], name or _annotated(own))
    if found := _SEVERAL_NODES.search(json.dumps(vllm)):
        raise CommandError(
            f"{metadata['name']} spans several nodes ({found[0]}), and a Job would join the group "
            "that is serving: label its pods, and their first start fills the cache"
        )
    selector = spec.get("selector") or {}
    selecting = {
        *selector.get("matchLabels", ()),
        *(e["key"] for e in selector.get("matchExpressions", ())),
    }
    labels = {key: value for key, value in own.get("labels", {}).items() if key not in selecting}
    annotations = _MESHES | own.get("annotations", {}) | {names.CONTAINERS_ANNOTATION: vllm["name"]}
    is_given = "timeoutSeconds" in spec.get("prewarm", {})
    seconds = prewarm_seconds(spec, "timeoutSeconds") if is_given else _DEFAULT_SECONDS
    job_spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": wishes.seconds or seconds,
        "ttlSecondsAfterFinished": _KEPT_SECONDS,
        "template": {
            "metadata": {
                "labels": labels | {names.INJECT_LABEL: "prewarm"},
                "annotations": annotations,
            },
            "spec": _pod(template["spec"], vllm),
        },
    }
    inputs = json.dumps(job_spec, sort_keys=True, default=str)
    place = {
        "name": names.job_name(metadata["name"], pool, inputs),
        "namespace": metadata.get("namespace"),
        "labels": metadata.get("labels"),
        "annotations": HOOKS.get(wishes.hook or ""),
    }
    job: Object = merged({}, {"apiVersion": "batch/v1", "kind": "Job", "metadata": place})
    return job | {"spec": job_spec}


def _pod(pod: Object, vllm: Object) -> Object:
    guard = {
        "exec": {"command": ["sh", "-c", _NOT_FAILED]},
        "periodSeconds": 5,
        "timeoutSeconds": 60,
        "failureThreshold": 1,
        "terminationGracePeriodSeconds": 1,
    }
    main = {"livenessProbe": guard, "terminationMessagePolicy": "FallbackToLogsOnError"}
    probed = [*vllm.get("env", ()), {"name": "WARMSTART_JOB_IS_PROBED", "value": "true"}]
    # Kubernetes stops sidecars of this kind once vLLM has ended.
    sidecars = [
        _idle(one) | {"restartPolicy": "Always"} for one in pod["containers"] if one != vllm
    ]
    changes = {
        "containers": [_idle(vllm) | main | {"env": probed}],
        "initContainers": [_injection_check(vllm), *pod.get("initContainers", ()), *sidecars],
        "restartPolicy": "Never",
        # Nothing sets this, so no Service sends the pod requests.
        "readinessGates": [{"conditionType": f"{names.GROUP}/serves"}],
        "affinity": {k: v for k, v in pod.get("affinity", {}).items() if k != "podAntiAffinity"},
    }
    for_replicas = ("topologySpreadConstraints", "hostname", "subdomain")
    return {k: v for k, v in (pod | changes).items() if k not in for_replicas and v not in ([], {})}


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


def _idle(container: Object) -> Object:
    return {field: value for field, value in container.items() if field not in ONLY_FOR_SERVING}


def _annotated(metadata: Object) -> str | None:
    listed = metadata.get("annotations", {}).get(names.CONTAINERS_ANNOTATION, "")
    return found[0] if len(found := listed.replace(",", " ").split()) == 1 else None


def _vllm_container(containers: list[Object], name: str | None) -> Object:
    def mentions(word: str, *fields: str) -> list[Object]:
        return [c for c in containers if word in str([c.get(one) for one in fields]).lower()]

    guesses = (
        containers,
        mentions("/gpu", "resources"),
        mentions("vllm", "command", "args"),
        mentions("vllm", "image", "name"),
    )
    for fitting in [[one for one in containers if one["name"] == name]] if name else guesses:
        if len(fitting) == 1:
            return fitting[0]
    listed = ", ".join(one["name"] for one in containers)
    raise CommandError(f"name the container that runs vLLM with --container: one of {listed}")


def _claimed(spec: Object) -> list[Object]:
    """A StatefulSet's claims are its replicas', so the Job gets its own, which go with its pod."""
    return [
        {
            "name": one["metadata"]["name"],
            "ephemeral": {"volumeClaimTemplate": {"spec": one["spec"]}},
        }
        for one in spec.get("volumeClaimTemplates", ())
    ]
