"""Real vLLM with two tensor-parallel ranks."""

import shutil
from types import SimpleNamespace

import pytest

from devkit.starts import Starter
from support.entries import republish
from support.models import reference_tokens, workspace_of
from warmstart_agent.supervisor.targets import HeadlessNode
from warmstart_agent.workspace.journal import EarlyProcessUsed, GraphDone, Listening


@pytest.fixture(scope="module")
def two(tiny, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("ranks")
    starter = Starter(scratch, tiny, ["--tensor-parallel-size=2"], {"OMP_NUM_THREADS": "1"})
    cache = scratch / "cache"
    cold = starter.run(cache, publish=True)
    return SimpleNamespace(starter=starter, cache=cache, cold=cold, warm=starter.run(cache))


def sources(start):
    return [(graph["rank"], graph["reason"]) for graph in start.report["graphs"]]


def test_both_ranks_hit(two, tiny):
    warm = two.warm
    assert (warm.report["outcome"], sources(warm)) == ("hit", [(0, "Restored"), (1, "Restored")])
    assert len(workspace_of(warm).journal.events(EarlyProcessUsed)) == 3, warm.report["message"]
    assert [two.cold.tokens, warm.tokens] == reference_tokens(tiny) * 2


def test_as_a_headless_node_they_are_ready_after_their_graphs_and_before_the_server(two):
    workspace = workspace_of(two.cold)
    ready = HeadlessNode(None, workspace).ready_at(None)
    (listening,), graphs = workspace.journal.events(Listening), workspace.journal.events(GraphDone)
    assert max(graph.at for graph in graphs) < ready < listening.at


@pytest.mark.full
def test_if_one_rank_must_compile_both_do(two, tmp_path):
    def lose_rank_one(workspace):
        shutil.rmtree(next(workspace.graphs.glob("*_rank1_*")))

    republish(two.cache, two.cold.report, lose_rank_one, tmp_path / "cache")
    uneven = two.starter.run(tmp_path / "cache")
    assert (sources(uneven), uneven.tokens) == (
        [(0, "RanksDisagree"), (1, "NoGraph")],
        two.cold.tokens,
    )
