"""Which of a repository's files vLLM may read. One in doubt is kept."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatch

from warmstart_agent.weights.hub import Listed
from warmstart_core.util.errors import CacheError, Reason

INDEX = "model.safetensors.index.json"

_NEVER_READ = """
    .* original/* onnx/* openvino/* coreml/* metal/* runs/* checkpoint-*/* *.onnx *.onnx_data *.gguf
    *.h5 *.msgpack *.ot *.tflite *.ckpt *.nemo optimizer.pt scheduler.pt training_args.bin
    *.png *.jpg *.jpeg *.gif *.webp *.mp4 *.pdf *.ipynb"""
_OLDER_FORMATS = "pytorch_model*.bin* consolidated*.pt consolidated*.pth"
_MISTRALS = "consolidated*.safetensors"
_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")


@dataclass(frozen=True)
class Selection:
    files: list[Listed]
    shards: set[str]
    has_other_format: bool


def select(listed: list[Listed], indexed: Collection[str]) -> Selection:
    """As vLLM's default loader chooses. `indexed` are the files that the index names, if any."""
    names = {file.name for file in listed if not _matches(file.name, _NEVER_READ)}
    shards = shards_among(names, indexed)
    usual = {name for name in names if _SHARD.fullmatch(name) or name in indexed}
    is_mistrals = any(_matches(name, _MISTRALS) for name in shards)
    if shards:
        names -= (usual - shards) | {name for name in names if _matches(name, _OLDER_FORMATS)}
    if is_mistrals:
        names.discard(INDEX)
    files = sorted(
        (file for file in listed if file.name in names), key=lambda f: load_order(f.name)
    )
    return Selection(files, shards, is_mistrals and bool(usual - shards))


def shards_among(names: set[str], indexed: Collection[str]) -> set[str]:
    mistrals = {name for name in names if _matches(name, _MISTRALS)}
    return mistrals or (names & set(indexed)) or set(filter(_SHARD.fullmatch, names))


def indexed_files(index: bytes) -> set[str]:
    try:
        return set(json.loads(index)["weight_map"].values())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CacheError(Reason.CORRUPT_ENTRY, "the index of its shards is malformed") from None


def load_order(name: str) -> list[int | str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns.split())
