"""Made-up repositories, and what the stand-in has read of one."""

import hashlib
import json
import random
import re

from warmstart_agent.weights.chunking import CHUNK_BYTES

MODEL = "team/model"
FROM_THE_CACHE = {"WARMSTART_WEIGHTS": "cache", "STANDIN_READS": "1"}
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


def using(hub):
    return {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}


def write_shard(path, size, seed):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    data = random.Random(seed).randbytes(size)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def repository(folder, last_seed=2):
    """The second shard has three chunks."""
    (folder / "original").mkdir(parents=True)
    write_shard(folder / SHARDS[0], 200_000, 1)
    write_shard(folder / SHARDS[1], CHUNK_BYTES + 300_000, last_seed)
    index = {"weight_map": dict(zip("ab", SHARDS, strict=True))}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for name, text in {"config.json": "{}", "empty": "", "original/consolidated.pth": "x"}.items():
        (folder / name).write_text(text)
    return folder


def digests(folder):
    return {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in SHARDS}


def shards_read(log):
    return dict(re.findall(r"stand-in: read (\S+) (\w+)", log))


def push(agent, *more, **variables):
    done = agent.ask("weights", "push", MODEL, *more, **variables)
    assert done.returncode == 0, done.stderr
    return done.stderr


def serve(agent, *arguments, **options):
    """What the report says of the weights."""
    (weights,) = agent.serve(*arguments, model=MODEL, **options)["weights"]
    return weights
