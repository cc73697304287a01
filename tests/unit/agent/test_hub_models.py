import json

import pytest

from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.engine.hub_models import (
    HubModel,
    Role,
    at_commit,
    hub_models,
    opens_shards_in_turn,
    why_not_from_a_folder,
)
from warmstart_agent.weights.selection import INDEX, Loading, select

TWO = ["model-2-of-10.safetensors", "model-10-of-10.safetensors"]


def command(*words):
    return parse_serve_command(["vllm", "serve", *words])


@pytest.mark.parametrize(
    ("words", "models"),
    [
        (["a/b"], [("a/b", "main")]),
        (["gpt2", "--revision", "v1"], [("gpt2", "v1")]),
        (["/models/b"], []),
        (["s3://a/b"], []),
        (["a/b:Q4_K_M"], []),
        (["a/b", "-sc", '{"model": "ngram"}'], [("a/b", "main")]),
        (["/b", "-sc", '{"model": "a/d", "revision": "v2"}'], [("a/d", "v2")]),
        (["/b", "--speculative-config.model", "a/d"], [("a/d", "main")]),
        (["/b", "--spec-model=a/d"], [("a/d", "main")]),
    ],
)
def test_the_models_of_a_command(words, models):
    assert hub_models(command(*words)) == [HubModel(*one) for one in models]


def test_a_folder_that_looks_like_an_id_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a/b").mkdir(parents=True)
    assert hub_models(command("a/b")) == []


@pytest.mark.parametrize(
    ("flag", "is_cached", "is_streamed"),
    [
        ("--seed=1", True, True),
        ("--safetensors-load-strategy=eager", True, False),
        ("--load-format=runai_streamer", True, False),
        ("--load-format=dummy", False, False),
        ("--distributed-executor-backend=ray", False, True),
        ("--tokenizer-revision=v2", False, True),
        ('--kv-transfer-config={"kv_connector": "NixlConnector"}', False, True),
    ],
)
def test_what_a_folder_will_not_do_for(flag, is_cached, is_streamed):
    given = command("a/b", flag)
    assert (not why_not_from_a_folder(given), opens_shards_in_turn(given)) == (
        is_cached,
        is_streamed,
    )


def test_a_commit_is_not_forced_on_another_repositorys_tokenizer():
    assert at_commit(command("a/b"), {"a/b": "c"}).argv[-1] == "--revision=c"
    assert at_commit(given := command("a/b", "--tokenizer=a/t"), {"a/b": "c"}) == given


@pytest.mark.parametrize(
    ("indexed", "kept", "shards", "left"),
    [
        (TWO, ["config.json", INDEX], TWO, ["model.safetensors", "original/x.pth", "onnx/c.json"]),
        (
            [],
            ["modules.json", "2_Dense/model.safetensors", "sparse.pt"],
            ["model.safetensors"],
            ["pytorch_model.bin"],
        ),
        (TWO, ["params.json"], ["consolidated.safetensors"], [*TWO, INDEX]),
        ([], ["pytorch_model.bin", "modeling.py"], [], ["tf_model.h5", ".gitattributes"]),
        ([], ["consolidated/notes.txt"], ["model.safetensors"], ["ema/model.safetensors"]),
        (TWO, [INDEX, "head.safetensors"], TWO, ["run-7/optimizer.pt", "run-7/weights.pt"]),
    ],
)
def test_the_files_that_vllm_would_read(indexed, kept, shards, left):
    texts = {INDEX: {"weight_map": dict(enumerate(indexed))}, "modules.json": [{"path": "2_Dense"}]}
    repository = {name: name for name in (*left, *kept, *reversed(shards))}
    chosen = select(repository, lambda n: json.dumps(texts.get(n)).encode(), Role.MODEL, Loading())
    assert set(chosen.names) == {*kept, *shards}
    assert [name for name in chosen.names if name in chosen.shards] == shards
    assert chosen.is_mistrals == ("params.json" in kept)


def test_a_tokenizer_and_adapters_are_taken_from_the_hub_too():
    adapters = ["one=a/one", '{"name": "two", "path": "a/two"}', "own=/volume/own"]
    given = command("a/b", "--tokenizer=a/t", "--revision=v2", "--lora-modules", *adapters)
    found = hub_models(given)
    assert [(one.name, one.revision, one.role) for one in found] == [
        ("a/b", "v2", Role.MODEL),
        ("a/one", "main", Role.ADAPTER),
        ("a/two", "main", Role.ADAPTER),
        ("a/t", "v2", Role.SMALL_FILES),
    ]
