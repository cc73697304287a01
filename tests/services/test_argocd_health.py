"""The example's Lua, on Lua 5.1 as in Argo CD, over statuses that the operator's own code makes."""

from datetime import UTC, datetime

import pytest
import yaml

from devkit.local import run
from support.needs import need_programs
from support.paths import ROOT
from support.resources import resource
from warmstart_operator.manifests import status
from warmstart_operator.manifests.status import Findings
from warmstart_operator.model.job_result import PoolResult, State


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{as_lua(k)}] = {as_lua(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(as_lua, value)) + "}"
    return f"[==[{value}]==] " if isinstance(value, str) else str(value)


def health(found, generation=1):
    need_programs("lua")
    given = resource()
    given.body["metadata"]["generation"] = 1
    seen = {"metadata": {"generation": generation}}
    if found:
        conditions = status.conditions(given, found)
        seen["status"] = status.status(given, found, conditions, datetime.now(UTC))
    (check,) = yaml.safe_load((ROOT / "examples/argocd-health.yaml").read_text())["data"].values()
    table = as_lua(seen).replace("[[==[", "[ [==[")
    return run("lua", "-", input=f"obj = {table}\nio.write((function() {check} end)().status)")


def prewarm(state):
    return Findings([PoolResult("default", "job", state, "Reason", "message", "")])


def rollout(ready):
    counts = dict.fromkeys(("replicas", "updatedReplicas", "observedGeneration"), 1)
    deployment = {"metadata": {"generation": 1}, "spec": {"replicas": 1}}
    deployment["status"] = counts | {"availableReplicas": ready}
    return Findings(prewarm(State.COLD).pools, deployment, is_rolled_out=True)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (None, "Progressing"),
        (prewarm(State.RUNNING), "Progressing"),
        (prewarm(State.FAILED), "Degraded"),
        (prewarm(State.BLOCKED), "Degraded"),
        (rollout(ready=0), "Progressing"),
        (rollout(ready=1), "Healthy"),
    ],
)
def test_each_state_has_its_health(found, expected):
    assert health(found) == expected


def test_a_stale_status_is_never_healthy():
    assert health(rollout(ready=1), generation=2) == "Progressing"
