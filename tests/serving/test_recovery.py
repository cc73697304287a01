"""Real vLLM with an entry that is whole, and yet of no use."""

import shutil

import pytest

from devkit.starts import Starter
from support.entries import empty_workspace
from support.models import reference_tokens, workspace_of
from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace.journal import EarlyProcessUsed
from warmstart_core.store.address import open_store

pytestmark = pytest.mark.full


def republish(cache, report, change):
    store, workspace = open_store(str(cache), "default"), empty_workspace(cache.parent / "edit")
    entry = restore(store, report["launch_key"], workspace, 60).entry
    change(workspace)
    draft = pack(workspace, LaunchKey(entry.inputs), "default", Answers())
    draft.publish(store, 60)
    return draft.manifest.id


def test_kernels_that_break_the_start_are_dropped_and_quarantined(tiny, tmp_path):
    def break_kernels(workspace):
        for kernel in workspace.root.glob("inductor/*/*.main.so"):
            kernel.write_bytes(kernel.read_bytes()[:4096])

    starter, cache = Starter(tmp_path, tiny), tmp_path / "cache"
    cold = starter.run(cache, publish=True)
    bad = republish(cache, cold.report, break_kernels)
    start = starter.run(cache, publish=True)
    assert (start.tokens, start.report["reason"]) == (cold.tokens, "RestoredStartFailed")
    assert [path.parent.name for path in cache.rglob("quarantine.json")] == [bad]


def test_two_ranks_load_together_or_compile_together(tiny, tmp_path):
    def lose_rank_one(workspace):
        shutil.rmtree(next(workspace.graphs.glob("*_rank1_*")))

    def sources(start):
        return [(graph["rank"], graph["reason"]) for graph in start.report["graphs"]]

    starter = Starter(tmp_path, tiny, ["--tensor-parallel-size=2"], {"OMP_NUM_THREADS": "1"})
    cache = tmp_path / "cache"
    cold = starter.run(cache, publish=True)
    warm = starter.run(cache)
    assert (warm.report["outcome"], sources(warm)) == ("hit", [(0, "Restored"), (1, "Restored")])
    assert len(workspace_of(warm).journal.events(EarlyProcessUsed)) == 3, warm.report["message"]
    republish(cache, cold.report, lose_rank_one)
    uneven = starter.run(cache)
    assert sources(uneven) == [(0, "RanksDisagree"), (1, "NoGraph")]
    assert [cold.tokens, warm.tokens, uneven.tokens] == reference_tokens(tiny) * 3
