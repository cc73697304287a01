"""A prewarm, then a hit on an empty disk. The null GPU shows what is built, and no numbers."""

import json

import pytest

from devkit.local import wait_for
from devkit.starts import prewarm_or_fail
from support.models import workspace_of
from warmstart_agent.workspace.journal import CompilerRan

CLIENTS = [{"logprobs": 0}, {"logprobs": 4}, {"top_p": 0.5}, {"top_k": 7, "top_p": 0.5, "seed": 3}]
ENCODER = '-cc={"compile_mm_encoder": true}'


def case(model, *arguments, graphs=1, full=True, **options):
    name = "-".join([model, options.get("vllm", "0.35"), *(a.strip("-")[:4] for a in arguments)])
    marks = [pytest.mark.full] if full else []
    return pytest.param(model, arguments, options, graphs, id=name, marks=marks)


def check_hit(start, graphs):
    assert start.report["outcome"] == "hit", start.report["message"]
    assert [graph["source"] for graph in start.report["graphs"]] == ["cache"] * graphs
    assert start.report["phases"]["tracing"] == 0


@pytest.mark.parametrize(
    ("model", "arguments", "options", "graphs"),
    [
        case("llama", full=False),
        case("qwen3.5", graphs=0),
        case("qwen3", vllm="0.32"),
        case("llama", "--model-impl=transformers", vllm="0.32"),
        case("qwen3-moe-fp8"),
        case("llama-eagle", graphs=2),
        case("qwen2.5-vl", ENCODER, graphs=7),
    ],
)
def test_a_hit_neither_traces_nor_builds(starter, tmp_path, model, arguments, options, graphs):
    starts = starter(model, *arguments, **options)
    prewarm_or_fail(starts, tmp_path / "cache", "--compare-eager=never")
    with starts.serving(["run", f"--cache={tmp_path}/cache"], publish=False) as (hit, server):
        check_hit(hit, graphs)
        if ENCODER in arguments:  # its four blocks share one artifact
            assert hit.report["kinds"]["graphs"]["restored"] == graphs - 3
        for way in CLIENTS:
            server.request("/v1/completions", {"prompt": "A question", "max_tokens": 2, **way})
        assert workspace_of(hit).journal.events(CompilerRan) == []


@pytest.mark.full
def test_what_nvcc_built_is_published_and_serves_two_replicas_on_one_machine(starter, tmp_path):
    starts = starter("qwen3", VLLM_USE_FLASHINFER_SAMPLER="1")
    prewarm_or_fail(starts, tmp_path / "cache")
    agent = ["run", f"--cache={tmp_path}/cache", f"--work-dir={tmp_path}/work"]
    with (
        starts.serving(agent, publish=False) as (one, _),
        starts.serving(agent, publish=False) as (other, _),
    ):
        check_hit(one, graphs=1)
        check_hit(other, graphs=1)
        assert len(list(tmp_path.glob("work/*/caches/flashinfer/**/sampling.so"))) == 2


@pytest.mark.full
def test_what_stock_vllm_built_with_nvcc_in_the_home_is_not_built_again(starter, tmp_path):
    starts, home = starter("qwen3", VLLM_USE_FLASHINFER_SAMPLER="1"), tmp_path / "home"
    starts.stock(home)
    (built,) = home.glob(".cache/flashinfer/**/sampling.so")
    agent, made = ["run", f"--cache={tmp_path}/cache"], built.stat().st_mtime_ns
    with starts.serving(agent, publish=True, kept_disk=home) as (start, _):
        workspace = workspace_of(start)
        both = (built, *workspace.root.rglob("sampling.so"))
        assert [one.stat().st_mtime_ns for one in both] == [made, made]
        assert "nvcc" not in {build.name for build in workspace.journal.events(CompilerRan)}
        assert start.report["published"]


@pytest.mark.full
def test_a_patch_of_the_driver_hits_and_another_branch_does_not(starter, tmp_path):
    def start(driver):
        return starter("qwen3", NULLGPU_DRIVER=driver).run(tmp_path / "cache", publish=True)

    start("580.65.06")
    check_hit(start("580.82.07"), graphs=1)
    assert start("590.44.01").report["outcome"] == "miss"


@pytest.mark.full
def test_kernels_that_clients_need_are_counted_apart_from_a_hit(starter, tmp_path):
    starts = starter("qwen3")
    starts.run(
        tmp_path / "cache", publish=True
    )  # a serving pod tries only the usual ways of sampling
    with starts.serving(["run", f"--cache={tmp_path}/cache"], publish=False) as (hit, server):
        rare = {"prompt": "A question", "max_tokens": 2, "logit_bias": {"7": 1}, "min_p": 0.1}
        server.request("/v1/completions", rare | {"logprobs": 6})

        def report():
            return json.loads((hit.disk / "report.json").read_text())

        wait_for("the count", lambda: report()["late_files"].get("triton"), 180)
        assert report()["outcome"] == "hit"
