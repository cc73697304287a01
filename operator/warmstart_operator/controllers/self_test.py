"""`helm test`: what is wrong with an installation, and what to do about it."""

import math
import ssl
import time
import urllib.request
from collections.abc import Callable

from prometheus_client.parser import text_string_to_metric_families

from warmstart_core.util.errors import cause
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model import names, pod_status

_ANSWER_SECONDS, _COUNT_SECONDS = 10, 120
_UNKNOWN = "warmstart_cache_unknown_key_entries"
_NO_VOLUME = (
    "Set cache.persistence.storageClass, cache.persistence.existingClaim or cache.s3.bucket."
)


def self_test(
    cluster: Cluster, url: str, read_ca: Callable[[], str], home: str, name: str, injects: bool
) -> int:
    checks: dict[str, Callable[[], str | None]] = {
        "the CRD": lambda: _crd(cluster),
        "the operator's pod": lambda: _pods(cluster, home, f"{name}-operator"),
        "the cache service's pods": lambda: _pods(cluster, home, f"{name}-cache"),
        "the cache service": lambda: _service(url, read_ca),
        "the signing keys": lambda: _signing_keys(url, read_ca, home, name),
    }
    if injects:
        checks["the webhook"] = lambda: _webhook(cluster, f"{name}.{home}")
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
    context = ssl.create_default_context(cadata=read_ca() or None)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(url, timeout=_ANSWER_SECONDS) as answer:
        return str(answer.read().decode().strip())


def _webhook(cluster: Cluster, name: str) -> str | None:
    found = cluster.get("MutatingWebhookConfiguration", "", name)
    is_trusted = found and found["webhooks"][0]["clientConfig"].get("caBundle")
    return None if is_trusted else "the operator has not published its certificate"
