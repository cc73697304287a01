"""Real vLLM, on its default compile path, against the service on real S3 and Redis."""

import json
import os
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from devkit.local import free_port, run, wait_for
from devkit.models import variant_of
from devkit.starts import Starter, check_hit
from support.entries import everything_stored, quarantined_in, republish
from support.models import SECRETS, TRACED, python_path, reference_tokens, workspace_of
from support.paths import PLUGINS
from support.prometheus import panel_queries, scraping
from support.release import released_agent, with_agent
from warmstart_agent.workspace.journal import EarlyProcessUsed

# All that may differ in a new pod. Starter also changes the home, the work directory and the port.
OTHER_ARGUMENTS = [
    *("--served_model_name", "other", "--api-key=secret", "--max-logprobs", "7"),
    *("--override-generation-config", '{"temperature": 0.5}', "--dtype=float"),
]
# The first release's keys had these, so its entries cannot be hits with them.
LATER_ARGUMENTS = ["--max-num-batched", "512", "--kv-events-config.topic=kv@192.0.2.1"]
LATER_VARIABLES = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": "/other.cache"}
IN_A_SHELL = ("sh", "-c", 'python3 -m vllm.entrypoints.openai.api_server --model "$@"; :', "-")
UNLISTED = ["--stream-interval=2"]  # harmless, and not on our list
OTHER_VARIABLES = {
    "PYTHONHASHSEED": "7",
    "HOSTNAME": "other",
    "LOGNAME": "other",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_ENGINE_READY_TIMEOUT_S": "999",
    "VLLM_NIXL_SIDE_CHANNEL_PORT": "5999",
    "VLLM_BUILD_COMMIT": "abc",
    "VLLM_MAX_N_SEQUENCES": "9",
}


@pytest.fixture(scope="module")
def prometheus(service, tmp_path_factory):
    with scraping(tmp_path_factory.mktemp("prometheus"), [f"127.0.0.1:{service.port}"]) as server:
        yield server


@pytest.fixture(scope="module")
def two_models(tiny, service, prometheus, tmp_path_factory):
    """They have equal shapes and weights, and differ in a constant that is compiled in.

    The agent of the first release publishes the second, so its hits show that launch keys and graph
    signatures have not changed.
    """
    scratch = tmp_path_factory.mktemp("two")
    models = [tiny, variant_of(tiny, scratch / "other", rms_norm_eps=1.0)]

    script = f'exec {sys.executable} {released_agent(scratch / "old")} "$@"'
    agents = [{}, with_agent(scratch / "bin", script, os.environ["PATH"])]

    def first_start(model, agent):
        return Starter(scratch, model, variables=SECRETS | agent).run(service.url, publish=True)

    def new_pod(model):
        if model is not tiny:
            return Starter(scratch, model, OTHER_ARGUMENTS, OTHER_VARIABLES).run(service.url)
        others = (OTHER_ARGUMENTS + LATER_ARGUMENTS, OTHER_VARIABLES | LATER_VARIABLES)
        return Starter(scratch, model, *others, IN_A_SHELL).run(service.url)

    with ThreadPoolExecutor() as both:
        cold = list(both.map(first_start, models, agents))
        warm = list(both.map(new_pod, models))
    return SimpleNamespace(models=models, cold=cold, warm=warm, right=reference_tokens(*models))


def test_each_first_start_compiles_and_publishes(two_models):
    for start in two_models.cold:
        assert (start.report["outcome"], start.report["published"]) == ("miss", True), start.log
    assert [start.tokens for start in two_models.cold] == two_models.right


def test_each_model_hits_its_own_graph(two_models):
    assert two_models.right[0] != two_models.right[1]
    assert [start.tokens for start in two_models.warm] == two_models.right
    for start in two_models.warm:
        assert start.report["outcome"] == "hit", start.report["message"]
        assert [(g["tag"], g["rank"], g["source"]) for g in start.report["graphs"]] == [
            ("backbone", 0, "cache")
        ]
        assert start.report["kinds"]["inductor"]["restored"] > 0
        assert "warmstart: hit, 1 graph, " in start.log


def test_a_hit_imports_in_its_three_processes_at_once(two_models):
    for start in two_models.warm:
        assert len(workspace_of(start).journal.events(EarlyProcessUsed)) == 2, start.report[
            "message"
        ]


def test_the_phases_tell_a_compile_from_a_load(two_models):
    warm = two_models.warm[0]
    assert warm.report["phases"]["check"] > 0
    untraced = {"tracing"} if any(workspace_of(warm).graphs.glob("*/function")) else set()
    for start, absent in ((two_models.cold[0], {"load"}), (warm, {"compile", *untraced})):
        phases = start.report["phases"]
        idle = {name for name in phases if not phases[name]} - {"restore", "download", "check"}
        assert idle == absent | {"capture"}
        assert sum(phases.values()) == pytest.approx(start.report["ready_seconds"])


