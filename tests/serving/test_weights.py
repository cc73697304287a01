"""Real vLLM with its weights from MinIO, while the hub answers 429."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from devkit.hub import Hub
from devkit.local import run, wait_for
from devkit.models import variant_of, zoo_models
from devkit.models.sharding import shard
from devkit.models.zoo import CPU
from devkit.servers import BUCKET
from devkit.starts import Starter
from support.faults import Faulty
from support.models import reference_tokens
from support.needs import need_vllm
from support.weights import using
from warmstart_agent.engine.hub_models import HubModel
from warmstart_agent.weights.lookup import find
from warmstart_core.store.address import open_store

NAME, DRAFT = "team/model", "team/eagle-head"


class Stage:
    def __init__(self, folder, hub, service):
        self.folder, self.hub, self.namespace = folder, hub, uuid.uuid4().hex
        self.service, self.store = service, open_store(service.url, self.namespace)

    def starter(self, model, *arguments, **variables):
        """With a hub cache of its own, which is empty."""
        own = {
            "HF_HOME": str(self.folder / uuid.uuid4().hex),
            "WARMSTART_NAMESPACE": self.namespace,
        }
        variables = using(self.hub) | own | variables
        return Starter(self.folder, replace(model, name=NAME), arguments, variables)

    @property
    def asked(self):
        """Of the hub, apart from what main is."""
        return [path for path in self.hub.requests if not path.endswith("/revision/main")]

    def push(self, *models):
        for model in models:
            place = [f"--cache={self.service.url}", f"--namespace={self.namespace}"]
            words = model if isinstance(model, list) else [model]
            hub = [f"{name}={value}" for name, value in using(self.hub).items()]
            run("env", *hub, "warmstart", "weights", "push", *place, *words)
        self.hub.status = 429
        self.hub.requests.clear()


@pytest.fixture
def stage(tmp_path, service):
    need_vllm()
    with Hub() as hub:
        yield Stage(tmp_path, hub, service)


def once_it_logs(disk, text, step):
    try:
        wait_for(text, lambda: (disk / "log").exists() and text in (disk / "log").read_text(), 400)
    finally:
        step()


def test_shards_load_as_they_arrive_and_a_head_that_is_said_to_be_tied_is_not(
    stage, tiny, minio, tmp_path
):
    model = variant_of(tiny, tmp_path / "model", tie_word_embeddings=True)
    assert "lm_head.weight" in load_file(model.folder / "model.safetensors")
    shard(model.folder, 3)
    commit = stage.hub.publish(NAME, model.folder)
    stage.push(NAME)
    entry = find(stage.store, HubModel(NAME))
    late = [file for file in entry.files if file.is_shard][-1].chunks[-1]
    place = {
        "Bucket": BUCKET,
        "Key": f"some/prefix/v1/{entry.namespace}/entries/{entry.id}/blobs/{late}",
    }
    content = minio.client.get_object(**place)["Body"].read()
    minio.client.delete_object(**place)

    agent = ["run", "--weights=cache", "--transfer-timeout=10m"]
    with ThreadPoolExecutor() as other:
        put_back = lambda: minio.client.put_object(**place, Body=content)  # noqa: E731
        waiting = other.submit(once_it_logs, tmp_path / "cold", "Loading safetensors", put_back)
        cached = [*agent, f"--cache={stage.service.url}"]
        with stage.starter(model).serving(cached, publish=True, kept_disk=tmp_path / "cold") as up:
            cold, endpoint = up
            assert [one["id"] for one in endpoint.request("/v1/models")["data"]] == [NAME]
        waiting.result()
    assert cold.report["weights"][0]["commit"] == commit
    assert "starting again" not in cold.log
    assert [one for one in stage.asked if "-of-00003.safetensors" not in one] == []

    stage.hub.requests.clear()
    with Faulty(stage.service) as proxy, ThreadPoolExecutor() as other:
        blobs = stage.store.lookup(cold.report["launch_key"]).blobs
        proxy.fault, proxy.blobs = "trickle", [b.sha256 for b in blobs if b.kind == "graphs"]
        waiting = other.submit(
            once_it_logs, tmp_path / "warm", "Loading weights took", proxy.go_on.set
        )
        offline = stage.starter(model, HF_HUB_OFFLINE="1")
        cached = [*agent, f"--cache={proxy.url}"]
        with offline.serving(cached, publish=False, kept_disk=tmp_path / "warm") as (
            warm,
            endpoint,
        ):
            assert [one["id"] for one in endpoint.request("/v1/models")["data"]] == [NAME]
        waiting.result()
    assert (warm.report["outcome"], stage.asked) == ("hit", []), warm.report["message"]
    assert [cold.tokens, warm.tokens] == reference_tokens(tiny) * 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("qwen3-int8", []),
        ("llama-eagle", []),
        ("qwen3", ["--tensor-parallel-size=2", "--trust-remote-code"]),
    ],
)
def test_it_answers_as_stock_does_and_hits_what_was_compiled_from_the_hub(
    stage, tmp_path, name, arguments
):
    model, names = zoo_models([name], tmp_path, CPU)[name], [NAME]
    if (head := model.folder / "eagle").exists():
        stage.hub.publish(DRAFT, head.rename(tmp_path / "head"))
        names.append(DRAFT)
        words = (word.replace(json.dumps(str(head)), f'"{DRAFT}"') for word in model.arguments)
        model = replace(model, own_arguments=tuple(words))
    shard(model.folder, 2)
    stage.hub.publish(NAME, model.folder)

    def starter(*more):
        return stage.starter(model, *arguments, *more, OMP_NUM_THREADS="1")

    stock = starter().stock()
    starter().run(stage.service.url, publish=True)
    stage.push(*names)
    warm = starter().run(stage.service.url, "--weights=cache")
    assert [(one["model"], one["message"]) for one in warm.report["weights"]] == [
        (one, "") for one in names
    ]
    assert (warm.tokens, stage.asked) == (stock.tokens, [])
    assert warm.report["outcome"] == "hit", warm.report["message"]


def test_classes_a_tokenizer_and_adapters_of_other_repositories_need_no_hub(stage, tiny, tmp_path):
    classes = {"AutoConfig": "team/code--own.OwnConfig"}
    model = variant_of(tiny, tmp_path / "model", model_type="own", auto_map=classes)
    (code := tmp_path / "code").mkdir()
    (code / "own.py").write_text(
        "import transformers\nclass OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'"
    )
    (adapter := tmp_path / "adapters/billing").mkdir(parents=True)
    about = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    about["base_model_name_or_path"] = NAME
    (adapter / "adapter_config.json").write_text(json.dumps(about))
    layer = "base_model.model.model.layers.0.self_attn.o_proj.lora_{}.weight".format
    tensors = {layer("A"): torch.full((8, 128), 0.1), layer("B"): torch.full((128, 8), 0.1)}
    save_file(tensors, adapter / "adapter_model.safetensors")
    words = zoo_models(["qwen3"], tmp_path, CPU)["qwen3"].folder
    folders = {NAME: model.folder, "team/code": code, "team/a": adapter, "team/t": words}
    for name, folder in folders.items():
        stage.hub.publish(name, folder)
    flags = ["--trust-remote-code", "--tokenizer=team/t", "--lora-modules=listed=team/a"]
    stage.push(["--", "vllm", "serve", NAME, *flags])
    resolver = {
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
        "VLLM_PLUGINS": "lora_filesystem_resolver",
        "VLLM_LORA_RESOLVER_CACHE_DIR": str(adapter.parent),
    }
    flags += ["--dtype=bfloat16", "--enforce-eager", "--enable-lora"]
    starter = stage.starter(replace(model, has_tokenizer=True), *flags, **resolver)
    agent = ["run", f"--cache={stage.service.url}", "--weights=cache"]
    with starter.serving(agent, publish=False) as (start, server):
        asked = (tiny.request | {"model": name} for name in ("listed", "billing", NAME))
        answers = [server.request("/v1/completions", one)["choices"][0] for one in asked]
    listed, resolved, base = (one["token_ids"] for one in answers)
    assert listed == resolved != base
    assert [one["message"] for one in start.report["weights"]] == [""] * 4
    assert stage.asked == []
