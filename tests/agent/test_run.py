import shutil

import pytest

from devkit.local import free_port
from support.paths import STANDIN


def test_a_miss_publishes_and_the_next_start_hits(agent):
    cold = agent.fill()
    assert (cold["outcome"], cold["reason"], cold["published"]) == ("miss", "NoEntry", True)
    warm = agent.serve()
    assert (warm["version"], warm["outcome"], warm["published"]) == (1, "hit", False)
    assert warm["kinds"]["triton"] == {"restored": 1, "new": 0}
    assert sum(warm["phases"].values()) == pytest.approx(warm["ready_seconds"], abs=0.02)
    (last,) = (line for line in agent.log.splitlines() if "so far a hit" not in line)
    assert last.startswith("warmstart: hit, 0 graphs, 0.0 MB in ")


def test_the_default_cache_is_a_folder_under_the_users_cache_directory(agent):
    agent.fill(WARMSTART_CACHE="")
    assert list((agent.folder / "home/warmstart/store/v1/default/keys").iterdir())


def test_another_model_or_namespace_misses(agent):
    agent.fill()
    assert agent.serve(model="other")["reason"] == "NoEntry"
    assert agent.serve(WARMSTART_NAMESPACE="other")["reason"] == "NoEntry"


def test_an_api_key_is_used_and_never_stored(agent):
    agent.fill("--api-key", "s3cr3t", VLLM_SOME_TOKEN="s3cr3t")
    assert "s3cr3t" not in str(agent.manifests) + agent.log + str(agent.report)


def test_read_only_restores_and_does_not_publish(agent):
    agent.serve(until="published", WARMSTART_CACHE_MODE="ReadOnly")
    assert "not published: the cache mode is ReadOnly" in agent.log
    assert agent.manifests == []
    agent.fill()
    assert agent.serve(WARMSTART_CACHE_MODE="ReadOnly")["outcome"] == "hit"


def test_a_disabled_cache_is_bypassed(agent):
    report = agent.serve(until="bypass", WARMSTART_CACHE_MODE="Disabled")
    assert (report["outcome"], report["reason"]) == ("bypass", "Disabled")
    assert not agent.store.exists()


@pytest.mark.parametrize(
    ("name", "outcome", "said"),
    [
        ("load_model", "bypass", "there is no load_model in vllm.v1.worker.gpu_worker"),
        ("capture_model", "miss", "no entry"),
    ],
    ids=["required", "optional"],
)
def test_a_vllm_whose_hook_points_have_moved_is_bypassed(agent, tmp_path, name, outcome, said):
    for source in shutil.copytree(STANDIN / "vllm", tmp_path / "moved/vllm").rglob("*.py"):
        source.write_text(source.read_text().replace(name, "renamed"))
    with agent.serving(PYTHONPATH=str(tmp_path / "moved")):
        agent.wait_for("warmstart: bypass" if outcome == "bypass" else "warmstart: published")
        assert agent.tokens() == [7, 7]
    assert (agent.report["outcome"], said in agent.report["message"]) == (outcome, True)
    assert len(agent.manifests) == (outcome == "miss")


def test_a_service_that_refuses_costs_a_compile(agent):
    address = f"http://127.0.0.1:{free_port()}"
    report = agent.serve(until="not published", WARMSTART_CACHE=address)
    assert (report["outcome"], report["reason"]) == ("miss", "CacheUnavailable")
    assert f"{address}: Connection refused" in report["message"]


def test_a_damaged_entry_is_healed_by_the_next_start(agent):
    agent.fill()
    (blob,) = agent.store.glob("v1/*/entries/*/blobs/*")
    blob.write_bytes(blob.read_bytes()[:-1])
    assert agent.fill()["reason"] == "CorruptEntry"
    assert agent.serve()["outcome"] == "hit"


def test_two_starts_can_share_a_work_directory(agent, tmp_path):
    agent.fill()
    work = str(tmp_path / "work $x 'é'")
    with agent.serving(WARMSTART_WORK_DIR=work):
        agent.port = free_port()
        assert agent.serve(model="other", WARMSTART_WORK_DIR=work)["outcome"] == "miss"
        assert len(list(tmp_path.glob("work*/*/caches/triton/kernel/code"))) == 2


def test_a_sitecustomize_of_the_images_own_still_runs(agent, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import os\nif 'TRITON_CACHE_DIR' in os.environ: os.environ['STANDIN_TOKEN'] = '42'"
    )
    path = f"{tmp_path / 'site'}:{agent.variables['PYTHONPATH']}"
    with agent.serving(PYTHONPATH=path):
        assert agent.tokens() == [42, 42]


def test_another_server_on_the_port_is_not_taken_for_ours(agent):
    with agent.serving(WARMSTART_CACHE_MODE="Disabled"):
        agent.report_file.unlink()
        assert agent.finish("run", STANDIN_WEIGHTS="1").returncode == 1  # the address is in use
        assert (agent.report["reason"], agent.report["ready_seconds"]) == ("StartFailed", None)


def test_vllm_is_told_to_drain_unless_the_user_has_said_how(agent):
    agent.serve(WARMSTART_DRAIN_TIMEOUT="50")
    agent.serve("--shutdown_timeout", "3", WARMSTART_DRAIN_TIMEOUT="50")
    assert [start[-1] for start in agent.take_starts()] == ["--shutdown-timeout=50", "3"]


def test_a_vllm_that_cannot_drain_is_not_told_to(agent, tmp_path):
    (tmp_path / "old/vllm/engine").mkdir(parents=True)
    (tmp_path / "old/vllm/engine/arg_utils.py").write_text("")
    path = f"{tmp_path / 'old'}:{agent.variables['PYTHONPATH']}"
    agent.serve(WARMSTART_DRAIN_TIMEOUT="50", PYTHONPATH=path)
    assert "shutdown" not in str(agent.take_starts())


def test_probes_are_kept_out_of_the_log_of_a_vllm_that_can_do_that(agent):
    source = agent.folder / "site/vllm/entrypoints/launchers/cli_args.py"
    source.parent.mkdir(parents=True)
    agent.variables["PYTHONPATH"] += f":{agent.folder}/site"
    for text in ("port: int", "disable_access_log_for_endpoints: str"):
        source.write_text(text)
        assert agent.serve(WARMSTART_QUIET_PROBES="true")["inputs"]["arguments"] == {}
    flag = "--disable-access-log-for-endpoints=/health,/metrics"
    assert [flag in words for words in agent.take_starts()] == [False, True]


def test_the_listing_tells_entries_of_one_model_apart(agent):
    for seed in "12":
        agent.fill(f"--seed={seed}", "--dtype=half")
    rows = agent.ask("cache", "ls").stdout.splitlines()
    assert sorted(row.partition("ago")[2].strip() for row in rows[1:]) == ["--seed 1", "--seed 2"]


def test_a_start_that_is_under_way_says_its_outcome_and_phase(agent):
    agent.fill()
    with agent.running(STANDIN_WEIGHTS="6"):
        agent.wait_for("so far a hit, vLLM is loading the weights")
        said = agent.ask("explain", agent.report_file)
        assert (said.stdout, agent.report_file.exists()) == (
            "so far a hit, vLLM is loading the weights\n",
            False,
        )
        agent.wait_for("ready in")
        assert not list(agent.report_file.parent.glob("*.partial"))
