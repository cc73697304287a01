"""Every release must read tests/cases/formats/release-7530778. Never write those files again."""

import time
from functools import partial

import pytest

from support.entries import empty_workspace, files_in, opened_sample, refusal_of
from support.paths import FORMATS
from warmstart_agent.engine.hub_models import HubModel, Role
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.restore import restore
from warmstart_agent.weights.fetch import Fetch
from warmstart_agent.weights.lookup import find, selection_in
from warmstart_agent.weights.selection import Loading
from warmstart_agent.weights.sources import Sources

STORED = FORMATS / "release-7530778"


def key(model):
    return LaunchKey({"model": model}).digest


@pytest.fixture
def opened(tmp_path):
    return lambda way: opened_sample(STORED, way, tmp_path)


@pytest.mark.parametrize("way", ["signed", "exported"])
def test_an_entry_that_was_added_to_restores_whole_with_its_lineage(opened, tmp_path, way):
    admin, workspace = opened(way), empty_workspace(tmp_path / "new")
    entry = restore(admin.store("team"), key("grown"), workspace, 30).entry
    kernels = {name: data for name, data in files_in(workspace).items() if "triton" in name}
    assert kernels == {"triton/AB/kernel.cubin": b"grown", "triton/late": b"late"}
    assert (entry.is_verified, len(entry.graphs), len(entry.lineage)) == (True, 1, 1)
    assert [one.id for one in admin.entries(None) if one.pinned] == [entry.id] * (way == "signed")


@pytest.mark.parametrize("way", ["signed", "exported"])
def test_weights_are_found_by_their_branch_and_come_whole(opened, tmp_path, way):
    entry = find(store := opened(way).store("team"), HubModel("team/model"))
    (snapshot := tmp_path / "snapshot").mkdir()
    sources = Sources(store, entry, None, 5)
    chosen = selection_in(entry, sources.read_file, Role.MODEL, Loading())
    Fetch(entry, chosen, sources, tmp_path / "weights").run(snapshot, lambda: None)
    assert (snapshot / "config.json").read_text() == "{}"
    assert b'"shape": [100]' in (snapshot / "model.safetensors").read_bytes()


def test_verdicts_hold_until_they_run_out(opened, monkeypatch):
    store, written = opened("signed").store("team"), int((STORED / "written-at").read_text())
    monkeypatch.setattr(time, "time", lambda: written + 60)
    refused = partial(refusal_of, store.lookup)
    assert "it crashed" in str(refused(key("blamed")))
    assert "it answered wrongly" in str(refused(key("closed")))
    assert (refused(key("removed")).reason, store.rung("a" * 64)) == ("NoEntry", 2)
    assert store.lookup(key("awaiting")).awaits_check
    monkeypatch.setattr(time, "time", lambda: written + 8 * 86400)
    assert [store.lookup(key(one)).model for one in ("blamed", "closed")] == ["blamed", "closed"]
