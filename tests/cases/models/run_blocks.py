"""Calls the cases of blocks.py through vLLM's real compile machinery, with no engine around it.

    run_blocks.py OUTPUT VARIANT COMPILATION_CONFIG [CASE...]

Writes, for each module's path, whether its compiled output equals its eager one.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path

import torch
from vllm.config import CompilationConfig, VllmConfig, set_current_vllm_config
from vllm.plugins import load_general_plugins

output, variant, compilation, *wanted = sys.argv[1:]
variant = int(variant)
load_general_plugins()

import blocks  # noqa: E402 - after the plugins, as vLLM imports a model

# Its Dynamo refuses a few of the cases, with or without the hook.
UNTRACEABLE = [torch._dynamo.exc.Unsupported, AssertionError] if torch.__version__ < "2.9" else []
mode = "mode" if hasattr(CompilationConfig, "mode") else "level"
config = VllmConfig(compilation_config=CompilationConfig(**{mode: 3}, **json.loads(compilation)))
right = {}
with set_current_vllm_config(config), torch.inference_mode():
    model = torch.nn.Module()
    usual = blocks.INSTANCE_CASES | blocks.START_CASES | blocks.TRACED_CASES
    for name, build in (usual | blocks.PLUGIN_CASES).items():
        if name in (wanted or usual):
            twins = {"first": build(variant)}
            if name in blocks.INSTANCE_CASES:
                twins["second"] = build(1 - variant)
            if name in ("float_attribute", "pieces_of_equal_shapes"):  # with weights of its own
                twins["same"] = build(variant)
            model.add_module(name, torch.nn.ModuleDict(twins))
    for name, twins in model.named_children():
        for place, module in twins.items():
            arguments = getattr(module, "arguments", {})
            with suppress(*UNTRACEABLE):
                right[f"{name}.{place}"] = all(
                    torch.allclose(
                        module(x, **arguments), module.forward(x, **arguments), atol=1e-4
                    )
                    for x in (torch.randn(rows, blocks.WIDTH) for rows in (8, 3))
                )
Path(output).write_text(json.dumps(right))
