"""The names, labels and annotations of what the operator makes."""

import re

from warmstart_core.util.digests import digest

GROUP = "warmstart.dev"
VERSION = "v1alpha1"
KIND = "VllmDeployment"
PLURAL = "vllmdeployments"
WORKLOAD_KIND = "CachedWorkload"
WORKLOAD_PLURAL = "cachedworkloads"

MANAGER = "warmstart"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
NAME_LABEL = f"{GROUP}/name"
ROLE_LABEL = f"{GROUP}/role"
POOL_LABEL = f"{GROUP}/pool"
ENDED_LABEL = f"{GROUP}/ended"  # on a Job's pod, once it has lost the user's labels
COMMON_ANNOTATION = f"{GROUP}/common-metadata"  # what to remove when the spec drops it
PULL_LABEL = f"{GROUP}/pull"
REPLICA_LABEL = f"{GROUP}/replica"
INJECT_LABEL = f"{GROUP}/inject"
CONTAINERS_ANNOTATION = f"{GROUP}/containers"
PYTHON_ANNOTATION = f"{GROUP}/python-prefix"
INJECTED_ANNOTATION = f"{GROUP}/injected"
OUTCOME_ANNOTATION = f"{GROUP}/outcome"
REPORTED_ANNOTATION = f"{GROUP}/reported"
PROGRESS_ANNOTATION = f"{GROUP}/progress"
PREWARM_ANNOTATION = f"{GROUP}/prewarm"
FOR_ANNOTATION = f"{GROUP}/for"  # on the pod of `warmstart job`: as the owner, though it has none
WARMS_ANNOTATION = f"{GROUP}/warms"  # there too: see hooks.of_command
OWNER_ANNOTATION = f"{GROUP}/owner"  # the resource's whole name, which a label may not fit
PHASES_ANNOTATION = f"{GROUP}/phases"
RETRY_ANNOTATION = f"{GROUP}/retry"

HOLDER_VARIABLE = "WARMSTART_HOLDER"
COMMITS_VARIABLE = "WARMSTART_COMMITS"

CONTAINER = "vllm"
PORT = 8000
CA_FILE = "ca.crt"

WORKLOAD_PREFIX = "cw/"  # before the name of a CachedWorkload, wherever either kind may be meant

_LIMIT = 63


def workload_owner(kind: str, name: str) -> str:
    """Kinds may share a name."""
    whole = f"{kind.lower()}-{name}"
    return WORKLOAD_PREFIX + (whole if len(whole) <= _LIMIT else _with_digest(whole, digest(whole)))


def child_name(name: str) -> str:
    """The resource's own name where a Service may have it; otherwise a legal one, as unique."""
    if len(name) <= _LIMIT and re.fullmatch(r"[a-z][-a-z0-9]*", name):
        return name
    return _with_digest(name, digest(name))


def job_name(name: str, pool: str, inputs: object) -> str:
    """A Job cannot change, so its inputs are in its name; making it twice is then harmless."""
    return _with_digest(f"{name[:32]}-prewarm-{pool}", digest([name, pool, inputs]))


def _with_digest(text: str, hashed: str) -> str:
    legal = re.sub(r"^(?=\d)", "v", text.replace(".", "-"))
    return f"{legal[: _LIMIT - 11].rstrip('-')}-{hashed[:10]}"
