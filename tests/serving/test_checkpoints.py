"""One compile serves the checkpoints of an architecture, and never one that it does not fit."""

import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from devkit.models import variant_of, zoo_models
from devkit.models.zoo import CPU
from devkit.starts import Starter, prewarm_or_fail
from support.models import reference_tokens
from support.needs import need_vllm


def reweighted(model, change):
    """`change` is given the weights, by name, and returns those that it replaces."""
    path = model.folder / "model.safetensors"
    weights = load_file(path)
    changed = {name: value.clone() for name, value in change(weights).items()}
    assert changed
    save_file(weights | changed, path, {"format": "pt"})
    return model


def scaled(ending, factor):
    return lambda weights: {k: v * factor for k, v in weights.items() if k.endswith(ending)}


def on_the_hub(model, home, name, commit):
    """As the hub's client leaves it after a download."""
    repository = home / "hub" / f"models--{name.replace('/', '--')}"
    shutil.copytree(model.folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)
    return replace(model, name=name)


@pytest.mark.full
def test_a_new_commit_and_another_repositorys_fine_tune_are_hits(tiny, tmp_path):
    home = tmp_path / "hub-home"

    def starter(model, name, commit):
        offline = {"HF_HOME": str(home), "HF_HUB_OFFLINE": "1"}
        return Starter(tmp_path, on_the_hub(model, home, name, commit), variables=offline)

    tuned = variant_of(tiny, tmp_path / "tuned", eos_token_id=[2, 9], use_cache=False)
    reweighted(tuned, scaled("down_proj.weight", -1))
    # Only a verified entry is given to weights that it has no answer for.
    prewarm_or_fail(starter(tiny, "team/base", "a" * 40), tmp_path / "cache")
    later = (starter(tiny, "team/base", "b" * 40), starter(tuned, "other/tuned", "c" * 40))
    starts = [one.run(tmp_path / "cache", publish=True) for one in later]
    base, other = reference_tokens(tiny, tuned)
    assert base != other
    assert [start.tokens for start in starts] == [base, other]
    assert [start.report["outcome"] for start in starts] == ["hit", "hit"]


@pytest.mark.full
def test_remote_code_hits_in_another_home_and_misses_once_its_revision_moves(tiny, tmp_path):
    def start(home, commit):
        model = on_the_hub(tiny, tmp_path / home, "team/base", commit)
        offline = {"HF_HOME": str(tmp_path / home), "HF_HUB_OFFLINE": "1"}
        starter = Starter(tmp_path, model, ["--trust-remote-code"], offline)
        return starter.run(tmp_path / "cache", publish=True).report

    starts = [start("one", "a" * 40), start("two", "a" * 40), start("three", "b" * 40)]
    assert [report["outcome"] for report in starts] == ["miss", "hit", "miss"]
    assert f"revision: {'a' * 40} -> {'b' * 40}" in starts[2]["message"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "config", "change"),
    [
        pytest.param(
            "qwen3",
            {"tie_word_embeddings": True},
            lambda weights: {"lm_head.weight": weights["model.embed_tokens.weight"]},
            id="tied-head",
        ),
        pytest.param("qwen3-int8", {}, scaled("down_proj.weight_scale", 4), id="weight-scales"),
        pytest.param("qwen3-int8", {}, scaled("input_scale", 1 / 16), id="input-scales"),
        pytest.param("qwen3-moe", {}, scaled("experts.1.down_proj.weight", -4), id="an-expert"),
        pytest.param("qwen3-moe", {"num_experts_per_tok": 1}, None, id="experts-per-token"),
    ],
)
def test_a_twin_answers_as_it_does_under_stock_vllm(tmp_path, name, config, change):
    need_vllm()
    model = zoo_models([name], tmp_path, CPU)[name]
    prewarm_or_fail(Starter(tmp_path, model), tmp_path / "cache")
    first = Starter(tmp_path, model).run(tmp_path / "cache")
    twin = variant_of(model, tmp_path / "twin", **config)
    starter = Starter(tmp_path, reweighted(twin, change) if change else twin)
    start = starter.run(tmp_path / "cache")
    assert start.tokens == starter.stock().tokens != first.tokens
    assert config or start.report["outcome"] == "hit", start.report["message"]
