import os

from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.key.weights import fingerprints


def of(*words):
    return fingerprints(parse_serve_command(["vllm", "serve", *map(str, words)]))


def test_the_fingerprint_follows_the_weights_wherever_they_lie(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    repository, weights = tmp_path / "models--org--name", os.urandom(1 << 20)
    one_layer_tuned = weights[: 1 << 19] + os.urandom(1 << 15) + weights[(1 << 19) + (1 << 15) :]
    for commit, content in (("old", weights), ("new", one_layer_tuned)):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "model.safetensors").write_bytes(content)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("old")
    before = of("org/name")
    assert before == of(repository / "snapshots/old", "--port=1")
    assert before != of("org/name", "--override-generation-config", '{"repetition_penalty": 2}')
    (repository / "refs/main").write_text("new")
    assert of("org/name") != before