def test_prometheus_has_these_starts_for_the_dashboard(two_models, prometheus):
    starts = "sum(warmstart_start_duration_seconds_count)"
    wait_for("four starts", lambda: prometheus.value(starts) == 4, 30)
    saved = sum(start.report["saved_seconds"] for start in two_models.warm)
    assert prometheus.value("warmstart_start_saved_seconds_total") == pytest.approx(saved)
    assert saved > 0
    of_starts = [(title, query) for title, query in panel_queries() if "warmstart_start_" in query]
    assert of_starts
    assert [title for title, query in of_starts if not prometheus.query(query)] == []


def test_the_doctor_finds_this_vllm_sound(service):
    found = json.loads(run("warmstart", "doctor", "--json", f"--cache={service.url}"))
    not_ok = {one["check"]: one["status"] for one in found["checks"] if one["status"] != "ok"}
    assert not_ok == {"gpu": "skipped"}, found


def test_the_model_at_another_path_finds_its_own_graph_by_its_signature(
    two_models, service, tmp_path
):
    moved = variant_of(two_models.models[1], tmp_path / "moved")
    start = Starter(tmp_path, moved, UNLISTED).run(service.url, publish=True)
    assert (start.tokens, start.report["outcome"]) == (two_models.right[1], "hit"), start.report
    assert start.report["launch_key"] != two_models.warm[1].report["launch_key"]
    assert start.report["published"]


@pytest.mark.full
@pytest.mark.parametrize("plugins", [(), [PLUGINS / "piecewise"]], ids=["cpu", "piecewise"])
def test_so_does_a_model_that_is_traced_at_each_start(tiny, tmp_path, plugins):
    variables, cache = TRACED | python_path(*plugins), tmp_path / "cache"
    cold = Starter(tmp_path, tiny, (), variables).run(cache, publish=True)
    moved = Starter(tmp_path, variant_of(tiny, tmp_path / "moved"), UNLISTED, variables).run(cache)
    check_hit(moved, cold)
    assert "found by graph signature" in moved.report["message"]


def test_no_secret_reaches_an_entry_a_report_a_log_or_a_metric(two_models, service):
    stored = everything_stored(service.url)
    ours = [line for s in two_models.cold for line in s.log.splitlines() if "warmstart:" in line]
    said = [ours, [s.report for s in two_models.cold], service.log.read_text()]
    assert b"backbone" in stored
    assert b"s3cr3t" not in stored + f"{said} {service.get('/metrics')}".encode()


@pytest.mark.full
def test_with_the_service_down_it_compiles_serves_and_says_why(tiny, two_models, tmp_path):
    start = Starter(tmp_path, tiny).run(f"http://127.0.0.1:{free_port()}")
    assert start.tokens == two_models.right[0]
    assert (start.report["outcome"], start.report["reason"]) == ("miss", "CacheUnavailable")
    assert "Connection refused" in start.report["message"]


def test_no_user_gets_an_answer_of_kernels_that_load_and_compute_wrongly(
    tiny, two_models, service, tmp_path
):
    def change_a_constant(workspace):
        epsilon = json.loads((tiny.folder / "config.json").read_text())["rms_norm_eps"]
        for kernel in workspace.root.glob("inductor/*/*.main.so"):
            old, new = (struct.pack("f", value) for value in (epsilon, 100))
            kernel.write_bytes(kernel.read_bytes().replace(old, new))

    cache = tmp_path / "cache"
    bad = republish(service.url, two_models.cold[0].report, change_a_constant, cache)
    start = Starter(tmp_path, tiny).run(cache)  # which asks as soon as /health answers
    assert (start.tokens, start.report["reason"]) == (two_models.right[0], "RestoredStartFailed")
    assert "answered otherwise than recorded" in start.report["message"]
    assert quarantined_in(cache) == [bad]


@pytest.mark.full
def test_kernels_that_break_the_start_are_dropped_and_quarantined(
    tiny, two_models, service, tmp_path
):
    def break_kernels(workspace):
        for kernel in workspace.root.glob("inductor/*/*.main.so"):
            kernel.write_bytes(kernel.read_bytes()[:4096])

    cache = tmp_path / "cache"
    bad = republish(service.url, two_models.cold[0].report, break_kernels, cache)
    start = Starter(tmp_path, tiny).run(cache, publish=True)
    assert (start.tokens, start.report["reason"]) == (two_models.right[0], "RestoredStartFailed")
    assert quarantined_in(cache) == [bad]
