"""The zoo: tiny models of the architectures that people serve. checkpoints.py builds them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CPU, CUDA = "CPU", "null GPU"

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    kind: str
    architecture: str  # a class of transformers
    config: Json
    engine: Json = field(default_factory=dict)  # arguments of vllm.LLM; {folder} is the model's
    devices: tuple[str, ...] = (CPU,)
    extras: tuple[str, ...] = ()  # what checkpoints.py does to it afterwards


TOKENS = {"bos_token_id": 256, "eos_token_id": 257, "pad_token_id": 258}
SPECIAL_TOKENS = [
    *("<s>", "</s>", "<pad>", "<image>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"),
    *("<|video_pad|>", "<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|translate|>"),
    *("<|transcribe|>", "<|startofprev|>", "<|nospeech|>", "<|notimestamps|>", "<|0.00|>"),
]


def token(name: str) -> int:
    return 256 + SPECIAL_TOKENS.index(name)  # after one token for each byte


_LAYERS = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
_ENCODER = {
    **_LAYERS,
    **TOKENS,
    "vocab_size": 512,
    "num_attention_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,  # so that tokens are seldom near a tie
}
_TEXT = _ENCODER | {"num_key_value_heads": 2, "head_dim": 64}
_EXPERTS = _TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_LOCAL_EXPERTS = _TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2}
_MLA = {
    **_ENCODER,
    "num_key_value_heads": 2,
    "kv_lora_rank": 512,  # the kernels take these sizes only
    "qk_rope_head_dim": 64,
    "q_lora_rank": 64,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "first_k_dense_replace": 1,
    "topk_method": "noaux_tc",
    "n_group": 1,
    "topk_group": 1,
}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_CONVOLUTION = {"layer_types": ["conv", "full_attention"], "conv_dim": 128, "block_dim": 128}
_TOWER = {**_LAYERS, "num_attention_heads": 2, "image_size": 56, "patch_size": 14}
_QWEN_TOWER = {"depth": 4, "hidden_size": 128, "intermediate_size": 256, "num_heads": 2}
_QWEN_VISION = {
    "image_token_id": token("<|image_pad|>"),
    "video_token_id": token("<|video_pad|>"),
    "vision_start_token_id": token("<|vision_start|>"),
    "vision_end_token_id": token("<|vision_end|>"),
}
_MROPE = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
}
_WHISPER = {
    **TOKENS,
    **{f"{half}_layers": 2 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 2 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 256 for half in ("encoder", "decoder")},
    "vocab_size": 512,
    "d_model": 128,
    "decoder_start_token_id": token("<|startoftranscript|>"),
    "begin_suppress_tokens": None,
    "init_std": 0.2,
}
_ONE_IMAGE = {"limit_mm_per_prompt": {"image": 1, "video": 0}}
_THIRTY_SECONDS = {"max_model_len": 448, "max_num_batched_tokens": 2048}
_BFLOAT16 = {"dtype": "bfloat16"}
_TRITON_MOE = {"moe_backend": "triton"}  # FlashInfer's takes nvcc hours
_BOTH = (CPU, CUDA)


def _speculative(method: str, **more: object) -> Json:
    return {"speculative_config": {"method": method, "num_speculative_tokens": 2, **more}}


ZOO = {
    "llama": Case("dense", "LlamaForCausalLM", _TEXT, devices=_BOTH),
    "llama-transformers": Case("dense", "LlamaForCausalLM", _TEXT, {"model_impl": "transformers"}),
    "llama-lora": Case("dense", "LlamaForCausalLM", _TEXT, {"enable_lora": True}, extras=("lora",)),
    "qwen2": Case("dense", "Qwen2ForCausalLM", _TEXT, devices=_BOTH),
    "qwen3": Case("dense", "Qwen3ForCausalLM", _TEXT, devices=_BOTH),
    "mistral": Case("dense", "MistralForCausalLM", _TEXT),
    "phi3": Case("dense", "Phi3ForCausalLM", _TEXT, devices=_BOTH),
    "gemma2": Case("dense", "Gemma2ForCausalLM", _TEXT),
    "gemma3": Case("dense", "Gemma3ForCausalLM", _TEXT),
    "granite": Case("dense", "GraniteForCausalLM", _TEXT),
    "gpt2": Case("dense", "GPT2LMHeadModel", _ENCODER),
    "mixtral": Case("MoE", "MixtralForCausalLM", _LOCAL_EXPERTS),
    "qwen3-moe": Case("MoE", "Qwen3MoeForCausalLM", _EXPERTS),
    "olmoe": Case("MoE", "OlmoeForCausalLM", _EXPERTS),
    "deepseek-v3": Case("MLA", "DeepseekV3ForCausalLM", _MLA, _BFLOAT16),
    "qwen3-next": Case(
        "hybrid",
        "Qwen3NextForCausalLM",
        _EXPERTS | _LINEAR_ATTENTION | {"shared_expert_intermediate_size": 128},
        _BFLOAT16,
    ),
    "qwen3.5": Case("hybrid", "Qwen3_5ForCausalLM", _TEXT | _LINEAR_ATTENTION, devices=(CUDA,)),
    "lfm2": Case("hybrid", "Lfm2ForCausalLM", _TEXT | _CONVOLUTION, _BFLOAT16),
    "llava": Case(
        "vision",
        "LlavaForConditionalGeneration",
        {
            "text_config": _TEXT | {"model_type": "llama"},
            "vision_config": _TOWER | {"model_type": "clip_vision_model"},
            "image_token_index": token("<image>"),
            "image_seq_length": 16,
        },
    ),
    "qwen2.5-vl": Case(
        "vision",
        "Qwen2_5_VLForConditionalGeneration",
        {
            "text_config": _TEXT | _MROPE,
            "vision_config": _QWEN_TOWER | {"out_hidden_size": 128, "fullatt_block_indexes": [1]},
            **_QWEN_VISION,
        },
        _ONE_IMAGE,
        _BOTH,
    ),
    "whisper": Case("audio", "WhisperForConditionalGeneration", _WHISPER, _THIRTY_SECONDS),
    "bert": Case("embedding", "BertModel", _ENCODER),
    "modernbert": Case(
        "embedding", "ModernBertModel", _ENCODER | {"cls_token_id": 256, "sep_token_id": 257}
    ),
    "qwen3-embedding": Case("embedding", "Qwen3ForCausalLM", _TEXT, {"runner": "pooling"}),
    "bert-reranker": Case(
        "reranking", "BertForSequenceClassification", _ENCODER | {"num_labels": 1}
    ),
    "roberta-reranker": Case(
        "reranking",
        "XLMRobertaForSequenceClassification",
        _ENCODER | {"num_labels": 1, "pad_token_id": 1},
    ),
    "qwen3-int8": Case("quantised", "Qwen3ForCausalLM", _TEXT, _BFLOAT16, extras=("int8",)),
    "qwen3-fp8": Case("quantised", "Qwen3ForCausalLM", _TEXT, {}, (CUDA,), ("fp8",)),
    "qwen3-moe-fp8": Case(
        "quantised", "Qwen3MoeForCausalLM", _EXPERTS, _TRITON_MOE, (CUDA,), ("fp8",)
    ),
    "qwen3-ngram": Case(
        "speculative", "Qwen3ForCausalLM", _TEXT, _speculative("ngram", prompt_lookup_max=3)
    ),
    "llama-eagle": Case(
        "speculative",
        "LlamaForCausalLM",
        _TEXT,
        _speculative("eagle", model="{folder}/eagle"),
        _BOTH,
        ("eagle",),
    ),
}

# For the benchmark: Qwen3-0.6B's shape, as itself and as Llama.
_QWEN3_SHAPE = {
    **TOKENS,
    "vocab_size": 151936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": True,
}
FULL_SIZE = {
    "qwen3-0.6b": Case("dense", "Qwen3ForCausalLM", _QWEN3_SHAPE),
    "llama-0.6b": Case("dense", "LlamaForCausalLM", _QWEN3_SHAPE),
}

_SMALL = {"max_model_len": 512, "max_num_batched_tokens": 512, "max_num_seqs": 8}
_ON_DEVICE: dict[str, Json] = {
    CPU: {"dtype": "float32", "kv_cache_memory_bytes": 1 << 27},
    CUDA: {"gpu_memory_utilization": 0.1},  # the null GPU's memory is the host's
}


def engine_arguments(name: str, folder: Path, device: str) -> Json:
    if name in FULL_SIZE:
        return _ON_DEVICE[device]
    own = json.dumps(ZOO[name].engine).replace("{folder}", json.dumps(str(folder))[1:-1])
    return _SMALL | _ON_DEVICE[device] | dict(json.loads(own))
