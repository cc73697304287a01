"""Writes seeded checkpoints of the zoo: `python -m devkit.models.checkpoints FOLDER NAME...`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from devkit.models.zoo import FULL_SIZE, SPECIAL_TOKENS, ZOO, Case

_WEIGHTS = "model.safetensors"
_CHAT_TEMPLATE = (
    "{% for message in messages %}{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}{% endif %}{% endfor %}"
)
_IMAGE_MARKS = {"llava": "<image>", "qwen2_5_vl": "<|vision_start|><|image_pad|><|vision_end|>"}


def write(case: Case, folder: Path) -> None:
    torch.manual_seed(0)
    kind = getattr(transformers, case.architecture)
    config = kind.config_class(**case.config)
    kind._from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    _write_processor(config.model_type, folder)
    if config.model_type == "llava":  # vLLM knows only the published checkpoints' names
        weights = load_file(folder / _WEIGHTS)
        old, new = "vision_tower.", "vision_tower.vision_model."
        renamed = {k.replace(new, old).replace(old, new): v for k, v in weights.items()}
        save_file(renamed, folder / _WEIGHTS)
    for extra in case.extras:
        _EXTRAS[extra](folder)


def _write_processor(model_type: str, folder: Path) -> None:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    by_byte = Tokenizer(models.BPE({text: index for index, text in enumerate(alphabet)}, []))
    by_byte.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    by_byte.decoder = decoders.ByteLevel()
    by_byte.add_special_tokens(SPECIAL_TOKENS)
    if whisper := model_type == "whisper":  # it first picks one of these
        by_byte.add_special_tokens([f"<|{code}|>" for code in LANGUAGES])
    by_byte.add_tokens([f"<unused{index}>" for index in range(by_byte.get_vocab_size(), 512)])
    template = _CHAT_TEMPLATE.replace("IMAGE", _IMAGE_MARKS.get(model_type, ""))
    kind = transformers.WhisperTokenizer if whisper else transformers.PreTrainedTokenizerFast
    marks = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    kind(tokenizer_object=by_byte, chat_template=template, **marks).save_pretrained(folder)
    saved = folder / "tokenizer_config.json"  # by the name that transformers 4 knows too
    saved.write_text(saved.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))
    square = {"height": 56, "width": 56}
    settings: dict[str, dict[str, Any]] = {
        "llava": {
            "image_processor_type": "CLIPImageProcessor",
            "size": {"shortest_edge": 56},
            "crop_size": square,
        },
        "qwen2_5_vl": {"image_processor_type": "Qwen2VLImageProcessor", "max_pixels": 224 * 224},
        "whisper": {"feature_extractor_type": "WhisperFeatureExtractor"},
    }
    if model_type in settings:
        _write_json(folder / "preprocessor_config.json", settings[model_type])
    if model_type == "llava":
        patches = {"patch_size": 14, "num_additional_image_tokens": 1}
        strategy = {"vision_feature_select_strategy": "default"}
        _write_json(folder / "processor_config.json", patches | strategy)


def _write_json(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document, indent=2))


def _config(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "config.json").read_text()))


def _quantise(folder: Path, dtype: torch.dtype, largest: float, scheme: dict[str, Any]) -> None:
    """Weights get one scale for each tensor, and activations a fixed one."""
    weights = load_file(folder / _WEIGHTS)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        scale = weights[name].float().abs().max().reshape(1) / largest
        weights[name] = (weights[name].float() / scale).round().to(dtype)
        weights[f"{name}_scale"] = scale
        weights[name.replace(".weight", ".input_scale")] = torch.tensor([16 / largest])
    save_file(weights, folder / _WEIGHTS)
    _write_json(folder / "config.json", _config(folder) | {"quantization_config": scheme})


def _int8(folder: Path) -> None:
    numbers = {"num_bits": 8, "type": "int", "strategy": "tensor", "symmetric": True}
    group = {"targets": ["Linear"], "weights": numbers, "input_activations": numbers}
    scheme = {"quant_method": "compressed-tensors", "format": "int-quantized"}
    _quantise(
        folder, torch.int8, 127, scheme | {"config_groups": {"0": group}, "ignore": ["lm_head"]}
    )


def _fp8(folder: Path) -> None:
    scheme = {"quant_method": "fp8", "activation_scheme": "static"}
    routers = [
        name.removesuffix(".weight") for name in load_file(folder / _WEIGHTS) if ".gate." in name
    ]
    _quantise(folder, torch.float8_e4m3fn, 448, scheme | {"ignored_layers": routers})


def _eagle(folder: Path) -> None:
    """A draft head of one layer, which shares the model's embeddings."""
    config, start = _config(folder) | {"num_hidden_layers": 1}, "model.layers.0."
    layer = {k: v for k, v in load_file(folder / _WEIGHTS).items() if k.startswith(start)}
    weights = {k.removeprefix("model."): v for k, v in layer.items() if "input_layernorm" not in k}
    width = config["hidden_size"]
    weights["fc.weight"] = torch.randn(width, 2 * width, dtype=torch.bfloat16) / width**0.5
    _write_json(folder / "eagle" / "config.json", config)
    save_file(weights, folder / "eagle" / _WEIGHTS)


def _lora(folder: Path) -> None:
    width, rank = _config(folder)["hidden_size"], 8
    layer = "base_model.model.model.layers.0.self_attn.o_proj"
    weights = {
        f"{layer}.lora_A.weight": torch.randn(rank, width) / 4,
        f"{layer}.lora_B.weight": torch.randn(width, rank) / 4,
    }
    settings = {"r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}
    _write_json(folder / "lora" / "adapter_config.json", settings)
    save_file(weights, folder / "lora" / "adapter_model.safetensors")


_EXTRAS: dict[str, Callable[[Path], None]] = {
    "int8": _int8,
    "fp8": _fp8,
    "eagle": _eagle,
    "lora": _lora,
}

if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for name in sys.argv[2:]:
        write((ZOO | FULL_SIZE)[name], Path(sys.argv[1], name))
