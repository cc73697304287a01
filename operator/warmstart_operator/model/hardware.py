"""Kinds of node. An entry fits one GPU and one branch of its driver, which labels name."""

from dataclasses import dataclass, replace
from operator import gt, lt

from warmstart_operator.model import pool
from warmstart_operator.model.job_result import PoolResult
from warmstart_operator.model.spec import Object

Labels = dict[str, str]

_REMEMBERED = 32


@dataclass(frozen=True)
class Node:
    name: str
    labels: Labels
    taints: list[Object]
    kind: Labels  # those of its labels that tell kinds apart


def kinds_for(pod: Object, nodes: list[Node]) -> list[Labels]:
    kinds = {described(node.kind): node.kind for node in nodes if _may_run_on(pod, node)}
    return [kinds[name] for name in sorted(kinds)]


def described(kind: Labels) -> str:
    return ", ".join(map("=".join, sorted(kind.items())))


def checked(
    result: PoolResult, known: dict[str, list[str]], kinds: list[Labels], now: float
) -> PoolResult:
    """Of a warm pool. The kinds that are there when it is first seen warm count as warm."""
    seen = known.setdefault(result.name, list(map(described, kinds)))
    for kind in (kind for kind in kinds if described(kind) not in seen):
        known[result.name] = [*seen, described(kind)][-max(_REMEMBERED, len(kinds)) :]
        why = f"its pods can now land on nodes with {described(kind)}"
        return replace(
            pool.gone_cold(result, pool.NEW_HARDWARE, why, now), node_labels=kind, repeats=0
        )
    return result


def _may_run_on(pod: Object, node: Node) -> bool:
    required = pod.get("affinity", {}).get("nodeAffinity", {})
    required = required.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = required.get("nodeSelectorTerms") or [{}]
    # Clusters let a pod that asks for a device past the taint of that name.
    devices = (
        name for one in pod["containers"] for name in one.get("resources", {}).get("limits", ())
    )
    tolerations = [
        *pod.get("tolerations", ()),
        *({"key": one, "operator": "Exists"} for one in devices),
    ]
    return (
        pod.get("nodeSelector", {}).items() <= node.labels.items()
        and any(_fits(term, node) for term in terms)
        and all(any(_tolerates(one, taint) for one in tolerations) for taint in node.taints)
    )


def _fits(term: Object, node: Node) -> bool:
    parts = {"matchExpressions": node.labels, "matchFields": {"metadata.name": node.name}}
    return all(_holds(rule, parts[part]) for part in parts for rule in term.get(part, ()))


def _holds(rule: Object, labels: Labels) -> bool:
    value, operator, values = labels.get(rule["key"]), rule["operator"], rule.get("values", [])
    if compare := {"Gt": gt, "Lt": lt}.get(operator):
        numbers = [int(one) for one in (value or "", *values) if one.isdecimal()]
        return len(numbers) == 2 and bool(compare(*numbers))
    is_found = value in values if operator in ("In", "NotIn") else value is not None
    return is_found == (operator in ("In", "Exists"))


def _tolerates(toleration: Object, taint: Object) -> bool:
    has_value = toleration.get("value", "") == taint.get("value", "")
    return taint["effect"] == "PreferNoSchedule" or (
        toleration.get("key", "") in ("", taint["key"])
        and toleration.get("effect", "") in ("", taint["effect"])
        and (toleration.get("operator") == "Exists" or has_value)
    )
