import json

import pytest

from warmstart_core.formats.key_diff import changes, traits
from warmstart_core.formats.shown import shown_inputs

SECRET = "sk-A1b2C3d4"


@pytest.mark.parametrize(
    "inputs",
    [
        {"variables": {"VLLM_ADDITIONAL_ARGS": f"--api-key {SECRET}"}},
        {"variables": {"VLLM_API_KEYS": SECRET}},
        {"variables": {"CXXFLAGS": f"-DLICENCE={SECRET}"}},
        {"variables": {"VLLM_ATTENTION_BACKEND": f"https://host/{SECRET}"}},
        {"arguments": {"a-plugins-flag": SECRET}},
        {"arguments": {"additional-config": SECRET}},
        {"arguments": {"model-loader-extra-config": {"accessKey": SECRET}}},
        {"arguments": {"kv-transfer-config": {"extra": {"headers": [f"Bearer {SECRET}"]}}}},
        {"arguments": {"additional-config": {"tenants": {SECRET: "a"}}}},
        {"arguments": {"hf-overrides": {"token": {"a": SECRET}}}},
        {"arguments": {"tokenizer": f"https://host/{SECRET}/tokenizer"}},
        {"arguments": {"speculative-config": {"model": f"s3://me:{SECRET}@bucket/draft"}}},
    ],
)
def test_what_is_not_known_to_be_safe_shows_nowhere_but_still_differs(inputs):
    other = json.loads(json.dumps(inputs).replace(SECRET, "sk-Z9y8X7w6"))
    shown = shown_inputs(inputs)
    assert SECRET not in str([shown, traits(inputs), changes(inputs, other), changes({}, inputs)])
    assert changes(inputs, other)
    assert (shown_inputs(shown), changes(inputs, shown)) == (shown, [])


def test_a_long_number_may_be_a_secret():
    assert "483921" not in str(shown_inputs({"variables": {"VLLM_PIN": "483921"}}))


def test_what_explains_most_misses_is_shown():
    inputs = {
        "arguments": {
            "max-model-len": "131072",
            "quantization": "fp8",
            "compilation-config": {"splitting_ops": ["aten::mm"], "cudagraph_mode": "FULL"},
            "additional-config": {"use_fp8": True, "level": 2},
        },
        "variables": {"VLLM_USE_DEEP_GEMM": "0", "VLLM_ATTENTION_BACKEND": "FLASHINFER"},
    }
    assert shown_inputs(inputs) == inputs
