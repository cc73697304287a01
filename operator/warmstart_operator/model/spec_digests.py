"""Which parts of a spec matter to whom, as digests.

They are taken from the spec and never from a built pod, so that an upgrade changes none of them.
"""

import re
from typing import Any

from warmstart_core.formats import harmless
from warmstart_core.util.digests import digest
from warmstart_operator.model import names
from warmstart_operator.model.pod_status import vllm_container
from warmstart_operator.model.spec import Object, Spec

ONLY_FOR_SERVING = frozenset({"startupProbe", "readinessProbe", "livenessProbe", "lifecycle"})

# Fields of a pod, at any depth, that decide neither what is compiled nor on what kind of node.
_CANNOT_AFFECT_COMPILATION = ONLY_FOR_SERVING | {
    "dnsConfig",
    "dnsPolicy",
    "imagePullPolicy",
    "imagePullSecrets",
    "podAffinity",
    "podAntiAffinity",
    "ports",
    "priorityClassName",
    "readinessGates",
    "terminationGracePeriodSeconds",
    "topologySpreadConstraints",
}
_COMMAND = ("model", "revision", "image", "gpus", "args", "compilationConfig", "accelerator")
_HARMLESS_FLAGS = harmless.names(harmless.ARGUMENTS)
_HARMLESS_VARIABLE = harmless.matcher(harmless.names(harmless.VARIABLES))
_REVISION = re.compile(r"""(?:--|[."'])revision["']?[=: ]\s*["']?([^\s"',}]+)""")
_AMOUNTS = frozenset({"cpu", "memory", "ephemeral-storage", "sizeLimit"})


def of_compilation(spec: Spec) -> str:
    return _of_compilation(spec, spec.args, spec.pod)


def _of_compilation(spec: Spec, args: list[str], pod: Object) -> str:
    written = spec.written | {"args": args}
    command = {field: written[field] for field in _COMMAND if written.get(field)}
    if spec.caches_weights:  # a revision of its own, which has its commits and today's agent
        command["weights"] = True
    return _short([command, pruned(pod, _CANNOT_AFFECT_COMPILATION)])


def of_launch_key(spec: Spec) -> str:
    """Coarser than `of_compilation`: specs that agree in this are served by the same entries."""
    pod, args = _of_any_size(spec.pod), _significant(spec.args)
    vllm = vllm_container(pod)
    env = [
        one
        for one in vllm.get("env", ())
        if not _HARMLESS_VARIABLE.match(one["name"]) or f"$({one['name']})" in str([args, vllm])
    ]
    alone = pod | {"containers": [vllm | {"name": names.CONTAINER, "env": env}]}
    return _of_compilation(spec, args, alone)


def of_hub_revisions(words: list[str]) -> str:
    """Of vLLM's command line: the branches, tags and commits that it names, a draft's too."""
    named = _REVISION.findall(" ".join(words))
    return _short([name for name in named if name != "main"])


def of_placement(spec: Spec) -> Any:
    """What the Job's own template may change about its node or its key. Empty if nothing."""
    return _of_any_size(spec.prewarm.template.get("spec", {}))


def of_job(spec: Spec) -> str:
    """What else a Job is made of: a change here may mend one that failed or cannot start."""
    made_of = [spec.prewarm.timeout_seconds, pruned(spec.pod, ONLY_FOR_SERVING)]
    later = [spec.written.get("prewarm", {}).get("template"), spec.written.get("commonMetadata")]
    return _short(made_of + (later if any(later) else []))


def _of_any_size(pod: Object) -> Any:
    pod = pruned(pod, _CANNOT_AFFECT_COMPILATION)
    sized = {name: pod[name] for name in ("containers", "initContainers", "volumes") if name in pod}
    return {name: pod[name] for name in pod.keys() - sized.keys()} | pruned(sized, _AMOUNTS)


def _significant(args: list[str]) -> list[str]:
    kept, is_kept = [], True
    for word in args:
        if word.startswith("-"):
            is_kept = word.partition("=")[0].lstrip("-").replace("_", "-") not in _HARMLESS_FLAGS
        if is_kept:
            kept.append(word)
    return kept


def of_serving_pods(spec: Spec, images: dict[str, str], retry: str) -> str:
    """A retry builds the pod anew too, which restarts nothing unless the operator has changed."""
    template, cache = spec.written.get("template"), spec.written["cache"]
    return _short([of_compilation(spec), template, cache, images, retry])


def _short(value: object) -> str:
    return digest(value)[:16]


def pruned(value: Any, fields: frozenset[str]) -> Any:
    """Without `fields`, and without what is left saying nothing, as a container's bare name."""
    if isinstance(value, dict):
        kept = {name: pruned(item, fields) for name, item in value.items() if name not in fields}
        if isinstance(containers := kept.get("containers"), list):
            kept["containers"] = [one for one in containers if one != {"name": names.CONTAINER}]
        return {name: item for name, item in kept.items() if item not in ({}, [])}
    if isinstance(value, list):
        return [pruned(item, fields) for item in value]
    return value
