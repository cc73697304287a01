"""The shortcuts change when work is done, and nothing that vLLM computes."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from devkit.local import wait_for
from devkit.models import completion
from support.models import workspace_of
from warmstart_agent.workspace.journal import CompilerRan, WarmedUp, WeightsBegun

USUAL = [{"top_p": 0.9, "logprobs": 5}, {"top_k": 7, "top_p": 0.5}, {"temperature": 0.5}]
OF_THE_ENGINE = (
    r"GPU KV cache size: [\d,]+ tokens",
    r"Graph capturing finished in \d+ secs, (took \S+ GiB)",
    r"CUDA graphs (\([^)]*\)): 100%.* (\d+)/",
)


def settled(log):
    found = [set(re.findall(pattern, log)) for pattern in OF_THE_ENGINE]
    assert all(found), found
    return found


def kernels(disk):
    return {path.name for path in disk.rglob("*.cubin") if len(path.stem) < 52}


def engine_of(start):
    (begun,) = workspace_of(start).journal.events(WeightsBegun)
    return psutil.Process(begun.pid)


def was_forked(engine):
    """A spawned process has libraries at addresses of its own."""
    own, parents = (
        next(area.addr for area in one.memory_maps(grouped=False) if "libtorch_cpu" in area.path)
        for one in (engine, engine.parent())
    )
    return own == parents


def has_tilelang(engine):
    return any("tilelang" in area.path for area in engine.memory_maps())


def test_a_hit_takes_them_all_and_is_as_stock_vllm(starter, tmp_path):
    starts, agent = starter("qwen3"), ["run", f"--cache={tmp_path}/cache", "--drain-timeout=60"]
    starts.stock(tmp_path / "kept")  # a compile takes memory, which its own KV cache then lacks
    (tmp_path / "kept/log").unlink()
    stock = starts.stock(tmp_path / "kept")
    assert (
        kernels(starts.run(tmp_path / "cache", publish=True).disk) >= kernels(stock.disk) != set()
    )
    with starts.serving(agent, publish=False) as (hit, server):
        assert (hit.report["outcome"], hit.tokens) == ("hit", stock.tokens)
        assert settled(hit.log) == settled(stock.log)
        assert hit.report["kinds"]["memos"] == {"restored": 3, "new": 0}
        engine = engine_of(hit)
        assert (was_forked(engine), has_tilelang(engine)) == (True, False)

        for way in USUAL:
            server.request("/v1/completions", {"prompt": "A question", "max_tokens": 2, **way})
        workspace = workspace_of(hit)
        triton = workspace.kinds["triton"]
        assert workspace.made_since_ready(triton, workspace.files(triton)) == set()
        assert workspace.journal.events(CompilerRan) == []
        assert len(workspace.journal.events(WarmedUp)) == 1

        check_that_it_drains(engine, server)


def check_that_it_drains(engine, server):
    with ThreadPoolExecutor() as pool:
        spent = sum(engine.cpu_times()[:2])
        answer = pool.submit(server.request, "/v1/completions", completion([[5]] * 64, 500))
        wait_for("the engine to work", lambda: sum(engine.cpu_times()[:2]) > spent + 0.2, 60, 0.01)
        engine.parent().parent().send_signal(signal.SIGTERM)
        assert not answer.done()
        assert {len(one["token_ids"]) for one in answer.result()["choices"]} == {500}
        wait_for("its end", lambda: not engine.is_running(), 60)


@pytest.mark.full
def test_a_method_that_the_user_chose_is_kept(starter, tmp_path):
    starts = starter("qwen3", VLLM_WORKER_MULTIPROC_METHOD="spawn")
    starts.run(tmp_path / "cache", publish=True)
    with starts.serving(["run", f"--cache={tmp_path}/cache"], publish=False) as (hit, _):
        assert (hit.report["outcome"], was_forked(engine_of(hit))) == ("hit", False)


@pytest.mark.full
def test_two_ranks_are_forked_too(starter, tmp_path):
    starts = starter("qwen3", "-tp=2", NULLGPU_COUNT="2")
    cold = starts.run(tmp_path / "cache", publish=True)
    with starts.serving(["run", f"--cache={tmp_path}/cache"], publish=False) as (hit, _):
        assert (hit.report["outcome"], hit.tokens) == ("hit", cold.tokens)
        workers = workspace_of(hit).journal.events(WeightsBegun)
        assert [was_forked(psutil.Process(one.pid)) for one in workers] == [True, True]
