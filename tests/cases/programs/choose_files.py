"""Says where vLLM's choice of files differs between the hub and the agent's folder.

choose_files.py SCRATCH
"""

import json
import os
import random
import sys
from pathlib import Path

from devkit.hub import Hub

scratch, hub = Path(sys.argv[1]), Hub()
os.environ |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(scratch / "home"), "HF_HUB_OFFLINE": "0"}

from vllm.config.load import LoadConfig  # noqa: E402
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader  # noqa: E402
from vllm.transformers_utils.repo_utils import is_mistral_model_repo  # noqa: E402

from warmstart_agent.engine.hub_models import Role  # noqa: E402
from warmstart_agent.weights.selection import INDEX, Loading, select  # noqa: E402
from warmstart_core.util.errors import CacheError  # noqa: E402

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
PARTS = [
    ["model.safetensors"],
    SHARDS,
    [*SHARDS, INDEX],
    ["pytorch_model.bin", "training_args.bin"],
    ["model_previous.safetensors"],
    ["adapter_model.safetensors"],
    ["consolidated.safetensors", "params.json"],
    ["consolidated/model.safetensors"],
    ["original/consolidated.00.pth"],
    ["last-checkpoint/model.safetensors", "last-checkpoint/optimizer.pt"],
    ["weights.pt"],
]
IGNORED = [[], [], ["model_previous*"], ["*.bin"], ["consolidated*"], ["adapter*", "consolidated/"]]


def loaded(model, loading):
    """With whether it takes the model for Mistral's. A placeholder has no tensors."""
    ignored = {"ignore_patterns": list(loading.ignored)} if loading.ignored else {}
    cache = str(scratch / os.urandom(8).hex())
    config = LoadConfig(load_format=loading.load_format, download_dir=cache, **ignored)
    try:
        files = DefaultModelLoader(config)._prepare_weights(model, None, None, True, None)[1]
    except (RuntimeError, OSError):
        return None
    return sorted(Path(f).name for f in files if os.path.getsize(f)), is_mistral_model_repo(model)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


chance, results = random.Random(24), {"same": 0, "left to vLLM": 0, "different": []}
with hub:
    for number in range(150):
        names = {"config.json"}.union(*chance.sample(PARTS, chance.randint(1, 4)))
        files = {name: name.encode() for name in names}
        if INDEX in names:
            files[INDEX] = json.dumps({"weight_map": dict(enumerate(SHARDS))}).encode()
        hub.publish(model := f"team/m{number}", write(scratch / f"repository{number}", files))
        kind = chance.choice(["auto", "auto", "hf", "safetensors", "mistral"])
        loading = Loading(kind, tuple(chance.choice(IGNORED)))
        stock = loaded(model, loading)
        try:
            chosen = select({name: name for name in names}, files.get, Role.MODEL, loading)
        except CacheError:
            ours = None
        else:
            view = {name: files[name] for name in chosen.names}
            view |= dict.fromkeys(chosen.placeholders, b"")
            folder = write(scratch / f"view{number}", view)
            ours = loaded(str(folder), loading) or "an error"
        if ours == stock:
            results["same" if ours else "left to vLLM"] += 1
        else:
            results["different"].append([sorted(names), str(loading), stock, ours])
print(json.dumps(results))
