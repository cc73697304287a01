"""The hook's decisions that need no vLLM. tests/compile has the real thing."""

import asyncio
import sys
import threading
from importlib import import_module
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import pytest

from support.entries import empty_workspace, refusal_of
from warmstart_agent.engine.entry_points import WORKSPACE_VARIABLE
from warmstart_agent.workspace.artifacts import Artifact, Identity
from warmstart_agent.workspace.gate import Hold
from warmstart_agent.workspace.journal import FeatureLost, Unsupported

HOOK = "warmstart_agent.hook"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The hook takes its workspace as it is imported, so each test imports it afresh."""
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(tmp_path / "slot"))
    yield empty_workspace(tmp_path / "slot")
    for name in [name for name in sys.modules if name.startswith(HOOK)]:
        del sys.modules[name]


def test_a_graph_is_loaded_only_if_its_facts_and_variables_hold(workspace):
    def first_difference(stored, scope):
        return None if stored == scope else "the gain differs"

    variables = SimpleNamespace(first_change=lambda _: None)
    needing_torch = {
        "facts": SimpleNamespace(first_difference=first_difference),
        "signature": SimpleNamespace(Signature=dict, shown=dict),
        "below_the_tracer": variables,
    }
    sys.modules.update({f"{HOOK}.graphs.{name}": one for name, one in needing_torch.items()})
    select = import_module(f"{HOOK}.graphs.selection").select
    signature = {"tag": "backbone", "prefix": "model", "rank": 0}
    (artifact := Artifact.new(workspace.graphs, identity := Identity(**signature))).seal(signature)
    artifact.function.touch()
    artifact.facts.write_text('{"gain": 1}')
    assert select(identity, [signature], {"gain": 1}).artifact == artifact
    assert refusal_of(select, identity, [signature], {"gain": 2}).reason == "FactChanged"
    other = signature | {"device": 1}
    assert refusal_of(select, identity, [other], {"gain": 1}).reason == "SignatureChanged"
    variables.first_change = lambda _: "GAIN"
    assert refusal_of(select, identity, [signature], {"gain": 1}).reason == "FactChanged"


@pytest.mark.parametrize(("passes", "status"), [(True, 200), (False, 503)])
def test_a_request_waits_for_the_check_and_is_refused_if_that_fails(workspace, passes, status):
    async def application(scope, receive, send):
        await send({"status": 200})

    async def ask():
        held = import_module(f"{HOOK}.features.gate")._HeldApplication(Mock(loaded_app=application))
        sent = asyncio.Queue()
        request = asyncio.create_task(held({"type": "http", "headers": []}, None, sent.put))
        await asyncio.sleep(0)
        assert sent.empty()
        workspace.gate.move_to(Hold.CHECKING if passes else Hold.REFUSING)
        workspace.gate.open()
        await request
        return sent.get_nowait()["status"]

    workspace.gate.close()
    assert asyncio.run(ask()) == status


def test_a_compiler_waits_for_the_restore(workspace):
    workspace.restoring.touch()
    threading.Timer(0.2, workspace.restoring.unlink).start()
    import_module(f"{HOOK}.features.restore_wait").for_kernels()
    assert not workspace.restoring.exists()


@pytest.mark.parametrize(("is_required", "event"), [(True, Unsupported), (False, FeatureLost)])
def test_a_patch_that_raises_costs_the_start_its_cache_only_if_it_is_required(
    workspace, is_required, event
):
    features = import_module(f"{HOOK}.features")
    feature = features.base.Feature("trying", {"json": "loads"}, is_required=is_required)
    feature.patch(lambda module: module.renamed)
    features.BY_PATCHED_MODULE["json"] = [feature]
    features.apply(ModuleType("json"))
    (found,) = workspace.journal.events(Unsupported, FeatureLost)
    assert (type(found), "trying failed: AttributeError" in found.message) == (event, True)
