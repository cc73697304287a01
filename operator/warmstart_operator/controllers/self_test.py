"""`helm test`: what is wrong with an installation, and what to do about it."""

import math
import time
import urllib.request
from collections.abc import Callable

from prometheus_client.parser import text_string_to_metric_families

from warmstart_core.store.http import trusting
from warmstart_core.util.errors import cause
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.manifests.agent import RESTRICTED
from warmstart_operator.manifests.injection import is_injected
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.spec import Object

_ANSWER_SECONDS, _COUNT_SECONDS, _WEBHOOK_SECONDS = 10, 120, 20
_UNKNOWN = "warmstart_cache_unknown_key_entries"
_NO_VOLUME = (
    "Set cache.persistence.storageClass, cache.persistence.existingClaim or cache.s3.bucket."
)


def self_test(
    cluster: Cluster, url: str, read_ca: Callable[[], str], home: str, name: str, injects_in: str
) -> int:
    """`injects_in` is a namespace that the webhook serves, if there is a webhook."""
    checks: dict[str, Callable[[], str | None]] = {
        "the CRD": lambda: _crd(cluster),
        "the operator's pod": lambda: _pods(cluster, home, f"{name}-operator"),
        "the cache service's pods": lambda: _pods(cluster, home, f"{name}-cache"),
        "the cache service": lambda: _service(url, read_ca),
        "the signing keys": lambda: _signing_keys(url, read_ca, home, name),
    }
    if injects_in:
        checks["the webhook"] = lambda: _webhook(cluster, f"{name}.{home}", injects_in)
    failures = 0
    for what, check in checks.items():
        try:
            problem = check()
        except (ApiError, OSError, ValueError) as error:
            problem = cause(error)
        print(f"FAILED  {what}: {problem}" if problem else f"ok      {what}", flush=True)
        failures += bool(problem)
    return int(failures > 0)


def _crd(cluster: Cluster) -> str | None:
    found = cluster.get("CustomResourceDefinition", "", f"{names.PLURAL}.{names.GROUP}")
    if found is None:
        return "it is missing: kubectl apply -f crds/"
    is_current = "commonMetadata" in str(found["spec"]["versions"])
    return None if is_current else "it is an earlier release's: kubectl apply -f crds/"


def _pods(cluster: Cluster, namespace: str, name: str) -> str | None:
    if (deployment := cluster.get("Deployment", namespace, name)) is None:
        return f"the Deployment {name} is missing"
    if refused := pod_status.condition(deployment, "ReplicaFailure"):
        return f"{refused['message']}. See the value podSecurityContext, if that is the cause."
    selector = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))
    for pod in cluster.find("Pod", namespace, label_selector=selector):
        if why := pod_status.unschedulable(pod):
            return f"{why} {_NO_VOLUME}" if "persistentvolumeclaim" in why.lower() else why
        if why := pod_status.cannot_start(pod) or pod_status.last_lines(
            pod_status.last_crash(pod), 1
        ):
            return why
    is_up = deployment["status"].get("availableReplicas")
    return None if is_up else f"none is ready: kubectl logs -n {namespace} deployment/{name}"


def _service(url: str, read_ca: Callable[[], str]) -> str | None:
    said = _get(f"{url}/readyz", read_ca)
    return None if said == "ok" else said


def _signing_keys(url: str, read_ca: Callable[[], str], home: str, name: str) -> str | None:
    for _ in range(_COUNT_SECONDS):
        families = text_string_to_metric_families(_get(f"{url}/metrics", read_ca))
        count = next((one.samples[0].value for one in families if one.name == _UNKNOWN), math.nan)
        if count > 0:
            return (
                f"{count:.0f} of the stored entries were signed with a key that the service lacks, "
                f"so pods compile. Restore the Secret {home}/{name}-cache from your backup, or "
                "remove the entries that `warmstart cache ls` calls unreadable."
            )
        if count == 0:
            return None
        time.sleep(1)
    return "the service has not yet counted the entries that it cannot verify"


def _get(url: str, read_ca: Callable[[], str]) -> str:
    context = trusting(read_ca())
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(url, timeout=_ANSWER_SECONDS) as answer:
        return str(answer.read().decode().strip())


def _webhook(cluster: Cluster, name: str, namespace: str) -> str | None:
    """By a dry run, since only the API server can tell whether it reaches the webhook."""
    for _ in range(_WEBHOOK_SECONDS):  # after an installation, the certificate takes a moment
        if is_injected(cluster.create(_labelled_pod(namespace), dry_run="All")):
            return None
        time.sleep(1)
    found = cluster.get("MutatingWebhookConfiguration", "", name)
    if not (found and found["webhooks"][0]["clientConfig"].get("caBundle")):
        return "the operator has not published its certificate"
    return (
        "the API server does not reach it, so labelled pods go without the cache. Let the control "
        "plane through any firewall or network policy to the webhook port of the operator's pod."
    )


def _labelled_pod(namespace: str) -> Object:
    """Restricted and small, so that other admission rules let it pass."""
    small = {"cpu": "10m", "memory": "16Mi"}
    container = {"name": "test", "image": "warmstart-test", "securityContext": RESTRICTED}
    labels = {names.INJECT_LABEL: "true"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "warmstart-test-", "namespace": namespace, "labels": labels},
        "spec": {
            "containers": [container | {"resources": {"requests": small, "limits": small}}],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }
