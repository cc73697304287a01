"""Choosing the artifact that a module may load, or saying why there is none."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from warmstart_agent.hook import modules, session
from warmstart_agent.hook.graphs import below_the_tracer, facts
from warmstart_agent.hook.graphs.signature import Signature, shown
from warmstart_agent.workspace.artifacts import Artifact, Identity
from warmstart_core.util.digests import differences, digest
from warmstart_core.util.errors import CacheError, Reason

Scope = dict[str, Any] | None  # where to check facts; a traced graph has its digest instead

own: set[str] = set()  # what this process compiles, which has not yet served


@dataclass(frozen=True)
class Choice:
    artifact: Artifact
    refusal: CacheError | None = None  # why this very start had to compile it


_in_use: list[tuple[str, Choice]] = []  # this process's functions, by signature less the prefix


def offer(signature: Signature, choice: Choice) -> None:
    """Let other instances of the same class load this function, if all its facts hold for them."""
    if all(choice.artifact != other.artifact for _, other in _in_use):
        _in_use.append((_less_prefix(signature), choice))


def select(identity: Identity, forms: list[Signature], scope: Scope) -> Choice:
    with suppress(CacheError):
        return _of_its_own(identity, forms, scope)
    if scope and (choice := next(_of_other_instances(forms[0], scope), None)):
        return choice
    ask_for(forms)
    return _of_its_own(identity, forms, scope)


def ask_for(forms: list[Signature]) -> None:
    modules.note()
    for signature in dict.fromkeys(map(digest, forms)):
        session.ask_for_graph(signature)


def was_traced(identity: Identity, forms: list[Signature]) -> bool:
    """Whether the entry has such a graph as pieces alone, because no function could be saved."""
    stored = (artifact.record()["signature"] for artifact in _restored())
    wanted = [(identity.tag, identity.prefix, form["vllm_config"]) for form in forms]
    return any(
        one["trace"] and (one["tag"], one["prefix"], one["vllm_config"]) in wanted for one in stored
    )


def _of_its_own(identity: Identity, forms: list[Signature], scope: Scope) -> Choice:
    refusals = []
    for artifact in _restored(identity.stem):
        stored = shown(artifact.record()["signature"])
        if nearest := min((differences(stored, shown(form)) for form in forms), key=len):
            refusals.append((Reason.SIGNATURE_CHANGED, str(nearest[0])))
        elif fact := _broken_fact(artifact, scope):
            refusals.insert(0, (Reason.FACT_CHANGED, fact))
        else:
            return Choice(artifact)
    if refusals:
        reason, difference = refusals[0]
        raise CacheError(reason, f"the stored graph of {identity} does not fit: {difference}")
    names = sorted({str(_identity(artifact)) for artifact in _restored()})
    others = f"; it has {', '.join(names[:4])}" if names else ""
    raise CacheError(Reason.NO_GRAPH, f"the entry has no graph for {identity}{others}")


def _of_other_instances(signature: Signature, scope: dict[str, Any]) -> Iterator[Choice]:
    wanted = _less_prefix(signature)
    for offered, choice in _in_use:
        if offered == wanted and not _broken_fact(choice.artifact, scope):
            yield choice


def _broken_fact(artifact: Artifact, scope: Scope) -> str | None:
    if change := below_the_tracer.first_change(artifact.record().get("variables", {})):
        return f"a plugin reads the variable {change}"
    return facts.first_difference(json.loads(artifact.facts.read_bytes()), scope) if scope else None


def _less_prefix(signature: Signature) -> str:
    return digest(signature | {"prefix": None})


def _restored(stem: str = "*") -> list[Artifact]:
    return [one for one in Artifact.sealed(session.workspace.graphs, stem) if one.name not in own]


def _identity(artifact: Artifact) -> Identity:
    signature = artifact.record()["signature"]
    return Identity(signature["tag"], signature["prefix"], signature["rank"])
