"""Every release must read tests/cases/formats/format-1. Never write those files again."""

import pytest

from support.entries import empty_workspace, files_in, opened_sample
from support.paths import FORMATS
from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace.artifacts import Identity
from warmstart_core.admin.admins import BucketAdmin
from warmstart_core.store.folder import Folder

STORED = FORMATS / "format-1"


@pytest.mark.parametrize("way", ["signed", "exported"])
def test_an_entry_of_format_1_restores_whole(tmp_path, way):
    admin = opened_sample(STORED, way, tmp_path)
    (entry,) = admin.entries(None)
    assert (entry.model, entry.state, entry.pinned) == ("sample", "current", way == "signed")
    workspace = empty_workspace(tmp_path / "new")
    manifest = restore(admin.store("team"), entry.launch_key, workspace, 30).entry
    (graph,), files = manifest.graphs, files_in(workspace)
    assert (graph.tag, graph.prefix, graph.rank) == ("backbone", "model", 0)
    assert b'"tag": "backbone"' in files.pop(f"graphs/{graph.blob}/graph.json")
    assert files == {
        f"graphs/{graph.blob}/function": b"function",
        f"graphs/{graph.blob}/facts.json": b"{}",
        "inductor/ab/kernel.so": b"\x7fELF",
        "triton/AB/kernel.cubin": b"cubin",
        "vllm/modelinfos/llama.json": b"{}",
    }


def test_the_samples_launch_key_and_graph_signature_are_computed_as_they_were(tmp_path):
    store = BucketAdmin(Folder(STORED / "store")).store("team")
    (pointer,) = STORED.glob("store/v1/team/keys/*")
    workspace = empty_workspace(tmp_path / "new")
    manifest = restore(store, pointer.name, workspace, 30).entry
    again = pack(workspace, LaunchKey(manifest.inputs), "team", Answers()).manifest
    assert (again.launch_key, again.graphs) == (manifest.launch_key, manifest.graphs)
    assert manifest.graphs[0].blob.startswith(f"{Identity('backbone', 'model', 0).stem}.")
