"""The models that the demo, the benchmark and the tests serve."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from devkit.local import ROOT, CheckError, run
from devkit.models.zoo import engine_arguments

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = "tiny"

# Without AVX-512, the default warm-up batch in bfloat16 takes minutes.
_CPU_ARGUMENTS = ["--dtype", "float32", "--max-num-batched-tokens", "512"]


@dataclass(frozen=True)
class Model:
    name: str  # as given to vLLM
    folder: Path
    has_tokenizer: bool
    own_arguments: tuple[str, ...] | None = None  # in place of those for the CPU

    @property
    def arguments(self) -> list[str]:
        if self.own_arguments is not None:
            return list(self.own_arguments)
        if self.has_tokenizer:
            return [*_CPU_ARGUMENTS, "--kv-cache-memory-bytes=512M"]
        return [*_CPU_ARGUMENTS, "--kv-cache-memory-bytes=64M", "--skip-tokenizer-init"]

    @property
    def request(self) -> dict[str, Any]:
        prompt = "The capital of France is" if self.has_tokenizer else [5, 17, 99, 3, 250]
        return completion(prompt, 8)


def completion(prompt: object, tokens: int) -> dict[str, Any]:
    greedy = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
    return {"prompt": prompt, "max_tokens": tokens, **greedy}


def fetch_model(name: str, scratch: Path) -> Model:
    """Download it now, so that no start's time includes that."""
    if name == TINY:
        return tiny_model(scratch / TINY)
    if Path(name).is_dir():
        return Model(name, Path(name), has_tokenizer=True)
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            name, allow_patterns=["*.json", "*.safetensors", "*.txt"], ignore_patterns=["onnx/*"]
        )
    except Exception as error:
        raise CheckError(f"cannot download {name}: {error}") from None
    return Model(name, Path(folder), has_tokenizer=True)


def tiny_model(folder: Path) -> Model:
    """A seeded Llama of two layers."""
    run(sys.executable, ROOT / "tests/cases/models/twins/make_model.py", folder)
    return Model(str(folder), folder, has_tokenizer=False)


def zoo_models(names: Sequence[str], folder: Path, device: str) -> dict[str, Model]:
    """Those that are not in the folder yet are written now."""
    if missing := [name for name in names if not (folder / name).exists()]:
        variables = os.environ | {"PYTHONPATH": str(ROOT / "hack")}
        run(sys.executable, "-m", "devkit.models.checkpoints", folder, *missing, env=variables)
    arguments = {name: engine_arguments(name, folder / name, device) for name in names}
    return {
        name: Model(str(folder / name), folder / name, True, tuple(map(_flag, given.items())))
        for name, given in arguments.items()
    }


def _flag(argument: tuple[str, Any]) -> str:
    name, value = argument[0].replace("_", "-"), argument[1]
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value if isinstance(value, str) else json.dumps(value)}"


def variant_of(model: Model, folder: Path, **config: object) -> Model:
    """The same weights under another config.json."""
    shutil.copytree(model.folder, folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return replace(model, name=str(folder), folder=folder)


def twin_of(tiny: Model, folder: Path, twin: str) -> Model:
    """One of the models of tests/cases/models/twins."""
    return variant_of(tiny, folder, architectures=["TwinLlama"], twin=twin)
