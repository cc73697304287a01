"""Choosing the artifact that a module may load, or saying why there is none."""

import json
from typing import Any

from warmstart_agent.artifacts import Artifact, Identity
from warmstart_agent.digests import differences, digest
from warmstart_agent.errors import CacheError, Reason
from warmstart_agent.hook import facts, session
from warmstart_agent.hook.signature import Signature

own: set[str] = set()  # what this process compiles, which has not yet served


def _restored(stem: str = "*") -> list[Artifact]:
    return [one for one in Artifact.sealed(session.workspace.graphs, stem) if one.name not in own]


def select(identity: Identity, signature: Signature, scope: dict[str, Any] | None) -> Artifact:
    """`scope` is where to check facts; a traced graph's signature has its digest instead."""
    session.ask_for_graph(digest(signature))
    refusals = []
    for artifact in _restored(identity.stem):
        if difference := next(differences(artifact.record()["signature"], signature), None):
            refusals.append((Reason.SIGNATURE_CHANGED, difference))
        elif scope and (
            fact := facts.first_difference(json.loads(artifact.facts.read_bytes()), scope)
        ):
            refusals.insert(0, (Reason.FACT_CHANGED, fact))
        else:
            return artifact
    if refusals:
        reason, difference = refusals[0]
        raise CacheError(reason, f"the stored graph of {identity} does not fit: {difference}")
    stored = sorted({str(_identity(artifact)) for artifact in _restored()})
    others = f"; it has {', '.join(stored[:4])}" if stored else ""
    raise CacheError(Reason.NO_GRAPH, f"the entry has no graph for {identity}{others}")


def _identity(artifact: Artifact) -> Identity:
    signature = artifact.record()["signature"]
    return Identity(signature["tag"], signature["prefix"], signature["rank"])
