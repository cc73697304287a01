"""What a prewarm verifies, on real vLLM."""

import json

import pytest

from devkit.models import SMOLLM2, fetch_model
from devkit.starts import Starter
from support.models import python_path
from support.needs import need_vllm
from support.paths import PLUGINS


def manifests(cache):
    return [json.loads(path.read_text()) for path in cache.rglob("manifest.json")]


@pytest.mark.full
def test_an_embedding_model_behind_an_api_key(tmp_path):
    need_vllm()
    model = fetch_model("sentence-transformers/all-MiniLM-L6-v2", tmp_path)
    done = Starter(tmp_path, model, ["--api-key=s3cr3t"]).prewarm(tmp_path / "cache")
    assert done.exit_code == 0, done.log
    (manifest,) = manifests(tmp_path / "cache")
    assert manifest["checks"] == ["restored", "served"]
    assert manifest["answers"]["vector"]


@pytest.mark.full
def test_the_ordinary_drift_of_bfloat16_passes_the_eager_comparison(tmp_path):
    need_vllm()
    arguments = ["--dtype=bfloat16", "--max-model-len=256", "--max-num-batched-tokens=64"]
    starter = Starter(tmp_path, fetch_model(SMOLLM2, tmp_path), arguments)
    done = starter.prewarm(tmp_path / "cache", "--compare-eager=always")
    assert done.exit_code == 0, done.log
    assert manifests(tmp_path / "cache")[0]["checks"] == ["eager", "restored", "served"]


@pytest.mark.full
def test_a_server_on_a_unix_socket(tiny, tmp_path):
    done = Starter(tmp_path, tiny, [f"--uds={tmp_path}/s"]).prewarm(tmp_path / "cache")
    assert done.exit_code == 0, done.log
    assert manifests(tmp_path / "cache")[0]["checks"] == ["restored", "served"]


@pytest.mark.full
def test_dummy_weights_are_published_but_not_as_compared(tiny, tmp_path):
    starter = Starter(tmp_path, tiny, ["--load-format=dummy"])
    done = starter.prewarm(tmp_path / "cache", "--compare-eager=always")
    assert done.exit_code == 0, done.log
    assert manifests(tmp_path / "cache")[0]["checks"] == ["served"]


def test_a_config_that_starts_cleanly_and_produces_garbage_is_caught(tiny, tmp_path):
    config = {
        "inductor_passes": {"post_grad_custom_post_pass": "garbage_pass.forget_the_reciprocal"}
    }
    variables = python_path(PLUGINS / "garbage", PLUGINS / "piecewise")
    done = Starter(tmp_path, tiny, ["-cc", repr(config)], variables).prewarm(tmp_path / "cache")
    assert done.exit_code == 21, done.log
    assert "the compiled model's output is wrong" in done.log.splitlines()[-1]
    assert manifests(tmp_path / "cache") == []
