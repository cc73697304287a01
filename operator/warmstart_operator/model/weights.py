"""What the Job that copies a revision's weights has found out."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

from warmstart_core.formats.manifest import COMMIT
from warmstart_core.formats.weights import of_commit
from warmstart_core.util.digests import digest
from warmstart_core.util.records import from_json
from warmstart_operator.model import job_result, pod_status
from warmstart_operator.model.job_result import PoolResult, State
from warmstart_operator.model.spec import Object

FETCHING = "FetchingWeights"
_STORED = "the weights are in the cache"


@dataclass(frozen=True)
class Resolved:
    model: str
    commit: str
    bytes: int


@dataclass(frozen=True)
class _Summary:
    """The termination message of `warmstart weights push`."""

    models: list[Resolved] = field(default_factory=list)
    problem: str = ""
    needs_hub_for: str = ""


def concluded(
    result: PoolResult, pod: Object, known: list[Resolved]
) -> tuple[PoolResult, list[Resolved]]:
    """After a failure the prewarm and the pods go to the hub, at the commits that are known."""
    ended, summary = pod_status.termination(pod), _Summary()
    with suppress(ValueError):
        summary = from_json(_Summary, json.loads(ended.get("message", "")))
    models = [one for one in summary.models if _is_sound(one)]
    if result.state is State.WARM:
        message = _STORED if models else "there was nothing to copy"
        if summary.needs_hub_for:
            message += f"; pods still need the hub for {summary.needs_hub_for}"
        return replace(result, message=message), models
    why = summary.problem or pod_status.last_lines(ended, 1)
    if result.reason in (job_result.NOT_SCHEDULED, "CannotStart"):
        why = result.message.partition(": ")[2]
    message = f"Job {result.job} did not copy the weights: {why or result.reason}"
    kept = {one.model: one for one in [*models, *known]}
    return replace(result, state=State.COLD, message=message), list(kept.values())


def as_stored(result: PoolResult, models: list[Resolved], keys: dict[str, bool]) -> PoolResult:
    """They may have left the cache since the Job, or a prewarm or a pod may have copied them."""
    lost = [one for one in models if not keys.get(digest(of_commit(one.model, one.commit)))]
    if lost and result.state is State.WARM:
        message = f"the cache no longer has {lost[0].model} at commit {lost[0].commit[:12]}"
        return replace(result, state=State.COLD, message=message)
    if models and not lost and result.state is State.COLD:
        return replace(result, state=State.WARM, message=_STORED)
    return result


def moves(before: str, after: str) -> list[str]:
    """A phrase for each model whose commit differs between two values of WARMSTART_COMMITS."""
    old, new = (dict(re.findall(r"([^,@]+)@(\w+)", text)) for text in (before, after))
    moved = (model for model in new if old.get(model, new[model]) != new[model])
    return [f"{model} moves from commit {old[model][:12]} to {new[model][:12]}" for model in moved]


def _is_sound(one: Resolved) -> bool:
    return bool(re.fullmatch(r"[\w./-]+", one.model) and COMMIT.fullmatch(one.commit))
