"""`warmstart run -- python job.py`, with real vLLM and real Ray."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest

from devkit.local import run
from devkit.models import variant_of, zoo_models
from devkit.models.zoo import CPU
from devkit.starts import Starter, prewarm_or_fail
from support import records
from support.models import python_path, reference_tokens
from support.paths import PROGRAMS, ROOT

# Ray looks for its machine's address, so it gets a network with nothing but loopback.
SEALED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def job(folder, model, *arguments, wrapper=(), launcher=(), **variables):
    with tempfile.TemporaryDirectory() as home:
        files = {"JOB_OUTPUT": f"{home}/tokens", "WARMSTART_REPORT": f"{home}/report"}
        empty = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), home)
        given = os.environ | empty | files | variables | {"JOB_MODEL": model.name}
        agent = ["warmstart", "run", f"--cache={folder}/cache", "--"]
        agent = [] if "JOB_ENABLES" in variables else agent
        run(*wrapper, *agent, *launcher, sys.executable, PROGRAMS / "job.py", *arguments, env=given)
        return [json.loads(Path(name).read_text()) for name in files.values()]


@pytest.mark.full
def test_a_servers_prewarm_serves_programs_and_notebooks_and_is_stored_once(tiny, tmp_path):
    prewarm_or_fail(Starter(tmp_path, tiny, ["--max-num-seqs=16"]), cache := tmp_path / "cache")
    with_cowsay = python_path(tmp_path / "site")
    records.install(tmp_path / "site", "cowsay-6.1", {"cowsay.py": ""})
    runs = [
        job(tmp_path, tiny, "--monday", VLLM_CPU_KVCACHE_SPACE="1", **with_cowsay),
        job(tmp_path, tiny, JOB_ENABLES=str(cache)),
    ]
    assert [report["outcome"] for _, report in runs] == ["hit"] * 2, [r["message"] for _, r in runs]
    assert [tokens for tokens, _ in runs] == reference_tokens(tiny) * 2
    assert len(list(cache.glob("v1/*/entries/*"))) == 1


@pytest.mark.full
def test_run_batch_loads_what_the_server_compiled(tmp_path):
    model = zoo_models(["qwen3"], tmp_path, CPU)["qwen3"]
    prewarm_or_fail(Starter(tmp_path, model, ["--max-num-seqs=16"]), tmp_path / "cache")
    body = {"model": model.name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    line = {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": body}
    (tmp_path / "in").write_text(json.dumps(line))
    agent = ["warmstart", "run", f"--cache={tmp_path}/cache", f"--report={tmp_path}/report", "--"]
    files = [f"-i={tmp_path}/in", f"-o={tmp_path}/out", "--max-num-seqs=16"]
    with tempfile.TemporaryDirectory() as home:
        empty = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), home)
        run(*agent, "vllm", "run-batch", "--model", model.name, *model.arguments, *files, env=empty)
    report = json.loads((tmp_path / "report").read_text())
    assert report["outcome"] == "hit", report["message"]


@pytest.mark.full
def test_a_package_that_a_plugin_looks_for_costs_a_compile(tiny, tmp_path):
    site = tmp_path / "site"
    code = "import importlib.util\ndef register(): importlib.util.find_spec('fastops')"
    records.install(site, "prober-1", {"prober.py": code})
    (site / "prober-1.dist-info/entry_points.txt").write_text(
        "[vllm.general_plugins]\nprober = prober:register"
    )
    outcomes = [job(tmp_path, tiny, **python_path(site))[1]["outcome"]]
    for package in ("cowsay", "fastops"):
        records.install(site, f"{package}-1", {f"{package}.py": ""})
        outcomes.append(job(tmp_path, tiny, **python_path(site))[1]["outcome"])
    assert outcomes == ["miss", "hit", "miss"]


@pytest.mark.full
def test_one_script_with_two_models_gets_each_its_own_graph(tiny, tmp_path):
    models = [tiny, variant_of(tiny, tmp_path / "other", rms_norm_eps=1.0)]
    right = reference_tokens(*models)
    runs = [job(tmp_path, model) for model in models * 2]
    assert [tokens for tokens, _ in runs] == right * 2
    assert [report["outcome"] for _, report in runs] == ["miss", "miss", "hit", "hit"]


@pytest.mark.full
@pytest.mark.parametrize(
    "launcher", [(), ("env", "JOB_SERVES_FOR=15")], ids=["program", "launcher"]
)
def test_an_engine_in_a_ray_actor_hits(tiny, tmp_path, launcher):
    variables = python_path(ROOT / ".tools/ray") | {"RAY_USAGE_STATS_ENABLED": "0"}
    runs = [
        job(tmp_path, tiny, "--ray", wrapper=SEALED, launcher=launcher, **variables)
        for _ in range(2)
    ]
    assert [tokens for tokens, _ in runs] == reference_tokens(tiny) * 2
    assert [report["outcome"] for _, report in runs] == ["miss", "hit"]
